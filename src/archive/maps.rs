//! Checks the trees of the maps that a dump has copied.
//!
//! A page can pass its checksum and still make no sense in its map. The copied pages cannot show
//! that, since they agree with each other only once the log is replayed, so the live map is checked.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::block::Extent;
use super::workers::Workers;
use crate::files::lock;
use crate::kv::{self, Map};
use crate::{ErrorKind, Fork, PAGE_SIZE, PAYLOAD_SIZE, RelationInfo, Result, Store};

/// The ids of the relations that look like maps. The others are not read again.
#[derive(Default)]
pub(super) struct Maps(Mutex<BTreeSet<u64>>);

impl Maps {
    /// Looks at some pages of a relation. `places` has an extent for each.
    pub(super) fn note(&self, id: u64, places: &[Extent], pages: &[u8]) {
        let suggests_a_map = |(place, page): (&Extent, &[u8])| {
            let payload = &page[PAGE_SIZE - PAYLOAD_SIZE..];
            place.fork == Fork::Main && kv::suggests_a_map(place.first, payload)
        };
        if places
            .iter()
            .zip(pages.chunks(PAGE_SIZE))
            .any(suggests_a_map)
        {
            lock(&self.0).insert(id);
        }
    }

    /// The names of those that are among `relations`.
    pub(super) fn names(&self, relations: &[RelationInfo]) -> Vec<String> {
        let ids = lock(&self.0);
        let maps = relations
            .iter()
            .filter(|relation| ids.contains(&relation.id));
        maps.map(|relation| relation.name.clone()).collect()
    }
}

/// Fails with the first damage in any of these maps.
pub(super) fn check(store: &Store, names: &[String], workers: &Workers) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    for name in names {
        let view = store.view()?;
        let map = Map::open_existing(&view, name);
        let report = map.and_then(|map| map.check_unless(&view, &|| workers.check_cancelled()));
        if let Some(error) = report.map_or_else(Some, |report| report.damage.into_iter().next()) {
            match error.kind() {
                // It only looked like a map, or has been dropped since.
                ErrorKind::WrongFormat | ErrorKind::NotFound => {}
                _ => return Err(error),
            }
        }
    }
    Ok(())
}
