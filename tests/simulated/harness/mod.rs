//! Runs random steps on a store and on a plain model of it, and compares the two.

mod allocations;
mod bench;
mod ledger;
mod long;
mod model;
mod perform;
mod racers;
mod run;
mod scribe;
mod steps;
mod trouble;

use std::fmt::Debug;
use std::ops::Range;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub use allocations::largest_allocation;
pub use bench::{Bench, blocks_in, bytes_of, small_options};
pub use ledger::assert_sound;
pub use run::Run;
pub use scribe::Scribe;
pub use steps::{Setup, Step, setups, steps, steps_with_snapshots, tour};
pub use trouble::Trouble;

use crate::common::scale;

pub fn first_seed() -> u64 {
    scale("MILLPOND_SIM_SEED", 0)
}

pub fn seeds(usual_count: u64) -> Range<u64> {
    first_seed()..first_seed() + usual_count * scale("MILLPOND_SIM_SCALE", 1)
}

/// Checks a property, which fails by panicking, and shrinks what breaks it.
pub fn for_all<S: Strategy>(usual_cases: u64, inputs: S, property: impl Fn(S::Value)) {
    let result = runner(first_seed(), seeds(usual_cases).count() as u32).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

/// The input that `seed` stands for.
pub fn sample<T: Debug>(seed: u64, inputs: impl Strategy<Value = T>) -> T {
    inputs.new_tree(&mut runner(seed, 1)).unwrap().current()
}

fn runner(seed: u64, cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    })
}

/// Says which case a failing test was on.
pub struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in {}", self.0);
        }
    }
}
