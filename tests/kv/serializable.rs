//! Histories from eight processes, some of them killed, as judged by `adya`.
//! `MILLPOND_KV_TRANSACTIONS` makes them longer.

use std::time::Duration;

use adya::{History, Opts, Report, Valid, Workload};
use fastrand::Rng;
use millpond::Store;
use millpond::kv::{Durability, Map, Source, Transaction};
use nix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::Pond;
use crate::common::{Client, Me, scale};

const PROCESSES: usize = 8;
/// How many lists are in use at once. Their keys move on with time, which keeps them short.
const HOT_KEYS: u64 = 12;
const KEY_LIFE: Duration = Duration::from_millis(2);

fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

/// Reads a list by its key, or as a range of just that key.
fn read(map: &Map, source: impl Source, key: u64, as_range: bool) -> millpond::Result<Vec<u64>> {
    let bytes = match as_range {
        true => map
            .prefix(source, key.to_be_bytes())
            .next()
            .transpose()?
            .map(|entry| entry.1),
        false => map.get(source, key.to_be_bytes())?,
    };
    Ok(bytes
        .unwrap_or_default()
        .chunks(8)
        .map(bytemuck::pod_read_unaligned)
        .collect())
}

fn client(me: &Me) {
    let (process, validates): (u64, bool) = (me.arg(0), me.arg(1));
    let store = Store::open(me.dir()).unwrap();
    let maps = ["even", "odd"].map(|name| Map::open(&store, name).unwrap());
    let (mut rng, mut element) = (Rng::with_seed(process), process << 32);
    let tell = |kind: &str, value: &[Value]| {
        let event = json!({ "type": kind, "process": process, "value": value });
        me.say(format_args!("{:020} {event}", now().as_nanos()));
    };
    loop {
        let first = (now().as_nanos() / KEY_LIFE.as_nanos()) as u64;
        let mut operation = || {
            let key = first + rng.u64(..HOT_KEYS);
            element += 1;
            if rng.bool() {
                json!(["append", key, element])
            } else {
                json!(["r", key, null])
            }
        };
        let operations = Vec::from_iter((0..=first % 5).map(|_| operation()));
        let (as_range, choice) = (rng.bool(), rng.u16(..1000));
        let body = |tx: &Transaction| -> millpond::Result<_> {
            if choice % 2 == 0 {
                tx.set_durability(Durability::Deferred);
            }
            // A transaction cannot validate what it reads through a view of its own.
            let unvalidated = (!validates).then(|| store.view()).transpose()?;
            let (mut done, mut written) = (operations.clone(), Vec::new());
            for (index, operation) in done.iter_mut().enumerate() {
                let key = operation[1].as_u64().unwrap();
                let map = &maps[key as usize % 2];
                let mut list = match &unvalidated {
                    Some(view) if !written.contains(&key) => read(map, view, key, as_range)?,
                    _ => read(map, tx, key, as_range)?,
                };
                match operation[2].as_u64() {
                    None => operation[2] = list.into(),
                    Some(element) => {
                        list.push(element);
                        written.push(key);
                        map.put(tx, key.to_be_bytes(), bytemuck::cast_slice(&list))?;
                    }
                }
                match (choice, index) {
                    // This makes it go on in a long change.
                    (0..5, 0) => Map::open(tx, "scratch")?.clear(tx)?,
                    (5..300, _) => std::thread::yield_now(),
                    _ => {}
                }
            }
            Ok(done)
        };
        tell("invoke", &operations);
        let done = if choice % 3 == 0 {
            store
                .begin()
                .and_then(|tx| body(&tx).and_then(|done| tx.commit().map(|()| done)))
        } else {
            store.transaction(body)
        };
        match done {
            Ok(done) => tell("ok", &done),
            Err(error) if error.kind() == millpond::ErrorKind::Conflict => {
                tell("fail", &operations)
            }
            Err(error) => panic!("{error}"),
        }
    }
}

/// Runs until `wanted` transactions have committed, and kills a client every so often.
fn judge(wanted: u64, validates: bool) -> Report {
    let pond = Pond::new();
    let mut numbers = 0..;
    let mut start = || {
        let launch = Client::launch(pond.scratch.store(), client);
        launch.arg(numbers.next().unwrap()).arg(validates).start()
    };
    let mut clients = Vec::from_iter((0..PROCESSES).map(|_| start()));
    let (mut events, mut committed, mut kills) = (Vec::new(), 0, 0);
    while !clients.is_empty() {
        let mut victim = clients.remove(0);
        let mut said = Vec::from_iter((0..wanted / 100).map(|_| victim.hear()));
        // Somewhere in its next transactions.
        std::thread::sleep(Duration::from_micros(fastrand::u64(..500)));
        assert!(victim.ended().is_none(), "a client failed");
        victim.kill();
        said.extend(std::iter::from_fn(|| victim.try_hear()));
        let unfinished = said.last().filter(|last| last.contains("invoke"));
        let unknown = unfinished.map(|last| {
            format!(
                "{:020}{}",
                now().as_nanos(),
                last[20..].replace("invoke", "info")
            )
        });
        committed += said.iter().filter(|event| event.contains("\"ok\"")).count() as u64;
        events.extend(said.into_iter().chain(unknown));
        kills += 1;
        clients.extend((committed < wanted).then(&mut start));
    }
    events.sort();
    let lines = Vec::from_iter(events.iter().map(|event| &event[21..]));
    let report = adya::check(
        &History::parse(&lines.join("\n")).unwrap(),
        Workload::ListAppend,
        &Opts::default(),
    );
    println!(
        "{committed} commits, {kills} kills: {:?} {:?}",
        report.valid, report.anomaly_types
    );
    report
}

#[test]
fn transactions_from_many_processes_are_strictly_serializable() {
    assert_eq!(Opts::default().models, ["strict-serializable"]);
    let report = judge(scale("MILLPOND_KV_TRANSACTIONS", 10_000), true);
    assert_eq!(
        report.valid,
        Valid::True,
        "{:?}",
        report
            .anomalies
            .values()
            .next()
            .map(|found| &found[0].explanation)
    );
}

#[test]
fn without_validation_they_are_not() {
    assert_eq!(judge(2000, false).valid, Valid::False);
}
