//! A store under load from client processes, and the record of what they were promised.
//!
//! The test's own process never opens the store, so any process that has it open may be killed.

mod agent;
mod backup;
mod churn;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

pub use agent::Job;
use millpond::{Role, Status};
use shmem_layout::crash::{self, Board};

use crate::common::bank::LANES;
use crate::common::mounts::run;
use crate::common::pond::pid_of;
use crate::common::{Client, Launch, Scratch, Signal, kill_group, segments};

/// Something of everything, one job to an agent.
pub const EVERYTHING: &[Job] = &[
    Job::Transfer,
    Job::Vacuum,
    Job::Churn,
    Job::Scan,
    Job::Append,
    Job::Snapshot,
];

/// A short WAL, so that files are made and recycled all the time. Every role is there to be killed.
const SETTINGS: &str = "wal_segment_size=256K max_wal_size=8M wal_flush_delay=2ms lazy_roles=off";

const BOARD: &str = "board";

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Done(String),
    /// The error's kind, then its message.
    Failed(String),
    Killed,
}

#[derive(Debug)]
pub struct Rig {
    agents: [Option<Client>; LANES],
    launch: Launch,
    /// For each lane, the last transfer that was reported durable.
    acked: [u64; LANES],
    /// The churn's next step, by the last report.
    position: usize,
    pub board: Board,
    dir: PathBuf,
    settings: String,
    scratch: Scratch,
}

impl Rig {
    /// A rig whose store does not exist until an agent opens it.
    pub fn new(settings: &str) -> Rig {
        let scratch = Scratch::new();
        Rig::at(scratch.store(), scratch, settings)
    }

    pub fn at(dir: PathBuf, scratch: Scratch, settings: &str) -> Rig {
        let file = scratch.path().join(BOARD);
        let board = Board::open(&file).unwrap();
        // Its holes are filled now, since the test may fill the disk.
        std::fs::write(&file, std::fs::read(&file).unwrap()).unwrap();
        let settings = format!("{SETTINGS} {settings}");
        let launch = Client::launch(&dir, agent::main).arg(&settings);
        Rig {
            agents: Default::default(),
            launch: launch.env(crash::VARIABLE, &file),
            acked: [0; LANES],
            position: 0,
            board,
            dir,
            settings,
            scratch,
        }
    }

    /// A rig whose store is running, and has been worked on.
    pub fn warm(settings: &str) -> Rig {
        let mut rig = Rig::new(settings);
        rig.work(&[Job::Transfer, Job::Vacuum]);
        rig
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What a process needs in [`crash::VARIABLE`] to heed the board.
    pub fn board_file(&self) -> PathBuf {
        self.scratch.path().join(BOARD)
    }

    pub fn status(&self) -> Status {
        millpond::status(&self.dir).unwrap()
    }

    /// The agent of `lane`, started anew if there is none.
    pub fn agent(&mut self, lane: usize) -> &mut Client {
        self.agents[lane].get_or_insert_with(|| self.launch.clone().arg(lane).start())
    }

    pub fn begin(&mut self, lane: usize, job: Job) {
        let position = self.position;
        self.agent(lane).tell(format!("{job:?} {position}"));
    }

    pub fn begin_all(&mut self, jobs: &[Job]) {
        for (lane, &job) in jobs.iter().enumerate() {
            self.begin(lane, job);
        }
    }

    /// Waits for the end of the lane's job, and notes what was acknowledged on the way.
    #[track_caller]
    pub fn end(&mut self, lane: usize) -> End {
        while let Some(line) = self.agent(lane).try_hear() {
            match line.split_once(' ').unwrap() {
                ("acked", number) => self.acked[lane] = number.parse().unwrap(),
                ("step", next) => self.position = next.parse().unwrap(),
                ("done", report) => return End::Done(report.to_owned()),
                ("failed", error) => return End::Failed(error.to_owned()),
                ("panicked", cause) => panic!("agent {lane}: {cause}"),
                _ => panic!("agent {lane} says {line:?}"),
            }
        }
        let status = self.agents[lane].take().unwrap().wait();
        assert_eq!(
            status.signal(),
            Some(libc::SIGKILL),
            "agent {lane}: {status}"
        );
        End::Killed
    }

    /// Waits for the jobs. An agent may be killed, but one that survives must succeed.
    #[track_caller]
    pub fn end_all(&mut self, jobs: &[Job]) {
        for (lane, job) in jobs.iter().enumerate() {
            if let End::Failed(error) = self.end(lane) {
                panic!("{job:?} failed: {error}");
            }
        }
    }

    /// Runs the jobs at once, one to a lane. After a `Churn` that may have been cut short, call
    /// `assert_holds` before the next.
    #[track_caller]
    pub fn work(&mut self, jobs: &[Job]) {
        self.begin_all(jobs);
        self.end_all(jobs);
    }

    /// Like `work`, where jobs may fail.
    pub fn attempt(&mut self, jobs: &[Job]) -> Vec<End> {
        self.begin_all(jobs);
        (0..jobs.len()).map(|lane| self.end(lane)).collect()
    }

    /// Kills the lane's agent, if it has one, and notes what it had said.
    pub fn kill(&mut self, lane: usize) {
        if let Some(agent) = &mut self.agents[lane] {
            agent.kill();
            while self.end(lane) != End::Killed {}
        }
    }

    /// Another rig, on a copy of this one's stopped store.
    pub fn twin(&self) -> Rig {
        let twin = Rig::new(&self.settings);
        run(Command::new("cp").arg("-r").args([&self.dir, &twin.dir]));
        twin
    }

    /// Freezes the agents, so that they report nothing more.
    pub fn stop_agents(&mut self) {
        for agent in self.agents.iter_mut().flatten() {
            agent.signal(Signal::SIGSTOP);
        }
    }

    /// Kills the roles and the agents, whatever they are doing.
    pub fn crash(&mut self) {
        self.stop_agents();
        kill_group(&self.dir);
        (0..LANES).for_each(|lane| self.kill(lane));
        // An agent that was on its way in may have left a role behind.
        kill_group(&self.dir);
    }

    /// Makes every agent let go of the store.
    pub fn close(&mut self) {
        for lane in 0..LANES {
            if self.agents[lane].is_some() {
                self.begin(lane, Job::Close);
                self.end(lane);
            }
        }
    }

    /// Forgets the store, so that the next job creates another.
    pub fn start_over(&mut self) {
        self.crash();
        for segment in segments(&self.dir) {
            std::fs::remove_file(segment).unwrap();
        }
        let _ = std::fs::remove_dir_all(&self.dir);
        (self.acked, self.position) = ([0; LANES], 0);
    }

    /// With no job running: every acknowledged commit is there, no change is half there, nothing
    /// is leaked, `verify` passes and every role is alive.
    #[track_caller]
    pub fn assert_holds(&mut self) {
        let ends = self.attempt(&[Job::Audit]);
        let End::Done(report) = &ends[0] else {
            panic!("the audit ended as {ends:?}");
        };
        let mut numbers = report.split(' ').map(|word| word.parse::<u64>().unwrap());
        let position = numbers.next().unwrap() as usize;
        let allowed = [self.position, (self.position + 1) % churn::STEPS];
        assert!(
            allowed.contains(&position),
            "churn at {position}, not {allowed:?}"
        );
        self.position = position;
        for (acked, found) in self.acked.iter_mut().zip(numbers) {
            assert!(found >= *acked, "transfers {found} to {acked} are lost");
            *acked = found;
        }
        for role in Role::ALL
            .iter()
            .copied()
            .filter(|&role| role != Role::Backend)
        {
            pid_of(&self.dir, role);
        }
    }

    /// It holds without the fallback of a new run, and what it holds is on disk too.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        self.assert_holds();
        assert_eq!(self.status().restarts, 0, "the run was restarted");
        self.crash();
        self.assert_holds();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = std::fs::read_to_string(self.dir.join("millpond.log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(20).collect();
            let (settings, status) = (&self.settings, millpond::status(&self.dir));
            eprintln!("{:?} with {settings}\n{status:?}", self.scratch.path());
            last.iter().rev().for_each(|line| eprintln!("log: {line}"));
        }
        self.agents = Default::default();
        kill_group(&self.dir);
    }
}
