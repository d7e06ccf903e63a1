//! The real file system.

use std::io::{IoSlice, IoSliceMut, Result};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, FallocateFlags, FcntlArg, OFlag, fallocate, fcntl, renameat};
use nix::sys::statvfs::fstatvfs;
use nix::sys::uio::{pread, preadv, pwrite, pwritev};
use nix::unistd::{UnlinkatFlags, Whence, linkat, lseek, syncfs, unlinkat};

use super::{Disk, File, IfExists, Open};
use crate::sys::{Directory, available_bytes, limits, monotonic_ns, uninterrupted};

/// An empty file that owns blocks past its end, so that a copy of the store does not carry them.
pub(crate) const RESERVE: &str = "reserve";

/// A store's directory on a real file system.
#[derive(Debug)]
pub(crate) struct RealDisk(Arc<Directory>);

impl RealDisk {
    pub fn new(directory: Arc<Directory>) -> RealDisk {
        RealDisk(directory)
    }

    pub(super) fn open_with(
        &self,
        path: &str,
        flags: OFlag,
        direct: bool,
    ) -> Result<Arc<dyn File>> {
        let file = self.0.open_file(path, flags)?;
        // A file system that has no direct I/O refuses the flag, and the file stays buffered.
        let direct = direct
            && suits_direct_io(&file)
            && fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_ok();
        Ok(Arc::new(RealFile { file, direct }))
    }

    fn open_dir(&self, dir: &str) -> Result<std::fs::File> {
        self.0.open_file(dir, OFlag::O_RDONLY | OFlag::O_DIRECTORY)
    }

    fn rename_to_new_name(&self, from: &str, to: &str) -> Result<()> {
        #[cfg(target_env = "gnu")]
        match nix::fcntl::renameat2(
            &self.0,
            from,
            &self.0,
            to,
            nix::fcntl::RenameFlags::RENAME_NOREPLACE,
        ) {
            Err(Errno::EINVAL | Errno::ENOSYS) => {}
            result => return Ok(result?),
        }
        // A link refuses a name that exists, on file systems whose rename cannot.
        linkat(&self.0, from, &self.0, to, AtFlags::empty())?;
        self.remove(from)
    }
}

impl Disk for RealDisk {
    fn root(&self) -> &Path {
        self.0.path()
    }

    fn open(&self, path: &str, how: Open) -> Result<Arc<dyn File>> {
        let mut flags = OFlag::O_RDWR;
        flags.set(OFlag::O_CREAT, how.create);
        self.open_with(path, flags, how.direct)
    }

    fn directory(&self) -> Option<&Directory> {
        Some(&self.0)
    }

    fn create_dir(&self, path: &str) -> Result<()> {
        self.0.create_dir(path)
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::from_fd(self.open_dir(dir)?.into())? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn remove(&self, path: &str) -> Result<()> {
        uninterrupted(|| unlinkat(&self.0, path, UnlinkatFlags::NoRemoveDir))
    }

    fn rename(&self, from: &str, to: &str, if_exists: IfExists) -> Result<()> {
        match if_exists {
            IfExists::Replace => uninterrupted(|| renameat(&self.0, from, &self.0, to)),
            IfExists::Refuse => self.rename_to_new_name(from, to),
        }
    }

    fn sync_dir(&self, dir: &str) -> Result<()> {
        self.open_dir(dir)?.sync_all()
    }

    /// `syncfs` reports errors since its descriptor was opened, so it takes the oldest we have.
    fn sync_everything(&self) -> Result<()> {
        uninterrupted(|| syncfs(&self.0))
    }

    fn now_ns(&self) -> u64 {
        monotonic_ns()
    }

    fn free_bytes(&self) -> Option<u64> {
        available_bytes(&fstatvfs(&self.0).ok()?)
    }

    fn hold_reserve(&self, bytes: Range<u64>) -> bool {
        // A small disk is mostly for data.
        let wanted = self
            .free_bytes()
            .map_or(0, |free| bytes.end.min(free / 4).max(bytes.start.min(free)))
            .min(limits::file_size());
        let hold = || -> Result<u64> {
            let file = self
                .0
                .open_file(RESERVE, OFlag::O_WRONLY | OFlag::O_CREAT)?;
            let held = file.metadata()?.blocks() * 512;
            if held < wanted {
                fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, wanted as _)?;
            }
            Ok(held.max(wanted))
        };
        // Where no space can be set aside, no smaller ring would be any safer.
        self.free_bytes().is_none()
            || wanted > 0
                && hold().map_or_else(
                    |cause| cause.kind() == std::io::ErrorKind::Unsupported,
                    |held| held >= bytes.end,
                )
    }

    fn release_reserve(&self) -> bool {
        self.remove(RESERVE).is_ok()
    }
}

/// Whether direct I/O on `file` can do with the store's alignment. Larger sectors refuse it.
fn suits_direct_io(file: &std::fs::File) -> bool {
    const ALIGNMENT: u32 = 4096;
    cfg_select! {
        target_env = "gnu" => {
            // SAFETY: zeros are a valid `statx`, and the kernel writes nothing but that.
            let found = unsafe {
                let mut found: libc::statx = std::mem::zeroed();
                libc::statx(file.as_raw_fd(), c"".as_ptr(), libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN, &mut found);
                found
            };
            // A kernel that does not know leaves zeros, and has no such sectors either.
            found.stx_dio_mem_align.max(found.stx_dio_offset_align) <= ALIGNMENT
        }
        _ => {
            // A sector is never larger than a block.
            file.metadata().is_ok_and(|found| found.blksize() <= ALIGNMENT.into())
        }
    }
}

#[derive(Debug)]
pub(super) struct RealFile {
    pub file: std::fs::File,
    pub direct: bool,
}

impl File for RealFile {
    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> Result<usize> {
        uninterrupted(|| match buffers {
            [buffer] => pread(&self.file, buffer, offset as _),
            _ => preadv(&self.file, buffers, offset as _),
        })
    }

    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> Result<usize> {
        let len: usize = buffers.iter().map(|buffer| buffer.len()).sum();
        limits::check_file_size(offset + len as u64)?;
        uninterrupted(|| match buffers {
            [buffer] => pwrite(&self.file, buffer, offset as _),
            _ => pwritev(&self.file, buffers, offset as _),
        })
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_data()
    }

    fn len(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> Result<()> {
        // Shrinking is allowed past the limit.
        limits::check_file_size(len).or_else(|cause| {
            if len <= self.len()? {
                Ok(())
            } else {
                Err(cause)
            }
        })?;
        self.file.set_len(len)
    }

    fn allocate(&self, bytes: Range<u64>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        limits::check_file_size(bytes.end)?;
        let (start, len) = (bytes.start as _, (bytes.end - bytes.start) as _);
        uninterrupted(|| fallocate(&self.file, FallocateFlags::empty(), start, len))
    }

    /// It must not wait: a wait would consume the error that the next sync has to report.
    fn start_writeback(&self, bytes: Range<u64>) {
        let (start, len) = (bytes.start as _, (bytes.end - bytes.start) as _);
        // SAFETY: the call touches no memory of ours.
        unsafe {
            libc::sync_file_range(
                self.file.as_raw_fd(),
                start,
                len,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }

    fn data_after(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let stretch = lseek(&self.file, offset as _, Whence::SeekData)
            .and_then(|start| Ok(start as u64..lseek(&self.file, start, Whence::SeekHole)? as u64));
        match stretch {
            Ok(stretch) => Ok(Some(stretch)),
            Err(Errno::ENXIO) => Ok(None),
            Err(Errno::EINVAL) => Ok(Some(offset..self.len()?).filter(|rest| !rest.is_empty())),
            Err(errno) => Err(errno.into()),
        }
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.file.as_raw_fd())
    }

    fn is_direct(&self) -> bool {
        self.direct
    }
}
