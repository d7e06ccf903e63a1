//! The gate that users' operations pass as they start. A long change that closes it can lose a name
//! only to those that have passed already, so it commits after a few tries. The gate decides only who
//! is served when: commits check their names all the same.

use shmem_layout::Waiting;

use super::Operation;
use super::turns::TURN;
use crate::pool::PoolHandle;
use crate::sys::interrupt;
use crate::{ErrorKind, Result};

impl<'p> Operation<'p> {
    /// [`Self::begin`], once the gate is open.
    pub fn begin_at_gate(pool: &'p PoolHandle) -> Result<Self> {
        let gate = &pool.me.head().catalog.gate;
        while gate.owner().is_some() && wait_at_gate(pool, || gate.owner().is_none())? {
            // If that change has lost, its next try must not find us under way.
            interrupt::pause(TURN)?;
        }
        Ok(Self::begin(pool))
    }

    /// [`Self::begin`], with the gate closed until the operation [ends](Self::end).
    pub fn begin_alone(pool: &'p PoolHandle) -> Result<Self> {
        pool.me.name_thread();
        wait_at_gate(pool, || pool.me.head().catalog.gate.try_lock(pool.me.id))?;
        Ok(Self::begin(pool))
    }
}

/// Waits until `is_done`. Gives `false` instead if the holder is waiting for this thread, or is this
/// thread, which then goes ahead.
fn wait_at_gate(pool: &PoolHandle, is_done: impl Fn() -> bool) -> Result<bool> {
    let (me, bell) = (&pool.me, &pool.me.head().catalog.gate.bell);
    match me.wait(Waiting::Gate, bell, None, || is_done().then_some(())) {
        Err(error) if error.kind() == ErrorKind::Deadlock => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
