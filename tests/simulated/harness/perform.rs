//! Each step, on the store and on the model side by side.
//!
//! An answer that the model does not expect is a panic. An error from the disk is returned.

use std::collections::BTreeSet;
use std::ops::Range;

use millpond::__private::lab::{SimDisk, Solo, restore_onto};
use millpond::{
    Backend, Change, ErrorKind, Fork, PAGE_SIZE, PAYLOAD_SIZE, PageMut, Relation, Result, RingKind,
    Store,
};

use super::ledger::Ledger;
use super::model::{BLANK, Model, Table};
use super::racers::Committed;
use super::steps::{Edit, End, Pick, Step, Target, Touch};

pub struct Performer<'a> {
    pub store: &'a Store,
    pub backend: &'a Backend,
    pub solo: Option<&'a Solo>,
    pub ledger: &'a mut Ledger,
    pub committed: &'a Committed,
    pub refuses_fallocate: bool,
}

impl Performer<'_> {
    pub fn perform(&mut self, step: &Step) -> Result<()> {
        if self.ledger.latest().0.is_empty() {
            self.create("a")?;
        }
        match *step {
            Step::Create(name) => self.create(name),
            Step::Change {
                ref touches,
                ring,
                end,
            } => self.change([&touches[..]], ring, end),
            Step::Fill {
                target,
                ref blocks,
                ring,
                seed,
            } => self.fill(target, blocks.clone(), ring, seed),
            Step::Scan {
                target,
                stride,
                ring,
                stream,
            } => self.scan(target, stride, ring, stream),
            Step::Extend { target, by, method } => self.extend(target, by, method),
            Step::Truncate { target, pages } => self.truncate(target, pages),
            Step::Drop(index) => self.drop_relation(index),
            Step::Copy(ref pairs) => self.copy(pairs),
            Step::Build {
                name,
                ref pages,
                publish,
            } => self.build(name, pages, publish),
            Step::Rename(index, name) => self.rename(index, name),
            Step::Long { ref steps, commits } => self.long_change(steps, commits),
            Step::View => self.ledger.open_view(self.store),
            Step::Flush => self.store.flush().map(|()| self.ledger.acknowledge()),
            Step::Checkpoint => self.store.checkpoint().map(|()| self.ledger.acknowledge()),
            Step::Role(role) => self.solo.map_or(Ok(()), |solo| solo.step(role).map(drop)),
            Step::Snapshot(ref meanwhile) => self.snapshot(meanwhile),
            Step::Restart(_) => unreachable!("the run restarts the store"),
        }
    }

    fn model(&self) -> Model {
        self.ledger.latest().clone()
    }

    fn open(&self, Target(index, fork): Target) -> Result<Relation> {
        let tables = &self.ledger.latest().0;
        let name = tables.keys().nth(index % tables.len()).unwrap();
        Ok(self.store.existing_relation(name)?.fork(fork))
    }

    fn create(&mut self, name: &str) -> Result<()> {
        let mut next = self.model();
        if next.0.insert(name.to_owned(), Table::default()).is_some() {
            return refused(self.store.create_relation(name), ErrorKind::AlreadyExists);
        }
        self.ledger
            .attempt(next, || self.store.create_relation(name).map(drop))
    }

    fn change<'t>(
        &mut self,
        changes: impl IntoIterator<Item = &'t [Touch]>,
        ring: Option<RingKind>,
        end: End,
    ) -> Result<()> {
        let ring = ring.map(|kind| self.backend.ring(kind));
        for touches in changes {
            let change = ring
                .as_ref()
                .map_or_else(|| self.backend.change(), |ring| ring.change())?;
            let mut next = self.model();
            let mut held = BTreeSet::new();
            for touch in touches {
                let (relation, fork) = (self.open(touch.target)?, touch.target.1);
                let before = &self.ledger.latest().0[relation.name()];
                let Some((mut page, new)) =
                    join(&change, &relation, fork, touch.pick, before, &held)?
                else {
                    continue;
                };
                let block = page.block().number();
                let mut payload = before.page(fork, block).to_vec();
                assert!(
                    *page == *payload,
                    "{relation:?} block {block} differs from the model"
                );
                self.ledger.probes.insert((fork, block));
                if touch.edits.is_empty() && !new {
                    change.release(page)?;
                    continue;
                }
                held.insert((relation.id(), fork, block));
                edit(&mut page, &mut payload, &touch.edits)?;
                next.table(relation.name()).put(fork, block, &payload);
                if end != End::RollBack {
                    self.committed.allow(fork, block, &payload);
                }
            }
            if end == End::RollBack {
                continue;
            }
            // The LSN of a change that does nothing need not cover earlier commits.
            let changes = next != *self.ledger.latest();
            let lsn = self.ledger.attempt(next, || change.commit())?;
            if end == End::Flush {
                self.backend.flush(lsn)?;
                assert!(self.backend.durable_lsn() >= lsn);
                if changes {
                    self.ledger.acknowledge();
                }
            }
        }
        Ok(())
    }

    fn fill(
        &mut self,
        target: Target,
        blocks: Range<u32>,
        ring: Option<RingKind>,
        seed: u8,
    ) -> Result<()> {
        // At both ends of the page, so that a torn write shows.
        let edits = vec![Edit::Write(0..16, seed), Edit::Write(8000..8016, seed)];
        let touch = |block| Touch {
            target,
            pick: Pick::Old(block),
            edits: edits.clone(),
        };
        let touches: Vec<Touch> = blocks.map(touch).collect();
        self.change(touches.chunks(8), ring, End::Commit)
    }

    fn scan(
        &mut self,
        target: Target,
        stride: usize,
        ring: Option<RingKind>,
        stream: bool,
    ) -> Result<()> {
        let relation = self.open(target)?;
        let (table, fork) = (&self.ledger.latest().0[relation.name()], target.1);
        let size = table.size(fork);
        assert_eq!(relation.pages()?, size);
        refused(
            self.backend.read(relation.block(size as u32)),
            ErrorKind::PastEnd,
        )?;

        let head = size.min(100);
        let tail = head.max(size.saturating_sub(20));
        let blocks = || {
            relation
                .blocks(0..head)
                .chain(relation.blocks(tail..size))
                .step_by(stride)
        };
        let ring = ring.map(|kind| self.backend.ring(kind));
        let mut pages: Box<dyn Iterator<Item = _>> = match (&ring, stream) {
            (Some(ring), true) => Box::new(ring.stream(blocks())),
            (Some(ring), false) => Box::new(blocks().map(|block| ring.read(block))),
            (None, true) => Box::new(self.backend.stream(blocks())),
            (None, false) => Box::new(blocks().map(|block| self.backend.read(block))),
        };
        for block in blocks() {
            let page = pages.next().expect("a page for each block")?;
            assert_eq!(page.block(), block);
            assert!(
                *page == *table.page(fork, block.number()),
                "{block:?} differs from the model"
            );
        }
        assert!(pages.next().is_none());
        Ok(())
    }

    fn extend(&mut self, target: Target, by: u64, method: &str) -> Result<()> {
        let relation = self.open(target)?;
        // Asking for `fallocate` by name where there is none has a test of its own.
        let method = if self.refuses_fallocate && method == "fallocate" {
            "auto"
        } else {
            method
        };
        self.store.set("extend_method", method)?;
        let mut next = self.model();
        let table = next.table(relation.name());
        let pages = table.size(target.1) + by;
        table.extend(target.1, pages);
        self.ledger
            .attempt_durably(next, || self.store.extend(&relation, pages))
    }

    fn truncate(&mut self, target: Target, pages: u64) -> Result<()> {
        let relation = self.open(target)?;
        let mut next = self.model();
        next.table(relation.name()).truncate(target.1, pages);
        self.ledger
            .attempt_durably(next, || self.store.truncate(&relation, pages))
    }

    fn drop_relation(&mut self, index: usize) -> Result<()> {
        let relation = self.open(Target(index, Fork::Main))?;
        let mut next = self.model();
        next.0.remove(relation.name());
        self.ledger
            .attempt_durably(next, || self.store.drop_relation(&relation))?;
        refused(self.backend.read(relation.block(0)), ErrorKind::StaleHandle)?;
        refused(
            self.store.existing_relation(relation.name()),
            ErrorKind::NotFound,
        )
    }

    fn rename(&mut self, index: usize, name: &str) -> Result<()> {
        let (relation, mut next) = (self.open(Target(index, Fork::Main))?, self.model());
        let table = next.0.remove(relation.name()).unwrap();
        let old = next
            .0
            .insert(name.to_owned(), table)
            .map(|_| self.store.existing_relation(name));
        let rename = || match old {
            Some(old) => self.store.replace(&old?, &relation),
            None => self.store.rename(&relation, name),
        };
        self.ledger.attempt_durably(next, rename).map(drop)
    }

    fn copy(&mut self, pairs: &[(usize, &str)]) -> Result<()> {
        let sources = pairs
            .iter()
            .map(|&(index, _)| self.open(Target(index, Fork::Main)));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let pairs: Vec<_> = sources
            .iter()
            .zip(pairs.iter().map(|&(_, name)| name))
            .collect();
        let mut next = self.model();
        for (source, name) in &pairs {
            let table = next.0[source.name()].clone();
            if next.0.insert((*name).to_owned(), table).is_some() {
                return refused(self.store.copy_set(&pairs), ErrorKind::AlreadyExists);
            }
        }
        self.ledger
            .attempt_durably(next, || self.store.copy_set(&pairs).map(drop))
    }

    fn build(&mut self, name: &str, pages: &[(Fork, u32, u8)], publish: bool) -> Result<()> {
        let mut next = self.model();
        if next.0.insert(name.to_owned(), Table::default()).is_some() {
            let published = self.store.build(name).and_then(|builder| builder.publish());
            return refused(published, ErrorKind::AlreadyExists);
        }
        let mut builder = self.store.build(name)?;
        for &(fork, block, seed) in pages {
            let mut payload = pattern(PAYLOAD_SIZE - usize::from(seed), seed);
            builder.write_to(fork, block, &payload)?;
            payload.resize(PAYLOAD_SIZE, 0);
            next.table(name).put(fork, block, &payload);
            self.ledger.probes.insert((fork, block));
            self.committed.allow(fork, block, &payload);
        }
        if publish {
            self.ledger.attempt_durably(next, || builder.publish())?;
        }
        Ok(())
    }

    /// Spreads the steps among the reads, so that the copy is of no one moment.
    fn snapshot(&mut self, meanwhile: &[Step]) -> Result<()> {
        let disk = SimDisk::new(self.ledger.rng.u64(..));
        disk.keep_moments(4);
        let restore = restore_onto(&disk)?;
        let mut snapshot = self.store.snapshot()?;
        let mut meanwhile = meanwhile.iter();
        let mut at_last_batch = self.model();
        while let Some(relations) = snapshot.next_relations()? {
            at_last_batch = self.model();
            for (relation, fork) in relations
                .iter()
                .flat_map(|r| Fork::ALL.map(|fork| (r, fork)))
            {
                let extents = snapshot.extents(relation.id, fork)?;
                meanwhile.next().map_or(Ok(()), |step| self.perform(step))?;
                for extent in extents {
                    let mut pages = vec![0; (extent.end - extent.start) as usize * PAGE_SIZE];
                    snapshot.read(relation.id, fork, extent.start, &mut pages)?;
                    restore.write_pages(relation.id, fork, extent.start, &pages)?;
                }
            }
        }
        // Its last look for relations flushed the WAL. Its log ends there or, if the last batch
        // has not changed, at the look before.
        self.ledger.acknowledge();
        let manifest = snapshot.manifest().to_vec();
        let log = snapshot.finish()?;
        let mut bytes = vec![0; log.len() as usize];
        log.read_at(0, &mut bytes)?;
        restore.write_log(0, &bytes)?;
        restore.finish(&manifest, log.len(), None)?;

        self.ledger
            .check_restore(&disk, &[at_last_batch, self.model()]);
        Ok(())
    }
}

/// Locks a page, and says whether it is new. Gives nothing if the change holds it already.
fn join<'c>(
    change: &'c Change<'_>,
    relation: &Relation,
    fork: Fork,
    pick: Pick,
    before: &Table,
    held: &BTreeSet<(u64, Fork, u32)>,
) -> Result<Option<(PageMut<'c>, bool)>> {
    let is_held = |number| held.contains(&(relation.id(), fork, number));
    let (Pick::Old(number) | Pick::New(number)) = pick else {
        let page = change.next_page(relation)?;
        let number = page.block().number();
        assert!(
            u64::from(number) >= before.size(fork) && !is_held(number),
            "{number} is not next"
        );
        return Ok(Some((page, true)));
    };
    let block = relation.block(number);
    let exists = u64::from(number) < before.size(fork);
    let new = match pick {
        _ if is_held(number) => {
            return refused(change.new_page(block), ErrorKind::OwnPage).map(|()| None);
        }
        Pick::Old(_) if !exists => {
            refused(change.page(block), ErrorKind::PastEnd).map(|()| true)?
        }
        Pick::New(_) if before.page(fork, number) != BLANK => {
            refused(change.new_page(block), ErrorKind::BlockInUse).map(|()| false)?
        }
        _ => matches!(pick, Pick::New(_)),
    };
    let page = if new {
        change.new_page(block)?
    } else {
        change.page(block)?
    };
    Ok(Some((page, new)))
}

/// Makes the same edits to a page and to its model, and leaves neither blank.
fn edit(page: &mut PageMut<'_>, payload: &mut [u8], edits: &[Edit]) -> Result<()> {
    for edit in edits {
        match edit.clone() {
            Edit::Write(bytes, seed) => {
                payload[bytes.clone()].copy_from_slice(&pattern(bytes.len(), seed));
                page.write(bytes.start, &payload[bytes])?;
            }
            Edit::BytesMut(bytes, seed) => {
                // Not idempotent, so that applying it twice, or to the wrong version, shows.
                let turn = |byte: &mut u8| *byte = byte.wrapping_add(seed);
                payload[bytes.clone()].iter_mut().for_each(turn);
                page.bytes_mut(bytes)?.iter_mut().for_each(turn);
            }
            Edit::CopyWithin(from, to) => {
                payload.copy_within(from.clone(), to);
                page.copy_within(from, to)?;
            }
        }
    }
    if payload == BLANK {
        payload[0] = 1;
        page.write(0, &[1])?;
    }
    assert!(**page == *payload, "{edits:?} did not do as the model did");
    Ok(())
}

/// Bytes that are never zero and differ from their neighbours.
pub fn pattern(len: usize, seed: u8) -> Vec<u8> {
    (0..len)
        .map(|index| ((index + usize::from(seed)) % 251 + 1) as u8)
        .collect()
}

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind) -> Result<()> {
    match result {
        Ok(_) => panic!("it succeeded, where the model says {kind:?}"),
        Err(error) if error.kind() == kind => Ok(()),
        Err(error) => Err(error),
    }
}
