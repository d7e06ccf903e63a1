//! Whether a store may write to an archive that is there already.

use super::format::{Author, Head};
use crate::files::codec::{Fields, append_checksum, strip_checksum};
use crate::files::control::Control;
use crate::files::holds::ORIGIN_NAME;
use crate::files::{read_whole, write_whole};
use crate::{Error, ErrorKind, Result, Store};

const MAGIC: &[u8] = b"MPORIGIN";

/// Where a follower stood when it was promoted. It is the file `origin`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub family: u128,
    /// The id of the last log object that it had all of, or zero in a restored copy.
    pub object: u64,
}

impl Origin {
    pub fn read(store: &Store) -> Option<Self> {
        let bytes = read_whole(&*store.run.files.disk, ORIGIN_NAME, 64).ok()?;
        let mut fields = Fields(strip_checksum(&bytes)?.strip_prefix(MAGIC)?);
        let (family, object) = (fields.u128()?, fields.u64()?);
        Some(Self { family, object })
    }

    pub fn write(self, store: &Store) -> Result<()> {
        let files = &store.run.files;
        let mut bytes = [
            MAGIC,
            &self.family.to_le_bytes(),
            &self.object.to_le_bytes(),
        ]
        .concat();
        append_checksum(&mut bytes);
        let write = || {
            write_whole(&*files.disk, ORIGIN_NAME, &bytes)?
                .sync()
                .and_then(|()| files.disk.sync_dir("."))
        };
        write().map_err(|cause| files.failed("write", ORIGIN_NAME, cause))
    }
}

/// How a store stands to the last object of an archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kinship {
    /// It wrote that object, and its log goes on from there.
    Author,
    /// It was promoted with all that the archive has.
    Heir,
    /// It comes from the same store, by another history. The text says how.
    Relative(&'static str),
    Stranger,
}

/// The store, as the author of new objects.
pub(super) fn author(store: &Store) -> Result<Author> {
    let control = store.run.files.control()?;
    let last_branch = control.history.iter().rfind(|run| run.is_branch);
    Ok(Author {
        family: Origin::read(store).map_or(control.store_id, |origin| origin.family),
        store: control.store_id,
        branch: last_branch.map_or(0, |run| run.salt),
        run: control.last_run(),
        salt: store.run.head().run.salt(),
    })
}

pub(super) fn kinship(store: &Store, head: &Head) -> Result<Kinship> {
    let (ours, theirs, control) = (author(store)?, head.author, store.run.files.control()?);
    let origin = Origin::read(store).filter(|origin| origin.family == theirs.family);
    let has_its_log = end_of_run(store, &control, theirs)
        .is_some_and(|end| head.end.lsn.max(head.fuzzy_until) <= end);
    Ok(match origin {
        _ if ours.store == theirs.store && ours.branch != theirs.branch => Kinship::Relative(
            "one of the two is a restored copy of the other, or has discarded some of its WAL",
        ),
        _ if ours.store == theirs.store && has_its_log => Kinship::Author,
        _ if ours.store == theirs.store => {
            Kinship::Relative("the archive has a part of the log that this store does not know")
        }
        Some(origin) if origin.object == head.id => Kinship::Heir,
        Some(Origin { object: 0, .. }) => {
            Kinship::Relative("this store is a restored copy of an earlier primary")
        }
        Some(_) => Kinship::Relative("the archive has moved on since this store was promoted"),
        None if ours.store == theirs.family => {
            Kinship::Relative("a follower of this store has been promoted, and has taken its place")
        }
        None => Kinship::Stranger,
    })
}

/// How far the store has the log of the run that `author` was in, if it knows that run.
fn end_of_run(store: &Store, control: &Control, author: Author) -> Option<u64> {
    let index = (control.history.iter())
        .position(|run| (run.number, run.salt) == (author.run, author.salt))?;
    match control.history.get(index + 1) {
        Some(next) => (next.number == author.run + 1).then_some(next.previous_end),
        None => Some(store.run.head().wal.flushed()),
    }
}

/// Says why `store` may not write to `url`. `how` is that of a [relative](Kinship::Relative).
pub(super) fn refusal(store: &Store, url: &str, how: Option<&str>) -> Error {
    let dir = store.path().display();
    let message = match how {
        None => format!("{url} holds another store than {dir}; replicate to an empty place"),
        Some(how) => format!(
            "{url} has another history than {dir}: {how}; replicate to an empty place, \
             or give --take-over if this store is to be the primary from now on"
        ),
    };
    Error::new(ErrorKind::AlreadyExists, message)
}
