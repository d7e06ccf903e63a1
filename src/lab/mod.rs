//! For this project's own tests and programs. Nothing here is a stable interface.

mod audit;
mod skip;

use std::path::Path;
use std::sync::Arc;

pub use self::audit::audit;
pub use self::skip::skip;
use crate::group::solo::SoloRun;
use crate::io::Disk;
pub use crate::io::sim::{Action, Device, Fault, Moment, Operation, SimDisk, Syncs};
use crate::pool::{Fetch, Purpose};
use crate::run::SlotHandle;
use crate::{Backend, Block, Error, Options, Restore, Result, Role, Store, wal};

/// A store with a private pool and no role processes. Dropping it is a crash.
#[derive(Debug)]
pub struct Solo {
    run: SoloRun,
    store: Store,
}

impl Solo {
    fn new(run: SoloRun) -> Self {
        Self {
            store: Store::new(Arc::clone(&run.run)),
            run,
        }
    }

    /// Opens a store on a real disk.
    pub fn open(dir: impl AsRef<Path>, options: &Options) -> Result<Self> {
        SoloRun::open(dir.as_ref(), &options.opening).map(Self::new)
    }

    /// Opens a store on a simulated disk.
    pub fn simulated(disk: &SimDisk, options: &Options) -> Result<Self> {
        Self::open_on(disk.mount(), options)
    }

    pub(crate) fn open_on(disk: Arc<dyn Disk>, options: &Options) -> Result<Self> {
        SoloRun::open_on(disk, &options.opening).map(Self::new)
    }

    /// The store. Its checkpoints and read-ahead are done by their callers.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Does one round of a role's work, and says whether there was any.
    pub fn step(&self, role: Role) -> Result<bool> {
        self.run.step(role)
    }

    /// Stops cleanly.
    pub fn close(self) -> Result<()> {
        self.run.close()
    }
}

/// Starts a restore onto an empty simulated disk.
pub fn restore_onto(disk: &SimDisk) -> Result<Restore> {
    Restore::begin_on(disk.mount()).map_err(|cause| Error::io("begin a restore", cause))
}

/// Fills the WAL files for `bytes` more of log, as those of a store that has run for a while are.
pub fn prepare_wal(store: &Store, bytes: u64) -> Result<()> {
    wal::prepare_files(&SlotHandle::utility(&store.run)?, bytes)
}

/// Whether the WAL's ring has given its memory back, and nothing has been logged since.
pub fn is_log_at_rest(store: &Store) -> Result<bool> {
    let me = SlotHandle::utility(&store.run)?;
    wal::under_insert_lock(&me, |_| me.head().wal.is_at_rest())
}

/// Fetches a page and marks it dirty, without changing or logging it.
pub fn mark_dirty(backend: &Backend, block: Block) -> Result<()> {
    let tag = backend.admit(block, true)?;
    backend
        .pool
        .own(tag, Purpose::Existing, &Fetch::default())?
        .mark_dirty();
    Ok(())
}

/// Where the layout version, a `u32`, is in a segment.
pub fn layout_version_offset() -> u64 {
    shmem_layout::LAYOUT_VERSION_OFFSET as u64
}
