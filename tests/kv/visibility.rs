//! Nobody outside a transaction sees a durable write before it is durable.

use millpond::kv::{Batch, Map};
use millpond::{Lsn, Result};

use crate::{Pond, key, pairs};

/// Leaves the first key as a durable writer does that dies between its commit and its flush. The
/// leaf is marked by an earlier durable write, and keeps the mark through this raw change.
fn write_unflushed(pond: &Pond, map: &Map) -> Lsn {
    map.put(&pond.store, "key", "old value").unwrap();
    let change = pond.backend.change().unwrap();
    let mut leaf = change.page(map.relation().block(1)).unwrap();
    let at = leaf
        .windows(9)
        .position(|bytes| bytes == b"old value")
        .unwrap();
    leaf.write(at, b"new").unwrap();
    change.commit().unwrap()
}

#[test]
fn whoever_meets_a_durable_write_waits_until_it_is_so() {
    let pond = Pond::with("wal_flush_delay=10s background_writes=off");
    let (store, map) = (&pond.store, &Map::open(&pond.store, "map").unwrap());
    let is_durable = |lsn| pond.backend.durable_lsn() >= lsn;
    let readers: [&dyn Fn(Lsn) -> Result<()>; 10] = [
        &|_| map.get(store, "key").map(drop),
        &|_| map.get(store, "absent").map(drop),
        &|lsn| {
            map.get_with(store, "key", |_| assert!(is_durable(lsn)))
                .map(drop)
        },
        &|_| map.get_many(store, &["key"]).map(drop),
        &|_| map.last(store).map(drop),
        &|_| map.get(store.view()?, "key").map(drop),
        &|_| map.len(store).map(drop),
        &|_| store.transaction(|tx| map.get(tx, "key").map(drop)),
        &|_| {
            let tell = |tx: &_| Err::<(), _>(anyhow::anyhow!("{:?}", map.get(tx, "key")));
            assert!(store.transaction(tell).is_err());
            Ok(())
        },
        &|_| {
            pond.map("map")
                .compare_and_swap(store, "key", None, None)
                .map(drop)
        },
    ];
    for (case, read) in readers.iter().enumerate() {
        let lsn = write_unflushed(&pond, map);
        read(lsn).unwrap();
        assert!(is_durable(lsn), "case {case}");
    }
}

#[test]
fn deferred_writes_make_nobody_wait() {
    let pond = Pond::with("wal_flush_delay=10s background_writes=off");
    let map = pond.map("map");
    Batch::new()
        .put(&map, "durable", "1")
        .commit(&pond.store)
        .unwrap();
    let syncs = pond.store.stats().wal.syncs;
    for n in 0..200 {
        map.put(&pond.backend, key(n, 8), [0; 100]).unwrap();
        assert_eq!(pairs(map.iter(&pond.store)).len(), n + 2);
    }
    // The walwriter may have come by once or twice.
    assert!(pond.store.stats().wal.syncs - syncs < 5);
}

#[test]
fn a_durable_delete_of_an_empty_range_flushes_the_deferred_writes_before_it() {
    let pond = Pond::with("wal_flush_delay=10s background_writes=off");
    let (backend, durable) = (&pond.backend, Map::open(&pond.store, "map").unwrap());
    pond.map("map").put(backend, "a", "1").unwrap();
    assert_eq!(durable.delete_range(backend, "b"..).unwrap(), 0);
    assert!(backend.durable_lsn() >= backend.last_commit());
}

#[test]
fn what_readers_have_seen_of_durable_writers_is_durable() {
    let pond = Pond::with("pool_size=8M wal_flush_delay=10s background_writes=off");
    let (store, map) = (&pond.store, &Map::open(&pond.store, "map").unwrap());
    let (mut seen, mut commits) = (Vec::new(), Vec::new());
    std::thread::scope(|scope| {
        // Its values split the leaves, so marks must follow entries to their new pages.
        let writer = scope.spawn(|| {
            let backend = store.backend().unwrap();
            for n in 0..500 {
                map.put(&backend, key(n, 8), [0; 2000]).unwrap();
                commits.push(backend.last_commit());
            }
        });
        while !writer.is_finished() {
            if let Some((key, _)) = map.last(store).unwrap() {
                let n: usize = str::from_utf8(&key).unwrap().parse().unwrap();
                seen.push((n, pond.backend.durable_lsn()));
            }
        }
    });
    assert!(seen.iter().all(|&(n, durable)| durable >= commits[n]));
}
