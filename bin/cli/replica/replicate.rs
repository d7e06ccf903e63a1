//! `replicate`.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use millpond::ErrorKind;
use millpond::archive::Compression;
use millpond::replica::{Bucket, Remote};
use serde_json::json;

use super::{Use, is_passing, moment_json, remote, services, time_span};
use crate::cli::format::Format;
use crate::cli::target::Target;
use crate::common::interrupt;

const POLL: Duration = Duration::from_millis(200);

/// Back a store up continuously to object storage, without blocking its writers
///
/// Ships a base copy and then the log, until it is stopped. It waits out any outage and then catches
/// up. After `millpond stop` it waits for the store to be used again. Keys come from the service's
/// usual environment variables.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond replicate data s3://backups/shop --retain 30d
  millpond replicate data file:///mnt/vault/shop --once")]
pub struct Replicate {
    #[command(flatten)]
    target: Target,
    /// Where the archive is: file:///, s3://, gs:// or az://
    #[arg(value_hint = clap::ValueHint::Url)]
    url: String,
    /// How often to ship the log
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time_span)]
    interval: Duration,
    /// How far back a restore must be possible
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = time_span)]
    retain: Duration,
    /// none, lz4[:1 to 12], zstd[:1 to 22] or gzip[:1 to 9]
    #[arg(short = 'Z', long, value_name = "CODEC[:LEVEL]", default_value_t)]
    compress: Compression,
    /// Ship what has been committed, and exit
    #[arg(long)]
    once: bool,
    /// Make this copy of the archive's store its writer, and shut the earlier one out
    #[arg(long)]
    take_over: bool,
    /// Ship nothing, and stop keeping the WAL for this URL
    #[arg(long, conflicts_with_all = ["once", "take_over"])]
    release: bool,
    #[command(flatten)]
    format: Format,
}

impl Replicate {
    pub fn run(self) -> Result<()> {
        if self.release {
            let name = services::name(&self.url)?;
            let holds = millpond::status(&self.target.dir)?.holds;
            anyhow::ensure!(
                holds.iter().any(|hold| hold.name == name),
                "the store keeps nothing for {name}; `millpond status` lists what it replicates to"
            );
            self.target.open()?.hold_log(&name)?.release()?;
            return self.format.confirm(&json!({ "released": name }));
        }
        // Nothing is made for a store that is not there.
        millpond::status(&self.target.dir)?;
        let bucket = services::connect(&self.url, Use::Write)?;
        let name = bucket.url().to_owned();
        let remote = (remote(bucket, !self.once)?
            .interval(self.interval)
            .retain(self.retain))
        .compression(self.compress)
        .take_over(self.take_over);
        if !self.once {
            return self.go_on(remote, &name);
        }
        let shipped = remote.replicate_once(&self.target.open()?)?;
        let last = moment_json(shipped.last);
        self.format
            .confirm(&json!({ "objects": shipped.objects, "bytes": shipped.bytes, "last": last }))
    }

    fn go_on(&self, mut remote: Remote, name: &str) -> Result<()> {
        while !interrupt::seen() {
            let store = self.target.open()?;
            let segment = millpond::status(&self.target.dir).map_or(None, |it| it.segment);
            let outcome = remote.replicate(&store);
            drop(store);
            match outcome {
                Err(error) if error.kind() == ErrorKind::Stopped => {
                    self.await_use(name, segment.as_deref())?
                }
                Err(error) if is_passing(&error) => {
                    tracing::warn!("{error}");
                    thread::sleep(POLL);
                }
                outcome => outcome?,
            }
            remote = remote.take_over(false);
        }
        Ok(())
    }

    /// Waits until somebody else has started the group. A short run shows only by its log.
    /// The run in `old_segment` shows as running until its last role has gone.
    fn await_use(&self, name: &str, old_segment: Option<&str>) -> Result<()> {
        tracing::info!("the group has stopped; waiting until the store is used again");
        let mut lag_when_stopped = None;
        while !interrupt::seen() {
            let status = millpond::status(&self.target.dir)?;
            let is_new_run = status.segment.is_some() && status.segment.as_deref() != old_segment;
            let lag = status
                .holds
                .iter()
                .find(|hold| hold.name == name)
                .map(|hold| hold.lag_bytes);
            if is_new_run || *lag_when_stopped.get_or_insert(lag) != lag {
                break;
            }
            thread::sleep(POLL);
        }
        Ok(())
    }
}
