//! The writes that a transaction has made and not yet applied.

use std::collections::BTreeMap;

use crate::kv::entries::Entries;
use crate::kv::keys::{KeyRange, compare};
use crate::kv::long;
use crate::kv::node::Entry;
use crate::kv::step::{Action, Step};
use crate::kv::tree::Tree;
use crate::{Block, LongChange, Result};

/// The last write to each key of one map. `None` is a delete.
pub(super) type Buffer = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub(super) fn steps<'a>(tree: &'a Tree, buffer: &'a Buffer) -> impl Iterator<Item = Step<'a>> {
    (buffer.iter()).map(|(key, value)| Step::new(tree, key, Action::Write(value.as_deref())))
}

/// Writes of ascending keys on their way into a long change, so that those of one leaf are applied
/// together.
#[derive(Default)]
pub(super) struct Run {
    entries: Entries,
    deletes: Vec<bool>,
}

impl Run {
    /// Few enough to stay in the CPU's cache.
    const BYTES_MAX: usize = 128 << 10;
    const KEYS_MAX: usize = 2048;

    /// Whether the key is later than all of the run's.
    #[inline]
    pub fn ends_before(&self, key: &[u8]) -> bool {
        self.entries
            .iter()
            .next_back()
            .is_none_or(|last| compare(last.key, key).is_lt())
    }

    #[inline]
    pub fn push(
        &mut self,
        long: &LongChange,
        tree: &Tree,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        let is_large = value.is_some_and(|value| value.len() > Run::BYTES_MAX);
        let is_full = self.entries.bytes() >= Run::BYTES_MAX || self.entries.len() >= Run::KEYS_MAX;
        if is_large || is_full || !self.ends_before(key) {
            self.apply(long, tree)?;
        }
        if is_large {
            return long::apply(long, &[Step::new(tree, key, Action::Write(value))]).map(drop);
        }
        self.entries
            .push(Entry::inline(key, value.unwrap_or_default()));
        self.deletes.push(value.is_none());
        Ok(())
    }

    pub fn apply(&mut self, long: &LongChange, tree: &Tree) -> Result<()> {
        let writes = self.entries.iter().zip(&self.deletes);
        let steps = writes.map(|(entry, is_delete)| {
            Step::new(
                tree,
                entry.key,
                Action::Write((!is_delete).then_some(entry.value)),
            )
        });
        long::apply(long, &Vec::from_iter(steps))?;
        self.entries.clear();
        self.deletes.clear();
        Ok(())
    }
}

/// The latest few writes, by which a scan learns whether what it has read ahead is out of date.
#[derive(Default)]
pub(super) struct Recent {
    count: u64,
    writes: [(Option<Block>, Vec<u8>); Recent::KEPT as usize],
}

impl Recent {
    const KEPT: u64 = 16;

    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn note(&mut self, tree: &Tree, key: &[u8]) {
        let (root, written) = &mut self.writes[(self.count % Recent::KEPT) as usize];
        *root = Some(tree.root);
        key.clone_into(written);
        self.count += 1;
    }

    /// Outdates what every scan has read ahead.
    pub fn note_upheaval(&mut self) {
        self.count += Recent::KEPT + 1;
    }

    /// Whether a write since the first `seen` may have been to a key in `unread` but not in `unfetched`.
    #[inline]
    pub fn outdates(
        &self,
        seen: u64,
        tree: &Tree,
        unread: &KeyRange,
        unfetched: Option<&KeyRange>,
    ) -> bool {
        self.count - seen > Recent::KEPT
            || (seen..self.count).any(|index| {
                let (root, key) = &self.writes[(index % Recent::KEPT) as usize];
                *root == Some(tree.root)
                    && unread.contains(key)
                    && unfetched.is_none_or(|rest| !rest.contains(key))
            })
    }
}
