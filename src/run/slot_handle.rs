//! The holder of a slot: a backend, a role, or a call on a `Store`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use shmem_layout::{Head, Horizon, IoCounters, RelationKey, Segment, Slot, SlotId, Tenancy};

use super::{FIXED_SLOTS, Run, SlotLock, UTILITY_SLOTS, role_of};
use crate::files::Files;
use crate::settings::{Key, Values};
use crate::sys::interrupt;
use crate::sys::shm::no_memory;
use crate::{Context, Error, ErrorKind, Result};

/// How long a full house waits for the slots of the dead to come back.
const REAPING_GRACE: Duration = Duration::from_secs(5);

/// A slot, for as long as this lives.
#[derive(Debug)]
pub(crate) struct SlotHandle {
    pub run: Arc<Run>,
    /// The run's, one pointer nearer.
    pub segment: Segment,
    pub id: SlotId,
    /// What holds the slot's lock, and so shows that we are alive.
    pub slot_lock: Box<dyn SlotLock>,
    /// A bound on every wait. The reaper has one, since it must get back to reaping.
    pub longest_wait: Option<Duration>,
    /// The entries that its operation on the catalog has locked.
    pub locked_relations: Mutex<Vec<RelationKey>>,
}

/// Marks a slot as changing files, which holds back the start of a new run.
#[derive(Debug)]
pub(crate) struct Writing<'m>(&'m SlotHandle);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.end_writing();
    }
}

/// Says what has the slots, since builders take them as backends do.
fn no_free_slot(run: &Run) -> Error {
    let limit = run.head().get(Key::MaxBackends);
    let is_building = |(_, slot): &(SlotId, &Slot)| slot.intent().is_some();
    let message = match run.segment.used_slots().filter(is_building).count() {
        0 => format!("all {limit} backend slots are in use; drop a backend, or raise max_backends"),
        builders => format!(
            "all slots are in use, {builders} of them by open builders, copies or long changes; publish or drop \
             a Builder, or raise max_backends from {limit}"
        ),
    };
    Error::new(ErrorKind::NoFreeSlot, message)
}

impl SlotHandle {
    /// Takes the slot, if its lock is free and it is clean.
    fn try_take(run: &Run, slot_lock: &dyn SlotLock, id: SlotId) -> Result<bool> {
        (run.segment.provide_slot(id)).map_err(|cause| no_memory("take a slot", cause))?;
        if run.segment.slot(id).tenancy() != Tenancy::Vacant {
            return Ok(false);
        }
        if !slot_lock.try_lock(id)? {
            return Ok(false);
        }
        shmem_layout::crash_point!("slot.byte_locked");
        let taken = run.segment.try_take_slot(id);
        if !taken {
            slot_lock.unlock(id);
        }
        Ok(taken)
    }

    /// The holder of a slot that the caller has taken, and whose lock `slot_lock` holds.
    pub fn holding(run: &Arc<Run>, id: SlotId, slot_lock: Box<dyn SlotLock>) -> Self {
        run.segment.slot(id).set_pid(Some(std::process::id()));
        Self {
            run: Arc::clone(run),
            segment: run.segment.clone(),
            id,
            slot_lock,
            longest_wait: None,
            locked_relations: Mutex::default(),
        }
    }

    /// Takes this very slot, if it is free.
    pub fn in_slot(run: &Arc<Run>, id: SlotId) -> Result<Option<Self>> {
        let slot_lock = run.slot_lock()?;
        Ok(Self::try_take(run, &*slot_lock, id)?.then(|| Self::holding(run, id, slot_lock)))
    }

    /// Takes a backend's slot.
    pub fn backend(run: &Arc<Run>) -> Result<Self> {
        Self::in_any_slot(run, FIXED_SLOTS, Duration::ZERO)
    }

    /// Takes a slot for one call on a `Store`. Others like it end soon, so it waits for them.
    pub fn utility(run: &Arc<Run>) -> Result<Self> {
        Self::in_any_slot(run, UTILITY_SLOTS.start, run.head().duration(Key::PoolWait))
    }

    fn in_any_slot(run: &Arc<Run>, first: usize, patience: Duration) -> Result<Self> {
        run.check()?;
        let slot_lock = run.slot_lock()?;
        let slots = || (first..run.segment.geometry().slots).map(SlotId::new);
        let started = Instant::now();
        let mut full_house = 0;
        loop {
            for id in slots() {
                if Self::try_take(run, &*slot_lock, id)? {
                    return Ok(Self::holding(run, id, slot_lock));
                }
            }
            // The reaper holds a dead slot's lock for a moment, so one look is not proof.
            let all_live =
                slots().all(|id| run.segment.slot(id).pid().is_some() && run.is_alive(id));
            full_house = if all_live { full_house + 1 } else { 0 };
            if started.elapsed()
                >= if full_house >= 3 {
                    patience
                } else {
                    patience + REAPING_GRACE
                }
            {
                return Err(no_free_slot(run));
            }
            run.look_for_dead();
            interrupt::pause(Duration::from_millis(1))?;
            run.check()?;
        }
    }

    #[inline]
    pub fn head(&self) -> &Head {
        self.segment.head()
    }

    #[inline]
    pub fn slot(&self) -> &Slot {
        self.segment.slot(self.id)
    }

    #[inline]
    pub fn files(&self) -> &Files {
        &self.run.files
    }

    /// The disk's clock.
    pub fn now_ns(&self) -> u64 {
        self.files().disk.now_ns()
    }

    pub fn counters(&self, context: Context) -> &IoCounters {
        &self.head().counters.io[role_of(self.id) as usize][context as usize]
    }

    /// Announces a change to files, unless the run has ended. Whoever ends a run sets its flag
    /// and then looks for writers, so one of the two sees the other.
    pub fn begin_writing(&self) -> Result<()> {
        if self.run.generation.is_forked() {
            return Err(self.run.refusal());
        }
        self.slot().begin_writing();
        if self.head().run.has_ended() {
            self.end_writing();
            return Err(self.run.refusal());
        }
        Ok(())
    }

    pub fn end_writing(&self) {
        self.slot().end_writing();
    }

    /// [`Self::begin_writing`], until the result is dropped.
    pub fn writing(&self) -> Result<Writing<'_>> {
        self.begin_writing().map(|()| Writing(self))
    }
}

impl Drop for SlotHandle {
    fn drop(&mut self) {
        if self.run.generation.is_forked() {
            return;
        }
        let slot = self.slot();
        // A panic may have come from the middle of any protocol, so treat it as a death.
        let unfinished = slot.intent().is_some()
            || slot.horizon.get() != Horizon::NOW
            || slot.is_writing()
            || std::thread::panicking();
        if unfinished {
            slot.abandon();
            self.slot_lock.unlock(self.id);
            self.run
                .tell(crate::Role::Supervisor, shmem_layout::Message::CheckForDead);
        } else {
            slot.vacate();
        }
    }
}
