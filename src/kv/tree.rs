//! The relation that holds a map: its fixed blocks, and reading it with damage named as such.

use crate::{Backend, Block, Error, ErrorKind, PageRef, Relation, Result};

pub(super) const HEADER: u32 = 0;
/// Where a new map has its root.
pub(super) const ROOT: u32 = 1;

/// A relation that holds a map.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub relation: Relation,
    /// Also tells trees apart, and puts them in lock order.
    pub root: Block,
}

impl Tree {
    pub fn new(relation: Relation, root: u32) -> Tree {
        Tree {
            root: relation.block(root),
            relation,
        }
    }

    #[inline]
    pub fn block(&self, number: u32) -> Block {
        self.root.with_number(number)
    }

    #[cold]
    pub fn damaged(&self, number: u32, what: &str) -> Error {
        let name = self.relation.name();
        let message =
            format!("map {name:?} is damaged: block {number} {what}; restore it from a dump");
        Error::new(ErrorKind::Damaged, message)
            .with_relation(name)
            .with_block(number)
    }

    /// A block that cannot be had is damage, if it is named by a page that the caller holds.
    #[cold]
    pub fn as_damage(&self, number: u32, error: Error) -> Error {
        match error.kind() {
            ErrorKind::PastEnd => self.damaged(number, "is named but lies past the end"),
            ErrorKind::StaleHandle => self.as_gone(error),
            _ => error,
        }
    }

    /// Names the map in an error that says that it is no more.
    #[cold]
    pub fn as_gone(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::StaleHandle || error.relation().is_some() {
            return error;
        }
        let name = self.relation.name();
        Error::new(error.kind(), format!("cannot use map {name:?}: {error}")).with_relation(name)
    }

    /// Passes on a page that was named by one which the caller no longer holds. The map may have
    /// shrunk since.
    #[inline(always)]
    pub fn if_there<P>(&self, page: Result<P>) -> Result<Option<P>> {
        match page {
            Ok(page) => Ok(Some(page)),
            Err(error) if error.kind() == ErrorKind::PastEnd => Ok(None),
            Err(error) => Err(self.as_gone(error)),
        }
    }

    #[inline]
    pub fn read<'b>(&self, backend: &'b Backend, number: u32) -> Result<PageRef<'b>> {
        backend
            .read(self.block(number))
            .map_err(|error| self.as_damage(number, error))
    }
}

/// Has `error` name the first of these maps that has been dropped, if that is its cause.
pub(super) fn naming_the_dropped<'t>(
    mut trees: impl Iterator<Item = &'t Tree>,
    error: Error,
) -> Error {
    match trees.find(|tree| tree.relation.pages().is_err()) {
        Some(tree) => tree.as_gone(error),
        None => error,
    }
}
