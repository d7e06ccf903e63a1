//! Views: their start against commits, and the reuse of old versions.

use crate::world::{A, B, Process, Scenario, model};

/// Room for both pages and their old versions. The first view makes the relation for those.
const ROOMY: Scenario = Scenario {
    frames: 5,
    given: |p| {
        p.look();
        p.read(A);
        p.read(B);
    },
    ..Scenario::DEFAULT
};

model! {
    /// The view may open after the committer has looked for views, and before its record.
    view_against_commit: ROOMY, [Process::look, |p| _ = p.commit(&[A, B], 1)];
    fails_if_a_view_starts_no_epoch: ViewStartsNoEpoch => "not as committed";
    fails_if_versions_are_offered_after_the_pages: VersionsAreSettledLate => "not as committed";
}

model! {
    /// The view has the new page and the size that includes it, or neither.
    view_against_append: ROOMY, [Process::look, |p| p.append(&[A], 2, 1)];
    fails_if_the_size_is_not_kept: SizeIsNotKept => "not as committed";
    fails_if_the_view_does_not_wait_for_records: ViewIgnoresUnappliedRecords => "not as committed";
}

model! {
    /// The second commit looks for a version to use again, while the first one's is still needed.
    reuse_of_a_version: ROOMY, [
        Process::look,
        |p| {
            p.commit(&[A], 1);
            p.commit(&[B], 2);
        },
    ];
    fails_if_a_needed_version_is_reused: NeededVersionIsReused => "not as committed";
}

model! {
    killed_committer_under_a_view: Scenario { preemptions: 1, ..ROOMY }, [
        Process::look,
        |p| _ = p.doomed(|p| _ = p.commit(&[A], 1)),
    ];
    fails_if_the_reaper_leaves_versions_pending: ReaperLeavesVersionsPending => "the pool is unsound";
}

model! {
    view_against_truncation: Scenario { preemptions: 1, ..ROOMY }, [Process::look, |p| p.truncate(1)];
    fails_if_the_pages_are_not_kept: TruncationIgnoresViews => "not as committed";
}

model! {
    /// The long change starts from the size that the appender leaves, or turns that one away.
    long_change_against_append: Scenario { preemptions: 1, ..ROOMY }, [
        |p| p.append(&[], 2, 1),
        |p| p.append_long(2, 2),
    ];
    fails_if_a_commit_ignores_the_freeze: CommitIgnoresTheFreeze => "not as committed";
}

model! {
    /// From the record on, a reader must find the pages in the shadow, whoever installs them.
    long_change_against_reads: Scenario { preemptions: 1, ..ROOMY }, [
        |p| p.commit_long(&[A, B], 2),
        |p| {
            p.read(A);
            p.read(B);
        },
    ];
    fails_if_readers_ignore_the_shadow: ReaderIgnoresTheShadow => "not as committed";
    fails_if_the_shadow_is_not_synced: ShadowIsNotSynced => "a power cut would lose";
}

model! {
    /// A view that has the new relation must also have a commit that counted on its absence.
    conditional_commit_against_creation: Scenario { preemptions: 1, ..ROOMY }, [
        |p| p.commit_if_alone(&[A], 1),
        |p| {
            p.create();
            p.look();
        },
    ];
    fails_if_names_are_checked_before_the_lock: ConditionIsCheckedEarly => "not as committed";
}
