//! The relation table: names, ids and sizes.
//!
//! ```text
//!   Free -> Building -> Live -> Dropping -> Free
//!              `--------------------^
//! ```
//!
//! An entry lies near the hash of its name. Look-ups take no lock; they read the entry and then
//! check that its key has not changed. An entry has no memory until it is marked as used (rule 7).

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU8, AtomicU32, AtomicU64, Row, Shared};
use crate::{OwnerLock, RelationKey, SlotId, Tag};

/// How many forks a relation has.
pub const FORKS: usize = 4;
/// The longest name of a relation, in bytes.
pub const MAX_NAME_BYTES: usize = 255;

/// A count of pages shares its word with some bits of the relation's id, so that a stale handle
/// cannot move it. Zero is no relation's.
const KEY_SHIFT: u32 = 34;

#[inline]
fn keyed(key: RelationKey, pages: u64) -> u64 {
    (key.id << 1 | 1) << KEY_SHIFT | pages
}

#[inline]
fn unkeyed(key: RelationKey, word: u64) -> Option<u64> {
    Some(word ^ keyed(key, 0)).filter(|pages| pages >> KEY_SHIFT == 0)
}

/// Where an entry is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Unused.
    Free,
    /// It has an id and perhaps files, but cannot be found by name.
    Building,
    /// In use.
    Live,
    /// Its files are being removed.
    Dropping,
}

/// What is shared about one fork.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct ForkState {
    size: AtomicU64,
    next: AtomicU64,
    /// No frame holds a new page at or past this block.
    reach: AtomicU64,
    /// One more than the first block that may not be brought into the pool, or zero.
    bar: AtomicU64,
    /// Space has been reserved for appenders up to this block.
    reserved: AtomicU64,
    /// The end of the last record that truncated the fork.
    truncated_lsn: AtomicU64,
    /// Bit `number % 64` is set if that file has changed since a checkpoint last took the bits.
    unsynced: AtomicU64,
    /// The bits that a checkpoint has taken and not yet synced.
    syncing: AtomicU64,
    /// No file has this number or a later one.
    file_count: AtomicU64,
}

impl ForkState {
    /// The size in pages, if the relation is live.
    #[inline]
    fn size(&self, key: RelationKey) -> Option<u64> {
        unkeyed(key, self.size.load(SeqCst))
    }

    /// Raises the size to at least `pages`.
    #[inline]
    pub fn grow(&self, key: RelationKey, pages: u64) {
        let _ = self.size.fetch_update(SeqCst, SeqCst, |word| {
            (unkeyed(key, word)? < pages).then(|| keyed(key, pages))
        });
    }

    /// Sets the size. The caller holds the relation's lock, and has barred what lies past it.
    pub fn set_size(&self, key: RelationKey, pages: u64) {
        self.next.swap(keyed(key, pages), SeqCst);
        self.reach.swap(pages, SeqCst);
        self.reserved.swap(pages, SeqCst);
        self.size.swap(keyed(key, pages), SeqCst);
    }

    /// A block past the end that is given to nobody else, if the relation is live.
    pub fn draw_next(&self, key: RelationKey) -> Option<u64> {
        let size = self.size(key)?;
        let mut drawn = 0;
        let drew = self.next.fetch_update(SeqCst, SeqCst, |word| {
            drawn = unkeyed(key, word)?.max(size);
            Some(keyed(key, drawn.min(u32::MAX.into()) + 1))
        });
        drew.ok().map(|_| drawn)
    }

    /// Makes the caller the one who reserves space from `block` up to `end`, unless somebody has.
    pub fn begin_reserving(&self, block: u64, end: u64) -> bool {
        let claim = |reserved| (block >= reserved).then_some(end);
        self.reserved.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }

    /// Leaves the space from `block` on to the next appender, since it could not be reserved.
    pub fn cancel_reserving(&self, block: u64) {
        self.reserved.store(block, Relaxed);
    }

    /// The end of the last record that truncated the fork in this run, or zero.
    pub fn truncated_lsn(&self) -> u64 {
        self.truncated_lsn.load(SeqCst)
    }

    /// Announces a truncation, before any file is shortened.
    pub fn note_truncation(&self, lsn: u64) {
        self.truncated_lsn.store(lsn, SeqCst);
    }

    /// How many files the fork may have.
    pub fn file_count(&self) -> u32 {
        self.file_count.load(SeqCst) as u32
    }

    /// Announces file `number`, before it is made. A drop either sees it or is seen by its maker.
    pub fn note_file(&self, number: u32) {
        self.file_count.fetch_max(u64::from(number) + 1, SeqCst);
    }

    /// Whether `block` may be brought into the frame that the caller owns and has tagged.
    /// If so, whoever bars the block later will find that frame.
    pub fn admits(&self, block: u32) -> bool {
        let end = u64::from(block) + 1;
        loop {
            if self.reach.load(SeqCst) < end {
                self.reach.fetch_max(end, SeqCst);
            }
            if self.is_barred(block) {
                return false;
            }
            // A whole truncation may have come between, and lowered the reach again.
            if self.reach.load(SeqCst) >= end {
                return true;
            }
        }
    }

    /// Whether a truncation or an extension keeps `block` out of the pool.
    pub fn is_barred(&self, block: u32) -> bool {
        self.bar
            .load(SeqCst)
            .checked_sub(1)
            .is_some_and(|first| u64::from(block) >= first)
    }

    /// Keeps blocks from `first` on out of the pool, and returns the end of those that may be in
    /// it already. The caller holds the relation's lock.
    pub fn bar_from(&self, first: u64) -> u64 {
        self.bar.swap(first + 1, SeqCst);
        self.reach.load(SeqCst)
    }

    /// Lets every block in again.
    pub fn lift_bar(&self) {
        self.bar.swap(0, SeqCst);
    }

    /// Notes that file `number` has changed. This comes before its pages are marked clean.
    pub fn mark_unsynced(&self, number: u32) {
        let bit = 1 << (number % 64);
        if self.unsynced.load(SeqCst) & bit == 0 {
            self.unsynced.fetch_or(bit, SeqCst);
        }
    }

    /// The files that a checkpoint must sync, as bits. They stay owed until [`Self::end_sync`].
    pub fn begin_sync(&self) -> u64 {
        let changed = self.unsynced.load(SeqCst);
        let owed = self.syncing.fetch_or(changed, SeqCst) | changed;
        self.unsynced.fetch_and(!changed, SeqCst);
        owed
    }

    /// Records that the files from [`Self::begin_sync`] are durable.
    pub fn end_sync(&self) {
        self.syncing.swap(0, SeqCst);
    }
}

/// One relation.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct RelationEntry {
    /// `id | phase (2)`.
    status: AtomicU64,
    /// The entry's own place in the table, from its first use on.
    index: AtomicU32,
    frozen: AtomicU32,
    /// Held to build, copy, extend, truncate or drop the relation.
    pub lock: OwnerLock,
    /// Its forks.
    pub forks: Row<ForkState, FORKS>,
    name_len: AtomicU8,
    name: Row<AtomicU8, MAX_NAME_BYTES>,
}

impl RelationEntry {
    /// The entry's key and phase.
    #[inline]
    pub fn status(&self) -> (RelationKey, Phase) {
        let word = self.status.load(SeqCst);
        let phase = [Phase::Free, Phase::Building, Phase::Live, Phase::Dropping][word as usize % 4];
        (
            RelationKey {
                id: word / 4,
                index: self.index.load(Acquire),
            },
            phase,
        )
    }

    fn set_status(&self, key: RelationKey, phase: Phase) {
        self.status.swap(key.id * 4 + phase as u64, SeqCst);
    }

    /// Whether `key` is being built or is live.
    #[inline]
    pub fn exists(&self, key: RelationKey) -> bool {
        let word = self.status.load(SeqCst);
        [Phase::Building, Phase::Live]
            .iter()
            .any(|&phase| word == key.id * 4 + phase as u64)
    }

    /// The size of a fork in pages, unless the relation has been dropped.
    #[inline]
    pub fn size(&self, key: RelationKey, fork: usize) -> Option<u64> {
        // The id comes second, so that it vouches for the size.
        self.forks[fork]
            .size(key)
            .filter(|_| self.status.load(SeqCst) / 4 == key.id)
    }

    /// Whether the relation is being copied, and takes no changes.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.frozen.load(SeqCst) != 0
    }

    /// Keeps changes out, or lets them in again. The caller holds the entry's lock.
    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.store(frozen.into(), SeqCst);
    }

    fn name_bytes(&self) -> impl Iterator<Item = u8> + '_ {
        let len = self.name_len.load(Acquire) as usize;
        self.name[..len].iter().map(|byte| byte.load(Acquire))
    }

    /// The name, if `key` is being built or is live.
    pub fn name(&self, key: RelationKey) -> Option<String> {
        let name = self.name_bytes().collect();
        String::from_utf8(name).ok().filter(|_| self.exists(key))
    }

    /// Makes a built relation live. The caller holds its lock and the catalog's.
    pub fn publish(&self) {
        let (key, phase) = self.status();
        assert_eq!(phase, Phase::Building);
        self.set_status(key, Phase::Live);
    }

    /// Makes every handle stale. The caller holds the entry's lock.
    pub fn condemn(&self) {
        self.set_status(self.status().0, Phase::Dropping);
        for fork in self.forks.iter() {
            fork.size.swap(0, SeqCst);
            fork.next.swap(0, SeqCst);
        }
    }

    /// Offers the entry for reuse. The caller holds its lock, and has removed its files.
    pub fn free(&self) {
        let (key, phase) = self.status();
        assert_eq!(phase, Phase::Dropping);
        self.set_status(key, Phase::Free);
    }
}

/// What is shared about the table as a whole.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Catalog {
    /// Held to reserve an entry and to publish a name.
    pub lock: OwnerLock,
    /// The id of the next relation.
    next_id: AtomicU64,
    /// Counts drops, so that processes know when to close files.
    drops: AtomicU64,
    /// No fewer than the entries in use. It only grows until it is counted afresh (rule 4).
    used_at_most: AtomicU32,
    longest_probe: AtomicU32,
}

impl Catalog {
    /// The id of the next relation. Every lower id has its entry by now, unless it is gone for good.
    pub fn next_id(&self) -> u64 {
        self.next_id.load(SeqCst)
    }

    /// Notes that the ids below `next_id` have been issued.
    pub fn issue_below(&self, next_id: u64) {
        self.next_id.fetch_max(next_id, SeqCst);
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
        let words = self.marks.iter().map(|word| word.load(SeqCst)).enumerate();
        words
            .filter(|&(_, word)| word != 0)
            .flat_map(|(nth, word)| {
                let bits = (0..64).filter(move |bit| word >> bit & 1 != 0);
                bits.map(move |bit| 64 * nth + bit)
            })
            .map(move |index| (index, &entries[index]))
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
        self.probe(hash).take(probes).find_map(|index| {
            let entry = self.is_used(index).then(|| &self.entries[index])?;
            let (key, phase) = entry.status();
            let found = phase == Phase::Live && entry.name_bytes().eq(name.bytes());
            (found && entry.status() == (key, phase)).then_some(key)
        })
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
            used = self
                .used()
                .filter(|(_, entry)| entry.status().1 != Phase::Free)
                .count();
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

        let entry = self.entry(key);
        entry.index.store(key.index, Release);
        entry.name_len.store(name.len() as u8, Release);
        for (cell, byte) in entry.name.iter().zip(name.bytes()) {
            cell.store(byte, Release);
        }
        for fork in entry.forks.iter() {
            fork.set_size(key, 0);
            fork.truncated_lsn.store(0, Release);
            fork.file_count.store(0, Release);
        }
        entry.set_status(key, Phase::Building);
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
            entries[0].publish();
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
