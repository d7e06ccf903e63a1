//! Which parts of the segment have memory (rule 7).
//!
//! The segment reserves addresses for the most that it may ever hold, and each part gets its memory
//! when it is first needed. Touching a part that has none raises SIGBUS if `/dev/shm` is full.
//!
//! | Part | Gets its memory |
//! |---|---|
//! | The head, shares, partitions, and the marks of relation entries | at the start |
//! | A slot and its undo pages | before it is first looked at ([`Segment::provide_slot`]) |
//! | A relation entry | when it is first reserved |
//! | Frames, their headers, buckets and known versions | as the pool grows ([`Resize`](crate::Resize)) |
//! | The WAL's ring | ahead of the tail ([`WalInsertion::provide`](crate::WalInsertion::provide)) |
//! | Old versions' index, and users' locks | as they fill ([`LockedChains::grow`](crate::LockedChains::grow)) |
//! | The recording ring | when a recorder starts |

use std::io;
use std::ops::Range;

use crate::Segment;

/// What lies behind a segment's addresses. Ranges are offsets in the segment.
pub trait Memory: Send + Sync {
    /// Gives these bytes memory, so that touching them cannot fail. Bytes that have some keep it,
    /// with their contents.
    fn provide(&self, bytes: Range<usize>) -> io::Result<()>;

    /// [`Self::provide`], in huge pages where the range covers them and the kernel has them.
    fn provide_huge(&self, bytes: Range<usize>) -> io::Result<()>;

    /// Takes the memory away, and with it the contents.
    ///
    /// # Safety
    /// Nobody uses the bytes, now or before they are provided again.
    unsafe fn release(&self, bytes: Range<usize>);

    /// Whether it comes from `/dev/shm`.
    fn is_shared(&self) -> bool;
}

impl Segment {
    /// Gives memory to `part`, which lies in the segment. It can be done any number of times.
    pub fn provide<T: ?Sized>(&self, part: &T) -> io::Result<()> {
        self.memory().provide(self.range_of(part))
    }

    pub(crate) fn range_of<T: ?Sized>(&self, part: &T) -> Range<usize> {
        let start = self.offset_of(std::ptr::from_ref(part).cast());
        start..start + size_of_val(part)
    }

    pub(crate) fn offset_of(&self, address: *const u8) -> usize {
        address.addr() - std::ptr::from_ref(self.head()).addr()
    }
}
