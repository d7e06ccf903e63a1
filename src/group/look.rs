//! Finding out, under the gate, whether a store has a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::Member;
use super::run_id::RunId;
use super::store_lock::{POLL, StoreLock, fence};
use crate::run::slot_of;
use crate::sys::{Directory, Hold, interrupt};
use crate::{Error, ErrorKind, Result, Role};

/// How long the stragglers of a run that is gone may take to leave.
const STRAGGLERS_PATIENCE: Duration = Duration::from_millis(250);

/// What is behind the gate.
pub(super) enum Found {
    Nobody,
    Running(Member),
    /// A run on its way out. Let go of the gate and look again.
    Ending,
}

/// Looks at the runs that are present, and retires those that have ended if the gate is ours alone.
pub(super) fn look(store_lock: &StoreLock) -> Result<Found> {
    let deadline = Instant::now() + STRAGGLERS_PATIENCE;
    loop {
        let mut lost = None;
        for id in store_lock.current_runs()? {
            let Some(shared) = store_lock.attach_if_ready(id)? else {
                lost = Some(id);
                continue;
            };
            let head = shared.segment.head();
            if store_lock.has_lost_files(head) {
                fence(head);
            }
            if !head.run.has_ended() {
                return Member::enter(store_lock, shared, id).map(Found::Running);
            }
            if !store_lock.has_gate() || is_supervised(store_lock, id)? {
                return Ok(Found::Ending);
            }
            store_lock.retire(&shared.segment, id)?;
        }
        match lost {
            None => return Ok(Found::Nobody),
            Some(id) if Instant::now() >= deadline => return Err(store_lock.segment_lost(id)?),
            Some(id) if store_lock.is_held(id.stop())? && store_lock.is_held(id.roles())? => {
                return Ok(Found::Ending);
            }
            Some(_) => interrupt::pause(POLL)?,
        }
    }
}

pub(super) fn is_supervised(store_lock: &StoreLock, id: RunId) -> Result<bool> {
    store_lock.is_held(id.slot(slot_of(Role::Supervisor)))
}

/// Makes sure that no run has `dir`, and keeps any from starting for as long as the result lives.
pub(crate) fn keep_vacant(dir: &Arc<Directory>) -> Result<impl Sized + use<>> {
    let store_lock = StoreLock::new(Arc::clone(dir))?;
    take_vacant(&store_lock).map(|()| store_lock)
}

/// Takes the gate of a store that has no run.
pub(super) fn take_vacant(store_lock: &StoreLock) -> Result<()> {
    loop {
        store_lock.take_gate(Hold::Exclusive)?;
        match look(store_lock)? {
            Found::Nobody => return Ok(()),
            Found::Running(_) => return Err(already_running(store_lock)),
            Found::Ending => store_lock.release_gate(),
        }
        std::thread::sleep(POLL);
    }
}

pub(super) fn already_running(store_lock: &StoreLock) -> Error {
    let path = store_lock.dir.path();
    let message = format!(
        "{0} is already running; use it as it is, or run `millpond stop {0}` first",
        path.display()
    );
    Error::new(ErrorKind::AlreadyRunning, message).with_path(path)
}
