//! The command line, and what each form of it runs.

mod args;
mod bank;
mod blows;
mod client;
mod clients;
mod kind;
mod kv;
mod report;
mod resize;
mod tamper;
mod trial;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::common::output::{print, print_json};
use crate::common::{exit, interrupt, overwrite};
use crate::harness::crew;
use crate::harness::group::Scratch;
use args::Args;
use blows::Targets;

pub fn main() -> ExitCode {
    let args = Args::parse();
    if args.kills.is_some() && args.kill == Targets::None {
        let reason = "--kills cannot be reached with --kill none";
        Args::command()
            .error(ErrorKind::ArgumentConflict, reason)
            .exit();
    }
    match (&args.dir, args.client) {
        (Some(dir), Some(number)) => crew::finish(client::run(&args, dir, number)),
        _ => exit::main(|| run(&args)),
    }
}

fn run(args: &Args) -> Result<ExitCode> {
    if let Some(acks) = args.acks.as_deref().filter(|_| !args.check) {
        // A list is written under the second name, and then takes the first.
        for path in [acks, &acks.with_added_extension("new")] {
            overwrite::check(path, "a list of acknowledged commits", "[")?;
        }
    }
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
        print_json(&report.to_json())?;
    } else {
        print(&report)?;
    }
    Ok(if report.ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
