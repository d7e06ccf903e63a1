//! Gathers statistics from the segment, without stopping anybody.

use std::time::Duration;

use shmem_layout::{Counter, Gauge, Head, OwnCounter, Phase, Segment, Slot};

use super::{
    CheckpointStats, Histogram, IoStats, Progress, RecoveryStats, Stats, ViewStats, WalStats,
};
use crate::settings::{Key, Values};
use crate::sys::{coarse_ns, monotonic_ns};
use crate::{Context, Cut, Lsn, Role};

fn time(nanos: &Counter) -> Duration {
    Duration::from_nanos(nanos.get())
}

fn total(segment: &Segment, counter: impl Fn(&Slot) -> &OwnCounter) -> u64 {
    segment
        .used_slots()
        .map(|(_, slot)| counter(slot).get())
        .sum()
}

impl Stats {
    pub(crate) fn read(segment: &Segment) -> Stats {
        let head = segment.head();
        let counters = &head.counters;
        let rows_of = |role| {
            Context::ALL
                .iter()
                .copied()
                .map(move |context| IoStats::read(segment, role, context))
        };
        Stats {
            uptime: Duration::from_nanos(monotonic_ns().saturating_sub(head.run.started_ns())),
            pool_pages: segment.pool().size() as u64,
            io: Role::ALL.iter().copied().flat_map(rows_of).collect(),
            commits: total(segment, |slot| &slot.commits),
            rollbacks: total(segment, |slot| &slot.rollbacks),
            deadlocks: counters.deadlocks.get(),
            reaped: counters.reaped.get(),
            restarts: head.run.restarts(),
            commit_latency: Histogram::read(&counters.commit_ns),
            wal: WalStats::read(segment),
            views: ViewStats::read(segment),
            checkpoints: CheckpointStats::read(head),
            recovery: RecoveryStats {
                records: counters.redo_records.get(),
                bytes: counters.redo_bytes.get(),
                redo_time: time(&counters.redo_ns),
            },
        }
    }
}

impl IoStats {
    fn read(segment: &Segment, role: Role, context: Context) -> IoStats {
        let io = &segment.head().counters.io[role as usize][context as usize];
        // The first slots are the roles', in order, and the rest are backends'.
        let slots = segment
            .used_slots()
            .filter(|(id, _)| id.index().min(Role::Backend as usize) == role as usize);
        let write_pages = Histogram::read(&io.write_pages);
        let read_latency = Histogram::read(&io.read_ns);
        IoStats {
            role,
            context,
            hits: slots
                .map(|(_, slot)| slot.hits[context as usize].get())
                .sum(),
            misses: io.misses.get(),
            reads: read_latency.count(),
            pages_read: io.pages_read.get(),
            writes: write_pages.count(),
            pages_written: write_pages.sum(),
            writebacks: io.writebacks.get(),
            extends: io.extends.get(),
            pages_extended: io.pages_extended.get(),
            evictions: io.evictions.get(),
            run_evictions: io.run_evictions.get(),
            gap_pages: io.gap_pages.get(),
            reuses: io.reuses.get(),
            fsyncs: io.fsyncs.get(),
            forced_wal_flushes: io.forced_wal_flushes.get(),
            overruns: io.overruns.get(),
            read_time: time(&io.read_ns.sum),
            write_time: time(&io.write_ns.sum),
            writeback_time: time(&io.writeback_ns),
            extend_time: time(&io.extend_ns),
            fsync_time: time(&io.fsync_ns),
            cuts: Cut::ALL
                .iter()
                .copied()
                .map(|cut| (cut, io.cuts[cut as usize].get()))
                .collect(),
            write_pages,
            read_latency,
            write_latency: Histogram::read(&io.write_ns),
            added_latency: Histogram::read(&io.added_ns),
        }
    }
}

impl WalStats {
    fn read(segment: &Segment) -> WalStats {
        let head = segment.head();
        WalStats {
            // In this order, so that none is seen ahead of the next.
            redo: Lsn(head.checkpoints.durable_redo()),
            durable: Lsn(head.wal.flushed()),
            inserted: Lsn(head.wal.tail()),
            records: total(segment, |slot| &slot.records),
            images: total(segment, |slot| &slot.images),
            writes: head.counters.wal_writes.get(),
            bytes_written: head.counters.wal_bytes_written.get(),
            syncs: head.counters.wal_syncs.get(),
            limit: head.get(Key::MaxWalSize),
            write_time: time(&head.counters.wal_write_ns),
            sync_time: time(&head.counters.wal_sync_ns),
        }
    }
}

pub(crate) fn age_of_view(slot: &Slot) -> Duration {
    Duration::from_nanos(coarse_ns().saturating_sub(slot.horizon.opened_ns()))
}

impl ViewStats {
    fn read(segment: &Segment) -> ViewStats {
        let (views, index) = (&segment.head().views, segment.old_versions());
        let ages: Vec<_> = (segment.open_views())
            .map(|(id, _)| age_of_view(segment.slot(id)))
            .collect();
        let relations = segment.relations().in_use();
        ViewStats {
            open: ages.len() as u64,
            oldest_age: ages.into_iter().max().unwrap_or_default(),
            version_pages: index.used() as u64,
            version_limit: index.capacity() as u64,
            versions_kept: views.saved.get(),
            expired: views.expired.get(),
            dropped_relations: relations
                .filter(|(_, entry)| entry.status().1 == Phase::Retired)
                .count() as u64,
        }
    }
}

impl CheckpointStats {
    fn read(head: &Head) -> CheckpointStats {
        let timed = head.counters.checkpoints_timed.get();
        let requested = head.counters.checkpoints_requested.get();
        let by_wal_size = head.counters.checkpoints_by_wal_size.get();
        CheckpointStats {
            completed: timed + requested + by_wal_size,
            timed,
            requested,
            by_wal_size,
            pages_written: head.counters.checkpoint_pages.get(),
            last_duration: time(&head.counters.last_checkpoint_ns),
            progress: Progress::read(&head.checkpoints.progress),
        }
    }
}

impl Progress {
    pub(crate) fn read(gauge: &Gauge) -> Option<Progress> {
        gauge.get().map(|(done, total)| Progress { done, total })
    }
}
