//! Writing the pages that a checkpoint owes, in order.

use shmem_layout::{Frame, FrameId, FrameState, Phase, Tag, Waiting};

use super::Pace;
use crate::run::SlotHandle;
use crate::writeback::{WriteRequest, Writeback};
use crate::{Context, Result, Writer};

/// Returns once every page that is dirty now and must last has been written, or a write has failed. The caller finishes
/// the writes that are still in flight.
pub(super) fn write_dirty(
    me: &SlotHandle,
    writeback: &mut Writeback,
    pace: &Pace,
    is_closing: bool,
) -> Result<()> {
    let segment = &me.segment;
    let must_last = |tag: Tag| {
        let entry = segment.relations().entry(tag.key());
        match entry.status() {
            (key, Phase::Live) if key == tag.key() => is_closing || !entry.is_unlogged(),
            // Writing a dropped relation's page only cleans its frame.
            _ => !entry.exists(tag.key()),
        }
    };
    let is_owed =
        |frame: &Frame| frame.state().is_dirty() && must_last(frame.tag()) && frame.mark_owed();
    let owed = segment.frames().filter(|(_, frame)| is_owed(frame));
    let mut owed: Vec<(Tag, FrameId)> = owed.map(|(id, frame)| (frame.tag(), id)).collect();
    owed.sort_unstable();
    let request = |tag, frame| WriteRequest {
        frame,
        tag,
        writer: Writer::Checkpointer,
        context: Context::Normal,
        is_victim: false,
    };

    // First whatever can be written without waiting for anyone.
    for (done, &(tag, id)) in owed.iter().enumerate() {
        let state = segment.frame(id).state();
        if !state.is_owed() || !state.awaits_write() {
            continue;
        }
        me.head()
            .checkpoints
            .progress
            .set(done as u64, owed.len() as u64);
        if pace.is_ahead_in_writing(me, done, owed.len()) {
            // With nothing of ours in flight, the device is the foreground's.
            writeback.finish(me)?;
            pace.pause_in_writing(me, done, owed.len())?;
        }
        writeback.start(me, request(tag, id))?;
        if writeback.has_failed() {
            return Ok(());
        }
    }
    writeback.finish(me)?;

    // Then those that were owned or being written. Another's write may have failed.
    for &(_, id) in &owed {
        let frame = segment.frame(id);
        loop {
            let (state, tag) = (frame.state(), frame.tag());
            let waiting = match state.owner() {
                _ if state.writer().is_some() => Waiting::Write(id),
                _ if !state.is_owed() => break,
                Some(_) => {
                    frame.mark_urgent();
                    Waiting::Page(id, tag)
                }
                None => {
                    writeback.write(me, request(tag, id))?;
                    continue;
                }
            };
            let holders = |state: FrameState| (state.owner(), state.writer(), state.is_owed());
            let changed = || (holders(frame.state()) != holders(state)).then_some(());
            me.wait(waiting, &frame.bell, None, changed)?;
        }
    }
    Ok(())
}
