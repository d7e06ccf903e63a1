//! What anyone does who has waited long: have the dead looked for, by a new supervisor if need be.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shmem_layout::{Message, Waiting};

use super::launch;
use crate::run::{Run, slot_of};
use crate::sys::monotonic_ns;
use crate::{Result, Role};

/// However many are waiting, the supervisor is asked no more often than this.
const BETWEEN_CHECKS_NS: u64 = 4_000_000;
/// The time that a new supervisor has to take its byte, before another is started.
const STARTUP_NS: u64 = 40_000_000;

/// Whether it is our turn, which keeps the others off for `quiet_ns`.
fn take_turn(run: &Run, quiet_ns: u64) -> bool {
    let now = monotonic_ns();
    // A time too far ahead comes from a process in another time namespace.
    let is_due = |next: u64| now >= next || next - now > STARTUP_NS;
    run.head()
        .next_rescue_ns
        .fetch_update(Relaxed, Relaxed, |next| {
            is_due(next).then_some(now + quiet_ns)
        })
        .is_ok()
}

pub(super) fn rescue(run: &Arc<Run>, _: Waiting) {
    if !take_turn(run, BETWEEN_CHECKS_NS) {
        return;
    }
    run.tell(Role::Supervisor, Message::CheckForDead);
    if !run.is_alive(slot_of(Role::Supervisor)) && !run.head().run.has_ended() {
        run.head()
            .next_rescue_ns
            .store(monotonic_ns() + STARTUP_NS, Relaxed);
        // The roles try too, and log why it fails.
        let _ = launch::supervisor(run);
    }
}

/// Starts a supervisor if there is none, unless somebody has just done so.
pub(super) fn ensure_supervisor(run: &Run) -> Result<()> {
    if run.is_alive(slot_of(Role::Supervisor)) || !take_turn(run, STARTUP_NS) {
        return Ok(());
    }
    launch::supervisor(run)
}
