//! A failed sync ends the run, and the next one must have the files to itself.

use std::time::Duration;

use crate::group::store_lock::{fence, marked_writers};
use crate::machine;
use crate::world::{A, B, Process, Scenario, model};

/// One page can be written without a flush, and the other's commit is not yet durable.
const HALF_FLUSHED: Scenario = Scenario {
    frames: 2,
    given: |p| assert!(p.commit(&[A], 1) && p.flush() && p.commit(&[B], 2)),
    preemptions: 3,
    ..Scenario::DEFAULT
};

fn fail_a_flush_and_start_the_next_run(p: &Process) {
    p.world.disk.fail_next_sync();
    p.flush();
    let segment = &p.store.run.segment;
    fence(segment.head());
    while marked_writers(segment).next().is_some() {
        machine::sleep(Duration::MAX);
    }
    p.world.disk.hand_over();
}

model! {
    poison_against_a_writer: HALF_FLUSHED, [fail_a_flush_and_start_the_next_run, |p| p.write_back(A)];
    fails_if_the_writer_looks_before_it_marks: WriterLooksBeforeItMarks => "no longer its own";
}

model! {
    /// Whichever of the two leads the flush, neither may be told that it is done.
    poison_against_a_flush:
        Scenario { preemptions: 1, ..HALF_FLUSHED },
        [fail_a_flush_and_start_the_next_run, |p| _ = p.flush()];
    fails_if_a_failed_sync_is_taken_for_done: FlushIgnoresItsSync => "a power cut would lose";
}
