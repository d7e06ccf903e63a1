//! Copies and bulk builds, which bypass the pool and appear whole or not at all.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::{ErrorKind, Fork, PAYLOAD_SIZE};

use crate::common::pond::*;
use crate::common::wait_until;

#[test]
fn a_copy_has_every_fork_and_the_dirty_pages_and_then_goes_its_own_way() {
    let pond = Pond::new("background_writes=off");
    {
        let (backend, source) = (pond.backend().unwrap(), numbered(&pond, "source", 3));
        pond.checkpoint().unwrap();
        put(&backend, source.block(1), 20).unwrap();
        put_new(&backend, source.fork(Fork::Side3).block(1), 30).unwrap();
        let copy = pond.copy(&source, "copy").unwrap();
        put(&backend, source.block(0), 10).unwrap();
        put(&backend, copy.block(2), 40).unwrap();
        pond.flush().unwrap();
    }
    let pond = pond.crash();
    assert_eq!(numbers_of(&pond, "source"), [10, 20, 3]);
    assert_eq!(numbers_of(&pond, "copy"), [1, 20, 40]);
    let side = pond.relation("copy").unwrap().fork(Fork::Side3);
    assert_eq!(numbers(&pond, &side), [0, 30]);
    assert_sound(&pond);
}

#[test]
fn a_set_copied_under_writers_is_one_moment_in_time() {
    const PAGES: u32 = 100;
    let pond = Pond::new("");
    let [left, right] = ["left", "right"].map(|name| numbered(&pond, name, PAGES));
    let done = AtomicBool::new(false);
    let keep_both_alike = |seed| {
        let (backend, mut random) = (pond.backend().unwrap(), fastrand::Rng::with_seed(seed));
        while !done.load(Relaxed) {
            let (block, number) = (random.u32(0..PAGES), random.u64(..).to_le_bytes());
            let attempt = backend.change().and_then(|change| {
                change.page(left.block(block))?.write(0, &number)?;
                change.page(right.block(block))?.write(0, &number)?;
                change.commit()
            });
            if attempt.is_err() {
                assert!(refused(attempt, ErrorKind::Busy).is_retryable());
            }
        }
    };
    let copy_both = || {
        let commits = pond.stats().commits;
        wait_until("the writers go on", || pond.stats().commits > commits + 50);
        let copies = pond.copy_set(&[(&left, "l"), (&right, "r")]).unwrap();
        assert!(numbers(&pond, &copies[0]) == numbers(&pond, &copies[1]));
        for copy in &copies {
            pond.drop_relation(copy).unwrap();
        }
    };
    thread::scope(|scope| {
        for seed in 0..2 {
            scope.spawn(move || keep_both_alike(seed));
        }
        let copier = scope.spawn(|| (0..8).for_each(|_| copy_both())).join();
        done.store(true, Relaxed);
        copier.unwrap();
    });
    assert_sound(&pond);
}

#[test]
fn a_set_with_one_bad_name_copies_nothing() {
    let pond = Pond::new("");
    let source = numbered(&pond, "source", 3);
    for (second, kind) in [
        ("source", ErrorKind::AlreadyExists),
        ("first", ErrorKind::AlreadyExists),
        ("", ErrorKind::BadName),
    ] {
        refused(
            pond.copy_set(&[(&source, "first"), (&source, second)]),
            kind,
        );
        assert_eq!(names(&pond), ["source"]);
        assert_sound(&pond);
    }
    put(&pond.backend().unwrap(), source.block(0), 7).unwrap();
}

#[test]
fn a_build_takes_pages_in_any_order_and_touches_neither_pool_nor_wal() {
    let pond = Pond::new("");
    let mut blocks: Vec<u32> = (0..600).filter(|block| block % 7 != 3).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut blocks);
    let before = pond.stats().wal.inserted.get();
    let mut builder = pond.build("built").unwrap();
    builder.write(blocks[0], &[0xFF; PAYLOAD_SIZE]).unwrap();
    for &block in &blocks {
        builder.write(block, &(block + 1).to_le_bytes()).unwrap();
    }
    builder.write_to(Fork::Side1, 1, &[7]).unwrap();
    assert!(names(&pond).is_empty());
    builder.publish().unwrap();
    assert!(pond.stats().wal.inserted.get() - before < 1000);
    assert!(pond.residency().unwrap().iter().all(|it| it.pages == 0));

    let pond = pond.crash();
    let expected = (0..600).map(|block| if block % 7 == 3 { 0 } else { block + 1 });
    assert!(numbers_of(&pond, "built").into_iter().eq(expected));
    let built = pond.relation("built").unwrap();
    assert_eq!(numbers(&pond, &built.fork(Fork::Side1)), [0, 7]);
    let backend = pond.backend().unwrap();
    refused(put_new(&backend, built.block(0), 9), ErrorKind::BlockInUse);
}

#[test]
fn a_build_that_is_dropped_or_loses_its_name_leaves_nothing() {
    let pond = Pond::new("");
    let [dropped, late] = [(); 2].map(|()| {
        let mut builder = pond.build("r").unwrap();
        (0..600).for_each(|block| builder.write(block, &[9]).unwrap());
        builder
    });
    assert!(!orphans(&pond).is_empty());
    drop(dropped);
    numbered(&pond, "r", 1);
    refused(late.publish(), ErrorKind::AlreadyExists);
    assert_eq!(numbers_of(&pond, "r"), [1]);
    assert_sound(&pond);
}
