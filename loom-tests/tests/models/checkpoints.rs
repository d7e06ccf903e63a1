//! A checkpoint against those who change and write its pages, log records, or need its WAL.

use crate::world::{A, Process, Scenario, model};

const DIRTY: Scenario = Scenario {
    given: |p| _ = p.commit(&[A], 1),
    ..Scenario::DEFAULT
};

/// The page is clean, and has been changed since the last checkpoint.
const WRITTEN: Scenario = Scenario {
    given: |p| {
        (DIRTY.given)(p);
        p.write_back(A);
    },
    ..DIRTY
};

model! {
    commit_against_checkpoint: Scenario { preemptions: 3, ..WRITTEN }, [
        |p| _ = p.commit(&[A], 2),
        Process::checkpoint,
    ];
    fails_if_only_new_files_are_synced: CheckpointSyncsOnlyNewFiles => "a power cut would lose";
}

model! {
    /// The page is owed, but cannot be written while it has a change in it.
    open_change_against_checkpoint: DIRTY, [|p| p.roll_back(&[A], 2), Process::checkpoint];
    fails_if_the_checkpoint_passes_an_owned_page_by: CheckpointSkipsBusyPages => "a power cut would lose";
}

model! {
    /// A write that has begun settles what the checkpoint is owed, but only once it has ended.
    write_against_checkpoint: Scenario { preemptions: 3, ..DIRTY }, [Process::checkpoint, |p| p.write_back(A)];
    fails_if_the_checkpoint_does_not_wait: CheckpointIgnoresWritesInFlight => "a power cut would lose";
}

model! {
    killed_committer: Scenario { preemptions: 1, ..WRITTEN }, [
        |p| _ = p.doomed(|p| _ = p.commit(&[A], 2)),
        Process::checkpoint,
    ];
    fails_if_the_page_is_marked_late: PageIsMarkedAfterItIsLogged => "a power cut would lose";
}

model! {
    killed_writer: Scenario { preemptions: 1, ..DIRTY }, [
        |p| _ = p.doomed(|p| p.write_back(A)),
        Process::checkpoint,
    ];
    fails_if_the_page_is_cleaned_early: PageIsCleanedBeforeItsFileIsMarked => "a power cut would lose";
}

model! {
    /// The checkpointer is started again, and owes all that the dead one did.
    killed_checkpointer: Scenario { preemptions: 1, ..DIRTY }, [
        |p| _ = p.commit(&[A], 2),
        |p| {
            if p.doomed(Process::checkpoint) {
                p.successor().checkpoint();
            }
        },
    ];
    fails_if_the_files_that_it_took_are_forgotten: TakenFilesAreForgotten => "a power cut would lose";
}

model! {
    /// The extension is logged before the redo point, and shows in the catalog only later.
    waiting_for_records_to_be_applied:
        Scenario { preemptions: 1, ..Scenario::DEFAULT },
        [|p| p.extend(3), Process::checkpoint];
    fails_if_the_checkpoint_does_not_wait: CheckpointIgnoresUnappliedRecords => "a power cut would lose";
}

/// Takes a snapshot, and reads all of the log that it needs.
fn follow_the_log(p: &Process) {
    let followed = p.store.snapshot().and_then(|mut snapshot| {
        while snapshot.next_relations()?.is_some() {}
        snapshot.finish()
    });
    if let Err(error) = followed {
        panic!("a snapshot has lost its log: {error}");
    }
}

model! {
    /// The commit takes the log into its next file, so the checkpoint would recycle the last.
    wal_hold: Scenario { settings: &[("wal_segment_size", "4K")], preemptions: 1, ..Scenario::DEFAULT }, [
        follow_the_log,
        |p| {
            p.commit_bulky(&[A], 1, &[4500]);
            p.checkpoint();
        },
    ];
    fails_if_the_checkpoint_ignores_holds: CheckpointIgnoresHolds => "a snapshot has lost its log";
}
