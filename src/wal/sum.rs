//! The sum of a page's payload, which a record logs so that redo can prove its result.
//!
//! It adds up one term for each word, so an edit updates it at a cost that follows the edit and not
//! the page. A term is the word under a key of its place, plus the product of its two halves, as in
//! the NH hash. Damage within four aligned bytes always changes the sum. It is part of the format.

use std::ops::Range;

use crate::{PAYLOAD_SIZE, sys};

/// Edits are tracked, summed and logged in aligned units of this many bytes.
pub(crate) const WORD: usize = 8;

/// SplitMix64 from the seed zero.
static KEYS: [u64; PAYLOAD_SIZE / WORD] = {
    let mut keys = [0; PAYLOAD_SIZE / WORD];
    let mut place = 0;
    while place < keys.len() {
        let mut key = (place as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        key = (key ^ key >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        key = (key ^ key >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        keys[place] = key ^ key >> 31;
        place += 1;
    }
    keys
};

/// The terms of the words in `range`, which is aligned.
#[inline(always)]
pub(crate) fn of_range(payload: &[u8], range: Range<usize>) -> u64 {
    /// Fewer bytes are not worth the call.
    const WIDE_FROM: usize = 256;
    if range.len() < WIDE_FROM {
        return add_terms(payload, range);
    }
    sys::with_wide_vectors(
        #[inline(always)]
        || add_terms(payload, range),
    )
}

#[inline(always)]
fn add_terms(payload: &[u8], range: Range<usize>) -> u64 {
    let keys = &KEYS[range.start / WORD..range.end / WORD];
    let words = payload[range].as_chunks::<WORD>().0.iter().zip(keys);
    let mut sum = 0_u64;
    for (word, key) in words {
        let keyed = u64::from_le_bytes(*word) ^ key;
        sum = sum
            .wrapping_add(keyed)
            .wrapping_add((keyed >> 32) * (keyed & 0xFFFF_FFFF));
    }
    sum
}

/// The sum of a whole payload.
pub(crate) fn of(payload: &[u8]) -> u64 {
    of_range(payload, 0..PAYLOAD_SIZE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_and_any_swap_of_sectors_changes_the_sum() {
        let mut payload = [0; PAYLOAD_SIZE];
        payload[512..1024].fill(7);
        let sound = of(&payload);
        for bit in 0..8 * PAYLOAD_SIZE {
            payload[bit / 8] ^= 1 << (bit % 8);
            let word = bit / 64 * WORD..bit / 64 * WORD + WORD;
            let flipped = of_range(&payload, word.clone());
            payload[bit / 8] ^= 1 << (bit % 8);
            assert_ne!(flipped, of_range(&payload, word), "bit {bit}");
        }
        for _ in 0..14 {
            payload.rotate_right(512);
            assert_ne!(of(&payload), sound);
        }
    }
}
