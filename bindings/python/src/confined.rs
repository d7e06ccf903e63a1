//! Views, transactions and locks serve one thread at a time, in one process, until they end.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, TryLockError};
use std::time::Duration;

use crate::call::{Fault, Result, is_interrupted};

static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn count_forks() -> std::io::Result<()> {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only touches an atomic.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        errno => Err(std::io::Error::from_raw_os_error(errno)),
    }
}

pub struct Confined<T> {
    /// What to call it in messages.
    noun: &'static str,
    forks: u32,
    has_ended: AtomicBool,
    /// The thread that has the mutex, or zero.
    user: AtomicUsize,
    value: Mutex<Option<T>>,
}

impl<T> Confined<T> {
    pub fn new(noun: &'static str, value: T) -> Self {
        Confined {
            noun,
            forks: FORKS.load(Relaxed),
            has_ended: AtomicBool::new(false),
            user: AtomicUsize::new(0),
            value: Mutex::new(Some(value)),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub fn is_forked(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_forked() {
            let message = format!(
                "a {} does not cross a fork; get a new one from the store",
                self.noun
            );
            Err(Fault::Own("forked", message))
        } else if self.has_ended() {
            Err(self.ended())
        } else {
            Ok(())
        }
    }

    fn ended(&self) -> Fault {
        Fault::closed(&format!(
            "the {} has ended; use it only inside its block or function",
            self.noun
        ))
    }

    /// It may wait for another thread, so the caller does not have the GIL.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> millpond::Result<R>) -> Result<R> {
        self.locked(|value| Ok(work(value.as_mut().ok_or_else(|| self.ended())?)?))
    }

    /// Ends it, and gives what it held.
    pub fn take(&self) -> Result<T> {
        self.locked(|value| {
            self.has_ended.store(true, Relaxed);
            value.take().ok_or_else(|| self.ended())
        })
    }

    /// What it still holds, for its owner's destructor.
    pub fn remains(&mut self) -> Option<T> {
        self.value.get_mut().ok()?.take()
    }

    #[inline]
    fn locked<R>(&self, work: impl FnOnce(&mut Option<T>) -> Result<R>) -> Result<R> {
        self.check()?;
        // SAFETY: it has no preconditions.
        let me = unsafe { libc::pthread_self() } as usize;
        let mut value = loop {
            match self.value.try_lock() {
                Ok(value) => break value,
                // A panic may have left it half changed.
                Err(TryLockError::Poisoned(poisoned)) => {
                    let mut value = poisoned.into_inner();
                    *value = None;
                    break value;
                }
                Err(TryLockError::WouldBlock)
                    if self.user.load(Relaxed) == me || is_interrupted() =>
                {
                    let message = format!(
                        "a signal handler cannot use the {} whose call it interrupted",
                        self.noun
                    );
                    return Err(Fault::Own("busy", message));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(20)),
            }
        };
        self.user.store(me, Relaxed);
        let result = work(&mut value);
        self.user.store(0, Relaxed);
        result
    }
}
