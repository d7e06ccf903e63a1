//! Waiting for the read guards on pages that a long change replaces without owning their frames.
//! Guards of views are no obstacle, since those go on seeing the same bytes.

use std::time::{Duration, Instant};

use shmem_layout::{FrameId, Horizon, RelationKey, Segment, SlotId, Tag, Waiting, crash_point};

use crate::Result;
use crate::run::SlotHandle;

/// The longest that new readers are kept out for the sake of one who does not leave.
const LONGEST_BAR: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_micros(50);

fn find_reader(segment: &Segment, is_wanted: impl Fn(Tag) -> bool) -> Option<(SlotId, FrameId)> {
    let readers = (segment.used_slots()).filter(|(_, slot)| slot.horizon.get() == Horizon::NOW);
    readers
        .flat_map(|(id, _)| {
            (segment.shares()[id.index()].held()).map(move |(_, frame)| (id, frame))
        })
        .find(|&(_, frame)| is_wanted(segment.frame(frame).tag()))
}

fn await_reader(me: &SlotHandle, (reader, frame): (SlotId, FrameId)) -> Result<()> {
    let (shares, bell) = (
        &me.segment.shares()[reader.index()],
        &me.segment.frame(frame).bell,
    );
    let gone = || shares.cell_of(frame).is_none().then_some(());
    me.wait(Waiting::Readers(frame), bell, None, gone)
}

/// Waits until nobody reads the pages that are `wanted`, which get no new readers.
pub(super) fn await_readers(me: &SlotHandle, is_wanted: impl Fn(Tag) -> bool) -> Result<()> {
    while let Some(reader) = find_reader(&me.segment, &is_wanted) {
        await_reader(me, reader)?;
    }
    Ok(())
}

/// Returns with new readers barred from the locked relations `keys`, and with none left on the pages
/// that are `replaced`. The bar is lifted for as long as somebody keeps such a page.
pub(super) fn bar_readers(
    me: &SlotHandle,
    keys: &[RelationKey],
    is_replaced: impl Fn(Tag) -> bool,
) -> Result<()> {
    let entries = || keys.iter().map(|&key| me.segment.relations().entry(key));
    loop {
        entries().for_each(|entry| entry.bar_readers());
        crash_point!("long.readers_barred");
        let started = Instant::now();
        let stayer = loop {
            let Some((slot, frame)) = find_reader(&me.segment, &is_replaced) else {
                return Ok(());
            };
            // One who waits may well be waiting at the bar.
            if me.segment.slot(slot).waiting().is_some() || started.elapsed() >= LONGEST_BAR {
                break (slot, frame);
            }
            std::thread::sleep(POLL);
        };
        entries().for_each(|entry| entry.lift_bar_on_readers());
        await_reader(me, stayer)?;
    }
}
