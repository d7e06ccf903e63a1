//! A process's attachment to one run of a store, and its members: the holders of slots.

mod deadlock;
mod slot_handle;
mod slots;
mod supervision;
mod user_lock;
mod wait;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use shmem_layout::{Head, Message, RunFlag, Segment, SlotId, Waiting};

pub(crate) use self::deadlock::{holders, waiters_behind};
pub(crate) use self::slot_handle::SlotHandle;
pub(crate) use self::slots::{FIXED_SLOTS, UTILITY_SLOTS, role_of, roles_are_up, slot_of};
pub(crate) use self::supervision::{SlotLock, Supervision};
pub(crate) use self::wait::{is_overdue, timed_out};
use crate::files::Files;
use crate::io::{AlignedBuffer, Disk, File};
use crate::sys::ForkGeneration;
use crate::{Error, ErrorKind, Result, Role};

/// What the holder of the WAL's flush lock keeps from one flush to the next.
#[derive(Debug, Default)]
pub(crate) struct WalOutput {
    pub file: Option<(u64, Arc<dyn File>)>,
    pub last_block: AlignedBuffer,
}

/// One run of a store, as this process sees it.
#[derive(Debug)]
pub(crate) struct Run {
    pub segment: Segment,
    pub files: Files,
    pub wal_output: Mutex<WalOutput>,
    pub generation: ForkGeneration,
    /// This attachment is the one that writes to a follower.
    feeds_follower: AtomicBool,
    /// This process may read, whatever the others do.
    is_read_only: AtomicBool,
    supervision: Arc<dyn Supervision>,
}

/// Why a run has ended, or is about to.
pub(crate) fn ending(head: &Head) -> (ErrorKind, &'static str) {
    if head.run.is(RunFlag::Poisoned) {
        (
            ErrorKind::Poisoned,
            "a failed sync or a stray write has poisoned this run (millpond.log says which)",
        )
    } else {
        (ErrorKind::Stopped, "the store's group has been stopped")
    }
}

#[cold]
fn read_only(dir: &Path) -> Error {
    let message = format!(
        "{} is open read-only; to change it, open it for writing where it can be written",
        dir.display()
    );
    Error::new(ErrorKind::ReadOnly, message).with_path(dir)
}

impl Run {
    pub fn new(
        segment: Segment,
        disk: Arc<dyn Disk>,
        supervision: Arc<dyn Supervision>,
    ) -> Arc<Self> {
        let files = Files::new(disk, segment.clone());
        Arc::new(Self {
            segment,
            files,
            wal_output: Mutex::default(),
            generation: ForkGeneration::now(),
            feeds_follower: AtomicBool::new(false),
            is_read_only: AtomicBool::new(false),
            supervision,
        })
    }

    #[inline]
    pub fn head(&self) -> &Head {
        self.segment.head()
    }

    /// Leaves a message for a role, and has the role started if this is its first work.
    pub fn tell(&self, role: Role, message: Message) {
        let mailbox = |role| &self.head().mailboxes[slot_of(role).index()];
        mailbox(role).post(message);
        if role != Role::Supervisor && mailbox(role).mark_needed() {
            mailbox(Role::Supervisor).insist(Message::Look);
        }
    }

    /// Tells a role of work that nobody will tell it of again, however deeply it sleeps.
    pub fn need(&self, role: Role) {
        self.head().mailboxes[slot_of(role).index()].insist(Message::Look);
        self.tell(role, Message::Look);
    }

    /// Tells the roles that there are, and starts none.
    pub fn tell_all(&self, message: Message) {
        self.head()
            .mailboxes
            .iter()
            .for_each(|mailbox| mailbox.post(message));
    }

    /// Refuses work in a forked child and in a run that has ended.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.generation.is_forked() || self.head().run.has_ended() {
            Err(self.refusal())
        } else {
            Ok(())
        }
    }

    /// Has [`Self::check_writable`] fail from now on.
    pub fn forbid_changes(&self) {
        self.is_read_only.store(true, Relaxed);
    }

    /// [`Self::check`], for whoever is about to change the store.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        match self.is_read_only.load(Relaxed) {
            true => Err(read_only(self.files.disk.root())),
            false if self.head().run.is_follower() && !self.feeds_follower.load(Relaxed) => {
                self.check().and(Err(self.refusal_of_follower()))
            }
            false => self.check(),
        }
    }

    #[cold]
    fn refusal_of_follower(&self) -> Error {
        let dir = self.files.disk.root();
        let message = format!(
            "{} is a follower, and so is read-only; use its primary, or run `millpond promote`",
            dir.display()
        );
        Error::new(ErrorKind::ReadOnly, message).with_path(dir)
    }

    /// [`Self::check_writable`], except that a follower passes.
    #[cfg(feature = "replica")]
    pub fn check_promotable(&self) -> Result<()> {
        match self.is_read_only.load(Relaxed) {
            true => Err(read_only(self.files.disk.root())),
            false => self.check(),
        }
    }

    /// Lets this attachment write although the store is a follower.
    #[cfg(feature = "replica")]
    pub fn write_as_follower(&self) {
        self.feeds_follower.store(true, Relaxed);
    }

    /// Why this run takes no more work.
    #[cold]
    pub fn refusal(&self) -> Error {
        let dir = self.files.disk.root();
        let (kind, cause) = if self.generation.is_forked() {
            (ErrorKind::Forked, "this handle was inherited through fork")
        } else {
            self.supervision.note_end();
            ending(self.head())
        };
        Error::new(kind, format!("{cause}; open {} again", dir.display())).with_path(dir)
    }

    /// Has the dead looked for, unless somebody just did. It is only a hint, so it cannot fail.
    pub fn look_for_dead(self: &Arc<Self>) {
        let _ = self.rescue(Waiting::FreeFrame, Duration::MAX);
    }

    /// See [`Supervision::rescue`].
    fn rescue(self: &Arc<Self>, waiting: Waiting, waited: Duration) -> Result<()> {
        self.supervision.rescue(self, waiting, waited)
    }

    /// See [`Supervision::ensure_supervisor`].
    pub fn ensure_supervisor(self: &Arc<Self>) -> Result<()> {
        self.supervision.ensure_supervisor(self)
    }

    /// See [`Supervision::slot_lock`].
    pub fn slot_lock(&self) -> Result<Box<dyn SlotLock>> {
        self.supervision.slot_lock()
    }

    /// Whether anyone holds the slot's lock.
    pub fn is_alive(&self, slot: SlotId) -> bool {
        self.supervision.is_alive(slot)
    }
}
