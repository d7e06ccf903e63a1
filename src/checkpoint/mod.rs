//! Checkpoints. One writes no WAL, and can be killed at any step:
//!
//! 1. Move the redo point, and wait until the records before it are applied.
//! 2. Write every page that is dirty then.
//! 3. Take the catalog, and sync the files that changed and their directory.
//! 4. Flush the WAL to its tail, since the catalog may reflect later records.
//! 5. Replace the control file, and only then recycle the WAL.

mod pace;
mod pages;
mod request;
pub(crate) mod resident;
mod sync;

use shmem_layout::crash_point;

pub(crate) use self::pace::{Pace, is_due_by_size};
pub(crate) use self::request::{await_wal_room, checkpoint_now};
use crate::files::control::Control;
use crate::files::holds::Place;
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::wal::record::Record;
use crate::writeback::Writeback;
use crate::{Result, sys, wal};

/// Takes the checkpoint that follows `previous`. Only one slot at a time may. Returns the numbers of
/// the WAL files that are no longer worth keeping, for [`wal::remove_spare_files`].
pub(crate) fn checkpoint(
    me: &SlotHandle,
    previous: &Control,
    writeback: &mut Writeback,
    pace: Pace,
) -> Result<Vec<u64>> {
    let (head, files) = (me.head(), me.files());
    let (redo, clean) = wal::under_insert_lock(me, |wal| (wal.move_redo(), wal.is_closed()))?;
    pace::restart_count_of_pages(&me.segment);
    crash_point!("checkpoint.redo_moved");
    wal::flush(me, redo)?;
    wal::await_applied(me, redo)?;

    let written = pages::write_dirty(me, writeback, &pace, clean);
    writeback.finish(me).and(written)?;
    crash_point!("checkpoint.pages_written");
    let catalog = sync::sync_files(me, previous, &pace, clean)?;
    crash_point!("checkpoint.files_synced");

    let wal_end = head.wal.tail();
    wal::flush(me, wal_end)?;
    // A hold that is made after this starts past the redo point.
    let holds = Place::of_holds(&*files.disk);
    let _writing = me.writing()?;
    files.replace_control(&Control {
        clean,
        store_id: previous.store_id,
        wal_file_bytes: previous.wal_file_bytes,
        history: previous.history_for(redo, &holds),
        redo,
        wal_end,
        ..catalog
    })?;
    head.checkpoints.set_durable_redo(redo);
    crash_point!("checkpoint.recorded");

    // What was logged during this checkpoint is the best guess at what the next cycle needs.
    let (keep_from, tail) = (oldest_needed(me, redo, &holds), head.wal.tail());
    let spare = if clean {
        0
    } else {
        2 * (tail - redo + previous.wal_file_bytes)
    };
    files.recycle_wal(
        keep_from,
        (tail + spare).min(keep_from + head.get(Key::MaxWalSize)),
    )
}

/// Where the WAL must be kept from. A hold that would keep twice the limit is taken away, so
/// that its reader fails and the writers do not.
fn oldest_needed(me: &SlotHandle, redo: u64, named: &[Place]) -> u64 {
    let oldest_allowed = me
        .head()
        .wal
        .tail()
        .saturating_sub(2 * me.head().get(Key::MaxWalSize))
        .min(redo);
    let holds = me
        .segment
        .used_slots()
        .filter_map(|(_, slot)| slot.wal_hold.enforce(oldest_allowed));
    let named = named
        .iter()
        .map(|hold| hold.lsn)
        .filter(|&lsn| lsn >= oldest_allowed);
    holds.chain(named).fold(redo, u64::min)
}

/// Has the log tell the time, if anybody follows it. The walwriter owes no witness for what lies
/// before a checkpoint, so this comes first, and before a stop.
pub(crate) fn tell_holds_the_time(me: &SlotHandle) {
    let (head, time_ns) = (me.head(), sys::unix_ns());
    if head.wal.tail() > head.wal.redo()
        && !Place::of_holds(&*me.files().disk).is_empty()
        && wal::log(me, &Record::Witness { time_ns }).is_ok()
    {
        me.slot().finish_record();
    }
}
