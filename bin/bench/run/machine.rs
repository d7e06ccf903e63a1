//! What the kernel can tell about a measurement.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::stat::makedev;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::{Pid, syncfs};
use serde_json::Value;

/// The monotonic clock, which unlike an `Instant` can be passed between processes.
#[inline]
pub fn now_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has a monotonic clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}

pub fn sleep_until(ns: u64) {
    std::thread::sleep(Duration::from_nanos(ns.saturating_sub(now_ns())));
}

/// The counters of the device under a path, other programs' I/O included. Empty without a device.
#[derive(Debug)]
pub struct Device(Vec<(&'static str, u64)>);

impl Device {
    /// Each counter's name, column in `/proc/diskstats` and unit.
    const COUNTERS: [(&str, usize, u64); 5] = [
        ("read_ios", 3, 1),
        ("read_bytes", 5, 512),
        ("write_ios", 7, 1),
        ("write_bytes", 9, 512),
        ("flushes", 18, 1),
    ];

    pub fn read(path: &Path) -> Device {
        let device = fs::metadata(path).map(|metadata| metadata.dev()).ok();
        let table = fs::read_to_string("/proc/diskstats").unwrap_or_default();
        let columns = |line: &str| -> Vec<u64> {
            line.split_whitespace()
                .map(|word| word.parse().unwrap_or(0))
                .collect()
        };
        let ours = |row: &Vec<u64>| row.len() > 2 && device == Some(makedev(row[0], row[1]));
        let row = table.lines().map(columns).find(ours).unwrap_or_default();
        let counter = |(name, column, unit): (_, usize, u64)| Some((name, row.get(column)? * unit));
        Device(Self::COUNTERS.into_iter().filter_map(counter).collect())
    }

    pub fn since(&self, before: &Device) -> Value {
        let pairs = self.0.iter().zip(&before.0);
        pairs
            .map(|(&(name, new), &(_, old))| (name, new.saturating_sub(old)))
            .collect()
    }
}

pub fn kernel_unwritten_bytes() -> u64 {
    sum_of_sizes("/proc/meminfo", &["Dirty:", "Writeback:"])
}

/// This process's resident memory that is neither shared nor backed by a file.
pub fn private_bytes() -> u64 {
    sum_of_sizes("/proc/self/status", &["RssAnon:"])
}

fn sum_of_sizes(path: &str, labels: &[&str]) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let bytes = |line: &str| {
        let size = labels.iter().find_map(|label| line.strip_prefix(label))?;
        Some(size.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    text.lines().filter_map(bytes).sum()
}

/// The processor time that all of a process's threads have used.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    let time = clock_getcpuclockid(pid).and_then(ClockId::now);
    Ok(time
        .with_context(|| format!("cannot read the CPU time of process {pid}"))?
        .into())
}

/// Writes out what set-up left in the kernel's cache, so that no measurement pays for it.
pub fn settle(dir: &Path) -> Result<()> {
    syncfs(File::open(dir)?).with_context(|| format!("cannot sync {dir:?}"))
}

/// Drops a file, or the files under a directory, from the kernel's cache.
pub fn uncache(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| uncache(&entry?.path()));
    }
    let file = File::open(path)?;
    file.sync_all()?;
    Ok(posix_fadvise(
        &file,
        0,
        0,
        PosixFadviseAdvice::POSIX_FADV_DONTNEED,
    )?)
}
