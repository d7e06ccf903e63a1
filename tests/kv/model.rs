//! Any sequence of operations gives what a `BTreeMap` gives.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use millpond::kv::{Batch, Durability, MAX_KEY_BYTES, Map, Scan};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::scale;
use crate::{Pond, noise, pairs};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// A run of one byte and a short tail, so that keys collide, nest and share long prefixes.
#[derive(Clone, Debug)]
struct Key(u8, usize, Vec<u8>);

impl Key {
    fn bytes(&self) -> Vec<u8> {
        [&vec![self.0; self.1][..], &self.2].concat()
    }
}

/// A seed and a length.
#[derive(Clone, Copy, Debug)]
struct Value(u8, usize);

impl Value {
    fn bytes(self) -> Vec<u8> {
        noise(self.0.into(), self.1)
    }
}

#[derive(Clone, Debug)]
enum Expect {
    Current,
    Other(Option<Value>),
}

#[derive(Clone, Debug)]
enum Item {
    Write(Option<Value>),
    Expect(Expect),
}

#[derive(Clone, Debug)]
enum Op {
    Get(Key),
    Put(Key, Value),
    Delete(Key),
    Swap(Key, Expect, Option<Value>),
    /// Items in this map, or in the other.
    Batch(Vec<(bool, Key, Item)>),
    /// Deletes that many keys from this one on, singly or as a batch.
    Clear(Key, usize, bool),
    /// The bits say from which end each entry is taken.
    Range(Bound<Key>, Bound<Key>, u8),
    Prefix(Key, u8),
}

fn keys() -> impl Strategy<Value = Key> + Clone {
    let byte = || prop::sample::select(vec![0, 1, b'm', 254, 255]);
    let run = prop::sample::select(vec![0, 0, 3, 40, 700, MAX_KEY_BYTES - 3, MAX_KEY_BYTES - 3]);
    (byte(), run, vec(byte(), 0..=3)).prop_map(|(byte, run, tail)| Key(byte, run, tail))
}

fn values() -> impl Strategy<Value = Value> + Clone {
    let len = prop_oneof![
        10 => 0..3usize,
        30 => 0..200usize,
        30 => 200..3100usize,
        5 => 1970..1982usize,
        5 => 2995..3003usize,
        3 => 8118..8123usize,
        3 => 3000..40_000usize,
        1 => 120_000..300_000usize,
    ];
    (any::<u8>(), len).prop_map(|(seed, len)| Value(seed, len))
}

fn ops() -> impl Strategy<Value = Op> {
    let expect =
        prop_oneof![6 => Just(Expect::Current), 1 => option::of(values()).prop_map(Expect::Other)];
    let item = prop_oneof![8 => option::of(values()).prop_map(Item::Write), 1 => expect.clone().prop_map(Item::Expect)];
    let bound = prop_oneof![
        Just(Bound::Unbounded),
        keys().prop_map(Bound::Included),
        keys().prop_map(Bound::Excluded)
    ];
    let ends = prop_oneof![Just(0), Just(255), any::<u8>()];
    prop_oneof![
        4 => keys().prop_map(Op::Get),
        12 => (keys(), values()).prop_map(|(key, value)| Op::Put(key, value)),
        4 => keys().prop_map(Op::Delete),
        4 => (keys(), expect, option::of(values())).prop_map(|(key, old, new)| Op::Swap(key, old, new)),
        2 => vec((any::<bool>(), keys(), item), 0..60).prop_map(Op::Batch),
        1 => (keys(), 0..128usize, any::<bool>()).prop_map(|(key, count, batch)| Op::Clear(key, count, batch)),
        1 => (bound.clone(), bound, ends.clone()).prop_map(|(from, to, ends)| Op::Range(from, to, ends)),
        1 => (keys(), ends).prop_map(|(key, ends)| Op::Prefix(key, ends)),
    ]
}

impl Expect {
    fn value(&self, model: &Model, key: &[u8]) -> Option<Vec<u8>> {
        match self {
            Expect::Current => model.get(key).cloned(),
            Expect::Other(value) => value.map(Value::bytes),
        }
    }
}

fn set(model: &mut Model, key: Vec<u8>, value: Option<Vec<u8>>) {
    match value {
        Some(value) => model.insert(key, value),
        None => model.remove(&key),
    };
}

fn compare_scan(mut scan: Scan<'_>, model: &Model, wanted: impl Fn(&Vec<u8>) -> bool, ends: u8) {
    let mut model = model.iter().filter(|(key, _)| wanted(key));
    for turn in 0.. {
        let (found, expected) = match ends >> (turn % 8) & 1 {
            0 => (scan.next(), model.next()),
            _ => (scan.next_back(), model.next_back()),
        };
        let found = found.transpose().unwrap();
        assert!(
            found.as_ref().map(|(key, value)| (key, value)) == expected,
            "entry {turn} of a scan"
        );
        if found.is_none() {
            break;
        }
    }
}

fn apply(pond: &Pond, maps: &[Map; 2], models: &mut [Model; 2], side: usize, op: &Op) {
    let (backend, map, model) = (&pond.backend, &maps[side], &mut models[side]);
    let mut batch = Batch::new().with_durability(Durability::Deferred);
    match op {
        Op::Get(key) => {
            let (key, expected) = (key.bytes(), model.get(&key.bytes()));
            assert!(map.get(backend, &key).unwrap().as_ref() == expected);
            assert!(
                map.get_with(backend, &key, <[u8]>::to_vec)
                    .unwrap()
                    .as_ref()
                    == expected
            );
        }
        Op::Put(key, value) => {
            map.put(backend, key.bytes(), value.bytes()).unwrap();
            model.insert(key.bytes(), value.bytes());
        }
        Op::Delete(key) => {
            assert_eq!(
                map.delete(backend, key.bytes()).unwrap(),
                model.remove(&key.bytes()).is_some()
            );
        }
        Op::Swap(key, old, new) => {
            let key = key.bytes();
            let (old, new) = (old.value(model, &key), new.map(Value::bytes));
            let swapped = map
                .compare_and_swap(backend, &key, old.as_deref(), new.as_deref())
                .unwrap();
            assert_eq!(swapped, model.get(&key) == old.as_ref());
            if swapped {
                set(model, key, new);
            }
        }
        Op::Batch(items) => {
            let (mut holds, mut writes) = (true, Vec::new());
            for (other, key, item) in items {
                let (side, key) = (side ^ usize::from(*other), key.bytes());
                match item {
                    Item::Write(value) => {
                        match value {
                            Some(value) => batch.put(&maps[side], &key, value.bytes()),
                            None => batch.delete(&maps[side], &key),
                        };
                        writes.push((side, key, value.map(Value::bytes)));
                    }
                    Item::Expect(expect) => {
                        let value = expect.value(&models[side], &key);
                        holds &= models[side].get(&key) == value.as_ref();
                        match value {
                            Some(value) => batch.expect(&maps[side], key, value),
                            None => batch.expect_absent(&maps[side], key),
                        };
                    }
                }
            }
            assert_eq!(batch.commit(backend).unwrap(), holds);
            for (side, key, value) in writes.into_iter().filter(|_| holds) {
                set(&mut models[side], key, value);
            }
        }
        Op::Clear(from, count, together) => {
            let doomed: Vec<_> = model
                .range(from.bytes()..)
                .take(*count)
                .map(|(key, _)| key.clone())
                .collect();
            for key in doomed {
                model.remove(&key);
                if *together {
                    batch.delete(map, key);
                } else {
                    assert!(map.delete(backend, key).unwrap());
                }
            }
            assert!(batch.commit(backend).unwrap());
        }
        Op::Range(from, to, ends) => {
            let range = (from.as_ref().map(Key::bytes), to.as_ref().map(Key::bytes));
            compare_scan(
                map.range(backend, range.clone()),
                model,
                |key| range.contains(key),
                *ends,
            );
        }
        Op::Prefix(prefix, ends) => {
            let prefix = prefix.bytes();
            compare_scan(
                map.prefix(backend, &prefix),
                model,
                |key| key.starts_with(&prefix),
                *ends,
            );
        }
    }
}

#[test]
fn maps_agree_with_a_btreemap() {
    let pond = Pond::new();
    let tallest = std::cell::Cell::new(0);
    let cases = scale("MILLPOND_KV_CASES", 24) as u32;
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..Config::default()
    };
    let strategy = (
        vec((keys(), values()), 0..600),
        vec((any::<bool>(), ops()), 0..500),
    );
    let outcome = TestRunner::new(config).run(&strategy, |(loaded, ops)| {
        for leftover in pond.store.relations().unwrap() {
            pond.store.drop_relation(&leftover).unwrap();
        }
        let loaded: Model = loaded
            .iter()
            .map(|(key, value)| (key.bytes(), value.bytes()))
            .collect();
        let maps = [pond.load("loaded", &loaded), pond.map("grown")];
        let mut models = [loaded, Model::new()];
        for (turn, (side, op)) in ops.iter().enumerate() {
            if turn % 50 == 0 {
                let depth = maps.each_ref().map(|map| pond.check(map).depth)[1];
                tallest.set(tallest.get().max(depth));
            }
            apply(&pond, &maps, &mut models, usize::from(*side), op);
        }
        for (map, model) in maps.iter().zip(models) {
            assert_eq!(pond.check(map).keys, model.len() as u64);
            assert!(pairs(map.iter(&pond.backend)) == Vec::from_iter(model));
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(tallest.get() >= 3, "no case split an inner node");
}
