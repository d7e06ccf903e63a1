//! The second pass of recovery: it gathers the log's page changes, as many at a time as the pool is
//! large, and has them redone in block order. Each page belongs to one worker.

use std::collections::HashMap;

use shmem_layout::{RelationKey, Tag};

use super::survey::Survey;
use super::worker::{Rules, Tasks, Worker};
use crate::files::control::Control;
use crate::pool::expect_pages;
use crate::run::{SlotHandle, UTILITY_SLOTS};
use crate::settings::{Key, Values};
use crate::wal::record::Record;
use crate::wal::{self, Reader};
use crate::{PAGE_SIZE, Result};

/// Blocks go to workers in stripes this wide, so that neighbours are read and written together.
const STRIPE_PAGES: u32 = 256;
/// Fewer changes than this are not worth a thread.
const PARALLEL_FROM: usize = 512;
/// The most private memory for one round. A page that changes in several is read once for each.
const ROUND_BYTES_MAX: usize = 256 << 20;
/// A log this long may change more pages than a new pool has frames.
const LONG_LOG_BYTES: u64 = 256 << 10;
/// Each worker's writes in flight can keep an eighth of the pool from the others.
const FRAMES_PER_WORKER: usize = 16;

pub(super) fn replay(
    me: &SlotHandle,
    control: &Control,
    survey: &Survey,
    keys: &HashMap<u64, RelationKey>,
    rules: Rules,
) -> Result<()> {
    // A pool that sizes itself must leave as much again for the rounds.
    let most = ROUND_BYTES_MAX.min(me.segment.pool().allowed.get() as usize * PAGE_SIZE) / 2;
    if survey.end - control.redo > LONG_LOG_BYTES {
        expect_pages(&me.segment, most / PAGE_SIZE);
    }
    let mut workers = start_workers(me, rules)?;
    let mut rounds: Vec<_> = workers.iter().map(|_| Tasks::default()).collect();
    let round_bytes = ROUND_BYTES_MAX.min(me.segment.pool().size() * PAGE_SIZE);
    let mut reader = Reader::new(me.files(), control, control.redo..survey.end);
    let mut last_relation = None;
    while reader.position < survey.end {
        let entries = reader.next_batch()?;
        for entry in &entries {
            let Record::Change(changes) = entry.record else {
                continue;
            };
            for change in changes.filter(|it| {
                !survey
                    .replayed
                    .is_truncated_after(it.fork, it.block.into(), entry.lsn)
            }) {
                let relation = change.fork.relation();
                let known = last_relation.filter(|&(id, _)| id == relation);
                let (_, key) =
                    *last_relation.insert(known.unwrap_or_else(|| (relation, keys.get(&relation))));
                let Some(&key) = key else { continue };
                let worker = (relation as u32).wrapping_add(change.block / STRIPE_PAGES) as usize
                    % workers.len();
                rounds[worker].push(
                    Tag::new(key, change.fork.index(), change.block),
                    entry.lsn,
                    &change,
                );
            }
        }
        if entries.is_empty() && reader.position < survey.end {
            return Err(wal::damage(
                me.files(),
                reader.position,
                "changed while it was being replayed,",
            ));
        }
        if reader.position >= survey.end
            || rounds.iter().map(Tasks::bytes).sum::<usize>() >= round_bytes
        {
            redo_round(me, &mut workers, &mut rounds)?;
            let total = survey.end - control.redo;
            me.head()
                .run
                .recovery
                .set((total + reader.position - control.redo) / 2, total);
        }
    }
    Ok(())
}

fn start_workers(me: &SlotHandle, rules: Rules) -> Result<Vec<Worker>> {
    let count = match me.head().size(Key::RecoveryWorkers) {
        0 => std::thread::available_parallelism().map_or(1, usize::from),
        count => count,
    };
    let frames = me.segment.pool().size();
    let most = if frames < 1024 {
        (frames / FRAMES_PER_WORKER).clamp(1, 4)
    } else {
        UTILITY_SLOTS.len() - 1
    };
    (0..count.min(most))
        .map(|_| Worker::new(me, rules))
        .collect()
}

fn redo_round(me: &SlotHandle, workers: &mut [Worker], rounds: &mut [Tasks]) -> Result<()> {
    let is_small = rounds.iter().map(Tasks::len).sum::<usize>() < PARALLEL_FROM;
    let room = me.segment.unused_frames() / workers.len();
    let mut jobs = workers.iter_mut().zip(rounds);
    if is_small {
        return jobs.try_for_each(|(worker, tasks)| worker.redo(tasks, room));
    }
    std::thread::scope(|scope| {
        let own = jobs.next();
        let threads: Vec<_> = jobs
            .map(|(worker, tasks)| scope.spawn(move || worker.redo(tasks, room)))
            .collect();
        let outcome = own.map_or(Ok(()), |(worker, tasks)| worker.redo(tasks, room));
        let joined = threads.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        joined.fold(outcome, Result::and)
    })
}
