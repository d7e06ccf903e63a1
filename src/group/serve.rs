//! Being a group's supervisor, in the foreground.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::actor::Inbox;
use super::door::{Door, POLL};
use super::launch::Log;
use super::open::{Found, dismiss_if_unused, look};
use super::start::{Opening, check_settings, start};
use super::supervisor::{Ending, Supervisor};
use crate::run::LockBytes;
use crate::settings::Values;
use crate::sys::Hold;
use crate::{Error, ErrorKind, Result};

/// Runs the store's group until it is told to stop, through any number of poisoned runs.
pub(crate) fn serve(path: &Path, opening: &Opening, ready: impl FnOnce()) -> Result<()> {
    let settings = check_settings(path, opening)?;
    let door = Door::open(path, settings.access(), opening.create)?;
    let mut ready = Some(ready);
    loop {
        // After a poisoned run the gate is still ours, so nobody else starts the next.
        door.lock(LockBytes::GATE, Hold::Exclusive)?;
        let started = match look(&door, Hold::Exclusive)? {
            Found::Nobody => start(&door, &settings, opening)?,
            Found::Running(run) if !dismiss_if_unused(&door, &run)? => {
                let message = format!(
                    "{0} is already running; use it as it is, or run `millpond stop {0}` first",
                    path.display()
                );
                return Err(Error::new(ErrorKind::AlreadyRunning, message).with_path(path));
            }
            Found::Running(_) | Found::Ending => None,
        };
        let Some((shared, member)) = started else {
            door.unlock(LockBytes::GATE);
            std::thread::sleep(POLL);
            continue;
        };
        member.head().run.served.store(1, SeqCst);
        member.head().run.announced.store(1, SeqCst);
        let inbox = Inbox::open(&member)?;
        door.unlock(LockBytes::GATE);
        let when_up = || ready.take().into_iter().for_each(|ready| ready());
        if Supervisor::new(&door, &shared, member, Log::Inherited)?.run(&inbox, when_up)?
            == Ending::Stopped
        {
            return Ok(());
        }
    }
}
