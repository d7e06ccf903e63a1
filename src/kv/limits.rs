//! How large keys and values may be, and how large a write may be before it locks whole maps.

use crate::{Error, ErrorKind, Result};

/// The longest key. The empty key is allowed.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest value.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
/// A batch or a transaction whose keys lie in more leaves than this makes the other writers of its
/// maps wait while it commits. One of up to this many keys locks only their leaves.
pub const MAX_BATCH_KEYS: usize = 128;
/// Like [`MAX_BATCH_KEYS`], for the maps that it names.
pub const MAX_BATCH_MAPS: usize = 32;
/// Like [`MAX_BATCH_KEYS`], for the bytes of the values that a batch writes.
pub const MAX_BATCH_BYTES: usize = 128 << 20;

#[inline]
pub(super) fn check_key(key: &[u8]) -> Result<()> {
    check_limit(key, MAX_KEY_BYTES, "key", "shorten or hash it")
}

#[inline]
pub(super) fn check_value(value: &[u8]) -> Result<()> {
    check_limit(
        value,
        MAX_VALUE_BYTES,
        "value",
        "spread it over several keys",
    )
}

#[inline]
fn check_limit(bytes: &[u8], limit: usize, what: &str, remedy: &str) -> Result<()> {
    let size = bytes.len();
    if size <= limit {
        return Ok(());
    }
    let message = format!("a {what} of {size} bytes is past the limit of {limit}; {remedy}");
    Err(Error::new(ErrorKind::TooLarge, message))
}
