//! `replicate`, `follow` and `promote`, and the commands that read an archive at a URL.

mod bucket;
mod follow;
pub mod lag;
pub mod read;
mod replicate;
mod secrets;
mod services;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Subcommand;
use millpond::replica::{Moment, Remote};
use millpond::{Error, ErrorKind};
use serde_json::{Value, json};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::services::Use;
pub use self::services::is_url;
use crate::common::interrupt;

#[derive(Debug, Subcommand)]
pub enum Command {
    Replicate(replicate::Replicate),
    Follow(follow::Follow),
    Promote(follow::Promote),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Replicate(replicate) => replicate.run(),
        Command::Follow(follow) => follow.run(),
        Command::Promote(promote) => promote.run(),
    }
}

/// The archive in `bucket`. A command that `lasts` says what it does, and the others only warn.
fn remote(bucket: bucket::Storage, lasts: bool) -> Result<Remote> {
    let level = if lasts {
        tracing::Level::INFO
    } else {
        tracing::Level::WARN
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    // The lines of other crates could quote a request, with its signature.
    let ours = Targets::new().with_target("millpond", level);
    let _ = tracing_subscriber::registry()
        .with(lines.log_internal_errors(false))
        .with(ours)
        .try_init();
    Ok(Remote::new(bucket).cancel_on(interrupt::watch()?))
}

/// Whether opening the store again gets past this.
fn is_passing(error: &Error) -> bool {
    error.is_retryable()
        || matches!(
            error.kind(),
            ErrorKind::Poisoned | ErrorKind::SegmentLost | ErrorKind::ViewTooOld
        )
}

/// A time that is more than zero, which may also be given in days.
fn time_span(text: &str) -> Result<Duration, String> {
    let span = match text.trim().strip_suffix(['d', 'D']) {
        Some(days) => {
            millpond::parse_duration(&format!("{days}h")).map(|hours| hours.saturating_mul(24))
        }
        None => millpond::parse_duration(text),
    };
    (span.ok().filter(|span| !span.is_zero()))
        .ok_or("write a time above zero with ms, s, min, h or d, as in 500ms or 7d".into())
}

fn rfc3339(time: SystemTime) -> String {
    // The library's times are within 2^64 nanoseconds of 1970.
    jiff::Timestamp::try_from(time)
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}

fn moment_json(moment: Moment) -> Value {
    json!({ "lsn": moment.lsn.get(), "time": rfc3339(moment.time) })
}
