//! Two stores never mix in one place.

use millpond::archive::{Archive, Dump};
use millpond::replica::{Until, promote};
use millpond::{ErrorKind, Store};

use crate::common::pond::numbered;
use crate::support::{Lasting, Memory, Site, await_follower, contents, options, refused};

fn shipped_site() -> Site {
    let site = Site::new();
    numbered(&site.primary, "first", 3);
    site.ship();
    site
}

/// The store is turned away, and leaves no trace there or in itself.
#[track_caller]
fn assert_refused(site: &Site, store: &Store, why: &str) {
    let before = site.bucket.names("");
    refused(
        site.remote().replicate_once(store),
        ErrorKind::AlreadyExists,
        &[why],
    );
    assert_eq!(site.bucket.names(""), before);
    assert!(millpond::status(store.path()).unwrap().holds.is_empty());
}

#[test]
fn a_stranger_can_neither_write_to_an_archive_nor_feed_its_follower() {
    let (site, other) = (shipped_site(), shipped_site());
    let stranger = site.open("stranger");
    assert_refused(&site, &stranger, "another store");
    refused(
        site.remote().take_over(true).replicate_once(&stranger),
        ErrorKind::AlreadyExists,
        &["another store"],
    );
    site.follow();
    refused(
        other
            .remote()
            .follow_once(&options(), site.path("follower")),
        ErrorKind::AlreadyExists,
        &["another store"],
    );
    refused(
        site.remote().follow_once(&options(), site.path("store")),
        ErrorKind::AlreadyExists,
        &["a store of its own"],
    );
    numbered(&site.primary, "still writable", 1);
}

#[test]
fn an_idle_store_stays_the_writer_through_more_runs_than_the_history_has() {
    let mut site = shipped_site();
    numbered(&site.primary, "second", 1);
    for _ in 0..70 {
        site.restart();
        site.ship();
    }
    site.assert_copies_agree();
}

#[test]
fn a_restored_copy_must_take_over_and_then_the_original_is_refused() {
    let mut site = shipped_site();
    let (first, first_state) = (site.ship().last, contents(&site.primary));
    site.remote()
        .restore(site.path("copy"), Until::Latest)
        .unwrap();
    Dump::new()
        .to_file(&site.primary, site.path("dump"))
        .unwrap();
    Archive::open(site.path("dump"))
        .unwrap()
        .restore(site.path("undumped"))
        .unwrap();
    assert_refused(&site, &site.open("undumped"), "restored copy");
    numbered(&site.primary, "given up", 3);
    site.ship();
    site.follow();

    let original = site.primary.clone();
    site.primary = site.open("copy");
    numbered(&site.primary, "of the copy", 2);
    assert_refused(&site, &site.primary, "--take-over");
    site.remote()
        .take_over(true)
        .replicate_once(&site.primary)
        .unwrap();
    numbered(&original, "too late", 1);
    assert_refused(&site, &original, "another history");
    site.assert_copies_agree();
    assert_eq!(site.restored(Until::Time(first.time)), first_state);
}

#[test]
fn of_two_copies_of_a_directory_the_first_to_ship_wins() {
    let mut site = shipped_site();
    millpond::stop(site.path("store")).unwrap();
    site.scratch.shell("cp -a store twin").ok();
    site.primary = site.open("store");
    let twin = site.open("twin");
    numbered(&site.primary, "ours", 1);
    numbered(&twin, "theirs", 1);
    site.ship();
    assert_refused(&site, &twin, "does not know");
    site.assert_copies_agree();
}

#[test]
fn a_promoted_follower_fences_the_old_primary_and_other_followers_go_with_it() {
    let mut site = shipped_site();
    // After this the log is at rest, and all of it has been shipped.
    site.restart();
    site.ship();
    let old = Lasting::replicate(site.remote(), &site.primary);
    let second = Lasting::follow(site.remote(), site.path("second"));
    let heir = site.follow();
    promote(&heir).unwrap();
    numbered(&heir, "of the heir", 2);
    site.remote().replicate_once(&heir).unwrap();

    numbered(&site.primary, "of the old primary", 2);
    refused(
        old.outcome(),
        ErrorKind::AlreadyExists,
        &["has been promoted"],
    );
    let expected = contents(&heir);
    assert_eq!(site.restored(Until::Latest), expected);
    crate::common::wait_until("the second follower has it", || {
        millpond::status(site.path("second")).is_ok() && contents(&site.open("second")) == expected
    });
    second.stop();
}

#[test]
fn a_follower_that_was_promoted_while_behind_must_take_over() {
    let site = shipped_site();
    let late = site.follow();
    numbered(&site.primary, "missed", 1);
    site.ship();
    promote(&late).unwrap();
    assert_refused(&site, &late, "moved on");
    Memory::default().remote().replicate_once(&late).unwrap();
    site.remote().take_over(true).replicate_once(&late).unwrap();
    assert_eq!(site.restored(Until::Latest), contents(&late));
}

#[test]
fn a_restored_copy_of_a_promoted_store_is_still_of_the_family() {
    let site = shipped_site();
    let heir = site.follow();
    promote(&heir).unwrap();
    let remote = site.remote().take_over(true);
    remote.replicate_once(&heir).unwrap();
    remote.restore(site.path("copy"), Until::Latest).unwrap();
    remote.replicate_once(&site.primary).unwrap();

    let copy = site.open("copy");
    numbered(&copy, "of the copy", 1);
    assert_refused(&site, &copy, "restored copy");
    remote.replicate_once(&copy).unwrap();
    assert_eq!(site.restored(Until::Latest), contents(&copy));
}

#[test]
fn the_span_has_all_of_the_old_writers_log_until_a_new_one_has_a_base() {
    let site = shipped_site();
    let late = site.follow();
    numbered(&site.primary, "after the base", 1);
    let last = site.ship().last;
    promote(&late).unwrap();
    site.remote().take_over(true).replicate_once(&late).unwrap();
    let base = site.bucket.names("base/").pop().unwrap();
    site.bucket.shelf().objects.remove(&base);
    assert_eq!(site.remote().list().unwrap().last, last);
}

#[test]
fn one_replicator_at_a_time_and_only_with_conditional_writes() {
    let site = Site::new();
    site.bucket.shelf().ignores_conditions = true;
    refused(
        site.remote().replicate_once(&site.primary),
        ErrorKind::Incompatible,
        &["conditional writes"],
    );
    assert!(site.bucket.names("").is_empty());

    site.bucket.shelf().ignores_conditions = false;
    let _replicator = Lasting::replicate(site.remote(), &site.primary);
    let _following = Lasting::follow(site.remote(), site.path("follower"));
    await_follower(&site.primary, &site.path("follower"));
    refused(
        site.remote().replicate_once(&site.primary),
        ErrorKind::AlreadyRunning,
        &["another process"],
    );
}
