//! Taking lost fingerprints again, from the pages.

use std::ops::Range;
use std::sync::Arc;

use super::{READ_PAGES, verify};
use crate::checkpoint::checkpoint_now;
use crate::files::fingerprint::Fingerprint;
use crate::files::{ForkRef, page, pieces};
use crate::io::AlignedBuffer;
use crate::pool::{Fetch, PoolHandle, Purpose, RingState};
use crate::run::{Run, SlotHandle};
use crate::{Error, ErrorKind, PAGE_SIZE, Result, RingKind};

/// What [`Store::repair`](crate::Store::repair) did, and what it left.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// How many fingerprints it took again.
    pub fingerprints: u64,
    /// The damage that remains, as [`Store::verify`](crate::Store::verify) lists it.
    pub damage: Vec<Error>,
}

pub(crate) fn repair(run: &Arc<Run>) -> Result<Repair> {
    run.check_writable()?;
    let pool = PoolHandle::new(SlotHandle::utility(run)?);
    pool.me.name_thread();
    let (files, mut fingerprints) = (pool.me.files(), 0);
    let ring = RingState::new(&pool.me, RingKind::BulkRead);
    let mut buffer = AlignedBuffer::zeroed(READ_PAGES as usize * PAGE_SIZE);
    for (fork, size) in files.live_forks() {
        let extents = files.extents_of(fork, size)?.into_iter();
        for blocks in extents.flat_map(|extent| pieces(extent, READ_PAGES)) {
            for (block, _) in faulty_fingerprints(&pool.me, fork, blocks, &mut buffer)? {
                fingerprints += u64::from(replace(&pool, &ring, fork, block, &mut buffer)?);
            }
        }
    }
    checkpoint_now(&pool.me)?;
    Ok(Repair {
        fingerprints,
        damage: verify(run)?.damage,
    })
}

/// The blocks whose fingerprints are to blame for not matching them, each with the right one.
fn faulty_fingerprints(
    me: &SlotHandle,
    fork: ForkRef,
    blocks: Range<u64>,
    buffer: &mut AlignedBuffer,
) -> Result<Vec<(u64, Fingerprint)>> {
    let noted = me.files().read_fingerprints(fork.id, blocks.clone())?;
    let right = me.files().take_fingerprints(fork, blocks.clone(), buffer)?;
    let lsns = buffer.chunks_exact(PAGE_SIZE).map(|it| page::header(it).1);
    let faulty = blocks.zip(right).zip(noted.into_iter().zip(lsns)).filter(
        |&((block, right), (noted, lsn))| {
            noted != right && !right.is_unknown() && noted.is_at_fault(lsn, fork.id, block)
        },
    );
    Ok(faulty.map(|(entry, _)| entry).collect())
}

/// Replaces a faulty fingerprint, unless its page is about to be written or is gone.
fn replace(
    pool: &PoolHandle,
    ring: &RingState,
    fork: ForkRef,
    block: u64,
    buffer: &mut AlignedBuffer,
) -> Result<bool> {
    let (me, tag) = (&pool.me, fork.tag.with_block(block as u32));
    let fetch = Fetch {
        ring: Some(ring),
        ..Fetch::default()
    };
    let frame = match pool.own(tag, Purpose::Overwrite, &fetch) {
        Err(error) if error.kind() == ErrorKind::StaleHandle => return Ok(false),
        frame => frame?,
    };
    let size = me.segment.relations().size(tag);
    if frame.header().state().is_dirty() || size.is_none_or(|size| block >= size) {
        return Ok(false);
    }
    // Only while we own the frame can the page be neither written nor truncated, so look again.
    let [(_, right)] = faulty_fingerprints(me, fork, block..block + 1, buffer)?[..] else {
        return Ok(false);
    };
    let _writing = me.writing()?;
    me.files().write_fingerprints(fork, block, &[right])?;
    Ok(true)
}
