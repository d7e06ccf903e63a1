//! What is done to a map as a whole.

use super::check::{self, Report};
use super::durability::Durability;
use super::load::Loader;
use super::map::Map;
use super::source::{Source, Via, at_one_moment, through, transact};
use super::transaction::Transaction;
use super::{compact, header, long};
use crate::{Error, ErrorKind, Result};

impl Map {
    /// Opens the map called `name`, or creates it. Racing creators get the same one. One that a
    /// transaction creates appears when that commits, and a view creates none.
    ///
    /// Fails with [`ErrorKind::WrongFormat`] if a relation of that name is not a map, and with
    /// [`ErrorKind::Damaged`] if it is one that has lost its header.
    pub fn open(source: impl Source, name: &str) -> Result<Map> {
        through(&source, |via| {
            loop {
                let missing = match Map::find(via, name) {
                    Err(error) if error.kind() == ErrorKind::NotFound => error,
                    opened => return opened,
                };
                match via {
                    Via::Transaction(transaction) => return transaction.create(name).map(Map::new),
                    Via::Backend(backend) if backend.is_view() => return Err(missing),
                    Via::Backend(backend) => {
                        long::refuse_as_source(backend)?;
                        match Loader::new(backend.store(), name).and_then(Loader::finish) {
                            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                            created => return created,
                        }
                    }
                }
            }
        })
    }

    /// Like [`Map::open`], but fails with [`ErrorKind::NotFound`] where that would create.
    pub fn open_existing(source: impl Source, name: &str) -> Result<Map> {
        through(&source, |via| Map::find(via, name))
    }

    fn find(via: Via<'_>, name: &str) -> Result<Map> {
        Ok(Map::new(match via {
            Via::Backend(backend) => header::identify(backend.relation(name)?, backend)?,
            Via::Transaction(transaction) => transaction.open(name)?,
        }))
    }

    /// The names of the store's maps, in order and as of one moment.
    pub fn list(source: impl Source) -> Result<Vec<String>> {
        at_one_moment(&source, |via| match via {
            Via::Backend(view) => header::maps_among(view.relations()?, view),
            Via::Transaction(transaction) => transaction.list(),
        })
    }

    /// Gives the map another name. Handles on it stay good.
    ///
    /// Fails with [`ErrorKind::AlreadyExists`] if the name is taken. To replace a map, remove it
    /// first in the same transaction.
    pub fn rename(&self, source: impl Source, name: &str) -> Result<()> {
        alter(source, |transaction| match transaction.look_up(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                transaction.rename(&self.tree, name)
            }
            found => {
                if found? == self.tree.relation {
                    return Ok(());
                }
                let message =
                    format!("the name {name:?} is taken; choose another, or drop what has it");
                Err(Error::new(ErrorKind::AlreadyExists, message).with_relation(name))
            }
        })
    }

    /// Removes every key at once, and gives the space back. Handles on the map stay good.
    pub fn clear(&self, source: impl Source) -> Result<()> {
        alter(source, |transaction| transaction.clear(&self.tree))
    }

    /// Drops the map with all its keys. Every handle on it then gives [`ErrorKind::StaleHandle`].
    pub fn remove(&self, source: impl Source) -> Result<()> {
        alter(source, |transaction| transaction.remove(&self.tree))
    }

    /// Packs the entries into few pages, and gives the other pages back to the file system.
    ///
    /// Others go on reading and writing, and their handles, scans and transactions stay good. It
    /// needs no extra space, and a kill leaves a sound map. It is refused in a transaction.
    pub fn compact(&self, source: impl Source) -> Result<()> {
        through(&source, |via| match via {
            Via::Backend(backend) => {
                long::refuse_as_source(backend)?;
                compact::run(&self.tree, backend)
            }
            Via::Transaction(_) => Err(Error::new(
                ErrorKind::InvalidInput,
                "a compaction cannot be part of a transaction; give it the store, afterwards",
            )),
        })
    }

    /// Reads the whole map as of one moment, checks its structure and accounts for every page.
    /// Nobody waits for it. In a transaction, it checks the map as others see it.
    pub fn check(&self, source: impl Source) -> Result<Report> {
        self.check_unless(source, &|| Ok(()))
    }

    /// [`Map::check`], which calls `check_cancelled` often and ends with its error.
    pub(crate) fn check_unless(
        &self,
        source: impl Source,
        check_cancelled: &dyn Fn() -> Result<()>,
    ) -> Result<Report> {
        let run = |view: &_| check::run(&self.tree, view, check_cancelled);
        at_one_moment(&source, |via| match via {
            Via::Backend(view) => run(view),
            Via::Transaction(transaction) => run(&*transaction.store().view()?),
        })
    }
}

fn alter(source: impl Source, work: impl FnMut(&Transaction) -> Result<()>) -> Result<()> {
    transact(&source, Durability::Immediate, work)
}
