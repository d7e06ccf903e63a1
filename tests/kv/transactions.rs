//! Transactions of any size, what they can do to whole maps, and how they fail.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use millpond::kv::{Batch, MAX_KEY_BYTES, Map, Scan, Transaction};
use millpond::{Error, ErrorKind, Outcome, Result, Store, View};

use crate::common::mounts::{ballast, with_private_mounts};
use crate::common::pond::{assert_mentions, assert_no_leaks, await_wait_for, refused, small};
use crate::common::scale;
use crate::{Pond, key, noise, pairs};

/// More writes than a transaction keeps to itself.
const MANY: usize = 6000;

const fn sendable<T: Send + 'static>() {}
const _: () = sendable::<(Transaction, Scan<'static, View>, Scan<'static, Store>)>();

fn fill(map: &Map, tx: &Transaction, keys: usize) -> Result<()> {
    (0..keys).try_for_each(|n| map.put(tx, key(n, 8), [7; 100]))
}

/// Does random things in `tx` and to `model`, and compares all that it reads.
fn wander(map: &Map, tx: &Transaction, model: &mut BTreeMap<Vec<u8>, Vec<u8>>, rng: &mut Rng) {
    let some_key = |rng: &mut Rng| key(rng.usize(..3000), 6);
    let write = |model: &mut BTreeMap<_, _>, key: Vec<u8>, rng: &mut Rng| {
        if rng.u8(..3) == 0 {
            assert_eq!(map.delete(tx, &key).unwrap(), model.remove(&key).is_some());
        } else {
            let most = match rng.u16(..500) {
                0 => 200_000,
                1..30 => 9000,
                _ => 300,
            };
            let value = noise(rng.u64(..), rng.usize(..most));
            map.put(tx, &key, &value).unwrap();
            model.insert(key, value);
        }
    };
    for _ in 0..[3, 30, 400][rng.usize(..3)] {
        let (from, to) = (some_key(rng), some_key(rng));
        match rng.u16(..400) {
            0 => {
                map.clear(tx).unwrap();
                model.clear();
            }
            1..5 => {
                let before = model.len();
                model.retain(|key, _| !(&from..&to).contains(&key));
                assert_eq!(
                    map.delete_range(tx, from..to).unwrap() as usize,
                    before - model.len()
                );
            }
            5..10 => assert_eq!(map.len(tx).unwrap() as usize, model.len()),
            10..25 => (0..rng.usize(..600)).for_each(|n| write(model, key(n * 5, 6), rng)),
            25..80 => {
                // It writes behind, just ahead of and far from a scan that goes from both ends.
                let (mut scan, mut rest) = (map.range(tx, from.clone()..to.clone()), from..to);
                for _ in 0..rng.usize(..80) {
                    let mut left = model.iter().filter(|(key, _)| rest.contains(*key));
                    let forwards = rng.u8(..4) > 0;
                    let (found, expected) = match forwards {
                        true => (scan.next(), left.next()),
                        false => (scan.next_back(), left.next_back()),
                    };
                    let found = found.transpose().unwrap();
                    assert!(found.as_ref().map(|(key, value)| (key, value)) == expected);
                    let Some((passed, _)) = found else { break };
                    let near =
                        str::from_utf8(&passed).unwrap().parse::<usize>().unwrap() + rng.usize(..9);
                    match forwards {
                        true => rest.start = [&passed[..], &[0]].concat(),
                        false => rest.end = passed,
                    }
                    for _ in 0..[0, 1, 1, 20][rng.usize(..4)] {
                        let key = if rng.bool() {
                            key(near.saturating_sub(4), 6)
                        } else {
                            some_key(rng)
                        };
                        write(model, key, rng);
                    }
                }
            }
            80..200 => assert!(map.get(tx, &from).unwrap().as_ref() == model.get(&from)),
            _ => write(model, from, rng),
        }
    }
}

#[test]
fn a_transaction_reads_its_own_writes_and_applies_all_or_none() {
    let pond = Pond::new();
    let (map, mut model) = (pond.map("map"), BTreeMap::new());
    for seed in 0..scale("MILLPOND_KV_CASES", 24) * 2 {
        let (tx, mut rng) = (pond.store.begin().unwrap(), Rng::with_seed(seed));
        let (view, before, mut after) = (pond.store.view().unwrap(), model.clone(), model.clone());
        wander(&map, &tx, &mut after, &mut rng);
        assert!(
            pairs(map.iter(&pond.store)) == Vec::from_iter(before.clone()),
            "seed {seed}"
        );
        if rng.u8(..4) > 0 {
            tx.commit().unwrap();
            model = after;
        } else {
            drop(tx);
        }
        if seed % 5 == 0 {
            map.compact(&pond.store).unwrap();
        }
        assert_eq!(pond.check(&map).keys as usize, model.len(), "seed {seed}");
        assert!(
            pairs(map.iter(&pond.store)) == Vec::from_iter(model.clone()),
            "seed {seed}"
        );
        assert!(
            pairs(map.iter(&view)) == Vec::from_iter(before),
            "seed {seed}"
        );

        let keys = Vec::from_iter((0..1500).map(|_| key(rng.usize(..3000), 6)));
        let values = map.get_many(&pond.store, &keys).unwrap();
        assert!(
            values
                .iter()
                .map(Option::as_ref)
                .eq(keys.iter().map(|key| model.get(key)))
        );
    }
}

#[test]
fn one_many_times_the_pool_commits() {
    let pond = Pond::with_pool(1 << 20);
    let map = pond.map("map");
    pond.store.transaction(|tx| fill(&map, tx, 50_000)).unwrap();
    let rewrite = |tx: &Transaction| {
        map.iter(tx)
            .try_for_each(|entry| map.put(tx, entry?.0, "new"))
    };
    pond.store.transaction(rewrite).unwrap();
    assert_eq!(pond.check(&map).keys, 50_000);
    assert!(
        pairs(map.iter(&pond.store))
            .iter()
            .all(|(_, value)| value == b"new")
    );
}

#[test]
fn a_slow_transaction_is_not_starved_by_quick_ones() {
    let pond = Pond::new();
    let (store, map, is_over) = (&pond.store, &pond.map("map"), &AtomicBool::new(false));
    let add = |tx: &Transaction, pause| {
        let count = map
            .get(tx, "count")?
            .map_or(0, |count| u64::from_le_bytes(count.try_into().unwrap()));
        thread::sleep(pause);
        map.put(tx, "count", (count + 1).to_le_bytes())
    };
    let (mut attempts, mut total) = (0, 1);
    thread::scope(|scope| {
        let quick = || {
            (0..)
                .take_while(|_| !is_over.load(Relaxed))
                .map(|_| store.transaction(|tx| add(tx, Duration::ZERO)).unwrap())
                .count()
        };
        let others = [scope.spawn(quick), scope.spawn(quick)];
        let slow = store.transaction(|tx| {
            attempts += 1;
            add(tx, Duration::from_millis(30))
        });
        is_over.store(true, Relaxed);
        slow.unwrap();
        total += others
            .map(|other| other.join().unwrap() as u64)
            .iter()
            .sum::<u64>();
    });
    assert!(attempts <= 4, "{attempts} attempts");
    assert_eq!(
        map.get(store, "count").unwrap().unwrap(),
        total.to_le_bytes()
    );
}

#[test]
fn one_that_lists_the_maps_is_not_starved_by_those_who_change_their_names() {
    let pond = Pond::new();
    let (store, totals, is_done) = (&pond.store, pond.map("totals"), AtomicBool::new(false));
    let plain = store.relation("not a map").unwrap();
    let rename = || {
        store
            .rename(&plain, &fastrand::u64(..).to_string())
            .map(drop)
    };
    let replace_whole = || {
        store.transaction(|tx| {
            Map::open(tx, "daily")?.remove(tx)?;
            Map::open(tx, "daily")?.put(tx, "key", "value")
        })
    };
    let count_entries = |tx: &Transaction| {
        let names = Map::list(tx)?;
        let lens = (names.iter()).map(|name| Map::open_existing(tx, name)?.len(tx));
        let entries = lens.sum::<Result<u64>>()?;
        thread::sleep(Duration::from_millis(30));
        totals.put(tx, "entries", entries.to_string())
    };
    thread::scope(|scope| {
        for churn in [&rename as &(dyn Fn() -> _ + Sync), &replace_whole] {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    churn().unwrap();
                }
            });
        }
        let outcome = (0..3).try_for_each(|_| store.transaction(count_entries));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert_no_leaks(store);
}

#[test]
fn large_transactions_that_take_their_maps_in_opposite_orders_all_commit() {
    let pond = Pond::new();
    let (store, maps) = (&pond.store, &["a", "b"].map(|name| pond.map(name)));
    thread::scope(|scope| {
        for order in [[0, 1], [1, 0], [0, 1]] {
            let both = move |tx: &Transaction| {
                order
                    .iter()
                    .try_for_each(|&side| fill(&maps[side], tx, MANY))
            };
            scope.spawn(move || (0..4).for_each(|_| store.transaction(both).unwrap()));
        }
    });
    assert!(maps.iter().all(|map| pond.check(map).keys == MANY as u64));
}

#[test]
fn maps_are_created_renamed_cleared_and_dropped_as_one() {
    let pond = Pond::new();
    let store = &pond.store;
    store.create_relation("not a map").unwrap();
    let (users, log) = (
        pond.load("users", [("ada", "1")]),
        pond.load("log", [("a", "b")]),
    );
    let migrate = |tx: &Transaction| -> Result<Map> {
        let new = Map::open(tx, "new users")?;
        for entry in users.iter(tx) {
            let (name, id) = entry?;
            new.put(tx, id, name)?;
        }
        refused(new.rename(tx, "users"), ErrorKind::AlreadyExists);
        users.remove(tx)?;
        new.rename(tx, "users")?;
        log.clear(tx)?;
        log.put(tx, "migrated", "yes")?;
        log.rename(tx, "history")?;
        assert_eq!(Map::list(tx)?, ["history", "users"]);
        assert_eq!(Map::list(store)?, ["log", "users"]);
        Ok(new)
    };
    let abandoned = store.begin().unwrap();
    let never = migrate(&abandoned).unwrap();
    drop(abandoned);
    refused(never.get(store, "1"), ErrorKind::StaleHandle);

    let before = store.view().unwrap();
    let new = store.transaction(migrate).unwrap();
    assert_eq!(Map::list(store).unwrap(), ["history", "users"]);
    assert_eq!(
        Map::open(store, "users").unwrap().relation(),
        new.relation()
    );
    assert_eq!(pairs(new.iter(store)), [("1".into(), "ada".into())]);
    assert_eq!(pairs(log.iter(store)), [("migrated".into(), "yes".into())]);
    refused(users.get(store, "ada"), ErrorKind::StaleHandle);

    assert_eq!(Map::list(&before).unwrap(), ["log", "users"]);
    assert_eq!(users.get(&before, "ada").unwrap().unwrap(), b"1");
    assert_eq!(pairs(log.iter(&before)), [("a".into(), "b".into())]);
    refused(Map::open(&before, "history"), ErrorKind::NotFound);
}

#[test]
fn racing_transactions_create_one_map_and_one_can_use_a_map_younger_than_itself() {
    let pond = Pond::new();
    let store = &pond.store;
    let early = store.begin().unwrap();
    thread::scope(|scope| {
        for n in 0..6 {
            scope.spawn(move || {
                store
                    .transaction(|tx| Map::open(tx, "map")?.put(tx, [n], "1"))
                    .unwrap()
            });
        }
    });
    assert_eq!(pond.map("map").len(&early).unwrap(), 6);
}

#[test]
fn a_view_refuses_every_write() {
    let pond = Pond::new();
    let (map, view) = (pond.load("map", [("a", "1")]), pond.store.view().unwrap());
    let mut large = Batch::new();
    (0..MANY).for_each(|n| _ = large.put(&map, key(n, 8), "1"));
    for outcome in [
        map.put(&view, "a", "2"),
        map.clear(&view),
        map.delete_range(&view, "a"..).map(drop),
        map.remove(&view),
        map.compact(&view),
        large.commit(&view).map(drop),
    ] {
        assert_mentions(&outcome.unwrap_err(), &["view"]);
    }
    assert_eq!(pairs(map.iter(&pond.store)), [("a".into(), "1".into())]);
}

#[test]
fn no_call_goes_past_a_long_change_that_it_is_given() {
    let pond = Pond::new();
    let map = pond.load("map", [("a", "1")]);
    let long = pond.store.long_change(&[]).unwrap();
    for outcome in [
        map.clear(&long),
        map.delete_range(&long, "a"..).map(drop),
        map.len(&long).map(drop),
        map.compact(&long),
        Map::open(&long, "new").map(drop),
    ] {
        assert_mentions(&refused(outcome, ErrorKind::InvalidInput), &["transaction"]);
    }
    drop(long);
    assert_eq!(Map::list(&pond.store).unwrap(), ["map"]);
    assert_eq!(pairs(map.iter(&pond.store)), [("a".into(), "1".into())]);
}

#[test]
fn an_error_a_panic_or_a_nested_transaction_leaves_nothing() {
    let pond = Pond::new();
    let (store, map) = (&pond.store, pond.map("map"));
    for keys in [1, MANY] {
        let failing = |fail: &dyn Fn() -> Result<()>| {
            store.transaction(|tx| fill(&map, tx, keys).and_then(|()| fail()))
        };
        refused(
            failing(&|| Err(Error::new(ErrorKind::Cancelled, "no"))),
            ErrorKind::Cancelled,
        );
        assert!(catch_unwind(AssertUnwindSafe(|| failing(&|| panic!("as planned")))).is_err());
        let nested: [&dyn Fn() -> Result<()>; 2] = [
            &|| store.transaction(|tx| map.put(tx, "inner", "1")),
            &|| store.begin().map(drop),
        ];
        for nested in nested {
            assert_mentions(
                &refused(failing(nested), ErrorKind::ChangeInProgress),
                &["inside another"],
            );
        }
        assert!(map.is_empty(store).unwrap());
    }
    // A write past the transaction would wait for it for ever.
    let outside =
        |tx: &Transaction| fill(&map, tx, MANY).and_then(|()| map.put(store, "outside", "1"));
    refused(store.transaction(outside), ErrorKind::Deadlock);

    // Bad input is refused, and the transaction goes on.
    let tx = store.begin().unwrap();
    refused(
        map.put(&tx, [0; MAX_KEY_BYTES + 1], "1"),
        ErrorKind::TooLarge,
    );
    map.put(&tx, "key", "1").unwrap();
    tx.commit().unwrap();
    assert_eq!(pond.check(&map).keys, 1);
    assert_no_leaks(store);
}

#[test]
fn a_map_that_is_dropped_meanwhile_is_named_and_nothing_is_applied() {
    let pond = Pond::new();
    let kept = pond.map("kept");
    for keys in [1, 3000, MANY] {
        let (doomed, tx) = (pond.map("doomed"), pond.store.begin().unwrap());
        doomed.put(&tx, "a", "1").unwrap();
        doomed.remove(&pond.store).unwrap();
        let outcome = fill(&kept, &tx, keys).and_then(|()| tx.commit());
        assert_mentions(
            &refused(outcome, ErrorKind::StaleHandle),
            &["\"doomed\"", "dropped"],
        );
        assert!(kept.is_empty(&pond.store).unwrap());
    }
}

#[test]
fn a_map_that_was_only_read_must_outlast_the_commit() {
    let pond = Pond::new();
    let mut maps = ["a", "b"].map(|name| pond.map(name));
    // Leaves are locked in this order.
    maps.sort_by_key(|map| map.relation().block(1));
    let [read, written] = &maps;
    let tx = pond.store.begin().unwrap();
    assert_eq!(read.get(&tx, "key").unwrap(), None);
    written.put(&tx, "key", "1").unwrap();
    thread::scope(|scope| {
        let change = pond.backend.change().unwrap();
        let _ = change.page(written.relation().block(1)).unwrap();
        let commit = scope.spawn(move || tx.commit());
        await_wait_for(&pond.store, "a page lock");
        pond.store.drop_relation(read.relation()).unwrap();
        drop(change);
        refused(commit.join().unwrap(), ErrorKind::StaleHandle);
    });
    assert!(written.is_empty(&pond.store).unwrap());
}

#[test]
fn a_full_disk_leaves_nothing() {
    with_private_mounts(|me| {
        let scratch = me.small_disk("64M");
        let store = &small("io=buffered").open(scratch.store()).unwrap();
        let map = Map::open(store, "map").unwrap();
        store.transaction(|tx| fill(&map, tx, 100)).unwrap();
        let ballast = ballast(scratch.path(), 2 << 20);
        let error = refused(
            store.transaction(|tx| fill(&map, tx, 100_000)),
            ErrorKind::DiskFull,
        );
        assert_eq!(
            (error.outcome(), map.len(store).unwrap()),
            (Outcome::NotApplied, 100)
        );
        drop(ballast);
        store.transaction(|tx| fill(&map, tx, 100_000)).unwrap();
        assert_eq!(map.check(store).unwrap().keys, 100_000);
    });
}

#[test]
fn a_batch_of_any_size_names_its_first_failed_condition() {
    let pond = Pond::new();
    let map = pond.load("map", (0..MANY).map(|n| (key(n, 8), [0; 500])));
    for keys in [3, MANY] {
        let mut batch = Batch::new();
        (0..keys).for_each(|n| _ = batch.put(&map, key(n, 8), "new"));
        batch
            .expect_absent(&map, "absent")
            .expect(&map, "z", "1")
            .expect_absent(&map, key(0, 8));
        let tx = pond.store.begin().unwrap();
        for outcome in [batch.try_commit(&pond.store), batch.try_commit(&tx)] {
            let unmet = outcome.unwrap().unwrap_err();
            assert_eq!(
                (unmet.index, &*unmet.map, &*unmet.key),
                (1, "map", &b"z"[..])
            );
        }
        assert_eq!(map.get(&pond.store, key(1, 8)).unwrap().unwrap(), [0; 500]);
    }
}

#[test]
fn errors_say_when_the_store_must_be_opened_again() {
    let pond = Pond::new();
    let map = pond.map("map");
    assert!(!map.get(&pond.store, [0; 2000]).unwrap_err().needs_reopen());
    millpond::stop(pond.scratch.store()).unwrap();
    assert!(map.get(&pond.store, "a").unwrap_err().needs_reopen());
    assert!(
        pond.store
            .transaction(|tx| map.put(tx, "a", "1"))
            .unwrap_err()
            .needs_reopen()
    );
}

#[test]
fn threads_that_outnumber_the_slots_never_wait_for_each_other_in_a_ring() {
    let pond = Pond::with("pool_size=8M max_backends=2");
    let maps = Vec::from_iter((0..16).map(|n| pond.map(&format!("map {n}"))));
    let (store, start) = (&pond.store, &Barrier::new(maps.len()));
    thread::scope(|scope| {
        for map in &maps {
            scope.spawn(move || {
                start.wait();
                for _ in 0..3 {
                    map.put(store, "a", "1").unwrap();
                    assert_eq!(map.len(store).unwrap(), 1);
                    assert_eq!(map.delete_range(store, "a"..).unwrap(), 1);
                    assert_eq!(Map::list(store).unwrap().len(), 16);
                    map.clear(store).unwrap();
                }
            });
        }
    });
}

#[test]
fn transactions_that_hold_every_slot_can_still_grow_large() {
    let pond = Pond::with("pool_size=8M max_backends=1");
    let map = pond.map("map");
    // The one slot is the pond's own, and four more can be borrowed.
    for tx in [(); 4].map(|()| pond.store.begin().unwrap()) {
        fill(&map, &tx, MANY).unwrap();
        tx.commit().unwrap();
    }
    assert_eq!(pond.check(&map).keys, MANY as u64);
}

#[test]
fn a_large_transaction_that_has_committed_needs_no_other_slot() {
    let pond = Pond::with("pool_size=8M max_backends=1");
    let (map, tx) = (pond.map("map"), pond.store.begin().unwrap());
    let _views = [(); 3].map(|()| pond.store.view().unwrap());
    fill(&map, &tx, MANY).unwrap();
    // This takes the slot that the transaction's view had, and the last that can be borrowed.
    let _last = pond.store.lend().unwrap();
    tx.commit().unwrap();
    assert!(!map.is_empty(&pond.backend).unwrap());
}

#[test]
fn get_many_sees_its_own_writes_and_counts_as_reading() {
    let pond = Pond::new();
    let map = Map::open(&pond.store, "map").unwrap();
    for others in [0, MANY] {
        for key in ["kept", "changed", "deleted"] {
            map.put(&pond.store, key, "old").unwrap();
        }
        let tx = pond.store.begin().unwrap();
        fill(&map, &tx, others).unwrap();
        map.put(&tx, "changed", "new").unwrap();
        map.delete(&tx, "deleted").unwrap();
        let values = map.get_many(&tx, &["kept", "changed", "deleted", "absent"]);
        assert_eq!(
            values.unwrap(),
            [Some(b"old".to_vec()), Some(b"new".to_vec()), None, None]
        );
    }
    let tx = pond.store.begin().unwrap();
    map.get_many(&tx, &["kept", "absent"]).unwrap();
    map.put(&tx, "changed", "new").unwrap();
    map.put(&pond.store, "absent", "there").unwrap();
    refused(tx.commit(), ErrorKind::Conflict);
}
