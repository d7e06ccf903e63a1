//! What an operation on the catalog is to do to each relation that it has locked. The plan lies in the
//! relation's entry, so that a reaper can carry it out.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::{AtomicU32, AtomicU64, Row, Shared};
use crate::{FORKS, Phase, RelationEntry, RelationKey, Segment};

/// Whether a relation comes or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A live relation stays, and one that is being built is thrown away.
    Keep,
    /// It has been built, and becomes live or a shadow.
    Publish,
    /// It is dropped.
    Drop,
}

/// One relation's part in an operation. Zero stands for nothing, so each number is stored plus one.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct Plan {
    fate: AtomicU32,
    /// Which of the entry's two names it is to have.
    pub(crate) name: AtomicU32,
    cuts: Row<AtomicU64, FORKS>,
    growths: Row<AtomicU64, FORKS>,
}

impl Plan {
    /// Whether the relation comes or goes.
    pub fn fate(&self) -> Fate {
        [Fate::Keep, Fate::Publish, Fate::Drop][self.fate.load(Acquire) as usize]
    }

    /// Sets [`Self::fate`].
    pub fn set_fate(&self, fate: Fate) {
        self.fate.store(fate as u32, Release);
    }

    /// The size to which a fork is truncated.
    pub fn cut(&self, fork: usize) -> Option<u64> {
        self.cuts[fork].load(Acquire).checked_sub(1)
    }

    /// Sets [`Self::cut`].
    pub fn set_cut(&self, fork: usize, pages: u64) {
        self.cuts[fork].store(pages + 1, Release);
    }

    /// The size to which a fork is then extended.
    pub fn growth(&self, fork: usize) -> Option<u64> {
        self.growths[fork].load(Acquire).checked_sub(1)
    }

    /// Sets [`Self::growth`].
    pub fn set_growth(&self, fork: usize, pages: u64) {
        self.growths[fork].store(pages + 1, Release);
    }

    /// Whether it changes the size of a fork.
    pub fn resizes(&self, fork: usize) -> bool {
        self.cut(fork).or(self.growth(fork)).is_some()
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.fate() == Fate::Keep
            && self.name.load(Acquire) == 0
            && !(0..FORKS).any(|fork| self.resizes(fork))
    }

    pub(crate) fn clear(&self) {
        if !self.is_empty() {
            self.set_fate(Fate::Keep);
            self.name.store(0, Release);
            let sizes = self.cuts.iter().chain(self.growths.iter());
            sizes.for_each(|size| size.store(0, Release));
        }
    }
}

impl Segment {
    /// Carries out the plans of the entries `keys`, whose record ends at `lsn`. The caller holds
    /// the catalog's lock, or reaps its holder. It can be killed and run again.
    pub fn carry_out_plans(&self, keys: &[RelationKey], lsn: u64) {
        let relations = self.relations();
        let is_renamed = |&key: &RelationKey| relations.entry(key).planned_name().is_some();
        let carry_out = || {
            // A relation goes before its shadow does, so that nobody reads it without.
            let is_shadow = |key: &&RelationKey| relations.entry(**key).shadowed().is_some();
            let others = keys.iter().filter(|key| !is_shadow(key));
            for key in others.chain(keys.iter().filter(is_shadow)) {
                let entry = relations.entry(*key);
                match entry.plan.fate() {
                    Fate::Keep if entry.status().1 == Phase::Live => entry.resize(lsn),
                    Fate::Keep => continue,
                    Fate::Publish => self.publish(entry, lsn),
                    Fate::Drop => self.retire(entry, lsn),
                }
                if is_renamed(key) {
                    relations.set_stray(key.index(), true);
                    entry.take_planned_name(lsn);
                }
                crash_point!("catalog.plan_carried_out");
            }
        };
        if keys.len() > 1 || keys.iter().any(is_renamed) {
            relations.changing_names(carry_out);
        } else {
            carry_out();
        }
    }

    fn publish(&self, entry: &RelationEntry, lsn: u64) {
        entry.publish(lsn);
        if let Some(target) = entry.shadowed() {
            self.relations().entry(target).cast_shadow(entry.status().0);
        }
    }

    fn retire(&self, entry: &RelationEntry, lsn: u64) {
        if let Some(target) = entry.shadowed() {
            self.relations().entry(target).lift_shadow();
        }
        entry.end_life(lsn);
        if entry.status().1 != Phase::Dropping && self.has_view_in(entry.life()) {
            self.head().views.note_retirement(lsn);
            entry.retire();
        } else {
            self.condemn(entry);
        }
    }

    /// Makes every handle on a locked relation stale, and offers its frames to a pool that is growing.
    pub fn condemn(&self, entry: &RelationEntry) {
        /// The frames of a relation with no more pages than this are left to the clock.
        const WORTH_A_SEARCH: u64 = 256;
        let key = entry.status().0;
        let pages: u64 = (0..FORKS).filter_map(|fork| entry.size(key, fork)).sum();
        entry.condemn();
        if pages > WORTH_A_SEARCH && pages > self.pool().frames() as u64 / 32 {
            self.head().clock.set_unsearched(self.pool().frames());
        }
    }
}
