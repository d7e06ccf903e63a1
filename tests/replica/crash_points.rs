//! Kills `replicate`, `follow` and `promote` at each of their crash points, which are found in the source.

use std::os::unix::process::ExitStatusExt;

use millpond::Store;
use shmem_layout::crash::{self, Action, Board, CLIENT};

use crate::common::pond::{numbered, put};
use crate::common::program::{MILLPOND, Run};
use crate::common::{Scratch, crash_points_in};
use crate::support::{Contents, contents, options, take_contents};

struct Trial {
    primary: Store,
    /// Every state that the primary has had.
    history: Vec<Contents>,
    scratch: Scratch,
}

impl Trial {
    fn new() -> Trial {
        let scratch = Scratch::under("/dev/shm");
        Trial {
            primary: options().open(scratch.store()).unwrap(),
            history: vec![Contents::new()],
            scratch,
        }
    }

    fn open(&self, name: &str) -> Store {
        Store::open(self.scratch.path().join(name)).unwrap()
    }

    /// A bulk build, a short change, and a long one that replaces the last round's relation.
    fn work(&mut self, round: u64) {
        let (store, history) = (&self.primary, &mut self.history);
        let mut note = || history.push(contents(store));
        let mut builder = store.build("new").unwrap();
        (0..3).for_each(|block| builder.write(block, b"built").unwrap());
        let new = builder.publish().unwrap();
        note();
        put(&store.backend().unwrap(), new.block(1), round).unwrap();
        note();
        let long = store.long_change(&[]).unwrap();
        if let Ok(old) = long.relation("current") {
            long.drop_relation(&old).unwrap();
        }
        long.rename(&new, "current").unwrap();
        put(&long, new.block(2), round).unwrap();
        long.commit().unwrap();
        note();
    }

    fn run(&self, words: &str) -> Run {
        let url = format!("file://{}/vault", self.scratch.path().display());
        self.scratch.run(MILLPOND, &words.replace("URL", &url))
    }

    /// Runs a command under the board. It succeeds unless it is killed.
    fn is_killed(&self, words: &str) -> bool {
        let board = self.scratch.path().join("board");
        let output = self.run(words).env(crash::VARIABLE, board).output();
        let is_killed = output.status.signal() == Some(libc::SIGKILL);
        assert!(is_killed || output.status.success(), "{words}: {output:?}");
        is_killed
    }

    fn restored(&self) -> Contents {
        assert_eq!(self.run("archive check URL").json()["ok"], true);
        self.run("restore URL copy").succeeds();
        take_contents(&self.scratch.path().join("copy"))
    }

    /// Whatever is killed leaves a state that the primary had, and the next run gets to its latest.
    fn play(&mut self, round: u64) {
        self.work(round);
        let latest = self.history.last().unwrap();
        // Later rounds make a new base, and remove older ones.
        let replicate = match round {
            ..2 => "replicate store URL --once",
            _ => "replicate store URL --once --retain 1ms",
        };
        if self.is_killed(replicate) {
            assert!(round == 0 || self.history.contains(&self.restored()));
            self.run(replicate).succeeds();
        }
        assert_eq!(self.restored(), *latest);

        if self.is_killed("follow URL follower --once") {
            assert!(self.history.contains(&contents(&self.open("follower"))));
            self.run("follow URL follower --once").succeeds();
        }
        assert_eq!(contents(&self.open("follower")), *latest);
    }

    fn promote(&self) {
        let follower = self.open("follower");
        if self.is_killed("promote follower") && follower.is_follower() {
            self.run("promote follower").succeeds();
        }
        assert_eq!(contents(&follower), *self.history.last().unwrap());
        numbered(&follower, "its own", 1);
        self.run("replicate follower URL --once").succeeds();
        assert_eq!(self.restored(), contents(&follower));
    }
}

#[test]
fn a_kill_at_every_crash_point_of_replication_loses_nothing() {
    for name in crash_points_in(&["src/replica"]) {
        // These rounds make the first base, ship only the log, and remove a base.
        let is_killed_in = |&armed: &u64| {
            println!("{name}, from round {armed} on");
            let mut trial = Trial::new();
            let board = Board::open(&trial.scratch.path().join("board")).unwrap();
            let point = board.point(&name, CLIENT);
            for round in 0..4 {
                if round == armed {
                    point.arm(1, Action::Kill);
                }
                trial.play(round);
            }
            trial.promote();
            point.victim().is_some()
        };
        let kills = [0, 1, 3].into_iter().filter(is_killed_in).count();
        assert!(kills > 0, "no process was killed at {name}");
    }
}
