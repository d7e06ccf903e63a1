//! A futex that costs one load to ring when nobody listens.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::sync::{self, AtomicU32, Shared};

const LISTENED_TO: u32 = 1;

/// Waiters listen, check their condition, and sleep. Others change the condition, then ring.
///
/// A ringer can die half way, so every sleep has a timeout.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct Bell {
    /// The number of rings, above the `LISTENED_TO` bit.
    word: AtomicU32,
}

/// The moment from which a listener hears rings.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u32);

impl Bell {
    /// Starts listening. Check the condition after this and before [`Bell::sleep`].
    pub fn listen(&self) -> Ticket {
        Ticket(self.word.fetch_or(LISTENED_TO, SeqCst) | LISTENED_TO)
    }

    /// Sleeps unless the bell has rung since `ticket`.
    pub fn sleep(&self, ticket: Ticket, timeout: Duration) {
        sync::futex_wait(&self.word, ticket.0, timeout);
    }

    /// Wakes all listeners.
    #[inline]
    pub fn ring(&self) {
        let word = self.word.load(SeqCst);
        if word & LISTENED_TO != 0 {
            self.wake(word);
        }
    }

    #[cold]
    fn wake(&self, word: u32) {
        // Adding one clears the bit and counts the ring. Whoever loses leaves it to the winner.
        let rung = word.wrapping_add(1);
        if self
            .word
            .compare_exchange(word, rung, SeqCst, SeqCst)
            .is_ok()
        {
            sync::futex_wake(&self.word);
        }
    }
}
