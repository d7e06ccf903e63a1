//! One relation's entry: its name, its sizes, and where it is in its life.
//!
//! ```text
//!                     .-> Live ----.    .-> Retired -.
//!   Free -> Building -+-> Shadow --+----+------------+-> Dropping -> Free
//!                     +-> Scratch -----------------> |
//!                     `----------------------------> |
//! ```

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::name::NameCell;
use crate::sync::{AtomicU32, AtomicU64, Row, Shared};
use crate::tag::TagCell;
use crate::{ForkState, OwnerLock, Plan, RelationKey, Tag};

/// How many forks a relation has.
pub const FORKS: usize = 4;

const PHASE_BITS: u32 = 3;

/// Only the holder of the entry's lock may change its pages.
const FROZEN: u32 = 1;
/// A long change is being committed, and readers wait.
const BARS_READERS: u32 = 2;
/// Every page of its shadow has been installed.
const INSTALLED: u32 = 4;
const UNLOGGED: u32 = 8;
/// It has never been published.
const UNNAMED: u32 = 16;

/// Where an entry is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Unused.
    Free,
    /// Its files are being removed.
    Dropping,
    /// It has an id and perhaps files, but cannot be found by name.
    Building,
    /// In use.
    Live,
    /// It has the pages of a long change that has committed, until they are installed.
    Shadow,
    /// It has been dropped, and is kept for the views that still have it.
    Retired,
    /// It holds old versions for views, and ends with the run.
    Scratch,
}

/// One relation. Unless a method says otherwise, whoever changes it holds its lock.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct RelationEntry {
    /// `id | phase (3)`.
    status: AtomicU64,
    steady_since: AtomicU64,
    /// The entry's own place in the table, from its first use on.
    index: AtomicU32,
    flags: AtomicU32,
    /// Held by an operation on the catalog, such as a long change.
    pub lock: OwnerLock,
    /// Its forks.
    pub forks: Row<ForkState, FORKS>,
    born: AtomicU64,
    died: AtomicU64,
    named: AtomicU64,
    shadow: TagCell,
    shadowed: TagCell,
    /// What the holder of the lock means to do to it.
    pub plan: Plan,
    /// Which of the two names it has. The other is for a rename to fill in.
    name_in_use: AtomicU32,
    names: Row<NameCell, 2>,
}

fn key_in(cell: &TagCell) -> Option<RelationKey> {
    Some(cell.load())
        .filter(|&tag| tag != Tag::NONE)
        .map(Tag::key)
}

impl RelationEntry {
    /// Starts building an empty relation in a free entry.
    pub(crate) fn begin(&self, key: RelationKey, name: &str) {
        self.index.store(key.index, Release);
        self.flags.swap(UNNAMED, SeqCst);
        for lsn in [&self.steady_since, &self.born, &self.died, &self.named] {
            lsn.swap(u64::MAX, SeqCst);
        }
        self.shadow.clear();
        self.shadowed.clear();
        self.name_cell().store(name.as_bytes());
        self.forks.iter().for_each(|fork| fork.begin(key));
        self.set_status(key, Phase::Building);
    }

    /// The entry's key and phase.
    #[inline]
    pub fn status(&self) -> (RelationKey, Phase) {
        use Phase::*;
        let word = self.status.load(SeqCst);
        let phases = [
            Free, Dropping, Building, Live, Shadow, Retired, Scratch, Free,
        ];
        let (id, index) = (word >> PHASE_BITS, self.index.load(Acquire));
        (
            RelationKey { id, index },
            phases[word as usize % phases.len()],
        )
    }

    fn set_status(&self, key: RelationKey, phase: Phase) {
        self.status
            .swap(key.id << PHASE_BITS | phase as u64, SeqCst);
    }

    fn set_phase(&self, phase: Phase) {
        self.set_status(self.status().0, phase);
    }

    /// Whether it is or was last `key`'s.
    #[inline]
    pub fn has_id_of(&self, key: RelationKey) -> bool {
        self.status.load(SeqCst) >> PHASE_BITS == key.id
    }

    /// Whether `key` has pages that can be read and written back.
    #[inline]
    pub fn exists(&self, key: RelationKey) -> bool {
        let (found, phase) = self.status();
        found.id == key.id && !matches!(phase, Phase::Free | Phase::Dropping)
    }

    /// The size of a fork in pages, if the relation exists.
    #[inline]
    pub fn size(&self, key: RelationKey, fork: usize) -> Option<u64> {
        // The id comes second, so that it vouches for the size.
        self.forks[fork].size(key).filter(|_| self.has_id_of(key))
    }

    #[inline]
    fn is(&self, flags: u32) -> bool {
        self.flags.load(SeqCst) & flags != 0
    }

    fn set(&self, flag: u32, is_on: bool) {
        if self.is(flag) != is_on {
            self.flags.swap(self.flags.load(Relaxed) ^ flag, SeqCst);
        }
    }

    /// Whether only the holder of its lock may change its pages. A dropped relation stays frozen.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.is(FROZEN)
    }

    /// Keeps others' changes out until the operation ends.
    pub fn freeze(&self) {
        self.set(FROZEN, true);
    }

    /// Whether changes to its pages go into the WAL.
    #[inline]
    pub fn is_logged(&self) -> bool {
        !self.is(UNLOGGED | UNNAMED)
    }

    /// Whether it is to be empty after a crash.
    pub fn is_unlogged(&self) -> bool {
        self.is(UNLOGGED)
    }

    /// Sets [`Self::is_unlogged`], while it is being built.
    pub fn set_unlogged(&self, is_unlogged: bool) {
        self.set(UNLOGGED, is_unlogged);
    }

    /// The views that have it.
    pub fn life(&self) -> Range<u64> {
        self.born.load(SeqCst)..self.died.load(SeqCst)
    }

    /// Since this LSN, only commits that stamp their pages have changed what its blocks hold. It is
    /// past every [`Horizon`](crate::Horizon) while readers have more to check than that.
    #[inline(always)]
    pub fn steady_since(&self) -> u64 {
        self.steady_since.load(SeqCst)
    }

    pub(crate) fn name_cell(&self) -> &NameCell {
        &self.names[self.name_in_use.load(SeqCst) as usize]
    }

    /// The name, if `key` exists.
    pub fn name(&self, key: RelationKey) -> Option<String> {
        loop {
            let version = || (self.named_lsn(), self.name_in_use.load(SeqCst));
            let (before, name) = (version(), self.name_cell().bytes().collect());
            if version() == before {
                return String::from_utf8(name).ok().filter(|_| self.exists(key));
            }
        }
    }

    /// Since when it has had its name. Read the name first.
    pub fn named_lsn(&self) -> u64 {
        self.named.load(SeqCst)
    }

    /// Plans to give it another name.
    pub fn plan_name(&self, name: &str) {
        let spare = 1 - self.name_in_use.load(Relaxed);
        self.names[spare as usize].store(name.as_bytes());
        self.plan.name.store(spare + 1, Release);
    }

    /// The name that is planned for it.
    pub fn planned_name(&self) -> Option<String> {
        let spare = self.plan.name.load(Acquire).checked_sub(1)?;
        String::from_utf8(self.names[spare as usize].bytes().collect()).ok()
    }

    /// Gives it the name that is planned, if one is.
    pub(crate) fn take_planned_name(&self, lsn: u64) {
        if let Some(spare) = self.plan.name.load(Acquire).checked_sub(1) {
            self.named.swap(lsn, SeqCst);
            self.name_in_use.swap(spare, SeqCst);
        }
    }

    /// Gives its forks the sizes that are planned.
    pub(crate) fn resize(&self, lsn: u64) {
        let key = self.status().0;
        for (index, fork) in self.forks.iter().enumerate() {
            let growth = self.plan.growth(index).unwrap_or(0);
            if let Some(cut) = self.plan.cut(index) {
                self.steady_since.fetch_max(lsn, SeqCst);
                fork.note_truncation(lsn);
                fork.set_size(key, cut.max(growth));
            } else {
                fork.grow(key, growth);
            }
        }
    }

    /// Makes a built relation live, or a shadow, as of `lsn`. The caller holds the catalog's lock too.
    pub fn publish(&self, lsn: u64) {
        self.born.swap(lsn, SeqCst);
        self.named.swap(lsn, SeqCst);
        self.set(UNNAMED, false);
        if self.shadowed().is_some() {
            self.set_phase(Phase::Shadow);
        } else {
            self.steady_since.swap(lsn, SeqCst);
            self.set_phase(Phase::Live);
        }
    }

    /// Makes a built relation the one that holds old versions.
    pub fn make_scratch(&self) {
        self.set_phase(Phase::Scratch);
    }

    /// The relation whose shadow it is, or is being built to be.
    pub fn shadowed(&self) -> Option<RelationKey> {
        key_in(&self.shadowed)
    }

    /// Sets [`Self::shadowed`], while it is being built.
    pub fn set_shadowed(&self, target: RelationKey) {
        self.shadowed.store(Tag::new(target, 0, 0));
    }

    /// The shadow of a long change that has committed to it. It stays frozen while it has one.
    pub fn shadow(&self) -> Option<RelationKey> {
        key_in(&self.shadow)
    }

    /// That shadow, unless all its pages have been installed.
    pub fn shadow_to_read(&self) -> Option<RelationKey> {
        self.shadow().filter(|_| !self.is(INSTALLED))
    }

    /// Sets [`Self::shadow`].
    pub fn cast_shadow(&self, shadow: RelationKey) {
        self.steady_since.swap(u64::MAX, SeqCst);
        self.freeze();
        self.set(INSTALLED, false);
        self.shadow.store(Tag::new(shadow, 0, 0));
    }

    /// Has readers no longer look in its shadow.
    pub fn note_installed(&self) {
        self.set(INSTALLED, true);
    }

    pub(crate) fn lift_shadow(&self) {
        self.shadow.clear();
    }

    /// Whether readers without a view must wait.
    pub fn bars_readers(&self) -> bool {
        self.is(BARS_READERS)
    }

    /// Sets [`Self::bars_readers`]. The caller then looks for the readers that it has.
    pub fn bar_readers(&self) {
        self.steady_since.swap(u64::MAX, SeqCst);
        self.set(BARS_READERS, true);
    }

    /// Lets readers in again.
    pub fn lift_bar_on_readers(&self) {
        if self.bars_readers() {
            self.set(BARS_READERS, false);
            self.lock.bell.ring();
        }
    }

    /// Clears all that an operation has set, but for what its record has made last. The log ends at `tail`.
    pub fn end_operation(&self, tail: u64) {
        self.plan.clear();
        self.forks.iter().for_each(|fork| fork.lift_bar());
        if self.status().1 == Phase::Live && self.shadow().is_none() {
            if self.steady_since() == u64::MAX {
                self.steady_since.swap(tail.max(1), SeqCst);
            }
            self.set(FROZEN, false);
        }
    }

    /// Turns away all but the views from before `lsn`.
    pub(crate) fn end_life(&self, lsn: u64) {
        self.freeze();
        self.steady_since.swap(u64::MAX, SeqCst);
        self.died.swap(lsn, SeqCst);
    }

    pub(crate) fn retire(&self) {
        self.set_phase(Phase::Retired);
    }

    /// Makes every handle stale, those of views too.
    pub(crate) fn condemn(&self) {
        self.freeze();
        self.set_phase(Phase::Dropping);
        self.forks.iter().for_each(ForkState::end);
    }

    /// Offers the entry for reuse, once its files have been removed.
    pub fn free(&self) {
        assert_eq!(self.status().1, Phase::Dropping);
        self.set_phase(Phase::Free);
    }
}
