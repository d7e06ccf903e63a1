//! Ways to get at a page: overwriting it, getting it again, upgrading a guard, and handles that own
//! their backend.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::{ErrorKind, OwnedChange, OwnedPageRef, PAYLOAD_SIZE};

use crate::common::pond::*;

#[test]
fn an_overwrite_reads_nothing_and_mends_a_damaged_page() {
    let pond = Pond::new("warm_start=off");
    let id = numbered(&pond, "r", 3).id();
    let pond = pond.reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        let file = OpenOptions::new()
            .write(true)
            .open(dir.join(format!("data/{id}.0.0")));
        file.unwrap().write_all_at(b"damage", 100).unwrap();
    });
    {
        let (backend, relation) = (pond.backend().unwrap(), pond.relation("r").unwrap());
        let overwrite = |block, number: u64| {
            let change = backend.change().unwrap();
            let mut page = change.overwrite(relation.block(block)).unwrap();
            assert!(page.iter().all(|&byte| byte == 0));
            page.write(0, &number.to_le_bytes()).unwrap();
            change
        };
        refused(backend.read(relation.block(0)), ErrorKind::Damaged);
        let reads = io_total(&pond, |io| io.reads);
        overwrite(0, 10).commit().unwrap();
        drop(overwrite(1, 20));
        assert_eq!(io_total(&pond, |io| io.reads), reads);

        let view = pond.view().unwrap();
        overwrite(2, 30).commit().unwrap();
        drop(overwrite(0, 40));
        backend.flush(overwrite(4, 50).commit().unwrap()).unwrap();
        assert_eq!(numbers_through(&view, &relation), [10, 2, 3]);
    }
    let pond = pond.crash();
    assert_eq!(numbers_of(&pond, "r"), [10, 2, 30, 0, 50]);
    assert_sound(&pond);
}

#[test]
fn a_page_that_is_got_again_and_again_keeps_its_edits_and_its_undo() {
    let pond = Pond::new("");
    let (backend, block) = (pond.backend().unwrap(), numbered(&pond, "r", 1).block(0));
    let mut change = backend.change().unwrap();
    // Saving every one of these would take more frames than the pool has.
    for round in 1..=250 {
        let mut page = change.page_mut(block).unwrap();
        assert_eq!(page[100], round - 1);
        page.write(0, &[round; PAYLOAD_SIZE - 100]).unwrap();
    }
    drop(change);
    assert_eq!(get(&backend, block), 1);
}

#[test]
fn a_guard_is_upgraded_only_while_it_is_alone() {
    let pond = Pond::new("");
    let (relation, [ours, theirs]) = (
        numbered(&pond, "r", 1),
        [(); 2].map(|()| pond.backend().unwrap()),
    );
    let block = relation.block(0);
    let change = ours.change().unwrap();
    let mut guard = ours.read(block).unwrap();
    for company in [&theirs, &ours] {
        let _company = company.read(block).unwrap();
        guard = change.try_upgrade(guard).unwrap().unwrap_err();
    }
    change
        .try_upgrade(guard)
        .unwrap()
        .unwrap()
        .write(0, &[7])
        .unwrap();
    assert!(theirs.try_read(block).unwrap().is_none());
    change.commit().unwrap();

    let long = pond.long_change(&[&relation]).unwrap();
    for number in [8, 9] {
        let change = long.change().unwrap();
        let mut page = change
            .try_upgrade(long.read(block).unwrap())
            .unwrap()
            .unwrap();
        assert_eq!((page[0], page.block()), (number - 1, block));
        page.write(0, &[number]).unwrap();
        change.commit().unwrap();
    }
    assert_eq!(get(&theirs, block), 7);
}

#[test]
fn a_try_that_fails_turns_no_reader_away() {
    let pond = Pond::new("");
    let (block, holder) = (numbered(&pond, "r", 1).block(0), pond.backend().unwrap());
    let (_guard, done) = (holder.read(block).unwrap(), AtomicBool::new(false));
    let turned_away = thread::scope(|scope| {
        scope.spawn(|| {
            let writer = pond.backend().unwrap();
            for _ in 0..3000 {
                assert!(writer.change().unwrap().try_page(block).unwrap().is_none());
            }
            done.store(true, Relaxed);
        });
        let reader = pond.backend().unwrap();
        let tries = std::iter::from_fn(|| (!done.load(Relaxed)).then(|| reader.try_read(block)));
        tries
            .filter(|page| page.as_ref().unwrap().is_none())
            .count()
    });
    assert_eq!(turned_away, 0);
}

#[test]
fn owned_handles_keep_their_backend_and_give_it_back() {
    let pond = Pond::new("max_backends=1");
    let relation = numbered(&pond, "r", 2);
    let backend = Rc::new(pond.backend().unwrap());
    let guard = OwnedPageRef::read(Rc::clone(&backend), relation.block(0)).unwrap();
    let mut change = OwnedChange::begin(backend).unwrap();
    for offset in 0..2 {
        (change.edit(relation.block(1), |page| page.write(offset, &guard[..1]))).unwrap();
    }
    refused(pond.backend(), ErrorKind::NoFreeSlot);
    change.commit().unwrap();
    drop(guard);
    assert_eq!(numbers(&pond, &relation), [1, 0x101]);
}
