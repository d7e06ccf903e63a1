//! Several processes work on pairs of keys, one in each of two maps, while the leaves around those
//! keys split and merge. Each pair's history must be linearizable.

use std::time::Duration;

use fastrand::Rng;
use millpond::kv::{Batch, Durability, Map};
use millpond::{Backend, Store};
use nix::time::{ClockId, clock_gettime};

use crate::common::{Client, Me, scale};
use crate::history::{Event, is_linearizable};
use crate::{Pond, deferred, key, noise};

const PROCESSES: u64 = 4;
const PAIRS: usize = 3;

fn now() -> u64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_nanos() as u64
}

/// The value that a number stands for. Some fit in a cell, and a few need several changes.
fn value(number: u64) -> Option<Vec<u8>> {
    let len = if number.is_multiple_of(97) {
        140_000
    } else {
        Rng::with_seed(number).usize(..4000)
    };
    (number != 0).then(|| [&number.to_le_bytes()[..], &noise(number, len)].concat())
}

fn number(found: Option<Vec<u8>>) -> u64 {
    let number = found
        .as_ref()
        .map_or(0, |bytes| u64::from_le_bytes(*bytes.first_chunk().unwrap()));
    assert!(found == value(number), "a torn value");
    number
}

struct Actor {
    backend: Backend,
    maps: [Map; 2],
    rng: Rng,
    last_written: u64,
    /// Answers gets from memory, as a faulty cache would.
    cheats: bool,
}

impl Actor {
    fn fresh(&mut self) -> u64 {
        self.last_written += 1;
        if self.rng.u8(..8) == 0 {
            0
        } else {
            self.last_written
        }
    }

    /// One operation. `known` is what this process last saw or wrote in the pair.
    fn act(&mut self, key: &[u8], known: [u64; 2]) -> Event {
        let (side, new) = (self.rng.usize(..2), [self.fresh(), self.fresh()]);
        let (backend, map) = (&self.backend, &self.maps[side]);
        let (old_value, new_value) = (value(known[side]), value(new[side]));
        let mut event = Event {
            called: now(),
            ..Event::default()
        };
        match self.rng.u8(..6) {
            0 | 1 if self.cheats => event.saw[side] = Some(known[side]),
            0 | 1 => event.saw[side] = Some(number(map.get(backend, key).unwrap())),
            2 => {
                match new_value {
                    Some(value) => map.put(backend, key, value).unwrap(),
                    None => {
                        (event.saw[side], event.denied) =
                            (Some(0), map.delete(backend, key).unwrap())
                    }
                }
                event.wrote[side] = Some(new[side]);
            }
            3 => {
                let swapped = map
                    .compare_and_swap(backend, key, old_value.as_deref(), new_value.as_deref())
                    .unwrap();
                (event.saw[side], event.denied) = (Some(known[side]), !swapped);
                event.wrote[side] = swapped.then_some(new[side]);
            }
            kind => {
                let mut batch = Batch::new().with_durability(Durability::Deferred);
                for side in [side, 1 - side] {
                    let map = &self.maps[side];
                    match value(new[side]) {
                        Some(value) => batch.put(map, key, value),
                        None => batch.delete(map, key),
                    };
                    if kind == 5 {
                        event.saw[side] = Some(known[side]);
                        match value(known[side]) {
                            Some(value) => batch.expect(map, key, value),
                            None => batch.expect_absent(map, key),
                        };
                    }
                }
                event.denied = !batch.commit(backend).unwrap();
                event.wrote = new.map(|new| (!event.denied).then_some(new));
            }
        }
        Event {
            returned: now(),
            ..event
        }
    }

    fn churn(&mut self) {
        let (map, key) = (
            &self.maps[self.rng.usize(..2)],
            key(self.rng.usize(..PAIRS * 10) * 2 + 1, 900),
        );
        match self.rng.bool() {
            true => map.put(&self.backend, key, [0; 2000]).unwrap(),
            false => drop(map.delete(&self.backend, key).unwrap()),
        }
    }
}

fn client(me: &Me) {
    let backend = Store::open(me.dir()).unwrap().backend().unwrap();
    let (id, operations): (u64, u64) = (me.arg(0), me.arg(1));
    let maps = ["left", "right"].map(|name| deferred(&backend, name));
    let mut actor = Actor {
        backend,
        maps,
        rng: Rng::with_seed(id),
        last_written: id << 32,
        cheats: me.arg(2),
    };
    let (mut known, mut lines) = ([[0; 2]; PAIRS], Vec::new());
    me.say("ready");
    me.hear();
    for _ in 0..operations {
        let pair = actor.rng.usize(..PAIRS);
        let event = actor.act(&key(pair * 20, 900), known[pair]);
        for (side, known) in known[pair].iter_mut().enumerate() {
            *known = event.wrote[side].or(event.saw[side]).unwrap_or(*known);
        }
        lines.push(format!("{pair}:{}", event.to_line()));
        actor.churn();
    }
    me.say(lines.join("\n"));
}

/// For each pair, each process's events.
fn record(operations: u64, cheats: bool) -> Vec<Vec<Vec<Event>>> {
    let pond = Pond::new();
    let start = |id| {
        Client::launch(pond.scratch.store(), client)
            .arg(id)
            .arg(operations)
            .arg(cheats)
            .start()
    };
    let mut clients: Vec<_> = (1..=PROCESSES).map(start).collect();
    clients.iter().for_each(|client| client.expect("ready"));
    clients.iter_mut().for_each(|client| client.tell("go"));
    let mut histories = vec![vec![Vec::new(); clients.len()]; PAIRS];
    for (process, client) in clients.iter_mut().enumerate() {
        while let Some(line) = client.try_hear() {
            let (pair, event) = line.split_once(':').unwrap();
            histories[pair.parse::<usize>().unwrap()][process].push(Event::from_line(event));
        }
        client.finish();
    }
    for name in ["left", "right"] {
        pond.check(&pond.map(name));
    }
    histories
}

#[test]
fn histories_of_several_processes_are_linearizable() {
    for (pair, history) in record(scale("MILLPOND_KV_CASES", 24) * 150, false)
        .iter()
        .enumerate()
    {
        let overlap = |a: &Event, b: &Event| a.called < b.returned && b.called < a.returned;
        let overlaps = history[0]
            .iter()
            .any(|a| history[1..].iter().flatten().any(|b| overlap(a, b)));
        assert!(overlaps, "the processes never met at pair {pair}");
        assert!(is_linearizable(history), "pair {pair}");
    }
}

#[test]
fn processes_that_answer_gets_from_a_cache_are_caught() {
    assert!(
        !record(300, true)
            .iter()
            .all(|history| is_linearizable(history))
    );
}
