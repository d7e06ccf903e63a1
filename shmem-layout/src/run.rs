//! The state of the run as a whole, and the clock hand.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::Gauge;
use crate::sync::{AtomicU8, AtomicU32, AtomicU64, Shared};

/// A reason for every operation to leave its fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunFlag {
    /// A sync failed. Nothing more is written or acknowledged.
    Poisoned = 1,
    /// The group has stopped.
    Stopped = 2,
    /// Page accesses are being recorded.
    Recording = 4,
}

/// A step that a run takes once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// Recovery is over.
    Ready = 1,
    /// A supervisor has logged the run's start.
    Announced = 2,
    /// The pool has been warmed, or need not be.
    Warmed = 4,
    /// The roles that it starts with have come up.
    Staffed = 8,
    /// The store has been marked to be removed when the run has lost its users.
    Temporary = 16,
    /// It is no short command's, so it is worth warming.
    Lasting = 32,
}

/// The inode number of a file that the run belongs to. It tells that file from a replacement.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct Inode(AtomicU64);

impl Inode {
    /// Records the number, before the run is ready.
    pub fn set(&self, inode: u64) {
        self.0.store(inode, SeqCst);
    }

    /// Whether `inode` is the number recorded.
    pub fn is(&self, inode: u64) -> bool {
        self.0.load(SeqCst) == inode
    }
}

/// Where the store's directory was when the run began.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct DirectoryPath([AtomicU8; 4096]);

impl DirectoryPath {
    /// Records the path, before anyone else has the segment.
    pub fn set(&self, path: &[u8]) {
        for (cell, &byte) in self.0.iter().zip(path) {
            cell.store(byte, Relaxed);
        }
    }

    /// The path.
    pub fn get(&self) -> Vec<u8> {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed));
        bytes.take_while(|&byte| byte != 0).collect()
    }
}

/// Lets one process at a time do something, and then nobody for a while.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct RateLimit {
    next_ns: AtomicU64,
}

impl RateLimit {
    /// Whether it is the caller's turn. If so, there is no other for `interval`.
    pub fn take_turn(&self, now_ns: u64, interval: Duration) -> bool {
        let (next_ns, until_ns) = (
            self.next_ns.load(Relaxed),
            now_ns + interval.as_nanos() as u64,
        );
        // A time that is too far ahead comes from a process in another time namespace.
        let is_due = now_ns >= next_ns || next_ns > until_ns + interval.as_nanos() as u64;
        is_due
            && (self
                .next_ns
                .compare_exchange(next_ns, until_ns, Relaxed, Relaxed))
            .is_ok()
    }
}

/// What is true of the whole run.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct RunState {
    flags: AtomicU32,
    milestones: AtomicU32,
    served: AtomicU32,
    follows: AtomicU32,
    /// Slots from here on have never been taken.
    pub(crate) slots_used: AtomicU32,
    /// Who has found every slot taken, or zero. It is only a hint.
    slot_request: AtomicU32,
    salt: AtomicU64,
    started_ns: AtomicU64,
    restarts: AtomicU64,
    wal_file_bytes: AtomicU64,
    /// The segment's own file.
    pub segment_inode: Inode,
    /// The store's directory of data files.
    pub data_inode: Inode,
    /// Bytes of WAL replayed, of all.
    pub recovery: Gauge,
    /// Asking the supervisor to look for the dead.
    pub rescues: RateLimit,
    /// Starting a new supervisor.
    pub launches: RateLimit,
}

impl RunState {
    /// Gives a fresh run its salt and its time of birth.
    pub fn begin(&self, salt: u64, now_ns: u64) {
        self.salt.store(salt, SeqCst);
        self.started_ns.store(now_ns, SeqCst);
    }

    /// A random number that tells this run from all others, and salts its WAL records.
    #[inline]
    pub fn salt(&self) -> u64 {
        self.salt.load(Relaxed)
    }

    /// When the run began, on the monotonic clock.
    pub fn started_ns(&self) -> u64 {
        self.started_ns.load(Relaxed)
    }

    /// How many runs of this store were poisoned before this one.
    pub fn restarts(&self) -> u64 {
        self.restarts.load(Relaxed)
    }

    /// Sets [`Self::restarts`], before the run is ready.
    pub fn set_restarts(&self, restarts: u64) {
        self.restarts.store(restarts, Relaxed);
    }

    /// The bytes of records in each WAL file.
    #[inline]
    pub fn wal_file_bytes(&self) -> u64 {
        self.wal_file_bytes.load(Relaxed)
    }

    /// Sets [`Self::wal_file_bytes`], before the WAL is used.
    pub fn set_wal_file_bytes(&self, bytes: u64) {
        self.wal_file_bytes.store(bytes, Relaxed);
    }

    /// Notes `milestone`, and says whether the caller is the first to do so.
    pub fn reach(&self, milestone: Milestone) -> bool {
        self.milestones.fetch_or(milestone as u32, SeqCst) & milestone as u32 == 0
    }

    /// Whether the run has reached `milestone`.
    pub fn has_reached(&self, milestone: Milestone) -> bool {
        self.milestones.load(SeqCst) & milestone as u32 != 0
    }

    /// Whether the group stays up without users.
    pub fn is_served(&self) -> bool {
        self.served.load(SeqCst) != 0
    }

    /// Sets [`Self::is_served`].
    pub fn set_served(&self, is_served: bool) {
        self.served.store(is_served.into(), SeqCst);
    }

    /// Whether the store follows another, and so takes no writes from its users.
    #[inline]
    pub fn is_follower(&self) -> bool {
        self.follows.load(SeqCst) != 0
    }

    /// Sets [`Self::is_follower`].
    pub fn set_follower(&self, is_follower: bool) {
        self.follows.store(is_follower.into(), SeqCst);
    }

    /// Asks whoever has a slot that is only on loan to give it up. `asker` is not zero.
    pub fn ask_for_slot(&self, asker: u32) {
        self.slot_request.store(asker, Relaxed);
    }

    /// Whether somebody other than `me` has asked for a slot, which the caller must then give up.
    #[inline]
    pub fn take_request_for_slot(&self, me: u32) -> bool {
        let asker = self.slot_request.load(Relaxed);
        asker != 0 && asker != me && self.slot_request.swap(0, Relaxed) != 0
    }

    /// Whether any [`RunFlag`] is raised.
    #[inline]
    pub fn has_flags(&self) -> bool {
        self.flags.load(Relaxed) != 0
    }

    /// Whether `flag` is raised.
    #[inline]
    pub fn is(&self, flag: RunFlag) -> bool {
        self.flags.load(SeqCst) & flag as u32 != 0
    }

    /// Whether the run is poisoned or stopped.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.flags.load(SeqCst) & (RunFlag::Poisoned as u32 | RunFlag::Stopped as u32) != 0
    }

    /// Raises `flag`.
    pub fn raise(&self, flag: RunFlag) {
        self.flags.fetch_or(flag as u32, SeqCst);
    }

    /// Lowers [`RunFlag::Recording`]. The others are for good.
    pub fn stop_recording(&self) {
        self.flags.fetch_and(!(RunFlag::Recording as u32), SeqCst);
    }
}
