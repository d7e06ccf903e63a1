//! The parent's view of its clients: keeps them running, and remembers what they acknowledged.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::args::Args;
use super::client::Progress;
use crate::harness::crew::{Crew, Event};
use crate::harness::group;

/// Clients that get nothing done for this long are hung.
const PATIENCE: Duration = Duration::from_secs(60);
pub const TICK: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Clients<'a> {
    args: &'a Args,
    dir: &'a Path,
    crew: Crew<Progress>,
    replacing: bool,
    last_progress: Instant,
    last_saved: Instant,
    /// Each client's last acknowledged commit.
    pub acknowledged: Vec<u64>,
    pub commits: u64,
    /// Acknowledged commits whose numbers were used again, which shows that they had vanished.
    pub lost: u64,
    pub retries: u64,
    pub resizes: u64,
    pub replaced: u64,
    pub longest_stall: Duration,
}

impl<'a> Clients<'a> {
    pub fn new(args: &'a Args, dir: &'a Path) -> Self {
        let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
        arguments.extend(["--dir".into(), dir.into(), "--client".into()]);
        Clients {
            args,
            dir,
            crew: Crew::new(arguments),
            replacing: false,
            last_progress: Instant::now(),
            last_saved: Instant::now(),
            acknowledged: vec![0; args.clients.into()],
            commits: 0,
            lost: 0,
            retries: 0,
            resizes: 0,
            replaced: 0,
            longest_stall: Duration::ZERO,
        }
    }

    pub fn start(&mut self) -> Result<()> {
        self.replacing = true;
        self.last_progress = Instant::now();
        (0..self.acknowledged.len()).try_for_each(|number| self.crew.start(number))
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.crew
            .numbers()
            .into_iter()
            .filter_map(|number| self.crew.pid(number))
            .collect()
    }

    /// Handles one event, if it comes within `timeout`.
    pub fn listen(&mut self, timeout: Duration) -> Result<()> {
        match self.crew.next(timeout)? {
            Some((number, Event::Said(progress))) => self.record(number, &progress),
            Some((number, Event::Failed(reason))) => bail!("client {number}: {reason}"),
            Some((number, Event::Ended(status))) => {
                let killed = [
                    Signal::SIGKILL,
                    Signal::SIGTERM,
                    Signal::SIGINT,
                    Signal::SIGHUP,
                ]
                .iter()
                .any(|&signal| status.signal() == Some(signal as i32));
                ensure!(
                    killed || status.success(),
                    "client {number} crashed ({status})"
                );
                if self.replacing {
                    self.replaced += 1;
                    self.crew.start(number)?;
                }
            }
            None => {}
        }
        if self.last_progress.elapsed() > PATIENCE {
            bail!(
                "the clients hung for {PATIENCE:?}: {:?}",
                millpond::status(self.dir)?.processes
            );
        }
        if self.last_saved.elapsed() > TICK {
            self.save_acknowledged()?;
        }
        Ok(())
    }

    /// Works on until every client has acknowledged another commit, which shows that none hangs.
    pub fn await_everyone(&mut self) -> Result<()> {
        let (before, began) = (self.acknowledged.clone(), Instant::now());
        while let Some(idle) = before
            .iter()
            .zip(&self.acknowledged)
            .position(|(a, b)| a == b)
        {
            ensure!(
                began.elapsed() < 2 * PATIENCE,
                "client {idle} hung while others went on"
            );
            self.listen(TICK)?;
        }
        Ok(())
    }

    /// Lets every client finish its operation and leave.
    pub fn dismiss(&mut self) -> Result<()> {
        self.crew.dismiss();
        self.drain()
    }

    /// Kills the clients and every role at once.
    pub fn crash(&mut self) -> Result<()> {
        group::crash(self.dir, || self.crew.kill_all())?;
        self.drain()?;
        // A role that was being started as its parent died may have slipped through.
        group::crash(self.dir, || ())
    }

    fn drain(&mut self) -> Result<()> {
        self.replacing = false;
        while !self.crew.is_empty() {
            self.listen(TICK)?;
        }
        self.save_acknowledged()
    }

    fn record(&mut self, number: usize, progress: &Progress) {
        self.longest_stall = self.longest_stall.max(progress.longest);
        self.retries += progress.retries;
        self.resizes += progress.resizes;
        if let Some(new) = progress.acknowledged {
            let old = std::mem::replace(&mut self.acknowledged[number], new);
            self.last_progress = Instant::now();
            // A client's first number may go on from an earlier run's.
            self.commits += if old == 0 { 1 } else { new.saturating_sub(old) };
            self.lost += (old + 1).saturating_sub(new);
        }
    }

    /// Replaces the `--acks` file, so that a reader always finds a whole one.
    fn save_acknowledged(&mut self) -> Result<()> {
        self.last_saved = Instant::now();
        let Some(path) = &self.args.acks else {
            return Ok(());
        };
        let draft = path.with_added_extension("new");
        fs::write(&draft, serde_json::to_string(&self.acknowledged)? + "\n")
            .and_then(|()| fs::rename(&draft, path))
            .with_context(|| format!("cannot write {path:?}"))
    }
}
