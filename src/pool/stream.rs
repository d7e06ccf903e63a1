//! Read streams. The reader reserves frames for the pages that it will want, and the prefetcher
//! fills them. The reader holds none of them meanwhile, and does a read itself if it gets there first.

use std::collections::VecDeque;
use std::time::Instant;

use shmem_layout::{Message, Request, SharedFrame, Tag};

use super::fetch::Located;
use super::load::MAX_GAP_PAGES;
use super::{Fetch, Loader, MAX_READ_PAGES, PoolHandle, RingState};
use crate::io::Pipeline;
use crate::settings::{Key, Values};
use crate::{PAGE_SIZE, Result, Role};

/// A page that the stream will give.
#[derive(Clone, Copy, Debug)]
struct Upcoming {
    tag: Tag,
    is_reserved: bool,
    /// The read of which this page is wanted first.
    read: Option<Request>,
}

/// The pages that a stream has looked ahead to.
#[derive(Debug)]
pub(crate) struct ReadAhead {
    upcoming: VecDeque<Upcoming>,
    /// How far to look. It doubles with each miss, and shrinks with each hit.
    distance: usize,
    distance_max: usize,
}

impl PoolHandle {
    /// Gives `tag` a frame for a [`Loader`] to fill, and says whether it needs filling.
    pub fn reserve(&self, tag: Tag, ring: Option<&RingState>) -> bool {
        let segment = &self.me.segment;
        if segment
            .relations()
            .size(tag)
            .is_none_or(|pages| u64::from(tag.block()) >= pages)
        {
            return false;
        }
        // Looking ahead is never worth a wait for a frame.
        let fetch = Fetch {
            ring,
            deadline: Some(Instant::now()),
            foreseen: false,
        };
        match self.find_or_install(tag, &fetch) {
            Ok(Located::Installed(_)) => true,
            Ok(Located::Resident(resident)) => !segment.frame(resident).state().is_valid(),
            Err(_) => false,
        }
    }
}

impl ReadAhead {
    pub fn new(pool: &PoolHandle, ring: Option<&RingState>) -> Self {
        let me = &pool.me;
        let most = ring.map_or(me.segment.pool().size() / 16, |ring| ring.size / 2);
        let distance_max = (me.head().size(Key::ReadAhead) / PAGE_SIZE)
            .min(most)
            .max(1);
        Self {
            upcoming: VecDeque::new(),
            distance: 1,
            distance_max,
        }
    }

    /// Passes over a page that has been looked ahead to, and says whether there was one.
    pub fn skip(&mut self) -> bool {
        self.upcoming.pop_front().is_some()
    }

    /// The next of `tags`, shared.
    pub fn next<'p>(
        &mut self,
        pool: &'p PoolHandle,
        ring: Option<&RingState>,
        tags: &mut impl Iterator<Item = Tag>,
    ) -> Option<Result<SharedFrame<'p>>> {
        // Looking ahead a whole read at a time keeps the reads large.
        let stride = (self.distance / 2).clamp(1, MAX_READ_PAGES as usize);
        if self.upcoming.len() + stride <= self.distance {
            self.look_ahead(pool, ring, tags, stride);
        }
        let Upcoming {
            tag,
            is_reserved,
            read,
        } = self.upcoming.pop_front()?;
        let fetch = Fetch {
            ring,
            deadline: None,
            foreseen: is_reserved,
        };
        if let Some(share) = pool.share_if_resident(tag, &fetch) {
            return Some(Ok(share));
        }
        if let Some(read) = read {
            let mut loader = Loader::new(Pipeline::inline());
            loader.start(&pool.me, read);
            loader.finish(&pool.me);
        }
        Some(pool.share(tag, &fetch))
    }

    fn look_ahead(
        &mut self,
        pool: &PoolHandle,
        ring: Option<&RingState>,
        tags: &mut impl Iterator<Item = Tag>,
        stride: usize,
    ) {
        let context = Fetch {
            ring,
            ..Fetch::default()
        }
        .context() as u16;
        let (known, wanted) = (
            self.upcoming.len(),
            (self.distance - self.upcoming.len()) / stride * stride,
        );
        let mut read_at: Option<usize> = None;
        for tag in tags.take(wanted) {
            let is_reserved = pool.reserve(tag, ring);
            self.upcoming.push_back(Upcoming {
                tag,
                is_reserved,
                read: None,
            });
            if !is_reserved {
                self.distance = (self.distance - 1).max(1);
                continue;
            }
            self.distance = (2 * self.distance).min(self.distance_max);
            let open = read_at.and_then(|at| self.upcoming[at].read.as_mut());
            if !open.is_some_and(|read| try_to_include(read, tag)) {
                let at = self.upcoming.len() - 1;
                self.upcoming[at].read = Some(Request {
                    first: tag,
                    pages: 1,
                    context,
                });
                read_at = Some(at);
            }
        }
        // A read at the very front is wanted now, and is quicker to read than to ask for.
        let mut reads = self
            .upcoming
            .iter()
            .skip(known.max(1))
            .filter_map(|upcoming| upcoming.read)
            .peekable();
        if reads.peek().is_some() {
            reads.for_each(|read| pool.me.slot().read_ahead.push(read));
            pool.me.run.tell(Role::Prefetcher, Message::Look);
        }
    }
}

/// Widens a read at either end to take in `tag`, if that is near enough.
fn try_to_include(read: &mut Request, tag: Tag) -> bool {
    let (first, block) = (u64::from(read.first.block()), u64::from(tag.block()));
    let blocks = first.min(block)..(first + u64::from(read.pages)).max(block + 1);
    let most = MAX_READ_PAGES.min(u32::from(read.pages) + MAX_GAP_PAGES + 1);
    let fits = tag.same_fork(read.first) && blocks.end - blocks.start <= most.into();
    if fits {
        read.first = tag.with_block(blocks.start as u32);
        read.pages = (blocks.end - blocks.start) as u16;
    }
    fits
}
