//! Which blocks of a fork are in the pool, and which have data anywhere.

use std::ops::Range;

use shmem_layout::{FrameId, Segment, Tag};

use crate::Result;
use crate::files::{ForkRef, merged};
use crate::pool::PoolHandle;

/// The frames that have these blocks of `fork`, by block. It costs the lesser of the range and the pool.
pub(super) fn resident(
    pool: &PoolHandle,
    fork: Tag,
    blocks: Range<u64>,
) -> Result<Vec<(Tag, FrameId)>> {
    /// A locked look-up costs about as much as a look at this many frames.
    const LOOKUP_COST: u64 = 8;
    let segment: &Segment = &pool.me.segment;
    let mut found = Vec::new();
    if blocks.end.saturating_sub(blocks.start) * LOOKUP_COST < segment.pool().headers() as u64 {
        for tag in blocks.map(|block| fork.with_block(block as u32)) {
            let _partition = pool.lock_partition(tag)?;
            found.extend(segment.table().find_locked(tag).map(|id| (tag, id)));
        }
    } else {
        let tagged = segment.frames().map(|(id, frame)| (frame.tag(), id));
        found.extend(
            tagged.filter(|(tag, _)| tag.same_fork(fork) && blocks.contains(&tag.block().into())),
        );
        found.sort_unstable();
    }
    Ok(found)
}

/// The blocks that are not holes.
#[derive(Debug)]
pub(crate) struct Written {
    pub all: Vec<Range<u64>>,
    /// Those of them that were in the pool, in order. The others had been written out.
    pub in_pool: Vec<u64>,
}

/// Which of `blocks` had been written when this was called, and perhaps some more.
pub(crate) fn written_blocks(
    pool: &PoolHandle,
    fork: ForkRef,
    blocks: Range<u64>,
) -> Result<Written> {
    // The pool comes first, since pages move from it to the disk.
    let in_pool = resident(pool, fork.tag, blocks.clone())?;
    let in_pool: Vec<u64> = in_pool.iter().map(|(tag, _)| tag.block().into()).collect();
    let on_disk = pool.me.files().extents_of(fork, blocks.end)?.into_iter();
    let extents = on_disk
        .map(|extent| extent.start.max(blocks.start)..extent.end)
        .chain(in_pool.iter().map(|&block| block..block + 1));
    Ok(Written {
        all: merged(extents.collect()),
        in_pool,
    })
}
