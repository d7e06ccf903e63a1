//! Strategy rings: a bulk operation reuses a few frames of its own, and leaves the rest alone.

use std::cell::RefCell;

use shmem_layout::{FrameId, Message, Request, Tag};

use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{PAGE_SIZE, RingKind, Role};

#[derive(Debug, Default)]
struct Places {
    /// Each place's frame, and the page that the ring put in it.
    frames: Vec<Option<(FrameId, Tag)>>,
    /// How many pages the ring has taken in.
    adopted: usize,
    /// How many of those the bgwriter has been asked to write.
    handed_over: usize,
}

/// One ring. It is private, and holds nothing: its frames are only ever remembered.
#[derive(Debug)]
pub(crate) struct RingState {
    pub kind: RingKind,
    pub size: usize,
    places: RefCell<Places>,
}

impl RingState {
    pub fn new(me: &SlotHandle, kind: RingKind) -> Self {
        let frames = me.segment.pool().size();
        // A small pool gives a larger fraction, so that its I/O can still be combined.
        let most = (frames / 32).max((frames / 8).min(80));
        let size = (me.head().size(Key::RingSize(kind)) / PAGE_SIZE).clamp(1, most.max(1));
        Self {
            kind,
            size,
            places: RefCell::new(Places {
                frames: vec![None; size],
                ..Places::default()
            }),
        }
    }

    /// The frame at the ring's next place, with the page that the ring put there. It is forgotten,
    /// so one that will not do is examined only once.
    pub(super) fn take_next(&self) -> Option<(FrameId, Tag)> {
        let mut places = self.places.borrow_mut();
        let place = places.adopted % self.size;
        places.frames[place].take()
    }

    /// Takes in a frame that has just been given `tag`.
    pub(super) fn adopt(&self, me: &SlotHandle, id: FrameId, tag: Tag) {
        let mut places = self.places.borrow_mut();
        let place = places.adopted % self.size;
        places.frames[place] = Some((id, tag));
        places.adopted += 1;
        if self.kind != RingKind::BulkRead {
            self.write_behind(me, &mut places);
        }
    }

    /// Asks the bgwriter for the pages that are well behind us, a batch at a time, so that they
    /// are clean when the ring comes round. A vacuum's stream takes up to half the ring ahead.
    fn write_behind(&self, me: &SlotHandle, places: &mut Places) {
        let head = me.head();
        let lag = if self.kind == RingKind::Vacuum {
            self.size * 5 / 8
        } else {
            self.size / 4
        };
        let batch = head.policy(self.kind.writer()).max_pages as usize;
        if places.adopted < places.handed_over + lag + batch {
            return;
        }
        let first = places.handed_over;
        places.handed_over += batch;
        // In a ring this small, we would be back before the bgwriter was done.
        if lag + 2 * batch > self.size || !head.is_on(Key::BackgroundWrites) {
            return;
        }
        let (queue, context) = (&me.slot().write_behind, self.kind.context() as u16);
        let mut request: Option<Request> = None;
        for (_, tag) in (first..first + batch).filter_map(|nth| places.frames[nth % self.size]) {
            match &mut request {
                Some(request) if tag.distance_from(request.first) == Some(request.pages.into()) => {
                    request.pages += 1
                }
                _ => request
                    .replace(Request {
                        first: tag,
                        pages: 1,
                        context,
                    })
                    .into_iter()
                    .for_each(|request| queue.push(request)),
            }
        }
        request.into_iter().for_each(|request| queue.push(request));
        me.run.tell(Role::Bgwriter, Message::Look);
    }
}
