//! Creating, publishing, dropping and copying relations.

use crate::world::{A, B, Process, Scenario, model};

const DIRTY: Scenario = Scenario {
    given: |p| _ = p.commit(&[A], 1),
    ..Scenario::DEFAULT
};

model! {
    /// Both reserve an entry for the name, and only one may publish it.
    two_creators_of_one_name: Scenario::DEFAULT, [Process::create, Process::create];
    fails_if_the_name_is_checked_only_once: PublisherTrustsItsReservation => "not as committed";
}

model! {
    killed_creator: Scenario { preemptions: 1, ..Scenario::DEFAULT }, [
        |p| _ = p.doomed(Process::create),
        Process::create,
    ];
    fails_if_the_catalog_is_freed_before_the_name_is_live: CatalogIsFreedBeforePublishing => "not as committed";
}

model! {
    /// The copy's files are in the making while the checkpoint looks for orphans.
    publish_against_checkpoint: Scenario { preemptions: 1, ..Scenario::DEFAULT }, [
        Process::copy,
        Process::checkpoint,
    ];
    fails_if_an_unpublished_file_is_taken_for_an_orphan: CheckpointRemovesUnpublishedFiles => "not as committed";
}

model! {
    /// The survivor evicts one page of the relation, and reads another from its file.
    killed_drop: Scenario { preemptions: 1, ..DIRTY }, [
        |p| _ = p.doomed(Process::drop_relation),
        |p| p.read(B),
    ];
    fails_if_the_files_go_before_the_record_is_durable: DropRemovesFilesBeforeItsFlush => "a power cut would lose";
}

model! {
    /// The copy must have all of a change or none: both its old page and its new one.
    copy_against_commit: Scenario { frames: 3, preemptions: 1, ..Scenario::DEFAULT }, [
        Process::copy,
        |p| p.append(&[A], 2, 1),
    ];
    fails_if_the_size_is_not_kept: SizeIsNotKept => "not as committed";
}
