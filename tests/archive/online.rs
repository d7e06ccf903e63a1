//! Dumps of a store that is changing.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::archive::{Archive, Codec, Dump};
use millpond::{ErrorKind, Store};
use serde_json::Value;

use crate::common::program::STRESS;
use crate::common::{Scratch, Signal, scale, wait_until};
use crate::support::*;

/// Does everything that can be done to a relation, to the one with this name.
fn upheaval(store: &Store, name: &str) {
    let named = |suffix| format!("{name} {suffix}");
    let open = |suffix| store.existing_relation(&named(suffix)).unwrap();
    write(store, &open("changed"), 5..45, 1);
    store.truncate(&open("shortened"), 7).unwrap();
    store.truncate(&open("regrown"), 3).unwrap();
    write(store, &open("regrown"), 20..22, 2);
    store.drop_relation(&open("dropped")).unwrap();
    store.drop_relation(&open("rebuilt")).unwrap();
    write(store, &build(store, &named("rebuilt"), 10..20), 12..13, 3);
    store.drop_relation(&open("recreated")).unwrap();
    write(
        store,
        &store.relation(&named("recreated")).unwrap(),
        0..2,
        4,
    );
    store.copy(&open("changed"), &named("copied")).unwrap();
    store
        .drop_relation(&build(store, &named("passing"), 0..5))
        .unwrap();
    store
        .extend(&store.relation(&named("extended")).unwrap(), 50)
        .unwrap();

    let long = store.long_change(&[&open("rewritten")]).unwrap();
    let made = long.create_relation(&named("made")).unwrap();
    for block in open("rewritten").blocks(20..150).chain(made.blocks(0..9)) {
        let (change, bytes) = (long.change().unwrap(), payload(block.number().into()));
        change.overwrite(block).unwrap().write(0, &bytes).unwrap();
        change.commit().unwrap();
    }
    long.rename(&open("renamed"), &named("new name")).unwrap();
    long.commit().unwrap();
}

#[test]
fn builds_truncates_and_drops_race_a_dump() {
    for checkpoint_too in [false, true] {
        let sample = Sample::empty();
        let populate = |group| {
            for suffix in [
                "changed",
                "shortened",
                "regrown",
                "dropped",
                "rebuilt",
                "recreated",
                "rewritten",
                "renamed",
            ] {
                build(sample.store(), &format!("{group} {suffix}"), 0..30);
            }
        };
        // The dump is held within `middle`, with one group copied and the other still to come.
        populate("early");
        build(sample.store(), "middle", 0..2000);
        populate("recent");
        let bytes = sample.dump_with(dump_around(sample.store(), 3 << 20, move |store| {
            upheaval(store, "early");
            upheaval(store, "recent");
            if checkpoint_too {
                store.checkpoint().unwrap();
            }
        }));

        let only = [
            "early copied",
            "early rebuilt",
            "recent recreated",
            "recent regrown",
            "early rewritten",
            "recent rewritten",
            "early made",
        ];
        for archive in sample.both_ways(&bytes) {
            assert!(sample.restore(archive).1 == sample.contents());
        }
        for archive in sample.both_ways(&bytes) {
            assert!(sample.restore(archive.only(only)).1 == sample.contents_only(&only));
        }
        let renamed = ["early new name", "recent new name"];
        let from_a_file = sample.restore(open(&sample.save(&bytes)).only(renamed));
        assert!(from_a_file.1 == sample.contents_only(&renamed));
        sample.refuse(
            Archive::from_reader(&bytes[..]).only(renamed),
            ErrorKind::InvalidInput,
        );
        for archive in sample.both_ways(&bytes) {
            sample.refuse(archive.only(["early dropped"]), ErrorKind::NotFound);
        }
    }
}

#[test]
fn an_unlogged_relation_is_dumped_empty_and_stays_unlogged() {
    let sample = Sample::empty();
    let cache = sample.store().create_unlogged_relation("cache").unwrap();
    write(sample.store(), &cache, 0..300, 1);
    let (bytes, dir) = (sample.dump(Codec::None), sample.new_path());
    Archive::from_reader(&bytes[..]).restore(&dir).unwrap();
    let restored = millpond::__private::lab::Solo::open(&dir, &options()).unwrap();
    let cache = restored.store().existing_relation("cache").unwrap();
    assert_eq!((cache.is_unlogged(), cache.pages().unwrap()), (true, 0));
}

#[test]
fn a_dump_amid_unceasing_changes_shows_one_moment() {
    let scratch = Scratch::new();
    let store = options().open(scratch.store()).unwrap();
    let (counter, trail) = (
        store.relation("counter").unwrap(),
        store.relation("trail").unwrap(),
    );
    let done = AtomicBool::new(false);
    // Round N builds "built N", cuts and regrows the trail, drops "built N-2", and counts itself.
    let churn = || {
        for round in (1..).take_while(|_| !done.load(Relaxed)) {
            build(&store, &format!("built {round}"), 0..4);
            store.truncate(&trail, 1).unwrap();
            write(&store, &trail, 0..8, round);
            if round > 2 {
                let old = store.existing_relation(&format!("built {}", round - 2));
                store.drop_relation(&old.unwrap()).unwrap();
            }
            store.extend(&counter, round).unwrap();
        }
    };
    let mut archives = Vec::new();
    thread::scope(|scope| {
        scope.spawn(churn);
        let dumped = (0..scale("MILLPOND_DUMPS", 6)).try_for_each(|_| {
            let (floor, mut bytes) = (counter.pages()?, Vec::new());
            Dump::new()
                .compression(Codec::Lz4.into())
                .to_writer(&store, &mut bytes)?;
            archives.push((floor, bytes));
            millpond::Result::Ok(())
        });
        done.store(true, Relaxed);
        dumped.unwrap();
    });

    let digest = |seed| twox_hash::XxHash3_64::oneshot(&payload(seed));
    for (number, (floor, bytes)) in archives.iter().enumerate() {
        let dir = scratch.path().join(number.to_string());
        Archive::from_reader(&bytes[..]).restore(&dir).unwrap();
        let restored = contents_of(&dir);
        let rounds = restored["counter"].get(&0).map_or(0, |main| main.0);
        assert!(rounds >= *floor);
        assert!(rounds == 0 || restored.contains_key(&format!("built {rounds}")));
        for (name, forks) in &restored {
            if let Some(round) = name.strip_prefix("built ") {
                assert!(
                    round.parse::<u64>().unwrap().abs_diff(rounds) <= 1,
                    "{name} at {rounds}"
                );
                assert_eq!(forks[&0].1.len(), 4, "{name}");
            }
        }
        for (size, pages) in restored["trail"].values() {
            let is_of = |round: u64| {
                pages
                    .iter()
                    .all(|(&at, &it)| it == digest(round << 32 | u64::from(at)))
            };
            assert!(pages.len() as u64 == *size && (is_of(rounds) || is_of(rounds + 1)));
        }
    }
}

#[test]
fn dumps_during_a_stress_with_kills_hold_the_total_and_every_acknowledged_commit() {
    for io in ["direct", "buffered"] {
        let scratch = Scratch::new();
        let dir = scratch.path();
        let flags =
            "--dir store --acks acks --clients 3 --pool 1M --data 6M --kill all --duration 600";
        let stress = scratch.run(STRESS, flags).arg("--io").arg(io).spawn();

        let mut acknowledged = 0;
        let dumps = scale("MILLPOND_DUMPS", 4) as usize;
        let ways = [
            "-f N.dump -Z lz4",
            "-f N.dump -Fd -j 3",
            "-Z none | cat > N.dump",
            "-f N.dump -Z gzip:1",
        ];
        for (number, way) in ways.iter().cycle().take(dumps).enumerate() {
            wait_until("more commits are acknowledged", || {
                let text = fs::read(dir.join("acks")).unwrap_or_default();
                fs::write(dir.join(format!("{number}.acks")), &text).unwrap();
                let total = serde_json::from_slice::<Vec<u64>>(&text)
                    .unwrap_or_default()
                    .iter()
                    .sum();
                total > std::mem::replace(&mut acknowledged, total)
            });
            scratch
                .shell(&format!(
                    "millpond dump store {}",
                    way.replace('N', &number.to_string())
                ))
                .succeeds();
        }
        stress.signal(Signal::SIGINT);
        stress.ends(0, &[]);

        let check =
            |number, acks| format!("'{STRESS}' --check --dir {number} --acks {acks} --json");
        for number in 0..dumps {
            scratch
                .shell(&format!("millpond restore {number}.dump {number}"))
                .succeeds();
            let verdict = scratch
                .shell(&check(number, format!("{number}.acks")))
                .succeeds();
            let verdict: Value = serde_json::from_str(&verdict).unwrap();
            assert!(
                verdict["ok"] == true && verdict["commits"].as_u64() > Some(0),
                "{verdict}"
            );
        }
        // The check can fail: the first dump lacks what was acknowledged by the end.
        assert!(
            !scratch
                .shell(&check(0, "acks".to_owned()))
                .output()
                .status
                .success()
        );
    }
}
