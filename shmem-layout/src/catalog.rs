//! The relation table.
//!
//! An entry lies near the hash of the name that it was made with. Look-ups take no lock; they read the
//! entry and then check that its key has not changed. An entry has no memory until it is marked as
//! used (rule 7).

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, Shared};
use crate::views::set_bits;
use crate::{ForkState, OwnerLock, Phase, RelationEntry, RelationKey, SlotId, Tag};

/// What is shared about the table as a whole.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Catalog {
    /// Held to reserve an entry, to log and carry out an operation, and to open a view.
    pub lock: OwnerLock,
    /// Held by a long change that keeps other operations from starting. It protects no data.
    pub gate: OwnerLock,
    /// The id of the next relation.
    next_id: AtomicU64,
    /// Counts drops, so that processes know when to close files.
    drops: AtomicU64,
    /// Odd while an operation changes more than a look-up can see in one step.
    names_version: AtomicU64,
    /// Set if a shadow may be left that nobody is installing.
    has_abandoned_install: AtomicU32,
    /// No fewer than the entries in use. It only grows until it is counted afresh (rule 4).
    used_at_most: AtomicU32,
    longest_probe: AtomicU32,
}

impl Catalog {
    /// Notes that a shadow may be left that nobody is installing.
    pub fn note_abandoned_install(&self) {
        self.has_abandoned_install.swap(1, SeqCst);
    }

    /// Takes that note, if there is one. If the taker dies, its reaper makes it again.
    pub fn take_abandoned_install(&self) -> bool {
        self.has_abandoned_install.load(Relaxed) != 0
            && self.has_abandoned_install.swap(0, SeqCst) != 0
    }

    /// The id of the next relation. Every lower id has its entry by now, unless it is gone for good.
    pub fn next_id(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    /// Notes that the ids below `next_id` have been issued.
    pub fn issue_below(&self, next_id: u64) {
        self.next_id.fetch_max(next_id, SeqCst);
    }

    /// Has `id` issued next, though it has been passed over, and returns the one that was next. Only
    /// a private run can, and must [put that back](Self::issue_below) before any checkpoint.
    pub fn issue_out_of_turn(&self, id: u64) -> u64 {
        self.next_id.swap(id, SeqCst)
    }

    /// A number that moves whenever a relation's files are removed.
    pub fn drops(&self) -> u64 {
        self.drops.load(SeqCst)
    }

    /// Notes that files are gone, so that every process closes its descriptors of them.
    pub fn count_drop(&self) {
        self.drops.fetch_add(1, SeqCst);
    }
}

/// A view of the table.
#[derive(Clone, Copy, Debug)]
pub struct RelationTable<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) entries: &'a [RelationEntry],
    /// A bit for each entry that has memory.
    pub(crate) marks: &'a [AtomicU64],
    /// A bit for each entry that has been renamed, and so lies far from the hash of its name.
    pub(crate) strays: &'a [AtomicU64],
}

/// Why a relation got no entry.
#[derive(Debug)]
pub enum Unreserved {
    /// The limit has been reached.
    Full,
    /// The entry could not be given memory.
    NoMemory(io::Error),
}

impl<'a> RelationTable<'a> {
    /// The entry at `index`, which has been used.
    pub fn entry_at(&self, index: usize) -> &'a RelationEntry {
        &self.entries[index]
    }

    fn is_used(&self, index: usize) -> bool {
        self.marks[index / 64].load(SeqCst) >> (index % 64) & 1 != 0
    }

    /// Every entry that has ever been used, with its index.
    pub fn used(&self) -> impl Iterator<Item = (usize, &'a RelationEntry)> + use<'a> {
        let entries = self.entries;
        set_bits(self.marks).map(move |index| (index, &entries[index]))
    }

    /// Every entry that is not free.
    pub fn in_use(&self) -> impl Iterator<Item = (RelationKey, &'a RelationEntry)> + use<'a> {
        self.used().filter_map(|(_, entry)| match entry.status() {
            (_, Phase::Free) => None,
            (key, _) => Some((key, entry)),
        })
    }

    /// The entry that `key` names or once named.
    #[inline]
    pub fn entry(&self, key: RelationKey) -> &'a RelationEntry {
        &self.entries[key.index()]
    }

    /// The state of the fork that `tag` is or was in.
    #[inline]
    pub fn fork(&self, tag: Tag) -> &'a ForkState {
        &self.entry(tag.key()).forks[tag.fork()]
    }

    /// The size of the fork that `tag` is in, unless it has been dropped.
    #[inline]
    pub fn size(&self, tag: Tag) -> Option<u64> {
        self.entry(tag.key()).size(tag.key(), tag.fork())
    }

    /// Makes the size of its fork include `tag`.
    #[inline]
    pub fn grow_to_include(&self, tag: Tag) {
        if self
            .size(tag)
            .is_some_and(|pages| pages <= tag.block().into())
        {
            self.fork(tag).grow(tag.key(), u64::from(tag.block()) + 1);
        }
    }

    /// Every live relation.
    pub fn live(&self) -> impl Iterator<Item = (RelationKey, &'a RelationEntry)> + use<'a> {
        self.used().filter_map(|(_, entry)| match entry.status() {
            (key, Phase::Live) => Some((key, entry)),
            _ => None,
        })
    }

    /// A key for each entry that `slot` has locked.
    pub fn locked_by(&self, slot: SlotId) -> Vec<RelationKey> {
        let locked = self
            .used()
            .filter(|(_, entry)| entry.lock.owner() == Some(slot));
        // An entry that has never been used does not hold its own index yet.
        locked
            .map(|(index, entry)| RelationKey {
                index: index as u32,
                ..entry.status().0
            })
            .collect()
    }

    fn probe(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let len = self.entries.len();
        (0..len).map(move |step| ((hash % len as u64) as usize + step) % len)
    }

    /// The live relation called `name`, whose hash is `hash`.
    pub fn find(&self, name: &str, hash: u64) -> Option<RelationKey> {
        let probes = self.catalog.longest_probe.load(SeqCst) as usize;
        let mut places = self.probe(hash).take(probes).chain(set_bits(self.strays));
        places.find_map(|index| {
            let entry = self.is_used(index).then(|| &self.entries[index])?;
            let (key, phase) = entry.status();
            let found = phase == Phase::Live && entry.name_cell().bytes().eq(name.bytes());
            (found && entry.status() == (key, phase)).then_some(key)
        })
    }

    /// What `look` makes of the names, unless they changed meanwhile.
    pub fn if_names_are_steady<T>(&self, look: impl FnOnce() -> T) -> Option<T> {
        let version = || self.catalog.names_version.load(SeqCst);
        let before = Some(version()).filter(|version| version % 2 == 0)?;
        Some(look()).filter(|_| version() == before)
    }

    /// Has look-ups that overlap `change` start again. The caller holds the catalog's lock.
    pub(crate) fn changing_names(&self, change: impl FnOnce()) {
        let odd = self.catalog.names_version.fetch_or(1, SeqCst) | 1;
        change();
        self.catalog.names_version.swap(odd + 1, SeqCst);
    }

    pub(crate) fn set_stray(&self, index: usize, is_stray: bool) {
        let (word, bit) = (&self.strays[index / 64], 1 << (index % 64));
        if is_stray {
            word.fetch_or(bit, SeqCst);
        } else if word.load(SeqCst) & bit != 0 {
            word.fetch_and(!bit, SeqCst);
        }
    }

    /// Starts building an empty relation, and leaves its entry locked by `me`. At most `limit`
    /// entries are in use, and `provide` gives a new one its memory. The caller holds the catalog's lock.
    pub fn reserve(
        &self,
        me: SlotId,
        name: &str,
        hash: u64,
        id: u64,
        limit: usize,
        provide: impl Fn(&RelationEntry) -> io::Result<()>,
    ) -> Result<RelationKey, Unreserved> {
        let mut used = self.catalog.used_at_most.load(Relaxed) as usize;
        if used >= limit {
            let counts = |(_, entry): &(_, &RelationEntry)| entry.status().1 != Phase::Scratch;
            used = self.in_use().filter(counts).count();
        }
        if used >= limit {
            return Err(Unreserved::Full);
        }
        self.catalog.used_at_most.store(used as u32 + 1, Relaxed);

        let mut probes = self.probe(hash).enumerate();
        let (steps, index) = loop {
            let (steps, index) = probes.next().ok_or(Unreserved::Full)?;
            let entry = &self.entries[index];
            if !self.is_used(index) {
                provide(entry).map_err(Unreserved::NoMemory)?;
                self.marks[index / 64].fetch_or(1 << (index % 64), SeqCst);
            }
            if entry.status().1 == Phase::Free && entry.lock.try_lock(me) {
                break (steps, index as u32);
            }
        };
        let key = RelationKey { id, index };
        self.catalog
            .longest_probe
            .fetch_max(steps as u32 + 1, SeqCst);

        self.set_stray(key.index(), false);
        self.entry(key).begin(key, name);
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn one_entry_serves_any_number_of_relations_and_old_keys_stay_stale() {
        let (catalog, entries) = (Catalog::zeroed(), [RelationEntry::zeroed()]);
        let table = RelationTable {
            catalog: &catalog,
            entries: &entries,
            marks: &[AtomicU64::new(0)],
            strays: &[AtomicU64::new(0)],
        };
        let mut first = None;
        // These ids agree in all the bits that a size's word has room for.
        for id in (0..100_000).map(|count| count << 32 | 1) {
            let key = table
                .reserve(SlotId::new(0), "r", 0, id, 1, |_| Ok(()))
                .unwrap();
            let (own, old) = (
                Tag::new(key, 0, 5),
                Tag::new(*first.get_or_insert(key), 0, 9),
            );
            entries[0].publish(8);
            table.grow_to_include(own);
            assert_eq!(table.size(own), Some(6));
            if old.key() != key {
                table.grow_to_include(old);
                assert_eq!((table.size(old), table.size(own)), (None, Some(6)));
            }
            entries[0].condemn();
            entries[0].free();
            entries[0].lock.unlock();
        }
    }
}
