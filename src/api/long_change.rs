//! Changes of any size.

use std::ops::Deref;

use shmem_layout::Tag;

use super::lease::Loan;
use super::lens::Lens;
use super::{Backend, Lease, Lookups, Relation, Store};
use crate::catalog::{Condition, Operation};
use crate::change::LongState;
use crate::{Lsn, Result};

/// An atomic and durable change to any number of pages, and to the relations themselves. Dropping it
/// rolls it back, and so does the death of its process.
///
/// It is a [`Backend`] of its own. Edit pages by ordinary [changes](Backend::change) through it:
/// committing one of those shows it to this backend alone. It can be larger than the pool and
/// than `max_wal_size`, since what it writes goes to the disk through the pool.
///
/// It has *taken* each relation that it writes. Other writers of those wait until it ends, and
/// readers do not. It reads other relations as they are at that moment.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// let (heap, backend) = (store.relation("heap")?, store.backend()?);
///
/// let long = backend.long_change(&[&heap])?;
/// for row in 0..1000_u32 {
///     let change = long.change()?;
///     change.next_page(&heap)?.write(0, &row.to_le_bytes())?;
///     change.commit()?;
/// }
/// long.create_relation("index")?;
/// assert_eq!((long.pages(&heap)?, backend.pages(&heap)?), (1000, 0));
///
/// long.commit()?;
/// assert_eq!(backend.read(heap.block(999))?[..4], 999_u32.to_le_bytes());
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a long change is rolled back unless it is committed"]
pub struct LongChange {
    backend: Lease,
}

impl Store {
    /// Starts a long change, once it has [taken](LongChange::take) `relations`. Those that name all
    /// their relations here never deadlock with each other. It takes a slot, as [`Store::lend`] does.
    ///
    /// # Errors
    /// Those of [`Store::lend`] and [`LongChange::take`].
    pub fn long_change(&self, relations: &[&Relation]) -> Result<LongChange> {
        self.run.check_writable()?;
        self.begin_long_change(relations)
    }

    /// [`Self::long_change`], for one that keeps losing its [names](Lookups). Until it ends, other
    /// threads wait before they start a long change, or create, resize, rename or drop a relation.
    ///
    /// Those that have started go on, so it still commits with [`LongChange::commit_if`]. Those
    /// who wait give it 50 ms to try again, so a loop of these keeps them out. While it is open,
    /// do not wait for such a thread by means that the store cannot see, such as a join.
    ///
    /// # Errors
    /// Those of [`Self::long_change`].
    pub fn long_change_alone(&self, relations: &[&Relation]) -> Result<LongChange> {
        self.run.check_writable()?;
        let backend = self.lend_for(Loan::LongChange)?;
        Operation::begin_alone(&backend.pool)?;
        LongChange::taking(backend, relations)
    }

    /// [`Self::long_change`], for a caller who has seen to it that the store may be changed.
    pub(crate) fn begin_long_change(&self, relations: &[&Relation]) -> Result<LongChange> {
        let backend = self.lend_for(Loan::LongChange)?;
        Operation::begin_at_gate(&backend.pool)?;
        LongChange::taking(backend, relations)
    }
}

impl Backend {
    /// [`Store::long_change`]. This backend does not see it before it commits.
    ///
    /// # Errors
    /// Those of [`Store::long_change`].
    pub fn long_change(&self, relations: &[&Relation]) -> Result<LongChange> {
        self.store().long_change(relations)
    }
}

impl LongChange {
    /// `backend` has begun an operation.
    fn taking(mut backend: Lease, relations: &[&Relation]) -> Result<Self> {
        backend.backend_mut().lens = Lens::Long(LongState::default());
        let long = LongChange { backend };
        let keys = relations
            .iter()
            .map(|relation| long.tag_of(relation).map(Tag::key));
        long.state()
            .take(long.operation(), keys.collect::<Result<_>>()?)?;
        Ok(long)
    }

    pub(super) fn state(&self) -> &LongState {
        match &self.lens {
            Lens::Long(state) => state,
            _ => unreachable!("only its drop changes a long change's lens"),
        }
    }

    pub(super) fn taken(&self, relation: &Relation) -> Result<Tag> {
        let tag = self.tag_of(relation)?;
        self.state()
            .take(self.operation(), vec![tag.key()])
            .map(|()| tag)
    }

    /// Takes another relation for writing, after any other long change on it. A short change that
    /// holds pages of it then fails with the retryable [`Busy`](crate::ErrorKind::Busy).
    ///
    /// The calls below take their relation by themselves.
    ///
    /// # Errors
    /// The retryable [`Deadlock`](crate::ErrorKind::Deadlock): drop the long change and start again.
    /// [`StaleHandle`](crate::ErrorKind::StaleHandle), and
    /// [`TooManyRelations`](crate::ErrorKind::TooManyRelations), since each that is taken counts twice.
    pub fn take(&self, relation: &Relation) -> Result<()> {
        self.taken(relation).map(drop)
    }

    /// Creates an empty relation, which only this backend can use until the commit. Its pages are
    /// written once, as those of a bulk build are.
    ///
    /// # Errors
    /// Those of [`Store::create_relation`].
    pub fn create_relation(&self, name: &str) -> Result<Relation> {
        self.pool.me.run.check()?;
        let key = self.state().create(self.operation(), name)?;
        Ok(Relation::named(&self.pool.me.segment, key, name.to_owned()))
    }

    /// [`Store::rename`], as part of this change.
    ///
    /// # Errors
    /// Those of [`Store::rename`] and [`LongChange::take`].
    pub fn rename(&self, relation: &Relation, name: &str) -> Result<Relation> {
        let key = self.taken(relation)?.key();
        self.operation().plan_rename(key, name)?;
        Ok(Relation::named(&self.pool.me.segment, key, name.to_owned()))
    }

    /// [`Store::extend`], as part of this change. The new pages get their space when they are written.
    ///
    /// # Errors
    /// Those of [`Store::extend`] and [`LongChange::take`].
    pub fn extend(&self, relation: &Relation, pages: u64) -> Result<()> {
        self.state()
            .extend(self.operation(), self.taken(relation)?, pages)
    }

    /// [`Store::truncate`], as part of this change.
    ///
    /// # Errors
    /// Those of [`Store::truncate`] and [`LongChange::take`].
    pub fn truncate(&self, relation: &Relation, pages: u64) -> Result<()> {
        self.state()
            .truncate(self.operation(), self.taken(relation)?, pages)
    }

    /// [`Store::drop_relation`], as part of this change. Its name is then free for another.
    ///
    /// # Errors
    /// Those of [`LongChange::take`].
    pub fn drop_relation(&self, relation: &Relation) -> Result<()> {
        self.state()
            .drop_relation(self.operation(), self.taken(relation)?.key())
    }

    /// Makes all of it durable, and visible at once. As a short change does, it waits for read
    /// guards on the pages that it changes. Then it copies those pages into their relations, while
    /// readers go on.
    ///
    /// # Errors
    /// Nothing has been applied, unless the error's [outcome](crate::Error::outcome) is unknown.
    /// [`DiskFull`](crate::ErrorKind::DiskFull), [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if one
    /// of its names has been taken meanwhile, and the retryable
    /// [`Deadlock`](crate::ErrorKind::Deadlock) and [`Busy`](crate::ErrorKind::Busy).
    pub fn commit(self) -> Result<Lsn> {
        self.commit_on(None)
    }

    /// [`LongChange::commit`], if at that instant `lookups` still hold. They are about the names that
    /// others see, before this change's own.
    ///
    /// # Errors
    /// Those of [`Lookups::check`] and [`LongChange::commit`].
    pub fn commit_if(self, lookups: &Lookups) -> Result<Lsn> {
        self.commit_on(Some(&|| lookups.check_steady(&self.pool.me.segment)))
    }

    fn commit_on(&self, condition: Condition<'_>) -> Result<Lsn> {
        self.pool.me.run.check()?;
        self.pool.me.name_thread();
        self.state()
            .commit(self.operation(), &self.changes, condition)
            .map(Lsn)
    }
}

impl Deref for LongChange {
    type Target = Backend;

    #[inline]
    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl AsRef<Backend> for LongChange {
    #[inline]
    fn as_ref(&self) -> &Backend {
        self
    }
}

impl Drop for LongChange {
    fn drop(&mut self) {
        self.operation().abandon();
        self.backend.backend_mut().lens = Lens::Now;
    }
}
