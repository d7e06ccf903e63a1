//! Byte locks that the kernel frees when their holder dies.
//!
//! They belong to an open file description. Classic POSIX locks would not do: they belong to the
//! process, and fall when any of its descriptors for the file is closed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Directory, Uninherited, uninterrupted};

/// How bytes are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

/// One holder of locks on the store's `lock` file. It holds nothing in a forked child.
#[derive(Debug)]
pub(crate) struct LockFile(Uninherited<File>);

/// An empty range stands for everything from its start on.
fn request(bytes: Range<u64>, kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

impl LockFile {
    pub fn open(directory: &Directory, create: bool) -> io::Result<LockFile> {
        let mut flags = OFlag::O_RDWR;
        flags.set(OFlag::O_CREAT, create);
        Uninherited::open(|| directory.open_file("lock", flags)).map(LockFile)
    }

    fn file(&self) -> io::Result<&File> {
        self.0
            .get()
            .ok_or_else(|| io::Error::other("the lock file was closed by a fork"))
    }

    pub fn try_lock(&self, bytes: Range<u64>, hold: Hold) -> io::Result<bool> {
        let (file, request) = (self.file()?, request(bytes, hold as i32));
        match uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLK(&request))) {
            Ok(_) => Ok(true),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(cause) => Err(cause),
        }
    }

    pub fn lock(&self, bytes: Range<u64>, hold: Hold) -> io::Result<()> {
        let (file, request) = (self.file()?, request(bytes, hold as i32));
        uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLKW(&request))).map(drop)
    }

    pub fn unlock(&self, bytes: Range<u64>) {
        if let Some(file) = self.0.get() {
            let request = request(bytes, libc::F_UNLCK);
            let _ = uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLK(&request)));
        }
    }

    /// Whether any other holder has any of these bytes.
    pub fn is_held(&self, bytes: Range<u64>) -> io::Result<bool> {
        let (file, mut request) = (self.file()?, request(bytes, libc::F_WRLCK));
        uninterrupted(|| fcntl(file, FcntlArg::F_OFD_GETLK(&mut request)))?;
        Ok(i32::from(request.l_type) != libc::F_UNLCK)
    }

    /// The file's contents, or zeros if it has none yet.
    pub fn read_words(&self) -> io::Result<[u64; 2]> {
        let mut words = [[0; 8]; 2];
        match self.file()?.read_exact_at(words.as_flattened_mut(), 0) {
            Ok(()) => Ok(words.map(u64::from_le_bytes)),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok([0; 2]),
            Err(cause) => Err(cause),
        }
    }

    pub fn write_words(&self, words: [u64; 2]) -> io::Result<()> {
        self.file()?
            .write_all_at(words.map(u64::to_le_bytes).as_flattened(), 0)
    }

    /// The file's device and inode.
    pub fn identity(&self) -> io::Result<(u64, u64)> {
        self.file()?
            .metadata()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    }

    pub fn is_unlinked(&self) -> bool {
        self.file()
            .and_then(File::metadata)
            .is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// The descriptor, or in a forked child one that is never valid.
    pub fn descriptor(&self) -> RawFd {
        self.0.get().map_or(-1, File::as_raw_fd)
    }
}

impl Drop for LockFile {
    /// Closing is not enough. A ring, or a child between `vfork` and `exec`, may keep the
    /// description open a little longer.
    fn drop(&mut self) {
        self.unlock(0..0);
    }
}
