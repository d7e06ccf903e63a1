//! The workloads. Each sets up its starting state, and returns one object for each measurement.

mod bulk;
mod group;
mod kv;
mod moments;
mod recovery;
mod relations;
mod restore_last;
mod steady;

use anyhow::Result;
use serde_json::Value;

use super::args::Workload;
use super::bench::Bench;
use super::loops::Operation;

pub fn run(bench: &Bench) -> Result<Vec<Value>> {
    match bench.args.workload {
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
        Workload::KvInsert => kv::insert(bench),
        Workload::KvOverwrite => kv::overwrite(bench),
        Workload::KvCompact => kv::compact(bench),
        Workload::ViewRead => moments::view_read(bench),
        Workload::ViewUpdate => moments::view_update(bench),
        Workload::LongChange => moments::long_change(bench),
        Workload::Join => group::join(bench),
        Workload::Idle => group::idle(bench),
    }
}
