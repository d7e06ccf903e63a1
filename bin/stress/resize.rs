//! Resizing the pool from inside a client, so that the kills land on resizes too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use millpond::Store;

/// This many clients resize, so that they meet each other.
pub const RESIZERS: usize = 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Gives the pool from half to eight times `pool_bytes`, or leaves it to size itself, until `is_over`.
pub fn keep_resizing(
    store: &Store,
    pool_bytes: u64,
    resizes: &AtomicU64,
    is_over: impl Fn() -> bool,
) -> Result<()> {
    while !is_over() {
        std::thread::sleep(LONGEST_PAUSE.mul_f64(fastrand::f64()));
        let bytes = (pool_bytes as f64 * (4.0 * fastrand::f64() - 1.0).exp2()) as u64;
        let is_auto = fastrand::u8(..8) == 0;
        let size = match is_auto {
            true => "auto".to_owned(),
            false => bytes.max(512 << 10).to_string(),
        };
        match store.set("pool_size", &size) {
            Ok(()) => _ = resizes.fetch_add((!is_auto).into(), Relaxed),
            Err(error) if error.is_retryable() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
