//! A map's first page, and the pages that it hands out and takes back (rule 3).
//!
//! ```text
//! magic (12) | version u32 | end u32 | free list (a chain) | 16 lanes (a chain each)
//! ```
//!
//! `end` is the first block never used. It moves in the change that uses the block, so a rollback
//! or a kill leaves no gap, as `Change::next_page` would.

use std::time::Duration;

use super::chain::{self, Chain, DATA_BYTES, LINK_BYTES, word};
use super::edit::{Edit, Held};
use super::tree::Tree;
use crate::{Backend, Error, ErrorKind, Result};

pub(super) const HEADER: u32 = 0;
pub(super) const LANES: u32 = 16;
pub(super) const ROOT: u32 = 1 + LANES;

const MAGIC: &[u8; 12] = b"millpond map";
const VERSION: u32 = 1;
const VERSION_AT: usize = 12;
const END_AT: usize = 16;
const FREE_AT: usize = 20;

/// How long a change waits for the header before it lets go of its leaves. A check holds the
/// header while it reads leaves, and a batch that hands over its lanes may hold a later map's.
/// Both go against the lock order, and must not be waited on for ever.
const PATIENCE: Duration = Duration::from_millis(2);

fn lane_at(lane: u32) -> usize {
    FREE_AT + (1 + lane as usize) * Chain::BYTES
}

/// The block whose shared lock says that `lane` has a live owner. It is never written.
pub(super) fn lease(lane: u32) -> u32 {
    1 + lane
}

/// The header of a map with no free pages.
pub(super) fn build(end: u32) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &end.to_le_bytes()].concat()
}

pub(super) fn end(header: &[u8]) -> u32 {
    word(header, END_AT)
}

pub(super) fn free_list(header: &[u8]) -> Chain {
    Chain::decode(&header[FREE_AT..])
}

pub(super) fn lane(header: &[u8], lane: u32) -> Chain {
    Chain::decode(&header[lane_at(lane)..])
}

/// Fails unless the relation holds a map of this version.
pub(super) fn identify(tree: &Tree, backend: &Backend) -> Result<()> {
    let name = tree.relation.name();
    let version = match backend.read(tree.block(HEADER)) {
        Ok(page) => page.starts_with(MAGIC).then(|| word(&page, VERSION_AT)),
        Err(error) if error.kind() == ErrorKind::PastEnd => None,
        Err(error) => return Err(error),
    };
    let (kind, message) = match version {
        Some(VERSION) => return Ok(()),
        Some(other) => (
            ErrorKind::Incompatible,
            format!(
                "map {name:?} has format {other} and this build reads format {VERSION}; \
                 use the release that wrote it"
            ),
        ),
        None => (
            ErrorKind::WrongFormat,
            format!("relation {name:?} is not a key-value map; choose another name, or drop it"),
        ),
    };
    Err(Error::new(kind, message).with_relation(name))
}

pub(super) fn full(name: &str) -> Error {
    let message =
        format!("map {name:?} has reached the largest size of a relation; use another map");
    Error::new(ErrorKind::TooLarge, message).with_relation(name)
}

impl Edit<'_> {
    pub fn lock_header(&mut self, tree: &Tree) -> Result<Held> {
        self.lock_or_retry(tree, HEADER, PATIENCE)
    }

    /// A page to overwrite: a free one if there is any, else a new one.
    pub fn allocate(&mut self, tree: &Tree) -> Result<Held> {
        let header = self.lock_header(tree)?;
        if free_list(&self[header]).is_empty() {
            self.reclaim_lanes(tree)?;
        }
        let free = free_list(&self[header]);
        if free.is_empty() {
            let number = end(&self[header]);
            let end = number
                .checked_add(1)
                .ok_or_else(|| full(tree.relation.name()))?;
            self[header].write(END_AT, &end.to_le_bytes())?;
            return self.lock_new(tree, number);
        }
        let page = self.lock(tree, free.first)?;
        let first = chain::next(tree, free.first, &self[page])?;
        self[header].write(
            FREE_AT,
            &Chain {
                first,
                pages: free.pages - 1,
                ..free
            }
            .encode(),
        )?;
        Ok(page)
    }

    pub fn free_chain(&mut self, tree: &Tree, chain: Chain) -> Result<()> {
        let header = self.lock_header(tree)?;
        let free = self.join(tree, chain, free_list(&self[header]))?;
        self[header].write(FREE_AT, &free.encode())
    }

    pub fn free_node(&mut self, tree: &Tree, node: Held) -> Result<()> {
        self[node].write(0, &chain::link(0))?;
        self.free_chain(tree, Chain::single(self.number(node)))
    }

    /// Makes one chain of two.
    pub fn join(&mut self, tree: &Tree, front: Chain, back: Chain) -> Result<Chain> {
        if !front.is_empty() {
            let last = self.lock(tree, front.last)?;
            if chain::next(tree, front.last, &self[last])? != back.first {
                self[last].write(0, &chain::link(back.first))?;
            }
        }
        Ok(front.then(back))
    }

    /// Writes `bytes` to a new chain.
    pub fn write_chain(&mut self, tree: &Tree, bytes: &[u8]) -> Result<Chain> {
        let mut written = Chain::default();
        for data in bytes.chunks(DATA_BYTES) {
            let page = self.allocate(tree)?;
            let (link, rest) = self[page]
                .bytes_mut(0..LINK_BYTES + data.len())?
                .split_at_mut(LINK_BYTES);
            link.copy_from_slice(&chain::link(0));
            rest.copy_from_slice(data);
            written = self.join(tree, written, Chain::single(self.number(page)))?;
        }
        Ok(written)
    }

    pub fn set_lane(&mut self, tree: &Tree, lane: u32, chain: Chain) -> Result<()> {
        let header = self.lock_header(tree)?;
        self[header].write(lane_at(lane), &chain.encode())
    }

    /// Frees what dead writers, and those that gave up, have left in their lanes.
    pub fn reclaim_lanes(&mut self, tree: &Tree) -> Result<()> {
        let header = self.lock_header(tree)?;
        for index in 0..LANES {
            let left = lane(&self[header], index);
            if !left.is_empty() && self.is_unlocked(tree, lease(index))? {
                self.free_chain(tree, left)?;
                self.set_lane(tree, index, Chain::default())?;
            }
        }
        Ok(())
    }
}
