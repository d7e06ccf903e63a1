//! Everything up to a limit works, and one step past it is a typed error with nothing applied.

use millpond::kv::{
    Batch, Loader, MAX_BATCH_BYTES, MAX_BATCH_KEYS, MAX_BATCH_MAPS, MAX_KEY_BYTES, MAX_VALUE_BYTES,
    Map,
};
use millpond::{ErrorKind, Outcome, Result};

use crate::{Pond, key, noise, pairs};

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind) {
    let error = result.err().expect("it was not refused");
    assert_eq!(
        (error.kind(), error.outcome()),
        (kind, Outcome::NotApplied),
        "{error}"
    );
}

#[test]
fn the_largest_entry_passes_through_the_smallest_pool() {
    let pond = Pond::with_pool(512 << 10);
    let (map, backend) = (pond.map("map"), &pond.backend);
    let (key, value) = (noise(1, MAX_KEY_BYTES), noise(2, MAX_VALUE_BYTES));
    map.put(backend, &key, &value).unwrap();
    map.put(backend, "", "").unwrap();
    assert!(map.get(backend, &key).unwrap() == Some(value));
    assert!(map.delete(backend, &key).unwrap());
    assert_eq!(pairs(map.iter(backend)), [(vec![], vec![])]);
}

#[test]
fn oversized_keys_and_values_are_refused() {
    let pond = Pond::new();
    let (map, backend) = (pond.map("map"), &pond.backend);
    let (long_key, long_value) = (vec![0; MAX_KEY_BYTES + 1], vec![0; MAX_VALUE_BYTES + 1]);
    let batch = || Batch::new().put(&map, "first", "1").clone();
    for result in [
        map.put(backend, &long_key, "1"),
        map.put(backend, "key", &long_value),
        map.get(backend, &long_key).map(drop),
        map.delete(backend, &long_key).map(drop),
        map.compare_and_swap(backend, "key", None, Some(&long_value))
            .map(drop),
        batch().put(&map, &long_key, "1").commit(backend).map(drop),
        batch()
            .put(&map, "key", &long_value)
            .commit(backend)
            .map(drop),
    ] {
        refused(result, ErrorKind::TooLarge);
    }
    let report = pond.check(&map);
    assert_eq!(
        (report.keys, report.pending_pages, report.free_pages),
        (0, 0, 0)
    );
}

#[test]
fn batches_too_large_for_one_change_commit() {
    let pond = Pond::new();
    let maps = Vec::from_iter((0..=MAX_BATCH_MAPS).map(|n| pond.map(&n.to_string())));
    let [mut keys, mut wide, mut bytes] = [(); 3].map(|()| Batch::new());
    for n in 0..50_000 {
        keys.expect_absent(&maps[0], key(n, 8))
            .put(&maps[0], key(n, 8), [1; 100]);
    }
    maps.iter().for_each(|map| _ = wide.put(map, "key", "1"));
    let value = noise(1, MAX_BATCH_BYTES / 3 + 1);
    (0..3).for_each(|n| _ = bytes.put(&maps[1], [n], &value));
    for batch in [&keys, &wide, &bytes] {
        assert!(batch.commit(&pond.backend).unwrap());
    }
    assert!(!keys.commit(&pond.backend).unwrap());
    let counts = Vec::from_iter(maps.iter().map(|map| pond.check(map).keys));
    assert_eq!(
        (&counts[..2], &counts[2..]),
        (&[50_001, 4][..], &[1; MAX_BATCH_MAPS - 1][..])
    );
    assert!(maps[1].get(&pond.backend, [2]).unwrap() == Some(value));
}

#[test]
fn batches_commit_even_when_every_key_splits_a_leaf() {
    let pond = Pond::with_pool(32 << 20);
    // Full leaves under many full parents; full leaves in every map; and all keys in one leaf.
    for (case, maps, width, loaded, stride) in [
        ("tall", 1, MAX_KEY_BYTES, 40 * MAX_BATCH_KEYS, 40),
        ("wide", MAX_BATCH_MAPS, 16, 200, 50),
        ("dense", 1, MAX_KEY_BYTES, 0, 1),
    ] {
        let entries = || (0..loaded).map(|n| (key(n * 2, width), [0; 170]));
        let maps: Vec<_> = (0..maps)
            .map(|n| pond.load(&format!("{case} {n}"), entries()))
            .collect();
        let each = MAX_BATCH_KEYS / maps.len();
        let (mut fill, mut empty) = (Batch::new(), Batch::new());
        for (map, n) in maps.iter().flat_map(|map| (0..each).map(move |n| (map, n))) {
            let (key, value) = (key(n * stride * 2 + 1, width), noise(n as u64, 1900));
            fill.expect_absent(map, &key).put(map, &key, &value);
            empty.expect(map, &key, &value).delete(map, &key);
        }
        for (batch, keys) in [(fill, loaded + each), (empty, loaded)] {
            assert!(batch.commit(&pond.backend).unwrap(), "{case}");
            assert!(
                maps.iter().all(|map| pond.check(map).keys == keys as u64),
                "{case}"
            );
        }
    }
}

#[test]
fn a_relation_that_is_no_map_is_refused_and_left_alone() {
    let pond = Pond::new();
    let mut builder = pond.store.build("pages").unwrap();
    builder.write(0, b"something else").unwrap();
    let pages = builder.publish().unwrap();
    let empty = pond.store.create_relation("empty").unwrap();
    for name in ["pages", "empty"] {
        refused(Map::open(&pond.backend, name), ErrorKind::WrongFormat);
        refused(
            Loader::new(&pond.store, name).and_then(Loader::finish),
            ErrorKind::AlreadyExists,
        );
    }
    assert_eq!((pages.pages().unwrap(), empty.pages().unwrap()), (1, 0));
    refused(
        Map::open_existing(&pond.backend, "missing"),
        ErrorKind::NotFound,
    );

    let dropped = pond.map("dropped");
    pond.store.drop_relation(dropped.relation()).unwrap();
    refused(
        dropped.put(&pond.backend, "key", "1"),
        ErrorKind::StaleHandle,
    );
    refused(dropped.get(&pond.backend, "key"), ErrorKind::StaleHandle);
}

#[test]
fn a_loader_refuses_bad_entries_goes_on_and_leaves_nothing_if_dropped() {
    let pond = Pond::new();
    let mut loader = Loader::new(&pond.store, "map").unwrap();
    loader.push("b", "1").unwrap();
    refused(loader.push("a", "2"), ErrorKind::InvalidInput);
    refused(loader.push("b", "2"), ErrorKind::InvalidInput);
    refused(
        loader.push([b'c'; MAX_KEY_BYTES + 1], "2"),
        ErrorKind::TooLarge,
    );
    loader.push("c", "3").unwrap();
    refused(
        Map::open_existing(&pond.backend, "map"),
        ErrorKind::NotFound,
    );
    let map = loader.finish().unwrap();
    assert_eq!(
        pairs(map.iter(&pond.backend)),
        [("b".into(), "1".into()), ("c".into(), "3".into())]
    );

    Loader::new(&pond.store, "dropped")
        .unwrap()
        .push("a", noise(1, 50_000))
        .unwrap();
    refused(
        Map::open_existing(&pond.backend, "dropped"),
        ErrorKind::NotFound,
    );
}

#[test]
fn writing_to_a_leaf_that_one_is_reading_is_an_error_and_no_hang() {
    let pond = Pond::new();
    let map = pond.load("map", [("key", "1")]);
    let inner = map.get_with(&pond.backend, "key", |_| map.put(&pond.backend, "key", "2"));
    refused(inner.unwrap().unwrap(), ErrorKind::OwnPage);
}
