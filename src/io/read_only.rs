//! A stopped store that is read and never written.
//!
//! A reader may have no right to keep a writer out, so it keeps nobody out. Instead, each read is
//! followed by a look at one file, which any run replaces before it changes anything else.

use std::io::{self, IoSlice, IoSliceMut, Result};
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::{Disk, File, IfExists, Open, RealDisk};
use crate::sys::Directory;
use crate::{Error, ErrorKind};

/// The file whose replacement shows that the store has been started.
#[derive(Debug)]
struct Sentinel {
    dir: Arc<Directory>,
    name: &'static str,
    inode: u64,
    /// While it is open, no replacement can get its inode number.
    _file: std::fs::File,
}

impl Sentinel {
    fn stands(&self) -> bool {
        (self.dir.inode_of(self.name)).is_ok_and(|inode| inode == self.inode)
    }

    /// Passes on what has been read, unless a writer may have come before that.
    fn vouch<T>(&self, read: Result<T>) -> Result<T> {
        if self.stands() {
            return read;
        }
        let path = self.dir.path();
        let message = format!(
            "{} has been opened for writing since it was opened read-only; open it again",
            path.display()
        );
        Err(io::Error::other(
            Error::new(ErrorKind::Stopped, message).with_path(path),
        ))
    }
}

fn refuse<T>() -> Result<T> {
    Err(Errno::EROFS.into())
}

#[derive(Debug)]
pub(crate) struct ReadOnlyDisk {
    real: RealDisk,
    sentinel: Arc<Sentinel>,
}

impl ReadOnlyDisk {
    pub fn new(dir: Arc<Directory>, sentinel: &'static str) -> Result<Self> {
        let file = dir.open_file(sentinel, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?;
        Ok(Self {
            real: RealDisk::new(Arc::clone(&dir)),
            sentinel: Arc::new(Sentinel {
                dir,
                name: sentinel,
                inode: file.metadata()?.ino(),
                _file: file,
            }),
        })
    }

    /// Whether a writer has opened the store since.
    pub fn is_outdated(&self) -> bool {
        !self.sentinel.stands()
    }
}

impl Disk for ReadOnlyDisk {
    fn root(&self) -> &Path {
        self.real.root()
    }

    fn directory(&self) -> Option<&Directory> {
        self.real.directory()
    }

    fn is_read_only(&self) -> bool {
        true
    }

    fn open(&self, path: &str, how: Open) -> Result<Arc<dyn File>> {
        if how.create {
            return refuse();
        }
        let opened = self.real.open_with(path, OFlag::O_RDONLY, how.direct);
        let (file, sentinel) = (self.sentinel.vouch(opened)?, Arc::clone(&self.sentinel));
        Ok(Arc::new(ReadOnlyFile { file, sentinel }))
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        self.sentinel.vouch(self.real.list(dir))
    }

    fn now_ns(&self) -> u64 {
        self.real.now_ns()
    }

    fn create_dir(&self, _: &str) -> Result<()> {
        refuse()
    }

    fn remove(&self, _: &str) -> Result<()> {
        refuse()
    }

    fn rename(&self, _: &str, _: &str, _: IfExists) -> Result<()> {
        refuse()
    }

    fn sync_dir(&self, _: &str) -> Result<()> {
        refuse()
    }

    fn sync_everything(&self) -> Result<()> {
        refuse()
    }
}

#[derive(Debug)]
struct ReadOnlyFile {
    file: Arc<dyn File>,
    sentinel: Arc<Sentinel>,
}

impl File for ReadOnlyFile {
    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> Result<usize> {
        self.sentinel.vouch(self.file.read_at(buffers, offset))
    }

    fn len(&self) -> Result<u64> {
        self.sentinel.vouch(self.file.len())
    }

    fn data_after(&self, offset: u64) -> Result<Option<Range<u64>>> {
        self.sentinel.vouch(self.file.data_after(offset))
    }

    /// A read through io_uring would not be vouched for.
    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn is_direct(&self) -> bool {
        self.file.is_direct()
    }

    fn write_at(&self, _: &[IoSlice<'_>], _: u64) -> Result<usize> {
        refuse()
    }

    fn sync(&self) -> Result<()> {
        refuse()
    }

    fn set_len(&self, _: u64) -> Result<()> {
        refuse()
    }

    fn allocate(&self, _: Range<u64>) -> Result<()> {
        refuse()
    }

    fn start_writeback(&self, _: Range<u64>) {}
}
