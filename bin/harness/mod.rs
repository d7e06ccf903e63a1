//! What the stress and the benchmarks both need to drive a group of real processes.
#![allow(dead_code, reason = "each program uses a part")]

pub mod crew;
pub mod group;
pub mod interrupt;
pub mod work;

use std::time::Duration;

use clap::ValueEnum;
use millpond::{Error, IoMode};
use serde::Serialize;

/// How data files are read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    /// Around the kernel's cache
    Direct,
    /// Through the kernel's cache
    Buffered,
}

impl From<Io> for IoMode {
    fn from(io: Io) -> IoMode {
        match io {
            Io::Direct => IoMode::Direct,
            Io::Buffered => IoMode::Buffered,
        }
    }
}

/// Parses a time given as plain seconds (`2.5`) or with a unit (`500ms`).
pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match text.parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number).ok(),
        Err(_) => millpond::parse_duration(text).ok(),
    }
    .filter(|time| *time <= YEAR)
    .ok_or_else(|| "expected seconds, such as 5, 0.5 or 500ms, up to a year".into())
}

/// Like [`seconds`], but refuses zero.
pub fn positive_seconds(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "must be more than zero".into())
}

/// Rounds to that many decimal places, for printing.
pub fn rounded(value: f64, places: i32) -> f64 {
    let scale = 10f64.powi(places);
    (value * scale).round() / scale
}

/// The library's error behind `error`, if there is one.
pub fn library_error(error: &anyhow::Error) -> Option<&Error> {
    error.downcast_ref()
}
