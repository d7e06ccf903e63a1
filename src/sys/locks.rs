//! Byte locks that the kernel frees when their holder dies.
//!
//! They belong to an open file description. Classic POSIX locks would not do: they belong to the
//! process, and fall when any of its descriptors for the file is closed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Directory, Uninherited, random, uninterrupted};

/// How bytes are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

/// One holder of locks on a file or a directory. It holds nothing in a forked child.
#[derive(Debug)]
pub(crate) struct Locks(Uninherited<File>);

/// A new description of the directory that shares `bytes`, to be passed to a child process. The
/// lock lasts until the last copy of the descriptor is closed.
pub(crate) fn share_for_child(directory: &Directory, bytes: Range<u64>) -> io::Result<File> {
    let file = directory.open_file(".", OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    fcntl(&file, FcntlArg::F_OFD_SETLK(&request(bytes, libc::F_RDLCK)))?;
    Ok(file)
}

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

impl Locks {
    /// A new holder of locks on the directory itself.
    pub fn on_directory(directory: &Directory) -> io::Result<Locks> {
        Self::on_file(directory, ".", OFlag::O_RDONLY | OFlag::O_DIRECTORY)
    }

    pub fn on_file(directory: &Directory, name: &str, flags: OFlag) -> io::Result<Locks> {
        Uninherited::open(|| directory.open_file(name, flags)).map(Locks)
    }

    pub fn file(&self) -> io::Result<&File> {
        self.0
            .get()
            .ok_or_else(|| io::Error::other("the descriptor was closed by a fork"))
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

    /// Shares `bytes` with anyone. On a directory nothing can stand in the way.
    pub fn share(&self, bytes: Range<u64>) -> io::Result<()> {
        match self.try_lock(bytes, Hold::Shared)? {
            true => Ok(()),
            false => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Takes `bytes` alone, unless another holder has any, if all who want them do it this way.
    ///
    /// A directory has only read locks, which do not exclude each other. So each contender takes
    /// its own and then looks for others: of two that race, at least one sees the other.
    pub fn try_claim(&self, bytes: Range<u64>) -> io::Result<bool> {
        while !self.is_held(bytes.clone())? {
            self.share(bytes.clone())?;
            if !self.is_held(bytes.clone())? {
                return Ok(true);
            }
            self.unlock(bytes.clone());
            std::thread::sleep(Duration::from_micros(random() % 500));
        }
        Ok(false)
    }

    /// Waits until no other holder has any of `bytes`. Only a file that is open for writing can.
    pub fn wait_until_free(&self, bytes: Range<u64>) -> io::Result<()> {
        let (file, request) = (self.file()?, request(bytes.clone(), libc::F_WRLCK));
        uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLKW(&request)))?;
        self.unlock(bytes);
        Ok(())
    }

    pub fn unlock(&self, bytes: Range<u64>) {
        if let Some(file) = self.0.get() {
            let request = request(bytes, libc::F_UNLCK);
            let _ = uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLK(&request)));
        }
    }

    /// Whether any other holder has any of these bytes.
    pub fn is_held(&self, bytes: Range<u64>) -> io::Result<bool> {
        Ok(self.find(bytes)?.is_some())
    }

    /// Some stretch of `bytes` that another holder has.
    fn find(&self, bytes: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let (file, mut lock) = (self.file()?, request(bytes.clone(), libc::F_WRLCK));
        uninterrupted(|| fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)))?;
        let start = lock.l_start as u64;
        let end = if lock.l_len == 0 {
            u64::MAX
        } else {
            start + lock.l_len as u64
        };
        Ok((i32::from(lock.l_type) != libc::F_UNLCK)
            .then(|| start.max(bytes.start)..end.min(bytes.end)))
    }

    /// The first byte of each stretch of `bytes` that other holders have, in order.
    pub fn list(&self, bytes: Range<u64>) -> io::Result<Vec<u64>> {
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        let Some(held) = self.find(bytes.clone())? else {
            return Ok(Vec::new());
        };
        let (before, after) = (
            self.list(bytes.start..held.start)?,
            self.list(held.end..bytes.end)?,
        );
        Ok([before, vec![held.start], after].concat())
    }

    /// The descriptor, or in a forked child one that is never valid.
    pub fn descriptor(&self) -> RawFd {
        self.0.get().map_or(-1, File::as_raw_fd)
    }
}

impl Drop for Locks {
    /// Closing is not enough. A ring, or a child between `vfork` and `exec`, may keep the
    /// description open a little longer.
    fn drop(&mut self) {
        self.unlock(0..0);
    }
}
