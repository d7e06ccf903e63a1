//! Which views are open, and as of when (rule 8).
//!
//! A view is an LSN in a slot. It is published under the WAL's insert lock, in a new epoch, so a
//! record that is logged after it was built by somebody who knew of it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::{AtomicU64, Row, Shared};
use crate::tag::TagCell;
use crate::{ChainsHead, Counter, RelationKey, Segment, SlotId, Tag, WalInsertion};

const WORDS: usize = (1 << SlotId::BITS) / 64;

/// The places of the ones in a row of bits, in order.
pub(crate) fn set_bits(words: &[AtomicU64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(nth, word)| {
        let without_lowest = |rest: &u64| Some(rest & rest.wrapping_sub(1));
        std::iter::successors(Some(word.load(SeqCst)), without_lowest)
            .take_while(|&rest| rest != 0)
            .map(move |rest| nth * 64 + rest.trailing_zeros() as usize)
    })
}

/// The latest LSN that a slot reads as it finds it. One comparison with it tells a hit from a read
/// that has more to do, in a view and outside one.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Horizon {
    /// Its difference from [`Horizon::NOW`], so that zero stands for that.
    lsn: AtomicU64,
    opened_ns: AtomicU64,
}

impl Horizon {
    /// That of a slot with no view.
    pub const NOW: u64 = u64::MAX - 1;
    /// That of a view that has expired. It is before every relation's birth.
    pub const NEVER: u64 = 0;

    /// The horizon.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.lsn.load(SeqCst) ^ Self::NOW
    }

    /// Moves it. The caller is the slot or its reaper.
    pub fn set(&self, lsn: u64) {
        self.lsn.swap(lsn ^ Self::NOW, SeqCst);
    }

    /// When the slot's last view was opened, on the coarse clock.
    pub fn opened_ns(&self) -> u64 {
        self.opened_ns.load(Relaxed)
    }
}

/// What all views have in common.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Views {
    /// A bit for each slot that may have a view.
    open: Row<AtomicU64, WORDS>,
    /// A page of the relation that holds old versions, if there is one.
    relation: TagCell,
    /// The end of the last record that dropped a relation which a view still had.
    last_retired: AtomicU64,
    pub(crate) old_versions: ChainsHead,
    /// Old versions of pages that have been saved.
    pub saved: Counter,
    /// Views that have been made to fail.
    pub expired: Counter,
}

impl Views {
    /// The relation that holds old versions. It changes only under the catalog's lock, while no
    /// view is open.
    pub fn relation(&self) -> Option<RelationKey> {
        let tag = self.relation.load();
        (tag != Tag::NONE).then(|| tag.key())
    }

    /// Sets [`Self::relation`].
    pub fn set_relation(&self, key: Option<RelationKey>) {
        match key {
            Some(key) => self.relation.store(Tag::new(key, 0, 0)),
            None => self.relation.clear(),
        }
    }

    /// Only a view from before this LSN can be keeping a dropped relation.
    pub fn last_retired(&self) -> u64 {
        self.last_retired.load(SeqCst)
    }

    pub(crate) fn note_retirement(&self, lsn: u64) {
        self.last_retired.fetch_max(lsn, SeqCst);
    }
}

impl WalInsertion<'_> {
    /// Opens a view of all that has been committed, and returns its LSN.
    pub fn open_view(&self, now_ns: u64) -> u64 {
        let (segment, me) = (self.segment, self.me);
        // Records end at multiples of 8, so this sees no more than an empty log has.
        let lsn = segment.head().wal.tail().max(1);
        let horizon = &segment.slot(me).horizon;
        horizon.opened_ns.store(now_ns, Relaxed);
        horizon.set(lsn);
        segment.head().views.open[me.index() / 64].fetch_or(1 << (me.index() % 64), SeqCst);
        crash_point!("view.published");
        self.new_epoch();
        lsn
    }
}

impl Segment {
    /// Ends the view of `slot`, if it has one. The caller is that slot or its reaper.
    pub fn close_view(&self, slot: SlotId) {
        self.slot(slot).horizon.set(Horizon::NOW);
        self.head().views.open[slot.index() / 64].fetch_and(!(1 << (slot.index() % 64)), SeqCst);
    }

    /// Whether a view may be open. It is all that a commit pays for them otherwise.
    #[inline]
    pub fn may_have_views(&self) -> bool {
        self.view_bits().iter().any(|word| word.load(SeqCst) != 0)
    }

    #[inline]
    fn view_bits(&self) -> &[AtomicU64] {
        &self.head().views.open[..self.geometry().slots.div_ceil(64)]
    }

    /// The slots that have a view, expired or not.
    pub fn viewers(&self) -> impl Iterator<Item = SlotId> {
        set_bits(self.view_bits()).map(SlotId::new)
    }

    /// The open views that have not expired, each with its slot.
    pub fn open_views(&self) -> impl Iterator<Item = (SlotId, u64)> {
        self.viewers()
            .map(|id| (id, self.slot(id).horizon.get()))
            .filter(|(_, lsn)| ![Horizon::NOW, Horizon::NEVER].contains(lsn))
    }

    /// Whether an open view is as of one of these LSNs.
    pub fn has_view_in(&self, lsns: std::ops::Range<u64>) -> bool {
        self.open_views().any(|(_, lsn)| lsns.contains(&lsn))
    }

    /// Makes the view that `slot` has as of `lsn` fail, unless it has ended.
    pub fn expire_view(&self, slot: SlotId, lsn: u64) {
        let (word, never) = (&self.slot(slot).horizon.lsn, Horizon::NEVER ^ Horizon::NOW);
        if (word.compare_exchange(lsn ^ Horizon::NOW, never, SeqCst, SeqCst)).is_ok() {
            self.head().views.expired.add(1);
        }
    }
}
