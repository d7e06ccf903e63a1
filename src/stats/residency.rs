//! What is in the pool, by relation.

use std::collections::HashMap;

use shmem_layout::{MAX_USAGE, Segment};

/// One relation's pages in the pool, over all its forks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Residency {
    /// The relation's name.
    pub relation: String,
    /// Its pages in the pool.
    pub pages: u64,
    /// Those that have yet to be written.
    pub dirty: u64,
    /// Those that somebody holds.
    pub pinned: u64,
    /// How many have each usage count, from zero up.
    pub usage: Vec<u64>,
}

/// The relations that have pages in the pool, by name. It takes no lock, so it is approximate
/// while the pool is in use.
pub(crate) fn residency(segment: &Segment) -> Vec<Residency> {
    let shares = segment
        .used_slots()
        .flat_map(|(id, _)| segment.shares()[id.index()].held());
    let mut shared: Vec<_> = shares.map(|(_, frame)| frame).collect();
    shared.sort_unstable();

    let mut by_key = HashMap::<_, Residency>::new();
    for (id, frame) in segment.frames() {
        let state = frame.state();
        if state.is_valid() {
            let row = by_key.entry(frame.tag().key()).or_default();
            row.usage.resize(MAX_USAGE as usize + 1, 0);
            row.pages += 1;
            row.dirty += u64::from(state.is_dirty());
            row.pinned += u64::from(state.owner().is_some() || shared.binary_search(&id).is_ok());
            row.usage[state.usage() as usize] += 1;
        }
    }

    let named = segment.relations().live().filter_map(|(key, entry)| {
        let row = by_key.remove(&key)?;
        Some(Residency {
            relation: entry.name(key)?,
            ..row
        })
    });
    let mut rows: Vec<_> = named.collect();
    rows.sort_unstable_by(|a, b| a.relation.cmp(&b.relation));
    rows
}
