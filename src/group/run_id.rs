//! A run's name, and which bytes of the store's directory mean what.
//!
//! Alive means holding a kernel lock on one's byte. Each run has bytes of its own, so that the
//! stragglers of one can never be taken for members of the next.
//!
//! ```text
//!  0, 1                the gate: held alone, and shared
//!  id * 8192 + n       slot n, and after the slots the bytes for users, `serve` and `stop`
//!  2^60 + id           presence
//!  2^61 + id           only on the file `lock`: users again, where they can be waited for
//! ```

use std::io;
use std::ops::Range;

use shmem_layout::SlotId;

use crate::run::UTILITY_SLOTS;
use crate::sys::{Locks, random};

pub(super) const GATE_ALONE: Range<u64> = 0..1;
pub(super) const GATE_SHARED: Range<u64> = 1..2;

const IDS: u64 = 1 << 44;
const BYTES_PER_RUN: u64 = 8192;
const PRESENCE: u64 = 1 << 60;
const _: () = assert!(IDS * BYTES_PER_RUN <= PRESENCE);

/// Random, so that it depends on no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunId(pub u64);

impl RunId {
    pub fn new() -> Self {
        Self(1 + random() % (IDS - 1))
    }

    /// The runs whose presence byte somebody other than `locks` holds.
    pub fn present(locks: &Locks) -> io::Result<Vec<Self>> {
        let bytes = locks.list(PRESENCE..PRESENCE + IDS)?;
        Ok(bytes
            .into_iter()
            .map(|byte| Self(byte - PRESENCE))
            .collect())
    }

    /// Shared by every process that has the run's pool, and so may write to the store's files.
    pub fn presence(self) -> Range<u64> {
        PRESENCE + self.0..PRESENCE + self.0 + 1
    }

    fn byte(self, index: u64) -> Range<u64> {
        let byte = self.0 * BYTES_PER_RUN + index;
        byte..byte + 1
    }

    pub fn slot(self, slot: SlotId) -> Range<u64> {
        self.byte(slot.index() as u64)
    }

    /// The slots of all the roles.
    pub fn roles(self) -> Range<u64> {
        self.byte(0).start..self.byte(UTILITY_SLOTS.start as u64).start
    }

    /// Shared by every open `Store`.
    pub fn users(self) -> Range<u64> {
        self.byte(BYTES_PER_RUN - 3)
    }

    /// [`Self::users`], on the file `lock`.
    pub fn users_on_file(self) -> Range<u64> {
        2 * PRESENCE + self.0..2 * PRESENCE + self.0 + 1
    }

    /// Held by `serve`.
    pub fn server(self) -> Range<u64> {
        self.byte(BYTES_PER_RUN - 2)
    }

    /// Shared by those who want this run to stop. It works even if the segment is lost.
    pub fn stop(self) -> Range<u64> {
        self.byte(BYTES_PER_RUN - 1)
    }
}
