//! Lets the host end its thread's waits, as an interpreter must at Ctrl-C.

use std::cell::Cell;

use crate::{Error, ErrorKind, Result};

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `work` on this thread, and ends its waits once `is_interrupted` says so.
///
/// A wait for a page, lock, slot, sync or checkpoint, or for a group that is starting or stopping, then
/// fails with [`Cancelled`](ErrorKind::Cancelled), and the error's [outcome](Error::outcome) says what
/// became of the call. `is_interrupted` is called between sleeps, at least every 16 ms, and pages may be
/// held meanwhile. Work that does not wait, such as a recovery, is not interrupted.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// static CTRL_C: AtomicBool = AtomicBool::new(false); // set by a signal handler
/// millpond::interruptible(|| CTRL_C.load(Ordering::Relaxed), || store.checkpoint())?;
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[inline]
pub fn interruptible<T>(is_interrupted: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_INTERRUPTED.set(self.0);
        }
    }

    let _outer = Restore(IS_INTERRUPTED.replace(Some(is_interrupted)));
    work()
}

/// Fails if the host wants this thread's wait to end.
pub(crate) fn check() -> Result<()> {
    match IS_INTERRUPTED.get() {
        Some(is_interrupted) if is_interrupted() => {
            Err(Error::new(ErrorKind::Cancelled, "the wait was interrupted"))
        }
        _ => Ok(()),
    }
}

/// Sleeps as one step of a wait.
pub(crate) fn pause(time: std::time::Duration) -> Result<()> {
    std::thread::sleep(time);
    check()
}
