//! Changes, and the handles on their pages.

use std::ops::{Deref, Range};
use std::time::{Duration, Instant};

use shmem_layout::Tag;

use super::backend::unless_timed_out;
use super::lens::Lens;
use super::{Backend, Block, Lookups, PageRef, Relation};
use crate::change::{ChangedPage, OpenChange};
use crate::pool::{Fetch, RingState};
use crate::{Error, ErrorKind, Lsn, PAYLOAD_SIZE, Result};

/// An atomic change to any pages of any relations. Dropping it rolls it back.
///
/// It holds each of its pages alone until it ends, so keep it short. For more, there is
/// [`LongChange`](crate::LongChange).
/// Changes that take pages in one order never deadlock. Of two that do not, one gets the
/// retryable [`Deadlock`](ErrorKind::Deadlock), and should be dropped and tried again.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// let (log, backend) = (store.relation("log")?, store.backend()?);
///
/// let change = backend.change()?;
/// let mut page = change.next_page(&log)?;
/// page.write(0, b"first")?;
/// let block = page.block();
/// change.commit()?;
///
/// let change = backend.change()?;
/// change.page(block)?.bytes_mut(0..5)?.reverse();
/// drop(change);
/// assert_eq!(&backend.read(block)?[..5], b"first");
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a change is rolled back unless it is committed"]
pub struct Change<'b> {
    backend: &'b Backend,
    ring: Option<&'b RingState>,
    open: OpenChange<'b>,
}

impl<'b> Change<'b> {
    #[inline]
    pub(super) fn begin(backend: &'b Backend, ring: Option<&'b RingState>) -> Result<Self> {
        backend.pool.me.run.check_writable()?;
        if backend.is_view() {
            let message = "a view only reads; make the change through a backend";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let open = backend.changes.begin(&backend.pool)?;
        Ok(Self {
            backend,
            ring,
            open,
        })
    }

    #[inline]
    fn fetch(&self, deadline: Option<Instant>) -> Fetch<'b> {
        Fetch {
            ring: self.ring,
            deadline,
            foreseen: false,
        }
    }

    #[inline]
    fn handle<'c>(&'c self, block: Block, page: ChangedPage<'c>) -> PageMut<'c> {
        PageMut {
            backend: self.backend,
            block,
            page,
        }
    }

    /// The page that an edit of `block` goes to, with its bytes.
    #[inline(always)]
    fn place_of(&self, block: Block, fetch: &Fetch<'_>) -> Result<Tag> {
        let tag = self.backend.admit(block, true)?;
        match &self.backend.lens {
            Lens::Long(long) => long.copy_in(&self.backend.pool, tag, fetch),
            _ => Ok(tag),
        }
    }

    /// [`Self::place_of`], without regard to the bytes.
    fn bare_place_of(&self, tag: Tag) -> Result<Tag> {
        match &self.backend.lens {
            Lens::Long(long) => long.place_of(self.backend.operation(), tag),
            _ => Ok(tag),
        }
    }

    /// [`Self::handle`], for a page that was found by [`Self::bare_place_of`].
    fn handle_of_new<'c>(&'c self, tag: Tag, page: ChangedPage<'c>) -> PageMut<'c> {
        if let Lens::Long(long) = &self.backend.lens {
            long.touch(&self.backend.pool.me, tag);
        }
        self.handle(Block::new(self.backend.salt, tag), page)
    }

    #[inline(always)]
    fn page_by(&self, block: Block, deadline: Option<Instant>) -> Result<PageMut<'_>> {
        let fetch = self.fetch(deadline);
        let added = self.open.add(self.place_of(block, &fetch)?, &fetch)?;
        Ok(self.handle(block, added))
    }

    /// Adds a page, once nobody else holds it.
    ///
    /// # Errors
    /// Those of [`Backend::read`]. [`OwnPage`](ErrorKind::OwnPage) if this backend holds the page
    /// already, in any way, and [`TooLarge`](ErrorKind::TooLarge) past
    /// [`MAX_CHANGE_PAGES`](crate::MAX_CHANGE_PAGES). The change stays open, as it was.
    ///
    /// A change waits at its first page for a [long change](crate::LongChange) that has taken the
    /// relation. At a later one it gets the retryable [`Busy`](ErrorKind::Busy).
    #[inline(always)]
    pub fn page(&self, block: Block) -> Result<PageMut<'_>> {
        self.page_by(block, None)
    }

    /// [`Change::page`], also for a page that the change holds already. Borrowing the change proves
    /// that the earlier handle has gone.
    ///
    /// # Errors
    /// Those of [`Change::page`].
    pub fn page_mut(&mut self, block: Block) -> Result<PageMut<'_>> {
        let (backend, place) = (
            self.backend,
            self.bare_place_of(self.backend.admit(block, true)?)?,
        );
        if !self.open.holds(place) {
            return self.page(block);
        }
        let page = self.open.again(place).expect("the change holds it");
        Ok(PageMut {
            backend,
            block,
            page,
        })
    }

    /// Adds the page that `guard` reads, with no moment between in which another could change it.
    /// Gives the guard back if anyone else has the page, or another guard of ours has.
    ///
    /// # Errors
    /// Those of [`Change::page`]. The guard is then dropped.
    pub fn try_upgrade<'c>(
        &'c self,
        guard: PageRef<'c>,
    ) -> Result<std::result::Result<PageMut<'c>, PageRef<'c>>> {
        let (block, since) = (guard.block(), guard.found.since);
        let tag = self.backend.admit(block, true)?;
        let place = self.bare_place_of(tag)?;
        if guard.found.frame.header().tag() != place {
            // The guard is not on the frame to change. In a long change, nobody else can change that.
            let is_ours =
                self.backend.is_long_change() && self.backend.pool.guards.has(&guard.found.frame);
            return if is_ours {
                self.page(block).map(Ok)
            } else {
                Ok(Err(guard))
            };
        }
        let fetch = self.fetch(Some(Instant::now()));
        Ok(match self.open.try_upgrade(guard.found.frame, &fetch)? {
            Ok(page) => Ok(self.handle_of_new(tag, page)),
            Err(frame) => Err(self.backend.guard(tag, crate::pool::Found { frame, since })),
        })
    }

    /// Adds a page as zeros, whatever it holds, and never reads it. So this also mends a damaged page.
    /// Past the end it is [`Change::new_page`]. The whole page is logged, less its zeros.
    ///
    /// # Errors
    /// [`DiskFull`](ErrorKind::DiskFull), and those of [`Change::page`] but for `PastEnd` and `Damaged`.
    pub fn overwrite(&self, block: Block) -> Result<PageMut<'_>> {
        let tag = self.backend.admit(block, true)?;
        let added = self
            .open
            .add_overwritten(self.bare_place_of(tag)?, &self.fetch(None))?;
        Ok(self.handle_of_new(tag, added))
    }

    /// [`Change::page`], or `None` where that would wait for somebody else. A try that fails keeps no
    /// reader out.
    ///
    /// # Errors
    /// Those of [`Change::page`].
    pub fn try_page(&self, block: Block) -> Result<Option<PageMut<'_>>> {
        unless_timed_out(self.page_within(block, Duration::ZERO))
    }

    /// [`Change::page`], with a limit on waiting for somebody else.
    ///
    /// # Errors
    /// Those of [`Change::page`], and [`TimedOut`](ErrorKind::TimedOut).
    pub fn page_within(&self, block: Block, timeout: Duration) -> Result<PageMut<'_>> {
        self.page_by(block, Instant::now().checked_add(timeout))
    }

    /// Adds a page of zeros at a block that has never been written, without a read if it is past
    /// the end. At commit the fork grows to include it, and any gap before it reads as zeros.
    ///
    /// # Errors
    /// [`BlockInUse`](ErrorKind::BlockInUse), [`DiskFull`](ErrorKind::DiskFull), and those of
    /// [`Change::page`].
    pub fn new_page(&self, block: Block) -> Result<PageMut<'_>> {
        let fetch = self.fetch(None);
        let added = self.open.add_new(self.place_of(block, &fetch)?, &fetch)?;
        Ok(self.handle(block, added))
    }

    /// [`Change::new_page`] at the next unused block, which nobody else is given. If the change
    /// is rolled back, that block may be left as a gap.
    ///
    /// # Errors
    /// [`DiskFull`](ErrorKind::DiskFull), and those of [`Change::page`].
    pub fn next_page(&self, relation: &Relation) -> Result<PageMut<'_>> {
        let first = self.backend.tag_of(relation)?;
        let added = self
            .open
            .add_next(self.bare_place_of(first)?, &self.fetch(None))?;
        let page = self.handle_of_new(first.with_block(added.header().tag().block()), added);
        // Only now is there a block to record.
        self.backend.admit(page.block(), true).map(|_| page)
    }

    /// Lets go of a page that turned out not to need changing.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) if it is new, modified or another change's. It
    /// then stays where it is.
    pub fn release(&self, page: PageMut<'_>) -> Result<()> {
        page.check(&(0..0))?;
        self.open.release(page.page)
    }

    /// Logs the change and makes all of it visible at once. It is durable once the returned LSN
    /// is [flushed](Backend::flush). A change that modified nothing logs nothing, and returns the
    /// latest LSN among the pages that it held.
    ///
    /// # Errors
    /// The change is then rolled back. [`StaleHandle`](ErrorKind::StaleHandle) if a relation has
    /// been dropped, the retryable [`Busy`](ErrorKind::Busy) if a long change has taken one,
    /// [`TooLarge`](ErrorKind::TooLarge) if its record does not fit `wal_buffer_size`, and
    /// [`DiskFull`](ErrorKind::DiskFull).
    #[inline]
    pub fn commit(self) -> Result<Lsn> {
        self.backend.pool.me.run.check()?;
        self.open.commit().map(Lsn)
    }

    /// [`Change::commit`], if at that instant `lookups` still hold, and no relation has been dropped
    /// of which it holds a page, modified or not.
    ///
    /// # Errors
    /// Those of [`Lookups::check`] and [`Change::commit`]. [`InvalidInput`](ErrorKind::InvalidInput)
    /// within a long change, whose own commit is the one that counts.
    pub fn commit_if(self, lookups: &Lookups) -> Result<Lsn> {
        if self.backend.is_long_change() {
            let message =
                "a part of a long change takes no lookups; give them to `LongChange::commit_if`";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let run = &self.backend.pool.me.run;
        run.check()?;
        let holds = || lookups.check_steady(&run.segment);
        self.open.commit_with(None, Some(&holds)).map(Lsn)
    }
}

/// A page in a [`Change`]: its [`PAYLOAD_SIZE`] bytes, in the pool itself.
///
/// The change holds the lock, so dropping this handle does nothing. Each edit first saves what it
/// overwrites. It can fail with [`InvalidInput`](ErrorKind::InvalidInput) for a range outside the
/// payload, and with [`PoolExhausted`](ErrorKind::PoolExhausted) if a large change finds no room
/// for that; the page is then as it was.
pub struct PageMut<'c> {
    backend: &'c Backend,
    block: Block,
    page: ChangedPage<'c>,
}

impl PageMut<'_> {
    #[inline]
    fn check(&self, range: &Range<usize>) -> Result<()> {
        if self.backend.is_forked() {
            return Err(self.backend.pool.me.run.refusal());
        }
        if range.start <= range.end && range.end <= PAYLOAD_SIZE {
            Ok(())
        } else {
            Err(outside(range.clone()))
        }
    }

    /// Puts `bytes` at `offset`.
    ///
    /// # Errors
    /// See [`PageMut`].
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(&(offset..offset.saturating_add(bytes.len())))?;
        if bytes.is_empty() {
            return Ok(());
        }
        self.page.write(offset, bytes)
    }

    /// Lends out a range to be changed in place. All of it is logged, changed or not.
    ///
    /// # Errors
    /// See [`PageMut`].
    #[inline]
    pub fn bytes_mut(&mut self, range: Range<usize>) -> Result<&mut [u8]> {
        self.check(&range)?;
        if range.is_empty() {
            return Ok(&mut []);
        }
        self.page.edit(range)
    }

    /// Copies `from` to the offset `to`, which may overlap. The copied bytes are logged.
    ///
    /// # Errors
    /// See [`PageMut`].
    pub fn copy_within(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        self.check(&from)?;
        self.check(&(to..to.saturating_add(from.len())))?;
        if from.is_empty() {
            return Ok(());
        }
        self.page.copy_within(from, to)
    }

    /// The LSN of the last commit that changed the page, or zero if none has.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        Lsn(self.page.header().lsn())
    }

    /// The page's address.
    #[inline]
    pub fn block(&self) -> Block {
        self.block
    }
}

#[cold]
fn outside(range: Range<usize>) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("bytes {range:?} are not within a page's payload; keep to 0..{PAYLOAD_SIZE}"),
    )
}

impl Deref for PageMut<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.page.payload()
    }
}

impl AsRef<[u8]> for PageMut<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for PageMut<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PageMut")
            .field("block", &self.block().number())
            .field("lsn", &self.lsn())
            .finish()
    }
}
