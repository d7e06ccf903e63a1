//! Figures that are worked out from the counters, for `stats` and `top` alike.

use std::cmp::Reverse;

use millpond::{Context, Histogram, IoStats, PAGE_SIZE, Residency, Store, ViewStats};

use crate::cli::format::human_time;
use crate::common::sizes::human_bytes;

/// The relations in the pool, those with the most pages first.
pub fn residency_by_size(store: &Store) -> millpond::Result<Vec<Residency>> {
    let mut residency = store.residency()?;
    residency.sort_by_key(|relation| Reverse(relation.pages));
    Ok(residency)
}

/// Who a row counts for: `backend`, or `backend/bulk_write` inside a ring.
pub fn actor(row: &IoStats) -> String {
    match row.context {
        Context::Normal => row.role.to_string(),
        ring => format!("{}/{}", row.role, ring.name()),
    }
}

/// Sizes of writes, in pages, as people are shown them.
pub const SIZE_CLASSES: [&str; 8] = ["1", "2", "3-4", "5-8", "9-16", "17-32", "33-64", "65+"];

/// How many writes fall in each of `SIZE_CLASSES`.
pub fn by_size_class(write_pages: &Histogram) -> [u64; SIZE_CLASSES.len()] {
    let mut writes = [0; SIZE_CLASSES.len()];
    for (pages, count) in write_pages.buckets() {
        let class = pages.min(128).next_power_of_two().ilog2();
        writes[class as usize] += count;
    }
    writes
}

/// The WAL that recovery would have to read, and that counts against `max_wal_size`.
pub fn wal_since_checkpoint(stats: &millpond::Stats) -> u64 {
    let wal = &stats.wal;
    wal.inserted.get().saturating_sub(wal.redo.get())
}

/// The age and the cost of the open views, in one line.
pub fn describe_views(views: &ViewStats) -> String {
    let size = |pages| human_bytes(pages * PAGE_SIZE as u64);
    format!(
        "{} open, oldest {}; versions {} of {}; {} expired",
        views.open,
        human_time(views.oldest_age),
        size(views.version_pages),
        size(views.version_limit),
        views.expired
    )
}
