//! Stopping a group from outside. No signal is sent, so none can reach a stranger.

use std::path::Path;
use std::sync::Arc;

use shmem_layout::{Head, Message, RunFlag, Segment};

use super::link::{Member, wind_up};
use super::look::is_supervised;
use super::run_id::RunId;
use super::start::Opening;
use super::store_lock::{POLL, StoreLock};
use super::{health, takeover};
use crate::run::{Run, slot_of};
use crate::sys::interrupt;
use crate::{Error, ErrorKind, Result, Role};

/// Stops the group of the store in `dir`, and returns when it has stopped.
///
/// The group takes a closing checkpoint, and those who still use it get
/// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped). Stopping a stopped store succeeds, and
/// frees any shared memory that a killed group left behind.
///
/// # Errors
/// If `dir` is not a store, or if the closing checkpoint fails. The group has then stopped all the
/// same, and commits that were not flushed may be lost.
pub fn stop(dir: impl AsRef<Path>) -> Result<()> {
    stop_with(dir.as_ref(), None)
}

impl Opening {
    pub fn stop(&self, dir: &Path) -> Result<()> {
        stop_with(dir, self.program.as_deref())
    }
}

fn stop_with(dir: &Path, program: Option<&Path>) -> Result<()> {
    takeover::keep_linked();
    let store_lock = StoreLock::peek(dir)?.with_program(program);
    let stopped = (store_lock.present_runs()?.into_iter()).map(|id| stop_run(&store_lock, id));
    let outcome = stopped.fold(Ok(()), Result::and);
    // Whoever has the gate instead is starting a run, and clears up as well.
    if store_lock.try_take_gate()? {
        store_lock.remove_dead_segments()?;
    }
    outcome
}

fn stop_run(store_lock: &StoreLock, id: RunId) -> Result<()> {
    // A supervisor notices this byte by itself, so a segment out of reach is no obstacle.
    store_lock.share(id.stop())?;
    let (mut segment, mut outcome): (Option<Segment>, _) = (None, Ok(()));
    let is_current = || store_lock.current_runs().map(|runs| runs.contains(&id));
    // The supervisor lets go of its slot last, after it has retired the run.
    while is_supervised(store_lock, id)? || is_current()? {
        if segment.is_none()
            && let Ok(Some(shared)) = store_lock.attach_if_ready(id)
        {
            shared.segment.head().mailboxes[slot_of(Role::Supervisor).index()].post(Message::Look);
            segment = Some(shared.segment);
        }
        if !is_supervised(store_lock, id)? && store_lock.try_take_gate()? {
            if !is_current()? {
                break;
            }
            if let Some(segment) = segment
                .as_ref()
                .filter(|segment| segment.head().run.has_ended())
            {
                store_lock.retire(segment, id)?;
                break;
            } else if let Ok(Some(shared)) = store_lock.attach_if_ready(id) {
                let Member { run, .. } = Member::enter(store_lock, shared, id)?;
                if let Err(cause) = call_supervisor(&run) {
                    outcome = Err(without_checkpoint(&cause));
                    wind_up(&run)?;
                }
            } else if !store_lock.is_held(id.roles())? {
                // With the segment lost, the roles give up by themselves, and so do the users.
                break;
            }
            store_lock.release_gate();
        }
        interrupt::pause(POLL)?;
    }
    store_lock.release_gate();
    outcome.and(segment.map_or(Ok(()), |segment| check_closing(segment.head())))
}

/// Starts a supervisor to stop the run, and fails if there is no hope of one that lasts.
fn call_supervisor(run: &Arc<Run>) -> Result<()> {
    let lives = || health::of(run.head(), Role::Supervisor).fruitless_lives();
    let before = lives();
    run.ensure_supervisor()?;
    // What killed the earlier ones may be gone, so we give up only after a try of our own.
    let has_tried = lives() > before;
    while has_tried && let Some(failure) = health::check_lives(run.head(), Role::Supervisor) {
        if !run.is_alive(slot_of(Role::Supervisor)) {
            return Err(failure);
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// Fails if a run that has stopped could not take its closing checkpoint.
pub(super) fn check_closing(head: &Head) -> Result<()> {
    let cause = match head.checkpoints.last_failure() {
        _ if !head.wal.is_closed() => return Ok(()),
        _ if head.run.is(RunFlag::Poisoned) => {
            Error::new(ErrorKind::Poisoned, "the run is poisoned; see millpond.log")
        }
        Some(failure) => Error::decode(&failure),
        None => return Ok(()),
    };
    // A backend held it up, and the supervisor flushed the WAL instead.
    if cause.kind() == ErrorKind::Stopped && head.wal.flushed() >= head.wal.tail() {
        return Ok(());
    }
    Err(without_checkpoint(&cause))
}

fn without_checkpoint(cause: &Error) -> Error {
    cause.explaining("the group has stopped without a checkpoint, so its next start will recover")
}
