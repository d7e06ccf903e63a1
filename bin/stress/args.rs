//! The flags, and the store's options that follow from them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, value_parser};
use millpond::Options;

use super::blows::Targets;
use super::kind::Kind;
use crate::common::settings::Settings;
use crate::harness::arguments::{Io, positive_seconds};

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
pub struct Args {
    /// The store, which is kept; a later run goes on with its data [default: a scratch store]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// What the clients do
    #[arg(long, default_value = "bank")]
    pub workload: Kind,
    /// Client processes
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1000))]
    pub clients: u16,
    /// Seconds of load [default: 3, or no limit with --kills, --tamper or --resizes]
    #[arg(long, value_name = "S", value_parser = positive_seconds)]
    pub duration: Option<Duration>,
    /// Size of the pool [default: 4M, or 128K for each client if that is more]
    #[arg(long, value_name = "SIZE", value_parser = millpond::parse_size)]
    pub pool: Option<u64>,
    /// Size of the data [default: eight times the pool, but at most 256M more than it]
    #[arg(long, value_name = "SIZE", value_parser = millpond::parse_size)]
    pub data: Option<u64>,
    /// How data files are accessed [default: direct]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub io: Option<Io>,
    /// Whom to kill during the load
    #[arg(long, value_name = "WHOM", default_value = "all")]
    pub kill: Targets,
    /// Mean time between kills
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = positive_seconds)]
    pub kill_every: Duration,
    /// End the load after this many kills
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub kills: Option<u64>,
    /// With each kill, also remove, replace or overwrite the lock file or the shared memory, and
    /// end the load after N such blows
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub tamper: Option<u64>,
    /// Have clients resize the pool all the time, and end the load after N resizes
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub resizes: Option<u64>,
    /// Decides the commits and the blows, though not their timing [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Keeps each client's last acknowledged commit in FILE, as a JSON list; --check reads it
    #[arg(long, value_name = "FILE")]
    pub acks: Option<PathBuf>,
    /// Only check the store in --dir, which a stress has used or is a copy of one
    #[arg(long, requires = "dir")]
    pub check: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub settings: Settings,
    /// Be this client of a running stress
    #[arg(long, hide = true, requires = "dir")]
    pub client: Option<usize>,
}

impl Args {
    pub fn duration(&self) -> Option<Duration> {
        self.duration.or(self
            .kills
            .or(self.tamper)
            .or(self.resizes)
            .is_none()
            .then_some(Duration::from_secs(3)))
    }

    pub fn pool_bytes(&self) -> u64 {
        let usual = (u64::from(self.clients) << 17).max(4 << 20);
        self.pool.unwrap_or(usual)
    }

    pub fn data_bytes(&self) -> u64 {
        let pool = self.pool_bytes();
        let usual = pool.saturating_mul(8).min(pool.saturating_add(256 << 20));
        self.data.unwrap_or(usual)
    }

    pub fn options(&self) -> Result<Options> {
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
