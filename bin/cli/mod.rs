//! The command line, and what each form of it runs.

mod backup;
mod format;
mod group;
mod kv;
mod page;
mod record;
mod relations;
mod repair;
mod replica;
mod serve;
mod settings;
mod stats;
mod target;
mod top;
mod transfer;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::common::exit;
use crate::common::output::print;

/// Runs a millpond store's process group, looks inside it, and moves data in and out.
#[derive(Debug, Parser)]
#[command(name = "millpond", version)]
#[command(after_help = "\
Examples:
  millpond import data logs big.log     Make a store and load a file into it
  millpond export data logs | tail      Read the file back
  millpond serve data --pool 1G         Keep the group running
  millpond top data                     Watch it

A command joins DIR's running group, or starts one that stops again by itself.
Sizes take K, M or G and are binary. Times take us, ms, s or min.
Exit codes: 0 success, 1 failure, 2 wrong usage, 3 not running (status only).")]
enum Command {
    Serve(serve::Serve),
    Status(group::Status),
    Stop(group::Stop),
    Checkpoint(group::Checkpoint),
    Settings(settings::Settings),
    Stats(stats::Stats),
    Top(top::Top),
    Record(record::Record),
    List(relations::List),
    Import(transfer::Import),
    Export(transfer::Export),
    #[command(subcommand)]
    Page(page::Page),
    Extend(relations::Extend),
    Truncate(relations::Truncate),
    Copy(relations::Copy),
    Rename(relations::Rename),
    Drop(relations::Drop),
    Verify(verify::Verify),
    Repair(repair::Repair),
    #[command(flatten)]
    Backup(backup::Command),
    #[command(flatten)]
    Replica(replica::Command),
    #[command(subcommand)]
    Kv(kv::Command),
    Completions(Completions),
}

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond completions bash > ~/.local/share/bash-completion/completions/millpond
  millpond completions fish > ~/.config/fish/completions/millpond.fish")]
struct Completions {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

impl Completions {
    fn run(self) -> anyhow::Result<()> {
        // Into memory first: the generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "millpond", &mut script);
        print(String::from_utf8(script)?.trim_end())
    }
}

pub fn main() -> ExitCode {
    exit::main(|| {
        match Command::parse() {
            Command::Serve(serve) => serve.run()?,
            Command::Status(status) => return status.run(),
            Command::Stop(stop) => stop.run()?,
            Command::Checkpoint(checkpoint) => checkpoint.run()?,
            Command::Settings(settings) => settings.run()?,
            Command::Stats(stats) => stats.run()?,
            Command::Top(top) => top.run()?,
            Command::Record(record) => record.run()?,
            Command::List(list) => list.run()?,
            Command::Import(import) => import.run()?,
            Command::Export(export) => export.run()?,
            Command::Page(page) => page.run()?,
            Command::Extend(extend) => extend.run()?,
            Command::Truncate(truncate) => truncate.run()?,
            Command::Copy(copy) => copy.run()?,
            Command::Rename(rename) => rename.run()?,
            Command::Drop(drop) => drop.run()?,
            Command::Verify(verify) => return verify.run(),
            Command::Repair(repair) => return repair.run(),
            Command::Backup(command) => return backup::run(command),
            Command::Replica(command) => replica::run(command)?,
            Command::Kv(command) => return kv::run(command),
            Command::Completions(completions) => completions.run()?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
