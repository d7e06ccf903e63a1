//! Copying the entries of a range out of the tree, a stretch at a time. The position is a key,
//! never a page, so no split or merge can mislead it.

use super::chain::Large;
use super::descend::Target;
use super::durability::Promised;
use super::entries::Entries;
use super::keys::{End, KeyRange, compare};
use super::node::{Entry, Node};
use super::tree::Tree;
use crate::{Backend, Block, ErrorKind, PAYLOAD_SIZE, PageRef, Result};

/// How many bytes are copied at first. Each later fetch takes half of all that has been copied,
/// or the rest of a leaf if that is more, so that a scan which is dropped early has wasted little.
const FETCH_FIRST: usize = 2 << 10;
const FETCH_MAX: usize = 256 << 10;

pub(super) struct Fetcher {
    pub tree: Tree,
    /// The keys not fetched yet, unless `exhausted`.
    range: KeyRange,
    exhausted: bool,
    /// Entries fetched at each [`End`], in the order in which that end gives them.
    fetched: [Entries; 2],
    fetch_bytes: usize,
    copied_bytes: usize,
    /// Whether every value is given as empty.
    pub keys_only: bool,
    pub promised: Promised,
}

impl Fetcher {
    pub fn new(tree: &Tree, range: KeyRange) -> Self {
        Fetcher {
            tree: tree.clone(),
            exhausted: range.is_empty(),
            range,
            fetched: Default::default(),
            fetch_bytes: FETCH_FIRST,
            copied_bytes: 0,
            keys_only: false,
            promised: Promised::default(),
        }
    }

    /// Forgets what has been fetched, and goes on with `range`, or with nothing.
    pub fn restart(&mut self, range: Option<&KeyRange>) {
        self.fetched.iter_mut().for_each(Entries::clear);
        (self.fetch_bytes, self.copied_bytes) = (FETCH_FIRST, 0);
        self.exhausted = range.is_none_or(KeyRange::is_empty);
        if let Some(range) = range {
            self.range.clone_from(range);
        }
    }

    /// The keys not fetched yet.
    pub fn rest(&self) -> Option<&KeyRange> {
        (!self.exhausted).then_some(&self.range)
    }

    #[inline]
    pub fn must_fetch(&self, end: End) -> bool {
        self.fetched[end as usize].is_empty() && !self.exhausted
    }

    /// The next entry, once there is no need to fetch.
    #[inline]
    pub fn pop(&mut self, end: End) -> Option<(&[u8], &[u8])> {
        let [front, back] = &mut self.fetched;
        let (near, far) = if end == End::Front {
            (front, back)
        } else {
            (back, front)
        };
        let entry = near.pop_front().or_else(|| far.pop_back())?;
        Some((entry.key, entry.value))
    }

    /// The key that [`Fetcher::pop`] would give.
    #[inline]
    pub fn peek(&self, end: End) -> Option<&[u8]> {
        let (near, far) = (&self.fetched[end as usize], &self.fetched[1 - end as usize]);
        Some(near.iter().next().or_else(|| far.iter().next_back())?.key)
    }

    /// The next entry from the front.
    pub fn next(&mut self, backend: &Backend) -> Result<Option<(&[u8], &[u8])>> {
        while self.must_fetch(End::Front) {
            self.fetch(backend, End::Front)?;
        }
        Ok(self.pop(End::Front))
    }

    /// Like [`Fetcher::fetch`], as if `writes` had been made. They are those of all keys not
    /// fetched yet, in the order of that end.
    pub fn fetch_under<'w>(
        &mut self,
        backend: &Backend,
        end: End,
        writes: impl Iterator<Item = (&'w [u8], Option<&'w [u8]>)>,
    ) -> Result<()> {
        let (mut before, wanted) = (self.range.clone(), self.fetch_bytes);
        self.fetch(backend, end)?;
        let stretch = before.clone().up_to(end, self.rest());
        let stored = std::mem::take(&mut self.fetched[end as usize]);
        let mut stored = stored
            .iter()
            .map(|entry| (entry.key, Some(entry.value)))
            .peekable();
        let mut writes = writes
            .take_while(|(key, _)| stretch.contains(key))
            .peekable();
        let merged = &mut self.fetched[end as usize];
        loop {
            let is_next = |&(written, _): &(&[u8], _)| {
                stored.peek().is_none_or(|&(key, _)| match end {
                    End::Front => written <= key,
                    End::Back => written >= key,
                })
            };
            let Some((key, value)) = writes.next_if(is_next).or_else(|| stored.next()) else {
                return Ok(());
            };
            stored.next_if(|&(replaced, _)| replaced == key);
            if let Some(value) = value {
                merged.push(Entry::inline(key, if self.keys_only { &[] } else { value }));
            }
            if merged.bytes() >= wanted && writes.peek().is_some() {
                before.pass(end, key);
                (self.exhausted, self.range) = (before.is_empty(), before);
                return Ok(());
            }
        }
    }

    fn target(&self, end: End) -> Target<'_> {
        match end {
            End::Front => Target::At(&self.range.from),
            End::Back => Target::Before(self.range.to.as_deref()),
        }
    }

    /// Copies the next stretch at that end, which may turn out to be empty.
    pub fn fetch(&mut self, backend: &Backend, end: End) -> Result<()> {
        self.fetched[end as usize].clear();
        self.fetched[end as usize].reserve(self.fetch_bytes);
        let mut following = Vec::new();
        let pointer = self
            .tree
            .descend(backend, self.target(end), |parent, index| {
                following = self.following(end, parent, index)?;
                Ok(())
            })?;
        let page = self.tree.follow(backend, pointer.to)?;
        if !page.map_or(Ok(false), |page| self.copy_leaf(backend, end, page))? {
            return self.tree.confirm_stale(backend, pointer);
        }
        if !following.is_empty() && self.wants_more(end) {
            // These are only guesses. The next descent finds out what a wrong one meant.
            for page in backend.stream(following).map_while(Result::ok) {
                if !self.copy_leaf(backend, end, page)? || !self.wants_more(end) {
                    break;
                }
            }
        }
        self.copied_bytes += self.fetched[end as usize].bytes();
        self.fetch_bytes = (self.copied_bytes / 2).clamp(PAYLOAD_SIZE, FETCH_MAX);
        Ok(())
    }

    fn wants_more(&self, end: End) -> bool {
        !self.exhausted && self.fetched[end as usize].bytes() < self.fetch_bytes
    }

    /// The leaves that this fetch will want after child `index` of `parent`.
    fn following(&self, end: End, parent: &Node<'_>, index: usize) -> Result<Vec<Block>> {
        let most = (self.fetch_bytes / PAYLOAD_SIZE).saturating_sub(1);
        if most == 0 {
            return Ok(Vec::new());
        }
        let ranks = parent.ranks(&self.range)?;
        let block = |index| parent.child(index).map(|number| self.tree.block(number));
        match end {
            End::Front => (index + 1..ranks.end).take(most).map(block).collect(),
            End::Back => (ranks.start.saturating_sub(1)..index)
                .rev()
                .take(most)
                .map(block)
                .collect(),
        }
    }

    /// Fetches from `page` and narrows the range. False if that is not the next leaf.
    fn copy_leaf(&mut self, backend: &Backend, end: End, page: PageRef<'_>) -> Result<bool> {
        let tree = &self.tree;
        let Some(leaf) = tree.node_for(self.target(end), 0, page.block().number(), &page) else {
            return Ok(false);
        };
        self.promised.note(&page, page.lsn());
        let (range, fetched) = (&mut self.range, &mut self.fetched[end as usize]);
        let mut indexes = leaf.ranks(range)?;
        let mut last: Option<&[u8]> = None;
        while fetched.bytes() < self.fetch_bytes
            && let Some(index) = if end == End::Front {
                indexes.next()
            } else {
                indexes.next_back()
            }
        {
            let entry = leaf.entry(index)?;
            let in_order = match (end, last) {
                (End::Front, None) => *range.from <= *entry.key,
                (End::Front, Some(last)) => compare(last, entry.key).is_lt(),
                (End::Back, _) => last
                    .or(range.to.as_deref())
                    .is_none_or(|last| entry.key < last),
            };
            if !in_order {
                return Err(leaf.damaged("has keys out of order"));
            }
            let previous = last.replace(entry.key);
            match Large::of(&leaf, entry)? {
                _ if self.keys_only => fetched.push(Entry::inline(entry.key, &[])),
                None => fetched.push(entry),
                Some(large) => {
                    fetched.push(Entry::inline(entry.key, &[]));
                    match large.read(tree, backend, |piece| fetched.extend_last(piece)) {
                        // A long change that takes the value's pages is waiting for this leaf.
                        Err(error) if error.kind() == ErrorKind::Deadlock => {
                            fetched.pop_back();
                            previous.inspect(|previous| range.pass(end, previous));
                            return Ok(true);
                        }
                        read => read?,
                    }
                }
            }
        }
        if last.is_some_and(|last| !leaf.span.covers(last)) {
            return Err(leaf.damaged("has a key outside its range"));
        }

        match (end, last.filter(|_| !indexes.is_empty()), leaf.span.high) {
            (_, Some(stopped_at), _) => range.pass(end, stopped_at),
            (End::Front, None, Some(high)) => high.clone_into(&mut range.from),
            (End::Front, None, None) => self.exhausted = true,
            (End::Back, None, _) => range.pass(end, leaf.span.low),
        }
        self.exhausted |= range.is_empty();
        Ok(true)
    }
}
