//! Growing and shrinking the pool while it is in use.

use crate::PAGE_SIZE;
use crate::world::{A, B, Process, Scenario, model};

/// Two frames, of which the second has the dirty page `A`.
const FULL: Scenario = Scenario {
    frames: 2,
    given: |p| {
        p.read(B);
        p.commit(&[A], 1);
    },
    ..Scenario::DEFAULT
};

/// Two frames, of which the second is empty and the next victim.
const HALF_EMPTY: Scenario = Scenario {
    frames: 2,
    given: |p| p.read(B),
    ..Scenario::DEFAULT
};

/// Five frames get more buckets, which moves pages to other chains.
const GROWING: Scenario = Scenario {
    frames: 2,
    settings: &[("max_pool_size", "40K")],
    given: |p| _ = p.commit(&[A, B], 1),
    ..Scenario::DEFAULT
};

fn resize(p: &Process, frames: usize) {
    let resized = p.store.set("pool_size", &(frames * PAGE_SIZE).to_string());
    resized.unwrap_or_else(|error| assert!(error.is_retryable(), "{error}"));
}

model! {
    shrink_against_a_load: HALF_EMPTY, [|p| resize(p, 1), |p| p.read(A)];
    fails_if_the_evictor_ignores_the_bar: EvictorIgnoresTheBar => "Causality violation";
}

model! {
    shrink_against_a_commit: FULL, [|p| resize(p, 1), |p| _ = p.commit(&[A], 2)];
    fails_if_a_dirty_page_is_evicted: ShrinkEvictsDirtyPages => "not as committed";
}

model! {
    killed_while_shrinking: Scenario { preemptions: 1, ..FULL }, [
        |p| _ = p.doomed(|p| resize(p, 1)),
        |p| p.read(A),
    ];
    fails_if_the_pools_lock_stays: ReaperLeavesThePoolLocked => "the pool is locked";
}

model! {
    killed_while_growing: Scenario { preemptions: 1, ..GROWING }, [
        |p| _ = p.doomed(|p| resize(p, 5)),
        |p| [A, B].into_iter().for_each(|block| p.read(block)),
    ];
    fails_if_the_split_is_left_half_done: ReaperLeavesTheSplit => "cannot be found by its tag";
}
