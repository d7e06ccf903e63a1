//! Trees whose pages pass their checksums but hold nonsense.

use fastrand::Rng;
use millpond::archive::{Codec, Dump};
use millpond::kv::{Batch, Durability, Map};
use millpond::{ErrorKind, PAYLOAD_SIZE, Result};

use crate::common::pond::refused;
use crate::common::scale;
use crate::{Pond, key, noise};

pub const ROOT: u32 = 1;
const KEYS: usize = 150;
const WIDTH: usize = 700;

/// Three levels, some large values and a free list.
fn sample(pond: &Pond, name: &str) -> Map {
    let value = |n: usize| noise(n as u64, if n % 25 == 3 { 20_000 } else { 400 });
    let map = pond.load(name, (0..KEYS).map(|n| (key(n, WIDTH), value(n))));
    assert!(map.delete(&pond.backend, key(28, WIDTH)).unwrap());
    let report = pond.check(&map);
    assert_eq!((report.depth, report.free_pages), (3, 3));
    map
}

fn page(pond: &Pond, map: &Map, block: u32) -> Vec<u8> {
    pond.backend
        .read(map.relation().block(block))
        .unwrap()
        .to_vec()
}

pub fn overwrite(pond: &Pond, map: &Map, block: u32, offset: usize, bytes: &[u8]) {
    let change = pond.backend.change().unwrap();
    change
        .page(map.relation().block(block))
        .unwrap()
        .write(offset, bytes)
        .unwrap();
    change.commit().unwrap();
}

pub fn dump(pond: &Pond) -> Result<()> {
    let dump = Dump::new().compression(Codec::None.into()).jobs(1);
    dump.to_writer(&pond.store, std::io::sink()).map(drop)
}

/// Tries every kind of operation, and returns how many of them found damage.
fn exercise(pond: &Pond, map: &Map) -> usize {
    let backend = &pond.backend;
    let mut results: Vec<Result<()>> = Vec::new();
    results.extend((0..KEYS).map(|n| map.get(backend, key(n, WIDTH)).map(drop)));
    results.extend(map.iter(backend).map(|entry| entry.map(drop)));
    results.extend(map.iter(backend).rev().map(|entry| entry.map(drop)));
    let mut batch = Batch::new().with_durability(Durability::Deferred);
    for n in (0..KEYS).step_by(7) {
        batch.put(map, key(n, WIDTH), vec![1; n * 30]);
    }
    results.push(batch.commit(backend).map(drop));
    results.push(map.put(backend, "large", vec![2; 140_000]));
    results.extend((0..KEYS).map(|n| map.delete(backend, key(n, WIDTH)).map(drop)));
    results.push(map.check(backend).map(drop));
    let errors = results.into_iter().filter_map(Result::err);
    errors
        .inspect(|error| assert_eq!(error.kind(), ErrorKind::Damaged, "{error}"))
        .count()
}

#[test]
fn each_kind_of_damage_is_reported_by_a_check_and_met_with_errors() {
    let pond = Pond::new();
    let sound = sample(&pond, "sound");
    let end = sound.relation().pages().unwrap() as u32;
    let of_kind = |start: &[u8]| -> Vec<u32> {
        (ROOT..end)
            .filter(|&n| page(&pond, &sound, n).starts_with(start))
            .collect()
    };
    let (leaves, inner, link) = (of_kind(b"N\0"), of_kind(b"N\x01")[0], of_kind(b"C")[0]);
    // A loaded node's last cell ends the page, and a pointer ends an inner node's cell.
    let pointer = PAYLOAD_SIZE - 4;
    let first_leaf = page(&pond, &sound, leaves[0]);
    let slots = 16 + WIDTH;
    let swapped = [&first_leaf[slots + 8..][..8], &first_leaf[slots..][..8]].concat();
    let number = |number: u32| number.to_le_bytes().to_vec();

    for (case, block, offset, bytes, operations_fail) in [
        ("a root of zeros", ROOT, 0, vec![0; PAYLOAD_SIZE], true),
        ("a pointer to itself", ROOT, pointer, number(ROOT), true),
        ("a pointer to the root", inner, pointer, number(ROOT), true),
        ("a pointer to the header", inner, pointer, number(0), true),
        (
            "a pointer past the end",
            inner,
            pointer,
            number(u32::MAX),
            true,
        ),
        (
            "a pointer to another leaf",
            inner,
            pointer,
            number(leaves[0]),
            true,
        ),
        ("a pointer into a value", inner, pointer, number(link), true),
        ("too many slots", leaves[1], 2, vec![255, 255], true),
        (
            "a cell past the page",
            leaves[0],
            slots + 4,
            vec![255, 255],
            true,
        ),
        ("keys out of order", leaves[0], slots, swapped, true),
        ("a value that loops", link, 4, number(link), true),
        ("a free list through a leaf", 0, 20, number(leaves[2]), true),
        ("an end before pages in use", 0, 16, number(ROOT + 1), true),
        ("a header of zeros", 0, 0, vec![0; PAYLOAD_SIZE], true),
        ("a header without its magic", 0, 0, vec![b'?'], true),
        ("leaked pages", 0, 28, number(0), false),
    ] {
        let map = sample(&pond, case);
        overwrite(&pond, &map, block, offset, &bytes);
        let damage = map.check(&pond.backend).unwrap().damage;
        assert_eq!(
            damage.first().and_then(|error| error.relation()),
            Some(case)
        );
        let refusal = dump(&pond).unwrap_err();
        assert_eq!(
            (refusal.kind(), refusal.relation()),
            (ErrorKind::Damaged, Some(case))
        );
        assert_eq!(exercise(&pond, &map) > 0, operations_fail, "{case}");
        pond.store.drop_relation(map.relation()).unwrap();
    }
    dump(&pond).unwrap();
    assert_eq!(exercise(&pond, &sound), 0);
}

#[test]
fn random_damage_never_panics_or_loops() {
    let pond = Pond::new();
    let mut noticed = 0;
    let cases = scale("MILLPOND_KV_CASES", 24) * 4;
    for seed in 0..cases {
        let (map, mut rng) = (sample(&pond, "map"), Rng::with_seed(seed));
        let end = map.relation().pages().unwrap() as u32;
        for _ in 0..rng.usize(1..12) {
            let block = if rng.u8(..12) == 0 {
                0
            } else {
                rng.u32(ROOT..end)
            };
            let slots = 16 + WIDTH * rng.usize(..3);
            let offset = match rng.u8(..4) {
                _ if block == 0 => rng.usize(16..56),
                0 => rng.usize(..16),
                1 => slots + rng.usize(..48),
                2 => PAYLOAD_SIZE - 4,
                _ => rng.usize(..PAYLOAD_SIZE),
            };
            let byte = if rng.bool() {
                rng.u8(..)
            } else {
                rng.u8(..end as u8)
            };
            overwrite(&pond, &map, block, offset, &[byte]);
        }
        let sound = map.check(&pond.backend).unwrap().damage.is_empty();
        let failures = exercise(&pond, &map);
        assert!(
            !sound || failures == 0,
            "seed {seed}: the check missed what an operation met"
        );
        noticed += u64::from(failures > 0);
        pond.store.drop_relation(map.relation()).unwrap();
    }
    assert!(noticed > cases / 2, "only {noticed} cases did any harm");
}

#[test]
fn a_cut_relation_and_a_later_format_are_told_apart() {
    let pond = Pond::new();
    let map = sample(&pond, "map");
    refused(
        pond.store.truncate(map.relation(), 14),
        ErrorKind::InvalidInput,
    );
    // Its header is held, as by a process that has been stopped.
    pond.store.checkpoint().unwrap();
    let change = pond.backend.change().unwrap();
    change.page(map.relation().block(0)).unwrap();
    refused(
        pond.store.truncate(map.relation(), 14),
        ErrorKind::InvalidInput,
    );
    drop(change);
    pond.check(&map);
    let long = pond.store.long_change(&[]).unwrap();
    long.truncate(map.relation(), 14).unwrap();
    long.commit().unwrap();
    assert!(!map.check(&pond.backend).unwrap().damage.is_empty());
    assert!(exercise(&pond, &map) > 0);
    overwrite(&pond, &map, 0, 12, &[3]);
    assert_eq!(
        Map::open(&pond.backend, "map").unwrap_err().kind(),
        ErrorKind::Incompatible
    );
}
