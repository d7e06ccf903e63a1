//! A store's files: relations as rows of data files, the WAL's files, and the control file.
//!
//! Whoever changes a file through this layer must be marked as writing (`SlotHandle::writing`).

mod check;
pub(crate) mod codec;
pub(crate) mod control;
mod data;
mod descriptors;
pub(crate) mod fingerprint;
pub(crate) mod holds;
pub(crate) mod page;
pub(crate) mod space;
pub(crate) mod wal;
pub(crate) mod witness;

use std::io;
use std::ops::Range;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shmem_layout::{ForkState, Message, RunFlag, Segment, Tag};

pub(crate) use self::check::PageCheck;
use self::control::Control;
pub(crate) use self::data::merged;
use self::descriptors::Descriptors;
use crate::io::{Disk, File, IfExists, Open, read_all, write_all};
use crate::{Error, ErrorKind, PAGE_SIZE, Result};

pub(crate) const DATA_DIR: &str = "data";
pub(crate) const FINGERPRINTS_DIR: &str = "fingerprints";
/// Pages in a data file: 1 GiB.
pub(crate) const FILE_PAGES: u64 = 1 << 17;

/// Names a fork for the life of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ForkId(u64);

impl ForkId {
    pub fn new(relation: u64, fork: usize) -> Self {
        Self(relation << 2 | fork as u64)
    }

    /// The fork that `tag` is in.
    #[inline]
    pub fn of(tag: Tag) -> Self {
        Self::new(tag.key().id(), tag.fork())
    }

    pub fn from_word(word: u64) -> Self {
        Self(word)
    }

    pub fn word(self) -> u64 {
        self.0
    }

    pub fn relation(self) -> u64 {
        self.0 >> 2
    }

    pub fn index(self) -> usize {
        self.0 as usize % 4
    }

    /// The file that `block` is in.
    pub fn file_of(self, block: u64) -> FileId {
        FileId {
            fork: self,
            number: (block / FILE_PAGES) as u32,
        }
    }
}

/// Names a data file. A relation's name is never part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    pub fork: ForkId,
    pub number: u32,
}

impl FileId {
    pub fn path(self, part: Part) -> String {
        format!("{}/{}", part.dir(), self.name())
    }

    fn name(self) -> String {
        format!(
            "{}.{}.{}",
            self.fork.relation(),
            self.fork.index(),
            self.number
        )
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('.').map(|part| part.parse::<u64>().ok());
        let (relation, fork, number) = (parts.next()??, parts.next()??, parts.next()??);
        let id = Self {
            fork: ForkId::new(relation, fork as usize % 4),
            number: number as u32 % (1 << 15),
        };
        (id.name() == name).then_some(id)
    }

    pub fn first_block(self) -> u64 {
        u64::from(self.number) * FILE_PAGES
    }
}

/// The two files of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Part {
    Pages,
    Fingerprints,
}

impl Part {
    pub const BOTH: [Self; 2] = [Self::Pages, Self::Fingerprints];

    pub fn dir(self) -> &'static str {
        match self {
            Self::Pages => DATA_DIR,
            Self::Fingerprints => FINGERPRINTS_DIR,
        }
    }

    /// The bytes that each block takes.
    fn block_bytes(self) -> u64 {
        match self {
            Self::Pages => PAGE_SIZE as u64,
            Self::Fingerprints => fingerprint::BYTES,
        }
    }
}

/// A fork by both its names: `tag` (of any block) in this run, and `id` on disk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkRef {
    pub tag: Tag,
    pub id: ForkId,
}

/// Where a block lies in its file.
pub(crate) fn offset_of(block: u64) -> u64 {
    block % FILE_PAGES * PAGE_SIZE as u64
}

/// Cuts a range of blocks at the ends of files, and into at most `pages` each.
pub(crate) fn pieces(mut blocks: Range<u64>, pages: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = blocks.start;
        blocks.start = (start + pages)
            .min((start + 1).next_multiple_of(FILE_PAGES))
            .min(blocks.end);
        (start < blocks.end).then_some(start..blocks.start)
    })
}

/// A mutex here guards only a cache, which a panic leaves usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns a missing file into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The first `limit` bytes of a small file.
pub(crate) fn read_whole(disk: &dyn Disk, path: &str, limit: u64) -> io::Result<Vec<u8>> {
    let file = disk.open(
        path,
        Open {
            create: false,
            direct: false,
        },
    )?;
    let mut bytes = vec![0; file.len()?.min(limit) as usize];
    let len = read_all(&*file, &mut [&mut bytes], 0).into_result()?;
    bytes.truncate(len);
    Ok(bytes)
}

/// Gives a small file these contents, without syncing it.
pub(crate) fn write_whole(disk: &dyn Disk, path: &str, bytes: &[u8]) -> io::Result<Arc<dyn File>> {
    let file = disk.open(
        path,
        Open {
            create: true,
            direct: false,
        },
    )?;
    write_all(&*file, &[bytes], 0).into_result()?;
    file.set_len(bytes.len() as u64)?;
    Ok(file)
}

/// Describes a failure to do `verb` to the store's file `path`.
pub(crate) fn failed(disk: &dyn Disk, verb: &str, path: &str, cause: io::Error) -> Error {
    let path = disk.root().join(path);
    Error::io(format_args!("{verb} {}", path.display()), cause).with_path(path)
}

/// One process's way to the files of a running store.
#[derive(Debug)]
pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    segment: Segment,
    descriptors: Mutex<Descriptors>,
    /// A copy of the control file, and the version that it was read at.
    control: Mutex<Option<(u64, Arc<Control>)>>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, segment: Segment) -> Self {
        Self {
            disk,
            segment,
            descriptors: Mutex::default(),
            control: Mutex::default(),
        }
    }

    pub fn failed(&self, verb: &str, path: &str, cause: io::Error) -> Error {
        failed(&*self.disk, verb, path, cause)
    }

    /// The fork that `tag` is in, unless it has been dropped.
    #[inline]
    pub fn fork_of(&self, tag: Tag) -> Option<ForkRef> {
        let exists = self.segment.relations().entry(tag.key()).exists(tag.key());
        exists.then(|| ForkRef {
            tag,
            id: ForkId::of(tag),
        })
    }

    fn state(&self, fork: ForkRef) -> &ForkState {
        self.segment.relations().fork(fork.tag)
    }

    /// Passes on the result of a sync of `path`. A failed sync is never tried again, since the
    /// kernel would report success without the data: it poisons the run.
    pub fn synced(&self, path: &str, result: io::Result<()>) -> Result<()> {
        result.map_err(|cause| {
            let path = self.disk.root().join(path);
            let cause = format!("cannot sync {}: {cause}", path.display());
            self.poison(&cause, "check the disk").with_path(path)
        })
    }

    /// Ends the run, so that nothing more is written or acknowledged and the next one recovers.
    pub fn poison(&self, cause: &str, remedy: &str) -> Error {
        let head = self.segment.head();
        head.run.raise(RunFlag::Poisoned);
        head.mailboxes
            .iter()
            .for_each(|mailbox| mailbox.post(Message::Look));
        let message = format!(
            "{cause}; the run is poisoned, so {remedy}, then open the store again to recover"
        );
        tracing::error!("{message}");
        Error::new(ErrorKind::Poisoned, message)
    }

    pub fn sync_dir(&self, dir: &str) -> Result<()> {
        match self.disk.sync_dir(dir) {
            // The directory could not even be opened, so no sync has failed.
            Err(cause) if is_out_of_descriptors(&cause) => Err(self.failed("open", dir, cause)),
            result => self.synced(dir, result),
        }
    }

    /// The control file as it is now, or a moment ago.
    pub fn control(&self) -> Result<Arc<Control>> {
        let version = self.segment.head().checkpoints.control_version();
        let mut cached = lock(&self.control);
        if let Some((_, control)) = cached.as_ref().filter(|(at, _)| *at == version) {
            return Ok(Arc::clone(control));
        }
        let control = Arc::new(Control::read(&*self.disk)?);
        *cached = Some((version, Arc::clone(&control)));
        Ok(control)
    }

    /// Spares a reading of the control file that the caller has just read.
    pub fn remember_control(&self, control: Arc<Control>) {
        let version = self.segment.head().checkpoints.control_version();
        *lock(&self.control) = Some((version, control));
    }

    /// Replaces the control file, atomically and durably.
    pub fn replace_control(&self, control: &Control) -> Result<()> {
        let file = write_whole(&*self.disk, control::NEXT_NAME, &control.encode())
            .map_err(|cause| self.failed("write", control::NEXT_NAME, cause))?;
        self.synced(control::NEXT_NAME, file.sync())?;
        shmem_layout::crash_point!("control.written");
        let rename = || {
            self.disk
                .rename(control::NEXT_NAME, control::NAME, IfExists::Replace)
        };
        let renamed = self.segment.head().checkpoints.replacing_control(rename);
        renamed.map_err(|cause| self.failed("replace", control::NAME, cause))?;
        shmem_layout::crash_point!("control.renamed");
        self.sync_dir(".")?;
        self.write_witness(control);
        Ok(())
    }
}

fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
