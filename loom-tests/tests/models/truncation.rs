//! The bar that keeps blocks out of the pool while they are cut off.

use crate::world::{B, Process, Scenario, model};

fn cut_b_off(p: &Process) {
    p.truncate(B as usize);
}

fn truncate_until_killed(p: &Process) {
    p.doomed(cut_b_off);
}

/// Changes the page, or makes it anew if it has gone.
fn put_b(p: &Process) {
    if !p.commit(&[B], 2) {
        p.append(&[], B, 2);
    }
}

model! {
    /// A page that slipped into the pool would come back with the extension.
    truncation_against_load:
        Scenario { preemptions: 4, finally: |p| p.extend(2), ..Scenario::DEFAULT },
        [cut_b_off, |p| p.read(B)];
    fails_without_the_bar: TruncationSetsNoBar => "not as committed";
}

model! {
    killed_truncation: Scenario { given: |p| _ = p.commit(&[B], 1), preemptions: 1, ..Scenario::DEFAULT }, [
        truncate_until_killed,
        |p| {
            p.write_back(B);
            put_b(p);
            p.write_back(B);
        },
    ];
    fails_if_the_bar_is_lifted_early: BarIsLiftedBeforeTheRecordIsFinished => "a power cut would lose";
}

model! {
    killed_truncation_with_its_reaper:
        Scenario { given: |p| p.read(B), preemptions: 1, kills_reaper: true, ..Scenario::DEFAULT },
        [truncate_until_killed, put_b];
    fails_without_the_bar: TruncationSetsNoBar => "not as committed";
}

model! {
    /// The victim's page is past the end until its record, or its reaper, grows the size.
    killed_appender: Scenario { given: cut_b_off, preemptions: 1, ..Scenario::DEFAULT }, [
        |p| _ = p.doomed(|p| p.append(&[], B, 1)),
        |p| p.truncate(0),
    ];
    fails_if_the_truncation_stops_at_the_size: TruncationIgnoresAppenders => "a power cut would lose";
}
