//! What ties a process to the others of its group.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::fcntl::OFlag;
use shmem_layout::{Head, Message, SlotId, Waiting};

use super::run_id::RunId;
use super::store_lock::{StoreLock, fence};
use super::{health, launch, lock_file};
use crate::files::DATA_DIR;
use crate::io::RealDisk;
use crate::roles::reap::{reap_briefly, succeed_supervisor};
use crate::run::{Run, SlotLock, Supervision, holders, role_of, slot_of};
use crate::settings::{Key, Values};
use crate::sys::shm::SharedSegment;
use crate::sys::{Locks, monotonic_ns};
use crate::{Result, Role, wal};

/// A wait this long prompts a check for the dead.
const LONG_WAIT: Duration = Duration::from_millis(3);
/// However many are waiting, the supervisor is asked no more often than this.
const BETWEEN_CHECKS: Duration = Duration::from_millis(4);
/// The time that a new supervisor has to take its slot, before another is started.
const STARTUP: Duration = Duration::from_millis(40);

/// It keeps its run present.
#[derive(Debug)]
pub(super) struct GroupLink {
    pub id: RunId,
    pub shared: SharedSegment,
    /// Holds the presence byte, and that of a user or of `serve`, but no slot's.
    pub store_lock: StoreLock,
    /// Holds the presence byte of the lock file.
    lock_file: Option<Locks>,
    /// While it is open, no replacement can get its inode number.
    _data: Option<File>,
    has_left: AtomicBool,
}

/// A process's part in a shared run.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub run: Arc<Run>,
    pub link: Arc<GroupLink>,
}

impl Member {
    /// Enters a run. The caller holds the gate or the run's presence, so no other can have begun.
    pub fn enter(outside: &StoreLock, shared: SharedSegment, id: RunId) -> Result<Self> {
        let segment = shared.segment.clone();
        shared.want_huge_pages(segment.head().is_on(Key::HugePages));
        // The files that we make get the run's permissions.
        let dir = Arc::new(outside.checked(outside.dir.with_access(segment.head().access()))?);
        let store_lock = StoreLock::new(Arc::clone(&dir))?.with_program(outside.program.as_deref());
        store_lock.share(id.presence())?;
        let link = Arc::new(GroupLink {
            id,
            shared,
            store_lock,
            lock_file: lock_file::show_presence(&dir, id),
            _data: dir.open_file(DATA_DIR, OFlag::O_PATH).ok(),
            has_left: AtomicBool::new(false),
        });
        let run = Run::new(segment, Arc::new(RealDisk::new(dir)), link.clone());
        Ok(Self { run, link })
    }

    /// Keeps the group up for as long as the result lives.
    pub fn into_user(self) -> Result<Arc<Run>> {
        self.link.store_lock.share(self.link.id.users())?;
        if let Some(lock_file) = &self.link.lock_file {
            // Without it, our leaving is noticed a little later.
            let _ = lock_file.share(self.link.id.users_on_file());
        }
        Ok(self.run)
    }
}

/// Ends a run that can get no supervisor, after saving what has been committed if that is quick.
pub(super) fn wind_up(run: &Arc<Run>) -> Result<()> {
    if let Some(mut me) = succeed_supervisor(run)? {
        // What cannot be flushed has not been acknowledged.
        let _ = reap_briefly(&mut me);
        let _ = wal::flush(&me, me.head().wal.tail());
        fence(me.head());
    }
    Ok(())
}

impl GroupLink {
    fn head(&self) -> &Head {
        self.shared.segment.head()
    }

    fn launch_supervisor(&self) -> Result<()> {
        let head = self.head();
        let record = health::of(head, Role::Supervisor);
        record.begin_life();
        let is_seated = || self.is_alive(slot_of(Role::Supervisor)) || head.run.has_ended();
        let launched =
            launch::supervisor(&self.store_lock, self.id, head.run.is_served(), is_seated);
        // One that takes its slot and then dies has nobody to hear it, so its lives are counted.
        if let Some(failure) = launched
            .clone()
            .err()
            .or_else(|| health::check_lives(head, Role::Supervisor))
        {
            record.fail(&failure.encode());
        }
        launched
    }
}

impl Supervision for GroupLink {
    fn slot_lock(&self) -> Result<Box<dyn SlotLock>> {
        Ok(Box::new(SlotBytes::new(&self.store_lock, self.id)?))
    }

    fn is_alive(&self, slot: SlotId) -> bool {
        self.store_lock.is_held(self.id.slot(slot)).unwrap_or(true)
    }

    fn ensure_supervisor(&self, run: &Arc<Run>) -> Result<()> {
        let head = self.head();
        let interval = health::back_off(STARTUP, health::of(head, Role::Supervisor).failures());
        if self.is_alive(slot_of(Role::Supervisor))
            || head.run.has_ended()
            || !head.run.launches.take_turn(monotonic_ns(), interval)
        {
            Ok(())
        } else if self.store_lock.has_lost_files(head) {
            fence(head);
            Ok(())
        } else if self.shared.is_lost() {
            // No new supervisor could attach, so nobody would ever reap the dead.
            wind_up(run)
        } else {
            self.launch_supervisor()
        }
    }

    fn rescue(&self, run: &Arc<Run>, waiting: Waiting, waited: Duration) -> Result<()> {
        let head = self.head();
        if waited < LONG_WAIT {
            return Ok(());
        }
        if head.run.rescues.take_turn(monotonic_ns(), BETWEEN_CHECKS) {
            head.mailboxes[slot_of(Role::Supervisor).index()].insist(Message::CheckForDead);
            // One failure is only counted, since another process may do better.
            let _ = self.ensure_supervisor(run);
        }
        let is_dead = |slot| !self.is_alive(slot);
        let is_in_vain = || {
            is_dead(slot_of(Role::Supervisor))
                && holders(&run.segment, waiting).into_iter().any(is_dead)
        };
        match health::failure(head, Role::Supervisor, health::FAILURES_TOLERATED) {
            Some(failure) if is_in_vain() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Gives up our presence, so that a handle that is kept never locks anyone out of the store.
    fn note_end(&self) {
        let segment = &self.shared.segment;
        if !self.head().run.has_ended() || self.has_left.load(Relaxed) {
            return;
        }
        let writers = self.store_lock.writers(segment, self.id);
        if writers
            .iter()
            .any(|&slot| segment.slot(slot).pid() == Some(std::process::id()))
        {
            return;
        }
        // Nobody outside can see that such a run has ended, and some of its members may be idle.
        if writers.is_empty()
            && self.shared.is_lost()
            && !self.store_lock.has_lost_files(self.head())
        {
            let _ = self.store_lock.record_retirement(self.head(), self.id);
        }
        self.has_left.store(true, Relaxed);
        for locks in self.lock_file.iter().chain([&self.store_lock.locks]) {
            locks.unlock(self.id.presence());
        }
    }
}

/// A holder of slots' bytes.
#[derive(Debug)]
pub(super) struct SlotBytes {
    store_lock: StoreLock,
    id: RunId,
}

impl SlotBytes {
    pub fn new(other: &StoreLock, id: RunId) -> Result<Self> {
        StoreLock::new(Arc::clone(&other.dir)).map(|store_lock| Self { store_lock, id })
    }
}

impl SlotLock for SlotBytes {
    fn try_lock(&self, slot: SlotId) -> Result<bool> {
        let is_ours = self.store_lock.try_claim(self.id.slot(slot))?;
        // A role's I/O can outlive it, and until that has landed its run must stay present.
        if is_ours && role_of(slot) != Role::Backend {
            self.store_lock.share(self.id.presence())?;
        }
        Ok(is_ours)
    }

    fn unlock(&self, slot: SlotId) {
        self.store_lock.locks.unlock(self.id.slot(slot));
    }

    fn descriptor(&self) -> io::Result<RawFd> {
        Ok(self.store_lock.locks.descriptor())
    }
}
