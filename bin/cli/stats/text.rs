//! The counters as tables for people. Rows and tables in which nothing happened are left out.

use millpond::{Cut, IoStats, PAGE_SIZE, Residency, Stats};

use super::derived::{SIZE_CLASSES, actor, by_size_class, describe_views, wal_since_checkpoint};
use crate::cli::format::{Table, human_time, latency, mean, percent};
use crate::common::sizes::human_bytes;

const CUTS: [Cut; Cut::ALL.len()] = *Cut::ALL.first_chunk().unwrap();

pub fn render(stats: &Stats, residency: &[Residency], replication: &[String]) -> String {
    let summary = (replication.iter()).fold(summary(stats), |text, line| format!("{text}\n{line}"));
    let tables = [
        pool(stats),
        reads(stats),
        writes(stats),
        write_sizes(stats),
        cuts(stats),
        combining(stats),
        files(stats),
        relations(residency),
    ];
    let tables = tables.iter().filter(|table| !table.is_empty());
    tables.fold(summary, |text, table| format!("{text}\n\n{table}"))
}

fn summary(stats: &Stats) -> String {
    let (wal, checkpoints, recovery) = (&stats.wal, &stats.checkpoints, &stats.recovery);
    let mut lines = vec![
        format!(
            "Run          up {}, pool of {}, {} reaped, {} restarts",
            human_time(stats.uptime),
            human_bytes(stats.pool_pages * PAGE_SIZE as u64),
            stats.reaped,
            stats.restarts
        ),
        format!(
            "Changes      {} commits, {} rollbacks, {} deadlocks",
            stats.commits, stats.rollbacks, stats.deadlocks
        ),
        format!(
            "Flushes      {} waits, median {}, p99 {}, p99.9 {}",
            stats.commit_latency.count(),
            latency(&stats.commit_latency, 0.5),
            latency(&stats.commit_latency, 0.99),
            latency(&stats.commit_latency, 0.999)
        ),
        format!(
            "WAL          {} of {} in use, {} records, {} page images",
            human_bytes(wal_since_checkpoint(stats)),
            human_bytes(wal.limit),
            wal.records,
            wal.images
        ),
        format!(
            "             {} in {} writes ({}), {} syncs ({})",
            human_bytes(wal.bytes_written),
            wal.writes,
            human_time(wal.write_time),
            wal.syncs,
            human_time(wal.sync_time)
        ),
        format!(
            "Checkpoints  {} done ({} timed, {} requested, {} by WAL size), the last in {}",
            checkpoints.completed,
            checkpoints.timed,
            checkpoints.requested,
            checkpoints.by_wal_size,
            human_time(checkpoints.last_duration)
        ),
    ];
    lines.extend(checkpoints.progress.iter().map(|pages| {
        let (done, total) = (pages.done, pages.total);
        format!("             one is running, at {done} of {total} pages")
    }));
    if stats.views.open + stats.views.versions_kept > 0 {
        lines.push(format!("Views        {}", describe_views(&stats.views)));
    }
    if recovery.records > 0 {
        lines.push(format!(
            "Recovery     {} records, {}, in {}",
            recovery.records,
            human_bytes(recovery.bytes),
            human_time(recovery.redo_time)
        ));
    }
    lines.join("\n")
}

/// A row for each role and context of which `cells` has something to say.
fn by_actor<const N: usize>(
    stats: &Stats,
    title: &str,
    header: [&str; N],
    cells: impl Fn(&IoStats) -> [String; N],
) -> Table {
    let mut table = Table::new(1, [title].into_iter().chain(header));
    for row in &stats.io {
        let cells = cells(row);
        if cells.iter().any(|cell| cell != "0" && cell != "-") {
            table.row([actor(row)].into_iter().chain(cells));
        }
    }
    table
}

fn pool(stats: &Stats) -> Table {
    let header = ["hits", "misses", "hit ratio", "evictions", "reuses"];
    by_actor(stats, "POOL", header, |io| {
        [
            io.hits.to_string(),
            io.misses.to_string(),
            percent(io.hits, io.hits + io.misses),
            io.evictions.to_string(),
            io.reuses.to_string(),
        ]
    })
}

const TRANSFER_HEADER: [&str; 6] = ["count", "pages", "each", "time", "median", "p99"];

fn reads(stats: &Stats) -> Table {
    by_actor(stats, "READS", TRANSFER_HEADER, |io| {
        [
            io.reads.to_string(),
            io.pages_read.to_string(),
            mean(io.pages_read, io.reads),
            human_time(io.read_time),
            latency(&io.read_latency, 0.5),
            latency(&io.read_latency, 0.99),
        ]
    })
}

fn writes(stats: &Stats) -> Table {
    by_actor(stats, "WRITES", TRANSFER_HEADER, |io| {
        [
            io.writes.to_string(),
            io.pages_written.to_string(),
            mean(io.pages_written, io.writes),
            human_time(io.write_time),
            latency(&io.write_latency, 0.5),
            latency(&io.write_latency, 0.99),
        ]
    })
}

fn write_sizes(stats: &Stats) -> Table {
    by_actor(stats, "WRITES BY PAGES", SIZE_CLASSES, |io| {
        by_size_class(&io.write_pages).map(|writes| writes.to_string())
    })
}

fn cuts(stats: &Stats) -> Table {
    by_actor(stats, "CUT SHORT BY", CUTS.map(Cut::name), |io| {
        CUTS.map(|cause| {
            let found = io.cuts.iter().find(|(cut, _)| *cut == cause);
            found.map_or(0, |(_, count)| *count).to_string()
        })
    })
}

fn combining(stats: &Stats) -> Table {
    let header = [
        "median added",
        "p99 added",
        "overruns",
        "WAL flushes",
        "left by run",
        "gap pages",
    ];
    by_actor(stats, "BATCHES", header, |io| {
        [
            latency(&io.added_latency, 0.5),
            latency(&io.added_latency, 0.99),
            io.overruns.to_string(),
            io.forced_wal_flushes.to_string(),
            io.run_evictions.to_string(),
            io.gap_pages.to_string(),
        ]
    })
}

fn files(stats: &Stats) -> Table {
    let header = [
        "extends",
        "pages",
        "time",
        "writebacks",
        "time",
        "fsyncs",
        "time",
    ];
    by_actor(stats, "FILES", header, |io| {
        [
            io.extends.to_string(),
            io.pages_extended.to_string(),
            human_time(io.extend_time),
            io.writebacks.to_string(),
            human_time(io.writeback_time),
            io.fsyncs.to_string(),
            human_time(io.fsync_time),
        ]
    })
}

fn relations(residency: &[Residency]) -> Table {
    let header = ["IN THE POOL", "pages", "dirty", "pinned"];
    let usage = ["usage 0", "1", "2", "3", "4", "5"];
    let mut table = Table::new(1, header.into_iter().chain(usage));
    for relation in residency {
        let counts = [relation.pages, relation.dirty, relation.pinned];
        let counts = counts.iter().chain(&relation.usage).map(u64::to_string);
        table.row([relation.relation.clone()].into_iter().chain(counts));
    }
    table
}
