//! Writing dirty pages back. Every role takes the one path here, and differs only by its policy:
//!
//! 1. **Prepare** a batch: find the dirty neighbours, copy each page, checksum the copies.
//! 2. Flush the WAL once for all of them.
//! 3. **Submit** one write.
//! 4. **Complete** it page by page, with their fingerprints, or **abort** it. What was not written stays dirty.
//!    A victim and the cold pages of its run then join the queue of victims.

mod batch;
mod budget;
mod hints;
mod plan;
mod request;

use std::ops::Range;

use shmem_layout::{FrameId, crash_point};

use self::batch::Batch;
pub(crate) use self::budget::reads_within;
use self::hints::Hints;
pub(crate) use self::plan::{Bounds, Plan};
pub(crate) use self::request::WriteRequest;
use crate::files::{Part, offset_of};
use crate::io::{AlignedBuffer, Done, Extent, Pipeline};
use crate::run::SlotHandle;
use crate::settings::{EngineChoice, Key, Values};
use crate::{Error, IoMode, PAGE_SIZE, Policy, Result, wal};

/// The pipeline that the `io_engine` setting asks for. Only a role may leave I/O in flight, and
/// only on a ring that keeps its slot's byte locked for as long as any of it can land.
pub(crate) fn pipeline_for<T>(me: &SlotHandle) -> Pipeline<T> {
    match me.head().engine() {
        EngineChoice::Sync => Pipeline::inline(),
        EngineChoice::Threads => Pipeline::threads(),
        EngineChoice::Auto | EngineChoice::IoUring => me
            .slot_lock
            .descriptor()
            .and_then(Pipeline::io_uring)
            .unwrap_or_else(|cause| {
                tracing::info!("io_uring is refused ({cause}); using threads");
                Pipeline::threads()
            }),
    }
}

/// [`pipeline_for`], unless I/O is a copy in memory, which only costs more on another thread.
pub(crate) fn overlapping_pipeline<T>(me: &SlotHandle) -> Pipeline<T> {
    let head = me.head();
    match (head.io_mode(Key::Io), head.engine()) {
        (IoMode::Buffered, EngineChoice::Auto) => Pipeline::inline(),
        _ => pipeline_for(me),
    }
}

/// One slot's batches in flight.
#[derive(Debug)]
pub(crate) struct Writeback {
    pipeline: Pipeline<Batch>,
    spare_staging: Vec<AlignedBuffer>,
    hints: Hints,
    /// The frames that batches in flight keep from eviction.
    pins: usize,
    last_completion_ns: u64,
    /// How long we have waited for the device since then.
    waited_ns: u64,
    failure: Option<Error>,
}

impl Writeback {
    /// Writes that are done by the time they are submitted.
    pub fn inline() -> Self {
        Self::on(Pipeline::inline())
    }

    /// Writes that overlap, for a role.
    pub fn overlapping(me: &SlotHandle) -> Self {
        Self::on(overlapping_pipeline(me))
    }

    fn on(pipeline: Pipeline<Batch>) -> Self {
        Self {
            pipeline,
            spare_staging: Vec::new(),
            hints: Hints::default(),
            pins: 0,
            last_completion_ns: 0,
            waited_ns: 0,
            failure: None,
        }
    }

    /// Starts a write of the requested page and its neighbours, and returns their blocks. There are
    /// none if the page is clean, gone, owned or being written, and none for bulk read if the
    /// WAL would have to be flushed. [`Self::finish`] must follow, and reports how writes ended.
    pub fn start(&mut self, me: &SlotHandle, request: WriteRequest) -> Result<Range<u64>> {
        let policy = me.head().policy(request.writer);
        let pin_limit = pin_limit(me, &policy);
        let depth = (policy.in_flight as usize).min(me.files().descriptor_limit());
        let wanted = pin_limit.min(policy.max_pages as usize);
        while self.pipeline.in_flight() >= depth || self.pins + wanted > pin_limit {
            if !self.complete_next(me) {
                break;
            }
        }

        let Some(mut batch) = Batch::prepare(me, request, &policy, &mut self.spare_staging) else {
            return Ok(0..0);
        };
        crash_point!("writeback.prepared");
        let blocks = batch.blocks();
        match make_extent(me, &mut batch) {
            Ok(Some(extent)) => {
                self.pins += batch.frames.pages();
                let submitted_ns = me.now_ns();
                batch.submitted_ns = submitted_ns;
                self.pipeline.submit(extent, batch);
                self.waited_ns += me.now_ns() - submitted_ns;
                crash_point!("writeback.submitted");
            }
            // The relation has been dropped, and its pages need never be written.
            Ok(None) => {
                batch.frames.finish(usize::MAX);
                queue_victims(me, &batch.leaving);
            }
            Err(error) => return Err(error),
        }
        while let Some(done) = self.pipeline.poll() {
            self.complete(me, done);
        }
        Ok(blocks)
    }

    /// How many pages are being written.
    pub fn pages_in_flight(&self) -> usize {
        self.pins
    }

    /// Whether a write has failed since the last [`Self::finish`].
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Waits for every write, and reports the first that failed.
    pub fn finish(&mut self, me: &SlotHandle) -> Result<()> {
        while self.complete_next(me) {}
        self.failure.take().map_or(Ok(()), Err)
    }

    /// [`Self::start`] and [`Self::finish`].
    pub fn write(&mut self, me: &SlotHandle, request: WriteRequest) -> Result<Range<u64>> {
        let started = self.start(me, request);
        self.finish(me).and(started)
    }

    /// Waits for a write to end, unless none is in flight.
    fn complete_next(&mut self, me: &SlotHandle) -> bool {
        let started_ns = me.now_ns();
        let Some(done) = self.pipeline.wait() else {
            return false;
        };
        self.waited_ns += me.now_ns() - started_ns;
        self.complete(me, done);
        true
    }

    fn complete(
        &mut self,
        me: &SlotHandle,
        Done {
            job: batch,
            extent,
            transferred,
        }: Done<Batch>,
    ) {
        let (files, now) = (me.files(), me.now_ns());
        let (file, written) = (
            batch.fork.id.file_of(batch.first),
            transferred.bytes / PAGE_SIZE,
        );
        crash_point!("writeback.written");
        files.note_unsynced(batch.fork, file, extent.file());
        let (is_buffered, staging) = (!extent.file().is_direct(), extent.into_buffer());
        let on_disk = &staging[batch.bytes.start..][..written * PAGE_SIZE];
        let noted = if written > 0 {
            files.note_written(batch.fork, batch.first, on_disk)
        } else {
            Ok(())
        };
        crash_point!("writeback.noted");
        let (request, pages) = (batch.request, batch.frames.pages());
        batch.frames.finish(if noted.is_ok() { written } else { 0 });
        self.failure = self.failure.take().or(noted.err());
        me.end_writing();
        self.pins -= pages;
        self.spare_staging.push(staging);
        queue_victims(me, &batch.leaving);
        let waited_ns = std::mem::take(&mut self.waited_ns);

        let counters = me.counters(batch.request.context);
        if written > 0 {
            counters.write_pages.record(written as u64);
            counters.write_ns.record(now - batch.submitted_ns);
        }
        match transferred.error {
            Some(cause) => {
                let block = batch.first + written as u64;
                let error = files.failed(
                    &format!("write block {block} to"),
                    &file.path(Part::Pages),
                    cause,
                );
                self.failure.get_or_insert(error.with_block(block as u32));
            }
            None => {
                counters.run_evictions.add(batch.run_evictions);
                counters.gap_pages.add(batch.gap_pages);
                // Time spent behind other batches is not this one's cost.
                let service_ns = now - batch.submitted_ns.max(self.last_completion_ns);
                budget::account(me, request, pages, batch.prepare_ns + service_ns, waited_ns);
                if is_buffered {
                    self.hints.add(
                        me,
                        batch.request,
                        file,
                        offset_of(batch.first),
                        transferred.bytes as u64,
                    );
                }
            }
        }
        self.last_completion_ns = now;
    }
}

fn queue_victims(me: &SlotHandle, frames: &[FrameId]) {
    for &frame in frames {
        me.head().victims.push(frame);
        crash_point!("writeback.victim_queued");
    }
}

/// A fair fraction of the pool, so that combining never starves a fetch.
fn pin_limit(me: &SlotHandle, policy: &Policy) -> usize {
    let divisor = if policy.in_flight > 1 { 8 } else { 16 };
    (policy.max_pins as usize)
        .min(me.segment.pool().frames() / divisor)
        .max(1)
}

/// The only way to a batch's write, so that no page reaches the disk before its WAL. On success
/// the member is marked as writing.
fn make_extent(me: &SlotHandle, batch: &mut Batch) -> Result<Option<Extent>> {
    if me.files().fork_of(batch.fork.tag).is_none() {
        return Ok(None);
    }
    if let Some(block) = batch.scribbled {
        // The files and the log still have the page as it was committed.
        let cause = format!(
            "block {block} of relation {} was changed in the pool outside any change",
            batch.fork.id.relation()
        );
        return Err(me
            .files()
            .poison(&cause, "look for unsafe code that writes to pages"));
    }
    if batch.lsn_max > me.head().wal.flushed() {
        me.counters(batch.request.context).forced_wal_flushes.add(1);
        wal::flush(me, batch.lsn_max)?;
    }
    me.begin_writing()?;
    let file = me
        .files()
        .open_to_write(batch.fork, batch.first, Part::Pages);
    if !matches!(file, Ok(Some(_))) {
        me.end_writing();
    }
    Ok(file?.map(|file| {
        Extent::write(
            file,
            offset_of(batch.first),
            std::mem::take(&mut batch.staging),
            batch.bytes.clone(),
        )
    }))
}
