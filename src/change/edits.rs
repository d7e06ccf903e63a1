//! Which words of a page a change has touched. The record holds their final bytes, so it never
//! takes more than the page does, however often they are edited.

use std::ops::Range;

use crate::PAYLOAD_SIZE;
use crate::wal::sum::{self, WORD};

const BITS: usize = u64::BITS as usize;
const ROWS: usize = (PAYLOAD_SIZE / WORD).div_ceil(BITS);
const _: () = assert!(PAYLOAD_SIZE.is_multiple_of(WORD) && ROWS <= u32::BITS as usize);

/// A change's notes on one page.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edits {
    /// The page is new or overwritten, and is logged against zeros.
    pub is_new: bool,
    /// It is overwritten, and what it held is on disk alone.
    pub is_unread: bool,
    /// What the touched words added to the sum before the change.
    old_terms: u64,
    /// A bit for each row that is not zero.
    rows_used: u32,
    /// A bit for each word of the payload.
    rows: [u64; ROWS],
}

/// The stretches of ones in `bits`.
#[inline]
fn stretches(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (bits != 0).then(|| bits.trailing_zeros())?;
        let end = start + (bits >> start).trailing_ones();
        bits &= u64::MAX.unbounded_shl(end);
        Some(start as usize..end as usize)
    })
}

#[inline]
fn bytes_of(row: usize, words: Range<usize>) -> Range<usize> {
    (row * BITS + words.start) * WORD..(row * BITS + words.end) * WORD
}

impl Edits {
    pub fn of_new_page() -> Self {
        Self {
            is_new: true,
            ..Self::default()
        }
    }

    /// Whether the change leaves the page as it was.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.is_new && self.rows_used == 0
    }

    /// Notes a range of the payload, which is not empty, before it changes. A new page needs no notes.
    #[inline]
    pub fn touch(&mut self, payload: &[u8], range: Range<usize>) {
        if self.is_new {
            return;
        }
        let (first, last) = (range.start / WORD, (range.end - 1) / WORD);
        for row in first / BITS..last / BITS + 1 {
            let from_first = u64::MAX << first.saturating_sub(row * BITS);
            let to_last = u64::MAX >> (row * BITS + BITS - 1).saturating_sub(last);
            for words in stretches(from_first & to_last & !self.rows[row]) {
                self.old_terms = self
                    .old_terms
                    .wrapping_add(sum::of_range(payload, bytes_of(row, words)));
            }
            self.rows[row] |= from_first & to_last;
            self.rows_used |= 1 << row;
        }
    }

    /// The sum of the edited payload, given that from `before` the change if it is known.
    #[inline]
    pub fn sum(&self, payload: &[u8], before: Option<u64>) -> u64 {
        let Some(before) = before.filter(|_| !self.is_new) else {
            return sum::of(payload);
        };
        let mut sum = before.wrapping_sub(self.old_terms);
        for range in self.ranges() {
            sum = sum.wrapping_add(sum::of_range(payload, range));
        }
        sum
    }

    /// The touched ranges of the payload, in order.
    #[inline]
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let (mut rows_left, mut row, mut words) = (self.rows_used, 0, stretches(0));
        std::iter::from_fn(move || {
            loop {
                if let Some(stretch) = words.next() {
                    return Some(bytes_of(row, stretch));
                }
                row = (rows_left != 0).then(|| rows_left.trailing_zeros() as usize)?;
                rows_left &= rows_left - 1;
                words = stretches(self.rows[row]);
            }
        })
    }
}
