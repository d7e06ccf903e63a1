//! Giving back what a slot held in the pool and the WAL (rule 4).

use crate::frame::Pending;
use crate::{FrameId, Segment, Slot, SlotId};

impl Segment {
    /// Finishes the change of the slot `dead` if it was logged, undoes it if not, and frees every
    /// frame, partition, and lock of the pool or the WAL that the slot held.
    ///
    /// This never waits, touches only what still names the slot, and can be killed and run again.
    ///
    /// # Safety
    /// The slot's tenant does nothing any more, none of its I/O is in flight, and nobody else is
    /// releasing it.
    pub unsafe fn release_dead_slot(&self, dead: SlotId) {
        let (slot, table) = (self.slot(dead), self.table());
        self.head().wal.settle(dead, slot);
        if let Some((start, end)) = slot.staging.start().zip(slot.unapplied_record()) {
            // SAFETY: the record is staged, and we are its slot's reaper.
            unsafe { self.write_wal(start, &slot.staging.bytes((end - start) as usize)) };
            crash_point!("reap.record_copied");
            slot.staging.clear();
        }
        self.settle_old_versions(dead);
        self.close_view(dead);
        self.release_user_locks(dead);
        self.shares()[dead.index()].clear(table.frames);

        let mut owned = Vec::new();
        for (id, frame) in self.frames() {
            let state = frame.state();
            if state.writer() == Some(dead) {
                frame.end_write(false);
            }
            if state.owner() == Some(dead) {
                owned.push(id);
                table.mend(id, dead);
            }
        }
        for (index, partition) in table.partitions.iter().enumerate() {
            if partition.lock.owner() == Some(dead) {
                table.finish_split(index);
                partition.lock.unlock();
            }
        }
        self.pool().lock.unlock_if_held_by(dead);
        crash_point!("reap.scanned");
        // SAFETY: we are the slot's reaper, and those are all the frames that it owns.
        unsafe { self.conclude_change(slot, owned.iter().copied()) };
    }

    /// Applies the slot's record to the frames that it owns, or undoes its edits if it has logged
    /// none, and releases them.
    ///
    /// # Safety
    /// The caller is the slot or its reaper, and nobody is using the bytes of the `owned` frames,
    /// which include all that the undo names.
    #[inline]
    pub(crate) unsafe fn conclude_change(
        &self,
        slot: &Slot,
        owned: impl Iterator<Item = FrameId> + Clone,
    ) {
        let frames = owned.map(|id| self.frame(id));
        match slot.unapplied_record() {
            // Every size grows before any page is released, so that nobody sees half the change.
            Some(lsn) => {
                for frame in frames.clone() {
                    match frame.pending() {
                        Pending::Nothing => {}
                        Pending::Change => {
                            frame.stamp(lsn);
                            self.relations().grow_to_include(frame.tag());
                            crash_point!("commit.page_stamped");
                        }
                        Pending::Removal => frame.invalidate(),
                    }
                }
            }
            // SAFETY: the caller's promise, and no frame is released before the undo is empty.
            None => unsafe { slot.undo.roll_back(self) },
        }
        slot.undo.clear();
        for frame in frames {
            frame.release();
            crash_point!("change.page_released");
        }
    }
}
