//! Finding a leaf, one lock at a time (rules 1 and 2).

use super::durability::Promised;
use super::node::{self, Node, Span};
use super::tree::Tree;
use crate::{Backend, ErrorKind, Lsn, PageRef, Result};

/// What a descent looks for.
#[derive(Clone, Copy)]
pub(super) enum Target<'k> {
    At(&'k [u8]),
    /// The keys just below this one, or the last keys of all.
    Before(Option<&'k [u8]>),
}

impl Target<'_> {
    #[inline]
    fn is_in(self, span: Span<'_>) -> bool {
        match self {
            Target::At(key) => span.covers(key),
            Target::Before(Some(key)) => span.low < key && span.high.is_none_or(|high| key <= high),
            Target::Before(None) => span.high.is_none(),
        }
    }

    /// Which entry of an inner node leads to the target.
    #[inline]
    pub fn branch(self, node: &Node<'_>) -> Result<usize> {
        let after = match self {
            Target::At(key) => node
                .search(key)
                .map(|at| at.index + usize::from(at.found))?,
            Target::Before(Some(key)) => node.search(key)?.index,
            Target::Before(None) => node.len(),
        };
        after
            .checked_sub(1)
            .ok_or_else(|| node.damaged("lacks its first child"))
    }
}

/// A pointer as it was read, which may have gone stale since.
#[derive(Clone, Copy)]
pub(super) struct ChildPointer {
    pub to: u32,
    from: u32,
    from_lsn: Lsn,
}

impl Tree {
    /// The node in `page`, if it is the one that answers for `target` on that level.
    #[inline]
    pub fn node_for<'a>(
        &'a self,
        target: Target<'_>,
        level: u8,
        number: u32,
        page: &'a [u8],
    ) -> Option<Node<'a>> {
        Node::parse(self, number, page)
            .filter(|node| node.span.level == level && target.is_in(node.span))
    }

    /// The pointer to the leaf for `target`. Shows `at_parent` the node and entry that hold it.
    #[inline]
    pub fn descend(
        &self,
        backend: &Backend,
        target: Target<'_>,
        mut at_parent: impl FnMut(&Node<'_>, usize) -> Result<()>,
    ) -> Result<ChildPointer> {
        let mut step = |node: &Node<'_>, from_lsn: Lsn| -> Result<(ChildPointer, u8)> {
            let Some(level) = node.span.level.checked_sub(1) else {
                return Ok((
                    ChildPointer {
                        to: node.number,
                        from: node.number,
                        from_lsn,
                    },
                    0,
                ));
            };
            let index = target.branch(node)?;
            if level == 0 {
                at_parent(node, index)?;
            }
            Ok((
                ChildPointer {
                    to: node.child(index)?,
                    from: node.number,
                    from_lsn,
                },
                level,
            ))
        };
        'from_root: loop {
            let (mut pointer, mut level) = {
                let page = self.read(backend, self.root.number())?;
                step(&self.node(self.root.number(), &page)?, page.lsn())?
            };
            while level > 0 {
                match self.follow(backend, pointer.to) {
                    Ok(None) => {}
                    Ok(Some(page)) => {
                        if let Some(node) = self.node_for(target, level, pointer.to, &page) {
                            (pointer, level) = step(&node, page.lsn())?;
                            continue;
                        }
                    }
                    // A pointer to one of the leaves that the caller holds is a bad one too.
                    Err(error) if error.kind() == ErrorKind::OwnPage => {}
                    Err(error) => return Err(error),
                }
                self.confirm_stale(backend, pointer)?;
                continue 'from_root;
            }
            node::prefetch_slots(self, backend, pointer.to);
            return Ok(pointer);
        }
    }

    /// Reads a block by a pointer that may have gone stale.
    #[inline(always)]
    pub fn follow<'b>(&self, backend: &'b Backend, number: u32) -> Result<Option<PageRef<'b>>> {
        self.if_there(backend.read(self.block(number)))
    }

    /// Fails unless a writer's work explains why `pointer` led to the wrong page.
    #[cold]
    pub fn confirm_stale(&self, backend: &Backend, pointer: ChildPointer) -> Result<()> {
        let parent = self.follow(backend, pointer.from)?;
        if parent.is_none_or(|parent| parent.lsn() != pointer.from_lsn) {
            return Ok(());
        }
        Err(self.damaged(
            pointer.to,
            &format!("is not the node that block {} points to", pointer.from),
        ))
    }

    /// Calls `visit` with the leaf for `key` under a shared lock.
    #[inline]
    pub fn with_leaf<T>(
        &self,
        backend: &Backend,
        key: &[u8],
        visit: impl FnOnce(&Node<'_>, Promised) -> Result<T>,
    ) -> Result<T> {
        loop {
            let pointer = self.descend(backend, Target::At(key), |_, _| Ok(()))?;
            if let Some(page) = self.follow(backend, pointer.to)?
                && let Some(leaf) = self.node_for(Target::At(key), 0, pointer.to, &page)
            {
                let mut promised = Promised::default();
                promised.note(&page, page.lsn());
                return visit(&leaf, promised);
            }
            self.confirm_stale(backend, pointer)?;
        }
    }
}
