//! Read streams. The reader reserves frames for the pages that it will want, and the prefetcher
//! fills them. The reader holds none of them meanwhile, and does a read itself if it gets there first.

use std::collections::VecDeque;
use std::time::Instant;

use shmem_layout::{Message, Request, SharedFrame, Tag};

use super::fetch::Located;
use super::load::MAX_GAP_PAGES;
use super::{Fetch, Loader, MAX_READ_PAGES, PoolHandle, RingState};
use crate::settings::{Key, Values};
use crate::{PAGE_SIZE, Result, Role};

/// A page that the stream will give.
#[derive(Clone, Copy, Debug)]
struct Upcoming {
    tag: Tag,
    /// The page that is read ahead in its place.
    place: Tag,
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
    /// Shares each of `tags` in turn, as it is in the pool.
    pub fn stream(
        &self,
        ring: &RingState,
        mut tags: impl Iterator<Item = Tag>,
    ) -> impl Iterator<Item = Result<SharedFrame<'_>>> {
        let mut ahead = ReadAhead::new(self, Some(ring));
        std::iter::from_fn(move || {
            let (tag, fetch) = ahead.next(self, Some(ring), &mut tags, |tag| tag)?;
            Some(self.share(tag, &fetch))
        })
    }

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
        // Before the clock is read, which takes longer than a hit.
        if let Some(resident) = segment.table().find(tag) {
            return !segment.frame(resident).state().is_valid();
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

    /// The next of `tags`, and how to ask for it. It has probably been read by then: `place_of` says
    /// under which tag.
    pub fn next<'r>(
        &mut self,
        pool: &PoolHandle,
        ring: Option<&'r RingState>,
        tags: &mut impl Iterator<Item = Tag>,
        place_of: impl Fn(Tag) -> Tag,
    ) -> Option<(Tag, Fetch<'r>)> {
        // Looking ahead a whole read at a time keeps the reads large.
        let stride = (self.distance / 2).clamp(1, MAX_READ_PAGES as usize);
        if self.upcoming.len() + stride <= self.distance {
            self.look_ahead(
                pool,
                ring,
                &mut tags.map(|tag| (tag, place_of(tag))),
                stride,
            );
        }
        let Upcoming {
            tag,
            place,
            is_reserved,
            read,
        } = self.upcoming.pop_front()?;
        let fetch = Fetch {
            ring,
            deadline: None,
            foreseen: is_reserved,
        };
        let segment = &pool.me.segment;
        let is_read =
            || (segment.table().find(place)).is_some_and(|id| segment.frame(id).state().is_valid());
        if let Some(read) = read.filter(|_| !is_read()) {
            Loader::read_now(&pool.me, read);
        }
        Some((tag, fetch))
    }

    fn look_ahead(
        &mut self,
        pool: &PoolHandle,
        ring: Option<&RingState>,
        tags: &mut impl Iterator<Item = (Tag, Tag)>,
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
        for (tag, place) in tags.take(wanted) {
            let is_reserved = pool.reserve(place, ring);
            self.upcoming.push_back(Upcoming {
                tag,
                place,
                is_reserved,
                read: None,
            });
            if !is_reserved {
                self.distance = (self.distance - 1).max(1);
                continue;
            }
            self.distance = (2 * self.distance).min(self.distance_max);
            let open = read_at.and_then(|at| self.upcoming[at].read.as_mut());
            if !open.is_some_and(|read| try_to_include(read, place)) {
                let at = self.upcoming.len() - 1;
                self.upcoming[at].read = Some(Request {
                    first: place,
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
