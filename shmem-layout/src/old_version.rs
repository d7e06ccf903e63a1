//! The index of what has been kept for views (rule 8).
//!
//! ```text
//!   dead -> pending, for the slot that is about to log a record -> good for the views in from..until
//!                 `-> dead again, if the record is not logged          `-> dead, once none is open
//! ```
//!
//! The bytes of the item with index `n` are block `n + 1` of a relation of their own.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::{AtomicU64, Shared};
use crate::tag::TagCell;
use crate::{Segment, SlotId, Tag};

/// In `until`, with a slot's code.
const PENDING: u64 = 1 << 63;
const PAGE: u64 = u64::MAX;
const NAME: u64 = u64::MAX - 1;

/// What an old version is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The page with its tag.
    Page,
    /// The name of the relation.
    Name,
    /// The size of the fork, which was this.
    Size(u64),
}

/// One old version.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct OldVersion {
    tag: TagCell,
    subject: AtomicU64,
    from: AtomicU64,
    until: AtomicU64,
}

impl OldVersion {
    /// Fills in a dead item, on behalf of `me`. The caller holds the index's lock.
    pub fn begin(&self, me: SlotId, tag: Tag, subject: Subject, from: u64) {
        self.until.swap(PENDING | u64::from(me.code()), SeqCst);
        self.tag.store(tag);
        let word = match subject {
            Subject::Page => PAGE,
            Subject::Name => NAME,
            Subject::Size(pages) => pages,
        };
        self.subject.store(word, Relaxed);
        self.from.store(from, Relaxed);
    }

    /// Makes a pending item a version of nothing, since its page could not be filled.
    pub fn spoil(&self) {
        self.tag.clear();
    }

    /// Offers a pending item to the views before `until`. Zero gives it up.
    pub fn settle(&self, until: u64) {
        self.until.swap(until, SeqCst);
    }

    /// The views that it is good for, unless it is pending.
    pub fn lsns(&self) -> Option<Range<u64>> {
        let until = self.until.load(SeqCst);
        (until & PENDING == 0).then(|| self.from.load(Relaxed)..until)
    }

    /// What it is of.
    pub fn subject(&self) -> Subject {
        match self.subject.load(Relaxed) {
            PAGE => Subject::Page,
            NAME => Subject::Name,
            pages => Subject::Size(pages),
        }
    }

    /// Whether it has `tag`, and is good for the view as of `lsn`.
    pub fn is_for(&self, tag: Tag, lsn: u64) -> bool {
        self.lsns().is_some_and(|lsns| lsns.contains(&lsn)) && self.tag.is(tag)
    }
}

impl Segment {
    /// Settles what `dead` had pending, by whether it logged its record.
    pub(crate) fn settle_old_versions(&self, dead: SlotId) {
        let (pending, index) = (PENDING | u64::from(dead.code()), self.old_versions());
        let until = self.slot(dead).unapplied_record().unwrap_or(0);
        for version in index.items() {
            if version.until.load(SeqCst) == pending {
                version.settle(until);
            }
        }
        index.lock().unlock_if_held_by(dead);
    }
}
