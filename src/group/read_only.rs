//! Opening a store to read it. A running group is joined. A stopped store gets a private run, with no
//! process, no shared memory, and no write to its files.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::unistd::{AccessFlags, eaccess};
use shmem_layout::{Milestone, RunFlag, Segment};

use super::directory::{Contents, examine, no_store_yet};
use super::look::{Found, look};
use super::open::{not_running, open};
use super::self_help::SelfHelp;
use super::sizing::Sizing;
use super::start::{Opening, initialize, load_control};
use super::store_lock::{POLL, StoreLock};
use crate::files::{control, failed};
use crate::io::ReadOnlyDisk;
use crate::pool::{PoolHandle, Sizer};
use crate::run::{Run, SlotHandle, slot_of};
use crate::settings::Settings;
use crate::sys::{Hold, interrupt, shm, thread};
use crate::writeback::Writeback;
use crate::{Error, ErrorKind, Result, Role};

/// How often the thread that watches a private pool looks whether that has gone.
const WATCH: Duration = Duration::from_secs(1);

pub(crate) fn open_read_only(path: &Path, opening: &Opening) -> Result<Arc<Run>> {
    let store_lock = StoreLock::peek(path)?;
    let joining = Opening {
        create: false,
        start: false,
        ..opening.clone()
    };
    loop {
        // A run that has ended without a supervisor is retired only by one who has the gate alone.
        for hold in [Hold::Shared, Hold::Exclusive] {
            store_lock.take_gate(hold)?;
            let opened = match look(&store_lock)? {
                Found::Nobody if opening.start => Some(open_stopped(&store_lock, &joining)?),
                Found::Nobody => return Err(not_running(&store_lock)?),
                Found::Running(_) => {
                    store_lock.release_gate();
                    join(path, &joining)?
                }
                Found::Ending => None,
            };
            if let Some(run) = opened {
                run.forbid_changes();
                return Ok(run);
            }
            store_lock.release_gate();
        }
        interrupt::pause(POLL)?;
    }
}

/// Gives nothing if the group has stopped meanwhile.
fn join(path: &Path, joining: &Opening) -> Result<Option<Arc<Run>>> {
    // A reader in a shared pool writes the dirty pages that it evicts.
    if eaccess(path, AccessFlags::W_OK).is_err() {
        let message = format!(
            "{} is running, and joining its group takes the right to write to it; use a path or \
             a user that has it, or stop the group",
            path.display()
        );
        return Err(Error::new(ErrorKind::ReadOnly, message).with_path(path));
    }
    match open(path, joining) {
        Err(error) if error.kind() == ErrorKind::NotRunning && is_stopped(path) => Ok(None),
        joined => joined.map(Some),
    }
}

fn is_stopped(path: &Path) -> bool {
    super::status(path).is_ok_and(|status| status.state == super::State::Stopped)
}

/// The caller holds the gate, and has found nobody.
fn open_stopped(store_lock: &StoreLock, opening: &Opening) -> Result<Arc<Run>> {
    let (dir, path) = (Arc::clone(&store_lock.dir), store_lock.dir.path());
    let disk = ReadOnlyDisk::new(dir, control::NAME);
    let disk = disk.map_err(|cause| match examine(&store_lock.disk) {
        Ok(Contents::Store) => failed(&store_lock.disk, "read", control::NAME, cause),
        Ok(Contents::Nothing) => no_store_yet(path),
        Err(error) => error,
    })?;
    let settings = Settings::resolve(Some(path), &opening.overrides)?;
    let (control, sizing) = (
        load_control(&disk, &settings, opening)?,
        Sizing::private(&settings)?,
    );
    let segment = shm::private(sizing.plan)?;
    initialize(&segment, &sizing, &settings, opening, &control);
    let disk = Arc::new(disk);
    let run = Run::new(segment, disk.clone(), Arc::new(SelfHelp::default()));
    control.adopt(&SlotHandle::utility(&run)?)?;
    run.head().run.reach(Milestone::Ready);
    let (watched, segment) = (Arc::downgrade(&run), run.segment.clone());
    let disk = Arc::downgrade(&disk);
    thread::spawn_unsignalled("millpond-pool", move || watch(&watched, &disk, &segment))
        .map_err(|cause| Error::io("start the thread that watches the pool's memory", cause))?;
    Ok(run)
}

/// Does the bgwriter's part in giving memory back, until the run has gone. It ends the run once a
/// writer has come, or a reader whose pages are all in the pool would never learn of that.
fn watch(run: &Weak<Run>, disk: &Weak<ReadOnlyDisk>, segment: &Segment) {
    let (slot, mut sizer, mut pause) = (slot_of(Role::Bgwriter), Sizer::new(segment), WATCH);
    loop {
        segment.head().mailboxes[slot.index()].receive(pause.min(WATCH));
        let Some(run) = run.upgrade() else { return };
        if disk.upgrade().is_some_and(|disk| disk.is_outdated()) {
            return run.head().run.raise(RunFlag::Stopped);
        }
        if let Ok(Some(me)) = SlotHandle::in_slot(&run, slot) {
            let tended = sizer.tend(&PoolHandle::new(me), &mut Writeback::inline());
            pause = tended.unwrap_or(WATCH);
        }
    }
}
