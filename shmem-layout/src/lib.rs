//! Every structure that millpond's processes share, and the protocols on them. No I/O.
//!
//! This crate is an internal part of `millpond` and has no stable interface.
//!
//! # Rules
//!
//! Unsafe code cites these by number. The guards keep them, so that `millpond` needs none for pages.
//!
//! 1. A frame's bytes change only under its owner, once no slot shares it ([`Frame`]).
//! 2. A shared frame keeps its tag and its bytes until the share is given up.
//! 3. A frame's tag is the truth and the page table a hint. A tag changes only under the frame's
//!    owner, who also holds that tag's partition ([`PageTable`]).
//! 4. Whatever is held alone names its holder, and nothing is counted, so all that a dead slot
//!    held can be found and given back ([`Segment::release_dead_slot`]).
//! 5. A slot's undo pages belong to the slot, and after its death to its reaper ([`HeldPage`]).
//! 6. WAL bytes past the tail belong to the holder of the insert lock. Those of a staged record
//!    belong to its slot, or to that slot's reaper ([`Staging`]). Other bytes between the flushed
//!    point and the tail do not change ([`WalRing`]).
//! 7. Nothing is touched before it has memory ([`Memory`]). A frame's bytes have some while it has
//!    a tag, or an owner who found it within the pool's size ([`PoolSize`]).
//! 8. Whatever an open view sees is kept before a record that changes it is logged, and is offered
//!    to that view before the change can be seen ([`OldVersion`]).
//!
//! Locks nest in this order: pool or relation, frames, catalog, then one of partition, old versions,
//! users' locks, WAL insert and WAL flush.
//! Zeroed memory is the valid empty state of every structure.

/// Marks a step of a protocol at which tests kill the process. Ordinary builds leave nothing.
#[cfg(feature = "crash-points")]
#[macro_export]
macro_rules! crash_point {
    ($name:literal) => {
        $crate::crash::reach($name)
    };
}

/// Marks a step of a protocol at which tests kill the process. Ordinary builds leave nothing.
#[cfg(not(feature = "crash-points"))]
#[macro_export]
macro_rules! crash_point {
    ($name:literal) => {
        ()
    };
}

mod bell;
mod catalog;
mod chains;
mod checkpoint;
mod clock;
mod commit_group;
mod counters;
#[cfg(feature = "crash-points")]
pub mod crash;
mod dead_slot;
pub mod fork;
mod fork_state;
mod frame;
mod geometry;
mod ghosts;
mod guards;
mod head;
mod health;
mod hold;
mod lock;
mod mailbox;
mod memory;
mod name;
mod old_version;
mod plan;
mod pool_size;
mod recording;
mod relation;
mod run;
mod segment;
mod settings;
mod shares;
mod slot;
mod staging;
pub mod sync;
mod table;
mod tag;
mod undo;
mod user_lock;
mod versions;
mod views;
mod wal;

pub use bell::{Bell, Ticket};
pub use catalog::{Catalog, RelationTable, Unreserved};
pub use chains::{Chains, ChainsHead, LockedChains};
pub use checkpoint::{Checkpoints, Gauge};
pub use clock::{Clock, VictimQueue};
pub use commit_group::CommitGroup;
pub use counters::{
    CONTEXTS, CUT_REASONS, Costs, Counter, Counters, Histogram, IoCounters, Mean, OwnCounter,
    ROLES, Samples, WRITERS,
};
pub use fork_state::ForkState;
pub use frame::{Frame, FrameId, FrameState, MAX_USAGE, Sweep};
pub use geometry::Geometry;
pub use ghosts::Ghosts;
pub use guards::{
    Barred, Captured, ChangeState, ClaimedFrame, FrameRead, FrameWrite, HeldFrames, HeldPage,
    OwnedFrame, ReadGuards, Refusal, Resize, SharedFrame, TooManyGuards, WalFlush, WalInsertion,
};
pub use head::{Head, LAYOUT_VERSION, LAYOUT_VERSION_OFFSET, Mismatch};
pub use health::Health;
pub use hold::WalHold;
pub use lock::{LockGuard, OwnerLock};
pub use mailbox::{Mail, Mailbox, Message, Request, RequestQueue};
pub use memory::Memory;
pub use name::MAX_NAME_BYTES;
pub use old_version::{OldVersion, Subject};
pub use plan::{Fate, Plan};
pub use pool_size::PoolSize;
pub use recording::{Recorded, Recording};
pub use relation::{FORKS, Phase, RelationEntry};
pub use run::{DirectoryPath, Inode, Milestone, RateLimit, RunFlag, RunState};
pub use segment::Segment;
pub use settings::SettingValues;
pub use shares::{SHARE_CELLS, Shares};
pub use slot::{Intent, Slot, SlotId, Tenancy, Waiting};
pub use staging::Staging;
pub use table::{PageTable, Partition};
pub use tag::{RelationKey, Tag};
pub use undo::MAX_CHANGE_PAGES;
pub use user_lock::{Grip, LockRequest, Standing, UserLocks};
pub use versions::KnownVersions;
pub use views::{Horizon, Views};
pub use wal::{Epoch, WAL_BLOCK, WalRing};

/// The size of a page and of a frame, in bytes.
pub const PAGE_SIZE: usize = 8192;

/// The bytes of a frame.
pub type Page = [u8; PAGE_SIZE];
