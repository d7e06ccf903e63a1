//! Backends, and the guards on pages that they read.

use std::cell::Cell;
use std::ops::Deref;
use std::time::{Duration, Instant};

use shmem_layout::{SharedFrame, Tag};

use super::lens::Lens;
use super::{Block, Change, ReadStream, Ring, Store, recorder};
use crate::change::Changes;
use crate::files::page::HEADER_SIZE;
use crate::pool::{Fetch, Found, PoolHandle, stale_handle};
use crate::run::SlotHandle;
use crate::sys::{ForkGeneration, ForkGuard};
use crate::{Error, ErrorKind, Lsn, Result, RingKind, wal};

/// One thread's way to read and change pages.
///
/// It holds one of the group's slots. If its process is killed, the others undo its open change
/// and free whatever it held. A thread can use several. If one of them would wait for ever
/// for a page of another, it gets [`Deadlock`](ErrorKind::Deadlock).
pub struct Backend {
    // In the order in which they must go: a leaked change, then the slot, then the store.
    pub(super) changes: Changes,
    pub(crate) pool: PoolHandle,
    /// `None` while it waits to be [lent](Store::lend).
    pub(super) store: Option<Store>,
    /// The run's salt and fork generation, where a hit finds them.
    pub(super) salt: u64,
    generation: ForkGeneration,
    pub(super) lens: Lens,
    /// A [`Lock`](crate::Lock) may have been leaked.
    pub(super) has_locked: Cell<bool>,
    _fork_guard: ForkGuard,
}

impl Backend {
    pub(super) fn new(store: &Store) -> Result<Self> {
        Self::in_slot(store, store.take_slot()?)
    }

    /// A backend for one call on a store, which works when clients have taken every slot.
    pub(super) fn utility(store: &Store) -> Result<Self> {
        Self::in_slot(store, SlotHandle::utility(&store.run)?)
    }

    pub(super) fn in_slot(store: &Store, me: SlotHandle) -> Result<Self> {
        Ok(Self {
            store: Some(store.clone()),
            _fork_guard: ForkGuard::new(me.segment.clone(), me.id),
            changes: Changes::new(&me),
            pool: PoolHandle::new(me),
            salt: store.salt(),
            generation: store.run.generation,
            lens: Lens::Now,
            has_locked: Cell::new(false),
        })
    }

    /// The store that it belongs to.
    pub fn store(&self) -> &Store {
        self.store.as_ref().expect("a backend in use has its store")
    }

    /// Whether no guard or change has been leaked, and no work is left to the reaper.
    #[inline]
    pub(super) fn holds_nothing(&self) -> bool {
        let me = &self.pool.me;
        !me.slot().is_changing()
            && me.slot().intent().is_none()
            && me.segment.shares()[me.id.index()].held().next().is_none()
    }

    /// Frees the locks that no [`Lock`](crate::Lock) stands for any more.
    #[inline]
    pub(super) fn release_locks(&self) {
        if self.has_locked.take() && !self.is_forked() {
            self.pool.me.segment.release_user_locks(self.pool.me.id);
        }
    }

    #[inline]
    pub(super) fn is_forked(&self) -> bool {
        self.generation.is_forked()
    }

    /// The block's tag, if an access to it needs nothing out of the ordinary.
    #[inline(always)]
    fn plain_tag(&self, block: Block) -> Option<Tag> {
        let is_plain = !self.is_forked() && !self.pool.me.head().run.has_flags();
        let tag = block.tag_in(self.salt).filter(|_| is_plain)?;
        self.pool.me.name_thread();
        Some(tag)
    }

    /// What every access to a page starts with.
    #[inline]
    pub(crate) fn admit(&self, block: Block, write: bool) -> Result<Tag> {
        if let Some(tag) = self.plain_tag(block) {
            return Ok(tag);
        }
        self.pool.me.run.check()?;
        let tag = block.tag_in(self.salt).ok_or_else(stale_handle)?;
        self.pool.me.name_thread();
        recorder::note(&self.pool.me, tag, write);
        Ok(tag)
    }

    #[inline(always)]
    pub(super) fn guard<'b>(&self, tag: Tag, found: Found<'b>) -> PageRef<'b> {
        PageRef {
            found,
            block: Block::new(self.salt, tag),
        }
    }

    /// Reads a page, and keeps it from changing for as long as the guard lives. It waits for a
    /// change that holds the page. A page in the pool costs no copy, allocation or system call.
    ///
    /// # Errors
    /// [`PastEnd`](ErrorKind::PastEnd), [`StaleHandle`](ErrorKind::StaleHandle),
    /// [`Damaged`](ErrorKind::Damaged), [`OwnPage`](ErrorKind::OwnPage) if this backend's change
    /// holds it, [`TooLarge`](ErrorKind::TooLarge) past [`MAX_READ_GUARDS`](crate::MAX_READ_GUARDS),
    /// and the retryable [`Deadlock`](ErrorKind::Deadlock) and
    /// [`PoolExhausted`](ErrorKind::PoolExhausted). In a view, [`ViewTooOld`](ErrorKind::ViewTooOld).
    #[inline(always)]
    pub fn read(&self, block: Block) -> Result<PageRef<'_>> {
        // Not a closure, which the compiler would not inline.
        if let Some(tag) = self.plain_tag(block)
            && let Some(share) = self.hit(tag, &Fetch::default())
        {
            return Ok(self.guard(tag, share.into()));
        }
        self.share(block, &Fetch::default())
    }

    /// The page, if it is in the pool just as this backend should see it.
    #[inline(always)]
    pub(super) fn hit(&self, tag: Tag, fetch: &Fetch<'_>) -> Option<SharedFrame<'_>> {
        if self.is_long_change() {
            return None;
        }
        self.pool.share_as_it_is(tag, fetch)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn share(&self, block: Block, fetch: &Fetch<'_>) -> Result<PageRef<'_>> {
        let tag = self.admit(block, false)?;
        self.share_tag(tag, fetch)
            .map(|found| self.guard(tag, found))
    }

    /// [`Backend::read`], or `None` where that would wait for somebody else.
    ///
    /// # Errors
    /// Those of [`Backend::read`].
    pub fn try_read(&self, block: Block) -> Result<Option<PageRef<'_>>> {
        unless_timed_out(self.read_within(block, Duration::ZERO))
    }

    /// [`Backend::read`], with a limit on waiting for somebody else.
    ///
    /// # Errors
    /// Those of [`Backend::read`], and [`TimedOut`](ErrorKind::TimedOut).
    pub fn read_within(&self, block: Block, timeout: Duration) -> Result<PageRef<'_>> {
        let fetch = Fetch {
            deadline: Instant::now().checked_add(timeout),
            ..Fetch::default()
        };
        self.share(block, &fetch)
    }

    /// Hints that a page will soon be wanted. If it is in the pool, its start is pulled into the
    /// CPU's cache. To read ahead from disk, use a [stream](Backend::stream).
    #[inline]
    pub fn prefetch(&self, block: Block) {
        self.prefetch_start(block, 1);
    }

    /// [`Backend::prefetch`], for the first `bytes` of the page. Just before a read, it makes the
    /// misses on those overlap the read's own.
    #[inline]
    pub fn prefetch_start(&self, block: Block, bytes: usize) {
        if let Some(tag) = block.tag_in(self.salt) {
            self.pool
                .prefetch_start(self.likely_place(tag), bytes.min(crate::PAYLOAD_SIZE));
        }
    }

    /// Starts an atomic change.
    ///
    /// # Errors
    /// [`ChangeInProgress`](ErrorKind::ChangeInProgress), if one is open or has been forgotten, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) in a view.
    #[inline]
    pub fn change(&self) -> Result<Change<'_>> {
        Change::begin(self, None)
    }

    /// Returns once every commit up to `lsn` is durable. Processes that flush at about the same
    /// time share one sync. A commit that nobody flushes is durable within `wal_flush_delay`.
    ///
    /// # Errors
    /// [`DiskFull`](ErrorKind::DiskFull), [`Io`](ErrorKind::Io) and
    /// [`Poisoned`](ErrorKind::Poisoned), all with an [unknown](crate::Outcome::Unknown) outcome.
    /// [`InvalidInput`](ErrorKind::InvalidInput) for an LSN past the end of the WAL.
    pub fn flush(&self, lsn: Lsn) -> Result<()> {
        let me = &self.pool.me;
        if self.is_forked() {
            return Err(me.run.refusal());
        }
        if lsn.0 > me.head().wal.flushed() && lsn.0 > me.head().wal.tail() {
            let message = format!(
                "LSN {lsn} is past the end of the WAL; flush an LSN that a commit to this store returned"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message).with_lsn(lsn));
        }
        wal::commit(me, lsn.0).map_err(Error::unknown)
    }

    /// The highest LSN that this backend's commits have returned, or zero before the first.
    /// [Flushing](Backend::flush) it makes all of them durable.
    pub fn last_commit(&self) -> Lsn {
        Lsn(self.changes.last_commit())
    }

    /// How far commits are durable now.
    pub fn durable_lsn(&self) -> Lsn {
        Lsn(self.pool.me.head().wal.flushed())
    }

    /// A small set of frames to do bulk work through, so that it leaves the rest of the pool alone.
    pub fn ring(&self, kind: RingKind) -> Ring<'_> {
        Ring::new(self, kind)
    }

    /// Reads `blocks` in order, while later ones are fetched ahead in combined reads.
    pub fn stream<I: IntoIterator<Item = Block>>(&self, blocks: I) -> ReadStream<'_, I::IntoIter> {
        ReadStream::new(self, None, blocks.into_iter())
    }
}

pub(super) fn unless_timed_out<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        other => other.map(Some),
    }
}

impl AsRef<Backend> for Backend {
    #[inline]
    fn as_ref(&self) -> &Backend {
        self
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.release_locks();
        if let Some(store) = &self.store {
            store.session.note_commit(self.changes.last_commit());
        }
    }
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backend")
            .field("store", &self.pool.me.files().disk.root())
            .field("slot", &self.pool.me.id.index())
            .finish()
    }
}

/// A page that is being read: its [`PAYLOAD_SIZE`](crate::PAYLOAD_SIZE) bytes, in the pool itself.
///
/// The bytes never change while it lives, whoever dies. Guards can be dropped in any order.
pub struct PageRef<'b> {
    pub(super) found: Found<'b>,
    block: Block,
}

impl PageRef<'_> {
    /// The LSN of the last commit that changed the page, or zero if none has.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        Lsn(self.found.frame.header().lsn().max(self.found.since))
    }

    /// The page's address.
    #[inline]
    pub fn block(&self) -> Block {
        self.block
    }
}

impl Deref for PageRef<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.found.frame.page()[HEADER_SIZE..]
    }
}

impl AsRef<[u8]> for PageRef<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for PageRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PageRef")
            .field("block", &self.block().number())
            .field("lsn", &self.lsn())
            .finish()
    }
}
