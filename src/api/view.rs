//! Views.

use std::ops::Deref;

use super::lens::Lens;
use super::{Backend, Lease, Store};
use crate::view::Moment;
use crate::{Lsn, Result, catalog};

/// Every relation as of one moment: its pages, its sizes and its name.
///
/// It is a [`Backend`] that only reads, through the same guards, rings and streams. Use
/// [`Backend::relation`], [`Backend::relations`] and [`Backend::pages`] for the catalog as it was.
///
/// Between calls it holds no lock and no WAL, so keep it for as long as you like. Writers keep the
/// old version of each page that they change meanwhile. Past `max_version_size` of those, the oldest view
/// fails with [`ViewTooOld`](crate::ErrorKind::ViewTooOld), and the writers go on.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// let (prices, backend) = (store.relation("prices")?, store.backend()?);
/// let set = |price: u8| {
///     let change = backend.change()?;
///     change.overwrite(prices.block(0))?.write(0, &[price])?;
///     change.commit()
/// };
///
/// set(5)?;
/// let view = store.view()?;
/// set(6)?;
/// store.drop_relation(&prices)?;
/// assert_eq!(view.read(view.relation("prices")?.block(0))?[0], 5);
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct View {
    backend: Lease,
    lsn: u64,
}

impl Store {
    /// Opens a view of all that has been committed so far. It takes a slot, as [`Store::lend`] does.
    ///
    /// # Errors
    /// Those of [`Store::lend`].
    pub fn view(&self) -> Result<View> {
        let mut backend = self.lend()?;
        let lsn = catalog::open_view(&backend.pool)?;
        backend.backend_mut().lens = Lens::View(Moment::new(lsn));
        Ok(View { backend, lsn })
    }
}

impl Backend {
    /// [`Store::view`]. This backend goes on seeing what it did.
    ///
    /// # Errors
    /// Those of [`Store::lend`].
    pub fn view(&self) -> Result<View> {
        self.store().view()
    }
}

impl View {
    /// It sees the commits up to this LSN. [Flush](Backend::flush) that before acting on what a power
    /// cut could take back.
    pub fn lsn(&self) -> Lsn {
        Lsn::of_view(self.lsn)
    }
}

impl Deref for View {
    type Target = Backend;

    #[inline]
    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl AsRef<Backend> for View {
    #[inline]
    fn as_ref(&self) -> &Backend {
        self
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if !self.is_forked() {
            catalog::close_view(&self.pool.me, self.lsn);
        }
        self.backend.backend_mut().lens = Lens::Now;
    }
}
