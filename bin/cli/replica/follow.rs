//! `follow` and `promote`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{Use, is_passing, remote, services, time_span};
use crate::cli::format::Format;
use crate::cli::target::Target;
use crate::common::interrupt;

/// Keep a read-only copy of a store up to date from its archive
///
/// Any number of processes open DIR as usual, and never see half a change. It goes on where it was
/// until it is stopped or DIR is promoted. DIR must be missing, empty, or a follower already.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond follow s3://backups/shop replica
  millpond follow s3://backups/shop replica --once && millpond promote replica")]
pub struct Follow {
    /// Where `millpond replicate` writes
    #[arg(value_hint = clap::ValueHint::Url)]
    url: String,
    #[command(flatten)]
    target: Target,
    /// How often to look for more of the log
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = time_span)]
    interval: Duration,
    /// Apply what the archive has, and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Format,
}

impl Follow {
    pub fn run(self) -> Result<()> {
        let (options, dir) = (self.target.options()?, &self.target.dir);
        let remote =
            remote(services::connect(&self.url, Use::Read)?, !self.once)?.interval(self.interval);
        if self.once {
            let lsn = remote.follow_once(&options, dir)?;
            return self.format.confirm(&json!({ "lsn": lsn.get() }));
        }
        loop {
            match remote.follow(&options, dir) {
                Err(error) if is_passing(&error) && !interrupt::seen() => tracing::warn!("{error}"),
                outcome => return Ok(outcome?),
            }
            std::thread::sleep(self.interval);
        }
    }
}

/// Make a follower a primary, which takes writes
///
/// It keeps what it has at that moment. Its readers go on, and `millpond follow` exits.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  millpond promote replica && millpond replicate replica s3://backups/shop")]
pub struct Promote {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Promote {
    pub fn run(self) -> Result<()> {
        let store = self.target.open()?;
        let lsn = crate::cli::target::retry(|| millpond::replica::promote(&store))?;
        self.format.confirm(&json!({ "lsn": lsn.get() }))
    }
}
