//! Writing pages and taking checkpoints, as in `src/writeback` and the checkpointer.

use shmem_layout_loom::FrameId;
use shmem_layout_loom::sync::machine;

use super::history::Page;
use super::world::{A, B, Block};
use super::{Flaw, Process};

const COPY_CELL: usize = 1;

impl Process<'_> {
    /// Writes the page in a frame, if it is dirty and that takes no waiting for the frame.
    pub fn write_back(self, id: FrameId) {
        let Some((block, page)) = self.capture(id) else {
            return;
        };
        let (world, frame) = (self.world, self.world.frame(id));
        self.flush(page.lsn);
        world.cached.write(block, page);
        if world.has(Flaw::PageIsCleanedBeforeItsFileIsMarked) {
            frame.end_write(true);
            return world.fork.mark_unsynced(0);
        }
        world.fork.mark_unsynced(0);
        frame.end_write(true);
    }

    fn capture(self, id: FrameId) -> Option<(Block, Page)> {
        let (world, frame) = (self.world, self.world.frame(id));
        let state = frame.try_share(id, self.id, self.shares, COPY_CELL)?;
        let is_late = world.has(Flaw::WriterIsNamedAfterItsCopy);
        let is_mine = state.is_valid() && (is_late || frame.begin_write(self.id));
        let copy = is_mine.then(|| (frame.tag().block(), world.page_in(id)));
        frame.unshare(self.shares, COPY_CELL);
        copy.filter(|_| !is_late || frame.begin_write(self.id))
    }

    /// Takes a checkpoint, and checks that a power cut would then lose nothing.
    pub fn checkpoint(self) {
        let world = self.world;
        let redo = self.under(world.wal.insert_lock(), || world.wal.move_redo());
        for id in world.frame_ids() {
            let frame = world.frame(id);
            while frame.holds_back(redo) {
                self.write_back(id);
                self.wait(&frame.bell, || {
                    !frame.holds_back(redo) || frame.state().awaits_write()
                });
            }
        }
        let is_owed = world.fork.begin_sync() != 0;
        if world.has(Flaw::SyncIsRecordedBeforeItIsDone) {
            world.fork.end_sync();
        }
        if is_owed {
            machine::may_die();
            world
                .durable
                .set([A, B].map(|block| world.cached.read(block)));
        }
        world.fork.end_sync();
        world.durable_redo.set(redo);
        world.assert_recoverable();
    }
}
