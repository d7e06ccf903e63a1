//! A frame's header: one cache line, and one word that says who may touch the page.
//!
//! ```text
//!  state:  owner (12) | writer (12) | usage (3) | VALID | DIRTY | REDIRTIED | OWED | URGENT
//! ```
//!
//! The *owner* has the frame alone: to change, load, evict or truncate it. The *writer* has a
//! copy on its way to disk, and keeps the frame from eviction but not from change. *Readers*
//! publish the frame in their own [`Shares`] and then look for an owner; an owner claims the word
//! and then looks for readers. Both are `SeqCst`, so at least one sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, Shared, in_program_order};
use crate::tag::TagCell;
use crate::{Bell, Shares, SlotId, Tag};

/// The most passes of the clock hand that use can buy a page.
pub const MAX_USAGE: u32 = 5;

const SLOT_MASK: u32 = (1 << SlotId::BITS) - 1;
const WRITER_SHIFT: u32 = SlotId::BITS;
const USAGE_SHIFT: u32 = 2 * SlotId::BITS;
const USAGE_MASK: u32 = 7;
const VALID: u32 = 1 << 27;
const DIRTY: u32 = 1 << 28;
/// Changed since the writer took its copy.
const REDIRTIED: u32 = 1 << 29;
/// A checkpoint waits for a write of the page to begin.
const OWED: u32 = 1 << 30;
/// That checkpoint found the frame owned, so whoever wants it next writes the page first.
const URGENT: u32 = 1 << 31;

const _: () = assert!(MAX_USAGE <= USAGE_MASK && USAGE_MASK << USAGE_SHIFT < VALID);

/// A frame's place in the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(u32);

impl FrameId {
    /// The frame at `index`.
    #[inline]
    pub fn new(index: usize) -> FrameId {
        FrameId(index as u32)
    }

    /// The index of the frame's header and of its page.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The form stored in the segment, where zero means no frame.
    #[inline]
    pub(crate) fn link(self) -> u32 {
        self.0 + 1
    }

    #[inline]
    pub(crate) fn from_link(link: u32) -> Option<FrameId> {
        link.checked_sub(1).map(FrameId)
    }
}

/// A value of the state word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameState(u32);

/// What the clock hand made of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sweep<C = ()> {
    /// Cold and clean, and now the sweeper's.
    Claimed(C),
    /// Cold, but it has to be written first.
    Dirty,
    /// It lost one usage count.
    Aged,
    /// Owned, shared, or being written.
    InUse,
}

impl FrameState {
    /// Who has the frame alone.
    #[inline]
    pub fn owner(self) -> Option<SlotId> {
        SlotId::from_code(self.0 & SLOT_MASK)
    }

    /// Who is writing a copy of the page.
    #[inline]
    pub fn writer(self) -> Option<SlotId> {
        SlotId::from_code(self.0 >> WRITER_SHIFT & SLOT_MASK)
    }

    /// The usage count.
    #[inline]
    pub fn usage(self) -> u32 {
        self.0 >> USAGE_SHIFT & USAGE_MASK
    }

    /// Whether the frame holds the page that its tag names.
    #[inline]
    pub fn is_valid(self) -> bool {
        self.0 & VALID != 0
    }

    /// Whether the page may differ from the disk's.
    #[inline]
    pub fn is_dirty(self) -> bool {
        self.0 & DIRTY != 0
    }

    /// Whether a checkpoint waits for a write of the page to begin.
    pub fn is_owed(self) -> bool {
        self.0 & OWED != 0
    }

    /// Whether the page should be written before it is changed again.
    #[inline]
    pub fn is_urgent(self) -> bool {
        self.0 & URGENT != 0 && self.writer().is_none()
    }

    /// Whether a write of the page could start now.
    pub fn awaits_write(self) -> bool {
        self.is_dirty() && self.owner().is_none() && self.writer().is_none()
    }

    /// Whether the hand would evict the page, once it has been written.
    pub fn is_dirty_victim(self) -> bool {
        self.usage() == 0 && self.awaits_write()
    }

    #[inline]
    fn with_owner(self, owner: SlotId) -> Self {
        Self(self.0 | owner.code())
    }

    #[inline]
    fn with_usage(self, usage: u32) -> Self {
        Self(self.0 & !(USAGE_MASK << USAGE_SHIFT) | usage << USAGE_SHIFT)
    }

    #[inline]
    fn used(self, usage_max: u32) -> Self {
        if self.usage() < usage_max {
            self.with_usage(self.usage() + 1)
        } else {
            self
        }
    }

    #[inline]
    fn dirtied(self) -> Self {
        Self(
            self.0
                | DIRTY
                | if self.writer().is_some() {
                    REDIRTIED
                } else {
                    0
                },
        )
    }

    fn cleaned(self) -> Self {
        Self(self.0 & !(DIRTY | OWED | URGENT))
    }

    fn after_write(self, written: bool) -> Self {
        let ended = Self(self.0 & !(SLOT_MASK << WRITER_SHIFT | REDIRTIED));
        match written {
            // A checkpoint may have counted on this write.
            false if self.is_dirty() => Self(ended.0 | OWED),
            false => ended,
            true if self.0 & REDIRTIED == 0 => ended.cleaned(),
            true => ended,
        }
    }

    fn after_sweep(self, sweeper: SlotId, cold: u32) -> (Self, Sweep) {
        match self {
            _ if self.owner().is_some() => (self, Sweep::InUse),
            _ if self.usage() > cold => (self.with_usage(self.usage() - 1), Sweep::Aged),
            _ if self.writer().is_some() => (self, Sweep::InUse),
            _ if self.is_dirty() => (self, Sweep::Dirty),
            _ => (self.with_owner(sweeper), Sweep::Claimed(())),
        }
    }
}

/// What happens to an owned frame if its owner's record reaches the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pending {
    /// It is only held.
    Nothing,
    /// It takes the record's LSN.
    Change,
    /// It is truncated away.
    Removal,
}

/// The header of one frame.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Frame {
    state: AtomicU32,
    /// The next frame in the page table's chain.
    pub(crate) next: AtomicU32,
    pub(crate) tag: TagCell,
    lsn: AtomicU64,
    /// Bit `slot % 64` is set if that slot may be reading. Only owners clear it, so that a
    /// repeated read need not write here, and an owner need not search every slot.
    readers: AtomicU64,
    /// The sum of the page's words as last committed, or zero if that has not been computed.
    sum: AtomicU64,
    /// What `sum` becomes if the owner's record is logged.
    pending_sum: AtomicU64,
    pending: AtomicU32,
    /// Rung when an owner, a writer or a reader lets go.
    pub bell: Bell,
}

const _: () = assert!(
    size_of::<Frame>() == 64,
    "a hit reads one line of the header"
);

impl Frame {
    /// The state now.
    #[inline]
    pub fn state(&self) -> FrameState {
        FrameState(self.state.load(SeqCst))
    }

    /// The page that the frame holds or is meant for.
    #[inline]
    pub fn tag(&self) -> Tag {
        self.tag.load()
    }

    /// The end of the last record that changed the page.
    #[inline]
    pub fn lsn(&self) -> u64 {
        self.lsn.load(Acquire)
    }

    /// The sum of the page's words as last committed, if it is known. The caller holds the frame.
    #[inline]
    pub fn sum(&self) -> Option<u64> {
        Some(self.sum.load(Relaxed)).filter(|&sum| sum != 0)
    }

    /// Says what the sum will be once the owner's next record is logged.
    #[inline]
    pub fn set_pending_sum(&self, sum: u64) {
        self.pending_sum.store(sum, Relaxed);
    }

    /// Applies a pure transition, and writes only if it changes the word.
    #[inline]
    fn transition<T>(&self, step: impl Fn(FrameState) -> (FrameState, T)) -> T {
        let mut before = self.state();
        loop {
            let (after, outcome) = step(before);
            if after == before {
                return outcome;
            }
            match self
                .state
                .compare_exchange_weak(before.0, after.0, SeqCst, SeqCst)
            {
                Ok(_) => return outcome,
                Err(now) => before = FrameState(now),
            }
        }
    }

    /// Shares the frame through `cell` of `me`'s shares, unless it is owned. The caller then
    /// confirms the tag, and that the returned state is valid.
    #[inline(always)]
    #[must_use]
    pub(crate) fn try_share(
        &self,
        id: FrameId,
        me: SlotId,
        shares: &Shares,
        cell: usize,
    ) -> Option<FrameState> {
        shares.publish(cell, id);
        // An owner from before the cell was published may be about to clear our bit.
        if self.state().owner().is_none() {
            self.flag_reader(me);
            // An owner who came since may have missed our bit.
            let state = self.state();
            if state.owner().is_none() {
                return Some(state);
            }
        }
        self.unshare(shares, cell);
        None
    }

    #[inline]
    fn flag_reader(&self, me: SlotId) {
        let bit = 1 << (me.index() % 64);
        if self.readers.load(SeqCst) & bit == 0 {
            self.readers.fetch_or(bit, SeqCst);
        }
    }

    /// Gives up a share.
    ///
    /// There is no fence before the ring, which would double the cost of a hit. So an owner who
    /// starts to listen in that instant sleeps until its first timeout.
    #[inline(always)]
    pub(crate) fn unshare(&self, shares: &Shares, cell: usize) {
        shares.withdraw(cell);
        self.bell.ring();
    }

    /// Counts a use, up to `usage_max`.
    #[inline]
    pub fn touch(&self, usage_max: u32) {
        self.transition(|state| (state.used(usage_max), ()));
    }

    /// Becomes the owner, and counts a use up to `usage_max`; or names the owner. The caller
    /// then confirms the tag and waits until there are no readers.
    #[inline]
    pub(crate) fn try_claim(&self, me: SlotId, usage_max: u32) -> Result<FrameState, SlotId> {
        self.transition(|state| match state.owner() {
            Some(owner) => (state, Err(owner)),
            None => (state.with_owner(me).used(usage_max), Ok(state)),
        })
    }

    /// Whether any slot still shares the frame. The caller owns it.
    #[inline]
    pub(crate) fn has_readers(&self, id: FrameId, all_shares: &[Shares]) -> bool {
        let flagged = self.readers.load(SeqCst);
        if flagged == 0 {
            return false;
        }
        let mut unchecked = flagged;
        while unchecked != 0 {
            let mut slots = all_shares[unchecked.trailing_zeros() as usize..]
                .iter()
                .step_by(64);
            if slots.any(|shares| shares.cell_of(id).is_some()) {
                return true;
            }
            unchecked &= unchecked - 1;
        }
        self.readers.fetch_and(!flagged, SeqCst);
        false
    }

    /// Passes the clock hand over the frame.
    pub(crate) fn sweep(&self, me: SlotId) -> Sweep {
        self.transition(|state| state.after_sweep(me, 0))
    }

    /// Passes the clock hand over the frame without claiming it, and returns its state if it was cold.
    pub fn age(&self) -> Option<FrameState> {
        self.transition(|state| match state.usage() {
            _ if state.owner().is_some() => (state, None),
            0 => (state, Some(state)),
            usage => (state.with_usage(usage - 1), None),
        })
    }

    /// Takes away the frame's usage count if it is at most `usage_max`, and says whether it is cold.
    pub fn cool(&self, usage_max: u32) -> bool {
        self.transition(|state| match state.usage() <= usage_max {
            true => (state.with_usage(0), true),
            false => (state, false),
        })
    }

    /// Like [`Frame::sweep`], with a usage count up to `cold` as good as none. It returns `Aged`
    /// without lowering the count, since only the hand may age pages that others use.
    pub(crate) fn sweep_if_cold(&self, me: SlotId, cold: u32) -> Sweep {
        self.transition(|state| match state.after_sweep(me, cold) {
            (_, Sweep::Aged) => (state, Sweep::Aged),
            other => other,
        })
    }

    /// Sets the usage count. The caller owns the frame.
    pub(crate) fn set_usage(&self, usage: u32) {
        self.transition(|state| (state.with_usage(usage), ()));
    }

    /// Declares that the frame holds its page, as of `lsn`. The caller owns it.
    #[inline]
    pub(crate) fn validate(&self, lsn: u64, sum: u64) {
        self.sum.store(sum, Relaxed);
        self.lsn.store(lsn, Release);
        self.transition(|state| (FrameState(state.0 | VALID), ()));
    }

    /// Applies the record that ends at `lsn`. The caller is the owner or its reaper.
    #[inline]
    pub(crate) fn stamp(&self, lsn: u64) {
        self.validate(lsn, self.pending_sum.load(Relaxed));
    }

    /// Forgets the page but keeps the tag. The caller owns the frame, and nobody is writing it.
    pub(crate) fn invalidate(&self) {
        let before = FrameState(
            self.state
                .fetch_and(!(VALID | DIRTY | OWED | URGENT), SeqCst),
        );
        assert!(
            before.writer().is_none(),
            "a page is forgotten while it is being written"
        );
        self.lsn.store(0, Release);
        self.sum.store(0, Relaxed);
    }

    /// Says what the owner's next record means for this frame. A changed page is dirty from
    /// here on, before it is logged, so that no checkpoint can pass it by.
    #[inline]
    pub(crate) fn set_pending(&self, pending: Pending) {
        self.pending.store(pending as u32, Relaxed);
        if pending == Pending::Change {
            self.transition(|state| (state.dirtied(), ()));
        }
    }

    #[inline]
    pub(crate) fn pending(&self) -> Pending {
        [Pending::Nothing, Pending::Change, Pending::Removal][self.pending.load(Relaxed) as usize]
    }

    /// Gives up ownership. A frame that never became valid is not left dirty.
    #[inline]
    pub(crate) fn release(&self) {
        in_program_order();
        self.pending.store(Pending::Nothing as u32, Relaxed);
        self.transition(|state| {
            assert!(
                state.owner().is_some() || std::thread::panicking(),
                "a frame without an owner is released"
            );
            let state = if state.is_valid() {
                state
            } else {
                state.cleaned()
            };
            (FrameState(state.0 & !SLOT_MASK), ())
        });
        self.bell.ring();
    }

    /// Turns ownership into a share, with no moment between.
    pub(crate) fn downgrade(&self, id: FrameId, me: SlotId, shares: &Shares, cell: usize) {
        shares.publish(cell, id);
        self.flag_reader(me);
        self.release();
    }

    /// Becomes the writer, if the page has none and is dirty or `even_if_clean`. Returns whether it
    /// is dirty. The caller shares the frame, and copies the page before it lets go.
    #[must_use]
    pub(crate) fn begin_write(&self, me: SlotId, even_if_clean: bool) -> Option<bool> {
        self.transition(|state| {
            if state.writer().is_some() || !(state.is_dirty() || even_if_clean) {
                return (state, None);
            }
            let writing = state.0 & !(OWED | URGENT) | me.code() << WRITER_SHIFT;
            (FrameState(writing), Some(state.is_dirty()))
        })
    }

    /// Ends a write. The page is clean if it was `written` and has not changed since the copy.
    pub(crate) fn end_write(&self, written: bool) {
        self.transition(|state| (state.after_write(written), ()));
        self.bell.ring();
    }

    /// Has a checkpoint wait for the page, if it is dirty, and says whether it is. From then on the
    /// page as it is now is on disk once the frame is neither owed nor being written.
    pub fn mark_owed(&self) -> bool {
        self.transition(|state| match state.is_dirty() {
            true => (FrameState(state.0 | OWED), true),
            false => (state, false),
        })
    }

    /// Has the next owner write the page, if it is still owed. A page that is nearly always owned
    /// would otherwise keep a checkpoint waiting for ever.
    pub fn mark_urgent(&self) {
        self.transition(|state| {
            (
                FrameState(state.0 | if state.is_owed() { URGENT } else { 0 }),
                (),
            )
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: SlotId = SlotId::new(7);
    const CLEAN: FrameState = FrameState(VALID);
    const WRITING: FrameState = FrameState(VALID | DIRTY | 3 << WRITER_SHIFT);

    #[test]
    fn sweep_claims_only_cold_clean_idle_frames() {
        let owned = CLEAN.with_owner(SlotId::new(0)).with_usage(2);
        for (case, before, after, outcome) in [
            ("cold", CLEAN, CLEAN.with_owner(ME), Sweep::Claimed(())),
            (
                "warm",
                CLEAN.with_usage(3),
                CLEAN.with_usage(2),
                Sweep::Aged,
            ),
            ("dirty", CLEAN.dirtied(), CLEAN.dirtied(), Sweep::Dirty),
            ("being written", WRITING, WRITING, Sweep::InUse),
            ("owned", owned, owned, Sweep::InUse),
        ] {
            assert_eq!(before.after_sweep(ME, 0), (after, outcome), "{case}");
        }
    }

    #[test]
    fn only_a_whole_write_of_the_latest_bytes_cleans_a_page() {
        for (case, before, written, after) in [
            ("written", WRITING, true, CLEAN),
            ("a failed gap", WRITING.cleaned(), false, CLEAN),
            ("failed", WRITING, false, FrameState(VALID | DIRTY | OWED)),
            (
                "changed meanwhile",
                WRITING.dirtied(),
                true,
                CLEAN.dirtied(),
            ),
        ] {
            assert_eq!(before.after_write(written), after, "{case}");
        }
    }
}
