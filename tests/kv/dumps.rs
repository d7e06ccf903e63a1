//! A dump finds the damage that `verify` finds, and only that, beside writers.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use millpond::kv::Map;
use millpond::{ErrorKind, PAGE_SIZE, PAYLOAD_SIZE, Store};

use crate::common::pond::refused;
use crate::common::program::MILLPOND;
use crate::common::{Scratch, wait_until};
use crate::damage::{ROOT, dump, overwrite};
use crate::{Pond, key, noise};

const KEYS: usize = 8000;

/// With a large value at every 100th key.
fn large_map(pond: &Pond) -> Map {
    let value = |n: usize| noise(n as u64, if n % 100 == 50 { 20_000 } else { 900 });
    let map = pond.load("map", (0..KEYS).map(|n| (key(n, 200), value(n))));
    assert!(map.relation().pages().unwrap() > 1024);
    map
}

/// Splits, merges and replaces large values among the later keys, for as long as `work` takes.
fn beside_a_writer<T>(pond: &Pond, map: &Map, work: impl FnOnce() -> T) -> T {
    let (backend, done) = (pond.store.backend().unwrap(), &AtomicBool::new(false));
    let write = move || {
        let mut rng = Rng::with_seed(1);
        while !done.load(Relaxed) {
            let first = rng.usize(1000..KEYS - 30);
            for n in first..first + 30 {
                map.delete(&backend, key(n, 200)).unwrap();
            }
            for n in first..first + 30 {
                let len = if rng.u8(..20) == 0 { 20_000 } else { 900 };
                map.put(&backend, key(n, 200), vec![1; len]).unwrap();
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(write);
        let outcome = work();
        done.store(true, Relaxed);
        outcome
    })
}

#[test]
fn writers_cause_no_false_report_and_hide_no_damaged_node() {
    let pond = Pond::new();
    let map = large_map(&pond);
    beside_a_writer(&pond, &map, || (0..5).try_for_each(|_| dump(&pond))).unwrap();
    pond.check(&map);

    overwrite(&pond, &map, ROOT + 2, 0, b"?");
    let outcome = beside_a_writer(&pond, &map, || dump(&pond));
    assert_eq!(refused(outcome, ErrorKind::Damaged).block(), Some(ROOT + 2));
}

#[test]
fn the_pages_of_a_large_map_are_accounted_for() {
    let pond = Pond::new();
    let map = large_map(&pond);
    map.delete(&pond.backend, key(50, 200)).unwrap();
    dump(&pond).unwrap();
    // The free list forgets its pages.
    overwrite(&pond, &map, 0, 28, &[0; 4]);
    let error = refused(dump(&pond), ErrorKind::Damaged);
    assert!(
        error.to_string().contains("neither in use nor free"),
        "{error}"
    );
}

#[test]
fn a_dump_that_waits_for_a_leaf_keeps_no_writer_from_splitting_another() {
    let pond = Pond::new();
    let map = large_map(&pond);
    let holder = pond.store.backend().unwrap();
    thread::scope(|scope| {
        let change = holder.change().unwrap();
        change.page(map.relation().block(ROOT + 2)).unwrap();
        let store = &pond.store;
        let dump = scope.spawn(|| millpond::archive::Dump::new().to_writer(store, std::io::sink()));
        wait_until("the dump waits for the leaf", || {
            let processes = millpond::status(store.path()).unwrap().processes;
            let mut waits = processes
                .iter()
                .filter_map(|process| process.waiting.as_ref());
            waits.any(|wait| !wait.holders.is_empty())
        });
        map.put(&pond.backend, key(KEYS, 200), [1; 20_000]).unwrap();
        drop(change);
        dump.join().unwrap().unwrap();
    });
}

#[test]
fn a_dump_checks_maps_while_clients_have_every_slot() {
    let pond = Pond::with("max_backends=2");
    pond.map("map");
    let _others: Vec<_> = std::iter::from_fn(|| pond.store.backend().ok()).collect();
    dump(&pond).unwrap();
}

/// Makes a map, has `harm` ruin one of its blocks, and asks the three commands about it.
fn is_damage_to_every_command(harm: impl Fn(&Scratch, u32)) {
    for block in [0, ROOT, ROOT + 1] {
        let scratch = Scratch::new();
        let millpond = |words: &str| scratch.run(MILLPOND, words);
        let lines: String = (0..2000).map(|n| format!("{n:04}\tvalue\n")).collect();
        millpond("kv load store users -").input(lines).ok();
        millpond("stop store").ok();
        harm(&scratch, block);

        let report = millpond("verify store").json_with_code(1);
        assert_eq!(report["damage"][0]["block"], block, "{report}");
        for words in [
            "kv get store users 0000",
            "kv put store users 0000 1",
            "dump store -f a",
        ] {
            let message = millpond(words).refuses(1, &["\"users\"", &format!("block {block}")]);
            assert!(
                !message.contains("drop") && !message.contains("not a key-value"),
                "{message}"
            );
        }
        assert!(!scratch.path().join("a").exists());
    }
}

#[test]
fn a_page_overwritten_through_the_store_is_damage_to_every_command() {
    for byte in [0, b'x'] {
        is_damage_to_every_command(|scratch, block| {
            let write = scratch.run(MILLPOND, &format!("page write store users {block}"));
            write
                .input([byte; PAYLOAD_SIZE])
                .refuses(1, &["\"users\" is a key-value map"]);
            let store = Store::open(scratch.store()).unwrap();
            let (backend, users) = (store.backend().unwrap(), store.relation("users").unwrap());
            let change = backend.change().unwrap();
            change
                .page(users.block(block))
                .unwrap()
                .write(0, &[byte; PAYLOAD_SIZE])
                .unwrap();
            change.commit().unwrap();
        });
    }
}

#[test]
fn a_page_zeroed_on_the_disk_is_damage_to_every_command() {
    is_damage_to_every_command(|scratch, block| {
        let path = scratch.store().join("data/1.0.0");
        let file = File::options().write(true).open(path).unwrap();
        let offset = u64::from(block) * PAGE_SIZE as u64;
        file.write_all_at(&[0; PAGE_SIZE], offset).unwrap();
    });
}
