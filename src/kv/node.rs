//! One node of the tree: its bytes, searching it, and the edits that need no rebuilding.
//!
//! ```text
//! header (16) | low | high | slots, in key order -> ... gap ... <- cells, in any order
//!
//! header  kind u8, level u8, then u16s: count, start of cells, garbage, prefix, low and high lengths,
//!         then the mark u8 (see `durability`) and an unused byte
//! slot    head u32, cell offset u16, cell size u16 (top bit: the value is in a chain)
//! cell    key length u16, key, value
//! ```
//!
//! Numbers are little-endian. The node answers for `low <= key < high`; an empty `high` is no
//! bound. All such keys share their first `prefix` bytes, and a key's *head* is its next four, so
//! a search seldom reads any cell but the one it wants. Leaves are level 0. In an inner node a value
//! is a child's block number and its key is that child's `low`.
//!
//! Nothing here trusts the bytes: a damaged node gives an error.

use std::cmp::Ordering;
use std::ops::Range;

use super::holes;
use super::keys::{KeyRange, compare};
use super::limits::MAX_KEY_BYTES;
use super::tree::Tree;
use crate::{Backend, Error, PAYLOAD_SIZE, PageMut, Result};

const KIND: u8 = b'N';
pub(super) const HEADER_BYTES: usize = 16;
pub(super) const SLOT_BYTES: usize = 8;
const KEY_LENGTH_BYTES: usize = 2;
const MARK_AT: usize = 14;
const CHAINED: usize = 1 << 15;
/// With two children to a node, 2^32 pages make no taller tree.
const LEVEL_MAX: u8 = 32;

/// The most bytes of key and value that a cell holds.
pub(super) const INLINE_MAX: usize = 3000;
// A full node and one more entry can always be split in two, whatever the new bound's length.
const _: () = assert!(
    HEADER_BYTES + 2 * MAX_KEY_BYTES + 2 * (SLOT_BYTES + KEY_LENGTH_BYTES + INLINE_MAX)
        <= PAYLOAD_SIZE
);

/// A key and what its cell holds for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// `value` only says where the real one is.
    pub chained: bool,
}

impl<'a> Entry<'a> {
    pub fn inline(key: &'a [u8], value: &'a [u8]) -> Self {
        Entry {
            key,
            value,
            chained: false,
        }
    }

    pub fn chained(key: &'a [u8], value: &'a [u8]) -> Self {
        Entry {
            key,
            value,
            chained: true,
        }
    }

    pub fn cell_bytes(&self) -> usize {
        KEY_LENGTH_BYTES + self.key.len() + self.value.len()
    }

    /// The room it takes in a node.
    pub fn bytes(&self) -> usize {
        SLOT_BYTES + self.cell_bytes()
    }

    pub fn write_cell(&self, cell: &mut [u8]) {
        let (length, rest) = cell.split_at_mut(KEY_LENGTH_BYTES);
        let (key, value) = rest.split_at_mut(self.key.len());
        length.copy_from_slice(&(self.key.len() as u16).to_le_bytes());
        key.copy_from_slice(self.key);
        value.copy_from_slice(self.value);
    }

    pub fn slot(&self, prefix: usize, offset: usize) -> [u8; SLOT_BYTES] {
        let size = self.cell_bytes() | if self.chained { CHAINED } else { 0 };
        (u64::from(head(self.key, prefix)) | (offset as u64) << 32 | (size as u64) << 48)
            .to_le_bytes()
    }
}

/// Four bytes of `key` from `prefix` on, as a number that sorts as they do.
#[inline]
fn head(key: &[u8], prefix: usize) -> u32 {
    let rest = key.get(prefix..).unwrap_or_default();
    match rest.first_chunk() {
        Some(four) => u32::from_be_bytes(*four),
        None => (rest.iter().zip([24, 16, 8]))
            .fold(0, |head, (&byte, shift)| head | u32::from(byte) << shift),
    }
}

#[derive(Clone, Copy)]
struct Slot {
    head: u32,
    offset: usize,
    size: usize,
    chained: bool,
}

impl Slot {
    fn decode(bytes: &[u8; SLOT_BYTES]) -> Slot {
        let word = u64::from_le_bytes(*bytes);
        let size = (word >> 48) as usize;
        Slot {
            head: word as u32,
            offset: usize::from((word >> 32) as u16),
            size: size & !CHAINED,
            chained: size & CHAINED != 0,
        }
    }

    fn cell(self) -> Range<usize> {
        self.offset..self.offset + self.size
    }
}

/// A node's place in the tree.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span<'a> {
    pub level: u8,
    pub low: &'a [u8],
    pub high: Option<&'a [u8]>,
}

impl<'a> Span<'a> {
    pub fn root(level: u8) -> Self {
        Span {
            level,
            low: &[],
            high: None,
        }
    }

    #[inline]
    pub fn covers(&self, key: &[u8]) -> bool {
        compare(self.low, key).is_le() && self.high.is_none_or(|high| compare(key, high).is_lt())
    }

    /// How many leading bytes all keys of the span share.
    pub fn prefix(&self) -> usize {
        shared_prefix(self.low, self.high.unwrap_or_default())
    }

    /// The fewest entries that a node of this level may be left with.
    pub fn entries_min(&self) -> usize {
        if self.level == 0 { 1 } else { 2 }
    }

    pub fn split_at(self, bound: &'a [u8]) -> (Self, Self) {
        (
            Span {
                high: Some(bound),
                ..self
            },
            Span { low: bound, ..self },
        )
    }
}

pub(super) fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub level: u8,
    pub count: usize,
    pub cells: usize,
    /// Bytes among the cells that no slot points to.
    pub garbage: usize,
    pub prefix: usize,
    pub low_bytes: usize,
    pub high_bytes: usize,
}

impl Header {
    #[inline]
    fn decode(page: &[u8]) -> Option<Header> {
        let bytes: &[u8; HEADER_BYTES] = page.first_chunk()?;
        let field = |at: usize| usize::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
        let header = Header {
            level: bytes[1],
            count: field(2),
            cells: field(4),
            garbage: field(6),
            prefix: field(8),
            low_bytes: field(10),
            high_bytes: field(12),
        };
        let sound = bytes[0] == KIND
            && header.level <= LEVEL_MAX
            && header.low_bytes.max(header.high_bytes) <= MAX_KEY_BYTES
            && header.slot_offset(header.count) <= header.cells
            && header.cells + header.garbage <= PAYLOAD_SIZE;
        sound.then_some(header)
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        (bytes[0], bytes[1]) = (KIND, self.level);
        let fields = [
            self.count,
            self.cells,
            self.garbage,
            self.prefix,
            self.low_bytes,
            self.high_bytes,
        ];
        for (to, field) in bytes[2..].as_chunks_mut().0.iter_mut().zip(fields) {
            *to = (field as u16).to_le_bytes();
        }
        bytes
    }

    pub fn slot_offset(&self, index: usize) -> usize {
        HEADER_BYTES + self.low_bytes + self.high_bytes + index * SLOT_BYTES
    }

    pub fn gap(&self) -> usize {
        self.cells - self.slot_offset(self.count)
    }

    /// Stores the three fields that an edit in place can alter.
    fn store_counts(&self, page: &mut PageMut<'_>) -> Result<()> {
        page.write(2, &self.encode()[2..8])
    }
}

/// A view of a page that holds a node.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub tree: &'a Tree,
    page: &'a [u8],
    slots: &'a [[u8; SLOT_BYTES]],
    header: Header,
    pub number: u32,
    pub span: Span<'a>,
}

impl<'a> Node<'a> {
    /// `None` if the page holds something else.
    #[inline(always)]
    pub fn parse(tree: &'a Tree, number: u32, page: &'a [u8]) -> Option<Self> {
        let header = Header::decode(page)?;
        let (low, rest) = page[HEADER_BYTES..].split_at(header.low_bytes);
        let (high, rest) = rest.split_at(header.high_bytes);
        let slots = rest[..header.count * SLOT_BYTES].as_chunks().0;
        let span = Span {
            level: header.level,
            low,
            high: (!high.is_empty()).then_some(high),
        };
        Some(Node {
            tree,
            page,
            slots,
            header,
            number,
            span,
        })
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The size that rebuilding would leave.
    pub fn used(&self) -> usize {
        PAYLOAD_SIZE - self.header.gap() - self.header.garbage
    }

    pub fn damaged(&self, what: &str) -> Error {
        self.tree.damaged(self.number, what)
    }

    #[inline(always)]
    pub fn entry(&self, index: usize) -> Result<Entry<'a>> {
        let decode = || {
            let slot = Slot::decode(self.slots.get(index)?);
            let cell = self.page.get(slot.cell())?;
            let (length, rest) = cell.split_first_chunk()?;
            let (key, value) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
            (slot.offset >= self.header.cells).then_some(Entry {
                key,
                value,
                chained: slot.chained,
            })
        };
        decode().ok_or_else(|| self.damaged("has an entry outside its cells"))
    }

    /// The block that entry `index` of an inner node points to.
    #[inline]
    pub fn child(&self, index: usize) -> Result<u32> {
        let pointer = self.entry(index)?.value.try_into();
        pointer
            .map(u32::from_le_bytes)
            .map_err(|_| self.damaged("has a malformed pointer"))
    }

    /// Where `key` is or belongs. It must lie between the node's bounds, either included.
    #[inline]
    pub fn search(&self, key: &[u8]) -> Result<Position> {
        let wanted = head(key, self.header.prefix);
        let head_of = |slot: &[u8; SLOT_BYTES]| Slot::decode(slot).head;
        let mut first = self.slots.partition_point(|slot| head_of(slot) < wanted);
        let rest = &self.slots[first..];
        let ties = match rest {
            [one, ..] if head_of(one) != wanted => 0,
            [_, two, ..] if head_of(two) != wanted => 1,
            _ => rest.partition_point(|slot| head_of(slot) == wanted),
        };
        let mut end = first + ties;
        while first < end {
            let index = first.midpoint(end);
            match compare(self.entry(index)?.key, key) {
                Ordering::Less => first = index + 1,
                Ordering::Equal => return Ok(Position { index, found: true }),
                Ordering::Greater => end = index,
            }
        }
        Ok(Position {
            index: first,
            found: false,
        })
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Entry<'a>>> {
        let Position { index, found } = self.search(key)?;
        found.then(|| self.entry(index)).transpose()
    }

    /// Reads the ends of the cell that `key` probably has, and nothing that depends on them. The
    /// misses of several such calls then overlap.
    #[inline]
    pub fn prefetch_cell(&self, key: &[u8]) {
        let wanted = head(key, self.header.prefix);
        let index = (self.slots).partition_point(|slot| Slot::decode(slot).head < wanted);
        let cell = self.slots.get(index).map(|slot| Slot::decode(slot).cell());
        if let Some(cell) = cell.and_then(|cell| self.page.get(cell)) {
            let ends = [0, cell.len() / 2, cell.len().saturating_sub(1)];
            std::hint::black_box(ends.map(|at| cell.get(at).copied()));
        }
    }

    /// Where in the page the value of entry `index` is, if `new` has its key and fits just there.
    #[inline]
    pub fn place_to_overwrite(&self, index: usize, new: Entry<'_>) -> Option<usize> {
        let slot = Slot::decode(self.slots.get(index)?);
        let old = self.entry(index).ok()?;
        let fits =
            !old.chained && old.value.len() == new.value.len() && compare(old.key, new.key).is_eq();
        fits.then(|| slot.cell().end - new.value.len())
    }

    /// Where the node has a cell for just this entry, if it does.
    pub fn offset_of(&self, entry: Entry<'_>) -> Option<usize> {
        let Position { index, found } = self.search(entry.key).ok()?;
        (found && self.entry(index).ok()? == entry).then(|| Slot::decode(&self.slots[index]).offset)
    }

    /// How many entries sort before `key`, which may be any key at all.
    fn rank(&self, key: &[u8]) -> Result<usize> {
        if self.span.covers(key) {
            Ok(self.search(key)?.index)
        } else {
            Ok(if key < self.span.low { 0 } else { self.len() })
        }
    }

    /// Where the entries that are in `range` start and end.
    pub fn ranks(&self, range: &KeyRange) -> Result<Range<usize>> {
        let past = range
            .to
            .as_ref()
            .map_or(Ok(self.len()), |to| self.rank(to))?;
        Ok(self.rank(&range.from)?..past)
    }

    /// Every entry, after checking all that a node promises about itself.
    pub fn entries(&self) -> Result<Vec<Entry<'a>>> {
        let entries: Vec<_> = (0..self.len())
            .map(|i| self.entry(i))
            .collect::<Result<_>>()?;
        let Header {
            prefix,
            cells,
            garbage,
            ..
        } = self.header;
        let cell_bytes: usize = entries.iter().map(Entry::cell_bytes).sum();
        let oversized = |Entry { key, value, .. }: &Entry| {
            key.len() > MAX_KEY_BYTES || key.len() + value.len() > INLINE_MAX
        };
        let misfiled =
            |(entry, slot): (&Entry, _)| head(entry.key, prefix) != Slot::decode(slot).head;

        let fault = if !entries.is_sorted_by(|a, b| a.key < b.key) {
            "has keys out of order"
        } else if entries.iter().any(|entry| !self.span.covers(entry.key)) {
            "has a key outside its range"
        } else if prefix != self.span.prefix() || entries.iter().zip(self.slots).any(misfiled) {
            "has slots that do not match their keys"
        } else if entries.iter().any(oversized) || cells + garbage + cell_bytes != PAYLOAD_SIZE {
            "has cells of the wrong size"
        } else {
            return Ok(entries);
        };
        Err(self.damaged(fault))
    }

    /// Prepares an edit at `position`, free of this view's borrow of the page.
    pub fn cursor(&self, position: Position) -> Result<Cursor> {
        let Position { index, found } = position;
        let mut old = None;
        if found {
            self.entry(index)?;
            old = Some(Slot::decode(&self.slots[index]));
        }
        Ok(Cursor {
            header: self.header,
            index,
            old,
        })
    }
}

impl Tree {
    /// The node in a page that cannot have been put to another use.
    #[inline]
    pub fn node<'a>(&'a self, number: u32, page: &'a [u8]) -> Result<Node<'a>> {
        Node::parse(self, number, page)
            .filter(|node| {
                number != self.root.number() || node.span.low.is_empty() && node.span.high.is_none()
            })
            .ok_or_else(|| self.damaged(number, "is not the node that it should be"))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub index: usize,
    pub found: bool,
}

/// One edit in place, which logs little more than the bytes that it adds.
pub(super) struct Cursor {
    header: Header,
    index: usize,
    old: Option<Slot>,
}

impl Cursor {
    /// Inserts or replaces. Returns false, with the page untouched, if the node must be rebuilt.
    pub fn put(self, page: &mut PageMut<'_>, entry: Entry<'_>) -> Result<bool> {
        let (mut header, size) = (self.header, entry.cell_bytes());
        let slot_offset = header.slot_offset(self.index);
        if let Some(old) = self.old.filter(|old| size <= old.size) {
            page.write(old.offset + size - entry.value.len(), entry.value)?;
            if size < old.size || entry.chained != old.chained {
                header.garbage += old.size - size;
                page.write(slot_offset, &entry.slot(header.prefix, old.offset))?;
                header.store_counts(page)?;
            }
            return Ok(true);
        }

        let new_slots = if self.old.is_some() { 0 } else { SLOT_BYTES };
        let Some(gap) = header.gap().checked_sub(new_slots) else {
            return Ok(false);
        };
        header.garbage += self.old.map_or(0, |old| old.size);
        // A hole comes first, since only the gap can take new slots.
        let hole = (header.garbage >= size).then(|| self.hole(page, size));
        let offset = match hole.flatten() {
            Some(offset) => {
                header.garbage -= size;
                offset
            }
            None if gap >= size => {
                header.cells -= size;
                header.cells
            }
            None => return Ok(false),
        };
        entry.write_cell(page.bytes_mut(offset..offset + size)?);
        let slot = entry.slot(header.prefix, offset);
        if self.old.is_some() {
            page.write(slot_offset, &slot)?;
        } else {
            header.count += 1;
            let moved = page.bytes_mut(slot_offset..header.slot_offset(header.count))?;
            moved.copy_within(..moved.len() - SLOT_BYTES, SLOT_BYTES);
            moved[..SLOT_BYTES].copy_from_slice(&slot);
        }
        header.store_counts(page)?;
        Ok(true)
    }

    /// A place for `size` bytes among the cells. The cell that is being replaced counts as free.
    fn hole(&self, page: &[u8], size: usize) -> Option<usize> {
        let header = &self.header;
        let slots = &page[header.slot_offset(0)..header.slot_offset(header.count)];
        let slots = slots.as_chunks().0.iter().enumerate();
        let kept = slots.filter(|&(index, _)| self.old.is_none() || index != self.index);
        let cells = kept.map(|(_, slot)| Slot::decode(slot).cell());
        let mut holes = holes::between(header.cells..PAYLOAD_SIZE, cells);
        holes::take(&mut holes, size)
    }

    /// Removes the entry, if there is one.
    pub fn remove(self, page: &mut PageMut<'_>) -> Result<()> {
        let Cursor {
            mut header,
            index,
            old: Some(old),
        } = self
        else {
            return Ok(());
        };
        let later = header.slot_offset(index + 1)..header.slot_offset(header.count);
        page.copy_within(later, header.slot_offset(index))?;
        header.count -= 1;
        if old.offset == header.cells {
            header.cells += old.size;
        } else {
            header.garbage += old.size;
        }
        header.store_counts(page)
    }
}

#[inline]
fn is_leaf(page: &[u8]) -> bool {
    page[..2] == [KIND, 0]
}

/// Whether the page is a leaf whose last write was a durable one.
#[inline]
pub(super) fn is_marked(page: &[u8]) -> bool {
    page[MARK_AT] != 0 && is_leaf(page)
}

/// Sets [`is_marked`], if the page is a leaf.
#[inline]
pub(super) fn set_mark(page: &mut PageMut<'_>, mark: bool) -> Result<()> {
    if is_leaf(page) && is_marked(page) != mark {
        page.write(MARK_AT, &[mark.into()])?;
    }
    Ok(())
}

#[cfg(feature = "archive")]
pub(super) fn is_node(page: &[u8]) -> bool {
    Header::decode(page).is_some()
}

/// Starts the misses on the cache lines in which a leaf's header and slots usually lie. They then
/// overlap, where a binary search would take them one after another.
#[inline]
pub(super) fn prefetch_slots(tree: &Tree, backend: &Backend, number: u32) {
    backend.prefetch_start(tree.block(number), 576);
}
