//! The start of the segment, which says what layout the rest has.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64, Shared};
use crate::{
    Catalog, Checkpoints, Clock, Costs, Counters, DirectoryPath, Geometry, Ghosts, Health, Mailbox,
    PoolSize, ROLES, Recording, RunState, SettingValues, UserLocks, VictimQueue, Views, WRITERS,
    WalRing,
};

/// Changes with any change to a shared structure or to a protocol on one.
pub const LAYOUT_VERSION: u32 = 5;
/// Where the layout version is, in every version.
pub const LAYOUT_VERSION_OFFSET: usize = std::mem::offset_of!(Head, version);

const MAGIC: u64 = u64::from_le_bytes(*b"millpond");

/// The start of the segment: everything of fixed size. All but the recording has memory at once.
#[derive(Debug, Shared)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Head {
    magic: AtomicU64,
    version: AtomicU32,
    geometry: [AtomicU64; 6],
    pub run: RunState,
    pub settings: SettingValues,
    pub pool: PoolSize,
    pub ghosts: Ghosts,
    pub clock: Clock,
    pub victims: VictimQueue,
    pub wal: WalRing,
    pub catalog: Catalog,
    pub views: Views,
    pub locks: UserLocks,
    pub checkpoints: Checkpoints,
    /// By the role's slot.
    pub mailboxes: [Mailbox; ROLES - 1],
    /// By the role's slot.
    pub health: [Health; 5],
    /// By kind of writer.
    pub costs: [Costs; WRITERS],
    pub counters: Counters,
    pub directory: DirectoryPath,
    /// It must be the last.
    pub recording: Recording,
}

/// Why memory cannot be attached as a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// It is not a segment, or not yet.
    Unformatted,
    /// It has this other layout version.
    Version(u32),
}

impl Head {
    /// Makes zeroed memory a segment of this geometry.
    pub(crate) fn format(&self, geometry: Geometry) {
        let sizes = [
            geometry.max_frames,
            geometry.slots,
            geometry.relations,
            geometry.wal_ring,
            geometry.old_versions,
            geometry.locks,
        ];
        for (cell, size) in self.geometry.iter().zip(sizes) {
            cell.store(size as u64, Relaxed);
        }
        self.version.store(LAYOUT_VERSION, Relaxed);
        self.magic.store(MAGIC, Release);
    }

    /// Checks the start of a segment that another process made, and writes nothing to it.
    ///
    /// # Safety
    /// `base` is page-aligned and leads to a page that has memory.
    pub unsafe fn geometry_at(base: NonNull<u8>) -> Result<Geometry, Mismatch> {
        // SAFETY: these words are in the first page, and any bits are valid for them.
        let (magic, version, sizes) = unsafe {
            let head = base.cast::<Head>().as_ptr();
            (&(*head).magic, &(*head).version, &(*head).geometry)
        };
        if magic.load(Acquire) != MAGIC {
            return Err(Mismatch::Unformatted);
        }
        if version.load(Relaxed) != LAYOUT_VERSION {
            return Err(Mismatch::Version(version.load(Relaxed)));
        }
        let [max_frames, slots, relations, wal_ring, old_versions, locks] = sizes
            .each_ref()
            .map(|size| size.load(Relaxed) as u32 as usize);
        Ok(Geometry {
            max_frames,
            slots,
            relations,
            wal_ring,
            old_versions,
            locks,
        })
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::fmt::Debug;

    use super::*;
    use crate::chains::Link;
    use crate::{Frame, LockRequest, OldVersion, Partition, RelationEntry, Shares, Slot};

    /// A structure's size, and its fields in order as `Debug` names them, without repeats.
    fn shape<T: Shared + Debug>() -> String {
        let zeroed = format!("{:?}", T::zeroed());
        let mut words: Vec<_> = Vec::new();
        for word in zeroed.split(|c: char| !c.is_alphanumeric() && c != '_') {
            if !words.contains(&word) {
                words.push(word);
            }
        }
        format!("{} {}", size_of::<T>(), words.join(" "))
    }

    #[test]
    fn the_layout_is_the_one_that_its_version_stands_for() {
        let geometry = Geometry {
            max_frames: 1000,
            slots: 20,
            relations: 300,
            wal_ring: 1 << 20,
            old_versions: 500,
            locks: 100,
        };
        // The head is too large for a test's stack.
        let head = std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn(shape::<Head>);
        let shapes = [
            head.unwrap().join().unwrap(),
            shape::<Slot>(),
            shape::<Shares>(),
            shape::<Partition>(),
            shape::<Frame>(),
            shape::<RelationEntry>(),
            shape::<Link<OldVersion>>(),
            shape::<Link<LockRequest>>(),
        ];
        let layout = format!("{shapes:?} {:?}", geometry.offsets());
        let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        assert_eq!(
            (
                LAYOUT_VERSION,
                layout.bytes().fold(0xCBF2_9CE4_8422_2325, fnv)
            ),
            (5, 16783156316768646713),
            "a new layout needs a new LAYOUT_VERSION, and both go here"
        );
    }
}
