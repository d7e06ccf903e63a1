//! A change together with the pages that it holds, and the loop that retries it (rule 4).

use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::chain;
use super::descend::Target;
use super::durability::{Durability, Promised};
use super::node::{self, Node};
use super::tree::Tree;
use crate::{Backend, Block, Change, Error, ErrorKind, Lookups, Lsn, PageMut, Result};

/// Writers that keep the lock order can still meet a cycle through a stale pointer, a copy or a long
/// change, and letting go of everything ends it. One that keeps coming back runs through a lock of
/// the caller's own.
pub(super) const DEADLOCKS_MAX: usize = 100;

/// A page that a [`TreeChange`] holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct LockedPage(usize);

pub(super) struct TreeChange<'c> {
    pub backend: &'c Backend,
    change: &'c Change<'c>,
    pages: Vec<Held<'c>>,
    promised: Promised,
}

struct Held<'c> {
    page: PageMut<'c>,
    is_edited: bool,
}

/// Why an attempt at a change ended early. It is rolled back either way.
pub(super) enum Abort {
    /// Another backend holds this page. Wait for it with nothing held, and try again.
    WaitFor(Block),
    Failed(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Abort {
        Abort::Failed(error)
    }
}

pub(super) type Attempt<T> = std::result::Result<T, Abort>;

/// Commits what `body` does. It runs again, in a new change, each time that it has to wait. The
/// caller flushes a durable change.
pub(super) fn commit<T>(
    backend: &Backend,
    durability: Durability,
    body: impl FnMut(&mut TreeChange<'_>) -> Attempt<T>,
) -> Result<(T, Lsn)> {
    commit_if(backend, durability, None, body)
}

/// [`commit`], by [`Change::commit_if`] if there are `lookups`.
pub(super) fn commit_if<T>(
    backend: &Backend,
    durability: Durability,
    lookups: Option<&Lookups>,
    mut body: impl FnMut(&mut TreeChange<'_>) -> Attempt<T>,
) -> Result<(T, Lsn)> {
    loop {
        let change = backend.change()?;
        let mut edit = TreeChange {
            backend,
            change: &change,
            pages: Vec::new(),
            promised: Promised::default(),
        };
        match body(&mut edit) {
            Ok(value) => {
                edit.mark_leaves(durability)?;
                let lsn = match lookups {
                    Some(lookups) => change.commit_if(lookups),
                    None => change.commit(),
                };
                return Ok((value, lsn?));
            }
            Err(Abort::Failed(error)) => return Err(error),
            Err(Abort::WaitFor(block)) => {
                drop(edit);
                drop(change);
                match backend.change()?.page(block) {
                    Err(error) if error.kind() != ErrorKind::PastEnd => return Err(error),
                    _ => {}
                }
            }
        }
    }
}

/// Runs `attempt` again for as long as it only has to give way to others. It holds nothing between.
#[inline]
pub(super) fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut deadlocks = 0;
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Deadlock && deadlocks < DEADLOCKS_MAX => {
                deadlocks += 1;
            }
            // A copy or a long change has one of the maps, and our next change waits for it.
            Err(error) if error.kind() == ErrorKind::Busy => {}
            outcome => return outcome,
        }
    }
}

impl<'c> TreeChange<'c> {
    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn number(&self, page: LockedPage) -> u32 {
        self[page].block().number()
    }

    pub fn node<'a>(&'a self, tree: &'a Tree, page: LockedPage) -> Result<Node<'a>> {
        tree.node(self.number(page), &self[page])
    }

    pub fn held(&self, tree: &Tree, number: u32) -> Option<LockedPage> {
        let block = tree.block(number);
        self.pages
            .iter()
            .rposition(|held| held.page.block() == block)
            .map(LockedPage)
    }

    fn keep(&mut self, page: PageMut<'c>) -> LockedPage {
        self.promised.note(&page, page.lsn());
        self.pages.push(Held {
            page,
            is_edited: false,
        });
        LockedPage(self.pages.len() - 1)
    }

    fn mark_leaves(self, durability: Durability) -> Result<()> {
        if durability == Durability::Deferred {
            self.promised.make_durable(self.backend)?;
        }
        let mut edited = self.pages.into_iter().filter(|held| held.is_edited);
        edited.try_for_each(|mut held| {
            node::set_mark(&mut held.page, durability == Durability::Immediate)
        })
    }

    pub fn lock(&mut self, tree: &Tree, number: u32) -> Result<LockedPage> {
        if let Some(page) = self.held(tree, number) {
            return Ok(page);
        }
        let page = self
            .change
            .page(tree.block(number))
            .map_err(|error| tree.as_damage(number, error))?;
        Ok(self.keep(page))
    }

    /// Locks a page that is past the header's `end`. One that a compaction left there is a link.
    pub fn lock_unused(&mut self, tree: &Tree, number: u32) -> Result<LockedPage> {
        match self.change.new_page(tree.block(number)) {
            Ok(page) => Ok(self.keep(page)),
            Err(error) if matches!(error.kind(), ErrorKind::BlockInUse | ErrorKind::OwnPage) => {
                let page = self.lock(tree, number)?;
                chain::next(tree, number, &self[page]).map(|_| page)
            }
            Err(error) => Err(tree.as_gone(error)),
        }
    }

    pub fn try_lock(&mut self, tree: &Tree, number: u32) -> Result<Option<LockedPage>> {
        if let Some(page) = self.held(tree, number) {
            return Ok(Some(page));
        }
        let page = self
            .change
            .try_page(tree.block(number))
            .map_err(|error| tree.as_damage(number, error))?;
        Ok(page.map(|page| self.keep(page)))
    }

    /// Locks a page within `patience`, or aborts the attempt to wait for it.
    pub fn lock_or_retry(
        &mut self,
        tree: &Tree,
        number: u32,
        patience: Duration,
    ) -> Attempt<LockedPage> {
        if let Some(page) = self.held(tree, number) {
            return Ok(page);
        }
        match self.change.page_within(tree.block(number), patience) {
            Ok(page) => Ok(self.keep(page)),
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Deadlock) => {
                Err(Abort::WaitFor(tree.block(number)))
            }
            Err(error) => Err(tree.as_damage(number, error).into()),
        }
    }

    /// Locks the leaf for `key`. The caller holds only leaves, and either that one or none that
    /// is later in the lock order.
    pub fn lock_leaf(&mut self, tree: &Tree, key: &[u8]) -> Result<LockedPage> {
        if let Some(page) = self.held_leaf(tree, key) {
            return Ok(page);
        }
        loop {
            let pointer = tree.descend(self.backend, Target::At(key), |_, _| Ok(()))?;
            if self.held(tree, pointer.to).is_none()
                && let Some(page) = tree.if_there(self.change.page(tree.block(pointer.to)))?
            {
                if tree
                    .node_for(Target::At(key), 0, pointer.to, &page)
                    .is_some()
                {
                    return Ok(self.keep(page));
                }
                self.change.release(page)?;
            }
            tree.confirm_stale(self.backend, pointer)?;
        }
    }

    pub fn held_leaf(&self, tree: &Tree, key: &[u8]) -> Option<LockedPage> {
        let mut latest_first = (0..self.len()).rev().map(LockedPage);
        latest_first.find(|&page| self.is_leaf_for(tree, key, page))
    }

    /// The leaf for `key`, which was `locked` before this change's own splits and merges.
    pub fn leaf_now(&self, tree: &Tree, key: &[u8], locked: LockedPage) -> Result<LockedPage> {
        Some(locked)
            .filter(|&page| self.is_leaf_for(tree, key, page))
            .or_else(|| self.held_leaf(tree, key))
            .ok_or_else(|| tree.damaged(self.number(locked), "is put to two uses"))
    }

    fn is_leaf_for(&self, tree: &Tree, key: &[u8], page: LockedPage) -> bool {
        let number = self.number(page);
        self[page].block() == tree.block(number)
            && tree
                .node_for(Target::At(key), 0, number, &self[page])
                .is_some()
    }
}

impl<'c> Index<LockedPage> for TreeChange<'c> {
    type Output = PageMut<'c>;

    fn index(&self, page: LockedPage) -> &PageMut<'c> {
        &self.pages[page.0].page
    }
}

impl<'c> IndexMut<LockedPage> for TreeChange<'c> {
    fn index_mut(&mut self, page: LockedPage) -> &mut PageMut<'c> {
        let held = &mut self.pages[page.0];
        held.is_edited = true;
        &mut held.page
    }
}
