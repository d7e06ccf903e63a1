//! What a transaction has read, and whether that still stands. Values are compared, never pages,
//! so a write to another key is no conflict, and neither is a split or a compaction.

use crate::kv::durability::Promised;
use crate::kv::entries::Entries;
use crate::kv::fetch::Fetcher;
use crate::kv::keys::KeyRange;
use crate::kv::node::Entry;
use crate::kv::step::{Action, Contents, Step};
use crate::kv::tree::Tree;
use crate::{Backend, Result};

/// Past this many keys, or this many ranges, the whole map counts as read. It bounds the memory.
const KEYS_MAX: usize = 1 << 20;
const KEY_BYTES_MAX: usize = 32 << 20;
const RANGES_MAX: usize = 1 << 16;
/// What an entry costs beside its bytes, when it is kept to be compared.
const ENTRY_BYTES: usize = 256;

/// The keys and ranges that were read of one map. Their values are in the transaction's view.
#[derive(Default)]
pub(super) struct Reads {
    keys: Entries,
    ranges: Vec<KeyRange>,
    is_whole: bool,
}

/// Reads together with what they found, so that they can be tested without the view.
#[derive(Default)]
pub(super) struct Expected {
    values: Vec<Option<Vec<u8>>>,
    ranges: Vec<Contents>,
}

impl Reads {
    pub fn note_key(&mut self, key: &[u8]) {
        if self.keys.len() >= KEYS_MAX || self.keys.bytes() >= KEY_BYTES_MAX {
            self.note_whole();
        }
        if !self.is_whole {
            self.keys.push(Entry::inline(key, &[]));
        }
    }

    /// Notes a range, in place of the one at `index` if it has grown from that.
    pub fn note_range(&mut self, index: &mut Option<usize>, range: KeyRange) {
        if self.ranges.len() >= RANGES_MAX {
            self.note_whole();
        }
        match *index {
            _ if self.is_whole => {}
            Some(index) => self.ranges[index] = range,
            None => {
                *index = Some(self.ranges.len());
                self.ranges.push(range);
            }
        }
    }

    fn note_whole(&mut self) {
        *self = Reads {
            keys: Entries::default(),
            ranges: vec![KeyRange::default()],
            is_whole: true,
        };
    }

    /// Reads all of it again, unless that takes more than is left of `budget` bytes.
    pub fn expected(
        &self,
        tree: &Tree,
        view: &Backend,
        budget: &mut usize,
    ) -> Result<Option<Expected>> {
        let mut affords = |bytes: usize| {
            *budget = budget.saturating_sub(ENTRY_BYTES + bytes);
            *budget > 0
        };
        let mut expected = Expected::default();
        for Entry { key, .. } in self.keys.iter() {
            let value = tree.peek(view, key, &mut Promised::default())?;
            if !affords(value.as_ref().map_or(0, Vec::len)) {
                return Ok(None);
            }
            expected.values.push(value);
        }
        for range in self.ranges.iter().filter(|range| !range.is_empty()) {
            let (mut fetcher, mut entries) = (Fetcher::new(tree, range.clone()), Vec::new());
            while let Some((key, value)) = fetcher.next(view)? {
                if !affords(key.len() + value.len()) {
                    return Ok(None);
                }
                entries.push((key.to_vec(), value.to_vec()));
            }
            expected.ranges.push(Contents {
                range: range.clone(),
                entries,
            });
        }
        Ok(Some(expected))
    }

    pub fn conditions<'a>(
        &'a self,
        tree: &'a Tree,
        expected: &'a Expected,
    ) -> impl Iterator<Item = Step<'a>> {
        let keys = self.keys.iter().zip(&expected.values);
        let keys =
            keys.map(|(entry, value)| Step::new(tree, entry.key, Action::Expect(value.as_deref())));
        let range = |all: &'a Contents| Step::new(tree, &all.range.from, Action::ExpectRange(all));
        keys.chain(expected.ranges.iter().map(range))
    }

    /// Whether all of it is the same through both backends.
    pub fn agree(&self, tree: &Tree, then: &Backend, now: &Backend) -> Result<bool> {
        let unused = &mut Promised::default();
        for Entry { key, .. } in self.keys.iter() {
            if tree.peek(then, key, unused)? != tree.peek(now, key, unused)? {
                return Ok(false);
            }
        }
        for range in &self.ranges {
            let [mut old, mut new] = [(); 2].map(|()| Fetcher::new(tree, range.clone()));
            loop {
                match (old.next(then)?, new.next(now)?) {
                    (None, None) => break,
                    (old, new) if old == new => {}
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}
