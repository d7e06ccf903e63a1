//! Turns Ctrl-C into a flag, so that a program can leave by its usual way and clean up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static SEEN: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on SIGINT, SIGTERM and SIGHUP only raise the flag.
pub fn watch() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&SEEN)).context("cannot handle signals")?;
    }
    Ok(())
}

/// Whether one of those signals has come.
pub fn seen() -> bool {
    SEEN.load(Ordering::Relaxed)
}

/// Fails once one of those signals has come.
pub fn check() -> Result<()> {
    ensure!(!seen(), "interrupted");
    Ok(())
}
