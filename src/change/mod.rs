//! Atomic changes to pages. A change edits its pages in place, while it owns their frames.
//!
//! ```text
//!  edit:    save the before-image in the slot, note the words privately, change the bytes
//!  commit:  mark the pages dirty, log one record, stamp LSNs and grow sizes, release
//! ```
//!
//! A reaper can finish either from the segment alone: see `Segment::release_dead_slot`.
//! A long change is made of such short ones: see `long`, `long_commit` and `install`.

mod acquire;
mod beside_views;
mod block_set;
mod commit;
mod edits;
mod install;
mod long;
mod long_commit;
mod page;
mod readers;

use std::cell::{Cell, RefCell};

use shmem_layout::{ChangeState, HeldFrames, RelationKey};

use self::edits::Edits;
pub(crate) use self::install::{finish_abandoned_installs, finish_install, hand_over_installs};
pub(crate) use self::long::LongState;
pub(crate) use self::page::ChangedPage;
use crate::pool::PoolHandle;
use crate::run::SlotHandle;
use crate::view::Kept;
use crate::wal::record::Draft;
use crate::{Error, ErrorKind, Result};

/// What a backend keeps from one change to the next.
#[derive(Debug)]
pub(crate) struct Changes {
    state: ChangeState<Edits>,
    draft: RefCell<Draft>,
    kept: RefCell<Kept>,
    /// A relation that refused the last change. The next waits for it while it holds nothing.
    refused_by: Cell<Option<RelationKey>>,
    /// When a commit should next make sure that the group has a supervisor.
    next_watch_ns: Cell<u64>,
    last_commit: Cell<u64>,
}

impl Changes {
    pub fn new(me: &SlotHandle) -> Self {
        Self {
            state: ChangeState::new(me.segment.clone(), me.id),
            draft: RefCell::default(),
            kept: RefCell::default(),
            refused_by: Cell::new(None),
            next_watch_ns: Cell::new(0),
            last_commit: Cell::new(0),
        }
    }

    /// The latest LSN that a commit has returned, or zero.
    pub fn last_commit(&self) -> u64 {
        self.last_commit.get()
    }

    #[inline]
    pub fn begin<'b>(&'b self, pool: &'b PoolHandle) -> Result<OpenChange<'b>> {
        let frames = self.state.begin().ok_or_else(|| {
            let message = "this backend has a change open, or has forgotten one; finish it, or use another backend";
            Error::new(ErrorKind::ChangeInProgress, message)
        })?;
        Ok(OpenChange {
            changes: self,
            pool,
            frames,
            lsn_seen: Cell::new(0),
            is_logged: false,
        })
    }
}

/// A change that is under way. Dropping it puts every page back as it was.
#[derive(Debug)]
pub(crate) struct OpenChange<'b> {
    changes: &'b Changes,
    pool: &'b PoolHandle,
    frames: HeldFrames<'b, Edits>,
    /// The latest LSN among the pages that were released early.
    lsn_seen: Cell<u64>,
    is_logged: bool,
}

impl Drop for OpenChange<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_logged && !self.pool.me.run.generation.is_forked() {
            let is_unchanged = |edits: &Edits| if edits.is_empty() { Ok(()) } else { Err(()) };
            if self
                .frames
                .try_for_each(|_, _, edits| is_unchanged(edits))
                .is_err()
            {
                self.pool.me.slot().rollbacks.add(1);
            }
        }
    }
}
