//! Runs a model under every schedule, and with a kill at each step.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use shmem_layout_loom::sync::machine;

use super::{Flaw, Process, World};

/// When the victim and its first reaper die, in one round of executions.
#[derive(Clone, Default)]
pub struct Fate {
    victim_writes: usize,
    reaper_writes: Option<usize>,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    executions: AtomicUsize,
    victims: AtomicUsize,
    reapers: AtomicUsize,
}

fn count(counter: &AtomicUsize) {
    counter.fetch_add(1, Relaxed);
}

impl Fate {
    /// Runs `work` until it is killed, and says whether it was.
    pub fn kills(&self, work: impl FnOnce()) -> bool {
        machine::kill_after(self.victim_writes, work)
            .ok_or_else(|| count(&self.tally.victims))
            .is_err()
    }

    /// Runs `work` until it is killed, if the scenario kills reapers, and says whether it was.
    pub fn kills_reaper(&self, work: impl FnOnce()) -> bool {
        let writes = self.reaper_writes.unwrap_or(usize::MAX);
        machine::kill_after(writes, work)
            .ok_or_else(|| count(&self.tally.reapers))
            .is_err()
    }
}

impl Process<'_> {
    /// Does `work`, is killed at some step of it, and is reaped. Says whether it was killed.
    ///
    /// The reapers run on the victim's thread. That loses nothing, since a reaper starts only
    /// once the kernel has seen its predecessor end.
    pub fn doomed(self, work: impl FnOnce(Self)) -> bool {
        let is_killed = self.world.fate.kills(|| work(self));
        if is_killed && self.world.fate.kills_reaper(|| self.reap()) {
            self.reap();
        }
        is_killed
    }
}

/// A model's setting, and how hard to search it.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub frames: usize,
    pub slots: &'static [usize],
    pub flaw: Option<Flaw>,
    /// Runs alone, before the processes.
    pub given: fn(&World),
    /// The most times that a thread is switched out when it could have gone on.
    /// `LOOM_MAX_PREEMPTIONS` overrides it.
    pub preemptions: usize,
    pub kills_reaper: bool,
}

impl Scenario {
    pub const DEFAULT: Scenario = Scenario {
        frames: 1,
        slots: &[0, 1],
        flaw: None,
        given: |_| (),
        preemptions: 2,
        kills_reaper: false,
    };

    /// Checks the processes, and audits the world that they leave.
    pub fn check(self, processes: &'static [fn(&World)]) {
        self.check_with(|world| world, processes, World::audit);
    }

    /// [`Self::check`], for processes that share more than a world.
    pub fn check_with<S: 'static>(
        self,
        extend: fn(World) -> S,
        processes: &'static [fn(&S)],
        audit: fn(&S),
    ) {
        let (mut executions, mut kills) = (0, 0);
        let mut fate = Fate {
            reaper_writes: self.kills_reaper.then_some(0),
            ..Fate::default()
        };
        loop {
            let round = fate.clone();
            self.builder().check(move || {
                count(&round.tally.executions);
                let shared = Rc::new(extend(self.start(round.clone())));
                machine::run(&shared, processes);
                audit(&shared);
            });
            // Each kill moves one step on, until no schedule lasts long enough to meet it.
            let tally = std::mem::take(&mut fate.tally);
            executions += tally.executions.load(Relaxed);
            if tally.reapers.load(Relaxed) > 0 {
                fate.reaper_writes = fate.reaper_writes.map(|writes| writes + 1);
            } else if tally.victims.load(Relaxed) > 0 {
                fate.reaper_writes = fate.reaper_writes.and(Some(0));
                fate.victim_writes += 1;
            } else {
                return println!("{executions} executions, {kills} placings of the kills");
            }
            kills += 1;
        }
    }

    fn start(self, fate: Fate) -> World {
        machine::boot();
        let world = World::new(self.frames, self.slots, self.flaw, fate);
        (self.given)(&world);
        if let Some(Flaw::Weakened(file, weakness)) = self.flaw {
            machine::weaken(file, weakness);
        }
        world
    }

    fn builder(self) -> loom::model::Builder {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(self.preemptions);
        builder.max_branches = 20_000;
        // A search that either of these cuts short would pass.
        (builder.max_duration, builder.max_permutations) = (None, None);
        builder
    }
}

/// Declares a model's test, and one for each broken twin with the complaint that catches it.
macro_rules! model {
    ($name:ident; $($twin:ident: $flaw:expr => $complaint:literal;)+) => {
        mod $name {
            use super::*;

            #[test]
            fn holds() {
                $name(None);
            }

            $(
                #[test]
                #[should_panic(expected = $complaint)]
                fn $twin() {
                    $name(Some($flaw));
                }
            )+
        }
    };
}
pub(crate) use model;
