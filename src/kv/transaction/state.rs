//! One attempt at a transaction.
//!
//! It starts *optimistic*: it reads through a view and keeps its writes to itself. Its commit is
//! one write, with all that it read as conditions. When it grows too large for that, or creates,
//! renames, clears or drops a map, it turns *exclusive*: it takes its maps in a long change, checks
//! once that what it has read still stands, and from then on works in that change.

use std::collections::{BTreeMap, BTreeSet};

use super::reads::{Expected, Reads};
use super::writes::{self, Buffer, Recent, Run};
use crate::kv::durability::{Durability, Promised};
use crate::kv::fetch::Fetcher;
use crate::kv::keys::{End, KeyRange};
use crate::kv::long;
use crate::kv::step;
use crate::kv::tree::{Tree, naming_the_dropped};
use crate::kv::write::{Effect, Write};
use crate::{Backend, Block, Error, ErrorKind, LongChange, Lookups, Relation, Result, Store, View};

/// The most writes that are kept privately. Scans pass over the deletes among them one by one.
const BUFFERED_WRITES_MAX: usize = 4096;
const BUFFERED_BYTES_MAX: usize = 16 << 20;
/// The most of what was read that a commit compares while it holds leaves.
const COMPARED_BYTES_MAX: usize = 4 << 20;

pub(super) enum Mode {
    Optimistic(View),
    Exclusive(LongChange),
}

/// A map that the transaction has used.
struct Used {
    tree: Tree,
    /// While it is optimistic.
    reads: Reads,
    buffer: Buffer,
    /// Once it is exclusive.
    run: Run,
}

pub(super) struct State {
    store: Store,
    mode: Mode,
    /// By their roots, and so in the lock order.
    maps: BTreeMap<Block, Used>,
    names: Lookups,
    /// The ids of the maps that it has created, renamed or dropped.
    altered: BTreeSet<u64>,
    recent: Recent,
    buffered_writes: usize,
    buffered_bytes: usize,
    promised: Promised,
    /// It has turned exclusive, or tried to.
    pub needs_its_maps: bool,
}

/// How far a scan has got.
pub(in crate::kv) struct Progress {
    whole: KeyRange,
    /// The keys that it has not passed.
    unread: KeyRange,
    /// How many writes it has taken into account.
    writes_seen: u64,
    /// Where the range that it has passed at each end is noted.
    noted: [Option<usize>; 2],
}

pub(super) fn conflict(cause: impl std::fmt::Display) -> Error {
    let message =
        format!("the transaction is in conflict and has changed nothing: {cause}; run it again");
    Error::new(ErrorKind::Conflict, message)
}

fn outdated() -> Error {
    conflict("something that it read has been changed since")
}

fn renamed() -> Error {
    conflict("a map that it looked for has been created, renamed or dropped since")
}

impl State {
    pub fn new(store: &Store, mode: Mode) -> State {
        State {
            store: store.clone(),
            needs_its_maps: matches!(mode, Mode::Exclusive(_)),
            mode,
            maps: BTreeMap::new(),
            names: Lookups::new(),
            altered: BTreeSet::new(),
            recent: Recent::default(),
            buffered_writes: 0,
            buffered_bytes: 0,
            promised: Promised::default(),
        }
    }

    pub fn backend(&self) -> &Backend {
        self.mode.backend()
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.maps.values().map(|used| &used.tree.relation)
    }

    /// Whether it has locked its maps, and may yet lose over a name.
    pub fn only_names_are_open(&self) -> bool {
        matches!(self.mode, Mode::Exclusive(_)) && !self.names.is_empty()
    }

    /// Turns what only another attempt can cure into a conflict.
    pub fn explain(&self, error: Error) -> Error {
        explain(&self.store, &self.names, error)
    }

    /// Makes durable whatever it has read that is to be.
    pub fn make_reads_durable(&self) -> Result<()> {
        self.promised.make_durable(self.backend())
    }

    /// Admits a map, before each use of it.
    #[inline]
    fn enter(&mut self, tree: &Tree) -> Result<()> {
        if self.maps.contains_key(&tree.root) {
            return Ok(());
        }
        let (reads, buffer, run) = Default::default();
        self.maps.insert(
            tree.root,
            Used {
                tree: tree.clone(),
                reads,
                buffer,
                run,
            },
        );
        let entered = match &self.mode {
            Mode::Exclusive(long) => self.if_names_hold(long.take(&tree.relation)),
            Mode::Optimistic(view) => match view.pages(&tree.relation) {
                // It is younger than the view.
                Err(_) if tree.relation.pages().is_ok() => self.turn_exclusive().map(drop),
                pages => pages.map(drop),
            },
        };
        entered.map_err(|error| tree.as_gone(error))
    }

    pub fn get(&mut self, tree: &Tree, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.enter(tree)?;
        let used = used(&mut self.maps, tree);
        match &self.mode {
            Mode::Optimistic(view) => {
                if let Some(written) = used.buffer.get(key) {
                    return Ok(written.clone());
                }
                used.reads.note_key(key);
                tree.peek(view, key, &mut self.promised)
            }
            Mode::Exclusive(long) => {
                if !used.run.ends_before(key) {
                    used.run.apply(long, tree)?;
                }
                tree.peek(long, key, &mut self.promised)
            }
        }
    }

    pub fn get_many(
        &mut self,
        tree: &Tree,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        self.enter(tree)?;
        let (used, mut values) = (used(&mut self.maps, tree), vec![None; keys.len()]);
        if let Mode::Exclusive(long) = &self.mode {
            used.run.apply(long, tree)?;
        }
        tree.get_many(self.mode.backend(), keys, |index, value| {
            values[index] = Some(value.into_owned())
        })?;
        if let Mode::Optimistic(_) = self.mode {
            for (key, value) in keys.iter().zip(&mut values) {
                match used.buffer.get(key.as_ref()) {
                    Some(written) => value.clone_from(written),
                    None => used.reads.note_key(key.as_ref()),
                }
            }
        }
        Ok(values)
    }

    pub fn write(&mut self, tree: &Tree, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.enter(tree)?;
        self.recent.note(tree, key);
        if let Mode::Optimistic(_) = self.mode {
            self.buffered_writes += 1;
            self.buffered_bytes += key.len() + value.map_or(0, <[u8]>::len);
            if self.buffered_writes <= BUFFERED_WRITES_MAX
                && self.buffered_bytes <= BUFFERED_BYTES_MAX
            {
                let buffer = &mut used(&mut self.maps, tree).buffer;
                buffer.insert(key.to_vec(), value.map(<[u8]>::to_vec));
                return Ok(());
            }
            self.turn_exclusive()?;
        }
        used(&mut self.maps, tree)
            .run
            .push(self.mode.long(), tree, key, value)
    }

    /// Readies the next entry of a scan, and notes that the keys up to it have been read.
    pub fn advance(
        &mut self,
        fetcher: &mut Fetcher,
        progress: &mut Option<Box<Progress>>,
        end: End,
    ) -> Result<()> {
        let progress = match progress {
            Some(progress) => progress,
            None => {
                self.enter(&fetcher.tree)?;
                let whole = fetcher.rest().cloned().unwrap_or_default();
                progress.insert(Box::new(Progress {
                    unread: whole.clone(),
                    whole,
                    writes_seen: self.recent.count(),
                    noted: [None; 2],
                }))
            }
        };
        let (unread, seen) = (&mut progress.unread, &mut progress.writes_seen);
        if self
            .recent
            .outdates(*seen, &fetcher.tree, unread, fetcher.rest())
        {
            fetcher.restart(Some(unread));
        }
        *seen = self.recent.count();
        while fetcher.must_fetch(end) {
            self.fetch(fetcher, end)?;
        }
        match fetcher.peek(end) {
            Some(key) => unread.pass(end, key),
            None => unread.to = Some(Vec::new()),
        }
        if let Mode::Optimistic(_) = self.mode {
            let rest = Some(&*unread).filter(|rest| !rest.is_empty());
            let passed = progress.whole.clone().up_to(end, rest);
            let reads = &mut used(&mut self.maps, &fetcher.tree).reads;
            reads.note_range(&mut progress.noted[end as usize], passed);
        }
        Ok(())
    }

    fn fetch(&mut self, fetcher: &mut Fetcher, end: End) -> Result<()> {
        self.enter(&fetcher.tree)?;
        let used = used(&mut self.maps, &fetcher.tree);
        match &self.mode {
            Mode::Optimistic(view) if used.buffer.is_empty() => fetcher.fetch(view, end)?,
            Mode::Optimistic(view) => {
                let rest = fetcher.rest().cloned().unwrap_or_default();
                let writes = used.buffer.range::<[u8], _>(rest.bounds());
                let writes = writes.map(|(key, value)| (&key[..], value.as_deref()));
                match end {
                    End::Front => fetcher.fetch_under(view, end, writes)?,
                    End::Back => fetcher.fetch_under(view, end, writes.rev())?,
                }
            }
            Mode::Exclusive(long) => {
                used.run.apply(long, &used.tree)?;
                fetcher.fetch(long, end)?;
            }
        }
        self.promised.include(fetcher.promised);
        Ok(())
    }

    /// The relation of this name, as the transaction sees it.
    pub fn look_up(&mut self, name: &str) -> Result<Relation> {
        let outside = match &self.mode {
            Mode::Optimistic(view) => view.relation(name),
            Mode::Exclusive(_) => self.store.existing_relation(name),
        };
        match &outside {
            Err(error) if error.kind() != ErrorKind::NotFound => return outside,
            found => self.names.note(name, found.as_ref().ok()),
        }
        let Mode::Exclusive(long) = &self.mode else {
            return outside;
        };
        // Only what has been noted may be passed on, apart from our own doing.
        let inside = long.relation(name);
        let is_ours = [&inside, &outside]
            .into_iter()
            .flatten()
            .any(|it| self.has_altered(it));
        self.if_names_hold(if is_ours { inside } else { outside })
    }

    /// Every relation, as the transaction sees them.
    pub fn list(&mut self) -> Result<Vec<Relation>> {
        let mut relations = match &self.mode {
            Mode::Optimistic(view) => view.relations()?,
            Mode::Exclusive(_) => self.store.relations()?,
        };
        self.names.note_all(&relations);
        let Mode::Exclusive(long) = &self.mode else {
            return Ok(relations);
        };
        relations.retain(|it| !self.has_altered(it));
        relations.extend(
            long.relations()?
                .into_iter()
                .filter(|it| self.has_altered(it)),
        );
        relations.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        self.if_names_hold(Ok(relations))
    }

    fn has_altered(&self, relation: &Relation) -> bool {
        self.altered.contains(&relation.id())
    }

    /// Without a view, whatever is found is as of now. That agrees with the maps that have been
    /// taken, but nothing has kept the names from changing.
    fn if_names_hold<T>(&self, found: Result<T>) -> Result<T> {
        self.names.check(&self.store).and(found)
    }

    pub fn create(&mut self, name: &str) -> Result<Tree> {
        let tree = long::create(self.turn_exclusive()?, name)?;
        self.altered.insert(tree.relation.id());
        Ok(tree)
    }

    pub fn rename(&mut self, tree: &Tree, name: &str) -> Result<()> {
        self.enter(tree)?;
        self.turn_exclusive()?.rename(&tree.relation, name)?;
        self.altered.insert(tree.relation.id());
        Ok(())
    }

    pub fn clear(&mut self, tree: &Tree) -> Result<()> {
        long::clear(self.discard(tree)?, tree)
    }

    pub fn remove(&mut self, tree: &Tree) -> Result<()> {
        self.discard(tree)?.drop_relation(&tree.relation)?;
        self.maps.remove(&tree.root);
        self.altered.insert(tree.relation.id());
        Ok(())
    }

    /// Gets ready for all of a map's entries to go.
    fn discard(&mut self, tree: &Tree) -> Result<&LongChange> {
        self.enter(tree)?;
        let used = used(&mut self.maps, tree);
        (used.buffer, used.run) = Default::default();
        self.recent.note_upheaval();
        self.turn_exclusive()
    }

    fn turn_exclusive(&mut self) -> Result<&LongChange> {
        if let Mode::Optimistic(view) = &self.mode {
            self.needs_its_maps = true;
            let long = self.store.long_change(&Vec::from_iter(self.relations()));
            let long = long.map_err(|error| {
                naming_the_dropped(self.maps.values().map(|used| &used.tree), error)
            })?;
            for Used { tree, reads, .. } in self.maps.values() {
                if !reads.agree(tree, view, &long)? {
                    return Err(outdated());
                }
            }
            self.names.check(&self.store)?;
            self.mode = Mode::Exclusive(long);
            // What scans have read ahead comes from the view, and has not been compared.
            self.recent.note_upheaval();
            for used in self.maps.values_mut() {
                let (buffer, _) = (
                    std::mem::take(&mut used.buffer),
                    std::mem::take(&mut used.reads),
                );
                long::apply(
                    self.mode.long(),
                    &Vec::from_iter(writes::steps(&used.tree, &buffer)),
                )?;
            }
        }
        Ok(self.mode.long())
    }

    /// What a short commit would compare, or nothing if the commit must be a long one.
    fn expected(&self) -> Result<Option<Vec<Expected>>> {
        let Mode::Optimistic(view) = &self.mode else {
            return Ok(None);
        };
        let mut budget = COMPARED_BYTES_MAX;
        let maps = self.maps.values();
        maps.map(|used| {
            used.reads
                .expected(&used.tree, view, &mut budget)
                .transpose()
        })
        .collect::<Option<Result<_>>>()
        .transpose()
    }

    pub fn commit(self, durability: Durability) -> Result<()> {
        // All that it read stood together when its view was opened.
        if matches!(self.mode, Mode::Optimistic(_)) && self.buffered_writes == 0 {
            return self.make_reads_durable();
        }
        let Some(expected) = self.expected().map_err(|error| self.explain(error))? else {
            return self.commit_long();
        };
        let State {
            store,
            mode,
            maps,
            names,
            ..
        } = self;
        // Our own commit would otherwise keep old versions for it.
        drop(mode);
        let mut steps = Vec::new();
        for (used, expected) in maps.values().zip(&expected) {
            steps.extend(used.reads.conditions(&used.tree, expected));
            steps.extend(writes::steps(&used.tree, &used.buffer));
        }
        step::sort(&mut steps);
        let write = Write {
            steps: &steps,
            durability,
            lookups: &names,
        };
        match write
            .run(&*store.lend()?)
            .map_err(|error| explain(&store, &names, error))?
        {
            Effect::Refused(_) => Err(outdated()),
            Effect::Applied { .. } => Ok(()),
        }
    }

    fn commit_long(mut self) -> Result<()> {
        self.finish_long().map_err(|error| self.explain(error))?;
        let Mode::Exclusive(long) = self.mode else {
            unreachable!("it has turned exclusive");
        };
        let lsn = (long.commit_if(&self.names))
            .map_err(|error| explain(&self.store, &self.names, error))?;
        if self.promised.is_within(lsn) {
            return Ok(());
        }
        // It has changed nothing and flushed nothing, so an error here misleads nobody.
        self.promised.make_durable(&*self.store.lend()?)
    }

    fn finish_long(&mut self) -> Result<()> {
        self.turn_exclusive()?;
        for used in self.maps.values_mut() {
            used.run.apply(self.mode.long(), &used.tree)?;
        }
        // The commit checks them too, but only after its syncs.
        self.names.check(&self.store)
    }
}

impl Mode {
    fn backend(&self) -> &Backend {
        match self {
            Mode::Optimistic(view) => view,
            Mode::Exclusive(long) => long,
        }
    }

    fn long(&self) -> &LongChange {
        match self {
            Mode::Exclusive(long) => long,
            Mode::Optimistic(_) => unreachable!("the transaction has turned exclusive"),
        }
    }
}

#[inline]
fn used<'m>(maps: &'m mut BTreeMap<Block, Used>, tree: &Tree) -> &'m mut Used {
    maps.get_mut(&tree.root).expect("the map has been entered")
}

fn explain(store: &Store, names: &Lookups, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Deadlock | ErrorKind::ViewTooOld => conflict(error),
        ErrorKind::AlreadyExists => renamed(),
        ErrorKind::StaleHandle => names.check(store).err().unwrap_or(error),
        _ => error,
    }
}
