//! Copying a page out of the pool, for a backup that cannot take it from its file.

use shmem_layout::Tag;

use super::{Fetch, PoolHandle};
use crate::files::{ForkId, page};
use crate::{ErrorKind, Result};

impl PoolHandle {
    /// Copies a page as it is committed now, and as it would be on disk. Says whether it is still
    /// there, and gives zeros if it has been truncated or dropped.
    pub fn copy_sealed(&self, tag: Tag, fetch: &Fetch<'_>, copy: &mut [u8]) -> Result<bool> {
        match self.share(tag, fetch) {
            Ok(frame) => {
                copy.copy_from_slice(frame.page());
                page::seal_unless_blank(
                    copy,
                    ForkId::of(tag),
                    tag.block().into(),
                    frame.header().lsn(),
                );
                Ok(true)
            }
            Err(error) if matches!(error.kind(), ErrorKind::PastEnd | ErrorKind::StaleHandle) => {
                copy.fill(0);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
