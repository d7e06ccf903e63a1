//! What a follower's users can do, and its promotion.

use millpond::archive::{Archive, Dump};
use millpond::replica::{Until, promote};
use millpond::{ErrorKind, Options};

use crate::common::pond::{get, numbered, put};
use crate::common::{kill_group, wait_until};
use crate::support::{Lasting, Site, await_follower, contents, options, refused, take_contents};

#[test]
fn every_write_to_a_follower_is_refused_also_after_a_crash() {
    let site = Site::new();
    numbered(&site.primary, "r", 3);
    site.ship();
    for _ in 0..2 {
        let store = site.follow();
        let (relation, backend) = (store.relation("r").unwrap(), store.backend().unwrap());
        for outcome in [
            put(&backend, relation.block(0), 9).map(drop),
            store.relation("new").map(drop),
            store.create_unlogged_relation("new").map(drop),
            store.extend(&relation, 9),
            store.truncate(&relation, 0),
            store.rename(&relation, "new").map(drop),
            store.copy(&relation, "new").map(drop),
            store.build("new").map(drop),
            store.long_change(&[&relation]).map(drop),
            store.drop_relation(&relation),
            site.remote().replicate_once(&store).map(drop),
        ] {
            refused(outcome, ErrorKind::ReadOnly, &["follower", "promote"]);
        }
        assert!(store.is_follower() && !site.primary.is_follower());
        assert_eq!(store.relations().unwrap(), [relation]);
        drop((backend, store));
        kill_group(site.path("follower"));
    }
    site.assert_copies_agree();
}

#[test]
fn a_view_on_a_follower_keeps_its_moment_and_a_held_page_holds_up_no_other_reader() {
    let site = Site::new();
    let relation = numbered(&site.primary, "r", 3);
    let _replicator = Lasting::replicate(site.remote(), &site.primary);
    let _following = Lasting::follow(site.remote(), site.path("follower"));
    await_follower(&site.primary, &site.path("follower"));
    let follower = site.open("follower");
    let (view, reader, copy) = (
        follower.view().unwrap(),
        follower.backend().unwrap(),
        follower.relation("r").unwrap(),
    );

    let guard = reader.read(copy.block(2)).unwrap();
    let writer = site.primary.backend().unwrap();
    let change = writer.change().unwrap();
    (0..3).for_each(|block| {
        change
            .page(relation.block(block))
            .unwrap()
            .write(0, &[9])
            .unwrap()
    });
    change.commit().unwrap();
    wait_until("the follower waits for the guard", || {
        assert_eq!(get(&reader, copy.block(0)), 1);
        let processes = millpond::status(follower.path()).unwrap().processes;
        processes.iter().any(|it| it.waiting.is_some())
    });
    drop(guard);
    await_follower(&site.primary, &site.path("follower"));
    assert_eq!(
        (get(&view, copy.block(1)), get(&reader, copy.block(1))),
        (2, 9)
    );
}

#[test]
fn more_relations_than_a_follower_has_room_for_can_come_and_go_in_one_object() {
    let site = Site::new();
    site.ship();
    site.follow();
    for _ in 0..300 {
        let passing = site.primary.create_relation("passing").unwrap();
        site.primary.drop_relation(&passing).unwrap();
    }
    numbered(&site.primary, "r", 3);
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn promotion_ends_the_following_and_lets_open_handles_write() {
    let site = Site::new();
    numbered(&site.primary, "r", 3);
    site.ship();
    let (follower, dir) = (site.follow(), site.path("follower"));
    let following = Lasting::follow(site.remote(), dir.clone());
    wait_until("it follows", || {
        millpond::status(&dir).unwrap().follower.unwrap().is_active
    });
    refused(
        site.remote().follow_once(&options(), &dir),
        ErrorKind::AlreadyRunning,
        &["another process"],
    );

    promote(&site.open("follower")).unwrap();
    following.outcome().unwrap();
    assert!(millpond::status(&dir).unwrap().follower.is_none());
    put(
        &follower.backend().unwrap(),
        follower.relation("r").unwrap().block(0),
        9,
    )
    .unwrap();
    refused(
        promote(&follower),
        ErrorKind::InvalidInput,
        &["no follower"],
    );
    refused(
        site.remote().follow_once(&options(), &dir),
        ErrorKind::AlreadyExists,
        &["a store of its own"],
    );

    let expected = contents(&follower);
    drop(follower);
    kill_group(&dir);
    let promoted = site.open("follower");
    assert_eq!(contents(&promoted), expected);
    numbered(&promoted, "more", 1);
}

#[test]
fn a_second_promotion_clears_up_after_one_that_was_killed_at_its_end() {
    let site = Site::new();
    site.ship();
    let (follower, file) = (site.follow(), site.path("follower/following"));
    let place = std::fs::read(&file).unwrap();
    promote(&follower).unwrap();
    std::fs::write(&file, place).unwrap();
    refused(
        promote(&follower),
        ErrorKind::InvalidInput,
        &["no follower"],
    );
    assert!(
        millpond::status(follower.path())
            .unwrap()
            .follower
            .is_none()
    );
}

#[test]
fn a_promotion_that_fails_lets_nobody_write() {
    let site = Site::new();
    numbered(&site.primary, "r", 3);
    site.ship();
    let part = site.bucket.names("base-pages/").remove(0);
    site.bucket.shelf().objects.remove(&part);
    let followed = site.remote().follow_once(&options(), site.path("follower"));
    refused(followed, ErrorKind::Damaged, &[&part]);

    let follower = site.open("follower");
    refused(promote(&follower), ErrorKind::InvalidInput, &["no data"]);
    refused(follower.relation("new"), ErrorKind::ReadOnly, &["follower"]);
}

#[test]
fn a_dump_of_a_follower_restores_to_a_store_of_its_own() {
    let site = Site::new();
    numbered(&site.primary, "r", 3);
    site.ship();
    Dump::new()
        .to_file(&site.follow(), site.path("dump"))
        .unwrap();
    Archive::open(site.path("dump"))
        .unwrap()
        .restore(site.path("copy"))
        .unwrap();
    assert!(!site.open("copy").is_follower());
    assert_eq!(take_contents(&site.path("copy")), contents(&site.primary));
}

#[test]
fn a_restore_keeps_the_ids_and_goes_on_past_the_primarys_lsns() {
    let site = Site::new();
    site.ship();
    let early = site.primary.build("published last").unwrap();
    drop(site.primary.build("abandoned").unwrap());
    numbered(&site.primary, "r", 3);
    early.publish().unwrap();
    let last = site.ship().last;
    site.remote()
        .restore(site.path("copy"), Until::Latest)
        .unwrap();
    let copy = Options::new().open(site.path("copy")).unwrap();
    let ids = |store: &millpond::Store| {
        Vec::from_iter(store.relations().unwrap().iter().map(|it| it.id()))
    };
    assert_eq!(ids(&copy), ids(&site.primary));
    assert!(copy.stats().wal.durable > last.lsn);
    assert!(
        ids(&site.primary)
            .iter()
            .all(|&id| id < copy.relation("new").unwrap().id())
    );
}
