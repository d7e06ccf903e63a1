//! The list of what the pool held, for warming the next run's. It is only a hint, so it is
//! never synced, and a damaged one is ignored.
//!
//! ```text
//!  "MPRESID1", then for each run of pages: fork id u64 | block u32 | pages u32; then a checksum
//! ```

use std::collections::HashMap;

use shmem_layout::Tag;

use crate::Result;
use crate::files::codec::{Fields, append_checksum, strip_checksum};
use crate::files::{ForkId, read_whole, write_whole};
use crate::run::SlotHandle;

pub(crate) const NAME: &str = "resident";
const MAGIC: &[u8] = b"MPRESID1";
const RUN_BYTES: u64 = 16;

pub(crate) fn save(me: &SlotHandle) -> Result<()> {
    let valid = me
        .segment
        .frames()
        .filter(|(_, frame)| frame.state().is_valid());
    let mut tags: Vec<Tag> = valid
        .map(|(_, frame)| frame.tag())
        .filter(|&tag| tag != Tag::NONE)
        .collect();
    tags.sort_unstable();
    let mut bytes = MAGIC.to_vec();
    for run in tags.chunk_by(|tag, next| next.distance_from(*tag) == Some(1)) {
        let Some(fork) = me.files().fork_of(run[0]) else {
            continue;
        };
        bytes.extend(fork.id.word().to_le_bytes());
        bytes.extend(run[0].block().to_le_bytes());
        bytes.extend((run.len() as u32).to_le_bytes());
    }
    append_checksum(&mut bytes);
    let _writing = me.writing()?;
    let written = write_whole(&*me.files().disk, NAME, &bytes);
    written
        .map(drop)
        .map_err(|cause| me.files().failed("write", NAME, cause))
}

/// Whether an earlier run has left a list.
pub(crate) fn is_saved(me: &SlotHandle) -> bool {
    read_whole(&*me.files().disk, NAME, 0).is_ok()
}

/// The saved pages whose relations still exist, in order, and no more than the pool could hold.
pub(crate) fn load(me: &SlotHandle) -> Vec<Tag> {
    let bytes = read_whole(&*me.files().disk, NAME, RUN_BYTES << 24).unwrap_or_default();
    let Some(body) = strip_checksum(&bytes).and_then(|body| body.strip_prefix(MAGIC)) else {
        return Vec::new();
    };
    let live = me.segment.relations().live();
    let keys: HashMap<_, _> = live.map(|(key, _)| (key.id(), key)).collect();
    let mut fields = Fields(body);
    std::iter::from_fn(|| {
        Some((
            ForkId::from_word(fields.u64()?),
            fields.u32()?,
            fields.u32()?,
        ))
    })
    .filter_map(|(fork, first, pages)| {
        Some((
            Tag::new(*keys.get(&fork.relation())?, fork.index(), first),
            pages,
        ))
    })
    .flat_map(|(first, pages)| {
        (first.block()..=u32::MAX)
            .take(pages as usize)
            .map(move |block| first.with_block(block))
    })
    .take(me.segment.geometry().max_frames)
    .collect()
}
