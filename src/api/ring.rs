//! Strategy rings and read streams.

use std::iter::Fuse;

use super::{Backend, Block, Change, PageRef};
use crate::pool::{Fetch, ReadAhead, RingState};
use crate::{Error, Result, RingKind};

/// A few frames that bulk work uses over and over, so that the rest of the pool stays as it is.
///
/// A page that is already in the pool is used where it is, and one that others take up leaves
/// the ring. Dirty pages are written ahead of their reuse, in combined writes.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// use millpond::RingKind;
///
/// let (events, backend) = (store.relation("events")?, store.backend()?);
/// let loading = backend.ring(RingKind::BulkWrite);
/// for event in 1..=100 {
///     let change = loading.change()?;
///     change.next_page(&events)?.write(0, &[event])?;
///     change.commit()?;
/// }
///
/// let mut sum = 0;
/// for page in backend.ring(RingKind::BulkRead).stream(events.blocks(0..events.pages()?)) {
///     sum += u32::from(page?[0]);
/// }
/// assert_eq!(sum, 5050);
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Ring<'b> {
    backend: &'b Backend,
    state: RingState,
}

impl<'b> Ring<'b> {
    pub(super) fn new(backend: &'b Backend, kind: RingKind) -> Self {
        Self {
            backend,
            state: RingState::new(&backend.pool.me, kind),
        }
    }

    /// [`Backend::read`], through the ring.
    ///
    /// # Errors
    /// Those of [`Backend::read`].
    pub fn read(&self, block: Block) -> Result<PageRef<'b>> {
        let fetch = Fetch {
            ring: Some(&self.state),
            ..Fetch::default()
        };
        self.backend.share(block, &fetch)
    }

    /// [`Backend::change`], through the ring.
    ///
    /// # Errors
    /// Those of [`Backend::change`].
    pub fn change(&self) -> Result<Change<'_>> {
        Change::begin(self.backend, Some(&self.state))
    }

    /// [`Backend::stream`], through the ring.
    pub fn stream<I: IntoIterator<Item = Block>>(&self, blocks: I) -> ReadStream<'_, I::IntoIter> {
        ReadStream::new(self.backend, Some(&self.state), blocks.into_iter())
    }
}

/// Pages in a given order, with read-ahead that grows while they miss the pool.
///
/// Each item is what [`Backend::read`] would give. Blocks are taken from their iterator some way
/// ahead, but nothing is held between items, so a stream can be left at any point.
#[derive(Debug)]
#[must_use = "a stream reads nothing until it is iterated"]
pub struct ReadStream<'b, I> {
    backend: &'b Backend,
    ring: Option<&'b RingState>,
    blocks: Fuse<I>,
    ahead: ReadAhead,
    /// Why a block that was looked ahead to is refused. It is given when its turn comes.
    refusal: Option<Error>,
}

impl<'b, I: Iterator<Item = Block>> ReadStream<'b, I> {
    pub(super) fn new(backend: &'b Backend, ring: Option<&'b RingState>, blocks: I) -> Self {
        Self {
            backend,
            ring,
            blocks: blocks.fuse(),
            ahead: ReadAhead::new(&backend.pool, ring),
            refusal: None,
        }
    }
}

impl<'b, I: Iterator<Item = Block>> Iterator for ReadStream<'b, I> {
    type Item = Result<PageRef<'b>>;

    fn next(&mut self) -> Option<Self::Item> {
        let backend = self.backend;
        if let Err(error) = backend.pool.me.run.check() {
            return (self.ahead.skip() || self.blocks.next().is_some()).then_some(Err(error));
        }
        let mut tags = std::iter::from_fn(|| {
            let block = self.refusal.is_none().then(|| self.blocks.next())??;
            backend
                .admit(block, false)
                .map_err(|error| self.refusal = Some(error))
                .ok()
        });
        let place = |tag| backend.likely_place(tag);
        match self.ahead.next(&backend.pool, self.ring, &mut tags, place) {
            Some((tag, fetch)) => {
                let hit = backend.hit(tag, &fetch).map(|share| Ok(share.into()));
                let found = hit.unwrap_or_else(|| backend.share_tag(tag, &fetch));
                Some(found.map(|found| backend.guard(tag, found)))
            }
            None => self.refusal.take().map(Err),
        }
    }
}
