//! Starting threads in a host, and telling one thread from every other, in whatever process or namespace it runs.

use std::cell::Cell;
use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

thread_local! {
    static TOKEN: Cell<u64> = const { Cell::new(0) };
}

/// A random number that stands for the calling thread. It is never zero.
#[inline(always)]
pub(crate) fn token() -> u64 {
    match TOKEN.get() {
        0 => draw(),
        token => token,
    }
}

#[cold]
fn draw() -> u64 {
    let token = super::random().max(1);
    TOKEN.set(token);
    token
}

/// The thread that goes on in a forked child is another one.
pub(super) fn forget_token() {
    TOKEN.set(0);
}

/// Starts a thread that takes none of the host's signals.
pub(crate) fn spawn_unsignalled(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    spawned.map(drop)
}
