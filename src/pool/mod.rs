//! Getting pages into frames, and frames for pages.

mod allowance;
mod exhaustion;
mod fetch;
mod hand;
mod load;
mod resize;
mod ring;
mod sealed;
mod shadow;
mod sizing;
mod stream;
mod victim;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use shmem_layout::{FrameId, MAX_USAGE, ReadGuards, Slot, Tag};

pub(crate) use self::allowance::Allowance;
pub(crate) use self::fetch::Purpose;
use self::hand::Hand;
pub(crate) use self::hand::victims_wanted;
pub(crate) use self::load::{Loader, MAX_GAP_PAGES, MAX_READ_PAGES, count_read};
pub(crate) use self::ring::RingState;
pub(crate) use self::shadow::{Found, is_blank, is_unwritten};
pub(crate) use self::sizing::{FIRST_FRAMES, Sizer, begin_sizing, expect_pages};
pub(crate) use self::stream::ReadAhead;
use crate::run::SlotHandle;
use crate::writeback::Writeback;
use crate::{Context, Error, ErrorKind};

/// One slot's way into the pool.
#[derive(Debug)]
pub(crate) struct PoolHandle {
    /// Before the slot, so that leaked shares are given up before it is vacated.
    pub guards: ReadGuards,
    writeback: RefCell<Writeback>,
    pub me: SlotHandle,
    pub hand: Hand,
    /// Frames that we left empty, and that probably still are.
    spare: RefCell<Vec<FrameId>>,
    /// We ended a jam of the pool with an error, and have not backed off since.
    gave_way: Cell<bool>,
}

/// How a page is asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fetch<'r> {
    pub ring: Option<&'r RingState>,
    pub deadline: Option<Instant>,
    /// A stream has counted this use already, when it reserved the frame.
    pub foreseen: bool,
}

impl Fetch<'_> {
    #[inline(always)]
    fn count_hit(&self, slot: &Slot) {
        if !self.foreseen {
            slot.hits[self.context() as usize].add(1);
        }
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.ring
            .map_or(Context::Normal, |ring| ring.kind.context())
    }

    /// A ring's own uses never make a page look hot.
    #[inline]
    fn usage_max(&self) -> u32 {
        if self.ring.is_some() || self.foreseen {
            1
        } else {
            MAX_USAGE
        }
    }
}

impl PoolHandle {
    pub fn new(me: SlotHandle) -> Self {
        Self {
            guards: ReadGuards::new(me.segment.clone(), me.id),
            writeback: RefCell::new(Writeback::inline()),
            me,
            hand: Hand::default(),
            spare: RefCell::default(),
            gave_way: Cell::new(false),
        }
    }

    /// Says why `tag` is not within its relation.
    #[cold]
    pub fn out_of_bounds(&self, tag: Tag) -> Error {
        let relations = self.me.segment.relations();
        let Some((name, pages)) = relations
            .entry(tag.key())
            .name(tag.key())
            .zip(relations.size(tag))
        else {
            return stale_handle();
        };
        past_end(&name, tag, pages)
    }
}

#[cold]
pub(crate) fn past_end(name: &str, tag: Tag, pages: u64) -> Error {
    let block = tag.block();
    let message = format!(
        "block {block} is past the end of relation {name:?}, which has {pages} pages; extend it, or ask for a new page"
    );
    Error::new(ErrorKind::PastEnd, message)
        .with_relation(name)
        .with_block(block)
}

pub(crate) fn stale_handle() -> Error {
    let message = "the relation has been dropped, or its handle is from another store or an earlier run; open it again by name";
    Error::new(ErrorKind::StaleHandle, message)
}
