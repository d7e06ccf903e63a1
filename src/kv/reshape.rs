//! Adding and removing entries, with the splits and merges that follow in the same change.

use std::cmp::Ordering;

use super::change::{Abort, Attempt, LockedPage, TreeChange};
use super::descend::Target;
use super::node::{Entry, Node, Position, Span};
use super::pack::{self, Fill, Half};
use super::tree::{HEADER, Tree};
use crate::{MAX_CHANGE_PAGES, PAYLOAD_SIZE, PageMut, Result};

/// Past this size a node is split and not compacted, or it would be compacted at every write.
const COMPACTED_MAX: usize = PAYLOAD_SIZE * 15 / 16;
/// Below this size a node looks for a sibling to merge with.
const SPARSE: usize = PAYLOAD_SIZE / 4;
/// Nodes that could stay apart are not merged past this size, or they would soon split again.
const MERGED_MAX: usize = PAYLOAD_SIZE * 3 / 4;

impl TreeChange<'_> {
    /// Stores `entry` at `position` of a node on any level.
    pub fn put(
        &mut self,
        tree: &Tree,
        page: LockedPage,
        position: Position,
        entry: Entry<'_>,
    ) -> Attempt<()> {
        let node = self.node(tree, page)?;
        let used = node.used();
        if node.cursor(position)?.put(&mut self[page], entry)? {
            return if position.found {
                self.merge_if_sparse(tree, page, used)
            } else {
                Ok(())
            };
        }

        let copy = self[page].to_vec();
        let node = tree.node(self.number(page), &copy)?;
        let mut entries = node.entries()?;
        entries.splice(
            position.index..position.index + usize::from(position.found),
            [entry],
        );
        if pack::size(node.span, &entries) <= COMPACTED_MAX {
            return self.rewrite(tree, page, node.span, &entries);
        }
        let appended = node.span.high.is_none() && position.index == node.len();
        self.split(
            tree,
            page,
            &node,
            &entries,
            if appended { Fill::Left } else { Fill::Even },
        )
    }

    pub fn remove(&mut self, tree: &Tree, page: LockedPage, position: Position) -> Attempt<()> {
        let node = self.node(tree, page)?;
        let used = node.used();
        node.cursor(position)?.remove(&mut self[page])?;
        self.merge_if_sparse(tree, page, used)
    }

    /// Makes `page` a node of these entries. It logs only what differs from the page as it is.
    pub fn rewrite(
        &mut self,
        tree: &Tree,
        page: LockedPage,
        span: Span<'_>,
        entries: &[Entry<'_>],
    ) -> Attempt<()> {
        let old = Node::parse(tree, self.number(page), &self[page]);
        let offsets = old.and_then(|old| pack::around(&old, span, entries));
        let offsets = offsets.unwrap_or_else(|| pack::packed(entries));
        let mut image = self[page].to_vec();
        pack::lay_out(&mut image, span, entries, &offsets);
        Ok(write_differences(&mut self[page], &image)?)
    }

    /// Replaces `node`, a copy of `page`, with two nodes that share `entries`.
    fn split(
        &mut self,
        tree: &Tree,
        page: LockedPage,
        node: &Node<'_>,
        entries: &[Entry<'_>],
        fill: Fill,
    ) -> Attempt<()> {
        let halves =
            pack::split(node.span, entries, fill).ok_or_else(|| node.damaged("is overfull"))?;
        if node.number != tree.root.number() {
            self.lock_header(tree)?;
            let (parent, index) = self.lock_parent(tree, node)?;
            let right = self.allocate(tree)?;
            return self.distribute(tree, halves, [page, right], parent, index);
        }
        // The root stays in its block, so both halves move out.
        let mut pointers = [[0; 4]; 2];
        for (half, pointer) in halves.iter().zip(&mut pointers) {
            let child = self.allocate(tree)?;
            self.rewrite(tree, child, half.span, half.entries)?;
            *pointer = self.number(child).to_le_bytes();
        }
        let children = [0, 1].map(|side| Entry::inline(halves[side].span.low, &pointers[side]));
        self.rewrite(tree, page, Span::root(node.span.level + 1), &children)
    }

    /// Writes two halves to two pages. Entry `index` of `parent` points to the left one already.
    fn distribute(
        &mut self,
        tree: &Tree,
        halves: [Half<'_>; 2],
        pages: [LockedPage; 2],
        parent: LockedPage,
        index: usize,
    ) -> Attempt<()> {
        for (half, page) in halves.iter().zip(pages) {
            self.rewrite(tree, page, half.span, half.entries)?;
        }
        let pointer = self.number(pages[1]).to_le_bytes();
        let position = Position {
            index: index + 1,
            found: false,
        };
        self.put(
            tree,
            parent,
            position,
            Entry::inline(halves[1].span.low, &pointer),
        )
    }

    /// Locks the inner node that answers for `key` on `level`, unless the tree is lower. The caller
    /// holds the header, so no pointer can go stale.
    pub fn lock_inner(&mut self, tree: &Tree, key: &[u8], level: u8) -> Result<Option<LockedPage>> {
        let (mut number, mut above) = (tree.root.number(), None);
        loop {
            let shared;
            let node = match self.held(tree, number) {
                Some(page) => self.node(tree, page)?,
                None => {
                    shared = tree.read(self.backend, number)?;
                    tree.node(number, &shared)?
                }
            };
            if above.is_some_and(|above| node.span.level + 1 != above) {
                return Err(node.damaged("is on the wrong level"));
            }
            match node.span.level.cmp(&level) {
                Ordering::Less => return Ok(None),
                Ordering::Equal => break,
                Ordering::Greater => above = Some(node.span.level),
            }
            number = node.child(Target::At(key).branch(&node)?)?;
        }
        self.lock(tree, number).map(Some)
    }

    /// Locks the node that points to `child`, and says which entry does. The caller holds the header.
    pub fn lock_parent(&mut self, tree: &Tree, child: &Node<'_>) -> Result<(LockedPage, usize)> {
        let page = self.lock_inner(tree, child.span.low, child.span.level + 1)?;
        let page = page.ok_or_else(|| child.damaged("is on the wrong level"))?;
        let parent = self.node(tree, page)?;
        let index = Target::At(child.span.low).branch(&parent)?;
        if parent.child(index)? != child.number || parent.entry(index)?.key != child.span.low {
            return Err(parent.damaged("does not point to its child"));
        }
        Ok((page, index))
    }

    /// Restores rule 5 for a node that has shrunk from `used_before` bytes, and saves a page if
    /// that is cheap. A sparse node tries only when its size halves, not at every write.
    fn merge_if_sparse(
        &mut self,
        tree: &Tree,
        page: LockedPage,
        used_before: usize,
    ) -> Attempt<()> {
        let node = self.node(tree, page)?;
        let required = node.len() < node.span.entries_min();
        if node.number == tree.root.number() {
            let lone_child = required && node.span.level > 0;
            return if lone_child {
                self.collapse_root(tree, page)
            } else {
                Ok(())
            };
        }
        let halved = node.used() < SPARSE && node.used().ilog2() < used_before.ilog2();
        if required {
            self.lock_header(tree)?;
        } else if !halved
            || self.len() > MAX_CHANGE_PAGES / 2
            || self.try_lock(tree, HEADER)?.is_none()
        {
            return Ok(());
        }
        self.merge_with_a_sibling(tree, page, required)
    }

    fn merge_with_a_sibling(
        &mut self,
        tree: &Tree,
        page: LockedPage,
        required: bool,
    ) -> Attempt<()> {
        let copy = self[page].to_vec();
        let node = tree.node(self.number(page), &copy)?;
        let (parent, index) = self.lock_parent(tree, &node)?;
        let children = self.node(tree, parent)?.len();
        let mut busy = None;
        for other in [index.wrapping_sub(1), index + 1]
            .into_iter()
            .filter(|&other| other < children)
        {
            let number = self.node(tree, parent)?.child(other)?;
            let sibling = match node.span.level {
                0 => self.try_lock(tree, number)?,
                _ => Some(self.lock(tree, number)?),
            };
            let Some(sibling) = sibling else {
                busy = Some(number);
                continue;
            };
            if required || node.used() + self.node(tree, sibling)?.used() <= MERGED_MAX {
                let pair = if other < index {
                    [sibling, page]
                } else {
                    [page, sibling]
                };
                return self
                    .merge(tree, pair, parent, index.min(other), Fill::Even)
                    .map(drop);
            }
        }
        match busy {
            _ if !required => Ok(()),
            Some(number) => Err(Abort::WaitFor(tree.block(number))),
            None => Err(node.damaged("is an only child").into()),
        }
    }

    /// Makes one node of two neighbours, and says whether there was room for that. If not, it shares
    /// their entries out anew. Entry `index` of `parent` points to the left one.
    pub fn merge(
        &mut self,
        tree: &Tree,
        pages: [LockedPage; 2],
        parent: LockedPage,
        index: usize,
        fill: Fill,
    ) -> Attempt<bool> {
        let copies = pages.map(|page| self[page].to_vec());
        let left = tree.node(self.number(pages[0]), &copies[0])?;
        let right = tree.node(self.number(pages[1]), &copies[1])?;
        if left.span.level != right.span.level || left.span.high != Some(right.span.low) {
            return Err(right
                .damaged("does not follow on from its neighbour")
                .into());
        }
        let span = Span {
            high: right.span.high,
            ..left.span
        };
        let entries = [left.entries()?, right.entries()?].concat();
        let right_pointer = Position {
            index: index + 1,
            found: true,
        };
        if pack::size(span, &entries) <= PAYLOAD_SIZE {
            self.rewrite(tree, pages[0], span, &entries)?;
            self.free_page(tree, pages[1])?;
            return self.remove(tree, parent, right_pointer).map(|()| true);
        }
        let halves =
            pack::split(span, &entries, fill).ok_or_else(|| left.damaged("is overfull"))?;
        self.node(tree, parent)?
            .cursor(right_pointer)?
            .remove(&mut self[parent])?;
        self.distribute(tree, halves, pages, parent, index)
            .map(|()| false)
    }

    /// Moves the root's only child, which a merge has just made, into the root's block.
    fn collapse_root(&mut self, tree: &Tree, root: LockedPage) -> Attempt<()> {
        let number = self.node(tree, root)?.child(0)?;
        let child = self.lock(tree, number)?;
        let copy = self[child].to_vec();
        let node = tree.node(number, &copy)?;
        self.rewrite(tree, root, node.span, &node.entries()?)?;
        self.free_page(tree, child)
    }
}

/// Makes `page` equal to `image`, with one edit for each stretch in which they differ.
fn write_differences(page: &mut PageMut<'_>, image: &[u8]) -> Result<()> {
    /// A shorter stretch of equal bytes is not worth the cost of a second edit.
    const STEP: usize = 16;
    const _: () = assert!(PAYLOAD_SIZE.is_multiple_of(STEP));
    let differs = |page: &[u8], at: usize| page[at..at + STEP] != image[at..at + STEP];
    let mut steps = (0..PAYLOAD_SIZE).step_by(STEP);
    while let Some(start) = steps.find(|&at| differs(page, at)) {
        let end = steps.find(|&at| !differs(page, at)).unwrap_or(PAYLOAD_SIZE);
        page.write(start, &image[start..end])?;
    }
    Ok(())
}
