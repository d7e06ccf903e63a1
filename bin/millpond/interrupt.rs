//! Turns SIGINT and SIGTERM into a flag, so that a command can clean up before it ends.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// How long a command has to end by itself. It may be blocked on a pipe, or behind a stopped role.
const GRACE: Duration = Duration::from_secs(5);

/// The first signal sets the flag. A second one, or the end of the grace, ends the process.
pub fn watch() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        flag::register(signal, Arc::clone(&interrupted))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            thread::sleep(GRACE);
            let _ = low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(interrupted)
}
