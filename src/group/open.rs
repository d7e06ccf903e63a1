//! Joining a store's group, or starting it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shmem_layout::{Message, Milestone};

use super::directory::{Contents, examine, no_store_yet};
use super::link::Member;
use super::look::{Found, look};
use super::shared_run::start;
use super::sizing::check_settings;
use super::start::Opening;
use super::store_lock::{POLL, StoreLock};
use super::{keeper, takeover};
use crate::run::{Run, slot_of};
use crate::settings::{Settings, Values};
use crate::sys::{Hold, interrupt};
use crate::{Error, ErrorKind, Result, Role};

/// How long roles that neither come up nor fail are waited for.
const ROLES_PATIENCE: Duration = Duration::from_secs(30);

/// Becomes a user of the store's group.
pub(crate) fn open(path: &Path, opening: &Opening) -> Result<Arc<Run>> {
    takeover::keep_linked();
    let settings = match check_settings(path, opening) {
        Ok(settings) => settings,
        // A slip made in editing the file must not lock clients out of a group that needs no file.
        Err(mistake) => return join_if_in_use(path, opening).ok().flatten().ok_or(mistake),
    };
    let store_lock = StoreLock::open(path, settings.access(), opening.create && opening.start)?
        .with_program(opening.program.as_deref());
    loop {
        for hold in [Hold::Shared, Hold::Exclusive] {
            store_lock.take_gate(hold)?;
            shmem_layout::crash_point!("open.gate_held");
            if let Some(run) = try_join(&store_lock, &settings, opening)? {
                return Ok(run);
            }
            store_lock.release_gate();
        }
        interrupt::pause(POLL)?;
    }
}

fn join_if_in_use(path: &Path, opening: &Opening) -> Result<Option<Arc<Run>>> {
    Settings::resolve(None, &opening.overrides)?;
    let store_lock = StoreLock::peek(path)?.with_program(opening.program.as_deref());
    store_lock.take_gate(Hold::Shared)?;
    match look(&store_lock)? {
        Found::Running(member) if is_in_use(&member)? => join(member),
        _ => Ok(None),
    }
}

/// Returns `None` if the caller should let go of the gate and try again.
fn try_join(
    store_lock: &StoreLock,
    settings: &Settings,
    opening: &Opening,
) -> Result<Option<Arc<Run>>> {
    match look(store_lock)? {
        Found::Ending => Ok(None),
        // Settings should not depend on whether the last user left a moment ago or long ago.
        Found::Running(member)
            if opening.start
                && !settings.is_asked_by(member.run.head())
                && !is_in_use(&member)? =>
        {
            member.run.tell(Role::Supervisor, Message::MakeWay);
            member.run.ensure_supervisor().map(|()| None)
        }
        Found::Running(member) => join(member),
        Found::Nobody if !opening.start => Err(not_running(store_lock)?),
        Found::Nobody if !store_lock.has_gate() => Ok(None),
        Found::Nobody => {
            let Some((member, supervisor)) = start(store_lock, settings, opening)? else {
                return Ok(None);
            };
            drop(supervisor);
            let staffed = member
                .clone()
                .into_user()
                .and_then(|run| staff(&member).map(|()| run));
            if staffed.is_err() {
                store_lock.retire(&member.run.segment, member.link.id)?;
            }
            staffed.map(Some)
        }
    }
}

pub(super) fn not_running(store_lock: &StoreLock) -> Result<Error> {
    let path = store_lock.dir.path();
    Ok(match examine(&store_lock.disk)? {
        Contents::Nothing => no_store_yet(path),
        Contents::Store => {
            let message = format!(
                "{} is not running; start it with `millpond serve`",
                path.display()
            );
            Error::new(ErrorKind::NotRunning, message).with_path(path)
        }
    })
}

fn is_in_use(Member { run, link }: &Member) -> Result<bool> {
    Ok(run.head().run.is_served() || link.store_lock.is_held(link.id.users())?)
}

/// Joins a run once it has a supervisor, unless it turns out to be ending.
fn join(member: Member) -> Result<Option<Arc<Run>>> {
    let (run, head) = (&member.run, member.run.head());
    supervise_until(run, || run.is_alive(slot_of(Role::Supervisor)))?;
    if head.wal.is_closed() || head.run.has_ended() {
        return Ok(None);
    }
    let run = member.into_user()?;
    run.tell(Role::Supervisor, Message::Joined);
    Ok(Some(run))
}

/// Starts a new run's supervisor and first roles, and fails if they cannot all come up.
fn staff(Member { run, link }: &Member) -> Result<()> {
    // A run that loses its segment now can get no supervisor.
    supervise_until(run, || {
        run.head().run.has_reached(Milestone::Staffed) || link.shared.is_lost()
    })?;
    keeper::check_staffing(run.head())
}

/// Keeps a supervisor there until `is_done`, or the run ends. Any one may be killed at once.
fn supervise_until(run: &Arc<Run>, is_done: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + ROLES_PATIENCE;
    while !is_done() && !run.head().run.has_ended() {
        if Instant::now() >= deadline {
            let message = format!(
                "the store's processes have not come up in {ROLES_PATIENCE:?}; see millpond.log, or run `millpond serve` first"
            );
            return Err(Error::new(ErrorKind::NotRunning, message));
        }
        run.ensure_supervisor()?;
        interrupt::pause(POLL / 4)?;
    }
    Ok(())
}
