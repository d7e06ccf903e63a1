//! The misses of two other ways to choose a victim, to judge the clock sweep by.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;

use anyhow::{Context, ensure};
use lru::LruCache;

use super::trace::Trace;

/// Evicts the page that was used least recently.
pub fn lru_misses(trace: &Trace, pool_pages: u64) -> anyhow::Result<u64> {
    let capacity = NonZeroUsize::new(pool_pages as usize).context("the pool has no pages")?;
    let mut resident = LruCache::new(capacity);
    let mut misses = 0;
    trace.for_each(|request| {
        for key in request.page_keys() {
            misses += u64::from(resident.put(key, ()).is_none());
        }
        Ok(())
    })?;
    Ok(misses)
}

/// For each page access, the number of the next access to the same page.
#[derive(Debug)]
pub struct Future(Vec<u32>);

impl Future {
    const NEVER: u32 = u32::MAX;

    pub fn of(trace: &Trace) -> anyhow::Result<Future> {
        let accesses = trace.totals.page_accesses;
        let mut next_use = Vec::new();
        ensure!(
            accesses < Self::NEVER.into() && next_use.try_reserve_exact(accesses as usize).is_ok(),
            "{accesses} page accesses are too many for --optimum; leave it out, or shorten the trace"
        );
        let mut last_use = HashMap::new();
        trace.for_each(|request| {
            for key in request.page_keys() {
                let now = next_use.len() as u32;
                next_use.push(Self::NEVER);
                if let Some(before) = last_use.insert(key, now) {
                    next_use[before as usize] = now;
                }
            }
            Ok(())
        })?;
        Ok(Future(next_use))
    }

    /// Belady's rule: evicts the page whose next use is farthest away.
    pub fn optimum_misses(&self, pool_pages: u64) -> u64 {
        // A resident page is known by its next use alone. One that has none frees its frame.
        let mut resident = BTreeSet::new();
        let mut misses = 0;
        for (now, &next_use) in (0..).zip(&self.0) {
            if !resident.remove(&now) {
                misses += 1;
                if resident.len() as u64 == pool_pages {
                    resident.pop_last();
                }
            }
            if next_use != Self::NEVER {
                resident.insert(next_use);
            }
        }
        misses
    }
}
