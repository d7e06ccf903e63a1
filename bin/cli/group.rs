//! `status`, `stop` and `checkpoint`: commands about the group as a whole.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use millpond::{Blocker, LockMode, Lsn, PAGE_SIZE, Process, State};
use serde_json::{Value, json};

use super::format::{Format, Table, human_time, percent};
use super::replica::lag;
use super::target::Target;
use crate::common::sizes::human_bytes;

/// As for the `status` of an init script.
const EXIT_NOT_RUNNING: u8 = 3;

/// Show whether the group is running, and its processes, views and locks
///
/// Exits 0 if it is running, and 3 if it is stopped or still recovering. Never starts it.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond status data
  until millpond status data >/dev/null; do sleep 1; done")]
pub struct Status {
    /// The store's directory
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let status = millpond::status(&self.dir)?;
        self.format
            .print(&lag::with_json(as_json(&status), &status), as_text(&status))?;
        Ok(match status.state {
            State::Running => ExitCode::SUCCESS,
            _ => ExitCode::from(EXIT_NOT_RUNNING),
        })
    }
}

fn as_json(status: &millpond::Status) -> Value {
    let processes = status.processes.iter().map(|process| {
        let waiting = process.waiting.as_ref();
        json!({
            "role": process.role.name(),
            "pid": process.pid,
            "slot": process.slot,
            "waiting": waiting.map(|wait| json!({ "what": wait.what, "holders": wait.holders })),
        })
    });
    json!({
        "state": status.state.name(),
        "processes": Value::from_iter(processes),
        "reaped": status.reaped,
        "restarts": status.restarts,
        "recovery": status.recovery.as_ref().map(|progress| {
            json!({ "done": progress.done, "total": progress.total })
        }),
        "blocker": status.blocker.as_ref().map(|blocker| {
            json!({ "what": blocker.what, "pid": blocker.pid, "slot": blocker.slot })
        }),
        "failures": Value::from_iter(status.failures.iter().map(|failure| {
            json!({ "role": failure.role.name(), "count": failure.count, "cause": failure.cause.to_string() })
        })),
        "views": Value::from_iter(status.views.iter().map(|view| json!({
            "pid": view.pid,
            "slot": view.slot,
            "lsn": view.lsn.map(Lsn::get),
            "age_seconds": view.age.as_secs_f64(),
            "version_pages": view.version_pages,
        }))),
        "locks": Value::from_iter(status.locks.iter().map(|lock| json!({
            "key": lock.key.escape_ascii().to_string(),
            "pid": lock.pid,
            "slot": lock.slot,
            "held": lock.held.map(LockMode::name),
            "wanted": lock.wanted.map(LockMode::name),
        }))),
        "segment": status.segment,
        "segment_bytes": status.segment_bytes,
    })
}

fn as_text(status: &millpond::Status) -> String {
    let mut lines = vec![status.state.name().to_owned()];
    if let Some(progress) = &status.recovery {
        lines[0] += &format!(", {} done", percent(progress.done, progress.total));
    }
    if let Some(segment) = &status.segment {
        let size = human_bytes(status.segment_bytes);
        lines.push(format!("shared memory: /dev/shm/{segment}, {size}"));
    }
    if status.state == State::Running {
        let (reaped, restarts) = (status.reaped, status.restarts);
        lines.push(format!("reaped: {reaped}, restarts: {restarts}"));
    }
    lines.extend(lag::lines(status));
    lines.extend(status.blocker.iter().map(describe_blocker));
    for millpond::Failure {
        role, count, cause, ..
    } in &status.failures
    {
        lines.push(format!("the {role} is failing ({count} in a row): {cause}"));
    }

    let mut table = Table::new(4, ["ROLE", "PID", "SLOT", "WAITING FOR"]);
    for process in &status.processes {
        table.row([
            process.role.to_string(),
            process.pid.to_string(),
            process.slot.to_string(),
            describe_wait(process, &status.processes).unwrap_or_default(),
        ]);
    }
    let tables = [table, view_table(status), lock_table(status)];
    lines.extend(
        tables
            .iter()
            .filter(|table| !table.is_empty())
            .map(|table| format!("\n{table}")),
    );
    lines.join("\n")
}

fn view_table(status: &millpond::Status) -> Table {
    let mut table = Table::new(1, ["VIEW AS OF", "PID", "SLOT", "AGE", "OLD VERSIONS"]);
    for view in &status.views {
        table.row([
            view.lsn.map_or("expired".to_owned(), |lsn| lsn.to_string()),
            view.pid.to_string(),
            view.slot.to_string(),
            human_time(view.age),
            human_bytes(view.version_pages * PAGE_SIZE as u64),
        ]);
    }
    table
}

fn lock_table(status: &millpond::Status) -> Table {
    let mut table = Table::new(5, ["LOCK", "PID", "SLOT", "HELD", "WANTED"]);
    let name = |mode: Option<LockMode>| mode.map_or("", LockMode::name).to_owned();
    for lock in &status.locks {
        table.row([
            lock.key.escape_ascii().to_string(),
            lock.pid.to_string(),
            lock.slot.to_string(),
            name(lock.held),
            name(lock.wanted),
        ]);
    }
    table
}

/// What `process` waits for, and which of `processes` hold it.
pub fn describe_wait(process: &Process, processes: &[Process]) -> Option<String> {
    let wait = process.waiting.as_ref()?;
    let holders: Vec<String> = processes
        .iter()
        .filter(|other| wait.holders.contains(&other.slot))
        .map(|holder| format!("{} {}", holder.role, holder.pid))
        .collect();
    Some(match holders.is_empty() {
        true => wait.what.to_owned(),
        false => format!("{}, held by {}", wait.what, holders.join(", ")),
    })
}

pub fn describe_blocker(blocker: &Blocker) -> String {
    let (pid, what) = (blocker.pid, blocker.what);
    format!("WAL recycling is held back by process {pid}, which has {what}")
}

/// Stop the group, and wait until it has stopped
///
/// Ends with a checkpoint, so the next start has nothing to recover. Programs that still use the
/// store get an error. Stopping a stopped store succeeds.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond stop data")]
pub struct Stop {
    /// The store's directory
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Stop {
    pub fn run(self) -> anyhow::Result<()> {
        millpond::stop(&self.dir)?;
        self.format
            .confirm(&json!({ "state": State::Stopped.name() }))
    }
}

/// Write every dirty page at full speed, and wait until that is durable
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond checkpoint data")]
pub struct Checkpoint {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Checkpoint {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let (started, before) = (Instant::now(), store.stats());
        store.checkpoint()?;
        let after = store.stats();
        self.format.confirm(&json!({
            "pages_written": after.checkpoints.pages_written - before.checkpoints.pages_written,
            "redo_lsn": after.wal.redo.get(),
            "seconds": started.elapsed().as_secs_f64(),
        }))
    }
}
