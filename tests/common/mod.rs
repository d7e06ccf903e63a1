//! What every test binary shares: scratch directories, client processes and waiting.

// Each binary uses its own part of this.
#![allow(dead_code, unused_imports)]

pub mod bank;
mod client;
pub mod mounts;
pub mod pond;
pub mod preload;
mod processes;
#[cfg(feature = "cli")]
pub mod program;
mod scratch;
mod source;

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

pub use client::{Client, Launch, Me};
pub use millpond::__private::lab::skip;
pub use nix::sys::signal::Signal;
pub use processes::{group_pids, is_alive, is_stopped, kill_group, segments, signal};
pub use scratch::Scratch;
pub use source::crash_points_in;

/// How long a test waits before it calls something a hang. It measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `found` gives something. Panics, naming `what`, if that never happens.
#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "gave up waiting until {what}");
        thread::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// Polls until `holds` is true. Panics, naming `what`, if it never is.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// How much of something a test does: the environment variable, or else `default`.
pub fn scale(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a number"))
    })
}

/// Whether `command` runs and succeeds here. If not, says that the calling test is skipped.
pub fn can_run(command: &[&str]) -> bool {
    let status = Command::new(command[0])
        .args(&command[1..])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    let works = status.is_ok_and(|status| status.success());
    if !works {
        skip(&format!("`{}` does not work here", command.join(" ")));
    }
    works
}

/// Whether this is root. If not, says that the calling test is skipped.
pub fn is_root() -> bool {
    let root = nix::unistd::geteuid().is_root();
    if !root {
        skip("it needs root");
    }
    root
}
