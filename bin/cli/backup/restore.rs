//! `restore`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use millpond::archive::{Condition, Member};
use millpond::replica::Until;

use super::report::{as_json, warn, warn_of_damage};
use super::source::Source;
use crate::cli::replica::read;
use crate::common::interrupt;

/// Make a new store from an archive
///
/// DIR must be missing or empty. It opens as a store only once the restore is whole and durable.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  millpond restore monday.dump copy -j 4
  millpond restore monday.dump copy --only accounts --only tellers
  ssh vault cat monday.dump | millpond restore - copy
  millpond restore broken.dump rescued --salvage
  millpond restore s3://backups/shop copy --until 2026-03-01T14:30:00Z")]
pub struct Restore {
    #[command(flatten)]
    source: Source,
    /// The new store's directory
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
    /// Restore just this relation (may be repeated)
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Go on past damage and restore the intact relations, and what is left of any named by --only
    #[arg(long)]
    salvage: bool,
    /// From a URL: leave out every commit after this RFC 3339 time or LSN [default: the latest]
    #[arg(long, value_name = "TIME|LSN", value_parser = read::until)]
    until: Option<Until>,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        ensure!(
            !self.source.is_url() || (self.only.is_empty() && !self.salvage),
            "--only and --salvage are for a dump; from a URL, restore the whole store"
        );
        if let Some(remote) = self.source.remote()? {
            let until = self.until.unwrap_or(Until::Latest);
            return read::restore(remote, &self.dir, until, &self.source.format);
        }
        ensure!(
            self.until.is_none(),
            "a dump has only one moment; --until is for a URL that `replicate` writes to"
        );
        let interrupted = interrupt::watch()?;
        let report = self.source.read(|archive| {
            let mut archive = archive.cancel_on(interrupted);
            if !self.only.is_empty() {
                archive = archive.only(&self.only);
            }
            archive.salvage(self.salvage).restore(&self.dir)
        })?;
        warn_of_damage(&report);
        for Member {
            name, condition, ..
        } in &report.relations
        {
            match condition {
                _ if condition.is_whole() => {}
                Condition::Damaged if self.only.is_empty() => warn(format!(
                    "relation {name:?} is damaged and was left out; --only gets what is left of it"
                )),
                Condition::Damaged => warn(format!(
                    "relation {name:?} is damaged; its lost pages read as zeros"
                )),
                _ => warn(format!("relation {name:?} is lost")),
            }
        }
        self.source.format.confirm(&as_json(&report))
    }
}
