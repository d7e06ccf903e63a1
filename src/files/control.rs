//! The control file: the last checkpoint, with the catalog as it was then.
//!
//! ```text
//!  "MPCONTRL" | version u32 | flags u32 | store id u128 | WAL file size | redo | WAL end | next id
//!  count u32, then each run:       number | start | salt | end of the log before it | time | flags u32
//!  count u32, then each relation:  id and flags | the id that it shadows, if flagged | pages of each fork (4) | name length u8 | name
//!  count u32, then each file:      id * 4 + fork | segment u32 | synced pages u32
//!  checksum
//! ```
//!
//! Fields are little-endian, and 64 bits wide unless marked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use shmem_layout::{FORKS, RelationEntry, RelationKey};

use super::codec::{Fields, append_checksum, strip_checksum};
use super::holds::Place;
use super::{FILE_PAGES, FileId, ForkId, failed, read_whole};
use crate::io::Disk;
use crate::{Error, ErrorKind, MAX_PAGES, Result};

pub(crate) const NAME: &str = "control";
/// Where the next control file is written. In a store without one, it marks an unfinished creation.
pub(crate) const NEXT_NAME: &str = "control.new";
pub(crate) const MAGIC: &[u8] = b"MPCONTRL";
pub(crate) const VERSION: u32 = 2;
pub(crate) const CLEAN: u32 = 1;
const BRANCH: u32 = 1;
/// Flags in the word of a relation's id.
const UNLOGGED: u64 = 1 << 63;
const SHADOW: u64 = 1 << 62;
/// The relation in which a follower keeps its place. Users are not shown it.
pub(crate) const FOLLOWER_RELATION: &str = "\0millpond follower\0";
/// How many runs the history keeps, beyond those whose log recovery still needs.
const HISTORY: usize = 64;
/// Far beyond any real LSN or id, and far enough below overflow.
const NUMBER_MAX: u64 = 1 << 61;
const BYTES_MAX: u64 = 1 << 30;

/// A relation's identity and sizes, as a checkpoint or a snapshot has them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelationInfo {
    /// Its id, which the store never uses again.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// The size of each fork, by [`Fork::index`](crate::Fork::index).
    pub pages: [u64; 4],
    /// Whether it is [unlogged](crate::Store::create_unlogged_relation). A snapshot has it empty.
    pub is_unlogged: bool,
    /// The id of the relation in which a long change is to install its pages.
    pub(crate) shadows: Option<u64>,
}

const _: () = assert!(FORKS == 4, "the formats and `RelationInfo` have four sizes");

impl RelationInfo {
    /// The relation `key` as it is now, unless it has been dropped.
    pub(crate) fn of(entry: &RelationEntry, key: RelationKey) -> Option<Self> {
        let mut pages = [0; FORKS];
        for (fork, pages) in pages.iter_mut().enumerate() {
            *pages = entry.size(key, fork)?;
        }
        Some(Self {
            id: key.id(),
            is_unlogged: entry.is_unlogged(),
            shadows: entry.shadowed().map(RelationKey::id),
            // It comes last, and so vouches for the rest.
            name: entry.name(key)?,
            pages,
        })
    }

    /// What is left of it, unless the group stops cleanly.
    pub(crate) fn after_a_crash(self) -> Self {
        let pages = if self.is_unlogged { [0; 4] } else { self.pages };
        Self { pages, ..self }
    }

    pub(crate) fn encode(&self, into: &mut Vec<u8>) {
        let flags = UNLOGGED * u64::from(self.is_unlogged) + self.shadows.map_or(0, |_| SHADOW);
        into.extend((self.id | flags).to_le_bytes());
        into.extend(self.shadows.iter().flat_map(|id| id.to_le_bytes()));
        into.extend(self.pages.iter().flat_map(|pages| pages.to_le_bytes()));
        into.push(self.name.len() as u8);
        into.extend(self.name.as_bytes());
    }

    pub(crate) fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let word = fields.u64()?;
        let id = Some(word & !(UNLOGGED | SHADOW)).filter(|&id| id < NUMBER_MAX)?;
        let shadows = match word & SHADOW {
            0 => None,
            _ => Some(number(fields)?),
        };
        let mut pages = [0; 4];
        for size in &mut pages {
            *size = fields.u64().filter(|&pages| pages <= MAX_PAGES)?;
        }
        let len = fields.u8().filter(|&len| len > 0)?;
        let name = str::from_utf8(fields.bytes(len.into())?).ok()?.to_owned();
        Some(Self {
            id,
            name,
            pages,
            is_unlogged: word & UNLOGGED != 0,
            shadows,
        })
    }
}

/// One run in the history of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RunRecord {
    /// Counts the store's runs, from 1.
    pub number: u64,
    /// Where its log starts.
    pub start: u64,
    /// The salt of its records.
    pub salt: u64,
    /// Where the log of the run before it ends.
    pub previous_end: u64,
    /// When it began, in nanoseconds since 1970.
    pub time_ns: u64,
    /// It goes on from a copy of the store, or from a log that was cut short.
    pub is_branch: bool,
}

impl RunRecord {
    fn encode(&self, into: &mut Vec<u8>) {
        for word in [
            self.number,
            self.start,
            self.salt,
            self.previous_end,
            self.time_ns,
        ] {
            into.extend(word.to_le_bytes());
        }
        into.extend((BRANCH * u32::from(self.is_branch)).to_le_bytes());
    }

    fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let run = Self {
            number: number(fields)?,
            start: lsn(fields)?,
            salt: fields.u64()?,
            previous_end: lsn(fields)?,
            time_ns: fields.u64()?,
            is_branch: fields.u32()? & BRANCH != 0,
        };
        (run.previous_end <= run.start).then_some(run)
    }
}

pub(crate) fn number(fields: &mut Fields<'_>) -> Option<u64> {
    fields.u64().filter(|&number| number < NUMBER_MAX)
}

pub(crate) fn lsn(fields: &mut Fields<'_>) -> Option<u64> {
    number(fields).filter(|lsn| lsn % 8 == 0)
}

pub(crate) fn wal_file_bytes(fields: &mut Fields<'_>) -> Option<u64> {
    fields
        .u64()
        .filter(|size| size % 4096 == 0 && (1 << 16..=1 << 30).contains(size))
}

/// The contents of the control file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Control {
    /// The group stopped after this checkpoint, so no record follows it.
    pub clean: bool,
    /// Random. A restored copy keeps it. It is zero until the first run.
    pub store_id: u128,
    pub wal_file_bytes: u64,
    /// The latest runs, oldest first.
    pub history: Vec<RunRecord>,
    pub redo: u64,
    /// The WAL was durable this far.
    pub wal_end: u64,
    pub next_id: u64,
    pub relations: Vec<RelationInfo>,
    /// How many pages of each data file were durable.
    pub synced: BTreeMap<FileId, u32>,
}

/// The bytes of the control file on `disk`, and its path.
pub(crate) fn read_bytes(disk: &dyn Disk) -> Result<(Vec<u8>, PathBuf)> {
    let bytes =
        read_whole(disk, NAME, BYTES_MAX).map_err(|cause| failed(disk, "read", NAME, cause))?;
    Ok((bytes, disk.root().join(NAME)))
}

/// The format version that a control file claims to have.
pub(crate) fn version_of(bytes: &[u8]) -> Option<u32> {
    Fields(bytes.strip_prefix(MAGIC)?).u32()
}

/// Has `parse` read all that follows the version. `path` is for messages.
pub(crate) fn decode_with(
    bytes: &[u8],
    path: &Path,
    parse: fn(&mut Fields<'_>) -> Option<Control>,
) -> Result<Control> {
    let control = strip_checksum(bytes).and_then(|body| {
        let mut fields = Fields(body.strip_prefix(MAGIC)?);
        fields.u32()?;
        parse(&mut fields).filter(|_| fields.is_empty())
    });
    control.ok_or_else(|| {
        let message = format!(
            "{} is damaged; restore a dump into a new directory",
            path.display()
        );
        Error::new(ErrorKind::Damaged, message).with_path(path)
    })
}

impl Control {
    pub fn read(disk: &dyn Disk) -> Result<Self> {
        let (bytes, path) = read_bytes(disk)?;
        Self::decode(&bytes, &path)
    }

    /// The number of the last run that began, or zero.
    pub fn last_run(&self) -> u64 {
        self.history.last().map_or(0, |run| run.number)
    }

    /// The run whose log has `lsn`, and those after it.
    pub fn runs_from(&self, lsn: u64) -> &[RunRecord] {
        &self.history[self
            .history
            .iter()
            .rposition(|run| run.start <= lsn)
            .unwrap_or(0)..]
    }

    /// Where the first record after `lsn` starts, past the ends of runs.
    pub fn next_record_from(&self, lsn: u64) -> u64 {
        let past = |lsn, run: &RunRecord| {
            if run.previous_end == lsn {
                run.start
            } else {
                lsn
            }
        };
        self.history.iter().fold(lsn, past)
    }

    /// The runs to keep once recovery starts at `redo`. The last branch tells a copy from its original.
    pub fn history_for(&self, redo: u64, holds: &[Place]) -> Vec<RunRecord> {
        let recent = (self.history.len()).saturating_sub(HISTORY.max(self.runs_from(redo).len()));
        let branch = self.history.iter().rposition(|run| run.is_branch);
        let is_kept = |&(index, run): &(usize, &RunRecord)| {
            index >= recent
                || Some(index) == branch
                || holds.iter().any(|hold| hold.needs_run(run.number))
        };
        (self.history.iter().enumerate().filter(is_kept))
            .map(|(_, run)| *run)
            .collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend((CLEAN * u32::from(self.clean)).to_le_bytes());
        bytes.extend(self.store_id.to_le_bytes());
        for word in [self.wal_file_bytes, self.redo, self.wal_end, self.next_id] {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend((self.history.len() as u32).to_le_bytes());
        self.history.iter().for_each(|run| run.encode(&mut bytes));
        bytes.extend((self.relations.len() as u32).to_le_bytes());
        self.relations
            .iter()
            .for_each(|relation| relation.encode(&mut bytes));
        bytes.extend((self.synced.len() as u32).to_le_bytes());
        for (file, pages) in &self.synced {
            bytes.extend(file.fork.word().to_le_bytes());
            bytes.extend(file.number.to_le_bytes());
            bytes.extend(pages.to_le_bytes());
        }
        append_checksum(&mut bytes);
        bytes
    }

    /// `path` is for messages.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        match version_of(bytes) {
            Some(VERSION) => decode_with(bytes, path, Self::parse),
            Some(version) if version > VERSION => {
                let message = format!(
                    "{} has format version {version}, and this build reads up to {VERSION}; use a later millpond",
                    path.display()
                );
                Err(Error::new(ErrorKind::Incompatible, message).with_path(path))
            }
            _ => decode_with(bytes, path, |_| None),
        }
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let mut control = Self {
            clean: fields.u32()? & CLEAN != 0,
            store_id: fields.u128()?,
            wal_file_bytes: wal_file_bytes(fields)?,
            redo: lsn(fields)?,
            wal_end: number(fields)?,
            next_id: number(fields)?,
            ..Self::default()
        };
        for _ in 0..fields.u32()? {
            let start_before = control.history.last().map_or(0, |run| run.start);
            control
                .history
                .push(RunRecord::decode(fields).filter(|run| run.previous_end >= start_before)?);
        }
        control.with_catalog(fields)
    }

    /// Reads the relations and the files.
    pub fn with_catalog(self, fields: &mut Fields<'_>) -> Option<Self> {
        let mut control = self;
        for _ in 0..fields.u32()? {
            control.relations.push(RelationInfo::decode(fields)?);
        }
        for _ in 0..fields.u32()? {
            let file = FileId {
                fork: ForkId::from_word(fields.u64()?),
                number: fields
                    .u32()
                    .filter(|&number| u64::from(number) < MAX_PAGES / FILE_PAGES)?,
            };
            control.synced.insert(
                file,
                fields
                    .u32()
                    .filter(|&pages| u64::from(pages) <= FILE_PAGES)?,
            );
        }
        Some(control)
    }
}
