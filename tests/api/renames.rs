//! Renaming and replacing relations, truncating on a condition, and unlogged relations.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::{ErrorKind, PAYLOAD_SIZE};

use crate::common::pond::*;

#[test]
fn a_rename_is_durable_and_keeps_handles_good() {
    let pond = Pond::new("");
    {
        let [first, _] =
            [("first", 1), ("second", 2)].map(|(name, pages)| numbered(&pond, name, pages));
        refused(pond.rename(&first, "second"), ErrorKind::AlreadyExists);
        refused(pond.rename(&first, ""), ErrorKind::BadName);
        assert_eq!(pond.rename(&first, "first").unwrap(), first);
        pond.rename(&first, "between").unwrap();
        pond.checkpoint().unwrap();
        assert_eq!(pond.rename(&first, "third").unwrap().name(), "third");
        assert_eq!(pond.existing_relation("third").unwrap(), first);
        refused(pond.existing_relation("first"), ErrorKind::NotFound);
        refused(pond.create_relation("third"), ErrorKind::AlreadyExists);
        assert_eq!(numbers(&pond, &first), [1]);
    }
    let pond = pond.crash();
    assert_eq!(names(&pond), ["second", "third"]);
    assert_eq!(numbers_of(&pond, "third"), [1]);
}

#[test]
fn a_name_that_is_being_replaced_is_never_missing() {
    let pond = Pond::new("");
    let mut current = numbered(&pond, "index", 1);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                pond.existing_relation("index").unwrap();
                assert!(names(&pond).contains(&"index".to_owned()));
            }
        });
        let replacer = scope.spawn(|| {
            for round in 0..20 {
                let mut builder = pond.build_replacement(&current).unwrap();
                builder.write(0, &[round]).unwrap();
                let built = builder.publish().unwrap();
                refused(current.pages(), ErrorKind::StaleHandle);
                current = pond.replace(&built, &numbered(&pond, "next", 2)).unwrap();
            }
        });
        let replaced = replacer.join();
        done.store(true, Relaxed);
        replaced.unwrap();
    });
    refused(pond.replace(&current, &current), ErrorKind::InvalidInput);
    let late = pond.build_replacement(&current).unwrap();
    pond.replace(&current, &numbered(&pond, "next", 3)).unwrap();
    refused(late.publish(), ErrorKind::StaleHandle);

    let pond = pond.crash();
    assert_eq!(
        (names(&pond), numbers_of(&pond, "index")),
        (vec!["index".to_owned()], vec![1, 2, 3])
    );
    assert_sound(&pond);
}

#[test]
fn a_truncation_on_a_condition_spares_a_page_that_is_being_appended() {
    let pond = Pond::new("pool_wait=60s");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 3));
    assert!(!pond.truncate_if(&relation, 2, 0).unwrap());
    thread::scope(|scope| {
        let change = backend.change().unwrap();
        change.next_page(&relation).unwrap().write(0, &[4]).unwrap();
        let truncation = scope.spawn(|| pond.truncate_if(&relation, 3, 1).unwrap());
        await_wait_for(&pond, "a page lock");
        change.commit().unwrap();
        assert!(!truncation.join().unwrap());
    });
    assert_eq!(numbers(&pond, &relation), [1, 2, 3, 4]);
    assert!(pond.truncate_if(&relation, 4, 1).unwrap());
    assert_eq!(numbers(&pond, &relation), [1]);
}

#[test]
fn an_unlogged_relation_outlasts_a_stop_and_is_empty_after_a_crash() {
    let pond = Pond::new("");
    let fill = |pond: &Pond| {
        let (backend, cache) = (
            pond.backend().unwrap(),
            pond.existing_relation("cache").unwrap(),
        );
        assert!(cache.is_unlogged());
        let before = pond.stats().wal.inserted.get();
        for block in cache.blocks(0..300) {
            let change = backend.change().unwrap();
            change
                .overwrite(block)
                .unwrap()
                .write(0, &[1; PAYLOAD_SIZE])
                .unwrap();
            change.commit().unwrap();
        }
        assert!(pond.stats().wal.inserted.get() - before < 300 * 32);
        let view = pond.view().unwrap();
        put(&backend, cache.block(0), 5).unwrap();
        assert_eq!(view.read(cache.block(0)).unwrap()[0], 1);
    };
    pond.create_unlogged_relation("cache").unwrap();
    fill(&pond);
    let pond = pond.restart();
    assert_eq!(
        numbers_of(&pond, "cache")[..2],
        [5, u64::from_le_bytes([1; 8])]
    );
    assert_sound(&pond);

    fill(&pond);
    pond.checkpoint().unwrap();
    pond.extend(&pond.relation("cache").unwrap(), 400).unwrap();
    let pond = pond.crash();
    let cache = pond.existing_relation("cache").unwrap();
    assert_eq!(cache.pages().unwrap(), 0);
    pond.extend(&cache, 300).unwrap();
    assert_eq!(numbers(&pond, &cache), [0; 300]);
    assert_sound(&pond);
}
