//! The loop of every role but the supervisor.

use std::time::{Duration, Instant};

use super::health::Reporter;
use super::inbox::{Drowse, Event, Inbox};
use crate::Role;
use crate::pool::PoolHandle;
use crate::roles::{Round, WATCH, actor_for};
use crate::run::SlotHandle;

/// How often a role that has work looks for its supervisor.
const BUSY_WATCH: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Plays a role until its run ends. A role that is told to terminate is started again.
pub(super) fn act(me: SlotHandle, role: Role, inbox: &Inbox) {
    let mut actor = actor_for(&me, role);
    let pool = PoolHandle::new(me);
    let (run, head) = (&pool.me.run, pool.me.head());
    let (mut watched, mut reporter) = (Instant::now(), Reporter::new(role));
    let (mut drowse, mut is_active) = (Drowse::new(BUSY_WATCH, WATCH), true);
    while !head.run.has_ended() {
        let round = actor
            .round(&pool)
            .inspect(|&round| reporter.succeeded(head, round == Round::Worked));
        let pause = match round {
            Ok(Round::Worked) => Duration::ZERO,
            Ok(Round::Idle(pause)) => pause.min(drowse.after(is_active)),
            Err(_) if head.run.has_ended() => break,
            Err(error) => {
                reporter.failed(head, &error);
                std::thread::sleep(PAUSE_AFTER_FAILURE);
                Duration::ZERO
            }
        };
        let event = inbox.next(pause);
        is_active = match event {
            Event::Terminate => break,
            Event::Timer => pause.is_zero(),
            _ => true,
        };
        if watched.elapsed() >= BUSY_WATCH || matches!(event, Event::Nudge) {
            watched = Instant::now();
            if let Err(error) = run.ensure_supervisor() {
                tracing::warn!("{role}: {error}");
            }
        }
    }
    // If the segment is lost, seeing the run's end is what records it for those outside.
    let _ = run.check();
}
