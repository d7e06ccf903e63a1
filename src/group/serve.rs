//! Being a group's supervisor, in the foreground.

use std::path::Path;

use shmem_layout::{Message, Milestone};

use super::inbox::Inbox;
use super::launch::Log;
use super::link::Member;
use super::look::{Found, already_running, look};
use super::shared_run::start;
use super::sizing::check_settings;
use super::start::Opening;
use super::stop::check_closing;
use super::store_lock::{POLL, StoreLock};
use super::supervisor::{Ending, Supervisor};
use super::takeover;
use crate::roles::reap::succeed_supervisor;
use crate::run::SlotHandle;
use crate::settings::{Settings, Values};
use crate::sys::Hold;
use crate::{Result, Role};

/// Runs the store's group until it is told to stop, through any number of poisoned runs.
pub(crate) fn serve(path: &Path, opening: &Opening, ready: impl FnOnce()) -> Result<()> {
    takeover::keep_linked();
    let settings = check_settings(path, opening)?;
    let store_lock = StoreLock::open(path, settings.access(), opening.create)?
        .with_program(opening.program.as_deref());
    let mut ready = Some(ready);
    loop {
        // After a poisoned run the gate is still ours, so nobody else starts the next.
        store_lock.take_gate(Hold::Exclusive)?;
        let started = match look(&store_lock)? {
            Found::Nobody => start(&store_lock, &settings, opening)?,
            Found::Running(member) => take_over(member, &settings)?,
            Found::Ending => None,
        };
        let Some((member, me)) = started else {
            store_lock.release_gate();
            std::thread::sleep(POLL);
            continue;
        };
        member.link.store_lock.share(member.link.id.server())?;
        me.head().run.set_served(true);
        me.head().run.reach(Milestone::Announced);
        let inbox = Inbox::in_host(&me)?;
        store_lock.release_gate();
        let when_up = || ready.take().into_iter().for_each(|ready| ready());
        let ending =
            Supervisor::new(&store_lock, &member, me, Log::Inherited).run(&inbox, when_up)?;
        if ending != Ending::Poisoned {
            return check_closing(member.run.head());
        }
    }
}

/// Takes the supervisor's slot in a group whose `serve` was killed. A group without users is
/// stopped instead, so that the next has our settings, and then the caller should look again.
fn take_over(member: Member, settings: &Settings) -> Result<Option<(Member, SlotHandle)>> {
    let Member { run, link } = &member;
    let (head, store_lock) = (run.head(), &link.store_lock);
    if store_lock.is_held(link.id.server())? {
        return Err(already_running(store_lock));
    }
    if head.wal.is_closed() || !store_lock.is_held(link.id.users())? {
        head.run.set_served(false);
        run.tell(Role::Supervisor, Message::MakeWay);
        return run.ensure_supervisor().map(|()| None);
    }
    if !head.run.is_served() {
        return Err(already_running(store_lock));
    }
    // Whoever supervises meanwhile sees this byte, and leaves.
    store_lock.share(link.id.server())?;
    while !head.run.has_ended() {
        if let Some(me) = succeed_supervisor(run)? {
            tracing::info!("took over the running group");
            if !settings.is_asked_by(head) {
                tracing::warn!("the group keeps the settings that it has, until it is stopped");
            }
            return Ok(Some((member, me)));
        }
        run.tell(Role::Supervisor, Message::Look);
        std::thread::sleep(POLL);
    }
    Ok(None)
}
