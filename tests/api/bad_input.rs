//! Bad input gets a typed error, and nothing is changed or left behind.

use std::fs;

use millpond::{ErrorKind, MAX_NAME_BYTES, MAX_PAGES, Outcome, PAYLOAD_SIZE, State};

use crate::common::mounts::{ballast, with_private_mounts};
use crate::common::pond::*;
use crate::common::{Client, Scratch, segments};

#[test]
fn a_directory_that_is_not_a_store_is_left_as_it_is() {
    let scratch = Scratch::new();
    let letter = scratch.path().join("letter.txt");
    fs::write(&letter, "dear reader").unwrap();

    refused(small("").open(scratch.path()), ErrorKind::NotAStore);
    refused(small("").open(&letter), ErrorKind::NotAStore);
    refused(
        small("").create(false).open(scratch.store()),
        ErrorKind::NotAStore,
    );
    refused(millpond::status(scratch.path()), ErrorKind::NotAStore);
    refused(millpond::stop(scratch.path()), ErrorKind::NotAStore);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(letter).unwrap(), "dear reader");
}

#[test]
fn a_pool_too_small_or_too_large_starts_nothing() {
    let scratch = Scratch::new();
    let open = |bytes| small("").pool_size(bytes).open(scratch.store());
    assert_mentions(&refused(open(8192), ErrorKind::BadSetting), &["pool_size"]);
    assert_mentions(
        &refused(open(u64::MAX), ErrorKind::BadSetting),
        &["pool_size"],
    );
    assert!(!scratch.store().exists());

    assert_mentions(
        &refused(open(4 << 40), ErrorKind::SharedMemory),
        &["pool_size"],
    );
    assert!(segments(scratch.store()).is_empty());
    numbered(&open(1 << 20).unwrap(), "r", 1);
}

#[test]
fn a_second_serve_is_refused_and_the_first_goes_on() {
    let pond = Pond::new("");
    let mut second = Client::start(pond.dir(), |me| {
        let served = small("").serve(me.dir(), || panic!("two are serving"));
        refused(served, ErrorKind::AlreadyRunning);
    });
    second.finish();
    assert_eq!(millpond::status(pond.dir()).unwrap().state, State::Running);
    numbered(&pond, "r", 1);
}

#[test]
fn a_missing_relation_and_a_block_past_the_end_are_named() {
    let pond = Pond::new("");
    let error = refused(pond.existing_relation("absent"), ErrorKind::NotFound);
    assert_eq!(error.relation(), Some("absent"));

    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "short", 2));
    for block in [2, u32::MAX].map(|number| relation.block(number)) {
        for result in [
            backend.read(block).map(drop),
            backend.stream([block]).next().unwrap().map(drop),
            put(&backend, block, 7).map(drop),
        ] {
            let error = refused(result, ErrorKind::PastEnd);
            assert_eq!(error.relation(), Some("short"));
            assert_eq!(error.block(), Some(block.number()));
            assert_eq!(error.outcome(), Outcome::NotApplied);
        }
    }
    assert_eq!(names(&pond), ["short"]);
    assert_eq!(numbers(&pond, &relation), [1, 2]);
}

#[test]
fn a_stale_handle_never_reaches_the_relation_that_took_its_name() {
    let pond = Pond::new("");
    let (backend, stale) = (pond.backend().unwrap(), numbered(&pond, "r", 2));
    let change = backend.change().unwrap();
    change.page(stale.block(0)).unwrap().write(0, &[9]).unwrap();
    pond.drop_relation(&stale).unwrap();
    let fresh = numbered(&pond, "r", 3);

    refused(change.commit(), ErrorKind::StaleHandle);
    for result in [
        stale.pages().map(drop),
        backend.read(stale.block(1)).map(drop),
        put(&backend, stale.block(1), 9).map(drop),
        put_new(&backend, stale.block(5), 9).map(drop),
        backend.change().unwrap().next_page(&stale).map(drop),
        pond.extend(&stale, 9),
        pond.truncate(&stale, 0),
        pond.copy(&stale, "copy").map(drop),
        pond.drop_relation(&stale),
    ] {
        refused(result, ErrorKind::StaleHandle);
    }
    assert_eq!(numbers(&pond, &fresh), [1, 2, 3]);
    assert_sound(&pond);
}

#[test]
fn a_handle_from_another_store_is_refused() {
    let (ours, theirs) = (Pond::new(""), Pond::new(""));
    let (own, foreign) = (numbered(&ours, "r", 1), numbered(&theirs, "r", 1));
    let backend = ours.backend().unwrap();
    refused(put(&backend, foreign.block(0), 9), ErrorKind::StaleHandle);
    refused(ours.drop_relation(&foreign), ErrorKind::StaleHandle);
    assert_eq!(numbers(&ours, &own), [1]);
}

#[test]
fn an_empty_overlong_or_taken_name_is_refused_by_all_who_take_one() {
    let pond = Pond::new("");
    let source = numbered(&pond, "taken", 2);
    for (name, kind) in [
        (String::new(), ErrorKind::BadName),
        ("x".repeat(MAX_NAME_BYTES + 1), ErrorKind::BadName),
        ("é".repeat(1 << 20), ErrorKind::BadName),
        ("taken".to_owned(), ErrorKind::AlreadyExists),
    ] {
        let built = pond.build(&name).and_then(|builder| builder.publish());
        for result in [
            pond.create_relation(&name),
            pond.copy(&source, &name),
            built,
        ] {
            assert!(refused(result, kind).to_string().len() < 1000);
        }
    }
    assert_eq!(names(&pond), ["taken"]);
    assert_sound(&pond);
}

#[test]
fn a_size_past_the_limit_is_refused() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    for pages in [MAX_PAGES + 1, u64::MAX] {
        refused(pond.extend(&relation, pages), ErrorKind::TooLarge);
    }
    let mut builder = pond.build("built").unwrap();
    refused(
        builder.write(0, &[1; PAYLOAD_SIZE + 1]),
        ErrorKind::TooLarge,
    );
    drop(builder);
    assert_eq!(numbers(&pond, &relation), [1]);
    assert_sound(&pond);
}

#[test]
fn one_relation_too_many_is_refused_until_another_is_dropped() {
    let pond = Pond::new("max_relations=16");
    let relations: Vec<_> = (0..16)
        .map(|n| numbered(&pond, &n.to_string(), 1))
        .collect();
    let built = pond.build("more").and_then(|mut builder| {
        builder.write(0, &[1])?;
        builder.publish()
    });
    for result in [
        pond.relation("more"),
        pond.copy(&relations[0], "more"),
        built,
    ] {
        assert_mentions(
            &refused(result, ErrorKind::TooManyRelations),
            &["max_relations"],
        );
    }
    assert_sound(&pond);

    pond.drop_relation(&relations[1]).unwrap();
    pond.copy(&relations[0], "more").unwrap();
}

#[test]
fn a_full_disk_refuses_extend_copy_and_build_and_gets_its_space_back() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("40M"), small(""));
        let source = numbered(&pond, "source", 1024);
        pond.checkpoint().unwrap();
        let _ballast = ballast(me.dir(), 2 << 20);
        let before = bytes_in(pond.dir().join("data"));

        for method in ["auto", "fallocate", "write_zeros"] {
            pond.set("extend_method", method).unwrap();
            let built = pond.build("built").and_then(|mut builder| {
                (0..600).try_for_each(|block| builder.write(block, &[1]))?;
                builder.publish()
            });
            let copied = pond.copy(&source, "copy");
            for result in [
                built.map(drop),
                copied.map(drop),
                pond.extend(&source, 6000),
            ] {
                let error = refused(result, ErrorKind::DiskFull);
                assert_eq!(error.outcome(), Outcome::NotApplied);
            }
            assert!(bytes_in(pond.dir().join("data")) <= before, "{method}");
        }
        assert_eq!(names(&pond), ["source"]);
        assert!(numbers(&pond, &source).into_iter().eq(1..=1024));
        assert_sound(&pond);
    });
}
