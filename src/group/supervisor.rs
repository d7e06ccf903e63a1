//! The supervisor: it reaps, starts the roles, and stops the group. Another can take its place
//! at any moment, since all that matters is in the segment and the directory's locks.

use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use shmem_layout::{Head, Message, Milestone, RunFlag, Tenancy, crash_point};

use super::health::Reporter;
use super::inbox::{Drowse, Event, Inbox};
use super::keeper::{Keeper, ROLES, check_staffing};
use super::launch::Log;
use super::link::Member;
use super::store_lock::{POLL, StoreLock, fence};
use super::{lock_file, temporary};
use crate::checkpoint::resident;
use crate::roles::reap::reap_briefly;
use crate::run::{SlotHandle, roles_are_up, slot_of};
use crate::settings::{Key, LiveChanges, Values};
use crate::sys::{Hold, monotonic_ns};
use crate::{Error, Result, Role, wal};

/// The time between looks at a group that is at work, and at one that has long been idle.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_secs(8);
/// Looking for the dead costs the square of the slots. Unless somebody asks for it, it gets one
/// part in this many of the time.
const REAPING_DIVISOR: u32 = 200;
/// A run that has users after this long is no short command's.
const LASTING: Duration = Duration::from_secs(1);
/// How long the closing checkpoint may be held up, before it is left to the next recovery.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);
/// How long the roles have to exit by themselves.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// How a supervisor's work ended. If the run ended too, its `StoreLock` still holds the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Stopped,
    Poisoned,
    /// The run goes on, under a `serve` that is waiting for the slot.
    HandedOver,
}

/// The closing checkpoint.
#[derive(Debug)]
struct Closing {
    number: u64,
    progress: Option<(u64, u64)>,
    last_moved: Instant,
}

#[derive(Debug)]
pub(super) struct Supervisor<'a> {
    store_lock: &'a StoreLock,
    member: &'a Member,
    me: SlotHandle,
    keepers: [Keeper; ROLES.len()],
    told_to_stop: bool,
    /// When the group was first seen without users, if it has none.
    unused_since: Option<Instant>,
    /// Asks to be told when the last user has gone.
    user_watch: Option<Sender<()>>,
    next_reaping: Instant,
    gate_taken: Instant,
    closing: Option<Closing>,
}

fn log_recovery(head: &Head) {
    let (records, bytes) = (
        head.counters.redo_records.get(),
        head.counters.redo_bytes.get(),
    );
    if records > 0 {
        let elapsed = Duration::from_nanos(head.counters.redo_ns.get());
        tracing::info!("recovery: replayed {records} records, {bytes} bytes, in {elapsed:.1?}");
    }
}

/// Waits for as long as something `lasts`, within [`EXIT_PATIENCE`].
fn wait_while(lasts: impl Fn() -> bool) {
    let deadline = Instant::now() + EXIT_PATIENCE;
    while lasts() && Instant::now() < deadline {
        std::thread::sleep(POLL / 4);
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(store_lock: &'a StoreLock, member: &'a Member, me: SlotHandle, log: Log) -> Self {
        // Its opener logged this too, but to wherever its own program logs.
        if me.head().run.reach(Milestone::Announced) {
            log_recovery(me.head());
        }
        if !me.head().is_on(Key::WarmStart) || !resident::is_saved(&me) {
            me.head().run.reach(Milestone::Warmed);
        }
        Self {
            store_lock,
            member,
            me,
            keepers: ROLES.map(|role| Keeper::new(role, log)),
            told_to_stop: false,
            unused_since: None,
            user_watch: None,
            next_reaping: Instant::now(),
            gate_taken: Instant::now(),
            closing: None,
        }
    }

    /// Has the last user's leaving wake us. Only for a process that is a role and nothing else.
    pub fn watch_users(&mut self) {
        let segment = self.me.segment.clone();
        let tell = move || {
            segment.head().mailboxes[slot_of(Role::Supervisor).index()].insist(Message::Look);
        };
        self.user_watch =
            lock_file::watch_users(&self.store_lock.dir, self.member.link.id, tell).ok();
    }

    /// Supervises until the run is over. Calls `when_up` whenever all the roles are there.
    pub fn run(&mut self, inbox: &Inbox, mut when_up: impl FnMut()) -> Result<Ending> {
        let Member { run, link } = self.member;
        let (head, mut reporter) = (run.head(), Reporter::new(Role::Supervisor));
        let (mut event, mut drowse, mut seen) = (Event::Timer, Drowse::new(TICK, IDLE_TICK), None);
        while !head.run.has_ended() && !self.store_lock.has_lost_files(head) {
            // The link does not see its own locks, so this is another process's `serve`.
            if !self.store_lock.has_gate() && link.store_lock.is_held(link.id.server())? {
                return Ok(Ending::HandedOver);
            }
            let round = self.reap(event).and(self.tend_roles());
            match &round {
                Ok(()) => reporter.succeeded(head, false),
                Err(error) => reporter.failed(head, error),
            }
            let is_staffed = roles_are_up(&run.segment);
            if is_staffed {
                head.run.reach(Milestone::Staffed);
                when_up();
            } else if let Err(failure) = check_staffing(head) {
                return self.finish().and(Err(failure));
            }
            let is_stopping = self.store_lock.has_gate() || self.should_stop(event)?;
            if is_stopping && self.advance_stop()? {
                break;
            }
            let progress = Some((head.wal.tail(), head.counters.reaped.get()));
            let is_active = std::mem::replace(&mut seen, progress) != progress
                || !matches!(event, Event::Timer)
                || !is_staffed
                || round.is_err();
            let is_busy =
                is_stopping || !is_staffed && !self.keepers.iter().any(Keeper::is_backing_off);
            let pause = drowse.after(is_active).min(self.left_to_linger());
            event = inbox.next(if is_busy { POLL } else { pause });
            match event {
                Event::Terminate => self.told_to_stop = true,
                Event::Reload => self.reload(),
                _ => {}
            }
        }
        self.finish()
    }

    fn reap(&mut self, event: Event) -> Result<()> {
        let (head, started) = (self.member.run.head(), Instant::now());
        let is_asked = match event {
            Event::Mail(mail) => mail.has(Message::CheckForDead),
            Event::Nudge => true,
            _ => false,
        };
        if !is_asked && started < self.next_reaping {
            return Ok(());
        }
        let before = head.counters.reaped.get();
        let reaped = reap_briefly(&mut self.me);
        if head.counters.reaped.get() == before {
            self.next_reaping = started + (started.elapsed() * REAPING_DIVISOR).min(IDLE_TICK);
        } else {
            // One of the dead may have been half way through telling a role.
            (head.mailboxes.iter()).for_each(|mailbox| mailbox.insist(Message::Look));
        }
        reaped
    }

    fn reload(&self) {
        let (run, head) = (&self.me.run, self.me.head());
        // A resize can take long, and can need somebody reaped.
        let delegate = |bytes| {
            head.pool.request(bytes);
            run.need(Role::Bgwriter);
            Ok(())
        };
        let changes = LiveChanges::of_reload(head, Some(&self.store_lock.dir));
        match changes.and_then(|changes| changes.apply(head, delegate)) {
            Ok(()) => tracing::info!("settings reloaded"),
            Err(error) => tracing::warn!("settings not reloaded: {error}"),
        }
        self.me.run.tell_all(Message::Look);
    }

    fn tend_roles(&mut self) -> Result<()> {
        let head = self.me.head();
        let is_eager = head.run.is_served() || !head.is_on(Key::LazyRoles);
        let age = Duration::from_nanos(monotonic_ns().saturating_sub(head.run.started_ns()));
        if (is_eager || age >= LASTING && self.unused_since.is_none())
            && head.run.reach(Milestone::Lasting)
        {
            self.me.run.tell_all(Message::Look);
        }
        let has_work = |role| match role {
            Role::Checkpointer => head.wal.tail() > head.checkpoints.durable_redo(),
            Role::Prefetcher => {
                head.run.has_reached(Milestone::Lasting) && !head.run.has_reached(Milestone::Warmed)
            }
            // Whoever has work for the others says so.
            _ => false,
        };
        for role in ROLES.into_iter().filter(|&role| is_eager || has_work(role)) {
            head.mailboxes[slot_of(role).index()].mark_needed();
        }
        self.keepers
            .iter_mut()
            .try_for_each(|keeper| keeper.tend(self.member))
    }

    fn has_users(&self) -> Result<bool> {
        self.store_lock.is_held(self.member.link.id.users())
    }

    /// Whether the store is temporary, and its maker has gone without removing it.
    fn is_abandoned(&self) -> bool {
        self.me.head().run.has_reached(Milestone::Temporary) && !self.has_users().unwrap_or(true)
    }

    fn is_ordered_to_stop(&self) -> Result<bool> {
        Ok(self.told_to_stop
            || self.me.head().wal.is_closed()
            || self.store_lock.is_held(self.member.link.id.stop())?)
    }

    fn should_stop(&mut self, event: Event) -> Result<bool> {
        if self.me.head().run.is_served() {
            self.unused_since = None;
        } else if self.has_users()? {
            self.unused_since = None;
            // Not after mail, which may be the watch's own if a user has not shown itself to it.
            if let (Event::Timer, Some(watch)) = (event, &self.user_watch) {
                let _ = watch.try_send(());
            }
        } else {
            let is_told = |message| matches!(event, Event::Mail(mail) if mail.has(message));
            if self.unused_since.is_none() || is_told(Message::Joined) {
                self.unused_since = Some(Instant::now());
            }
            if is_told(Message::MakeWay) || self.left_to_linger().is_zero() {
                return Ok(true);
            }
        }
        self.is_ordered_to_stop()
    }

    fn left_to_linger(&self) -> Duration {
        let linger = self.me.head().duration(Key::Linger);
        (self.unused_since).map_or(Duration::MAX, |since| {
            linger.saturating_sub(since.elapsed())
        })
    }

    /// Takes the next step towards a clean stop, and says whether it was the last. It never
    /// waits long, since the closing checkpoint may need somebody reaped.
    fn advance_stop(&mut self) -> Result<bool> {
        if !self.store_lock.has_gate() {
            if !self.store_lock.try_take_gate()? {
                return Ok(false);
            }
            // A user may have joined just before.
            if !self.is_ordered_to_stop()? && self.has_users()? {
                self.store_lock.release_gate();
                return Ok(false);
            }
            self.gate_taken = Instant::now();
        }
        if self.is_abandoned() {
            return Ok(true);
        }
        let (me, checkpoints) = (&self.me, &self.me.head().checkpoints);
        let Some(closing) = &mut self.closing else {
            crate::checkpoint::tell_holds_the_time(me);
            if wal::under_insert_lock(me, |wal| wal.close()).is_err() {
                return Ok(self.gate_taken.elapsed() >= CLOSING_PATIENCE);
            }
            crash_point!("stop.wal_closed");
            let number = checkpoints.request();
            checkpoints.hurry(number);
            me.run.tell(Role::Checkpointer, Message::Look);
            self.closing = Some(Closing {
                number,
                progress: None,
                last_moved: Instant::now(),
            });
            return Ok(false);
        };
        let checkpointer = me.segment.slot(slot_of(Role::Checkpointer));
        let is_held_up =
            checkpointer.waiting().is_some() || checkpointer.tenancy() == Tenancy::Vacant;
        if !is_held_up || closing.progress != checkpoints.progress.get() {
            (closing.progress, closing.last_moved) = (checkpoints.progress.get(), Instant::now());
        }
        let cause = match checkpoints.outcome(closing.number) {
            Some(Ok(())) => return Ok(true),
            Some(Err(failure)) => Error::decode(&failure).to_string(),
            None if closing.last_moved.elapsed() >= CLOSING_PATIENCE => {
                "a backend holds it up".to_owned()
            }
            None => return Ok(false),
        };
        tracing::warn!("stopping without a checkpoint, so the next start will recover: {cause}");
        // What cannot be flushed has not been acknowledged.
        let _ = wal::flush(me, me.head().wal.tail());
        Ok(true)
    }

    fn finish(&mut self) -> Result<Ending> {
        let Member { run, link } = self.member;
        let (head, store_lock) = (run.head(), self.store_lock);
        fence(head);
        wait_while(|| ROLES.into_iter().any(|role| run.is_alive(slot_of(role))));
        self.keepers.iter_mut().for_each(Keeper::dismiss);
        let is_poisoned = head.run.is(RunFlag::Poisoned);
        match is_poisoned {
            true => tracing::info!("the run is poisoned; the next one recovers from the WAL"),
            false => tracing::info!("stopped"),
        }
        let ending = if is_poisoned && !self.is_ordered_to_stop()? {
            Ending::Poisoned
        } else {
            Ending::Stopped
        };
        // Retiring a run that has users makes a file, which would get in the way of `rm -r`.
        wait_while(|| {
            store_lock.has_lost_files(head)
                && !store_lock.is_removed()
                && self.has_users().unwrap_or(false)
        });
        store_lock.take_gate(Hold::Exclusive)?;
        store_lock.retire(&run.segment, link.id)?;
        if self.is_abandoned() {
            temporary::remove(&store_lock.dir)?;
        }
        Ok(ending)
    }
}
