//! The small files in which readers of the log keep their places: `holds/HASH` for each named hold,
//! and `following` for the process that feeds a follower.
//!
//! ```text
//!  "MPLOGPOS" | LSN | first run | last run | when it had read everything | checksum | name
//! ```
//!
//! Its owner has it locked, and rewrites the first sector in place. A copy that lags or is lost
//! costs only space or work, since a reader checks every record.

use std::io;
use std::os::unix::fs::FileExt;

use nix::fcntl::OFlag;
use twox_hash::XxHash3_64;

use super::codec::{Fields, append_checksum, strip_checksum};
use super::{failed, read_whole};
use crate::io::Disk;
use crate::sys::{Hold, Locks};
use crate::{Error, ErrorKind, Result};

const DIR: &str = "holds";
pub(crate) const FOLLOWING_NAME: &str = "following";
/// The file that says which store a promoted follower descends from.
pub(crate) const ORIGIN_NAME: &str = "origin";
pub(crate) const NAME_BYTES_MAX: usize = 2048;
const MAGIC: &[u8] = b"MPLOGPOS";
const HEAD_BYTES: usize = 48;
/// The log is readable through this many runs after a hold's own.
const RUNS_HELD: u64 = 1024;

/// What one of the files says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub name: String,
    pub lsn: u64,
    /// The number of the run whose log leads up to `lsn`.
    pub first_run: u64,
    /// The number of the last run in which the file was opened.
    pub last_run: u64,
    /// When its owner last had nothing left to read, in nanoseconds since 1970.
    pub caught_up_ns: u64,
}

pub(crate) fn path_of(name: &str) -> String {
    format!("{DIR}/{:016x}", XxHash3_64::oneshot(name.as_bytes()))
}

impl Place {
    /// The file at `path`, unless it is missing or damaged.
    pub fn read(disk: &dyn Disk, path: &str) -> Option<Self> {
        // A read can meet a write.
        (0..3).find_map(|_| {
            let bytes = read_whole(disk, path, (HEAD_BYTES + NAME_BYTES_MAX) as u64).ok()?;
            let (head, name) = bytes.split_at_checked(HEAD_BYTES)?;
            let mut fields = Fields(strip_checksum(head)?.strip_prefix(MAGIC)?);
            Some(Self {
                name: String::from_utf8_lossy(name).into_owned(),
                lsn: fields.u64()?,
                first_run: fields.u64()?,
                last_run: fields.u64()?,
                caught_up_ns: fields.u64()?,
            })
        })
    }

    /// Every named hold.
    pub fn of_holds(disk: &dyn Disk) -> Vec<Self> {
        // Only a real directory can have any.
        let files = disk.directory().and_then(|_| disk.list(DIR).ok());
        (files.iter().flatten())
            .filter_map(|file| Self::read(disk, &format!("{DIR}/{file}")))
            .collect()
    }

    /// Whether the history must keep this run: for its salt, or to show where one ended that the
    /// holder has read from.
    pub fn needs_run(&self, number: u64) -> bool {
        let last = (self.first_run.saturating_add(RUNS_HELD)).max(self.last_run.saturating_add(1));
        (self.first_run..=last).contains(&number)
    }
}

/// Whether a process has the file at `path` for its own.
pub(crate) fn is_owned(disk: &dyn Disk, path: &str) -> bool {
    let look = |directory| Locks::on_file(directory, path, OFlag::O_RDONLY)?.is_held(0..1);
    disk.directory().is_some_and(|it| look(it).unwrap_or(false))
}

/// One of the files, which no other process can have meanwhile.
#[derive(Debug)]
pub(crate) struct PlaceFile {
    locks: Locks,
    pub path: String,
    pub place: Place,
}

impl PlaceFile {
    /// Opens or makes the file, and has `update` say what it is to hold. That is durable.
    pub fn open(
        disk: &dyn Disk,
        path: String,
        update: impl FnOnce(Option<Place>) -> Place,
    ) -> Result<Self> {
        let parent = path.split_once('/').map_or(".", |(parent, _)| parent);
        let lock = || {
            let directory = disk.directory().ok_or(io::ErrorKind::Unsupported)?;
            disk.create_dir(parent)?;
            let locks = Locks::on_file(directory, &path, OFlag::O_RDWR | OFlag::O_CREAT)?;
            io::Result::Ok(locks.try_lock(0..1, Hold::Exclusive)?.then_some(locks))
        };
        let locks = lock().map_err(|cause| failed(disk, "open", &path, cause))?;
        let place = update(Place::read(disk, &path));
        let Some(locks) = locks else {
            let message = format!(
                "another process is at work on {} for {}; stop that one first",
                disk.root().display(),
                place.name
            );
            return Err(Error::new(ErrorKind::AlreadyRunning, message));
        };
        let opened = Self { locks, path, place };
        let make_durable = || {
            let (file, name) = (opened.locks.file()?, opened.place.name.as_bytes());
            file.write_all_at(name, HEAD_BYTES as u64)?;
            file.set_len((HEAD_BYTES + name.len()) as u64)?;
            opened.write_head()?;
            file.sync_data()?;
            disk.sync_dir(opened.path.split_once('/').map_or(".", |it| it.0))?;
            disk.sync_dir(".")
        };
        make_durable().map_err(|cause| failed(disk, "write", &opened.path, cause))?;
        Ok(opened)
    }

    fn write_head(&self) -> io::Result<()> {
        let place = &self.place;
        let words = [
            place.lsn,
            place.first_run,
            place.last_run,
            place.caught_up_ns,
        ];
        let mut head = [MAGIC, words.map(u64::to_le_bytes).as_flattened()].concat();
        append_checksum(&mut head);
        self.locks.file()?.write_all_at(&head, 0)
    }

    /// Writes [`Self::place`], and does not wait for the disk.
    pub fn save(&self, disk: &dyn Disk) -> Result<()> {
        (self.write_head()).map_err(|cause| failed(disk, "write", &self.path, cause))
    }
}
