//! The steps that every write consists of: conditions, puts and deletes.

use super::chain::{self, Chain, Large};
use super::change::{Attempt, LockedPage, TreeChange};
use super::keys::KeyRange;
use super::limits::{check_key, check_value};
use super::node::{Entry, Node};
use super::tree::Tree;
use crate::{Backend, Result};

/// A range of keys, and all that it holds.
pub(super) struct Contents {
    pub range: KeyRange,
    pub entries: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    /// The key must have this value, or be absent.
    Expect(Option<&'a [u8]>),
    /// The range that starts at the key must hold just this.
    ExpectRange(&'a Contents),
    /// A put, or a delete.
    Write(Option<&'a [u8]>),
}

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub tree: &'a Tree,
    pub key: &'a [u8],
    pub action: Action<'a>,
    /// What the caller knows a condition by. Of those that fail, the least is reported.
    pub number: usize,
}

/// What one leaf says of a step's condition.
pub(super) enum Verdict {
    Holds,
    Fails,
    /// It holds here, and goes on in the leaf for this key.
    GoesOn(Vec<u8>),
}

/// Puts steps in the lock order. Those of one key keep theirs.
pub(super) fn sort(steps: &mut [Step<'_>]) {
    steps.sort_by_key(|step| (step.tree.root, step.key));
}

impl<'a> Step<'a> {
    pub fn new(tree: &'a Tree, key: &'a [u8], action: Action<'a>) -> Self {
        Step {
            tree,
            key,
            action,
            number: 0,
        }
    }

    pub fn check_limits(&self) -> Result<()> {
        if !matches!(self.action, Action::ExpectRange(_)) {
            check_key(self.key)?;
        }
        self.value().map_or(Ok(()), check_value)
    }

    pub fn is_write(&self) -> bool {
        matches!(self.action, Action::Write(_))
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        match self.action {
            Action::Write(value) => value,
            _ => None,
        }
    }

    pub fn chain_pages(&self) -> usize {
        self.value()
            .map_or(0, |value| chain::pages_for(self.key, value))
    }

    pub fn test(&self, backend: &Backend, leaf: &Node<'_>) -> Result<Verdict> {
        let holds = match self.action {
            Action::Write(_) => true,
            Action::Expect(expected) => match (leaf.get(self.key)?, expected) {
                (Some(entry), Some(value)) => leaf.has_value(backend, entry, value)?,
                (found, _) => found.is_none() && expected.is_none(),
            },
            Action::ExpectRange(contents) => return contents.test(backend, leaf),
        };
        Ok(if holds {
            Verdict::Holds
        } else {
            Verdict::Fails
        })
    }

    /// Puts or deletes in the key's leaf, and says whether the key was there. A large value may
    /// have been `staged`.
    pub fn apply(
        &self,
        change: &mut TreeChange<'_>,
        page: LockedPage,
        staged: Option<Chain>,
    ) -> Attempt<bool> {
        let Step { tree, key, .. } = *self;
        let leaf = change.node(tree, page)?;
        let position = leaf.search(key)?;
        if position.found
            && let Some(old) = Large::of(&leaf, leaf.entry(position.index)?)?
        {
            change.free_chain(tree, old.chain)?;
        }
        match self.value() {
            None if position.found => change.remove(tree, page, position)?,
            None => {}
            Some(value) if self.chain_pages() == 0 => {
                change.put(tree, page, position, Entry::inline(key, value))?
            }
            Some(value) => {
                let chain = staged.map_or_else(|| change.write_chain(tree, value), Ok)?;
                let pointer = Large {
                    chain,
                    len: value.len(),
                }
                .encode();
                change.put(tree, page, position, Entry::chained(key, &pointer))?;
            }
        }
        Ok(position.found)
    }
}

impl Contents {
    fn test(&self, backend: &Backend, leaf: &Node<'_>) -> Result<Verdict> {
        let first = self
            .entries
            .partition_point(|(key, _)| **key < *leaf.span.low);
        let rest = &self.entries[first..];
        let expected = &rest[..rest.partition_point(|(key, _)| leaf.span.covers(key))];
        let found = leaf.ranks(&self.range)?;
        if found.len() != expected.len() {
            return Ok(Verdict::Fails);
        }
        for (index, (key, value)) in found.zip(expected) {
            let entry = leaf.entry(index)?;
            if entry.key != key || !leaf.has_value(backend, entry, value)? {
                return Ok(Verdict::Fails);
            }
        }
        let next = leaf.span.high.filter(|high| self.range.contains(high));
        Ok(next.map_or(Verdict::Holds, |next| Verdict::GoesOn(next.to_vec())))
    }
}
