//! Values too large for one change.
//!
//! They are written ahead, a few pages to a change, and a last change puts them in their leaves.
//! Until then their pages are listed in one of the header's *lanes*, whose owner keeps a lock on
//! it. That lock dies with its process, so a lane with pages and no lock is abandoned, and the next
//! writer that needs a page frees it. These locks are taken and tested only while holding the header.

use std::time::Duration;

use super::allocate::try_own;
use super::chain::{Chain, DATA_BYTES};
use super::change::{self, Attempt, TreeChange};
use super::durability::Durability;
use super::header::List;
use super::tree::Tree;
use crate::{Backend, Error, ErrorKind, Lock, Result};

/// The most pages of values in one change: few enough for the smallest pool.
pub(super) const STEP_PAGES: usize = 16;
pub(super) const STEP_BYTES: usize = STEP_PAGES * DATA_BYTES;

/// A lane of one map. Dropping it before [`Lane::hand_over`] commits abandons its pages.
pub(super) struct Lane<'a> {
    pub tree: &'a Tree,
    list: List,
    written: Chain,
    _lock: Lock<&'a Backend>,
}

impl<'a> Lane<'a> {
    /// Waits for an empty lane. A caller that needs several takes them in the order of their maps.
    pub fn claim(tree: &'a Tree, backend: &'a Backend) -> Result<Self> {
        loop {
            let (lane, _) = change::commit(backend, Durability::Deferred, |change| {
                let header = change.lock_header(tree)?;
                change.reclaim(tree)?;
                for list in List::lanes().filter(|list| list.of(&change[header]).is_empty()) {
                    if let Some(lock) = try_own(tree, backend, list)? {
                        let written = Chain::default();
                        return Ok(Some(Lane {
                            tree,
                            list,
                            written,
                            _lock: lock,
                        }));
                    }
                }
                Ok(None)
            })?;
            match lane {
                Some(lane) => return Ok(lane),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Adds `value` to the lane, and returns the part of the lane's chain that holds it.
    pub fn write(&mut self, backend: &Backend, value: &[u8]) -> Result<Chain> {
        let (tree, mut chain) = (self.tree, Chain::default());
        for step in value.chunks(STEP_BYTES) {
            let (added, _) = change::commit(backend, Durability::Deferred, |change| {
                self.confirm(change)?;
                let added = change.write_chain(tree, step)?;
                let all = change.join(tree, self.written, added)?;
                self.set(change, all).map(|()| added)
            })?;
            (chain, self.written) = (chain.then(added), self.written.then(added));
        }
        Ok(chain)
    }

    /// Empties the lane, in the change that puts all its values in their leaves.
    pub fn hand_over(&self, change: &mut TreeChange<'_>) -> Attempt<()> {
        self.confirm(change)?;
        self.set(change, Chain::default())
    }

    fn set(&self, change: &mut TreeChange<'_>, chain: Chain) -> Attempt<()> {
        let header = change.lock_header(self.tree)?;
        Ok(self.list.set(&mut change[header], chain)?)
    }

    /// Clearing a map empties its lanes too, and their owners must begin again.
    fn confirm(&self, change: &mut TreeChange<'_>) -> Attempt<()> {
        let header = change.lock_header(self.tree)?;
        if self.list.of(&change[header]).pages != self.written.pages {
            return Err(Error::new(ErrorKind::Busy, "the map has been cleared; try again").into());
        }
        Ok(())
    }
}
