//! Keeping a process in one role: part of the supervisor's work.

use std::time::{Duration, Instant};

use shmem_layout::{Head, Milestone, Tenancy};

use super::health::{self, FAILURES_TOLERATED};
use super::launch::{Launched, Log, Orders};
use super::link::Member;
use crate::run::{SlotHandle, slot_of};
use crate::{Error, Result, Role, wal};

/// The roles that the supervisor starts.
pub(super) const ROLES: [Role; 4] = [
    Role::Bgwriter,
    Role::Checkpointer,
    Role::Walwriter,
    Role::Prefetcher,
];
const BETWEEN_STARTS: Duration = Duration::from_millis(20);

/// Fails if the run is new, and one of its roles cannot come up.
pub(super) fn check_staffing(head: &Head) -> Result<()> {
    let failure = |role| health::failure(head, role, FAILURES_TOLERATED);
    match ROLES.into_iter().find_map(failure) {
        Some(failure) if !head.run.has_reached(Milestone::Staffed) => Err(failure),
        _ => Ok(()),
    }
}

/// Sees to it that commits become durable without a walwriter that lasts.
fn stand_in_for_walwriter(Member { run, .. }: &Member) -> Result<()> {
    let Some(mut me) = SlotHandle::in_slot(run, slot_of(Role::Walwriter))? else {
        return Ok(());
    };
    // We must get back to reaping.
    me.longest_wait = Some(BETWEEN_STARTS);
    wal::flush(&me, me.head().wal.tail())
}

#[derive(Debug)]
pub(super) struct Keeper {
    role: Role,
    log: Log,
    /// The role's process, if we started it.
    process: Option<Launched>,
    started: Option<Instant>,
    /// How many processes in a row have failed.
    deaths: u32,
}

impl Keeper {
    pub fn new(role: Role, log: Log) -> Self {
        Self {
            role,
            log,
            process: None,
            started: None,
            deaths: 0,
        }
    }

    /// Learns how the role's process has ended, and starts another when that is due.
    pub fn tend(&mut self, member: &Member) -> Result<()> {
        let head = member.run.head();
        if health::of(head, self.role).failures() == 0 {
            self.deaths = 0;
        }
        if let Some(mut ended) = self
            .process
            .take_if(|process| !matches!(process.child.try_wait(), Ok(None)))
        {
            let status = ended.child.wait().ok();
            if let Some(fault) = ended
                .fault(status)
                .or_else(|| health::check_lives(head, self.role))
            {
                self.count_death(head, &fault);
            }
        }
        if self.process.is_some()
            || !head.mailboxes[slot_of(self.role).index()].is_needed()
            || member.run.segment.slot(slot_of(self.role)).tenancy() != Tenancy::Vacant
        {
            return Ok(());
        }
        if self.role == Role::Checkpointer {
            self.stand_in_for_checkpointer(member)?;
        }
        if self.role == Role::Walwriter && self.is_backing_off() {
            stand_in_for_walwriter(member)?;
        }
        let pause = health::back_off(BETWEEN_STARTS, self.deaths);
        if self
            .started
            .is_none_or(|started| started.elapsed() >= pause)
        {
            self.started = Some(Instant::now());
            self.process = self
                .launch(member)
                .inspect_err(|error| self.count_death(head, error))
                .ok();
        }
        Ok(())
    }

    /// Whether the role keeps failing, and so is in no hurry.
    pub fn is_backing_off(&self) -> bool {
        self.deaths >= FAILURES_TOLERATED
    }

    fn launch(&self, Member { run, link }: &Member) -> Result<Launched> {
        health::of(run.head(), self.role).begin_life();
        let dir = &link.store_lock.dir;
        // Only under `serve` are we a host, with things of its own that a role would inherit.
        let sheds = self.log == Log::Inherited;
        Orders {
            segment: (link.shared.is_lost()).then(|| link.shared.path_for_children()),
            log: self.log,
            sheds,
            ..Orders::new(self.role, link.id, &link.store_lock)
        }
        .launch(dir)
    }

    fn count_death(&mut self, head: &Head, fault: &Error) {
        self.deaths += 1;
        health::of(head, self.role).fail(&fault.encode());
        let pause = health::back_off(BETWEEN_STARTS, self.deaths);
        tracing::warn!("{fault}; trying again in {pause:?}");
    }

    /// Sees to it that nobody waits without end for a checkpointer that does not last.
    fn stand_in_for_checkpointer(&self, Member { run, .. }: &Member) -> Result<()> {
        let (head, checkpoints) = (run.head(), &run.head().checkpoints);
        // A checkpoint that is spread out starts over with each life, and might never end.
        if health::of(head, self.role).fruitless_lives() >= FAILURES_TOLERATED
            && let Some(number) = checkpoints.under_way()
        {
            checkpoints.hurry(number + 1);
        }
        if self.is_backing_off()
            && checkpoints.is_owed()
            && let Some(_slot) = SlotHandle::in_slot(run, slot_of(self.role))?
        {
            checkpoints.end(
                checkpoints.begin(),
                Some(&health::of(head, self.role).cause()),
            );
        }
        Ok(())
    }

    /// Ends the role's process, which has let go of its slot or has overstayed.
    pub fn dismiss(&mut self) {
        if let Some(Launched { mut child, .. }) = self.process.take() {
            // As our child it cannot be a stranger.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
