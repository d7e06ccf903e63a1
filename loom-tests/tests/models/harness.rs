//! Litmus tests of the modelled atomics: they must allow all that Rust does, and no more.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use shmem_layout_loom::sync::{AtomicU32, machine};

#[derive(Default)]
struct Litmus {
    x: AtomicU32,
    y: AtomicU32,
    seen: [Cell<u32>; 2],
}

/// Every pair of values that the two threads can leave in `seen`.
fn outcomes(threads: [fn(&Litmus); 2]) -> Vec<[u32; 2]> {
    thread_local!(static OUTCOMES: RefCell<BTreeSet<[u32; 2]>> = RefCell::default());
    loom::model(move || {
        machine::boot();
        let litmus = Rc::<Litmus>::default();
        machine::run(&litmus, &threads);
        OUTCOMES.with_borrow_mut(|all| all.insert(litmus.seen.each_ref().map(Cell::get)));
    });
    OUTCOMES.take().into_iter().collect()
}

#[test]
fn a_load_can_see_a_write_that_follows_another_load() {
    let seen = outcomes([
        |litmus| litmus.seen[0].set(litmus.x.load(SeqCst)),
        |litmus| {
            _ = litmus
                .x
                .compare_exchange(litmus.x.load(SeqCst), 1, SeqCst, SeqCst)
        },
    ]);
    assert_eq!(seen, [[0, 0], [1, 0]]);
}

#[test]
fn only_seq_cst_keeps_two_threads_from_missing_each_other() {
    fn cross<const ME: usize, const IS_SEQ_CST: bool>(litmus: &Litmus) {
        let flags = [&litmus.x, &litmus.y];
        flags[ME].store(1, if IS_SEQ_CST { SeqCst } else { Release });
        litmus.seen[ME].set(flags[1 - ME].load(SeqCst));
    }
    assert_eq!(
        outcomes([cross::<0, true>, cross::<1, true>]),
        [[0, 1], [1, 0], [1, 1]]
    );
    assert!(outcomes([cross::<0, true>, cross::<1, false>]).contains(&[0, 0]));
}

#[test]
fn only_a_release_publishes_what_came_before() {
    fn send<const RELEASES: bool>(litmus: &Litmus) {
        litmus.x.store(1, Relaxed);
        litmus.y.store(1, if RELEASES { Release } else { Relaxed });
    }
    fn receive(litmus: &Litmus) {
        litmus.seen[0].set(litmus.y.load(Acquire));
        litmus.seen[1].set(litmus.x.load(Relaxed));
    }
    assert_eq!(outcomes([receive, send::<true>]), [[0, 0], [0, 1], [1, 1]]);
    assert!(outcomes([receive, send::<false>]).contains(&[1, 0]));
}

#[test]
fn a_store_that_races_an_increment_comes_wholly_before_or_after_it() {
    let seen = outcomes([
        |litmus| litmus.x.store(10, Relaxed),
        |litmus| {
            litmus.seen[0].set(litmus.x.fetch_add(1, Relaxed));
            litmus.seen[1].set(litmus.x.fetch_add(0, Relaxed));
        },
    ]);
    assert_eq!(seen, [[0, 1], [0, 10], [10, 11]]);
}

#[test]
fn a_kill_leaves_just_the_writes_before_it() {
    let seen = outcomes([
        |litmus| {
            let work = || (1..5).for_each(|value| litmus.x.store(value, SeqCst));
            assert_eq!(machine::kill_after(2, work), None);
        },
        |litmus| litmus.seen[0].set(litmus.x.load(SeqCst)),
    ]);
    assert_eq!(seen, [[0, 0], [1, 0], [2, 0]]);
}
