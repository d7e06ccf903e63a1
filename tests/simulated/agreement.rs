//! Whatever is done to a store, it answers as a plain in-memory model does.

use crate::common::Scratch;
use crate::harness::{Case, Run, for_all, sample, seeds, setups, steps_with_snapshots, tour};

#[test]
fn through_any_steps_and_restarts() {
    for_all(
        64,
        (setups(), steps_with_snapshots(1..60)),
        |(setup, steps)| {
            Run::new(&setup).take(&steps);
        },
    );
}

#[test]
fn while_readers_write_back_and_checkpoints_race() {
    for seed in seeds(4) {
        let _case = Case(format!("seed {seed}"));
        let (setup, steps) = sample(seed, (setups(), steps_with_snapshots(100..150)));
        Run::new(&setup).racing().cutting(80).take(&steps);
    }
}

#[test]
fn on_real_files_with_a_real_group() {
    for seed in seeds(1) {
        let _case = Case(format!("seed {seed}"));
        let scratch = Scratch::new();
        let (setup, steps) = sample(seed, (setups(), steps_with_snapshots(150..151)));
        Run::new(&setup)
            .on_group(&scratch.store())
            .racing()
            .take(&[tour(), steps].concat());
    }
}
