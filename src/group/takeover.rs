//! Where a role's process begins: before the `main` of whichever program was started for it.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use super::inbox::Inbox;
use super::launch::Orders;
use super::link::Member;
use super::store_lock::StoreLock;
use super::supervisor::{Ending, Supervisor};
use super::{log, worker};
use crate::roles::reap;
use crate::run::{SlotHandle, slot_of};
use crate::sys::{Directory, inheritance, process, program, shm};
use crate::{Error, ErrorKind, Result, Role};

// SAFETY: the section holds functions that the C runtime calls before `main`, and this is one.
// The number puts it after the standard library's own, and before the host program's.
#[unsafe(link_section = ".init_array.00101")]
#[used]
static BEFORE_MAIN: extern "C" fn() = take_over_if_a_role;

/// Names the hook, so that no linker leaves it out of a program that starts roles.
pub(super) fn keep_linked() {
    std::hint::black_box(&BEFORE_MAIN);
}

/// A process that was given orders never reaches `main`, whatever goes wrong.
extern "C" fn take_over_if_a_role() {
    program::note_load_directory();
    if !Orders::are_given() {
        return;
    }
    let code = match std::panic::catch_unwind(obey) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            let _ = writeln!(std::io::stderr(), "{error}");
            1
        }
        Err(_) => 101,
    };
    process::exit_now(code)
}

fn obey() -> Result<()> {
    let refusal = |why| {
        let message = format!("this program was started as a role of a millpond store, but {why}");
        Error::new(ErrorKind::NotRunning, message)
    };
    if program::is_secure_execution() {
        return Err(refusal(
            "it has raised privileges, and cannot trust its caller; run `millpond serve` first",
        ));
    }
    let orders = Orders::from_environment().ok_or_else(|| {
        refusal("by another version; use one version of the library and of the millpond program")
    })?;
    if orders.sheds {
        return start_afresh(&orders);
    }
    process::become_role(&format!("mp-{}", orders.role));
    if orders.role == Role::Supervisor {
        nix::unistd::setsid().map_err(|cause| orders.cannot_start(cause.into()))?;
    }
    // Our starter's working directory should not stay busy for as long as we run.
    let _ = std::env::set_current_dir("/");
    play(&orders)
}

/// Starts the program again without what it has inherited. A fork would not do, since libraries
/// that were loaded before us may have threads and descriptors of their own.
fn start_afresh(orders: &Orders) -> Result<()> {
    inheritance::shed();
    if !orders.keeps_scheduling {
        inheritance::shed_scheduling();
    }
    let (mut command, _program) = Orders {
        sheds: false,
        ..orders.clone()
    }
    .command()?;
    let started = if orders.detaches {
        command.spawn().map(drop)
    } else {
        Err(command.exec())
    };
    started.map_err(|cause| orders.cannot_start(cause))
}

/// Takes the role, unless it is taken or its run is over.
fn play(orders: &Orders) -> Result<()> {
    let dir = Directory::from_stdin(orders.path.clone())
        .map_err(|cause| Error::io("use the store's directory", cause))?;
    let store_lock = StoreLock::new(Arc::new(dir))?;
    let shared = match &orders.segment {
        Some(path) => shm::attach_by(&store_lock.segment_name(orders.id)?, path)?,
        None => store_lock.attach_if_ready(orders.id)?,
    };
    let Some(shared) = shared else {
        return Ok(());
    };
    let member = Member::enter(&store_lock, shared, orders.id)?;
    log::install(&member.link, orders.log);
    let me = match orders.role {
        Role::Supervisor => reap::succeed_supervisor(&member.run)?,
        role => SlotHandle::in_slot(&member.run, slot_of(role))?,
    };
    let Some(me) = me else { return Ok(()) };
    shmem_layout::crash_point!("role.seated");
    let inbox = Inbox::in_role(&me)?;
    if orders.role != Role::Supervisor {
        worker::act(me, orders.role, &inbox);
        return Ok(());
    }
    let _removals = store_lock.dir.signal_removals();
    let mut supervisor = Supervisor::new(&store_lock, &member, me, orders.log);
    supervisor.watch_users();
    let ending = supervisor
        .run(&inbox, || ())
        .inspect_err(|error| tracing::error!("supervisor: {error}"))?;
    if ending != Ending::HandedOver {
        // `stop` returns when our slot is free, so that is left to our exit. By then nothing of
        // ours keeps the file system busy.
        std::mem::forget(supervisor);
    }
    Ok(())
}
