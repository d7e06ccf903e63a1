//! `millpond-stress`: loads a store from many processes, kills them, and checks what is left.

#[path = "../common/mod.rs"]
mod common;
#[path = "../harness/mod.rs"]
mod harness;

mod bank;
mod blows;
mod client;
mod clients;
mod kv;
mod report;
mod trial;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, value_parser};
use millpond::Options;

use blows::Targets;
use harness::group::Scratch;
use harness::{Io, crew, interrupt};

const EXAMPLES: &str = "\
Examples:
  millpond-stress
  millpond-stress --kills 10000 --kill-every 10ms --io buffered --json
  millpond-stress --dir data --acks acks.json --duration 60
  millpond-stress --check --dir restored --acks acks.json";

/// Loads a store from many processes, kills them at random, and checks that nothing is lost.
///
/// The data is checked in the running group, and again after the whole group has been killed
/// under load. Ctrl-C ends the load early; the checks still run. Exits 1 if one fails.
#[derive(Debug, Parser)]
#[command(name = "millpond-stress", version, args_override_self = true, after_help = EXAMPLES)]
struct Args {
    /// The store, which is kept; a later run goes on with its data [default: a scratch store]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// What the clients do
    #[arg(long, default_value = "bank")]
    workload: workload::Kind,
    /// Client processes
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1000))]
    clients: u16,
    /// Seconds of load [default: 3, or no limit with --kills]
    #[arg(long, value_name = "S", value_parser = harness::positive_seconds)]
    duration: Option<Duration>,
    /// Size of the pool [default: 4M, or 128K for each client if that is more]
    #[arg(long, value_name = "SIZE", value_parser = common::size)]
    pool: Option<u64>,
    /// Size of the data [default: eight times the pool, but at most 256M more than it]
    #[arg(long, value_name = "SIZE", value_parser = common::size)]
    data: Option<u64>,
    /// How data files are accessed [default: direct]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    io: Option<Io>,
    /// Whom to kill during the load
    #[arg(long, value_name = "WHOM", default_value = "all")]
    kill: Targets,
    /// Mean time between kills
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = harness::positive_seconds)]
    kill_every: Duration,
    /// End the load after this many kills
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    kills: Option<u64>,
    /// Decides the commits and the blows, though not their timing [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keeps each client's last acknowledged commit in FILE, as a JSON list; --check reads it
    #[arg(long, value_name = "FILE")]
    acks: Option<PathBuf>,
    /// Only check the store in --dir, which a stress has used or is a copy of one
    #[arg(long, requires = "dir")]
    check: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: common::Settings,
    /// Be this client of a running stress
    #[arg(long, hide = true, requires = "dir")]
    client: Option<usize>,
}

impl Args {
    fn duration(&self) -> Option<Duration> {
        self.duration
            .or(self.kills.is_none().then_some(Duration::from_secs(3)))
    }

    fn pool_bytes(&self) -> u64 {
        let usual = (u64::from(self.clients) << 17).max(4 << 20);
        self.pool.unwrap_or(usual)
    }

    fn data_bytes(&self) -> u64 {
        let pool = self.pool_bytes();
        let usual = pool.saturating_mul(8).min(pool.saturating_add(256 << 20));
        self.data.unwrap_or(usual)
    }

    fn options(&self) -> Result<Options> {
        // Checkpoints and WAL recycling come often, so that the blows land on them too.
        let mut options = Options::new()
            .pool_size(self.pool_bytes())
            .set("checkpoint_interval", "1s")?
            .set("max_wal_size", "64M")?
            .set("wal_segment_size", "4M")?
            // The group must outlast a moment in which every client is dead.
            .set("linger", "5s")?;
        if self.clients > 56 {
            options = options.set("max_backends", &(2 * self.clients + 16).to_string())?;
        }
        if let Some(io) = self.io {
            options = options.io(io.into());
        }
        self.settings.apply(options)
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    if args.kills.is_some() && args.kill == Targets::None {
        let reason = "--kills cannot be reached with --kill none";
        Args::command()
            .error(ErrorKind::ArgumentConflict, reason)
            .exit();
    }
    match (&args.dir, args.client) {
        (Some(dir), Some(number)) => crew::finish(client::run(&args, dir, number)),
        _ => common::main(|| run(&args)),
    }
}

fn run(args: &Args) -> Result<ExitCode> {
    let report = match &args.dir {
        Some(dir) if args.check => trial::check(args, dir)?,
        Some(dir) => {
            interrupt::watch()?;
            trial::run(args, dir)?
        }
        None => {
            interrupt::watch()?;
            let scratch = Scratch::new(None, "millpond-stress")?;
            trial::run(args, &scratch.store())?
        }
    };
    if args.json {
        common::print_json(&report.to_json())?;
    } else {
        common::print(&report)?;
    }
    Ok(if report.ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
