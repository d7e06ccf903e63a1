//! Views: what they see, what they cost, and how they end.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::{ErrorKind, Fork, RingKind, Store};

use crate::common::pond::*;
use crate::common::{Client, wait_until};

#[test]
fn a_view_keeps_its_pages_sizes_and_names_through_everything() {
    let pond = Pond::new("");
    let backend = pond.backend().unwrap();
    let [changed, cut, dropped, renamed] =
        ["changed", "cut", "dropped", "renamed"].map(|name| numbered(&pond, name, 3));
    let lsn = backend.read(changed.block(1)).unwrap().lsn();
    let (view, before) = (pond.view().unwrap(), contents(&backend));

    put(&backend, changed.block(1), 20).unwrap();
    put_new(&backend, changed.block(5), 60).unwrap();
    put_new(&backend, changed.fork(Fork::Side2).block(0), 70).unwrap();
    pond.truncate(&cut, 1).unwrap();
    pond.extend(&cut, 9).unwrap();
    pond.drop_relation(&dropped).unwrap();
    pond.rename(&renamed, "dropped").unwrap();
    let newer = numbered(&pond, "renamed", 1);
    pond.checkpoint().unwrap();

    assert_eq!(contents(&view), before);
    assert_eq!(contents(&pond.view().unwrap()), contents(&backend));
    assert_eq!(view.relation("dropped").unwrap(), dropped);
    assert_eq!(view.relation("renamed").unwrap(), renamed);
    let page = view.read(changed.block(1)).unwrap();
    assert_eq!((page.lsn(), page.block()), (lsn, changed.block(1)));
    drop(page);
    for past_the_end in [3, 5] {
        refused(view.read(changed.block(past_the_end)), ErrorKind::PastEnd);
    }
    refused(view.read(newer.block(0)), ErrorKind::StaleHandle);
    refused(backend.read(dropped.block(0)), ErrorKind::StaleHandle);
    refused(put(&backend, dropped.block(0), 1), ErrorKind::StaleHandle);
    refused(dropped.pages(), ErrorKind::StaleHandle);
    refused(view.change(), ErrorKind::InvalidInput);

    assert_eq!(pond.stats().views.dropped_relations, 1);
    drop(view);
    assert_eq!(pond.stats().views.dropped_relations, 0);
    assert_sound(&pond);
}

#[test]
fn versions_spill_to_disk_hold_no_wal_and_go_with_the_last_view() {
    let pond = Pond::new("");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 600));
    let view = pond.view().unwrap();
    for block in relation.blocks(0..600) {
        put(&backend, block, 0).unwrap();
    }
    pond.checkpoint().unwrap();
    assert!(pond.stats().wal.redo > view.lsn());
    assert!(!orphans(&pond).is_empty());
    let ring = view.ring(RingKind::BulkRead);
    let seen = ring
        .stream(relation.blocks(0..600))
        .map(|page| number_in(&page.unwrap()));
    assert!(seen.eq(1..=600));
    drop(ring);
    drop(view);
    assert!(orphans(&pond).is_empty());
    assert_sound(&pond);
}

#[test]
fn short_views_beside_a_long_one_reuse_their_versions() {
    let pond = Pond::new("pool_size=16M");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 500));
    let long = pond.view().unwrap();
    let mut most = 0;
    for round in 0..5000 {
        let (short, block) = (pond.view().unwrap(), relation.block(round * 7 % 500));
        let before = get(&short, block);
        put(&backend, block, before + 1000).unwrap();
        assert_eq!(get(&short, block), before);
        most = most.max(pond.stats().views.version_pages);
    }
    assert!((500..650).contains(&most), "{most} versions");
    assert!(numbers_through(&long, &relation).into_iter().eq(1..=500));
}

#[test]
fn past_the_limit_the_oldest_view_fails_and_no_writer_does() {
    let pond = Pond::new("max_version_size=800K");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 200));
    let zero = |blocks| {
        relation
            .blocks(blocks)
            .for_each(|block| _ = put(&backend, block, 0).unwrap())
    };
    let older = pond.view().unwrap();
    zero(0..70);
    let newer = pond.view().unwrap();
    assert_eq!(get(&older, relation.block(0)), 1);
    zero(70..140);

    for block in [0, 199] {
        let error = refused(older.read(relation.block(block)), ErrorKind::ViewTooOld);
        assert_mentions(&error, &["max_version_size"]);
    }
    refused(older.pages(&relation), ErrorKind::ViewTooOld);
    refused(older.relations(), ErrorKind::ViewTooOld);
    let expected = (1..=200).map(|number| if number <= 70 { 0 } else { number });
    assert!(numbers_through(&newer, &relation).into_iter().eq(expected));
    assert_eq!(pond.stats().views.expired, 1);

    pond.truncate(&relation, 0).unwrap();
    refused(newer.read(relation.block(150)), ErrorKind::ViewTooOld);
}

#[test]
fn a_view_that_keeps_the_table_of_relations_full_fails_and_the_creator_does_not() {
    let pond = Pond::new("max_relations=2");
    let [first, _] = ["first", "second"].map(|name| numbered(&pond, name, 1));
    let view = pond.view().unwrap();
    pond.drop_relation(&first).unwrap();
    numbered(&pond, "third", 1);
    refused(view.read(first.block(0)), ErrorKind::ViewTooOld);
    refused(pond.create_relation("fourth"), ErrorKind::TooManyRelations);
}

#[test]
fn what_an_expired_view_kept_goes_while_its_owner_still_has_it() {
    let pond = Pond::new("max_version_size=128K");
    let [gone, busy] = ["gone", "busy"].map(|name| numbered(&pond, name, 40));
    let (backend, view) = (pond.backend().unwrap(), pond.view().unwrap());
    pond.checkpoint().unwrap();
    pond.drop_relation(&gone).unwrap();
    assert!(!orphans(&pond).is_empty());
    for block in busy.blocks(0..40) {
        put(&backend, block, 7).unwrap();
    }
    crate::common::wait_until("the files go", || orphans(&pond).is_empty());
    refused(view.read(gone.block(0)), ErrorKind::ViewTooOld);
}

#[test]
fn a_view_dies_with_its_process_and_shows_in_the_status_until_then() {
    let pond = Pond::new("");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 300));
    let mut viewer = Client::start(pond.dir(), |me| {
        let _view = Store::open(me.dir()).unwrap().view().unwrap();
        me.say("open");
        me.park();
    });
    viewer.expect("open");
    for block in relation.blocks(0..300) {
        put(&backend, block, 0).unwrap();
    }
    pond.drop_relation(&relation).unwrap();
    let views = millpond::status(pond.dir()).unwrap().views;
    let shown: Vec<_> = views
        .iter()
        .map(|view| (view.pid, view.version_pages))
        .collect();
    assert_eq!(shown, [(viewer.pid(), 300)]);

    viewer.kill();
    assert_sound(&pond);
    assert_eq!(pond.stats().views.open, 0);
}

#[test]
fn views_that_open_without_pause_see_whole_changes_and_starve_no_writer() {
    const PAGES: u32 = 40;
    let pond = Pond::new("");
    let [wide, log] = ["wide", "log"].map(|name| pond.relation(name).unwrap());
    pond.extend(&wide, PAGES.into()).unwrap();
    let done = AtomicBool::new(false);
    let look = || {
        while !done.load(Relaxed) {
            let view = pond.view().unwrap();
            let round = view.pages(&log).unwrap();
            for block in [PAGES - 1, 0] {
                assert_eq!(get(&view, wide.block(block)), round);
            }
            refused(view.read(log.block(round as u32)), ErrorKind::PastEnd);
        }
    };
    let write = || {
        let backend = pond.backend().unwrap();
        for round in 1..=300_u64 {
            let change = backend.change().unwrap();
            for block in wide.blocks(0..PAGES.into()) {
                change
                    .page(block)
                    .unwrap()
                    .write(0, &round.to_le_bytes())
                    .unwrap();
            }
            change.next_page(&log).unwrap();
            change.commit().unwrap();
        }
    };
    thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(look));
        wait_until("a view is open", || pond.stats().views.open > 0);
        let written = scope.spawn(write).join();
        done.store(true, Relaxed);
        written.unwrap();
    });
    assert_sound(&pond);
}

#[test]
fn a_copy_neither_waits_for_a_reader_nor_refuses_a_writer() {
    let pond = Pond::new("");
    let (backend, source) = (pond.backend().unwrap(), numbered(&pond, "source", 2000));
    thread::scope(|scope| {
        let copier = scope.spawn(|| pond.copy(&source, "copy").unwrap());
        let mut round = 0;
        while !copier.is_finished() {
            round += 1;
            let change = backend.change().unwrap();
            for block in [0, 1999] {
                let mut page = change.try_page(source.block(block)).unwrap();
                while page.is_none() {
                    page = change.try_page(source.block(block)).unwrap();
                }
                page.unwrap().write(8, &u64::to_le_bytes(round)).unwrap();
            }
            change.commit().unwrap();
        }
        let copy = copier.join().unwrap();
        let [first, last] = [0, 1999].map(|block| backend.read(copy.block(block)).unwrap());
        assert_eq!(first[8..16], last[8..16]);
    });
    assert!(numbers_of(&pond, "copy").into_iter().eq(1..=2000));
}
