//! A store's directory, held open so that it can be renamed while the store runs.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};
use nix::unistd::geteuid;

use super::{descriptors, uninterrupted};

/// Who may use what a store creates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessMode {
    /// Its creator.
    Private,
    /// The directory's group too.
    Group,
}

/// An open directory.
#[derive(Debug)]
pub(crate) struct Directory {
    handle: File,
    path: PathBuf,
    access: AccessMode,
}

impl Directory {
    pub fn open(path: &Path, access: AccessMode) -> io::Result<Directory> {
        descriptors::fill_standard()?;
        Ok(Directory {
            handle: File::options()
                .read(true)
                .custom_flags(libc::O_DIRECTORY)
                .open(path)?,
            path: std::path::absolute(path)?,
            access,
        })
    }

    /// The directory that a role process was given as its standard input.
    pub fn from_stdin(path: PathBuf) -> io::Result<Directory> {
        let handle = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if !handle.metadata()?.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        Ok(Directory {
            handle,
            path,
            access: AccessMode::Private,
        })
    }

    pub fn with_access(&self, access: AccessMode) -> io::Result<Directory> {
        Ok(Directory {
            handle: self.handle.try_clone()?,
            path: self.path.clone(),
            access,
        })
    }

    /// Where the directory was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.handle.metadata()
    }

    /// Whether `syncfs` here reports a failed write-back. Overlayfs does not pass those on.
    pub fn reports_failed_write_backs(&self) -> bool {
        fstatfs(&self.handle).is_ok_and(|found| found.filesystem_type() != OVERLAYFS_SUPER_MAGIC)
    }

    /// The inode number of whatever has this name now.
    pub fn inode_of(&self, name: &str) -> io::Result<u64> {
        Ok(fstatat(self, name, AtFlags::empty())?.st_ino)
    }

    pub fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        descriptors::fill_standard()?;
        let (flags, mode) = (flags | OFlag::O_CLOEXEC, Mode::S_IRUSR | Mode::S_IWUSR);
        let open = |flags| uninterrupted(|| openat(self, name, flags, mode)).map(File::from);
        if !flags.contains(OFlag::O_CREAT) {
            return open(flags);
        }
        // Only a file that we have made is ours to give away.
        let file = match open(flags | OFlag::O_EXCL) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => open(flags)?,
            made => made.inspect(|file| self.give_to_owner(file))?,
        };
        // Only its owner can do this, and if that is somebody else they have done it.
        let _ = self.share_file(&file);
        Ok(file)
    }

    /// Has the kernel, if it can, send SIGIO whenever a name in the directory is removed or changed,
    /// for as long as the result lives. Unlike inotify, this uses up nothing that a user has few of.
    pub fn signal_removals(&self) -> io::Result<File> {
        const DN_DELETE: u32 = 0x8;
        const DN_RENAME: u32 = 0x10;
        const DN_MULTISHOT: u32 = 1 << 31;
        let file = self.open_file(".", OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        let events = DN_DELETE | DN_RENAME | DN_MULTISHOT;
        // SAFETY: the call touches no memory of ours.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_NOTIFY, events) })?;
        Ok(file)
    }

    /// Succeeds if the directory exists already.
    pub fn create_dir(&self, name: &str) -> io::Result<()> {
        match mkdirat(self, name, Mode::S_IRWXU) {
            Ok(()) => {
                let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
                self.give_to_owner(&self.open_file(name, flags)?);
            }
            Err(Errno::EEXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        self.share(name);
        Ok(())
    }

    /// What root makes goes to the directory's owner, whom it would otherwise lock out.
    pub(super) fn give_to_owner(&self, file: &File) {
        if geteuid().is_root()
            && let Ok(directory) = self.handle.metadata()
            && directory.uid() != 0
        {
            let _ = fchown(file, Some(directory.uid()), Some(directory.gid()));
        }
    }

    /// Under [`AccessMode::Group`], opens an entry up to the group, as far as this user can.
    pub fn share(&self, name: &str) {
        if self.access == AccessMode::Group {
            let file = self.open_file(
                name,
                OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK,
            );
            let _ = file.and_then(|file| self.share_file(&file));
        }
    }

    pub(super) fn share_file(&self, file: &File) -> io::Result<()> {
        if self.access == AccessMode::Private {
            return Ok(());
        }
        let (group, before) = (self.handle.metadata()?.gid(), file.metadata()?);
        if before.gid() != group {
            fchown(file, None, Some(group))?;
        }
        let wanted = if before.is_dir() { 0o2770 } else { 0o660 };
        if before.mode() & wanted != wanted {
            file.set_permissions(Permissions::from_mode(before.mode() | wanted))?;
        }
        Ok(())
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
