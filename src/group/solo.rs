//! A run that is private to one process. It has no role processes: whoever needs a role's work
//! does it. Restores, tests and simulations use this.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use shmem_layout::{Milestone, RunFlag};

use super::look::take_vacant;
use super::self_help::SelfHelp;
use super::shared_run::claim;
use super::sizing::Sizing;
use super::start::{Opening, initialize, load_control};
use super::store_lock::StoreLock;
use crate::files::lock;
use crate::io::{Disk, RealDisk};
use crate::pool::PoolHandle;
use crate::roles::reap::reap_briefly;
use crate::roles::{Actor, Round, actor_for};
use crate::run::{Run, SlotHandle, slot_of};
use crate::settings::{EngineChoice, Key, Settings, Values};
use crate::sys::{Locks, shm};
use crate::{Result, Role, wal};

/// A private run. Dropping it is a crash.
pub(crate) struct SoloRun {
    pub run: Arc<Run>,
    actors: Mutex<HashMap<Role, Box<dyn Actor>>>,
    /// The gate and the claim, which keep everyone else out of a real directory.
    store_lock: Option<(StoreLock, Locks)>,
}

impl SoloRun {
    pub fn open(path: &Path, opening: &Opening) -> Result<Self> {
        let settings = Settings::resolve(path.is_dir().then_some(path), &opening.overrides)?;
        let store_lock = StoreLock::open(path, settings.access(), opening.create)?;
        take_vacant(&store_lock)?;
        let claim = claim(&store_lock, opening)?;
        let mut solo = Self::start(
            Arc::new(RealDisk::new(Arc::clone(&store_lock.dir))),
            &settings,
            opening,
        )?;
        solo.store_lock = Some((store_lock, claim));
        Ok(solo)
    }

    /// The caller keeps everyone else away from `disk`.
    pub fn open_on(disk: Arc<dyn Disk>, opening: &Opening) -> Result<Self> {
        Self::start(disk, &Settings::resolve(None, &opening.overrides)?, opening)
    }

    fn start(disk: Arc<dyn Disk>, settings: &Settings, opening: &Opening) -> Result<Self> {
        // Whoever does a role's work here is waiting for it, and a simulation must be repeatable.
        let mut settings = settings.clone();
        settings.put(Key::CheckpointSpread, 0);
        settings.put(Key::IoEngine, EngineChoice::Sync as u64);
        let settings = &settings;
        let control = load_control(&*disk, settings, opening)?;
        let sizing = Sizing::private(settings)?;
        let segment = shm::private(sizing.plan)?;
        initialize(&segment, &sizing, settings, opening, &control);
        let run = Run::new(segment, disk, Arc::new(SelfHelp::default()));
        if let Some(me) = SlotHandle::in_slot(&run, slot_of(Role::Supervisor))? {
            control.recover(&me, &opening.recovery)?;
        }
        run.head().run.reach(Milestone::Lasting);
        run.head().run.reach(Milestone::Ready);
        Ok(Self {
            run,
            actors: Mutex::default(),
            store_lock: None,
        })
    }

    /// Does one round of a role's work, and says whether there was any.
    pub fn step(&self, role: Role) -> Result<bool> {
        self.run.check()?;
        let Some(mut me) = (role != Role::Backend)
            .then(|| SlotHandle::in_slot(&self.run, slot_of(role)))
            .transpose()?
            .flatten()
        else {
            return Ok(false);
        };
        if role == Role::Supervisor {
            let reaped = self.run.head().counters.reaped.get();
            return reap_briefly(&mut me).map(|()| self.run.head().counters.reaped.get() > reaped);
        }
        let mut actor = lock(&self.actors)
            .remove(&role)
            .unwrap_or_else(|| actor_for(&me, role));
        let round = actor.round(&PoolHandle::new(me));
        lock(&self.actors).insert(role, actor);
        Ok(round? == Round::Worked)
    }

    /// Stops cleanly.
    pub fn close(self) -> Result<()> {
        let me = SlotHandle::utility(&self.run)?;
        wal::under_insert_lock(&me, |wal| wal.close())?;
        crate::checkpoint::checkpoint_now(&me)
    }
}

impl Drop for SoloRun {
    fn drop(&mut self) {
        self.run.head().run.raise(RunFlag::Stopped);
    }
}

impl std::fmt::Debug for SoloRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SoloRun")
            .field("run", &self.run)
            .field("store_lock", &self.store_lock)
            .finish_non_exhaustive()
    }
}
