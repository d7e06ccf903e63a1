//! What a workload gives the stress, and the plan that it is made from.

use anyhow::Result;
use millpond::Store;
use serde::{Deserialize, Serialize};

/// A load whose result can be checked from the store alone, whoever was killed and when.
///
/// Each client numbers its commits from 1 and keeps its last number in the store. The process that
/// replaces a killed client has the same client number, and goes on from there.
pub trait Workload {
    /// Makes the starting state, over whatever an interrupted set-up has left.
    fn set_up(&self, store: &Store) -> Result<()>;

    /// Called once in each client process.
    fn client(&self, store: &Store, number: usize) -> Result<Box<dyn Client>>;

    /// Examines a store with no clients. `acknowledged[n]` is the last commit that client `n`
    /// reported durable; the store may hold later ones, and more clients than are listed.
    fn check(&self, store: &Store, acknowledged: &[u64]) -> Result<Findings>;
}

/// One client's side of a workload.
pub trait Client {
    /// Does one operation, and returns this client's last commit if that is now durable.
    ///
    /// After a retryable `millpond::Error` it is called again. Any other error fails the stress.
    fn step(&mut self) -> Result<Option<u64>>;

    /// Whether a step since the last call was bulk work, which takes long without being stalled.
    fn take_was_bulk(&mut self) -> bool;
}

/// What a check found wrong.
#[derive(Debug, Default)]
pub struct Findings {
    /// Acknowledged commits that are missing.
    pub lost: u64,
    /// A sentence for each fault, lost commits included.
    pub problems: Vec<String>,
}

/// Decides a workload's data and every commit. It is kept in the store, so that a copy can be
/// checked and a later run can go on.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Plan {
    pub seed: u64,
    /// About how much data the clients work on.
    pub data_bytes: u64,
}
