//! A checkpoint against those who change and write its pages.

use shmem_layout_loom::FrameId;

use crate::rig::{A, Flaw, Scenario, World, model};

const DIRTY: Scenario = Scenario {
    given: |world| world.process(0).commit(&[A], 1),
    ..Scenario::DEFAULT
};

/// The page is clean, and has had its image since the last checkpoint.
const WRITTEN: Scenario = Scenario {
    given: |world| {
        (DIRTY.given)(world);
        world.process(0).write_back(FrameId::new(0));
    },
    ..DIRTY
};

fn checkpoint(world: &World) {
    world.process(1).checkpoint();
}

fn commit_against_checkpoint(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..WRITTEN
    }
    .check(&[|world| world.process(0).commit(&[A], 2), checkpoint]);
}

model! {
    commit_against_checkpoint;
    fails_if_the_page_is_dirtied_late: Flaw::PageIsDirtiedAfterItIsLogged => "a power cut would lose a page";
    fails_if_the_record_is_not_built_again: Flaw::RecordOutlivesItsEpoch => "a power cut would lose a page";
}

fn killed_committer(flaw: Option<Flaw>) {
    Scenario { flaw, ..WRITTEN }.check(&[
        |world| _ = world.process(0).doomed(|process| process.commit(&[A], 2)),
        checkpoint,
    ]);
}

model! {
    killed_committer;
    fails_if_the_page_is_dirtied_late: Flaw::PageIsDirtiedAfterItIsLogged => "a power cut would lose a page";
}

fn killed_writer(flaw: Option<Flaw>) {
    Scenario { flaw, ..DIRTY }.check(&[
        |world| {
            _ = world
                .process(0)
                .doomed(|process| process.write_back(FrameId::new(0)))
        },
        checkpoint,
    ]);
}

model! {
    killed_writer;
    fails_if_the_page_is_cleaned_early: Flaw::PageIsCleanedBeforeItsFileIsMarked => "a power cut would lose a page";
}

/// The checkpointer is started again, and owes all that the dead one did.
fn killed_checkpointer(flaw: Option<Flaw>) {
    Scenario { flaw, ..DIRTY }.check(&[
        |world| world.process(0).commit(&[A], 2),
        |world| {
            if world.process(1).doomed(|process| process.checkpoint()) {
                checkpoint(world);
            }
        },
    ]);
}

model! {
    killed_checkpointer;
    fails_if_a_sync_is_recorded_early: Flaw::SyncIsRecordedBeforeItIsDone => "a power cut would lose a page";
}
