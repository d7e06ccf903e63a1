//! The workloads. Each sets up its starting state, and returns one object for each measurement.

mod bulk;
mod group;
mod recovery;
mod relations;
mod restore_last;
mod steady;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

use super::bench::Bench;
use super::loops::Operation;

/// Room that the pool must have beyond some pages for them to count as fitting, as for the peer.
const POOL_SLACK: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Read 8 bytes of a page
    Read,
    /// Overwrite 64 bytes of a page
    Update,
    /// One change of four pages: data, a teller, a branch and the client's history page
    Tpcb,
    /// Add --data in new pages through the bulk-write ring, then checkpoint
    Append,
    /// Read a cold relation once, through read streams and the bulk-read ring
    Scan,
    /// Write the dirty pages in a checkpoint at full speed
    Checkpoint,
    /// tpcb during a checkpoint spread over --duration, beside the same load without its writes
    SpreadCheckpoint,
    /// How much of a hot half of the pool stays resident through a --pass over --data
    HotSet,
    /// Kill a client under tpcb, and time until it is reaped and a newcomer has committed
    Crash,
    /// Recover the WAL of the update workload
    Redo,
    /// Recover the WAL of creating and dropping empty relations
    DropRecovery,
    /// Drop small relations with dirty pages in the pool
    Drop,
    /// Truncate small relations with dirty pages in the pool
    Truncate,
    /// Copy a relation, then checkpoint
    Copy,
    /// Restore the last of --tables small relations from an archive of --data, then everything
    RestoreLast,
    /// Join a running group from a new process
    Join,
    /// The processor time and shared memory of a group with nothing to do
    Idle,
}

impl Workload {
    pub(super) fn run(self, bench: &Bench) -> Result<Vec<Value>> {
        match self {
            Workload::Read => steady::page_loop(bench, Operation::Read),
            Workload::Update => steady::page_loop(bench, Operation::Update),
            Workload::Tpcb => steady::page_loop(bench, Operation::Tpcb),
            Workload::Append => bulk::append(bench),
            Workload::Scan => bulk::scan(bench),
            Workload::Checkpoint => bulk::checkpoint(bench),
            Workload::SpreadCheckpoint => steady::spread_checkpoint(bench),
            Workload::HotSet => bulk::hot_set(bench),
            Workload::Crash => recovery::crash(bench),
            Workload::Redo => recovery::redo(bench),
            Workload::DropRecovery => recovery::drops(bench),
            Workload::Drop => relations::drop(bench),
            Workload::Truncate => relations::truncate(bench),
            Workload::Copy => relations::copy(bench),
            Workload::RestoreLast => restore_last::run(bench),
            Workload::Join => group::join(bench),
            Workload::Idle => group::idle(bench),
        }
    }
}
