//! The locks on a store's directory: the gate, and who is there.
//!
//! The gate is held alone to start, stop or retire a run, and shared to join one.

use std::fs::Metadata;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use shmem_layout::{Head, Message, Milestone, RunFlag, Segment, SlotId};

use super::directory::{self, Contents, examine, no_store_yet, not_a_store};
use super::lock_file::Record;
use super::run_id::{GATE_ALONE, GATE_SHARED, RunId};
use crate::files::{DATA_DIR, if_present};
use crate::io::RealDisk;
use crate::sys::shm::{self, SharedSegment};
use crate::sys::{AccessMode, Directory, Hold, Locks, interrupt};
use crate::{Error, ErrorKind, Result};

/// How often a process outside the group looks again.
pub(super) const POLL: Duration = Duration::from_millis(1);

/// How the name of every segment starts.
const SEGMENTS: &str = "millpond.";

/// One holder of locks. It sees those of every other holder, in this process too, but not its own.
#[derive(Debug)]
pub(super) struct StoreLock {
    pub dir: Arc<Directory>,
    pub disk: RealDisk,
    pub locks: Locks,
    /// What its holder starts as roles, if not its own program.
    pub program: Option<PathBuf>,
    /// Whether it holds the gate alone.
    has_gate: AtomicBool,
}

/// Opens a directory that should be a store's.
fn open_directory(path: &Path, access: AccessMode) -> Result<Arc<Directory>> {
    Directory::open(path, access)
        .map(Arc::new)
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => no_store_yet(path),
            io::ErrorKind::NotADirectory => {
                not_a_store(path, "it is not a directory; name a store's directory")
            }
            _ => Error::io(format_args!("open {}", path.display()), cause).with_path(path),
        })
}

/// Ends a run: no write starts from now on, though some may be under way.
pub(super) fn fence(head: &Head) {
    head.run.raise(RunFlag::Stopped);
    head.mailboxes
        .iter()
        .for_each(|mailbox| mailbox.insist(Message::Look));
}

/// The slots, alive or dead, that are marked as changing files.
pub(super) fn marked_writers(segment: &Segment) -> impl Iterator<Item = SlotId> {
    let writing = segment.used_slots().filter(|(_, slot)| slot.is_writing());
    writing.map(|(id, _)| id)
}

/// It names the directory, so that a copy of the store never meets the original's pool.
fn segment_prefix(dir: Metadata) -> String {
    format!("{SEGMENTS}{:x}.{:x}.", dir.dev(), dir.ino())
}

/// Frees the segments whose groups and directories are both gone. No start of their own store will.
pub(super) fn remove_orphaned_segments() {
    for name in shm::list(SEGMENTS) {
        let is_its_directory = |dir| name.starts_with(&segment_prefix(dir));
        let is_gone = |path: PathBuf| !path.metadata().is_ok_and(is_its_directory);
        if shm::directory_if_deserted(&name).is_some_and(is_gone) {
            shm::unlink(&name);
        }
    }
}

fn lock_failure(dir: &Directory, cause: io::Error) -> Error {
    Error::io(format_args!("lock {}", dir.path().display()), cause).with_path(dir.path())
}

impl StoreLock {
    pub fn new(dir: Arc<Directory>) -> Result<Self> {
        Ok(Self {
            locks: Locks::on_directory(&dir).map_err(|cause| lock_failure(&dir, cause))?,
            disk: RealDisk::new(Arc::clone(&dir)),
            dir,
            program: None,
            has_gate: AtomicBool::new(false),
        })
    }

    pub fn with_program(self, program: Option<&Path>) -> Self {
        let program = program.map(Path::to_owned);
        Self { program, ..self }
    }

    /// For any directory, which is made if `create` allows. What it holds is judged under the gate.
    pub fn open(path: &Path, access: AccessMode, create: bool) -> Result<Self> {
        if create {
            directory::make_durably(path).map_err(|cause| {
                Error::io(format_args!("create {}", path.display()), cause).with_path(path)
            })?;
        }
        Self::new(open_directory(path, access)?)
    }

    /// For a directory that is a store, or is becoming one.
    pub fn peek(path: &Path) -> Result<Self> {
        let store_lock = Self::open(path, AccessMode::Private, false)?;
        if !store_lock.current_runs()?.is_empty() || store_lock.is_held(GATE_ALONE)? {
            return Ok(store_lock);
        }
        match examine(&store_lock.disk)? {
            Contents::Store => Ok(store_lock),
            Contents::Nothing => Err(no_store_yet(path)),
        }
    }

    pub fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| lock_failure(&self.dir, cause))
    }

    pub fn share(&self, bytes: Range<u64>) -> Result<()> {
        self.checked(self.locks.share(bytes))
    }

    pub fn try_claim(&self, bytes: Range<u64>) -> Result<bool> {
        self.checked(self.locks.try_claim(bytes))
    }

    pub fn is_held(&self, bytes: Range<u64>) -> Result<bool> {
        self.checked(self.locks.is_held(bytes))
    }

    /// Waits for the gate. One who wants it alone keeps new sharers out meanwhile.
    pub fn take_gate(&self, hold: Hold) -> Result<()> {
        let wait_until = |is_done: &dyn Fn() -> Result<bool>| {
            let mut pause = POLL / 4;
            while !is_done()? {
                interrupt::pause(pause)?;
                pause = (pause + pause / 8).min(10 * POLL);
            }
            Ok(())
        };
        match hold {
            _ if self.has_gate() => Ok(()),
            Hold::Shared => wait_until(&|| self.try_share_gate()),
            Hold::Exclusive => {
                wait_until(&|| self.try_claim(GATE_ALONE))?;
                wait_until(&|| Ok(!self.is_held(GATE_SHARED)?))?;
                self.has_gate.store(true, Relaxed);
                Ok(())
            }
        }
    }

    fn try_share_gate(&self) -> Result<bool> {
        if self.is_held(GATE_ALONE)? {
            return Ok(false);
        }
        self.share(GATE_SHARED)?;
        let is_ours = !self.is_held(GATE_ALONE)?;
        if !is_ours {
            self.release_gate();
        }
        Ok(is_ours)
    }

    /// Takes the gate alone, unless anyone has it.
    pub fn try_take_gate(&self) -> Result<bool> {
        if !self.has_gate() && self.try_claim(GATE_ALONE)? {
            match self.is_held(GATE_SHARED)? {
                true => self.release_gate(),
                false => self.has_gate.store(true, Relaxed),
            }
        }
        Ok(self.has_gate())
    }

    pub fn has_gate(&self) -> bool {
        self.has_gate.load(Relaxed)
    }

    pub fn release_gate(&self) {
        self.has_gate.store(false, Relaxed);
        self.locks.unlock(GATE_ALONE.start..GATE_SHARED.end);
    }

    pub fn present_runs(&self) -> Result<Vec<RunId>> {
        self.checked(RunId::present(&self.locks))
    }

    /// The runs that are present and not known to be retired. At most one of them can write.
    pub fn current_runs(&self) -> Result<Vec<RunId>> {
        let mut runs = self.present_runs()?;
        let retired = Record::read(&self.dir).retired;
        runs.retain(|id| !retired.contains(id));
        Ok(runs)
    }

    fn segment_prefix(&self) -> Result<String> {
        self.checked(self.dir.metadata()).map(segment_prefix)
    }

    pub fn segment_name(&self, id: RunId) -> Result<String> {
        Ok(format!("{}{:x}", self.segment_prefix()?, id.0))
    }

    pub fn attach(&self, id: RunId) -> Result<Option<SharedSegment>> {
        shm::attach(&self.segment_name(id)?)
    }

    /// The run's segment, if it has been recovered into.
    pub fn attach_if_ready(&self, id: RunId) -> Result<Option<SharedSegment>> {
        let is_ready =
            |shared: &SharedSegment| shared.segment.head().run.has_reached(Milestone::Ready);
        Ok(self.attach(id)?.filter(is_ready))
    }

    pub fn segment_lost(&self, id: RunId) -> Result<Error> {
        let (path, name) = (self.dir.path(), self.segment_name(id)?);
        let dir = path.display();
        let remedy = match self.is_held(id.roles())? {
            true => format!("run `millpond stop {dir}`"),
            false => "close it in the programs that still have it open".to_owned(),
        };
        let message = format!(
            "{dir} is in use, but its shared memory /dev/shm/{name} is not there: it was removed (by systemd's RemoveIPC, \
             perhaps), or this process sees another /dev/shm; {remedy}, then open it again"
        );
        Ok(Error::new(ErrorKind::SegmentLost, message).with_path(path))
    }

    /// Frees what runs that were killed have left in `/dev/shm`. The caller holds the gate.
    pub fn remove_dead_segments(&self) -> Result<()> {
        let current = self
            .current_runs()?
            .into_iter()
            .map(|id| self.segment_name(id));
        let current = current.collect::<Result<Vec<_>>>()?;
        shm::list(&self.segment_prefix()?)
            .filter(|name| !current.contains(name))
            .for_each(|name| shm::unlink(&name));
        Ok(())
    }

    /// Whether the files that a run was started on have been removed or replaced.
    pub fn has_lost_files(&self, head: &Head) -> bool {
        if_present(self.dir.inode_of(DATA_DIR))
            .is_ok_and(|inode| inode.is_none_or(|inode| !head.run.data_inode.is(inode)))
    }

    pub fn is_removed(&self) -> bool {
        self.dir.metadata().is_ok_and(|dir| dir.nlink() == 0)
    }

    /// The slots that are alive, and are changing files.
    pub fn writers(&self, segment: &Segment, id: RunId) -> Vec<SlotId> {
        let is_alive = |&slot: &SlotId| self.is_held(id.slot(slot)).unwrap_or(true);
        marked_writers(segment).filter(is_alive).collect()
    }

    /// Ends a run, and waits until it writes no more.
    fn end(&self, segment: &Segment, id: RunId) {
        fence(segment.head());
        shmem_layout::crash_point!("stop.fenced");
        while !self.writers(segment, id).is_empty() {
            std::thread::sleep(POLL);
        }
    }

    /// Ends a run whose store is about to be removed.
    pub fn discard(&self, segment: &Segment, id: RunId) -> Result<()> {
        self.end(segment, id);
        self.segment_name(id).map(|name| shm::unlink(&name))
    }

    /// Ends a run for good, so that the next can start while stragglers still have it mapped.
    /// The caller holds the gate.
    pub fn retire(&self, segment: &Segment, id: RunId) -> Result<()> {
        self.end(segment, id);
        let has_stragglers = self.is_held(id.users())? && !self.is_removed();
        // A new file would keep a store that is being removed from going.
        let is_recorded = (has_stragglers || !self.has_lost_files(segment.head()))
            && self.record_retirement(segment.head(), id).is_ok();
        shmem_layout::crash_point!("stop.retired");
        // Without the record, only the segment shows that the stragglers are harmless.
        if is_recorded || !has_stragglers {
            shm::unlink(&self.segment_name(id)?);
        }
        Ok(())
    }

    /// Records a run that has ended and has no writers. A race can lose entries, and no worse.
    pub fn record_retirement(&self, head: &Head, id: RunId) -> io::Result<()> {
        let mut record = Record::read(&self.dir);
        if record.retired.contains(&id) {
            return Ok(());
        }
        let present = RunId::present(&self.locks)?;
        record.retired.retain(|other| present.contains(other));
        record.retired.insert(0, id);
        let restarts = head.run.restarts() + u64::from(head.run.is(RunFlag::Poisoned));
        record.restarts = record.restarts.max(restarts);
        record.write(&self.dir)
    }
}
