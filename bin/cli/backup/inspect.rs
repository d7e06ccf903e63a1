//! `archive list` and `archive check`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;

use super::report::{as_json, as_text, warn_of_damage};
use super::source::Source;
use crate::cli::replica::read;

#[derive(Debug, Subcommand)]
pub enum Inspect {
    /// List a dump's relations, or the span that a URL can restore
    ///
    /// Reads only the index or, if that is lost, the headers of the blocks. Exits 1 if it meets damage.
    #[command(after_help = "\
Examples:
  millpond archive list monday.dump
  millpond archive list s3://backups/shop
  millpond archive list monday.dump --json | jq -r '.relations[].name'")]
    List(Source),
    /// Verify every block of an archive, and say what is intact
    ///
    /// Exits 1 if there is any damage.
    #[command(after_help = "\
Examples:
  millpond archive check monday.dump
  ssh vault cat monday.dump | millpond archive check -")]
    Check(Source),
}

impl Inspect {
    pub fn run(self) -> Result<ExitCode> {
        let (Self::List(source) | Self::Check(source)) = &self;
        if let Some(remote) = source.remote()? {
            let span = match self {
                Self::List(_) => remote.list(),
                Self::Check(_) => remote.check(),
            };
            // This clears the progress bar.
            drop(remote);
            return read::report(&span?, &source.format).map(|()| ExitCode::SUCCESS);
        }
        let report = match self {
            Self::List(_) => source.read(|archive| archive.list())?,
            Self::Check(_) => source.read(|archive| archive.check())?,
        };
        source.format.print(&as_json(&report), as_text(&report))?;
        warn_of_damage(&report);
        let whole = report
            .relations
            .iter()
            .filter(|member| member.condition.is_whole());
        ensure!(
            report.damage.is_empty(),
            "the archive is damaged; `millpond restore --salvage` gets out what is whole ({} of {} relations)",
            whole.count(),
            report.relations.len()
        );
        Ok(ExitCode::SUCCESS)
    }
}
