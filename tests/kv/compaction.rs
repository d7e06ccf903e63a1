//! Giving space back while others use the map.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use millpond::Store;
use millpond::kv::Map;

use crate::common::{Client, wait_until};
use crate::{Pond, key, noise, pairs};

fn pages(map: &Map) -> u64 {
    map.relation().pages().unwrap()
}

/// A map from which nine keys in ten have been deleted.
fn thinned(pond: &Pond, name: &str, keys: usize, width: usize, len: fn(usize) -> usize) -> Map {
    let map = pond.load(
        name,
        (0..keys).map(|n| (key(n, width), noise(n as u64, len(n)))),
    );
    for n in (0..keys).filter(|n| n % 10 != 0) {
        map.delete(&pond.backend, key(n, width)).unwrap();
    }
    map
}

#[test]
fn a_compacted_map_is_little_larger_than_a_fresh_load() {
    let pond = Pond::new();
    for (name, keys, width, len) in [
        ("small", 40_000, 16, (|_| 100) as fn(usize) -> usize),
        ("tall", 8000, 900, |_| 20),
        ("large", 1500, 8, |n| {
            if n % 500 == 0 { 400_000 } else { 12_000 }
        }),
    ] {
        let map = thinned(&pond, name, keys, width, len);
        let (view, entries) = (pond.store.view().unwrap(), pairs(map.iter(&pond.store)));
        let mut paused = map.iter(&pond.store);
        paused.next();
        map.compact(&pond.store).unwrap();

        let fresh = pages(&pond.load(&format!("fresh {name}"), entries.clone()));
        assert!(
            pages(&map) * 10 <= fresh * 12,
            "{name}: {} pages for {fresh}",
            pages(&map)
        );
        assert_eq!(pond.check(&map).free_pages, 0, "{name}");
        assert!(
            pairs(paused) == entries[1..] && pairs(map.iter(&view)) == entries,
            "{name}"
        );
        assert!(pairs(map.iter(&pond.store)) == entries, "{name}");
    }
}

#[test]
fn a_new_a_cleared_and_an_emptied_map_have_two_pages() {
    let pond = Pond::new();
    let [cleared, emptied] =
        ["cleared", "emptied"].map(|name| thinned(&pond, name, 5000, 8, |_| 100));
    cleared.clear(&pond.store).unwrap();
    assert_eq!(emptied.delete_range(&pond.store, ""..).unwrap(), 500);
    emptied.compact(&pond.store).unwrap();
    for map in [pond.map("new"), cleared, emptied] {
        assert_eq!(pages(&map), 2);
        map.put(&pond.store, "large", noise(1, 300_000)).unwrap();
        assert_eq!(pond.check(&map).keys, 1);
    }
}

#[test]
fn a_map_of_version_1_is_written_compacted_and_cleared() {
    let pond = Pond::new();
    let empty_root = pond.map("new").relation().block(1);
    let mut builder = pond.store.build("old").unwrap();
    builder
        .write(17, &pond.backend.read(empty_root).unwrap())
        .unwrap();
    builder
        .write(0, b"millpond map\x01\0\0\0\x12\0\0\0")
        .unwrap();
    builder.publish().unwrap();

    let map = pond.map("old");
    for n in 0..2000 {
        map.put(&pond.backend, key(n, 8), [0; 500]).unwrap();
    }
    map.put(&pond.backend, "large", noise(1, 300_000)).unwrap();
    map.delete_range(&pond.store, ..key(1800, 8)).unwrap();
    let (before, entries) = (pages(&map), pairs(map.iter(&pond.store)));
    map.compact(&pond.store).unwrap();
    assert!(pages(&map) < before && pairs(map.iter(&pond.store)) == entries);
    assert_eq!(pond.check(&map).keys, 201);
    map.clear(&pond.store).unwrap();
    assert_eq!((pages(&map), pond.check(&map).keys), (18, 0));
}

#[test]
fn no_write_is_lost_and_no_read_fails_beside_it() {
    let pond = Pond::new();
    let (store, map) = (&pond.store, &thinned(&pond, "map", 40_000, 16, |_| 100));
    let (before, is_over) = (pages(map), &AtomicBool::new(false));
    let mut model = BTreeMap::from_iter(pairs(map.iter(store)));
    let write = |writer: usize| {
        let (mut rng, mut written) = (Rng::with_seed(writer as u64), BTreeMap::new());
        while !is_over.load(Relaxed) {
            let n = rng.usize(..200) * 200;
            assert!(map.get(store, key(n, 16)).unwrap() == Some(noise(n as u64, 100)));
            let len = [150_000, 9000]
                .get(rng.usize(..400))
                .copied()
                .unwrap_or(100);
            let value = rng.bool().then(|| noise(rng.u64(..), len));
            let key = key(n + writer, 16);
            let old = written.insert(key.clone(), value.clone()).flatten();
            assert!(
                map.compare_and_swap(store, key, old.as_deref(), value.as_deref())
                    .unwrap()
            );
        }
        written
    };
    thread::scope(|scope| {
        let writers = [1, 2].map(|writer| scope.spawn(move || write(writer)));
        let compacted = (0..3).try_for_each(|_| map.compact(store));
        is_over.store(true, Relaxed);
        compacted.unwrap();
        let written = writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap());
        model.extend(written.filter_map(|(key, value)| Some((key, value?))));
    });
    assert!(pairs(map.iter(store)) == Vec::from_iter(model));
    pond.check(map);
    assert!(pages(map) < before / 2, "{} pages of {before}", pages(map));
}

#[test]
fn clearing_leaves_no_writer_or_compaction_with_stale_pages() {
    let pond = Pond::new();
    let (store, map, is_over) = (&pond.store, &pond.map("map"), &AtomicBool::new(false));
    let until_over = |work: &dyn Fn()| {
        while !is_over.load(Relaxed) {
            work();
        }
    };
    let value = &noise(1, 400_000);
    thread::scope(|scope| {
        scope.spawn(|| until_over(&|| map.put(store, [fastrand::u8(..4)], value).unwrap()));
        scope.spawn(|| until_over(&|| map.compact(store).unwrap()));
        scope.spawn(|| {
            until_over(&|| assert!(pairs(map.iter(store)).iter().all(|entry| entry.1 == *value)))
        });
        let cleared = (0..30).try_for_each(|_| {
            wait_until("there is a value", || !map.is_empty(store).unwrap());
            map.clear(store)?;
            map.check(store)?.damage.pop().map_or(Ok(()), Err)
        });
        is_over.store(true, Relaxed);
        cleared.unwrap();
    });
}

#[test]
fn a_killed_compaction_leaves_a_sound_map_and_the_next_one_finishes() {
    let pond = Pond::new();
    let map = thinned(&pond, "map", 60_000, 16, |_| 100);
    let entries = pairs(map.iter(&pond.store));
    for commits in [50, 200, 200, 200, 200, 200, 200] {
        let before = pond.store.stats().commits;
        let mut client = Client::start(pond.scratch.store(), |me| {
            let store = Store::open(me.dir()).unwrap();
            Map::open(&store, "map").unwrap().compact(&store).unwrap();
        });
        while pond.store.stats().commits < before + commits && client.ended().is_none() {}
        client.kill();
        assert_eq!(pond.check(&map).keys as usize, entries.len());
    }
    map.compact(&pond.store).unwrap();
    assert!(pairs(map.iter(&pond.store)) == entries && pages(&map) < 110);
}
