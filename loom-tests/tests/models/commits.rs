//! Changes: their undo, their place in the WAL, and the reaper's verdict on them.

use crate::rig::{A, B, Flaw, Scenario, World, model};
use shmem_layout_loom::sync::machine::Weakness;

/// Each page is in a frame of its own.
const BOTH_RESIDENT: Scenario = Scenario {
    frames: 2,
    given: load_both,
    ..Scenario::DEFAULT
};

fn load_both(world: &World) {
    // The second read of `A` is a use, which keeps it from being evicted for `B`.
    [A, A, B]
        .into_iter()
        .for_each(|block| world.process(1).read(block));
}

/// Three records pass through a ring that holds two.
fn insertion_against_flush(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..BOTH_RESIDENT
    }
    .check(&[
        |world| {
            [1, 2]
                .into_iter()
                .for_each(|value| world.process(0).commit(&[A], value))
        },
        |world| {
            world.process(1).commit(&[B], 3);
            world.process(1).flush(world.wal.tail());
        },
    ]);
}

model! {
    insertion_against_flush;
    fails_if_the_ring_overruns: Flaw::RingOverruns => "the log is not as committed";
    fails_if_the_tail_orders_nothing: Flaw::Weakened("wal.rs", Weakness::Relaxed) => "Causality violation";
}

fn commit_a_until_killed(world: &World) {
    world.process(0).doomed(|process| process.commit(&[A], 1));
}

/// The survivor's record can take the very place that the victim had noted for its own.
fn killed_while_inserting(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        ..BOTH_RESIDENT
    }
    .check(&[commit_a_until_killed, |world| {
        world.process(1).commit(&[B], 2)
    }]);
}

model! {
    killed_while_inserting;
    fails_if_the_lock_is_freed_before_the_verdict: Flaw::ReaperUnlocksBeforeTheVerdict => "not as committed";
}

fn killed_while_inserting_with_its_reaper(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 1,
        kills_reaper: true,
        ..BOTH_RESIDENT
    }
    .check(&[commit_a_until_killed, |world| {
        world.process(1).commit(&[B], 2)
    }]);
}

model! {
    killed_while_inserting_with_its_reaper;
    fails_if_the_lock_is_freed_before_the_verdict: Flaw::ReaperUnlocksBeforeTheVerdict => "not as committed";
}

/// The survivor changes the first page as soon as it is free, so no repair may touch it again.
fn killed_in_a_change_of_two_pages(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 1,
        kills_reaper: true,
        ..BOTH_RESIDENT
    }
    .check(&[
        |world| {
            _ = world
                .process(0)
                .doomed(|process| process.commit(&[A, B], 1))
        },
        |world| {
            world.process(1).commit(&[A], 2);
            world.process(1).read(B);
        },
    ]);
}

model! {
    killed_in_a_change_of_two_pages;
    fails_if_an_edit_comes_before_its_undo: Flaw::EditComesBeforeItsUndo => "half changed";
}

fn killed_while_rolling_back(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        ..BOTH_RESIDENT
    }
    .check(&[
        |world| {
            _ = world
                .process(0)
                .doomed(|process| process.edit_and_roll_back(&[A, B], 1))
        },
        |world| world.process(1).commit(&[A], 2),
    ]);
}

model! {
    killed_while_rolling_back;
    fails_if_an_edit_comes_before_its_undo: Flaw::EditComesBeforeItsUndo => "half changed";
}

fn killed_with_undo_in_a_borrowed_frame(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        frames: 2,
        slots: &[0],
        kills_reaper: true,
        ..Scenario::DEFAULT
    }
    .check(&[|world| {
        _ = world
            .process(0)
            .doomed(|process| process.spill_and_roll_back(A))
    }]);
}

model! {
    killed_with_undo_in_a_borrowed_frame;
    fails_if_the_slot_is_vacated_first: Flaw::ReaperVacatesFirst => "still held";
}
