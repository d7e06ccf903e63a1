//! Bulk builds.

use shmem_layout::RelationKey;

use super::{Relation, Store};
use crate::catalog::{BulkWriter, Operation, Shown};
use crate::checkpoint::await_wal_room;
use crate::pool::PoolHandle;
use crate::run::SlotHandle;
use crate::{Error, ErrorKind, Fork, PAYLOAD_SIZE, Result};

/// Builds a relation directly on disk, past the pool and the WAL, so each page is written once.
///
/// Nobody sees the relation until it is published. If the builder is dropped, or its process
/// killed, nothing of it is left.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// let mut builder = store.build("index")?;
/// builder.write(1, b"leaf")?;
/// builder.write(0, b"root")?;
/// let index = builder.publish()?;
/// assert_eq!(&store.backend()?.read(index.block(1))?[..4], b"leaf");
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is kept unless it is published"]
pub struct Builder {
    store: Store,
    pool: PoolHandle,
    key: RelationKey,
    replaced: Option<RelationKey>,
    writer: BulkWriter,
}

impl Builder {
    pub(super) fn new(store: &Store, name: &str, replaced: Option<RelationKey>) -> Result<Self> {
        store.run.check_writable()?;
        let pool = PoolHandle::new(SlotHandle::utility(&store.run)?);
        await_wal_room(&pool.me, None)?;
        let operation = Operation::begin_at_gate(&pool)?;
        let reserved = match replaced {
            None => operation.plan_creation(name),
            Some(_) => operation.plan_creation_over(name),
        };
        match reserved {
            Ok(key) => Ok(Self {
                store: store.clone(),
                pool,
                key,
                replaced,
                writer: BulkWriter::new(key),
            }),
            Err(error) => operation.end(Err(error)),
        }
    }

    /// Writes a page of the main fork. See [`Builder::write_to`].
    ///
    /// # Errors
    /// Those of [`Builder::write_to`].
    pub fn write(&mut self, block: u32, payload: &[u8]) -> Result<()> {
        self.write_to(Fork::Main, block, payload)
    }

    /// Writes a page, padded with zeros. Pages can come in any order, though ascending is fastest,
    /// and a later write replaces an earlier one. Blocks that are left out read as zeros.
    ///
    /// # Errors
    /// [`TooLarge`](ErrorKind::TooLarge) past [`PAYLOAD_SIZE`], [`DiskFull`](ErrorKind::DiskFull).
    pub fn write_to(&mut self, fork: Fork, block: u32, payload: &[u8]) -> Result<()> {
        self.store.run.check()?;
        if payload.len() > PAYLOAD_SIZE {
            let message = format!(
                "a page holds {PAYLOAD_SIZE} bytes, not {}; spread them over several",
                payload.len()
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.writer
            .write(&self.pool.me, fork.index(), block, payload)
    }

    /// Makes the relation durable and gives it its name, atomically.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists) if the name has been taken meanwhile,
    /// [`StaleHandle`](ErrorKind::StaleHandle) if the relation to replace has been dropped, and
    /// [`DiskFull`](ErrorKind::DiskFull).
    pub fn publish(mut self) -> Result<Relation> {
        self.store.run.check()?;
        let operation = Operation { pool: &self.pool };
        let mut publish = || {
            self.writer.finish(operation.me(), [0; 4], true)?;
            if let Some(old) = self.replaced {
                operation.plan_replacement(old, self.key)?;
            }
            operation.commit_if(Shown::WhenDurable, None, || Ok(true))?;
            // The relation cannot be dropped before the operation ends.
            self.store.handle(self.key)
        };
        operation.end(publish())
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        Operation { pool: &self.pool }.abandon();
    }
}
