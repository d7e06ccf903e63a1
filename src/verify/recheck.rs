//! Telling damage from a page that only looks wrong because it is being written or truncated.

use std::time::Duration;

use shmem_layout::Waiting;

use crate::Result;
use crate::files::ForkRef;
use crate::run::SlotHandle;

/// Why a page that failed its check is not damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recheck {
    /// It has been read again, and is sound.
    Sound,
    /// The pool has a dirty copy, which will replace it.
    Dirty,
    /// It has been truncated or dropped.
    Gone,
}

/// Reads a page again, into an aligned buffer. Damage is what stays as it is, with no dirty copy in
/// the pool: a page is dirty for as long as it or its fingerprint is being written.
pub(crate) fn recheck(
    me: &SlotHandle,
    fork: ForkRef,
    block: u64,
    page: &mut [u8],
) -> Result<Recheck> {
    let (files, segment, tag) = (me.files(), &me.segment, fork.tag.with_block(block as u32));
    let (state, mut seen) = (segment.relations().fork(tag), Vec::new());
    loop {
        // A truncation shortens a file and its fingerprints one after the other, and the fork may
        // have grown again by the same record.
        let truncated = state.truncated_lsn();
        let (index, lock) = (
            tag.key().index(),
            &segment.relations().entry(tag.key()).lock,
        );
        let lifted = || (!state.is_barred(tag.block())).then_some(());
        me.wait(Waiting::Relation(index), &lock.bell, None, lifted)?;
        if segment
            .relations()
            .size(tag)
            .is_none_or(|size| block >= size)
        {
            return Ok(Recheck::Gone);
        }
        if segment
            .table()
            .find(tag)
            .is_some_and(|id| segment.frame(id).state().is_dirty())
        {
            return Ok(Recheck::Dirty);
        }
        files
            .read_raw(fork.id, block, page)
            .map_err(|error| error.with_block(block as u32))?;
        match files.checking(fork, block..block + 1).check(block, page) {
            Ok(_) => return Ok(Recheck::Sound),
            Err(_) if state.truncated_lsn() != truncated => seen.clear(),
            Err(error) if seen == page => return Err(error),
            Err(_) => seen = page.to_vec(),
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}
