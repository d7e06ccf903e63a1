//! `millpond-bench`: measures workloads on a scratch store, and replays traces.

#[path = "../common/mod.rs"]
mod common;
#[path = "../harness/mod.rs"]
mod harness;

mod replay;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Measures millpond.
#[derive(Debug, Parser)]
#[command(name = "millpond-bench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run one workload on a scratch store and print one JSON object
    Run(Box<run::Args>),
    /// Play a block trace through the pool, on real files or a modelled device
    Replay(Box<replay::Args>),
    /// Be one client process of a run
    #[command(hide = true)]
    Client { dir: PathBuf, number: usize },
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => common::main(|| run::run(&args)),
        Command::Replay(args) => common::main(|| replay::run(*args)),
        Command::Client { dir, number } => harness::crew::finish(run::client::serve(&dir, number)),
    }
}
