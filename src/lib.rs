//! A buffer manager that many processes share, any of which may be killed.
//!
//! Any number of processes and threads read and change the same pages at once, through one pool
//! in shared memory. A write-ahead log makes changes atomic and durable, and background processes
//! write pages back in combined writes. Linux only.
//!
//! ```
//! # let scratch = tempfile::tempdir()?;
//! # let dir = scratch.path();
//! let store = millpond::Store::open(dir)?; // joins the running group, or starts one
//! let accounts = store.relation("accounts")?;
//! store.extend(&accounts, 2)?;
//! let backend = store.backend()?; // one per thread
//!
//! let change = backend.change()?; // all of it happens, or none
//! let mut from = change.page(accounts.block(0))?;
//! let mut to = change.page(accounts.block(1))?;
//! from.write(0, &90u64.to_le_bytes())?;
//! to.write(0, &110u64.to_le_bytes())?;
//! let lsn = change.commit()?; // logged and visible
//! backend.flush(lsn)?; // durable
//!
//! let page = backend.read(accounts.block(1))?; // no copy, allocation or system call
//! assert_eq!(page[..8], 110u64.to_le_bytes());
//! # millpond::stop(dir)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start with [`Store`], [`Backend`] and [`Change`]. An engine will also want [`View`], [`LongChange`]
//! and [`Lock`]. Every [`Error`] says whether nothing was
//! applied, the outcome is unknown, or data is damaged. [`kv`] is an ordered map on these pages.
//!
//! # Background processes
//!
//! Opening a store may start this executable again as the group's background processes, which are
//! taken over before `main`. From a shared library or a set-user-id program that cannot be done,
//! so name the program with [`Options::program`], or have `millpond` on the `PATH` or
//! `millpond serve` running. [`interruptible`] lets such a host end a wait.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `archive` | Dump and restore, with their codecs. |
//! | `replica` | Continuous backup and read replicas, on storage that the caller provides. |
//! | `cli` (default) | The programs. A library user turns it off with `default-features = false`. |

// Each layer uses only those before it.
mod printable;

mod error;
mod names;

mod sys;

mod io;
mod settings;
mod stats;

mod files;

mod run;

mod wal;

mod writeback;

mod pool;

mod view;

mod catalog;
mod change;
mod checkpoint;

mod recovery;

mod migration;
mod verify;

mod roles;

mod group;

mod backup;

mod api;

#[cfg(feature = "archive")]
pub mod archive;
pub mod kv;
#[cfg(feature = "replica")]
pub mod replica;

#[cfg(feature = "lab")]
mod lab;

/// For this project's own tests and programs. Nothing here is a stable interface.
///
/// ```compile_fail,E0603
/// use millpond::lab::Solo;
/// ```
#[cfg(feature = "lab")]
#[doc(hidden)]
pub mod __private {
    pub use crate::printable::{escape_unprintable, is_unprintable, printable};

    pub mod lab {
        pub use crate::lab::*;
    }
}

pub use api::{
    Access, Backend, Block, Builder, Change, Lease, Lock, LongChange, Lookups, Options,
    OwnedChange, OwnedPageRef, PageMut, PageRef, ReadStream, Recorder, Relation, Ring, Store, View,
};
pub use backup::{LogEvent, LogHold, LogRecord, PageEdit, Restore, Snapshot, SnapshotLog};
pub use error::{Error, ErrorKind, Outcome, Result};
pub use files::control::RelationInfo;
pub use group::{
    Blocker, Failure, FollowerStatus, HoldStatus, LockStatus, Process, State, Status, ViewStatus,
    Wait, status, stop,
};
pub use names::{Context, Cut, Fork, IoMode, LockMode, Lsn, RingKind, Role, Writer};
pub use settings::{Policy, Setting, parse_duration, parse_size};
pub use stats::{
    CheckpointStats, Histogram, IoStats, Progress, RecoveryStats, Residency, Stats, ViewStats,
    WalStats,
};
pub use sys::interrupt::interruptible;
pub use verify::{Repair, Verification};

/// The size of a page on disk and in the pool, header included.
pub const PAGE_SIZE: usize = shmem_layout::PAGE_SIZE;
/// The bytes of a page that are the user's.
pub const PAYLOAD_SIZE: usize = PAGE_SIZE - files::page::HEADER_SIZE;
/// What the address of a payload is a multiple of.
pub const PAYLOAD_ALIGN: usize = files::page::HEADER_SIZE;
/// The longest name of a relation.
pub const MAX_NAME_BYTES: usize = shmem_layout::MAX_NAME_BYTES;
/// The longest key of a [`Lock`].
pub const MAX_LOCK_KEY_BYTES: usize = shmem_layout::MAX_NAME_BYTES;
/// The most pages in one fork of a relation.
pub const MAX_PAGES: u64 = 1 << 32;
/// The most [`PageRef`]s that one backend can hold at once.
pub const MAX_READ_GUARDS: usize = shmem_layout::SHARE_CELLS - 1;
/// The most pages that one change can hold at once, given a pool with room for them and for
/// their before-images.
pub const MAX_CHANGE_PAGES: usize = shmem_layout::MAX_CHANGE_PAGES;

// The segment has a row for each of these.
const _: () = {
    assert!(Role::ALL.len() == shmem_layout::ROLES);
    assert!(Context::ALL.len() == shmem_layout::CONTEXTS);
    assert!(Writer::ALL.len() == shmem_layout::WRITERS);
    assert!(Cut::ALL.len() == shmem_layout::CUT_REASONS);
    assert!(Fork::ALL.len() == shmem_layout::FORKS);
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
