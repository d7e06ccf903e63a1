//! The key-value workload: clients fill and empty runs of keys, and move amounts between accounts.
//!
//! ```text
//! kv.items    ACCOUNT                      a balance; never deleted, so every scan must meet it
//!             ACCOUNT/CLIENT/note          set and deleted by single writes
//!             ACCOUNT/CLIENT/INDEX...      a run of items, replaced as a whole by one commit
//! kv.clients  CLIENT                       the number of its last commit
//! kv.counters INDEX                        a count, which one large transaction raises in all keys
//! ```
//!
//! Runs span several leaves and hold values of every size, so there are splits, merges and
//! half-written large values to kill. Clients also compact the items, and audit everything through
//! views. A commit is a batch or a transaction. It follows from the seed, the client and its number,
//! so the last numbers alone decide what the whole map must hold.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use millpond::kv::{Batch, Durability, Loader, Map, Source, Transaction};
use millpond::{Backend, ErrorKind, Store};

use super::workload::{Client, Findings, Plan, Workload};

const ITEMS: &str = "kv.items";
const CLIENTS: &str = "kv.clients";
const COUNTERS: &str = "kv.counters";
/// More than a transaction keeps to itself.
const COUNTER_KEYS: u32 = 4500;
const OPENING_BALANCE: i64 = 1000;
const RUN_KEYS: usize = 12;
/// About what eight clients keep under one account.
const ACCOUNT_BYTES: u64 = 48 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Kv {
    seed: u64,
    accounts: u32,
}

/// A value that can be made again, and so checked, from its first bytes.
#[derive(Clone, Copy, PartialEq)]
struct Filler {
    seed: u64,
    len: usize,
}

impl Filler {
    fn choose(rng: &mut Rng) -> Filler {
        let len = match rng.u16(..1000) {
            0..2 => rng.usize(130_000..400_000),
            2..20 => rng.usize(3000..30_000),
            20..300 => rng.usize(300..3000),
            _ => rng.usize(16..300),
        };
        Filler {
            seed: rng.u64(..),
            len,
        }
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = [self.seed.to_le_bytes(), (self.len as u64).to_le_bytes()].concat();
        bytes.resize(self.len, 0);
        Rng::with_seed(self.seed).fill(&mut bytes[16..]);
        bytes
    }

    /// `None` if the value is torn or mixed with another.
    fn of(value: &[u8]) -> Option<Filler> {
        let filler = Filler {
            seed: u64::from_le_bytes(*value.first_chunk()?),
            len: value.len(),
        };
        (filler.len >= 16 && filler.bytes() == value).then_some(filler)
    }
}

type Write = (Vec<u8>, Option<Filler>);

struct Commit {
    /// Written alone, just before the batch.
    note: Write,
    run: Vec<Write>,
    /// Two different accounts, and what each gains.
    transfer: [(u32, i64); 2],
    method: Method,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Batch,
    Transaction,
    /// A transaction that also raises every counter.
    Large(Rewrite),
}

#[derive(Clone, Copy, PartialEq)]
enum Rewrite {
    InPlace,
    AfterClearing,
    /// In a new map, which takes the old one's name.
    AsReplacement,
}

/// The count that all the counters have.
fn count_in(counters: &Map, source: impl Source) -> Result<i64> {
    let counts = counters.iter(source).map(|entry| number_in(&entry?.1));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    ensure!(
        counts.len() == COUNTER_KEYS as usize && counts.iter().all(|&count| count == counts[0]),
        "a large transaction has been applied in part"
    );
    Ok(counts[0])
}

fn raise_counters(tx: &Transaction, rewrite: Rewrite) -> Result<()> {
    let old = Map::open_existing(tx, COUNTERS)?;
    let count = count_in(&old, tx)? + 1;
    let new = match rewrite {
        Rewrite::InPlace => old.clone(),
        Rewrite::AfterClearing => old.clear(tx).map(|()| old.clone())?,
        Rewrite::AsReplacement => Map::open(tx, "kv.new counters")?,
    };
    // Long keys make it too large for one record.
    for index in 0..COUNTER_KEYS {
        new.put(tx, counter_key(index), count.to_le_bytes())?;
    }
    if rewrite == Rewrite::AsReplacement {
        old.remove(tx)?;
        new.rename(tx, COUNTERS)?;
    }
    Ok(())
}

fn counter_key(index: u32) -> String {
    format!("{index:05}{:200}", "")
}

fn account_key(account: u32) -> Vec<u8> {
    format!("{account:010}").into_bytes()
}

fn account_of(key: &[u8]) -> Option<u32> {
    str::from_utf8(key).ok()?.parse().ok()
}

fn number_in(value: &[u8]) -> Result<i64> {
    Ok(i64::from_le_bytes(
        value.try_into().context("a number is not 8 bytes long")?,
    ))
}

impl Kv {
    pub fn new(plan: Plan) -> Kv {
        Kv {
            seed: plan.seed,
            accounts: (plan.data_bytes / ACCOUNT_BYTES).clamp(8, 1 << 30) as u32,
        }
    }

    fn commit(&self, client: usize, number: u64) -> Commit {
        let rng = &mut Rng::with_seed(self.seed ^ (client as u64) << 48 ^ number).fork();
        let home = rng.u32(..self.accounts);
        let key = |tail: String| format!("{home:010}/{client}/{tail}").into_bytes();
        let note = (key("note".into()), rng.bool().then(|| Filler::choose(rng)));

        // Long keys that differ late make long bounds, and so a tall tree.
        let padding = if home.is_multiple_of(2) { 900 } else { 2 };
        let kept = if rng.bool() {
            0
        } else {
            rng.usize(..=RUN_KEYS)
        };
        let run = (0..if rng.bool() { RUN_KEYS } else { 0 })
            .map(|index| {
                (
                    key(format!("{index:0padding$}")),
                    (index < kept).then(|| Filler::choose(rng)),
                )
            })
            .collect();

        // One account is hot, so that conditions often fail.
        let payer = if rng.u8(..4) == 0 {
            0
        } else {
            rng.u32(..self.accounts)
        };
        let (payee, amount) = (
            (payer + rng.u32(1..self.accounts)) % self.accounts,
            rng.i64(1..100),
        );
        Commit {
            note,
            run,
            transfer: [(payer, -amount), (payee, amount)],
            method: match rng.u8(..200) {
                0 | 1 => Method::Large(Rewrite::InPlace),
                2 => Method::Large(Rewrite::AfterClearing),
                3 => Method::Large(Rewrite::AsReplacement),
                4..120 => Method::Transaction,
                _ => Method::Batch,
            },
        }
    }

    /// Compares every entry with what the clients' `last` commits leave.
    fn compare(
        &self,
        backend: &Backend,
        items: &Map,
        last: &BTreeMap<usize, u64>,
    ) -> Result<Vec<String>> {
        let mut balances = vec![OPENING_BALANCE; self.accounts as usize];
        let (mut expected, mut large) = (BTreeMap::new(), 0);
        for (&client, &last) in last {
            for Commit {
                note,
                run,
                transfer,
                method,
            } in (1..=last).map(|number| self.commit(client, number))
            {
                large += i64::from(matches!(method, Method::Large(_)));
                expected.extend(run.into_iter().chain([note]));
                transfer
                    .iter()
                    .for_each(|&(account, gain)| balances[account as usize] += gain);
            }
            // A kill may have fallen between the next commit's note and its batch.
            let (key, early) = self.commit(client, last + 1).note;
            if items.get(backend, &key)? == early.map(Filler::bytes) {
                expected.insert(key, early);
            }
        }
        expected.retain(|_, filler| filler.is_some());

        let (mut wrong, mut accounts) = (BTreeSet::new(), 0);
        for entry in items.iter(backend) {
            let (key, value) = entry?;
            let right = match account_of(&key) {
                Some(account) => {
                    accounts += 1;
                    balances.get(account as usize) == Some(&number_in(&value)?)
                }
                None => expected.remove(&key) == Some(Filler::of(&value)),
            };
            wrong.extend((!right).then_some(key));
        }
        wrong.extend(expected.into_keys());

        let mut problems = Vec::new();
        match count_in(&Map::open_existing(backend, COUNTERS)?, backend) {
            Ok(count) if count == large => {}
            Ok(count) => problems.push(format!(
                "{count} large transactions show instead of {large}"
            )),
            Err(error) => problems.push(error.to_string()),
        }
        if accounts != self.accounts {
            problems.push(format!(
                "there are {accounts} accounts instead of {}",
                self.accounts
            ));
        }
        if let Some(first) = wrong.first() {
            let (count, first) = (wrong.len(), String::from_utf8_lossy(first));
            problems.push(format!(
                "{count} keys disagree with the commits, the first {first:.40}"
            ));
        }
        Ok(problems)
    }
}

impl Workload for Kv {
    fn set_up(&self, store: &Store) -> Result<()> {
        for name in [ITEMS, CLIENTS, COUNTERS] {
            match store.existing_relation(name) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                leftover => store.drop_relation(&leftover?)?,
            }
        }
        let mut items = Loader::new(store, ITEMS)?;
        for account in 0..self.accounts {
            items.push(account_key(account), OPENING_BALANCE.to_le_bytes())?;
        }
        items.finish()?;
        let mut counters = Loader::new(store, COUNTERS)?;
        for index in 0..COUNTER_KEYS {
            counters.push(counter_key(index), 0i64.to_le_bytes())?;
        }
        counters.finish()?;
        Loader::new(store, CLIENTS)?.finish()?;
        Ok(())
    }

    fn client(&self, store: &Store, number: usize) -> Result<Box<dyn Client>> {
        let backend = store.backend()?;
        let items = Map::open_existing(&backend, ITEMS)?.with_durability(Durability::Deferred);
        let clients = Map::open_existing(&backend, CLIENTS)?;
        // Known to the check before its first note is written.
        clients.compare_and_swap(
            &backend,
            number.to_string(),
            None,
            Some(&0i64.to_le_bytes()),
        )?;
        Ok(Box::new(Worker {
            kv: *self,
            number,
            backend,
            items,
            clients,
            rng: Rng::new(),
            was_bulk: false,
        }))
    }

    fn check(&self, store: &Store, acknowledged: &[u64]) -> Result<Findings> {
        let backend = store.backend()?;
        let items = Map::open_existing(&backend, ITEMS)?;
        let clients = Map::open_existing(&backend, CLIENTS)?;
        let mut findings = Findings::default();
        for map in [&items, &clients, &Map::open_existing(&backend, COUNTERS)?] {
            findings
                .problems
                .extend(map.check(&backend)?.damage.iter().map(ToString::to_string));
        }
        let mut last = BTreeMap::new();
        for entry in clients.iter(&backend) {
            let (key, value) = entry?;
            last.insert(
                str::from_utf8(&key)?.parse()?,
                u64::try_from(number_in(&value)?)?,
            );
        }
        for (client, acknowledged) in acknowledged.iter().enumerate() {
            let lost = acknowledged.saturating_sub(last.get(&client).copied().unwrap_or(0));
            if lost > 0 {
                findings.lost = findings.lost.saturating_add(lost);
                findings
                    .problems
                    .push(format!("client {client} lost {lost} acknowledged commits"));
            }
        }
        findings
            .problems
            .extend(self.compare(&backend, &items, &last)?);
        Ok(findings)
    }
}

struct Worker {
    kv: Kv,
    number: usize,
    backend: Backend,
    items: Map,
    clients: Map,
    /// Chooses what to do. What a commit holds is never its choice.
    rng: Rng,
    was_bulk: bool,
}

impl Client for Worker {
    fn step(&mut self) -> Result<Option<u64>> {
        let choice = self.rng.u16(..1000);
        self.was_bulk |= choice < 10;
        match choice {
            0 => self.items.compact(&self.backend)?,
            1..10 => self.audit()?,
            10..130 => self.scan()?,
            _ => return self.commit(),
        }
        Ok(None)
    }

    fn take_was_bulk(&mut self) -> bool {
        std::mem::take(&mut self.was_bulk)
    }
}

impl Worker {
    /// Fails if a view shows part of a commit.
    fn audit(&self) -> Result<()> {
        let view = self.backend.view()?;
        let keys = Vec::from_iter((0..self.kv.accounts).map(account_key));
        let balances = self.items.get_many(&view, &keys)?.into_iter().flatten();
        let total = balances
            .map(|balance| number_in(&balance))
            .sum::<Result<i64>>()?;
        ensure!(
            total == OPENING_BALANCE * i64::from(self.kv.accounts),
            "the balances in a view add up to {total}"
        );
        count_in(&Map::open_existing(&view, COUNTERS)?, &view).map(drop)
    }

    /// Fails if a scan misses an account or meets a torn value, while clients die all around.
    fn scan(&mut self) -> Result<()> {
        let first = self.rng.u32(..self.kv.accounts - 2);
        let scan = self
            .items
            .range(&self.backend, account_key(first)..=account_key(first + 2));
        let backwards = self.rng.bool();
        let mut entries = match backwards {
            true => scan.rev().collect::<Result<Vec<_>, _>>()?,
            false => scan.collect::<Result<_, _>>()?,
        };
        if backwards {
            entries.reverse();
        }
        ensure!(
            entries.is_sorted_by(|a, b| a.0 < b.0),
            "a scan from account {first} is out of order"
        );
        let accounts = entries.iter().filter_map(|(key, _)| account_of(key));
        ensure!(
            accounts.eq(first..=first + 2),
            "a scan from account {first} missed an account"
        );
        let whole = |(key, value): &(Vec<u8>, Vec<u8>)| {
            account_of(key).is_some() || Filler::of(value).is_some()
        };
        ensure!(
            entries.iter().all(whole),
            "a scan from account {first} met a torn value"
        );
        Ok(())
    }

    fn commit(&self) -> Result<Option<u64>> {
        let Worker {
            backend,
            items,
            clients,
            ..
        } = self;
        let me = self.number.to_string();
        let last = clients
            .get(backend, &me)?
            .context("this client's number has vanished")?;
        let number = number_in(&last)?.cast_unsigned() + 1;
        let Commit {
            note: (key, note),
            run,
            transfer,
            method,
        } = self.kv.commit(self.number, number);

        match note.map(Filler::bytes) {
            note if number.is_multiple_of(3) => {
                let old = items.get(backend, &key)?;
                let swapped =
                    items.compare_and_swap(backend, &key, old.as_deref(), note.as_deref())?;
                ensure!(swapped, "a note changed that nobody else writes");
            }
            Some(note) => items.put(backend, &key, note)?,
            None => drop(items.delete(backend, &key)?),
        }

        // Some commits stay unflushed, so that the log is often ahead of the disk.
        let durable = fastrand::bool();
        let durability = if durable {
            Durability::Immediate
        } else {
            Durability::Deferred
        };
        let mut batch = Batch::new().with_durability(durability);
        batch
            .expect(clients, &me, last)
            .put(clients, &me, number.to_le_bytes());
        for (key, filler) in run {
            match filler {
                Some(filler) => batch.put(items, key, filler.bytes()),
                None => batch.delete(items, key),
            };
        }
        let gained = |balance: Option<Vec<u8>>, gain: i64| -> Result<_> {
            Ok((number_in(&balance.context("an account has vanished")?)? + gain).to_le_bytes())
        };
        let transfer = transfer.map(|(account, gain)| (account_key(account), gain));
        if method == Method::Batch {
            for (key, gain) in transfer {
                let old = items.get(backend, &key)?;
                batch.put(items, &key, gained(old.clone(), gain)?);
                batch.expect(items, &key, old.unwrap_or_default());
            }
            return Ok((batch.commit(backend)? && durable).then_some(number));
        }
        backend.transaction(|tx| {
            tx.set_durability(durability);
            if !batch.commit(tx)? {
                return Ok(None);
            }
            for (key, gain) in &transfer {
                items.put(tx, key, gained(items.get(tx, key)?, *gain)?)?;
            }
            if let Method::Large(rewrite) = method {
                raise_counters(tx, rewrite)?;
            }
            Ok(durable.then_some(number))
        })
    }
}
