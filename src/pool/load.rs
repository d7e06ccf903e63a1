//! Reading pages into frames: one that is needed now, or stretches of those that have been reserved.

use shmem_layout::{ClaimedFrame, FrameRead, OwnedFrame, Request, Tag, crash_point};

use super::stale_handle;
use crate::files::{ForkRef, PageCheck, Part, offset_of, pieces};
use crate::io::{Done, Extent, Pipeline};
use crate::run::SlotHandle;
use crate::{Context, PAGE_SIZE, Result, sys};

/// The most pages in one read.
pub(crate) const MAX_READ_PAGES: u32 = 64;
/// A gap this short costs less to read through than a second operation does.
pub(crate) const MAX_GAP_PAGES: u32 = 4;
const MAX_IN_FLIGHT: usize = 32;

/// Reads its page into an invalid frame, and makes it valid.
pub(super) fn read_one(
    me: &SlotHandle,
    frame: &mut OwnedFrame<'_>,
    context: Context,
) -> Result<()> {
    let tag = frame.header().tag();
    let fork = me.files().fork_of(tag).ok_or_else(stale_handle)?;
    sys::prefetch(me.segment.versions().address_of(tag));
    let started = me.now_ns();
    me.files()
        .read_raw(fork.id, tag.block().into(), frame.page_mut())?;
    count_read(me, context, 1, started);
    let block = u64::from(tag.block());
    accept(me, frame, &mut me.files().checking(fork, block..block + 1))
}

pub(crate) fn count_read(me: &SlotHandle, context: Context, pages: usize, started_ns: u64) {
    let counters = me.counters(context);
    counters.pages_read.add(pages as u64);
    let elapsed_ns = me.now_ns() - started_ns;
    counters.read_ns.record(elapsed_ns);
    if pages == 1 {
        counters.single_read.record(elapsed_ns);
    }
}

fn accept(me: &SlotHandle, frame: &mut OwnedFrame<'_>, check: &mut PageCheck<'_>) -> Result<()> {
    crash_point!("load.read");
    let tag = frame.header().tag();
    let checked = check.check_owned(tag.block().into(), frame.page());
    // A drop may have emptied the file under us.
    me.files().fork_of(tag).ok_or_else(stale_handle)?;
    frame.validate(checked?);
    Ok(())
}

/// One read in flight.
#[derive(Debug)]
pub(crate) struct PendingRead {
    fork: ForkRef,
    /// Gaps included.
    blocks: std::ops::Range<u64>,
    context: Context,
    started_ns: u64,
}

/// Reads ahead. It reports no errors: a page that it could not read stays invalid, and whoever
/// needs it reads it again and learns why.
#[derive(Debug)]
pub(crate) struct Loader {
    pipeline: Pipeline<PendingRead>,
}

impl Loader {
    pub fn new(pipeline: Pipeline<PendingRead>) -> Self {
        Self { pipeline }
    }

    /// [`Self::start`], for a backend, which waits for its reads itself.
    pub fn read_now(me: &SlotHandle, request: Request) {
        let mut loader = Self::new(Pipeline::inline());
        loader.start(me, request);
        loader.finish(me);
    }

    /// Starts reading those of the requested pages that have a frame reserved.
    /// [`Self::complete_one`] must follow until it says no.
    pub fn start(&mut self, me: &SlotHandle, request: Request) {
        let Some(fork) = me.files().fork_of(request.first) else {
            return;
        };
        let context = Context::ALL[usize::from(request.context) % Context::ALL.len()];
        let first = u64::from(request.first.block());
        for piece in pieces(
            first..first + u64::from(request.pages),
            MAX_READ_PAGES.into(),
        ) {
            while self.pipeline.in_flight() >= MAX_IN_FLIGHT.min(me.files().descriptor_limit()) {
                self.complete_one(me);
            }
            let claim = |block| claim_reserved(me, fork.tag.with_block(block as u32));
            let mut claimed: Vec<_> = piece.clone().map(claim).collect();
            let mut rest = &mut claimed[..];
            while let Some(start) = rest.iter().position(Option::is_some) {
                rest = &mut rest[start..];
                let is_long_gap = |window: &[Option<_>]| window.iter().all(Option::is_none);
                let limit = rest
                    .windows(MAX_GAP_PAGES as usize + 1)
                    .position(is_long_gap)
                    .unwrap_or(rest.len());
                let pages = rest[..limit]
                    .iter()
                    .rposition(Option::is_some)
                    .map_or(1, |last| last + 1);
                let first = piece.end - rest.len() as u64;
                let frames =
                    FrameRead::new(&me.segment, rest[..pages].iter_mut().map(Option::take));
                self.submit(
                    me,
                    frames,
                    PendingRead {
                        fork,
                        blocks: first..first + pages as u64,
                        context,
                        started_ns: me.now_ns(),
                    },
                );
                rest = &mut rest[pages..];
            }
        }
        while let Some(done) = self.pipeline.poll() {
            complete(me, done);
        }
    }

    fn submit(&mut self, me: &SlotHandle, frames: FrameRead, read: PendingRead) {
        let first = read.blocks.start;
        match me.files().open(read.fork.id.file_of(first), Part::Pages) {
            Ok(Some(file)) => {
                self.pipeline
                    .submit(Extent::read_frames(file, offset_of(first), frames), read);
                crash_point!("load.submitted");
            }
            Ok(None) => accept_all(me, frames, &read, 0),
            Err(_) => {}
        }
    }

    /// Waits for a read to end, unless none is in flight.
    pub fn complete_one(&mut self, me: &SlotHandle) -> bool {
        self.pipeline
            .wait()
            .map(|done| complete(me, done))
            .is_some()
    }

    /// Waits for every read.
    pub fn finish(&mut self, me: &SlotHandle) {
        while self.complete_one(me) {}
    }
}

/// Owns the frame that has `tag`, if it is waiting for its page and may have it.
fn claim_reserved(me: &SlotHandle, tag: Tag) -> Option<OwnedFrame<'_>> {
    let (segment, relations) = (&me.segment, me.segment.relations());
    let is_invalid = |&id: &_| !segment.frame(id).state().is_valid();
    let id = segment.table().find(tag).filter(is_invalid)?;
    let claimed = ClaimedFrame::try_claim(segment, id, me.id, 0).ok()?;
    let is_wanted = is_invalid(&id)
        && claimed.header().tag() == tag
        && relations.fork(tag).admits(tag.block())
        && relations
            .size(tag)
            .is_some_and(|pages| u64::from(tag.block()) < pages);
    is_wanted.then_some(claimed)?.try_own().ok()
}

fn complete(
    me: &SlotHandle,
    Done {
        job,
        extent,
        transferred,
    }: Done<PendingRead>,
) {
    count_read(me, job.context, job.blocks.clone().count(), job.started_ns);
    if let (Some(frames), Ok(bytes)) = (extent.into_frames(), transferred.into_result()) {
        accept_all(me, frames, &job, bytes);
    }
}

/// Makes the frames valid, after a read that gave `bytes` before the file's end.
fn accept_all(me: &SlotHandle, mut frames: FrameRead, read: &PendingRead, bytes: usize) {
    let mut check = me.files().checking(read.fork, read.blocks.clone());
    for (place, mut frame) in frames.frames() {
        frame.page_mut()[bytes.saturating_sub(place * PAGE_SIZE).min(PAGE_SIZE)..].fill(0);
        let _ = accept(me, &mut frame, &mut check);
    }
}
