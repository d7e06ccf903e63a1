//! Relations that are built through the pool before they have a name. Nothing of theirs is logged.

use shmem_layout::{FORKS, RelationKey, Tag, Waiting, crash_point};

use super::{Operation, resident};
use crate::pool::stale_handle;
use crate::settings::{Key, Values};
use crate::{Context, IoMode, Result, Writer};

impl Operation<'_> {
    /// Shrinks a fork of a relation that this operation is building.
    pub fn shrink_unnamed(self, tag: Tag, pages: u64) -> Result<()> {
        let me = self.me();
        let fork = me.files().fork_of(tag).ok_or_else(stale_handle)?;
        let state = me.segment.relations().fork(tag);
        let shrunk = self.seize(tag, pages).and_then(|doomed| {
            // The files come first, so that a failure leaves the pool's pages to stand for them.
            let _writing = me.writing()?;
            me.files().shorten(fork, pages)?;
            doomed.into_iter().for_each(|mut frame| frame.invalidate());
            state.set_size(tag.key(), pages);
            Ok(())
        });
        state.lift_bar();
        shrunk
    }

    /// Writes the pages of relations that this operation has built, and syncs their files.
    pub fn make_durable(self, keys: &[RelationKey]) -> Result<()> {
        let (me, files) = (self.me(), self.me().files());
        let forks = keys
            .iter()
            .flat_map(|&key| (0..FORKS).map(move |fork| Tag::new(key, fork, 0)));
        let mut has_files = false;
        for tag in forks {
            let fork = files.fork_of(tag).ok_or_else(stale_handle)?;
            self.write_out(tag)?;
            for file in files.files_of(fork) {
                files.sync(file, me.counters(Context::BulkWrite))?;
                has_files = true;
            }
        }
        if has_files {
            if me.head().io_mode(Key::Io) == IoMode::Buffered {
                // Others have written some of it and closed the files, so an error may be known only here.
                files.synced(".", files.disk.sync_everything())?;
            }
            files.sync_names()?;
        }
        crash_point!("long.synced");
        Ok(())
    }

    fn write_out(self, fork: Tag) -> Result<()> {
        let me = self.me();
        let size = me.segment.relations().size(fork).ok_or_else(stale_handle)?;
        for (tag, id) in resident(self.pool, fork, 0..size)? {
            let header = me.segment.frame(id);
            while header.state().is_dirty() && header.tag() == tag {
                let is_idle = || header.state().awaits_write() || !header.state().is_dirty();
                if !is_idle() {
                    me.wait(Waiting::Write(id), &header.bell, None, || {
                        is_idle().then_some(())
                    })?;
                }
                self.pool.clean(id, Writer::BulkWrite, Context::BulkWrite)?;
            }
        }
        Ok(())
    }
}
