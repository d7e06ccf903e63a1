//! The prefetcher: it reads ahead of streams, warms a new run's pool, and installs the long changes
//! of the dead.

use shmem_layout::{Milestone, Request, Tag};

use super::actor::{Actor, Round, WATCH};
use crate::change::finish_abandoned_installs;
use crate::checkpoint::resident;
use crate::pool::{Loader, PoolHandle, expect_pages};
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::writeback::pipeline_for;
use crate::{Context, Result};

/// How many pages are warmed between looks at the streams' requests.
const WARMING_STEP: usize = 512;

#[derive(Debug)]
pub(super) struct Prefetcher {
    loader: Loader,
    /// The pages still to be warmed, once the list has been read.
    cold: Option<std::vec::IntoIter<Tag>>,
}

impl Prefetcher {
    pub fn new(me: &SlotHandle) -> Self {
        Self {
            loader: Loader::new(pipeline_for(me)),
            cold: None,
        }
    }

    fn start_requested(&mut self, me: &SlotHandle) -> bool {
        let mut any = false;
        for (_, slot) in me.segment.used_slots() {
            while let Some(request) = slot.read_ahead.pop() {
                self.loader.start(me, request);
                any = true;
            }
        }
        any
    }

    /// Warms a few more pages, into frames that have never been used. Says whether it did.
    fn warm(&mut self, pool: &PoolHandle) -> bool {
        let (me, head) = (&pool.me, pool.me.head());
        if head.run.has_reached(Milestone::Warmed) || !head.run.has_reached(Milestone::Lasting) {
            return false;
        }
        let load = || {
            if head.is_on(Key::WarmStart) {
                resident::load(me)
            } else {
                Vec::new()
            }
        };
        let cold = self.cold.get_or_insert_with(|| {
            let tags = load();
            expect_pages(&me.segment, tags.len());
            tags.into_iter()
        });
        let unused = me.segment.unused_frames();
        let mut tags: Vec<_> = cold.take(WARMING_STEP.min(unused)).collect();
        if tags.is_empty() {
            head.run.reach(Milestone::Warmed);
            self.cold = None;
            return false;
        }
        tags.retain(|&tag| pool.reserve(tag, None));
        for run in tags.chunk_by(|tag, next| next.distance_from(*tag) == Some(1)) {
            self.loader.start(
                me,
                Request {
                    first: run[0],
                    pages: run.len() as u16,
                    context: Context::Normal as u16,
                },
            );
        }
        true
    }
}

impl Actor for Prefetcher {
    fn round(&mut self, pool: &PoolHandle) -> Result<Round> {
        let me = &pool.me;
        let worked = self.start_requested(me) || self.warm(pool);
        while self.loader.complete_one(me) {
            self.start_requested(me);
        }
        let catalog = &me.head().catalog;
        if catalog.take_abandoned_install() {
            let any_are_left = finish_abandoned_installs(&me.run);
            if !matches!(any_are_left, Ok(false)) {
                catalog.note_abandoned_install();
            }
            any_are_left?;
        }
        Ok(if worked {
            Round::Worked
        } else {
            Round::Idle(WATCH)
        })
    }
}
