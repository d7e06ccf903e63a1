//! The course of a stress: load under blows, a live check, a crash of everything, and a last check.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millpond::__private::lab;
use millpond::{State, Stats, Store};

use super::args::Args;
use super::blows::Blows;
use super::clients::{Clients, TICK};
use super::report::Report;
use super::workload::{Findings, Plan, Workload};
use crate::common::interrupt;
use crate::common::output::describe;
use crate::harness::work::rounded;
use crate::harness::{group, work};

/// Runs the stress on the store in `dir`. Once the load has begun, failures go in the report.
pub fn run(args: &Args, dir: &Path) -> Result<Report> {
    // A group that was already running is somebody else's, and is neither crashed nor stopped.
    let own_group = !millpond::status(dir).is_ok_and(|status| status.state != State::Stopped);
    let store = args.options()?.open(dir)?;
    let plan = set_up(args, &store)?;
    let before = store.stats();
    // The parent does not stay attached, so that every backend is fair game from outside.
    drop(store);
    let mut trial = Trial {
        args,
        dir,
        workload: args.workload.workload(plan),
        clients: Clients::new(args, dir),
        blows: Blows::new(
            args.kill,
            args.tamper.is_some(),
            args.kill_every,
            args.seed.unwrap_or(plan.seed),
        ),
        report: Report {
            workload: args.workload.name(),
            seed: plan.seed,
            ..Report::default()
        },
    };
    let mut outcome = trial.load().and_then(|()| trial.check_live(&before));
    if own_group {
        outcome = outcome.and_then(|()| trial.check_after_crash());
    }
    if let Err(error) = outcome {
        trial.report.problems.push(describe(&error));
        if own_group {
            // It may be hung, and a clean stop would write over the evidence.
            let _ = trial.clients.crash().and_then(|()| group::abandon(dir));
        }
    } else if own_group {
        millpond::stop(dir)?;
    }
    Ok(trial.into_report())
}

/// Checks a store that a stress has used, or a copy of one, and runs no load.
pub fn check(args: &Args, dir: &Path) -> Result<Report> {
    let acknowledged = args
        .acks
        .as_deref()
        .map(read_acknowledged)
        .transpose()?
        .unwrap_or_default();
    let store = args
        .options()?
        .set("linger", "50ms")?
        .create(false)
        .open(dir)?;
    let name = args.workload.name();
    let plan = Plan::load(&store, args.workload)?.with_context(|| {
        format!("{dir:?} holds no {name} workload; give the --dir and --workload of a stress run")
    })?;
    let mut report = Report {
        workload: name,
        seed: plan.seed,
        ..Report::default()
    };
    report.commits = acknowledged.iter().fold(0, |sum, &n| n.saturating_add(sum));
    report.add(
        "in the store",
        examine(&store, &*args.workload.workload(plan), &acknowledged),
    );
    Ok(report)
}

fn read_acknowledged(path: &Path) -> Result<Vec<u64>> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(1 << 20).read_to_string(&mut text))
        .with_context(|| format!("cannot read {path:?}"))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{path:?} is not a list of numbers as --acks writes it"))
}

fn set_up(args: &Args, store: &Store) -> Result<Plan> {
    if let Some(plan) = Plan::load(store, args.workload)? {
        return Ok(plan);
    }
    let plan = Plan {
        seed: args.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        data_bytes: args.data_bytes(),
    };
    args.workload.workload(plan).set_up(store)?;
    plan.save(store, args.workload)?;
    Ok(plan)
}

/// The workload's own check, and then every checksum on disk.
fn examine(store: &Store, workload: &dyn Workload, acknowledged: &[u64]) -> Findings {
    let mut findings = workload
        .check(store, acknowledged)
        .unwrap_or_else(|error| Findings {
            lost: 0,
            problems: vec![describe(&error)],
        });
    let damage = store
        .verify()
        .map_or_else(|error| vec![error], |found| found.damage);
    findings
        .problems
        .extend(damage.iter().map(ToString::to_string));
    findings
}

struct Trial<'a> {
    args: &'a Args,
    dir: &'a Path,
    workload: Box<dyn Workload>,
    clients: Clients<'a>,
    blows: Blows,
    report: Report,
}

impl Trial<'_> {
    fn is_done(&self, began: Instant) -> bool {
        let counts = [
            (self.args.kills, self.blows.total_kills()),
            (self.args.tamper, self.blows.total_tamperings()),
            (self.args.resizes, self.clients.resizes),
        ];
        interrupt::seen()
            || (self.args.duration()).is_some_and(|limit| began.elapsed() >= limit)
            || (counts.iter()).any(|&(limit, count)| limit.is_some_and(|limit| count >= limit))
    }

    fn load(&mut self) -> Result<()> {
        self.clients.start()?;
        self.clients.await_everyone()?;
        let began = Instant::now();
        while !self.is_done(began) {
            let next_blow = self.blows.deal(self.dir, || self.clients.pids())?;
            self.clients.listen(next_blow.min(TICK))?;
        }
        self.report.seconds = rounded(began.elapsed().as_secs_f64(), 3);
        self.blows.resume();
        self.clients.await_everyone()?;
        self.report.longest_stall_ms = rounded(self.clients.longest_stall.as_secs_f64() * 1e3, 2);
        Ok(())
    }

    fn check_live(&mut self, before: &Stats) -> Result<()> {
        if self.args.tamper.is_some() {
            // The group may be out of reach, and a client may be about to stop it for that.
            self.clients.dismiss()?;
            if millpond::status(self.dir).is_err() {
                millpond::stop(self.dir)?;
            }
        }
        // The last blows may have left no role alive, and then the run would end with its clients.
        let store = self.args.options()?.open(self.dir)?;
        self.clients.dismiss()?;
        // This also waits for the last victims to be reaped, so that they are counted.
        let leaks = lab::audit(&store);
        let (status, stats) = (millpond::status(self.dir)?, store.stats());
        self.report.reaped = status.reaped;
        self.report.restarts = status.restarts;
        self.report.checkpoints = stats.checkpoints.completed;
        self.report.roles = work::by_role(before, &stats);

        let mut findings = examine(&store, &*self.workload, &self.clients.acknowledged);
        self.report.leaks = leaks.len();
        findings.problems.extend(leaks);
        self.report.add("in the running group", findings);
        Ok(())
    }

    fn check_after_crash(&mut self) -> Result<()> {
        self.clients.start()?;
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(200) {
            self.clients.listen(TICK)?;
        }
        self.clients.await_everyone()?;
        self.clients.crash()?;

        let store = self.args.options()?.open(self.dir)?;
        self.report.recovered_records = Some(store.stats().recovery.records);
        let findings = examine(&store, &*self.workload, &self.clients.acknowledged);
        self.report.add("after killing the whole group", findings);
        Ok(())
    }

    fn into_report(self) -> Report {
        let Trial {
            args,
            clients,
            blows,
            mut report,
            ..
        } = self;
        if clients.lost > 0 {
            report
                .problems
                .push(format!("{} acknowledged commits vanished", clients.lost));
        }
        Report {
            clients: args.clients,
            commits: clients.commits,
            lost: report.lost + clients.lost,
            retries: clients.retries,
            resizes: clients.resizes,
            replaced: clients.replaced,
            kills: blows.total_kills(),
            kills_by_role: blows.kills.clone(),
            pauses: blows.pauses,
            tamperings: blows.total_tamperings(),
            tamperings_by_kind: blows.tamperings.clone(),
            interrupted: interrupt::seen(),
            ..report
        }
    }
}
