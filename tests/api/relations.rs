//! Creating, naming, extending, truncating and dropping relations.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use millpond::{ErrorKind, Fork, MAX_NAME_BYTES, MAX_PAGES, Options};

use crate::common::pond::*;
use crate::common::{Client, Scratch, group_pids, wait_until};

const METHODS: [&str; 4] = ["auto", "fallocate", "write_zeros", "sparse"];

#[test]
fn racing_creators_get_the_same_relation() {
    let pond = Pond::new("");
    let creator = Client::launch(pond.dir(), |me| {
        let store = small("").open(me.dir()).unwrap();
        me.say("ready");
        me.hear();
        let create = |n| store.relation(&format!("r{n}")).unwrap().id();
        me.say(format!("{:?}", (0..100).map(create).collect::<Vec<_>>()));
    });
    let mut creators = [(); 4].map(|()| creator.start());
    creators.iter().for_each(|creator| creator.expect("ready"));
    creators.iter_mut().for_each(|creator| creator.tell("go"));
    let ids: BTreeSet<_> = creators.iter().map(Client::hear).collect();
    assert_eq!((ids.len(), names(&pond).len()), (1, 100));
}

#[test]
fn a_store_holds_16384_relations_by_default() {
    let options = Options::new().pool_size(1 << 20).set("linger", "30s");
    let pond = Pond::open(Scratch::new(), options.unwrap());
    let expected: Vec<_> = (0..16_384).map(|n| format!("r{n:05}")).collect();
    for name in &expected {
        pond.create_relation(name).unwrap();
    }
    refused(pond.relation("one more"), ErrorKind::TooManyRelations);
    pond.flush().unwrap();

    let pond = pond.crash();
    assert!(names(&pond) == expected);
    assert!(names(&pond.restart()) == expected);
}

#[test]
fn the_last_block_works_and_the_gap_before_it_stays_a_hole() {
    for method in METHODS {
        let pond = Pond::new(&format!("extend_method={method}"));
        {
            let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 1));
            put_new(&backend, relation.block(u32::MAX), 7).unwrap();
            refused(
                backend.change().unwrap().next_page(&relation),
                ErrorKind::TooLarge,
            );
            pond.flush().unwrap();
        }
        let pond = pond.crash().restart();
        let (backend, relation) = (pond.backend().unwrap(), pond.relation("r").unwrap());
        let copy = pond.copy(&relation, "copy").unwrap();
        for relation in [relation, copy] {
            assert_eq!(relation.pages().unwrap(), MAX_PAGES);
            let samples = [0, 1 << 31, u32::MAX - 1, u32::MAX];
            assert_eq!(
                samples.map(|n| get(&backend, relation.block(n))),
                [1, 0, 0, 7]
            );
        }
        assert!(bytes_in(pond.dir().join("data")) < 32 << 20, "{method}");
        assert_sound(&pond);
    }
}

#[test]
fn any_text_is_a_name_and_none_becomes_a_path() {
    let longest = "x".repeat(MAX_NAME_BYTES);
    let mut hostile = [
        "../outside",
        "/",
        ".",
        "..",
        "a/b",
        "control",
        "nul\0byte",
        "two\nlines",
        "\x1b[2J",
        " ",
        "-rf",
        "é",
        "e\u{301}",
        "Case",
        "case",
        "🐟",
        &longest,
    ];
    let pond = Pond::new("");
    for (name, pages) in hostile.into_iter().zip(1..) {
        numbered(&pond, name, pages);
        refused(pond.create_relation(name), ErrorKind::AlreadyExists);
    }

    let pond = pond.crash().restart();
    for (name, pages) in hostile.into_iter().zip(1..) {
        assert_eq!(numbers_of(&pond, name).last(), Some(&pages));
    }
    hostile.sort_unstable();
    assert_eq!(names(&pond), hostile);
    assert_eq!(fs::read_dir(pond.dir().join("..")).unwrap().count(), 1);
    assert_eq!(files_in(pond.dir().join("data")).len(), hostile.len());
    assert_sound(&pond);
}

#[test]
fn forks_have_pages_and_sizes_of_their_own() {
    let pond = Pond::new("");
    {
        let (backend, relation) = (pond.backend().unwrap(), pond.relation("r").unwrap());
        for (fork, block) in Fork::ALL.into_iter().zip(0..) {
            put_new(&backend, relation.fork(fork).block(block), 7).unwrap();
        }
        pond.truncate(&relation.fork(Fork::Side2), 1).unwrap();
    }
    let pond = pond.crash();
    let relation = pond.relation("r").unwrap();
    let found = Fork::ALL.map(|fork| numbers(&pond, &relation.fork(fork)));
    assert_eq!(found, [&[7][..], &[0, 7], &[0], &[0, 0, 0, 7]]);
}

#[test]
fn extending_adds_zeros_and_reserves_space_unless_sparse() {
    for method in METHODS {
        let pond = Pond::new(&format!("extend_method={method}"));
        {
            let relation = numbered(&pond, "r", 2);
            pond.extend(&relation, 1000).unwrap();
            pond.extend(&relation, 5).unwrap();
        }
        let is_reserved = bytes_in(pond.dir().join("data")) >= pages_to_bytes(998);
        assert_eq!(is_reserved, method != "sparse", "{method}");

        let mut expected = vec![1, 2];
        expected.resize(1000, 0);
        assert!(numbers_of(&pond.crash(), "r") == expected, "{method}");
    }
}

#[test]
fn truncated_pages_never_come_back() {
    // With 300 pages, some are dirty in the pool, some clean there and some only on disk.
    for checkpoint_first in [false, true] {
        let pond = Pond::new("");
        let mut expected = vec![1, 2, 3];
        expected.resize(300, 0);
        {
            let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 300));
            if checkpoint_first {
                pond.checkpoint().unwrap();
            }
            pond.truncate(&relation, 3).unwrap();
            pond.truncate(&relation, 10).unwrap();
            refused(backend.read(relation.block(3)), ErrorKind::PastEnd);
            assert!(bytes_in(pond.dir().join("data")) < pages_to_bytes(10));
            pond.extend(&relation, 300).unwrap();
            assert!(numbers(&pond, &relation) == expected);
        }
        assert!(numbers_of(&pond.crash(), "r") == expected);
    }
}

#[test]
fn truncating_under_ones_own_guard_is_an_error_not_a_hang() {
    let pond = Pond::new("pool_wait=50ms");
    let relation = numbered(&pond, "r", 2);
    let backend = pond.backend().unwrap();
    let page = backend.read(relation.block(1)).unwrap();
    assert!(pond.truncate(&relation, 0).unwrap_err().is_retryable());
    assert_eq!(number_in(&page), 2);
    assert_eq!(numbers(&pond, &relation), [1, 2]);
}

#[test]
fn a_name_that_is_dropped_and_made_again_starts_empty_with_a_new_id() {
    let mut pond = Pond::new("");
    let mut ids = BTreeSet::new();
    for reopen in [|pond| pond, Pond::crash, Pond::restart, |pond| pond] {
        assert!(names(&pond).is_empty());
        {
            let relation = numbered(&pond, "r", 200);
            assert!(ids.insert(relation.id()));
            pond.drop_relation(&relation).unwrap();
        }
        pond = reopen(pond);
    }
    // Write-back must not bring the files back.
    pond.checkpoint().unwrap();
    assert_sound(&pond);
}

#[test]
fn a_drop_gives_space_back_while_other_processes_have_the_files_open() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1000);
    pond.checkpoint().unwrap();
    let mut reader = Client::start(pond.dir(), |me| {
        let store = small("").open(me.dir()).unwrap();
        let backend = store.backend().unwrap();
        let page = backend.read(store.relation("r").unwrap().block(0)).unwrap();
        me.say(number_in(&page));
        me.hear();
        me.say(number_in(&page));
        me.park();
    });
    reader.expect("1");
    let data = pond.dir().canonicalize().unwrap().join("data");
    let bytes_held_open = || -> u64 {
        let pids = group_pids(pond.dir()).into_iter();
        let listings = pids.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let descriptors = listings.flatten().flatten().map(|entry| entry.path());
        descriptors
            .filter(|fd| fs::read_link(fd).is_ok_and(|file| file.starts_with(&data)))
            .flat_map(fs::metadata)
            .map(|file| file.blocks() * 512)
            .sum()
    };
    assert!(bytes_held_open() >= pages_to_bytes(1000));

    pond.drop_relation(&relation).unwrap();
    wait_until("the space is back", || {
        bytes_held_open() + bytes_in(&data) < pages_to_bytes(8)
    });
    reader.tell("look again");
    reader.expect("1");
}
