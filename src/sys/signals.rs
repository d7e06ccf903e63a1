//! Catching signals inside a host for a while. `signal-hook` cannot give them back afterwards.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use shmem_layout::Bell;

const SIGNALS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP];

/// How often each signal has come.
static ARRIVALS: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];
/// Rung at each arrival.
// SAFETY: a bell is one atomic, and starts as zero.
static BELL: Bell = unsafe { std::mem::zeroed() };
/// The host's own actions. They are never freed, since a handler may be reading one.
static HOSTS: [AtomicPtr<SigAction>; 3] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 3];
/// How many traps there are. Several threads may each serve a store.
static TRAPS: Mutex<usize> = Mutex::new(0);

fn hosts_action(index: usize) -> Option<&'static SigAction> {
    // SAFETY: the pointer is null, or leads to an action that was leaked.
    unsafe { HOSTS[index].load(SeqCst).as_ref() }
}

extern "C" fn note(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = SIGNALS.iter().position(|&signal| signal as c_int == number) else {
        return;
    };
    ARRIVALS[index].fetch_add(1, SeqCst);
    BELL.ring();
    match hosts_action(index).map(SigAction::handler) {
        Some(SigHandler::Handler(handler)) => handler(number),
        Some(SigHandler::SigAction(handler)) => handler(number, info, context),
        _ => {}
    }
}

/// While it lives, SIGTERM, SIGINT and SIGHUP are noted, and passed to the host's handlers if it
/// has any. Afterwards they do what they did before.
#[derive(Debug)]
pub(crate) struct SignalTrap {
    taken: [Cell<u32>; 3],
}

impl SignalTrap {
    pub fn set() -> io::Result<Self> {
        let mut traps = TRAPS.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = ARRIVALS
            .each_ref()
            .map(|count| Cell::new(count.load(SeqCst)));
        if *traps == 0 {
            let ours = SigAction::new(
                SigHandler::SigAction(note),
                SaFlags::SA_RESTART,
                SigSet::empty(),
            );
            for (signal, hosts) in SIGNALS.into_iter().zip(&HOSTS) {
                // SAFETY: `note` uses only atomics and a futex, and calls what the host had installed.
                let before = unsafe { sigaction(signal, &ours) }?;
                hosts.store(Box::leak(Box::new(before)), SeqCst);
            }
        }
        *traps += 1;
        Ok(Self { taken })
    }

    /// Waits for a signal, unless the wait `is_over`. [`Self::wake_all`] has that asked again.
    pub fn wait(&self, is_over: impl Fn() -> bool) -> Option<c_int> {
        loop {
            let (ticket, signal) = (BELL.listen(), self.take());
            if signal.is_some() || is_over() {
                return signal;
            }
            BELL.sleep(ticket, Duration::from_secs(3600));
        }
    }

    pub fn wake_all() {
        BELL.ring();
    }

    /// A signal that has come since it was last taken.
    fn take(&self) -> Option<c_int> {
        let is_new = |&index: &usize| {
            let count = ARRIVALS[index].load(SeqCst);
            self.taken[index].replace(count) != count
        };
        (0..SIGNALS.len())
            .find(is_new)
            .map(|index| SIGNALS[index] as c_int)
    }
}

impl Drop for SignalTrap {
    fn drop(&mut self) {
        let mut traps = TRAPS.lock().unwrap_or_else(PoisonError::into_inner);
        *traps -= 1;
        for (index, signal) in SIGNALS.into_iter().enumerate().filter(|_| *traps == 0) {
            // SAFETY: this is the action that the host had.
            let _ = hosts_action(index).map(|action| unsafe { sigaction(signal, action) });
        }
    }
}
