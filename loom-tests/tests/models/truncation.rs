//! The bar that keeps blocks out of the pool while they are cut off.

use shmem_layout_loom::FrameId;

use crate::rig::{B, Flaw, Scenario, World, model};

fn truncate(world: &World) {
    world.process(0).truncate();
}

fn truncate_until_killed(world: &World) {
    world.process(0).doomed(|process| process.truncate());
}

fn truncation_against_load(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 4,
        ..Scenario::DEFAULT
    }
    .check(&[truncate, |world| world.process(1).read(B)]);
}

model! {
    truncation_against_load;
    fails_without_the_bar: Flaw::TruncationSetsNoBar => "not as committed";
}

/// The survivor writes the page out, and then changes it or makes it anew.
fn killed_truncation(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        given: |world| world.process(1).commit(&[B], 1),
        ..Scenario::DEFAULT
    }
    .check(&[truncate_until_killed, |world| {
        world.process(1).write_back(FrameId::new(0));
        world.process(1).commit(&[B], 2);
    }]);
}

model! {
    killed_truncation;
    fails_if_the_bar_is_lifted_early: Flaw::BarIsLiftedBeforeTheRecordIsFinished => "the size is wrong";
}

fn killed_truncation_with_its_reaper(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        given: |world| world.process(1).read(B),
        preemptions: 1,
        kills_reaper: true,
        ..Scenario::DEFAULT
    }
    .check(&[truncate_until_killed, |world| {
        world.process(1).commit(&[B], 2)
    }]);
}

model! {
    killed_truncation_with_its_reaper;
    fails_without_the_bar: Flaw::TruncationSetsNoBar => "not as committed";
}

/// The victim's page is past the end until its record, or its reaper, grows the size.
fn killed_appender(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        given: truncate,
        ..Scenario::DEFAULT
    }
    .check(&[
        |world| _ = world.process(0).doomed(|process| process.commit(&[B], 1)),
        |world| world.process(1).truncate(),
    ]);
}

model! {
    killed_appender;
    fails_without_the_bar: Flaw::TruncationSetsNoBar => "not as committed";
}
