//! `dump`, `restore`, `archive list` and `archive check`.

mod dump;
mod inspect;
mod report;
mod restore;
mod source;
mod streaming;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use dump::Dump;
use inspect::Inspect;
pub use report::warn;
use restore::Restore;

#[derive(Debug, Subcommand)]
pub enum Command {
    Dump(Dump),
    Restore(Restore),
    /// Look inside an archive
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  millpond archive list monday.dump
  millpond archive check monday.dump")]
    Archive(Inspect),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Dump(dump) => dump.run(),
        Command::Restore(restore) => restore.run().map(|()| ExitCode::SUCCESS),
        Command::Archive(inspect) => inspect.run(),
    }
}
