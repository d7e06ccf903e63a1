//! Guards and changes that keep their backend alive, for a struct or a C callback to hold.

use std::ops::Deref;
use std::rc::Rc;

use self_cell::self_cell;

use super::{Backend, Block, Change, Lookups, PageMut, PageRef};
use crate::{Lsn, Result};

type Owner = Rc<dyn AsRef<Backend>>;
type UntilCommit<'b> = Option<Change<'b>>;

const UNCOMMITTED: &str = "a commit consumes the change";

self_cell! {
    struct PageCell {
        owner: Owner,
        #[covariant]
        dependent: PageRef,
    }
}

self_cell! {
    struct ChangeCell {
        owner: Owner,
        #[covariant]
        dependent: UntilCommit,
    }
}

/// A [`PageRef`] with no lifetime. It shares a [`Backend`], a [`View`](crate::View) or a
/// [`LongChange`](crate::LongChange) with any number of others.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// # let index = store.relation("index")?;
/// # store.extend(&index, 1)?;
/// use std::rc::Rc;
/// use millpond::OwnedPageRef;
///
/// struct Cursor {
///     leaf: OwnedPageRef,
/// }
///
/// let view = Rc::new(store.view()?);
/// let cursor = Cursor { leaf: OwnedPageRef::read(view, index.block(0))? };
/// assert_eq!(cursor.leaf[0], 0);
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OwnedPageRef(PageCell);

impl OwnedPageRef {
    /// [`Backend::read`].
    ///
    /// # Errors
    /// Those of [`Backend::read`].
    pub fn read(backend: Rc<impl AsRef<Backend> + 'static>, block: Block) -> Result<Self> {
        PageCell::try_new(backend, |owner| (**owner).as_ref().read(block)).map(Self)
    }

    /// The guard, for its LSN and its address.
    pub fn guard(&self) -> &PageRef<'_> {
        self.0.borrow_dependent()
    }
}

impl Deref for OwnedPageRef {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.guard()
    }
}

impl AsRef<[u8]> for OwnedPageRef {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for OwnedPageRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.guard().fmt(f)
    }
}

/// A [`Change`] with no lifetime. Dropping it rolls it back.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// # let file = store.relation("file")?;
/// # store.extend(&file, 1)?;
/// let mut change = millpond::OwnedChange::begin(std::rc::Rc::new(store.backend()?))?;
/// change.edit(file.block(0), |page| page.write(0, b"one call"))?;
/// change.edit(file.block(0), |page| page.write(8, b", and another"))?;
/// change.commit()?;
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a change is rolled back unless it is committed"]
pub struct OwnedChange(ChangeCell);

impl OwnedChange {
    /// [`Backend::change`].
    ///
    /// # Errors
    /// Those of [`Backend::change`].
    pub fn begin(backend: Rc<impl AsRef<Backend> + 'static>) -> Result<Self> {
        ChangeCell::try_new(backend, |owner| (**owner).as_ref().change().map(Some)).map(Self)
    }

    /// The change, to add pages to. It goes on holding them once their handles have gone.
    pub fn change(&self) -> &Change<'_> {
        self.0.borrow_dependent().as_ref().expect(UNCOMMITTED)
    }

    /// Lends `edit` a page, whether the change holds it already or not.
    ///
    /// # Errors
    /// Those of [`Change::page_mut`], and of `edit`.
    pub fn edit<T>(
        &mut self,
        block: Block,
        edit: impl FnOnce(&mut PageMut<'_>) -> Result<T>,
    ) -> Result<T> {
        (self.0).with_dependent_mut(|_, change| {
            edit(&mut change.as_mut().expect(UNCOMMITTED).page_mut(block)?)
        })
    }

    /// [`Change::commit`].
    ///
    /// # Errors
    /// Those of [`Change::commit`].
    pub fn commit(mut self) -> Result<Lsn> {
        (self.0).with_dependent_mut(|_, change| change.take().expect(UNCOMMITTED).commit())
    }

    /// [`Change::commit_if`].
    ///
    /// # Errors
    /// Those of [`Change::commit_if`].
    pub fn commit_if(mut self, lookups: &Lookups) -> Result<Lsn> {
        (self.0)
            .with_dependent_mut(|_, change| change.take().expect(UNCOMMITTED).commit_if(lookups))
    }
}

impl std::fmt::Debug for OwnedChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.change().fmt(f)
    }
}
