//! Giving a map's space back while others use it. Every step is a short change that leaves the
//! map sound, so a kill at any point loses nothing.
//!
//! 1. *Pack:* each node takes entries from its right neighbour until it is nearly full.
//! 2. Choose a *limit* below which all the pages in use would fit. From now on, freed pages go to
//!    the *unsorted* list. We move those below the limit to the free list, and *retire* the rest.
//! 3. Move every page in use from past the limit to a free one.
//! 4. If all pages past the limit are retired, the map ends there. If not, writers have needed more
//!    pages than were free, so go back to 2 and leave them more.
//! 5. Truncate the relation, a little at a time.

use std::time::{Duration, Instant};

use super::chain::{self, Chain, Large};
use super::change::{self, Attempt, LockedPage, TreeChange};
use super::durability::Durability;
use super::header::{self, List};
use super::node::{Entry, Position};
use super::pack::{Fill, PACKED};
use super::tree::{HEADER, Tree};
use crate::{Backend, LockMode, Lsn, Result};

/// The most pages that one change sorts, or looks at in a value: few enough for the smallest pool.
const STEP_PAGES: u32 = 8;
/// The most pages that one truncation takes, for which the map's writers wait.
const CUT_PAGES: u64 = 1024;
/// Locks on pages are not fair, so after this long we pause for those who wait for the header.
const TURN: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_micros(100);

pub(super) fn run(tree: &Tree, backend: &Backend) -> Result<()> {
    let _only_one = backend.lock(List::RETIRED.lock_key(tree), LockMode::Exclusive)?;
    let mut compaction = Compaction {
        tree,
        backend,
        limit: 0,
        turn_began: Instant::now(),
    };
    // Only siblings share entries, and packing their parents makes new siblings.
    let mut nodes = compaction.pack()?;
    loop {
        let before = std::mem::replace(&mut nodes, compaction.pack()?);
        if nodes >= before - before / 64 {
            break;
        }
    }
    let mut slack = 0;
    // The slack doubles, so this ends once it is all that is spare.
    while compaction.choose_limit(slack)? && !compaction.vacate()? {
        slack = (slack * 2).max(compaction.limit / 64 + 2);
    }
    while change::persist(|| compaction.cut())? {
        std::thread::sleep(TURN);
    }
    backend.flush(backend.last_commit())
}

struct Compaction<'a> {
    tree: &'a Tree,
    backend: &'a Backend,
    limit: u32,
    turn_began: Instant,
}

/// How far the pages of a large value have been moved.
#[derive(Clone, Copy)]
struct Moved {
    /// It is the same value for as long as it starts here, in a page that has not changed since.
    first: u32,
    last_seen: u32,
    pages: u32,
}

impl Compaction<'_> {
    fn commit<T>(
        &mut self,
        mut body: impl FnMut(&mut TreeChange<'_>) -> Attempt<T>,
    ) -> Result<(T, Lsn)> {
        if self.turn_began.elapsed() >= TURN {
            std::thread::sleep(PAUSE);
            self.turn_began = Instant::now();
        }
        change::persist(|| change::commit(self.backend, Durability::Deferred, &mut body))
    }

    fn inner_levels(&self) -> Result<std::ops::Range<u8>> {
        let root = self.tree.read(self.backend, self.tree.root.number())?;
        Ok(1..self.tree.node(self.tree.root.number(), &root)?.span.level)
    }

    /// Packs every level once, and returns about how many nodes it left.
    fn pack(&mut self) -> Result<u64> {
        let (tree, mut nodes) = (self.tree, 0);
        for level in self.inner_levels()?.rev().chain([0]) {
            let mut next = Some(Vec::new());
            while let Some(key) = next {
                (next, _) = self.commit(|change| change.pack_node(tree, &key, level))?;
                nodes += u64::from(next.as_ref() != Some(&key));
            }
        }
        Ok(nodes)
    }

    /// Says whether there is anything to gain with `slack` pages left free.
    fn choose_limit(&mut self, slack: u32) -> Result<bool> {
        let tree = self.tree;
        let (limit, _) = self.commit(|change| {
            let header = change.lock_header(tree)?;
            change.end_compaction(tree)?;
            change.reclaim(tree)?;
            let gain = List::FREE.of(&change[header]).pages.saturating_sub(slack);
            if gain == 0 {
                return Ok(None);
            }
            header::set_compacting(&mut change[header], true)?;
            change.pour(tree, List::FREE, List::UNSORTED)?;
            Ok(Some(header::end(&change[header]).saturating_sub(gain)))
        })?;
        self.limit = limit.unwrap_or(0);
        Ok(limit.is_some())
    }

    /// Steps 3 and 4. Says whether the map now ends at the limit.
    fn vacate(&mut self) -> Result<bool> {
        let (tree, limit) = (self.tree, self.limit);
        self.sort()?;
        for level in self.inner_levels()?.chain([0]) {
            let mut next = Some(Vec::new());
            while let Some(key) = next {
                let ((high, large), _) =
                    self.commit(|change| change.move_node(tree, &key, level, limit))?;
                large.iter().try_for_each(|key| self.move_value(key))?;
                self.sort()?;
                next = high;
            }
        }
        let ended = self.commit(|change| {
            change.sort_pages(tree, limit)?;
            let header = change.lock_header(tree)?;
            let retired = List::RETIRED.of(&change[header]).pages;
            let is_vacant =
                retired > 0 && header::end(&change[header]).checked_sub(retired) == Some(limit);
            if is_vacant {
                List::RETIRED.set(&mut change[header], Chain::default())?;
                header::set_end(&mut change[header], limit)?;
                change.end_compaction(tree)?;
            }
            Ok(is_vacant)
        });
        Ok(ended?.0)
    }

    /// Sorts as many pages as are unsorted now. Writers may add more all the while.
    fn sort(&mut self) -> Result<()> {
        let (tree, limit) = (self.tree, self.limit);
        let unsorted = List::UNSORTED.of(&tree.read(self.backend, HEADER)?).pages;
        for _ in 0..unsorted.div_ceil(STEP_PAGES) {
            self.commit(|change| change.sort_pages(tree, limit))?;
        }
        Ok(())
    }

    fn move_value(&mut self, key: &[u8]) -> Result<()> {
        let (tree, limit, mut so_far) = (self.tree, self.limit, None);
        loop {
            match self.commit(|change| change.move_links(tree, key, limit, so_far))? {
                (Some(moved), lsn) => so_far = Some((moved, lsn)),
                (None, _) => return Ok(()),
            }
        }
    }

    /// Truncates some of what lies past the map's end, and says whether there was any.
    fn cut(&self) -> Result<bool> {
        let (tree, relation) = (self.tree, &self.tree.relation);
        let surplus = |backend: &Backend| -> Result<_> {
            let header = tree.read(backend, HEADER)?;
            header::check(tree, &header)?;
            Ok(u64::from(header::end(&header))..backend.pages(relation)?)
        };
        if surplus(self.backend)?.is_empty() {
            return Ok(false);
        }
        let long = self.backend.long_change(&[relation])?;
        let blocks = surplus(&long)?;
        long.truncate(
            relation,
            blocks.start.max(blocks.end.saturating_sub(CUT_PAGES)),
        )?;
        long.commit().map(|_| true)
    }
}

impl TreeChange<'_> {
    /// Locks the node for `key` on `level`, unless that is the root or above it.
    fn lock_below_root(
        &mut self,
        tree: &Tree,
        key: &[u8],
        level: u8,
    ) -> Attempt<Option<LockedPage>> {
        let page = if level == 0 {
            Some(self.lock_leaf(tree, key)?)
        } else {
            self.lock_header(tree)?;
            self.lock_inner(tree, key, level)?
        };
        Ok(page.filter(|&page| self.number(page) != tree.root.number()))
    }

    /// Fills the node for `key` from its right sibling, and returns the key to go on with.
    fn pack_node(&mut self, tree: &Tree, key: &[u8], level: u8) -> Attempt<Option<Vec<u8>>> {
        let Some(page) = self.lock_below_root(tree, key, level)? else {
            return Ok(None);
        };
        if self.node(tree, page)?.used() < PACKED * 15 / 16 {
            let copy = self[page].to_vec();
            self.lock_header(tree)?;
            let (parent, index) = self.lock_parent(tree, &tree.node(self.number(page), &copy)?)?;
            let siblings = self.node(tree, parent)?;
            if index + 1 < siblings.len() {
                let right = self.lock_or_retry(tree, siblings.child(index + 1)?, PAUSE)?;
                if self.merge(tree, [page, right], parent, index, Fill::Packed)? {
                    return Ok(Some(key.to_vec()));
                }
            }
        }
        Ok(self.node(tree, page)?.span.high.map(<[u8]>::to_vec))
    }

    fn sort_pages(&mut self, tree: &Tree, limit: u32) -> Attempt<()> {
        for _ in 0..STEP_PAGES {
            if let Some(page) = self.pop(tree, List::UNSORTED)? {
                let number = self.number(page);
                let list = if number < limit {
                    List::FREE
                } else {
                    List::RETIRED
                };
                self.push(tree, list, Chain::single(number))?;
            }
        }
        Ok(())
    }

    /// Copies a page to a free one and frees it, unless there is none. The caller mends the pointer.
    fn move_page(&mut self, tree: &Tree, page: LockedPage) -> Attempt<Option<u32>> {
        let Some(new) = self.pop(tree, List::FREE)? else {
            return Ok(None);
        };
        let copy = self[page].to_vec();
        self[new].write(0, &copy)?;
        self.free_page(tree, page)?;
        Ok(Some(self.number(new)))
    }

    /// Moves the node for `key` below `limit`. Returns the key after it, and those of its large values.
    #[expect(clippy::type_complexity)]
    fn move_node(
        &mut self,
        tree: &Tree,
        key: &[u8],
        level: u8,
        limit: u32,
    ) -> Attempt<(Option<Vec<u8>>, Vec<Vec<u8>>)> {
        let page = match self.lock_below_root(tree, key, level)? {
            Some(page) => page,
            None if level == 0 => self.lock_leaf(tree, key)?,
            None => return Ok((None, Vec::new())),
        };
        let copy = self[page].to_vec();
        let node = tree.node(self.number(page), &copy)?;
        if node.number >= limit {
            self.lock_header(tree)?;
            let (parent, index) = self.lock_parent(tree, &node)?;
            if let Some(new) = self.move_page(tree, page)? {
                let (position, pointer) = (Position { index, found: true }, new.to_le_bytes());
                self.put(
                    tree,
                    parent,
                    position,
                    Entry::inline(node.span.low, &pointer),
                )?;
            }
        }
        let large = node.entries()?.into_iter().filter(|entry| entry.chained);
        Ok((
            node.span.high.map(<[u8]>::to_vec),
            large.map(|entry| entry.key.to_vec()).collect(),
        ))
    }

    /// Moves the next few pages of the value of `key` below `limit`, and says how far it got unless
    /// it is done. A value that has been replaced meanwhile was written to free pages.
    fn move_links(
        &mut self,
        tree: &Tree,
        key: &[u8],
        limit: u32,
        so_far: Option<(Moved, Lsn)>,
    ) -> Attempt<Option<Moved>> {
        let page = self.lock_leaf(tree, key)?;
        let leaf = self.node(tree, page)?;
        let position = leaf.search(key)?;
        let large = leaf
            .get(key)?
            .map(|entry| Large::of(&leaf, entry))
            .transpose()?;
        let Some(old) = large.flatten() else {
            return Ok(None);
        };
        let (first, mut chain) = (self.lock(tree, old.chain.first)?, old.chain);
        let (mut before, done) = match so_far {
            None => (None, 0),
            Some((moved, lsn)) if moved.first == chain.first && self[first].lsn() <= lsn => {
                (Some(moved.last_seen), moved.pages)
            }
            Some(_) => return Ok(None),
        };
        let pages = chain.pages.min(done + STEP_PAGES);
        for _ in done..pages {
            let previous = before.map(|before| self.lock(tree, before)).transpose()?;
            let mut number = match previous {
                Some(previous) => chain::next(tree, self.number(previous), &self[previous])?,
                None => chain.first,
            };
            if number >= limit
                && let link = self.lock(tree, number)?
                && let Some(new) = self.move_page(tree, link)?
            {
                match previous {
                    Some(previous) => self[previous].write(0, &chain::link(new))?,
                    None => chain.first = new,
                }
                if number == chain.last {
                    chain.last = new;
                }
                number = new;
            }
            before = Some(number);
        }
        if chain.encode() != old.chain.encode() {
            let pointer = Large { chain, ..old }.encode();
            self.put(tree, page, position, Entry::chained(key, &pointer))?;
        }
        let moved = |last_seen| Moved {
            first: chain.first,
            last_seen,
            pages,
        };
        Ok(before.filter(|_| pages < chain.pages).map(moved))
    }
}
