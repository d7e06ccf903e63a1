//! Applying an archive's log to a store, through ordinary changes.
//!
//! On a follower, readers must see only states that the primary had. A few whole records are one
//! short change. Anything else opens a long change, which lasts until the store is whole again.

mod batch;
mod catalog;

use std::ops::Range;

use shmem_layout::crash_point;

use self::batch::Suspects;
use super::format::{Base, Entry, LogObject, Step};
use super::objects::{Objects, Row};
use super::position::{Position, Relations, read_relations};
use crate::files::ForkId;
use crate::wal::record::{PageChange, Record};
use crate::{Backend, Change, Error, ErrorKind, Fork, LongChange, Relation, Result, Store};

/// The most pages in a short change, which keeps them from readers meanwhile.
const BATCH_PAGES_MAX: u64 = 32;
/// A long change costs a few syncs, so it stays open for this many entries in case another needs one.
/// It should not stay longer, since all that it creates and drops counts against `max_relations`.
const LINGER_ENTRIES: usize = 64;
/// The pages of this many entries are read ahead together.
const READ_AHEAD_ENTRIES: usize = 256;

pub(super) struct Applier<'a> {
    objects: &'a Objects,
    long: Option<LongChange>,
    backend: Backend,
    /// Where a follower keeps its position. A restore has no readers, and is not resumed.
    hidden: Option<Relation>,
    relations: Relations,
    pub position: Position,
    /// The LSN of the last state that was committed.
    pub committed_lsn: u64,
    /// Entries up to the start are in the base, and no state before the end is whole.
    base_lsns: Range<u64>,
    suspects: Suspects,
    batch_pages: usize,
}

fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, what)
}

impl<'a> Applier<'a> {
    /// Goes on with a follower from its last commit.
    pub fn resume(store: &Store, objects: &'a Objects, hidden: &Relation) -> Result<Self> {
        // This waits until a dead process's last change has been finished or taken back.
        let long = store.long_change(&[hidden])?;
        let (position, relations) = (
            Position::read(&long, hidden)?,
            read_relations(&long, hidden)?,
        );
        drop(long);
        Self::new(store, objects, Some(hidden.clone()), relations, position)
    }

    /// Starts on a store that is being restored, and has the pages of `base`.
    pub fn after_base(store: &Store, objects: &'a Objects, base: &Base) -> Result<Self> {
        let relations = store
            .relations()?
            .into_iter()
            .map(|it| (it.id(), it))
            .collect();
        let mut applier = Self::new(store, objects, None, relations, Position::default())?;
        applier.start_after(base);
        Ok(applier)
    }

    fn new(
        store: &Store,
        objects: &'a Objects,
        hidden: Option<Relation>,
        relations: Relations,
        position: Position,
    ) -> Result<Self> {
        Ok(Self {
            objects,
            long: None,
            backend: store.backend()?,
            hidden,
            relations,
            position,
            committed_lsn: position.lsn,
            base_lsns: 0..0,
            suspects: Suspects::new(),
            batch_pages: (store.stats().pool_pages / 16).clamp(1, BATCH_PAGES_MAX) as usize,
        })
    }

    /// Whether all that has been applied is committed.
    pub fn is_settled(&self) -> bool {
        self.long.is_none()
    }

    /// Takes back what has not been committed. Nothing more can be applied.
    pub fn give_up(&mut self) {
        self.long = None;
    }

    fn start_after(&mut self, base: &Base) {
        (self.position, self.base_lsns) =
            (Position::start_of(&base.start), base.lsn..base.first.lsn);
    }

    /// Replaces all that the store has by a base.
    pub fn load(&mut self, base: &Base) -> Result<()> {
        let (number, is_same_author) = (base.start.number, base.start.epoch == self.position.epoch);
        self.begin_long()?;
        let mut load = || {
            if !is_same_author {
                // The ids mean something else now.
                self.drop_all_but(|_| false)?;
            }
            self.copy((Row::Base, number), &base.copy)
        };
        load().map_err(|error| self.blame(&Row::Base.name(number), error))?;
        crash_point!("follow.base_loaded");
        self.start_after(base);
        Ok(())
    }

    /// Applies the object that the position is in, or its entries before `end`.
    pub fn apply(&mut self, object: &LogObject, end: Option<usize>) -> Result<()> {
        let (head, name) = (&object.head, Row::Log.name(object.head.number));
        if (head.previous, head.epoch) != (self.position.previous, self.position.epoch) {
            return Err(self.objects.discontinuity(head.number));
        }
        let entries = self.objects.entries(object)?;
        let after = Position {
            object: head.number + 1,
            entry: 0,
            previous: head.id,
            lsn: head.end.lsn,
            ..self.position
        };
        let applied = self.apply_entries(
            &entries[..entries.len().min(end.unwrap_or(usize::MAX))],
            after,
        );
        applied.map_err(|error| self.blame(&name, error))
    }

    /// An object that passes its checksums, and yet asks for what cannot be done, is at fault itself.
    fn blame(&self, name: &str, error: Error) -> Error {
        use ErrorKind::{AlreadyExists, BadName, InvalidInput, PastEnd};
        match error.kind() {
            AlreadyExists | BadName | InvalidInput | PastEnd => self
                .objects
                .damage(name, &format!("does not fit what came before it ({error})")),
            _ => error,
        }
    }

    fn apply_entries(&mut self, entries: &[Entry<'_>], after: Position) -> Result<()> {
        let (mut batch, mut long_from) = (Vec::new(), 0);
        for (index, entry) in entries
            .iter()
            .enumerate()
            .skip(self.position.entry as usize)
        {
            if index % READ_AHEAD_ENTRIES == 0 {
                self.objects.check_cancelled()?;
                self.read_ahead(&entries[index..]);
            }
            let is_whole = entry.is_whole && entry.lsn >= self.base_lsns.end;
            if self.long.is_none() {
                long_from = index;
            }
            if entry.lsn > self.base_lsns.start {
                self.apply_entry(entry, is_whole, &mut batch)?;
                crash_point!("follow.entry_applied");
            }
            let is_last = index + 1 == entries.len();
            self.position = match is_last {
                true => after,
                false => Position {
                    entry: index as u64 + 1,
                    lsn: entry.lsn,
                    ..self.position
                },
            };
            if is_last || (self.long.is_some() && index >= long_from + LINGER_ENTRIES && is_whole) {
                self.write(&mut batch, is_whole)?;
                if is_whole || self.hidden.is_none() {
                    self.commit_long()?;
                }
            }
        }
        if self.position != after {
            return Err(malformed("it has too few entries"));
        }
        Ok(())
    }

    /// Adds a change to `batch`, or does anything else at once.
    fn apply_entry<'e>(
        &mut self,
        entry: &Entry<'e>,
        is_whole: bool,
        batch: &mut Vec<PageChange<'e>>,
    ) -> Result<()> {
        let pages = match entry.step {
            Step::Record(Record::Change(pages)) => Some(pages.count()),
            Step::Record(Record::Witness { .. }) => Some(0),
            _ => None,
        };
        let is_short = pages
            .is_some_and(|pages| self.hidden.is_none() || (is_whole && pages <= self.batch_pages));
        // A follower without a long change is whole before this entry.
        let was_whole = self.hidden.is_some() && self.long.is_none();
        if !is_short || batch.len() + pages.unwrap_or(0) > self.batch_pages {
            self.write(batch, was_whole)?;
        }
        if !is_short {
            self.begin_long()?;
        }
        match &entry.step {
            Step::Record(Record::Change(pages)) => batch.extend(*pages),
            Step::Record(Record::Witness { .. }) => {}
            Step::Record(record) => self.alter_catalog(record.steps())?,
            Step::Copy(copy) => self.copy((Row::Log, self.position.object), copy)?,
        }
        Ok(())
    }

    /// Has the pages that the next entries edit read together. It is only a hint.
    fn read_ahead(&self, entries: &[Entry<'_>]) {
        let mut blocks = Vec::new();
        for entry in entries
            .iter()
            .take(READ_AHEAD_ENTRIES)
            .filter(|it| it.lsn > self.base_lsns.start)
        {
            if let Step::Record(Record::Change(pages)) = entry.step {
                let edited = pages.filter(|page| !page.is_image);
                blocks.extend(
                    edited.filter_map(|page| Some(self.fork(page.fork).ok()?.block(page.block))),
                );
            }
        }
        blocks.sort_unstable();
        blocks.dedup();
        self.long
            .as_deref()
            .unwrap_or(&self.backend)
            .stream(blocks)
            .for_each(drop);
    }

    fn relation(&self, id: u64) -> Result<&Relation> {
        (self.relations.get(&id)).ok_or_else(|| malformed(&format!("there is no relation {id}")))
    }

    fn fork(&self, fork: ForkId) -> Result<Relation> {
        Ok(self
            .relation(fork.relation())?
            .fork(Fork::ALL[fork.index()]))
    }

    /// Commits `batch`, which leads up to the position, and empties it.
    fn write(&mut self, batch: &mut Vec<PageChange<'_>>, is_whole: bool) -> Result<()> {
        let place = |page: &PageChange<'_>| (page.fork, page.block);
        batch.sort_by_key(place);
        let pages = batch.chunk_by(|one, next| place(one) == place(next));
        let mut pages = (pages.map(|edits| Ok((self.fork(edits[0].fork)?, edits))))
            .collect::<Result<Vec<_>>>()?;
        let mismatch = |page: Option<&(ForkId, u32)>| match page.filter(|_| is_whole) {
            Some((fork, block)) => Err(malformed(&format!(
                "block {block} of relation {} is not as the primary had it",
                fork.relation()
            ))),
            None => Ok(()),
        };
        match (&self.long, &self.hidden) {
            (None, Some(hidden)) => {
                let finish = |change: &Change<'_>, suspects: &Suspects| {
                    mismatch(suspects.first()).and_then(|()| self.position.write(change, hidden))
                };
                batch::commit(&self.backend, &mut pages, &mut self.suspects, finish)?;
                self.committed_lsn = self.position.lsn;
            }
            (long, _) => {
                if let Some(long) = long {
                    pages.iter().try_for_each(|(fork, _)| long.take(fork))?;
                }
                let backend = long.as_deref().unwrap_or(&self.backend);
                (pages.chunks_mut(self.batch_pages)).try_for_each(|pages| {
                    batch::commit(backend, pages, &mut self.suspects, |_, _| Ok(()))
                })?;
                mismatch(self.suspects.first())?;
            }
        }
        drop(pages);
        batch.clear();
        Ok(())
    }

    fn begin_long(&mut self) -> Result<()> {
        if self.long.is_none() {
            self.long = Some(self.backend.long_change(&[])?);
        }
        Ok(())
    }

    fn long(&self) -> &LongChange {
        self.long.as_ref().expect("the caller has begun it")
    }

    fn commit_long(&mut self) -> Result<()> {
        if let Some(long) = self.long.take() {
            if let Some(hidden) = &self.hidden {
                self.position.write_with(&long, hidden, &self.relations)?;
            }
            crash_point!("follow.position_written");
            long.commit()?;
            self.committed_lsn = self.position.lsn;
        }
        Ok(())
    }
}
