//! A long change while it is open. Each relation that it takes is frozen and gets a *shadow*, an
//! unnamed relation of the same sizes, to which its short changes go. A relation that it creates
//! needs none. Nothing is logged, so a death or a rollback only drops those.

use std::cell::RefCell;
use std::collections::BTreeMap;

use shmem_layout::{FORKS, Fate, Message, RelationKey, Request, Tag};

use super::block_set::BlockSet;
use crate::catalog::{self, Operation};
use crate::pool::{Fetch, Found, PoolHandle, Purpose, is_blank, is_unwritten, stale_handle};
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{Context, Error, ErrorKind, Result, Role};

/// The pages that the bgwriter is asked for at a time: 1 MiB.
const BATCH_PAGES: u32 = 128;

/// A relation that a long change has taken or created.
#[derive(Debug)]
pub(super) struct Taken {
    /// Where its new pages are, and its sizes: its shadow, or itself if it is new.
    pub place: RelationKey,
    /// How much of each fork has not been truncated away. There, a blank page in the shadow stands
    /// for the relation's own.
    pub base: [u64; FORKS],
    /// The blocks that may have been written. It spares the others a look in the shadow.
    pub touched: [BlockSet; FORKS],
}

impl Taken {
    /// Asks the bgwriter for a batch that lies well behind `tag`, if the change has been through all
    /// of those pages. It seldom comes back to them, and its commit then has less to write.
    fn write_behind(&self, me: &SlotHandle, tag: Tag) {
        let Some(first) = tag.block().checked_sub(2 * BATCH_PAGES) else {
            return;
        };
        let is_touched = |block| self.touched[tag.fork()].contains(block);
        if (first..tag.block()).all(is_touched) && me.head().is_on(Key::BackgroundWrites) {
            me.slot().write_behind.push(Request {
                first: Tag::new(self.place, tag.fork(), first),
                pages: BATCH_PAGES as u16,
                context: Context::BulkWrite as u16,
            });
            me.run.tell(Role::Bgwriter, Message::Look);
        }
    }
}

/// The private side of a long change. The rest is its slot's operation on the catalog.
#[derive(Debug, Default)]
pub(crate) struct LongState {
    pub(super) taken: RefCell<BTreeMap<RelationKey, Taken>>,
}

impl LongState {
    /// Takes relations for writing, once other writers have let go of them.
    pub fn take(&self, operation: Operation<'_>, mut keys: Vec<RelationKey>) -> Result<()> {
        let mut taken = self.taken.borrow_mut();
        // In key order, so that two long changes that name all their relations at once never deadlock.
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| !taken.contains_key(key));
        for &key in &keys {
            operation.give_way_to_operations(key);
            operation.lock(key)?;
        }
        if keys.iter().any(|&key| !operation.would_have(key)) {
            return Err(stale_handle());
        }
        if !keys.is_empty() {
            keys.iter()
                .for_each(|&key| operation.give_way_to_changes(key));
            operation.freeze(&keys)?;
        }
        for key in keys {
            let size = |fork| operation.entry(key).size(key, fork).unwrap_or(0);
            let (place, base) = (operation.reserve_shadow(key)?, std::array::from_fn(size));
            let forks = operation.entry(place).forks.iter();
            (forks.zip(base)).for_each(|(fork, pages)| fork.set_size(place, pages));
            let touched = Default::default();
            taken.insert(
                key,
                Taken {
                    place,
                    base,
                    touched,
                },
            );
        }
        Ok(())
    }

    pub fn create(&self, operation: Operation<'_>, name: &str) -> Result<RelationKey> {
        let place = operation.plan_creation(name)?;
        // Its handle can reach other backends, and nothing of theirs would be logged.
        operation.entry(place).freeze();
        let (base, touched) = Default::default();
        (self.taken.borrow_mut()).insert(
            place,
            Taken {
                place,
                base,
                touched,
            },
        );
        Ok(place)
    }

    /// Drops a relation that has been taken.
    pub fn drop_relation(&self, operation: Operation<'_>, key: RelationKey) -> Result<()> {
        let taken = self
            .taken
            .borrow_mut()
            .remove(&key)
            .ok_or_else(stale_handle)?;
        // What is not published is discarded when the operation ends.
        let fate = if taken.place == key {
            Fate::Keep
        } else {
            Fate::Drop
        };
        operation.entry(key).plan.set_fate(fate);
        Ok(())
    }

    /// Shrinks a fork that has been taken to at most `pages`.
    pub fn truncate(&self, operation: Operation<'_>, tag: Tag, pages: u64) -> Result<()> {
        catalog::check_size(pages)?;
        if pages < self.size(operation, tag)? {
            operation.shrink_unnamed(self.place_of(operation, tag)?, pages)?;
            self.with_taken(tag, |taken| {
                taken.base[tag.fork()] = taken.base[tag.fork()].min(pages);
            });
        }
        Ok(())
    }

    /// Grows a fork that has been taken to at least `pages`.
    pub fn extend(&self, operation: Operation<'_>, tag: Tag, pages: u64) -> Result<()> {
        catalog::check_size(pages)?;
        let place = self.place_of(operation, tag)?;
        let fork = operation.me().segment.relations().fork(place);
        fork.grow(place.key(), pages);
        Ok(())
    }

    #[inline]
    fn with_taken<T>(&self, tag: Tag, visit: impl FnOnce(&mut Taken) -> T) -> Option<T> {
        self.taken.borrow_mut().get_mut(&tag.key()).map(visit)
    }

    /// The size of the fork that `tag` is in, as this change has made it.
    pub fn size(&self, operation: Operation<'_>, tag: Tag) -> Result<u64> {
        let place = self.with_taken(tag, |taken| tag.in_relation(taken.place));
        let size = operation
            .me()
            .segment
            .relations()
            .size(place.unwrap_or(tag));
        size.filter(|_| operation.would_have(tag.key()))
            .ok_or_else(stale_handle)
    }

    /// Where a new version of the page `tag` goes.
    pub fn place_of(&self, operation: Operation<'_>, tag: Tag) -> Result<Tag> {
        let place = self.with_taken(tag, |taken| tag.in_relation(taken.place));
        place.ok_or_else(|| match operation.name_of(tag.key()) {
            None => stale_handle(),
            Some(name) => {
                let message = format!(
                    "this long change has not taken relation {name:?}; name it at the start, or call `take`"
                );
                Error::new(ErrorKind::InvalidInput, message).with_relation(&name)
            }
        })
    }

    /// Where the page `tag` probably is.
    #[inline]
    pub fn likely_place(&self, tag: Tag) -> Tag {
        let place = |taken: &mut Taken| {
            let is_new = u64::from(tag.block()) >= taken.base[tag.fork()]
                || taken.touched[tag.fork()].contains(tag.block());
            is_new.then(|| tag.in_relation(taken.place))
        };
        self.with_taken(tag, place).flatten().unwrap_or(tag)
    }

    /// Whether the relation's own page shows through where its shadow is blank.
    fn is_in_base(&self, tag: Tag) -> bool {
        self.with_taken(tag, |taken| u64::from(tag.block()) < taken.base[tag.fork()]) == Some(true)
    }

    /// The page `tag`, as this change has made it.
    pub fn share<'p>(
        &self,
        pool: &'p PoolHandle,
        tag: Tag,
        fetch: &Fetch<'_>,
    ) -> Result<Found<'p>> {
        let place = self.likely_place(tag);
        if place != tag {
            let page = pool.share(place, fetch)?;
            if !is_blank(&page) || !self.is_in_base(tag) {
                return Ok(page.into());
            }
        }
        match self.with_taken(tag, |_| ()) {
            Some(()) => pool.share(tag, fetch).map(Found::from),
            None if (Operation { pool }).would_have(tag.key()) => pool.share_latest(tag, fetch),
            None => Err(stale_handle()),
        }
    }

    /// Notes that the page `tag` may be written, and says whether that is new.
    pub fn touch(&self, me: &SlotHandle, tag: Tag) -> bool {
        let touch = |taken: &mut Taken| {
            let is_new = taken.touched[tag.fork()].insert(tag.block());
            if is_new && tag.block().is_multiple_of(BATCH_PAGES) {
                taken.write_behind(me, tag);
            }
            is_new
        };
        self.with_taken(tag, touch) == Some(true)
    }

    /// Has the shadow hold the page `tag` as it is now, and returns its tag there.
    pub fn copy_in(&self, pool: &PoolHandle, tag: Tag, fetch: &Fetch<'_>) -> Result<Tag> {
        let place = self.place_of(Operation { pool }, tag)?;
        let is_first = self.touch(&pool.me, tag);
        if self.is_in_base(tag) {
            let purpose = if is_first {
                Purpose::Overwrite
            } else {
                Purpose::Existing
            };
            let mut frame = pool.own(place, purpose, fetch)?;
            if is_unwritten(frame.header(), frame.page()) {
                let old = pool.share(tag, fetch)?;
                *frame.page_mut() = *old.page();
                frame.mark_dirty();
                frame.validate(old.header().lsn());
            }
        }
        Ok(place)
    }
}
