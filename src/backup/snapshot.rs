//! Snapshots: the files as they are, and the WAL that makes them consistent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shmem_layout::{RelationKey, Tag};

use crate::change::finish_abandoned_installs;
use crate::files::control::Control;
use crate::files::{ForkRef, lock};
use crate::io::{AlignedBuffer, DIRECT_ALIGN};
use crate::pool::{Fetch, PoolHandle};
use crate::recovery::CatalogReplay;
use crate::run::{Run, SlotHandle};
use crate::verify::{Recheck, recheck};

use crate::wal::{self, Entry, Reader};
use crate::{
    Context, Error, ErrorKind, Fork, MAX_PAGES, PAGE_SIZE, RelationInfo, Result, checkpoint,
};

/// Each batch after the first is what was bulk-built while the one before was copied.
const BATCHES_MAX: usize = 100;

/// Keeps the WAL from being recycled, until it is dropped, its process dies or it is too old.
#[derive(Debug)]
struct Hold(SlotHandle);

impl Hold {
    /// Whether what has been read so far was still held.
    fn check(&self) -> Result<()> {
        self.0.run.check()?;
        if !self.0.slot().wal_hold.is_broken() {
            return Ok(());
        }
        let message = "the snapshot fell more than twice max_wal_size behind the writers; copy faster, or raise that setting";
        Err(Error::new(ErrorKind::SnapshotTooOld, message))
    }
}

/// A consistent copy of a running store, in the making. It blocks no writer, and reads the files
/// and not the pool. [`Restore`](crate::Restore) turns what it gives back into a store.
///
/// Keep the [manifest](Snapshot::manifest), copy the pages of each batch of
/// [relations](Snapshot::next_relations), then [finish](Snapshot::finish) and copy the log. The
/// copy is the store as of the last batch. Every call can fail with
/// [`SnapshotTooOld`](ErrorKind::SnapshotTooOld).
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let (dir, copy) = (scratch.path().join("store"), scratch.path().join("copy"));
/// # let store = millpond::Store::open(&dir)?;
/// # store.extend(&store.relation("accounts")?, 3)?;
/// use millpond::{Fork, PAGE_SIZE, Restore};
///
/// let (mut snapshot, restore) = (store.snapshot()?, Restore::begin(&copy)?);
/// let manifest = snapshot.manifest().to_vec();
/// let mut page = vec![0; PAGE_SIZE];
/// while let Some(relations) = snapshot.next_relations()? {
///     for (id, fork) in relations.iter().flat_map(|r| Fork::ALL.map(|fork| (r.id, fork))) {
///         for block in snapshot.extents(id, fork)?.into_iter().flatten() {
///             snapshot.read(id, fork, block, &mut page)?;
///             restore.write_pages(id, fork, block, &page)?;
///         }
///     }
/// }
/// let log = snapshot.finish()?;
/// let mut bytes = vec![0; log.len() as usize];
/// log.read_at(0, &mut bytes)?;
/// restore.write_log(0, &bytes)?;
/// restore.finish(&manifest, log.len(), None)?;
///
/// assert_eq!(millpond::Store::open(&copy)?.existing_relation("accounts")?.pages()?, 3);
/// # millpond::stop(dir)?;
/// # millpond::stop(copy)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Snapshot {
    hold: Hold,
    control: Control,
    manifest: Vec<u8>,
    /// The catalog as of `end`.
    replayed: CatalogReplay,
    end: u64,
    /// How many batches have been given out, and the last of them by id.
    batches: usize,
    batch: BTreeMap<u64, RelationInfo>,
    is_complete: bool,
    /// The relations that existed when that batch was given out.
    keys: BTreeMap<u64, RelationKey>,
    /// The relations that lost pages while they were being read.
    shrunk: Mutex<BTreeSet<u64>>,
}

impl Snapshot {
    pub(crate) fn new(run: &Arc<Run>) -> Result<Self> {
        let me = SlotHandle::utility(run)?;
        checkpoint::checkpoint_now(&me)?;
        // The control file is replaced before the durable redo point moves, so the hold covers it.
        me.slot().wal_hold.take(&run.head().checkpoints);
        let control = Control::read(&*run.files.disk)?;
        shmem_layout::crash_point!("snapshot.held");
        let replayed = CatalogReplay::of(&control);
        if replayed.has_shadows() && run.files.disk.is_read_only() {
            return Err(cannot_install(run.files.disk.root()));
        }
        Ok(Self {
            hold: Hold(me),
            manifest: control.encode(),
            replayed,
            end: control.redo,
            control,
            batches: 0,
            batch: BTreeMap::new(),
            is_complete: false,
            keys: BTreeMap::new(),
            shrunk: Mutex::default(),
        })
    }

    /// What a restore needs besides the pages and the log. It has a checksum of its own.
    pub fn manifest(&self) -> &[u8] {
        &self.manifest
    }

    /// The next relations whose pages must be copied, or `None` when there are no more. The first
    /// batch is all that there were at the start, and later ones were bulk-built since. Copy each
    /// batch before asking for the next.
    ///
    /// # Errors
    /// If the WAL cannot be flushed or read. [`SnapshotTooOld`](ErrorKind::SnapshotTooOld) also if
    /// there are still new relations after 100 batches.
    pub fn next_relations(&mut self) -> Result<Option<Vec<RelationInfo>>> {
        self.hold.check()?;
        let batch: Vec<_> = match self.batches {
            _ if self.is_complete => return Ok(None),
            0 => (self.replayed.relations.values())
                .filter(|it| it.shadows.is_none())
                .cloned()
                .collect(),
            _ => self.catch_up()?,
        };
        self.is_complete = self.batches > 0 && batch.is_empty();
        if self.is_complete {
            return Ok(None);
        }
        // One whose record is logged may not be live yet.
        let entries = self.hold.0.segment.relations().used();
        let keys = entries
            .filter_map(|(_, entry)| Some(entry.status().0).filter(|&key| entry.exists(key)));
        self.keys = keys.map(|key| (key.id(), key)).collect();
        self.batches += 1;
        self.batch = batch.iter().map(|info| (info.id, info.clone())).collect();
        Ok(Some(batch))
    }

    /// Follows the log until it is past every page that has been read, and returns the relations
    /// that were bulk-built on the way.
    fn catch_up(&mut self) -> Result<Vec<RelationInfo>> {
        let me = &self.hold.0;
        let (mut replayed, mut batch_has_changed) = (self.replayed.clone(), self.batches == 1);
        let mut tail = self.end;
        loop {
            let lsns = tail..me.head().wal.tail();
            tail = lsns.end;
            wal::flush(me, tail)?;
            let mut reader = Reader::new(me.files(), &self.control, lsns);
            while let entries = reader.next_batch()?
                && replayed.note_all(&entries)
            {
                let alters_batch =
                    |entry: &Entry| entry.record.alters(|id| self.batch.contains_key(&id));
                batch_has_changed = batch_has_changed || entries.iter().any(alters_batch);
            }
            self.hold.check()?;
            if reader.position < tail {
                return Err(wal::damage(me.files(), reader.position, "is damaged"));
            }
            // Once a long change has been installed, the log has all of it.
            if !replayed.has_shadows() {
                break;
            }
            if finish_abandoned_installs(&me.run)? {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        // Then its files were as of `end`, and the batches before it were read earlier still.
        if !batch_has_changed {
            return Ok(Vec::new());
        }
        let built = std::mem::take(&mut replayed.built).into_iter();
        let built: Vec<_> = built
            .filter_map(|id| replayed.relations.get(&id).cloned())
            .collect();
        if self.batches == BATCHES_MAX && !built.is_empty() {
            let message = "relations are being bulk-built faster than the snapshot copies them; \
                           copy faster, or pause those builds";
            return Err(Error::new(ErrorKind::SnapshotTooOld, message));
        }
        (self.replayed, self.end) = (replayed, tail);
        Ok(built)
    }

    fn relation_to_copy(&self, id: u64) -> Result<&RelationInfo> {
        let relation = self.batch.get(&id).filter(|_| !self.is_complete);
        relation.ok_or_else(|| {
            let message = format!(
                "relation {id} is not one to copy now; \
                 copy each batch from `next_relations` before asking for the next"
            );
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    /// The blocks of a fork that must be copied. The rest are holes.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a relation that is not in the last batch.
    pub fn extents(&self, id: u64, fork: Fork) -> Result<Vec<Range<u64>>> {
        self.hold.check()?;
        let pages = self.relation_to_copy(id)?.pages[fork.index()];
        self.fork(id, fork).map_or(Ok(Vec::new()), |fork| {
            self.hold.0.files().extents_of(fork, pages)
        })
    }

    /// A fork, unless it has been dropped.
    fn fork(&self, id: u64, fork: Fork) -> Option<ForkRef> {
        let found = self
            .keys
            .get(&id)
            .and_then(|&key| self.hold.0.files().fork_of(Tag::new(key, fork.index(), 0)));
        if found.is_none() {
            lock(&self.shrunk).insert(id);
        }
        found
    }

    /// Reads whole pages of [`PAGE_SIZE`] bytes from block `first` on, and checks them. One that is
    /// being written is read again, and one that has been truncated or dropped comes back as zeros.
    /// A buffer that is aligned to 4096 bytes saves a copy.
    ///
    /// # Errors
    /// [`Damaged`](ErrorKind::Damaged), [`InvalidInput`](ErrorKind::InvalidInput),
    /// [`Io`](ErrorKind::Io).
    pub fn read(&self, id: u64, fork: Fork, first: u64, pages: &mut [u8]) -> Result<()> {
        self.hold.check()?;
        self.relation_to_copy(id)?;
        let blocks = first..first + whole_pages(first, pages)?;
        let Some(fork) = self.fork(id, fork) else {
            pages.fill(0);
            return Ok(());
        };
        if pages.as_ptr().addr().is_multiple_of(DIRECT_ALIGN) {
            return self.read_aligned(fork, blocks, pages);
        }
        let mut aligned = AlignedBuffer::zeroed(pages.len());
        self.read_aligned(fork, blocks, &mut aligned)?;
        pages.copy_from_slice(&aligned);
        Ok(())
    }

    fn read_aligned(&self, fork: ForkRef, blocks: Range<u64>, pages: &mut [u8]) -> Result<()> {
        let (me, started) = (&self.hold.0, self.hold.0.now_ns());
        me.files().read_raw(fork.id, blocks.start, pages)?;
        let counters = me.counters(Context::BulkRead);
        counters.pages_read.add(blocks.end - blocks.start);
        counters.read_ns.record(me.now_ns() - started);

        let mut check = me.files().checking(fork, blocks.clone());
        for (block, page) in blocks.zip(pages.chunks_exact_mut(PAGE_SIZE)) {
            if check.check(block, page).is_ok() {
                continue;
            }
            let is_there = match recheck(me, fork, block, page)? {
                Recheck::Sound => true,
                // Any version since the checkpoint will do, and a write that failed can leave the
                // one on disk torn for long.
                Recheck::Dirty => {
                    let pool = PoolHandle::new(SlotHandle::utility(&me.run)?);
                    pool.copy_sealed(fork.tag.with_block(block as u32), &Fetch::default(), page)?
                }
                Recheck::Gone => false,
            };
            if !is_there {
                page.fill(0);
                lock(&self.shrunk).insert(fork.id.relation());
            }
        }
        Ok(())
    }

    /// Whether the relation has so far been found to lose pages, to a truncation or a drop, while it
    /// was read. A copy of it then has zeros in their place, and is not whole without the log.
    pub fn needs_log(&self, id: u64) -> bool {
        lock(&self.shrunk).contains(&id)
    }

    /// Gives the log that makes the copied pages consistent.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) if there are relations left to copy.
    pub fn finish(self) -> Result<SnapshotLog> {
        if !self.is_complete {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the snapshot is not complete; call `next_relations` until it gives None",
            ));
        }
        let lsns = self.control.redo..self.end;
        Ok(SnapshotLog {
            relations: self.replayed.relations.into_values().collect(),
            hold: self.hold,
            lsns,
        })
    }
}

/// A copy gets the pages of a long change from the log of their installation.
fn cannot_install(dir: &Path) -> Error {
    let message = format!(
        "{} has a long change that a dump must first install, and is open read-only; dump it where \
         it can be written, or copy it to such a place and dump the copy",
        dir.display()
    );
    Error::new(ErrorKind::NeedsRecovery, message).with_path(dir)
}

/// How many pages `bytes` are, if they are whole and fit in a fork from `first` on.
pub(super) fn whole_pages(first: u64, bytes: &[u8]) -> Result<u64> {
    let count = (bytes.len() / PAGE_SIZE) as u64;
    if bytes.len().is_multiple_of(PAGE_SIZE) && first.saturating_add(count) <= MAX_PAGES {
        return Ok(count);
    }
    let message = format!(
        "{} bytes from block {first} are not whole pages within a relation; give a multiple of {PAGE_SIZE}",
        bytes.len()
    );
    Err(Error::new(ErrorKind::InvalidInput, message))
}

/// The last part of a [`Snapshot`]. The store keeps it until this is dropped.
#[derive(Debug)]
pub struct SnapshotLog {
    hold: Hold,
    relations: Vec<RelationInfo>,
    lsns: Range<u64>,
}

impl SnapshotLog {
    /// The relations that a restore will have. Some may exist only in the log.
    pub fn relations(&self) -> &[RelationInfo] {
        &self.relations
    }

    /// The log's length in bytes.
    pub fn len(&self) -> u64 {
        self.lsns.end - self.lsns.start
    }

    /// Whether there is no log to copy.
    pub fn is_empty(&self) -> bool {
        self.lsns.is_empty()
    }

    /// Fills `bytes` with the log from `offset` on.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) past its end,
    /// [`SnapshotTooOld`](ErrorKind::SnapshotTooOld), [`Io`](ErrorKind::Io).
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        if offset.saturating_add(bytes.len() as u64) > self.len() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "the snapshot's log has {} bytes; read within them",
                    self.len()
                ),
            ));
        }
        wal::read_bytes(self.hold.0.files(), self.lsns.start + offset, bytes)?;
        self.hold.check()
    }
}
