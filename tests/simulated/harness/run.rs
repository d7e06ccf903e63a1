//! A store taken through a list of steps, and through the restarts and errors among them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use millpond::__private::lab::{Fault, Operation, SimDisk, Solo};
use millpond::{Backend, Error, ErrorKind, Outcome, Result, Store};

use super::ledger::{Ledger, assert_no_orphans, assert_sound, finish_installs};
use super::model::Model;
use super::perform::Performer;
use super::racers::{Committed, Racers};
use super::steps::{Restart, Setup, Step};
use super::{Case, Trouble};
use crate::common::kill_group;

pub struct Run {
    setup: Setup,
    place: Place,
    ledger: Ledger,
    committed: Committed,
    cut_odds: u32,
    trouble: Option<Arc<Trouble>>,
    report: Report,
}

enum Place {
    Simulated(SimDisk),
    Group(PathBuf),
}

#[derive(Default)]
pub struct Report {
    pub cuts: u64,
    /// Of all the run's disks, in order.
    pub operations: Vec<Operation>,
}

/// The store between two restarts. The fields are in the order in which they must go.
struct Session {
    racers: Racers,
    backend: Backend,
    store: Store,
    solo: Option<Arc<Solo>>,
}

impl Run {
    pub fn new(setup: &Setup) -> Self {
        Self {
            setup: setup.clone(),
            place: Place::Simulated(setup.disk()),
            ledger: Ledger::new(setup.options(), setup.seed),
            committed: Committed::default(),
            cut_odds: 0,
            trouble: None,
            report: Report::default(),
        }
    }

    pub fn on_disk(self, disk: SimDisk) -> Self {
        Self {
            place: Place::Simulated(disk),
            ..self
        }
    }

    /// With real files and role processes. A power cut is then only a kill.
    pub fn on_group(self, dir: &Path) -> Self {
        Self {
            place: Place::Group(dir.to_owned()),
            ..self
        }
    }

    /// Checks a power cut before one in `cut_odds` of the operations that change the disk.
    pub fn cutting(self, cut_odds: u32) -> Self {
        Self { cut_odds, ..self }
    }

    pub fn racing(mut self) -> Self {
        self.ledger.racing = true;
        self
    }

    pub fn troubled(self, trouble: Arc<Trouble>) -> Self {
        Self {
            trouble: Some(trouble),
            ..self
        }
    }

    pub fn take(mut self, steps: &[Step]) -> Report {
        let mut session = self.open();
        for (index, step) in steps.iter().enumerate() {
            let _case = Case(format!("step {index}, {step:?}"));
            session = match step {
                Step::Restart(how) => self.restart(session, *how),
                _ => self.step(session, step),
            };
        }
        // A fault is for the steps, not for the checks that follow them.
        self.trouble = None;
        self.prepare_disk();
        session.racers = Racers::default();
        match Model::of(&session.store, &self.ledger.probes) {
            Ok(found) => assert_eq!(self.ledger.latest().differences(&found), [""; 0]),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Poisoned, "{error}"),
        }
        let last = self.restart(session, Restart::PowerCut);
        drop(last.racers);
        assert_sound(&last.store, "at the end");
        Report {
            cuts: self.ledger.cuts,
            ..self.report
        }
    }

    fn step(&mut self, session: Session, step: &Step) -> Session {
        let mut performer = Performer {
            store: &session.store,
            backend: &session.backend,
            solo: session.solo.as_deref(),
            ledger: &mut self.ledger,
            committed: &self.committed,
            refuses_fallocate: self.setup.refuses_fallocate,
        };
        let Err(error) = performer.perform(step) else {
            return session;
        };
        let lost_a_race = self.ledger.racing && error.is_retryable();
        if lost_a_race || error.kind() == ErrorKind::SnapshotTooOld {
            return session;
        }
        self.excuse(&error);
        match self.carry_on(&session, &error) {
            Ok(()) => session,
            Err(error) => {
                assert_eq!(
                    error.kind(),
                    ErrorKind::Poisoned,
                    "the disk works again, yet: {error}"
                );
                // A kill is the harder case: the cache still shows what a failed sync lost.
                self.restart(session, Restart::Kill)
            }
        }
    }

    /// After an error the store either works, with nothing half done, or says that it is poisoned.
    fn carry_on(&mut self, session: &Session, error: &Error) -> Result<()> {
        let found = Model::of(&session.store, &self.ledger.probes)?;
        session.store.checkpoint()?;
        if error.outcome() == Outcome::NotApplied {
            assert_eq!(
                self.ledger.latest().differences(&found),
                [""; 0],
                "after: {error}"
            );
        }
        self.ledger.settle(found, &format!("after: {error}"));
        Ok(())
    }

    /// Panics unless the error is the right one for a fault that has struck.
    fn excuse(&self, error: &Error) {
        let kind = match self.trouble.as_ref().and_then(|trouble| trouble.explain()) {
            Some(Fault::NoSpace) => ErrorKind::DiskFull,
            Some(Fault::Io | Fault::Torn(_)) => ErrorKind::Io,
            Some(Fault::Short(_) | Fault::Lost) | None => {
                panic!("unexpected {:?}: {error}", error.kind())
            }
        };
        // A version that could not be written fails its view.
        assert!(
            [kind, ErrorKind::Poisoned, ErrorKind::ViewTooOld].contains(&error.kind()),
            "not {kind:?}: {error:?}"
        );
        assert_ne!(error.outcome(), Outcome::Damaged, "{error}");
    }

    fn restart(&mut self, session: Session, how: Restart) -> Session {
        let Session {
            racers,
            backend,
            store,
            solo,
        } = session;
        drop((racers, backend));
        if let Err(error) = self.ledger.end_views(0) {
            self.excuse(&error);
        }
        let closed = match (&self.place, how) {
            (Place::Simulated(_), Restart::Clean) => {
                drop(store);
                Some(solo.and_then(Arc::into_inner).unwrap().close())
            }
            (Place::Group(dir), Restart::Clean) => {
                Some(millpond::stop(dir)).inspect(|_| drop(store))
            }
            (Place::Group(dir), _) => {
                kill_group(dir);
                drop(store);
                None
            }
            (Place::Simulated(_), _) => {
                drop((store, solo));
                None
            }
        };
        match closed {
            Some(Ok(())) => self.ledger.acknowledge(),
            Some(Err(error)) => self.excuse(&error),
            None => {}
        }
        self.replace_disk(how != Restart::Kill);
        self.open()
    }

    fn replace_disk(&mut self, power_cut: bool) {
        self.ledger.check_moments();
        if let Place::Simulated(disk) = &mut self.place {
            self.report.operations.extend(disk.take_log());
            let (moment, seed) = (disk.moment(), self.ledger.rng.u64(..));
            *disk = if power_cut {
                moment.power_cut(seed)
            } else {
                moment.kill(seed)
            };
        }
    }

    fn open(&mut self) -> Session {
        loop {
            if let Place::Simulated(disk) = &self.place {
                disk.start_log();
            }
            self.prepare_disk();
            match self.try_open() {
                Ok(session) => return session,
                Err(error) => {
                    self.excuse(&error);
                    // Once is bad luck. With the disk mended, it must open.
                    self.trouble = None;
                    self.replace_disk(false);
                }
            }
        }
    }

    fn try_open(&mut self) -> Result<Session> {
        let (store, solo) = match &self.place {
            Place::Simulated(disk) => {
                let solo = Solo::simulated(disk, &self.ledger.options)?;
                finish_installs(&solo)?;
                assert_no_orphans(disk, solo.store(), "after a restart");
                (solo.store().clone(), Some(Arc::new(solo)))
            }
            Place::Group(dir) => (self.ledger.options.open(dir)?, None),
        };
        let found = Model::of(&store, &self.ledger.probes)?;
        self.ledger.settle(found, "after a restart");
        let racers = match self.ledger.racing {
            true => Racers::start(&store, solo.as_ref(), &self.committed),
            false => Racers::default(),
        };
        Ok(Session {
            racers,
            backend: store.backend()?,
            store,
            solo,
        })
    }

    fn prepare_disk(&mut self) {
        let Place::Simulated(disk) = &self.place else {
            return;
        };
        self.ledger.disk = Some(disk.clone());
        disk.keep_moments(self.cut_odds);
        let (trouble, racing) = (self.trouble.clone(), self.ledger.racing);
        disk.set_faults(move |operation| {
            // A disk that takes no time leaves other threads no room to get between two operations.
            if racing && fastrand::u8(..8) == 0 {
                thread::sleep(Duration::from_micros(50));
            }
            trouble.as_ref()?.strike(operation)
        });
    }
}
