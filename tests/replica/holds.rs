//! Following the log under a hold.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use millpond::{ErrorKind, HoldStatus, LogEvent, LogHold, Lsn, PAYLOAD_SIZE};

use crate::common::pond::{number_in, numbered, put};
use crate::support::{Site, refused};

/// Applies the log to `pages`, and returns where it ends.
fn mirror(
    hold: &LogHold,
    from: Lsn,
    pages: &mut BTreeMap<u32, [u8; PAYLOAD_SIZE]>,
) -> millpond::Result<Lsn> {
    hold.read(from, |record| {
        for event in record.events() {
            if let LogEvent::Page(edit) = event {
                assert!(edit.apply(pages.entry(edit.block()).or_insert([0; PAYLOAD_SIZE])));
            }
        }
        ControlFlow::Continue(())
    })
}

fn status(site: &Site) -> Vec<HoldStatus> {
    millpond::status(site.path("store")).unwrap().holds
}

#[test]
fn a_hold_keeps_the_log_through_checkpoints_and_more_runs_than_the_history_has() {
    let mut site = Site::new();
    let start = site.primary.hold_log("mirror").unwrap().position();
    numbered(&site.primary, "r", 3);
    for number in 1..=70 {
        let relation = site.primary.relation("r").unwrap();
        put(&site.primary.backend().unwrap(), relation.block(1), number).unwrap();
        site.restart();
    }
    let [behind] = &status(&site)[..] else {
        panic!()
    };
    assert!(
        behind.lag_bytes > 0 && !behind.lag.is_zero() && !behind.is_active && !behind.is_broken
    );

    let (mut hold, mut pages) = (site.primary.hold_log("mirror").unwrap(), BTreeMap::new());
    assert_eq!(hold.position(), start);
    let end = mirror(&hold, start, &mut pages).unwrap();
    assert_eq!(
        Vec::from_iter(pages.values().map(|page| number_in(page))),
        [1, 70, 3]
    );
    hold.advance(end).unwrap();
    let [current] = &status(&site)[..] else {
        panic!()
    };
    assert!(current.lag_bytes == 0 && current.lag.is_zero() && current.is_active);

    refused(
        site.primary.hold_log("mirror"),
        ErrorKind::AlreadyRunning,
        &["mirror"],
    );
    hold.release().unwrap();
    assert!(status(&site).is_empty());
}

#[test]
fn a_hold_that_falls_too_far_behind_breaks_and_the_wal_stays_bounded() {
    let site = Site::new();
    let mut hold = site.primary.hold_log("slow").unwrap();
    (0..3).for_each(|_| site.break_holds());
    let files = std::fs::read_dir(site.path("store/wal")).unwrap().count();
    assert!(files * (256 << 10) <= 3 * (2 << 20), "{files} files");
    refused(
        mirror(&hold, hold.position(), &mut BTreeMap::new()),
        ErrorKind::SnapshotTooOld,
        &["max_wal_size"],
    );

    let lsn = site.primary.view().unwrap().lsn();
    site.primary.flush().unwrap();
    hold.advance(lsn).unwrap();
    assert!(mirror(&hold, lsn, &mut BTreeMap::new()).unwrap() >= lsn);
    refused(
        hold.advance(Lsn::from(u64::MAX)),
        ErrorKind::InvalidInput,
        &["past the end"],
    );
    refused(site.primary.hold_log(""), ErrorKind::BadName, &[]);
}
