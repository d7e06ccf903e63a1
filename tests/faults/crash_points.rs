//! Kills a real process at every crash point, under load, in every kind of process that passes it.
//!
//! Nothing here knows the points by name. They are found in the source, and each scene is first
//! played unarmed to see which of them it passes. A point that shows up only after a kill, as the
//! reaper's do, is then tried behind that same kill.

use std::collections::{BTreeSet, VecDeque};
use std::thread;

use millpond::Role;
use shmem_layout::crash::{Action, CLIENT, Point};

use crate::common::{crash_points_in, is_alive, scale, wait_until};
use crate::rig::{EVERYTHING, Job, Rig};

/// How often a scene is played for a point that it has passed before, and may not pass each time.
const PLAYS_MAX: usize = 12;

/// Successive explorers take these in turn.
const CONFIGURATIONS: [&str; 3] = ["", "io=buffered wal_io=buffered", "io_engine=threads"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scene {
    /// Changes, eviction, rings, streams, relations, checkpoints and snapshots, all at once.
    Load,
    /// The whole group is killed, and the next client recovers.
    Recovery,
    /// The group is stopped, and starts again.
    Restart,
    /// Clients race to create the store.
    Birth,
    /// A snapshot is restored into another directory.
    Restore,
    /// A new run's pool grows and shrinks under load.
    Resize,
    /// The commits end, and the group falls idle.
    Rest,
}

impl Scene {
    /// What comes first, before any point is armed.
    fn set(self, rig: &mut Rig) {
        match self {
            Scene::Load | Scene::Restore | Scene::Rest => {}
            Scene::Recovery => {
                rig.work(&[Job::Transfer, Job::Append, Job::Churn]);
                rig.crash();
            }
            Scene::Restart => {
                rig.work(&[Job::Transfer]);
                rig.close();
            }
            Scene::Birth => rig.start_over(),
            Scene::Resize => {
                rig.crash();
                rig.work(&[Job::Open, Job::Open]);
            }
        }
    }

    fn play(self, rig: &mut Rig) {
        match self {
            Scene::Load => return rig.work(EVERYTHING),
            Scene::Restore => return rig.work(&[Job::Restore]),
            Scene::Resize => return rig.work(&[Job::Resize, Job::Transfer]),
            Scene::Rest => return rig.work(&[Job::Rest]),
            Scene::Restart => rig.work(&[Job::Stop]),
            Scene::Recovery | Scene::Birth => {}
        }
        rig.work(&[Job::Open, Job::Open]);
    }
}

/// A crash point, and the kind of process that is to die there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    name: String,
    who: String,
}

impl Target {
    fn point(&self, rig: &Rig) -> &'static Point {
        rig.board.point(&self.name, &self.who)
    }
}

#[derive(Debug)]
struct Trial {
    scene: Scene,
    /// The points to arm, each with the passes that it had in one play. The last is on trial.
    kills: Vec<(Target, u64)>,
}

struct Explorer {
    rig: Rig,
    random: fastrand::Rng,
    targets: Vec<Target>,
    seen: BTreeSet<Target>,
    queue: VecDeque<Trial>,
    killed: BTreeSet<Target>,
}

impl Explorer {
    fn new(seed: u64) -> Explorer {
        let kinds = Role::ALL.iter().copied().map(|role| match role {
            Role::Backend => CLIENT.to_owned(),
            role => format!("mp-{role}"),
        });
        let mut targets = Vec::new();
        for name in names_in_the_source() {
            let target = |who| Target {
                name: name.clone(),
                who,
            };
            targets.extend(kinds.clone().map(target));
        }
        Explorer {
            rig: Rig::warm(CONFIGURATIONS[seed as usize % CONFIGURATIONS.len()]),
            random: fastrand::Rng::with_seed(seed),
            targets,
            seen: BTreeSet::new(),
            queue: VecDeque::new(),
            killed: BTreeSet::new(),
        }
    }

    /// Gives the points at which a process was killed.
    fn explore(mut self, scenes: &[Scene]) -> BTreeSet<Target> {
        for &scene in scenes {
            self.queue.push_back(Trial {
                scene,
                kills: Vec::new(),
            });
            while let Some(trial) = self.queue.pop_front() {
                // Shown only if the test fails, where the last line is the culprit.
                println!("{trial:?}");
                if !(0..PLAYS_MAX).any(|play| self.play(&trial, play)) {
                    // Another kill may bring it within reach again.
                    let missed = &trial.kills.last().unwrap().0;
                    self.seen.remove(missed);
                }
            }
        }
        self.rig.assert_unharmed();
        self.killed
    }

    /// Plays the trial's scene once. True if the point on trial fired.
    fn play(&mut self, trial: &Trial, play: usize) -> bool {
        let passes = |rig: &Rig, targets: &[Target]| -> Vec<u64> {
            targets.iter().map(|it| it.point(rig).passes()).collect()
        };
        trial.scene.set(&mut self.rig);
        let before = passes(&self.rig, &self.targets);
        for (target, passes) in &trial.kills {
            let latest = (passes / 2).checked_shr(2 * play as u32).unwrap_or(0);
            let nth = self.random.u64(0..=latest) as u32 + 1;
            target.point(&self.rig).arm(nth, Action::Kill);
        }
        trial.scene.play(&mut self.rig);
        self.settle(trial);
        let after = passes(&self.rig, &self.targets);
        self.rig.assert_holds();
        assert_eq!(self.rig.status().restarts, 0, "the run was restarted");

        for ((target, before), after) in self.targets.iter().zip(before).zip(after) {
            if after > before && self.seen.insert(target.clone()) {
                let mut kills = trial.kills.clone();
                kills.push((target.clone(), after - before));
                self.queue.push_back(Trial {
                    scene: trial.scene,
                    kills,
                });
            }
        }
        let Some((target, _)) = trial.kills.last() else {
            return true;
        };
        let has_fired = target.point(&self.rig).victim().is_some();
        if has_fired {
            self.killed.insert(target.clone());
        }
        has_fired
    }

    /// Waits until the dead are reaped, which the roles' points stay armed for.
    fn settle(&mut self, trial: &Trial) {
        let targets = || trial.kills.iter().map(|(target, _)| target);
        let of_clients = targets().filter(|target| target.who == CLIENT);
        of_clients.for_each(|target| target.point(&self.rig).disarm());
        self.rig.work(&[Job::Settle]);
        for point in targets().map(|target| target.point(&self.rig)) {
            point.disarm();
            wait_until("the victim is dead", || {
                !point.victim().is_some_and(is_alive)
            });
        }
    }
}

/// Those of replication need an archive, and have a test of their own.
fn names_in_the_source() -> BTreeSet<String> {
    &crash_points_in(&["src", "shmem-layout/src"]) - &crash_points_in(&["src/replica"])
}

/// `MILLPOND_CRASH_ROUNDS` repeats it, with other settings and the kills at other passes.
#[test]
fn a_kill_at_every_crash_point_harms_nobody_else() {
    // These pass many of the same points, but a death in recovery, say, is another matter than
    // one under load. So each row has an explorer of its own.
    let running = [Scene::Load, Scene::Resize, Scene::Rest];
    let changing_state = [
        Scene::Recovery,
        Scene::Restart,
        Scene::Birth,
        Scene::Restore,
    ];
    for round in 0..scale("MILLPOND_CRASH_ROUNDS", 1) {
        let killed = thread::scope(|scope| {
            let other = scope.spawn(|| Explorer::new(2 * round + 1).explore(&changing_state));
            let mut killed = Explorer::new(2 * round).explore(&running);
            killed.extend(other.join().unwrap());
            killed
        });
        let mut spared = names_in_the_source();
        assert!(!spared.is_empty());
        spared.retain(|name| killed.iter().all(|target| target.name != *name));
        assert!(spared.is_empty(), "no process was killed at {spared:?}");
    }
}
