//! What readers and writers may expect of one another.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fastrand::Rng;
use millpond::kv::{Batch, Durability, Map};
use millpond::{Backend, Store};

use crate::{Pond, deferred, key, noise, pairs};

/// Runs `body` while three threads call `work` over and over.
fn beside(store: &Store, work: impl Fn(&Backend, &mut Rng) + Sync, body: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, started) = (AtomicBool::new(false), Barrier::new(4));
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for seed in 0..3 {
            let (backend, work, stopped, started) =
                (store.backend().unwrap(), &work, &stopped, &started);
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed);
                started.wait();
                while !stopped.load(Ordering::Relaxed) {
                    work(&backend, &mut rng);
                }
            });
        }
        started.wait();
        body();
    });
}

#[test]
fn scans_and_checks_hold_while_the_tree_changes_shape() {
    const WIDTH: usize = 600;
    let pond = Pond::new();
    let steady: Vec<_> = (0..20).map(|n| key(n * 50, WIDTH)).collect();
    let map = pond.load("map", steady.iter().map(|key| (key, "steady")));
    let churn = |backend: &Backend, rng: &mut Rng| {
        let (first, fill) = (rng.usize(..20) * 50, rng.bool());
        for key in (first + 1..first + 50).map(|n| key(n, WIDTH)) {
            match fill {
                true => map.put(backend, key, vec![7; rng.usize(..3000)]).unwrap(),
                false => drop(map.delete(backend, key).unwrap()),
            }
        }
    };
    beside(&pond.store, churn, || {
        let mut shapes = std::collections::HashSet::new();
        while shapes.len() < 60 {
            let forwards = pairs(map.iter(&pond.backend));
            let mut backwards: Vec<_> = map.iter(&pond.backend).rev().map(Result::unwrap).collect();
            backwards.reverse();
            for seen in [forwards, backwards] {
                assert!(seen.is_sorted_by(|a, b| a.0 < b.0));
                assert!(
                    seen.iter()
                        .filter(|(_, value)| value == b"steady")
                        .map(|(key, _)| key)
                        .eq(&steady)
                );
            }
            for key in &steady {
                assert_eq!(map.get(&pond.backend, key).unwrap().unwrap(), b"steady");
            }
            shapes.insert(pond.check(&map).leaf_pages);
        }
    });
}

#[test]
fn a_paused_scan_holds_no_lock_and_outlives_its_leaves() {
    let pond = Pond::new();
    let map = pond.load("map", (0..3000).map(|n| (key(n, 8), [1; 100])));
    let mut scan = map.iter(&pond.backend);
    assert_eq!(scan.next().unwrap().unwrap().0, key(0, 8));
    for n in (0..3000).filter(|n| n % 500 != 499) {
        assert!(map.delete(&pond.backend, key(n, 8)).unwrap());
    }
    let rest: Vec<_> = scan
        .map(|entry| entry.unwrap().0)
        .skip_while(|found| *found < key(499, 8))
        .collect();
    assert_eq!(
        rest,
        (1..=6).map(|n| key(n * 500 - 1, 8)).collect::<Vec<_>>()
    );
}

#[test]
fn a_locked_leaf_holds_up_no_writer_of_another() {
    let pond = Pond::new();
    let map = pond.load("map", (0..1000).map(|n| (key(n * 100, 8), [1; 100])));
    let before = pond.check(&map).leaf_pages;
    let (waiter, other) = (pond.store.backend().unwrap(), pond.store.backend().unwrap());
    thread::scope(|scope| {
        let map = &map;
        let holding_the_first_leaf = |_: &[u8]| {
            let waiting =
                scope.spawn(move || map.put(&waiter, key(1, 8), noise(1, 20_000)).unwrap());
            // These split leaves under the same parent, and take and free pages for large values.
            for n in 50_000..51_000 {
                map.put(
                    &other,
                    key(n, 8),
                    noise(2, if n % 250 == 0 { 200_000 } else { 100 }),
                )
                .unwrap();
            }
            assert!(map.delete(&other, key(50_000, 8)).unwrap());
            assert!(!waiting.is_finished());
        };
        map.get_with(&pond.backend, key(0, 8), holding_the_first_leaf)
            .unwrap()
            .unwrap();
    });
    assert!(pond.check(&map).leaf_pages > before + 10);
    assert!(map.get(&pond.backend, key(1, 8)).unwrap() == Some(noise(1, 20_000)));
}

#[test]
fn batches_in_any_order_keep_their_total_and_never_deadlock() {
    const ACCOUNTS: usize = 24;
    let pond = Pond::new();
    // A balance is its value's length, so that transfers split and merge leaves too.
    let maps =
        ["a", "b"].map(|name| pond.load(name, (0..ACCOUNTS / 2).map(|n| (key(n, 8), [0; 2000]))));
    let read = |backend: &Backend, account: usize| {
        let (map, key) = (&maps[account % 2], key(account / 2, 8));
        (map, map.get(backend, &key).unwrap().unwrap(), key)
    };
    let transfer = |backend: &Backend, rng: &mut Rng| {
        let mut accounts: Vec<_> = (0..ACCOUNTS).collect();
        rng.shuffle(&mut accounts);
        let mut batch = Batch::new().with_durability(Durability::Deferred);
        for pair in accounts[..6].chunks(2) {
            let [payer, payee] = [pair[0], pair[1]].map(|account| read(backend, account));
            let (total, kept) = (payer.1.len() + payee.1.len(), rng.usize(..=payer.1.len()));
            for ((map, old, key), new) in [(payer, kept), (payee, total - kept)] {
                batch.expect(map, &key, old).put(map, &key, vec![0; new]);
            }
        }
        batch.commit(backend).unwrap()
    };
    let total = || {
        let (mut unchanged, mut total) = (Batch::new().with_durability(Durability::Deferred), 0);
        for (map, value, key) in (0..ACCOUNTS).map(|account| read(&pond.backend, account)) {
            total += value.len();
            unchanged.expect(map, key, value);
        }
        unchanged.commit(&pond.backend).unwrap().then_some(total)
    };
    beside(
        &pond.store,
        |backend, rng| _ = transfer(backend, rng),
        || {
            let (mut rng, mut done) = (Rng::with_seed(9), 0);
            while done < 500 {
                done += u32::from(transfer(&pond.backend, &mut rng));
                assert!(total().is_none_or(|total| total == ACCOUNTS * 2000));
            }
        },
    );
    assert_eq!(total(), Some(ACCOUNTS * 2000));
    maps.iter().for_each(|map| drop(pond.check(map)));
}

#[test]
fn more_writers_of_large_values_than_lanes_race_to_create_one_map() {
    const WRITERS: usize = 24;
    let pond = Pond::new();
    let start = Barrier::new(WRITERS);
    let value = |writer: usize| noise(writer as u64, 600_000);
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let (backend, start) = (pond.store.backend().unwrap(), &start);
            scope.spawn(move || {
                start.wait();
                let map = deferred(&backend, "map");
                start.wait();
                map.put(&backend, key(writer, 2), value(writer)).unwrap();
            });
        }
    });
    let map = Map::open_existing(&pond.backend, "map").unwrap();
    assert!(
        pairs(map.iter(&pond.backend))
            == Vec::from_iter((0..WRITERS).map(|n| (key(n, 2), value(n))))
    );
    assert_eq!(pond.check(&map).pending_pages, 0);
}

#[test]
fn a_copy_taken_under_writes_is_a_sound_map() {
    let pond = Pond::new();
    let map = pond.map("map");
    let write = |backend: &Backend, rng: &mut Rng| {
        let len = if rng.u8(..16) == 0 { 200_000 } else { 900 };
        map.put(backend, key(rng.usize(..200), 8), vec![3; len])
            .unwrap();
    };
    beside(&pond.store, write, || {
        let mut copied = 0;
        while copied < 5 {
            let copy = pond.store.copy(map.relation(), "copy").unwrap();
            copied += u32::from(pond.check(&pond.map("copy")).keys > 0);
            pond.store.drop_relation(&copy).unwrap();
        }
    });
}
