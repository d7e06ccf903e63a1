//! Looking at a group without joining it.

use std::path::Path;

use shmem_layout::{Head, Milestone, Segment, SlotId, Tenancy, Waiting};

use super::health;
use super::holdings::{LockStatus, ViewStatus};
use super::lock_file::Record;
use super::replication::{FollowerStatus, HoldStatus};
use super::run_id::{GATE_ALONE, RunId};
use super::store_lock::StoreLock;
use crate::run::{holders, role_of, slot_of};
use crate::sys::shm::SharedSegment;
use crate::{Error, Progress, Result, Role};

/// Whether a store's group is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It can be joined.
    Running,
    /// It is starting: replaying the WAL, which opening the store waits for, or launching its roles.
    Recovering,
    /// No process is using the store.
    Stopped,
}

impl State {
    /// The name that the command line uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Recovering => "recovering",
            Self::Stopped => "stopped",
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// What [`status`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Whether the group is there.
    pub state: State,
    /// The live holder of each slot. A process has one slot for each of its backends.
    pub processes: Vec<Process>,
    /// How many dead slots this run has reaped.
    pub reaped: u64,
    /// How many runs of this store have been poisoned and given up.
    pub restarts: u64,
    /// How far recovery is, in bytes of WAL.
    pub recovery: Option<Progress>,
    /// The name of the group's shared memory, under `/dev/shm`.
    pub segment: Option<String>,
    /// How much memory it has now.
    pub segment_bytes: u64,
    /// Who keeps the WAL from being recycled.
    pub blocker: Option<Blocker>,
    /// The roles that are failing.
    pub failures: Vec<Failure>,
    /// The open views, oldest first.
    pub views: Vec<ViewStatus>,
    /// The locks on users' keys, and the requests that wait, by key.
    pub locks: Vec<LockStatus>,
    /// The named holds on the log, by name. A stopped store has them too.
    pub holds: Vec<HoldStatus>,
    /// What the store follows, if it is a follower.
    pub follower: Option<FollowerStatus>,
}

/// A role whose process, or whose work, has failed and has not succeeded since.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Which role.
    pub role: Role,
    /// How many times in a row.
    pub count: u32,
    /// Why, the last time.
    pub cause: Error,
}

/// The holder of a slot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Process {
    /// What it does.
    pub role: Role,
    /// Its process id, in its own namespace.
    pub pid: u32,
    /// Its slot.
    pub slot: usize,
    /// What it is waiting for.
    pub waiting: Option<Wait>,
}

/// A wait of one slot for others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// What is waited for, in words.
    pub what: &'static str,
    /// The slots that have it.
    pub holders: Vec<usize>,
}

/// A slot that holds back a checkpoint, or the recycling of the WAL.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Blocker {
    /// What it holds, in words.
    pub what: &'static str,
    /// Its slot.
    pub slot: usize,
    /// Its process id.
    pub pid: u32,
}

/// Looks at the group of the store in `dir`. It never starts one, and takes no slot.
///
/// # Errors
/// If `dir` is not a store, or its group's shared memory is lost or of another version.
pub fn status(dir: impl AsRef<Path>) -> Result<Status> {
    let mut status = Status {
        state: State::Stopped,
        processes: Vec::new(),
        reaped: 0,
        restarts: 0,
        recovery: None,
        segment: None,
        segment_bytes: 0,
        blocker: None,
        failures: Vec::new(),
        views: Vec::new(),
        locks: Vec::new(),
        holds: Vec::new(),
        follower: None,
    };
    let store_lock = StoreLock::peek(dir.as_ref())?;
    status.restarts = Record::read(&store_lock.dir).restarts;
    let found = find_run(&store_lock)?;
    let head = found.as_ref().ok().map(|(_, shared)| shared.segment.head());
    let durable = head
        .filter(|head| head.run.has_reached(Milestone::Ready))
        .map(|head| head.wal.flushed());
    status.holds = HoldStatus::of_all(&store_lock.disk, durable);
    status.follower = FollowerStatus::of(&store_lock.disk);
    let (run, shared) = match found {
        Ok(found) => found,
        Err(state) => return Ok(Status { state, ..status }),
    };
    let (segment, head) = (&shared.segment, shared.segment.head());
    for (id, slot) in segment.used_slots() {
        let pid = slot.pid().unwrap_or(0);
        if slot.tenancy() == Tenancy::Taken && pid != 0 && store_lock.is_held(run.slot(id))? {
            let waiting = slot.waiting().map(|(waiting, _)| Wait {
                what: describe(waiting),
                holders: holders(segment, waiting)
                    .into_iter()
                    .map(SlotId::index)
                    .collect(),
            });
            status.processes.push(Process {
                role: role_of(id),
                pid,
                slot: id.index(),
                waiting,
            });
        }
    }
    Ok(Status {
        state: if is_starting(head) {
            State::Recovering
        } else {
            State::Running
        },
        reaped: head.counters.reaped.get(),
        recovery: head
            .run
            .recovery
            .get()
            .map(|(done, total)| Progress { done, total }),
        segment: Some(store_lock.segment_name(run)?),
        segment_bytes: shared.bytes(),
        blocker: find_blocker(segment),
        failures: find_failures(head),
        views: ViewStatus::of_all(segment),
        locks: LockStatus::of_all(segment),
        restarts: head.run.restarts(),
        ..status
    })
}

/// The current run and its segment, or else the state of a store that has none to show.
fn find_run(store_lock: &StoreLock) -> Result<std::result::Result<(RunId, SharedSegment), State>> {
    let mut looks = 0;
    loop {
        let runs = store_lock.current_runs()?;
        for &run in &runs {
            if let Some(shared) = store_lock.attach(run)? {
                return Ok(Ok((run, shared)));
            }
        }
        match runs.first() {
            None => return Ok(Err(State::Stopped)),
            // A starter holds the gate while it makes the segment.
            Some(_) if store_lock.current_runs()? == runs && store_lock.is_held(GATE_ALONE)? => {
                return Ok(Err(State::Recovering));
            }
            // A run may have begun or ended between two of these steps.
            Some(&run) if looks == 3 => return Err(store_lock.segment_lost(run)?),
            Some(_) => looks += 1,
        }
    }
}

/// Until its roles have all come up once, so that a running group's first listing is complete.
fn is_starting(head: &Head) -> bool {
    !head.run.has_reached(Milestone::Ready)
        || !(head.run.has_reached(Milestone::Staffed) || head.run.has_ended())
}

fn find_failures(head: &Head) -> Vec<Failure> {
    let roles = Role::ALL
        .iter()
        .copied()
        .filter(|&role| role != Role::Backend);
    let describe = |role| {
        let count = health::of(head, role).failures();
        health::failure(head, role, 1).map(|cause| Failure { role, count, cause })
    };
    roles.filter_map(describe).collect()
}

fn describe(waiting: Waiting) -> &'static str {
    match waiting {
        Waiting::Page(..) => "a page lock",
        Waiting::Readers(_) => "a read guard",
        Waiting::Write(_) => "a page write",
        Waiting::Partition(_) => "a page table partition",
        Waiting::Relation(_) => "a relation lock",
        Waiting::Record(_) => "a commit",
        Waiting::WalInsert => "the WAL insert lock",
        Waiting::WalFlush => "a WAL flush",
        Waiting::Catalog => "the catalog lock",
        Waiting::Gate => "a long change that runs alone",
        Waiting::Checkpoint => "a checkpoint",
        Waiting::FreeFrame => "a free frame",
        Waiting::Admission(_) => "a long change's commit",
        Waiting::OldVersions => "the index of old versions",
        Waiting::LockTable => "the table of locks",
        Waiting::Lock(_) => "a user's lock",
        Waiting::Resize => "a resize of the pool",
    }
}

/// The slot at the end of the checkpointer's chain of waits, or else a snapshot that is behind.
fn find_blocker(segment: &Segment) -> Option<Blocker> {
    let waits_for = |id: SlotId| {
        let (waiting, _) = segment.slot(id).waiting()?;
        Some((describe(waiting), *holders(segment, waiting).first()?))
    };
    let chain = std::iter::successors(waits_for(slot_of(Role::Checkpointer)), |&(_, holder)| {
        waits_for(holder)
    });
    let redo = segment.head().checkpoints.durable_redo();
    let (what, id) = chain.take(8).last().or_else(|| {
        let (id, _) = segment
            .used_slots()
            .find(|(_, slot)| slot.wal_hold.start().is_some_and(|start| start < redo))?;
        Some(("a snapshot", id))
    })?;
    Some(Blocker {
        what,
        slot: id.index(),
        pid: segment.slot(id).pid().unwrap_or(0),
    })
}
