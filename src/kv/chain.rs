//! Pages linked in a row. Large values, lanes and the free list are all chains, so a chain of any
//! length is freed by altering its last page.
//!
//! ```text
//! link         kind u8, 3 unused bytes, next block u32, data
//! chain        first block u32, last block u32, pages u32
//! large value  chain, length u32
//! ```
//!
//! A chain ends by its count of pages: the `next` of its last link means nothing.

use std::borrow::Cow;

use super::limits::MAX_VALUE_BYTES;
use super::node::{Entry, INLINE_MAX, Node};
use super::tree::Tree;
use crate::{Backend, PAYLOAD_SIZE, PageRef, Result};

const KIND: u8 = b'C';
pub(super) const LINK_BYTES: usize = 8;
pub(super) const DATA_BYTES: usize = PAYLOAD_SIZE - LINK_BYTES;

/// The start of a page that leads to `next`.
pub(super) fn link(next: u32) -> [u8; LINK_BYTES] {
    (u64::from(KIND) | u64::from(next) << 32).to_le_bytes()
}

pub(super) fn next(tree: &Tree, number: u32, page: &[u8]) -> Result<u32> {
    if page[0] != KIND {
        return Err(tree.damaged(
            number,
            "is named as free or as part of a value, but is neither",
        ));
    }
    Ok(word(page, 4))
}

pub(super) fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// How many pages of chain an entry needs: none if it fits in a cell.
pub(super) fn pages_for(key: &[u8], value: &[u8]) -> usize {
    if key.len() + value.len() <= INLINE_MAX {
        0
    } else {
        value.len().div_ceil(DATA_BYTES)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    pub first: u32,
    pub last: u32,
    pub pages: u32,
}

impl Chain {
    pub const BYTES: usize = 12;

    pub fn single(number: u32) -> Chain {
        Chain {
            first: number,
            last: number,
            pages: 1,
        }
    }

    pub fn decode(bytes: &[u8]) -> Chain {
        Chain {
            first: word(bytes, 0),
            last: word(bytes, 4),
            pages: word(bytes, 8),
        }
    }

    pub fn encode(self) -> [u8; Chain::BYTES] {
        bytemuck::cast([self.first, self.last, self.pages].map(u32::to_le_bytes))
    }

    pub fn is_empty(self) -> bool {
        self.pages == 0
    }

    /// Both chains as one, given that this one's last page leads to `rest`.
    pub fn then(self, rest: Chain) -> Chain {
        Chain {
            first: if self.is_empty() {
                rest.first
            } else {
                self.first
            },
            last: if rest.is_empty() {
                self.last
            } else {
                rest.last
            },
            pages: self.pages.saturating_add(rest.pages),
        }
    }

    /// Shows `visit` each page's number and data. The caller holds the page that names the chain.
    pub fn walk<'b>(
        self,
        tree: &Tree,
        read: impl Fn(u32) -> Result<PageRef<'b>>,
        mut visit: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut number = self.first;
        for left in (0..self.pages).rev() {
            if (left == 0) != (number == self.last) {
                return Err(tree.damaged(self.first, "starts a chain of the wrong length"));
            }
            let page = read(number)?;
            let following = next(tree, number, &page)?;
            visit(number, &page[LINK_BYTES..])?;
            number = following;
        }
        Ok(())
    }
}

/// A value too large for a cell.
#[derive(Clone, Copy)]
pub(super) struct Large {
    pub chain: Chain,
    pub len: usize,
}

impl Large {
    pub const BYTES: usize = Chain::BYTES + 4;

    /// What `entry` of `leaf` points to, if its value is not in the cell.
    #[inline]
    pub fn of(leaf: &Node<'_>, entry: Entry<'_>) -> Result<Option<Large>> {
        if !entry.chained {
            return Ok(None);
        }
        let large = (entry.value.len() == Large::BYTES).then(|| Large {
            chain: Chain::decode(entry.value),
            len: word(entry.value, Chain::BYTES) as usize,
        });
        let sound = large.filter(|Large { chain, len }| {
            *len <= MAX_VALUE_BYTES && chain.pages as usize == len.div_ceil(DATA_BYTES)
        });
        sound
            .map(Some)
            .ok_or_else(|| leaf.damaged("has a malformed pointer to a value"))
    }

    pub fn encode(self) -> [u8; Large::BYTES] {
        let Chain { first, last, pages } = self.chain;
        bytemuck::cast([first, last, pages, self.len as u32].map(u32::to_le_bytes))
    }

    /// Hands `take` the value piece by piece. The caller holds its leaf.
    pub fn read(self, tree: &Tree, backend: &Backend, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut left = self.len;
        let read = |number| tree.read(backend, number);
        self.chain.walk(tree, read, |_, data| {
            let piece = &data[..left.min(DATA_BYTES)];
            left -= piece.len();
            take(piece);
            Ok(())
        })
    }

    fn to_vec(self, tree: &Tree, backend: &Backend) -> Result<Vec<u8>> {
        let mut value = Vec::with_capacity(self.len);
        self.read(tree, backend, |piece| value.extend_from_slice(piece))?;
        Ok(value)
    }
}

impl<'a> Node<'a> {
    /// The value of one of this leaf's entries.
    #[inline]
    pub fn value(&self, backend: &Backend, entry: Entry<'a>) -> Result<Cow<'a, [u8]>> {
        Ok(match Large::of(self, entry)? {
            Some(large) => Cow::Owned(large.to_vec(self.tree, backend)?),
            None => Cow::Borrowed(entry.value),
        })
    }

    /// Whether one of this leaf's entries has this value.
    pub fn has_value(&self, backend: &Backend, entry: Entry<'_>, value: &[u8]) -> Result<bool> {
        match Large::of(self, entry)? {
            None => Ok(entry.value == value),
            Some(large) if large.len != value.len() => Ok(false),
            Some(large) => {
                let mut rest = Some(value);
                large.read(self.tree, backend, |piece| {
                    rest = rest.and_then(|rest| rest.strip_prefix(piece))
                })?;
                Ok(rest.is_some())
            }
        }
    }
}
