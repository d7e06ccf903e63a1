//! Building whole nodes from entries, and choosing where too many entries are split in two.

use super::holes;
use super::node::{Entry, HEADER_BYTES, Header, Node, SLOT_BYTES, Span, shared_prefix};
use crate::PAYLOAD_SIZE;

/// The size of a node of `span` with no entries.
pub(super) fn overhead(span: Span<'_>) -> usize {
    HEADER_BYTES + span.low.len() + span.high.map_or(0, <[u8]>::len)
}

pub(super) fn size(span: Span<'_>, entries: &[Entry<'_>]) -> usize {
    overhead(span) + entries.iter().map(Entry::bytes).sum::<usize>()
}

/// A page that holds sorted `entries`, which must fit.
pub(super) fn build(span: Span<'_>, entries: &[Entry<'_>]) -> [u8; PAYLOAD_SIZE] {
    let mut page = [0; PAYLOAD_SIZE];
    lay_out(&mut page, span, entries, &packed(entries));
    page
}

/// Offsets for the cells of `entries`, side by side at the end of a page.
pub(super) fn packed(entries: &[Entry<'_>]) -> Vec<usize> {
    let mut next = PAYLOAD_SIZE - entries.iter().map(Entry::cell_bytes).sum::<usize>();
    let place = |entry: &Entry| {
        next += entry.cell_bytes();
        next - entry.cell_bytes()
    };
    entries.iter().map(place).collect()
}

/// Offsets that leave the cells of `old` where they are, if the other entries fit around them.
pub(super) fn around(old: &Node<'_>, span: Span<'_>, entries: &[Entry<'_>]) -> Option<Vec<usize>> {
    let slots_end = overhead(span) + entries.len() * SLOT_BYTES;
    let stays = |&entry| old.offset_of(entry).filter(|&offset| offset >= slots_end);
    let offsets: Vec<_> = entries.iter().map(stays).collect();
    let cell =
        |(&offset, entry): (&Option<usize>, &Entry)| Some(offset?..offset? + entry.cell_bytes());
    let cells = offsets.iter().zip(entries).filter_map(cell);
    let mut holes = holes::between(slots_end..PAYLOAD_SIZE, cells);
    let place = |(offset, entry): (Option<usize>, &Entry)| {
        offset.or_else(|| holes::take(&mut holes, entry.cell_bytes()))
    };
    offsets.into_iter().zip(entries).map(place).collect()
}

/// Writes a node with its cells at `offsets`, and leaves the other bytes of `page` alone.
pub(super) fn lay_out(page: &mut [u8], span: Span<'_>, entries: &[Entry<'_>], offsets: &[usize]) {
    let high = span.high.unwrap_or_default();
    let cells = offsets.iter().copied().min().unwrap_or(PAYLOAD_SIZE);
    let cell_bytes = entries.iter().map(Entry::cell_bytes).sum();
    let header = Header {
        level: span.level,
        count: entries.len(),
        cells,
        // Only the cells of a damaged node overlap, and a check still finds those.
        garbage: (PAYLOAD_SIZE - cells).saturating_sub(cell_bytes),
        prefix: span.prefix(),
        low_bytes: span.low.len(),
        high_bytes: high.len(),
    };
    let mut front = 0;
    for part in [&header.encode()[..], span.low, high] {
        page[front..][..part.len()].copy_from_slice(part);
        front += part.len();
    }
    for (entry, &offset) in entries.iter().zip(offsets) {
        page[front..][..SLOT_BYTES].copy_from_slice(&entry.slot(header.prefix, offset));
        entry.write_cell(&mut page[offset..][..entry.cell_bytes()]);
        front += SLOT_BYTES;
    }
}

#[derive(Clone, Copy)]
pub(super) enum Fill {
    Even,
    /// Keys are arriving in order, so the left node will get no more.
    Left,
    /// The left node gets all that it can, but for some room for the next few keys.
    Packed,
}

/// The size of a node that a compaction has filled.
pub(super) const PACKED: usize = PAYLOAD_SIZE * 15 / 16;

/// One side of a split.
#[derive(Clone, Copy)]
pub(super) struct Half<'a> {
    pub span: Span<'a>,
    pub entries: &'a [Entry<'a>],
}

/// Splits at most a full node and one more entry into two nodes that fit.
pub(super) fn split<'a>(
    span: Span<'a>,
    entries: &'a [Entry<'a>],
    fill: Fill,
) -> Option<[Half<'a>; 2]> {
    let halves = |at: usize| {
        let (last, next) = (entries[at - 1].key, entries[at].key);
        // Between leaves, the shortest bound that parts the two keys will do.
        let shortest = next
            .get(..=shared_prefix(last, next))
            .filter(|_| span.level == 0);
        let (left, right) = span.split_at(shortest.unwrap_or(next));
        [
            Half {
                span: left,
                entries: &entries[..at],
            },
            Half {
                span: right,
                entries: &entries[at..],
            },
        ]
    };
    let total: usize = entries.iter().map(Entry::bytes).sum();
    let goal = match fill {
        Fill::Even => total / 2,
        Fill::Packed => PACKED,
        Fill::Left if span.level == 0 => PAYLOAD_SIZE,
        // Some room, or the first split of any leaf would run all the way up.
        Fill::Left => PAYLOAD_SIZE * 7 / 8,
    };
    let sums = entries.iter().scan(0, |sum, entry| {
        *sum += entry.bytes();
        Some(*sum)
    });
    let mut points: Vec<(usize, usize)> = (1..)
        .zip(sums)
        .filter(|&(at, _)| at.min(entries.len() - at) >= span.entries_min())
        .collect();
    points.sort_by_key(|&(_, before)| before.abs_diff(goal));
    points.into_iter().find_map(|(at, before)| {
        let [left, right] = halves(at);
        let larger = (overhead(left.span) + before).max(overhead(right.span) + total - before);
        (larger <= PAYLOAD_SIZE).then_some([left, right])
    })
}
