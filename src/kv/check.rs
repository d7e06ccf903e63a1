//! Checking a whole map against rules 1 and 5. It reads through a view, so the map stands still
//! and no writer waits.

use super::chain::{Chain, Large};
use super::durability::Promised;
use super::header::{self, List};
use super::node::{Node, Span};
use super::tree::{HEADER, Tree};
use crate::{Backend, Error, ErrorKind, PageRef, Result, Ring, RingKind};

/// What [`Map::check`](super::Map::check) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The number of keys.
    pub keys: u64,
    /// The levels of the tree, leaves included.
    pub depth: u32,
    /// Pages that hold keys.
    pub leaf_pages: u64,
    /// Pages that lead to the leaves.
    pub inner_pages: u64,
    /// Pages that hold large values.
    pub value_pages: u64,
    /// Pages that will be used before the map grows.
    pub free_pages: u64,
    /// Pages of large values that are being written, or were abandoned and will be used again.
    pub pending_pages: u64,
    /// Every fault found. The counts leave out what lies behind one.
    pub damage: Vec<Error>,
}

struct Checker<'a> {
    pages: Reader<'a>,
    seen: Seen,
    promised: Promised,
    report: Report,
}

/// Reads a map through a ring, so that a check leaves the pool's hot pages alone.
#[derive(Clone, Copy)]
struct Reader<'a> {
    tree: &'a Tree,
    ring: &'a Ring<'a>,
    check_cancelled: &'a dyn Fn() -> Result<()>,
}

impl<'a> Reader<'a> {
    fn read(self, number: u32) -> Result<PageRef<'a>> {
        (self.check_cancelled)()?;
        let page = self.ring.read(self.tree.block(number));
        page.map_err(|error| self.tree.as_damage(number, error))
    }
}

/// Calls `check_cancelled` often, and ends with its error.
pub(super) fn run(
    tree: &Tree,
    view: &Backend,
    check_cancelled: &dyn Fn() -> Result<()>,
) -> Result<Report> {
    let ring = &view.ring(RingKind::BulkRead);
    let (header, size) = (
        tree.read(view, HEADER)?.to_vec(),
        view.pages(&tree.relation)?,
    );
    let mut checker = Checker {
        pages: Reader {
            tree,
            ring,
            check_cancelled,
        },
        seen: Seen::default(),
        promised: Promised::default(),
        report: Report::default(),
    };
    checker.noting_damage(|checker| checker.header(&header, size))?;
    checker.noting_damage(|checker| checker.subtree(checker.pages.read(tree.root.number())?))?;
    for list in List::SPARE {
        checker.report.free_pages += checker.chain(list.of(&header))?;
    }
    for lane in List::lanes() {
        checker.report.pending_pages += checker.chain(lane.of(&header))?;
    }
    checker.leaks();
    checker.promised.make_durable(view)?;
    Ok(checker.report)
}

impl Checker<'_> {
    fn noting_damage(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match check(self) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.report.damage.push(error);
                Ok(())
            }
            other => other,
        }
    }

    fn header(&mut self, page: &[u8], size: u64) -> Result<()> {
        let (tree, end) = (self.pages.tree, header::end(page));
        self.seen.end = u64::from(end).min(size) as u32;
        if end <= tree.root.number() || u64::from(end) > size {
            let what = format!("counts {end} pages, but the relation has {size}");
            return Err(tree.damaged(HEADER, &what));
        }
        header::check(tree, page)
    }

    /// Checks the node in `page`, and all below it. A copy is checked, since even a view's guard
    /// keeps a page's writers waiting.
    fn subtree(&mut self, page: PageRef<'_>) -> Result<()> {
        let (tree, number, copy) = (self.pages.tree, page.block().number(), page.to_vec());
        self.promised.note(&page, page.lsn());
        drop(page);
        let node = tree.node(number, &copy)?;
        self.seen.insert(tree, number)?;
        let lone_leaf = number == tree.root.number() && node.span.level == 0;
        if node.len() < node.span.entries_min() && !lone_leaf {
            return Err(node.damaged("has too few entries"));
        }
        self.report.depth = self.report.depth.max(u32::from(node.span.level) + 1);
        if node.span.level == 0 {
            self.leaf(&node)
        } else {
            self.inner(&node)
        }
    }

    fn leaf(&mut self, leaf: &Node<'_>) -> Result<()> {
        self.report.leaf_pages += 1;
        for entry in leaf.entries()? {
            self.report.keys += 1;
            if let Some(large) = Large::of(leaf, entry)? {
                self.report.value_pages += self.chain(large.chain)?;
            }
        }
        Ok(())
    }

    fn inner(&mut self, node: &Node<'_>) -> Result<()> {
        let pages = self.pages;
        self.report.inner_pages += 1;
        let children = children(node)?;
        let blocks = children.iter().map(|&(number, _)| pages.tree.block(number));
        for (&(number, span), page) in children.iter().zip(pages.ring.stream(blocks)) {
            (pages.check_cancelled)()?;
            self.noting_damage(|checker| {
                let page = page.map_err(|error| pages.tree.as_damage(number, error))?;
                if Node::parse(pages.tree, number, &page).is_some_and(|child| child.span == span) {
                    return checker.subtree(page);
                }
                let what = format!("is not the node that block {} points to", node.number);
                Err(pages.tree.damaged(number, &what))
            })?;
        }
        Ok(())
    }

    /// Checks a chain, and returns how many sound pages it has.
    fn chain(&mut self, chain: Chain) -> Result<u64> {
        let (pages, mut count) = (self.pages, 0);
        self.noting_damage(|checker| {
            chain.walk(
                pages.tree,
                |number| pages.read(number),
                |number, _| checker.seen.insert(pages.tree, number).map(|()| count += 1),
            )
        })?;
        Ok(count)
    }

    fn leaks(&mut self) {
        let tree = self.pages.tree;
        let mut lost =
            (tree.root.number()..self.seen.end).filter(|&number| !self.seen.contains(number));
        // Behind any other fault, pages are bound to be out of reach.
        if let Some(first) = lost.next().filter(|_| self.report.damage.is_empty()) {
            let what = format!("and {} more are neither in use nor free", lost.count());
            self.report.damage.push(tree.damaged(first, &what));
        }
    }
}

/// The block of each child of an inner node, and the span that the node gives it.
fn children<'a>(node: &Node<'a>) -> Result<Vec<(u32, Span<'a>)>> {
    let entries = node.entries()?;
    if entries[0].key != node.span.low {
        return Err(node.damaged("lacks its first child"));
    }
    let child = |index: usize| {
        let next = entries.get(index + 1).map(|next| next.key);
        let span = Span {
            level: node.span.level - 1,
            low: entries[index].key,
            high: next.or(node.span.high),
        };
        Ok((node.child(index)?, span))
    };
    (0..entries.len()).map(child).collect()
}

/// The blocks met so far, a bit each.
#[derive(Default)]
struct Seen {
    bits: Vec<u64>,
    end: u32,
}

impl Seen {
    fn contains(&self, number: u32) -> bool {
        self.bits
            .get(number as usize / 64)
            .is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    fn insert(&mut self, tree: &Tree, number: u32) -> Result<()> {
        if !(tree.root.number()..self.end).contains(&number) {
            return Err(tree.damaged(number, "is in use but was never allocated"));
        }
        if self.contains(number) {
            return Err(tree.damaged(number, "is put to two uses"));
        }
        let word = number as usize / 64;
        self.bits.resize(self.bits.len().max(word + 1), 0);
        self.bits[word] |= 1 << (number % 64);
        Ok(())
    }
}
