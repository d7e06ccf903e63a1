//! A page on disk.
//!
//! ```text
//!  0        8     16       64
//!  checksum | LSN | zeros | payload
//! ```
//!
//! The checksum covers the rest of the page and its address, and is never zero. A page of
//! nothing but zeros is *blank*: it has never been written, unless its fingerprint says otherwise.

use twox_hash::XxHash3_64;

use super::ForkId;
use crate::PAGE_SIZE;

/// The bytes before the payload.
pub(crate) const HEADER_SIZE: usize = 64;

fn checksum(page: &[u8], fork: ForkId, block: u64) -> u64 {
    let address = fork.word().rotate_left(32) ^ block;
    XxHash3_64::oneshot(&page[8..PAGE_SIZE])
        .wrapping_add(address.wrapping_mul(0x9E37_79B9_7F4A_7C15))
        .max(1)
}

fn word(page: &[u8], at: usize) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&page[at..at + 8]).to_le()
}

/// Fills in the header of a page that is about to be written.
pub(crate) fn seal(page: &mut [u8], fork: ForkId, block: u64, lsn: u64) {
    page[8..16].copy_from_slice(&lsn.to_le_bytes());
    let sum = checksum(page, fork, block);
    page[..8].copy_from_slice(&sum.to_le_bytes());
}

/// [`seal`] for a copy of a page in the pool. One that no commit has changed stays blank.
pub(crate) fn seal_unless_blank(page: &mut [u8], fork: ForkId, block: u64, lsn: u64) {
    if lsn != 0 || was_written(page) {
        seal(page, fork, block, lsn);
    }
}

/// Makes a page fail its checksum for good, whatever it holds.
pub(crate) fn spoil(page: &mut [u8], fork: ForkId, block: u64) {
    let wrong = (checksum(page, fork, block) ^ 2) | 1 << 63;
    page[..8].copy_from_slice(&wrong.to_le_bytes());
}

/// The checksum and the LSN in a page's header.
pub(crate) fn header(page: &[u8]) -> (u64, u64) {
    (word(page, 0), word(page, 8))
}

/// The LSN of a page that has been read, unless it is damaged.
pub(crate) fn check(page: &[u8], fork: ForkId, block: u64) -> Option<u64> {
    let sound = match word(page, 0) {
        0 => is_zero(page),
        sum => sum == checksum(page, fork, block),
    };
    sound.then(|| word(page, 8))
}

/// Whether a page that passed [`check`] has ever been written.
#[inline(always)]
pub(crate) fn was_written(page: &[u8]) -> bool {
    !page.starts_with(&[0; 8])
}

/// Whether every byte is zero.
pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    // Folding a whole chunk lets the compiler use vectors.
    bytes
        .chunks(64)
        .all(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0)
}
