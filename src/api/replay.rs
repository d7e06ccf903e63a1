//! What replaying another store's log needs of a long change, beyond what users have.

use std::ops::Range;

use super::{LongChange, Relation};
use crate::catalog::written_blocks;
use crate::pool::{is_blank, stale_handle};
use crate::{RelationInfo, Result};

impl LongChange {
    /// Creates an empty relation like `model`. It can have the same id only in a private run, whose
    /// own ids start past all of the other store's.
    pub(crate) fn create_like(&self, model: &RelationInfo, keeps_id: bool) -> Result<Relation> {
        let catalog = &self.pool.me.head().catalog;
        let next_id = keeps_id.then(|| catalog.issue_out_of_turn(model.id));
        let created = self.create_relation(&model.name);
        catalog.issue_below(next_id.unwrap_or(0));
        let key = self.tag_of(&created?)?.key();
        self.operation().entry(key).set_unlogged(model.is_unlogged);
        Ok(Relation::named(
            &self.pool.me.segment,
            key,
            model.name.clone(),
        ))
    }

    /// The first block in `ranges`, which are in order, that has ever been written.
    pub(crate) fn first_written(
        &self,
        fork: &Relation,
        ranges: &[Range<u64>],
    ) -> Result<Option<u64>> {
        let (tag, size) = (self.taken(fork)?, self.pages(fork)?);
        let mut first = None;
        for place in [tag, self.state().place_of(self.operation(), tag)?] {
            let place = self
                .pool
                .me
                .files()
                .fork_of(place)
                .ok_or_else(stale_handle)?;
            'place: for extent in written_blocks(&self.pool, place, 0..first.unwrap_or(size))?.all {
                let near = &ranges[ranges.partition_point(|range| range.end <= extent.start)..];
                let overlaps = (near.iter().take_while(|range| range.start < extent.end))
                    .flat_map(|range| range.start.max(extent.start)..range.end.min(extent.end));
                for block in overlaps {
                    if !is_blank(&self.read(fork.block(block as u32))?.found.frame) {
                        first = Some(block);
                        break 'place;
                    }
                }
            }
        }
        Ok(first)
    }
}
