//! Handing out pages and taking them back, while holding the header (rule 3).

use std::time::Duration;

use super::chain::{self, Chain, DATA_BYTES, LINK_BYTES};
use super::change::{Attempt, LockedPage, TreeChange};
use super::header::{self, List};
use super::tree::{HEADER, Tree};
use crate::{Backend, Lock, LockMode, Result};

/// How long a change waits for the header before it lets go of its leaves. A batch that hands over
/// its lanes may hold a later map's, against the lock order, and must not be waited on for ever.
const PATIENCE: Duration = Duration::from_millis(2);

/// Becomes the owner of a list, unless it has a live one.
pub(super) fn try_own<'b>(
    tree: &Tree,
    backend: &'b Backend,
    list: List,
) -> Result<Option<Lock<&'b Backend>>> {
    backend.try_lock(list.lock_key(tree), LockMode::Exclusive)
}

impl TreeChange<'_> {
    pub fn lock_header(&mut self, tree: &Tree) -> Attempt<LockedPage> {
        let page = self.lock_or_retry(tree, HEADER, PATIENCE)?;
        header::check(tree, &self[page])?;
        Ok(page)
    }

    /// A page to overwrite: a spare one if there is any, else a new one.
    pub fn allocate(&mut self, tree: &Tree) -> Attempt<LockedPage> {
        let header = self.lock_header(tree)?;
        if List::FREE.of(&self[header]).is_empty() {
            self.reclaim(tree)?;
        }
        for list in List::SPARE {
            if let Some(page) = self.pop(tree, list)? {
                return Ok(page);
            }
        }
        let number = header::end(&self[header]);
        let end = number
            .checked_add(1)
            .ok_or_else(|| header::full(tree.relation.name()))?;
        header::set_end(&mut self[header], end)?;
        Ok(self.lock_unused(tree, number)?)
    }

    /// Takes the first page off a list.
    pub fn pop(&mut self, tree: &Tree, list: List) -> Attempt<Option<LockedPage>> {
        let header = self.lock_header(tree)?;
        let mut chain = list.of(&self[header]);
        if chain.is_empty() {
            return Ok(None);
        }
        let page = self.lock(tree, chain.first)?;
        chain.first = chain::next(tree, chain.first, &self[page])?;
        chain.pages -= 1;
        list.set(&mut self[header], chain)?;
        Ok(Some(page))
    }

    /// Puts `chain` at the front of a list.
    pub fn push(&mut self, tree: &Tree, list: List, chain: Chain) -> Attempt<()> {
        let header = self.lock_header(tree)?;
        let joined = self.join(tree, chain, list.of(&self[header]))?;
        Ok(list.set(&mut self[header], joined)?)
    }

    /// Moves all the pages of one list to another.
    pub fn pour(&mut self, tree: &Tree, from: List, to: List) -> Attempt<()> {
        let header = self.lock_header(tree)?;
        let chain = from.of(&self[header]);
        from.set(&mut self[header], Chain::default())?;
        self.push(tree, to, chain)
    }

    pub fn free_chain(&mut self, tree: &Tree, chain: Chain) -> Attempt<()> {
        let header = self.lock_header(tree)?;
        let is_compacting = header::is_compacting(&self[header]);
        self.push(
            tree,
            if is_compacting {
                List::UNSORTED
            } else {
                List::FREE
            },
            chain,
        )
    }

    pub fn free_page(&mut self, tree: &Tree, page: LockedPage) -> Attempt<()> {
        self[page].write(0, &chain::link(0))?;
        self.free_chain(tree, Chain::single(self.number(page)))
    }

    /// Makes one chain of two.
    pub fn join(&mut self, tree: &Tree, front: Chain, back: Chain) -> Result<Chain> {
        if !front.is_empty() {
            let last = self.lock(tree, front.last)?;
            if chain::next(tree, front.last, &self[last])? != back.first {
                self[last].write(0, &chain::link(back.first))?;
            }
        }
        Ok(front.then(back))
    }

    /// Writes `bytes` to a new chain.
    pub fn write_chain(&mut self, tree: &Tree, bytes: &[u8]) -> Attempt<Chain> {
        let mut written = Chain::default();
        for data in bytes.chunks(DATA_BYTES) {
            let page = self.allocate(tree)?;
            let (link, rest) = self[page]
                .bytes_mut(0..LINK_BYTES + data.len())?
                .split_at_mut(LINK_BYTES);
            link.copy_from_slice(&chain::link(0));
            rest.copy_from_slice(data);
            written = self.join(tree, written, Chain::single(self.number(page)))?;
        }
        Ok(written)
    }

    /// Frees what the dead, and those that gave up, have left in their lists.
    pub fn reclaim(&mut self, tree: &Tree) -> Attempt<()> {
        let (header, backend) = (self.lock_header(tree)?, self.backend);
        if header::is_compacting(&self[header]) && try_own(tree, backend, List::RETIRED)?.is_some()
        {
            self.end_compaction(tree)?;
        }
        for lane in List::lanes() {
            let left = lane.of(&self[header]);
            if !left.is_empty() && try_own(tree, backend, lane)?.is_some() {
                self.free_chain(tree, left)?;
                lane.set(&mut self[header], Chain::default())?;
            }
        }
        Ok(())
    }

    pub fn end_compaction(&mut self, tree: &Tree) -> Attempt<()> {
        let header = self.lock_header(tree)?;
        header::set_compacting(&mut self[header], false)?;
        self.pour(tree, List::RETIRED, List::FREE)?;
        self.pour(tree, List::UNSORTED, List::FREE)
    }
}
