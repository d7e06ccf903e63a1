//! What the store needs of a file system. The real one and the simulated one both provide it.

use std::fmt::Debug;
use std::io::{IoSlice, IoSliceMut, Result};
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Arc;

use crate::sys::Directory;

/// How to open a file. Every file is opened for writing too, unless its disk is read-only.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Open {
    /// Create the file if it is missing.
    pub create: bool,
    /// Bypass the kernel's cache where the file system allows it. Buffers, offsets and lengths
    /// must then be multiples of 4096.
    pub direct: bool,
}

/// What a rename does when its target exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfExists {
    Replace,
    /// Fail with `AlreadyExists`.
    Refuse,
}

/// A store's directory. Paths are relative to it, and `"."` is the directory itself.
///
/// A new, renamed or removed entry is durable only after `sync_dir` of the directory it is in.
pub(crate) trait Disk: Debug + Send + Sync {
    /// Where the store is, for messages.
    fn root(&self) -> &Path;
    /// The open directory, if this is a real one.
    fn directory(&self) -> Option<&Directory> {
        None
    }
    /// Whether it refuses every change. Its store has then been stopped cleanly.
    fn is_read_only(&self) -> bool {
        false
    }
    fn open(&self, path: &str, how: Open) -> Result<Arc<dyn File>>;
    /// Succeeds if the directory exists already.
    fn create_dir(&self, path: &str) -> Result<()>;
    fn list(&self, dir: &str) -> Result<Vec<String>>;
    fn remove(&self, path: &str) -> Result<()>;
    /// Renames within one directory.
    fn rename(&self, from: &str, to: &str, if_exists: IfExists) -> Result<()>;
    fn sync_dir(&self, dir: &str) -> Result<()>;
    /// Syncs the whole file system, and reports an error that a dead process's sync consumed.
    fn sync_everything(&self) -> Result<()>;
    /// The clock by which I/O is measured, in nanoseconds.
    fn now_ns(&self) -> u64;
    /// The room left on the file system, if that is known.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
    /// Sets some of the file system aside, as far as that can be done: the end of `bytes` if there
    /// is ample room, and at least their start. Says whether it holds their end.
    fn hold_reserve(&self, _bytes: Range<u64>) -> bool {
        true
    }
    /// Frees what was set aside, and says whether there was any.
    fn release_reserve(&self) -> bool {
        false
    }
}

/// An open file. Its contents and length are durable only after `sync`.
pub(crate) trait File: Debug + Send + Sync {
    /// One read, which may be short. Zero means the end of the file.
    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> Result<usize>;
    /// One write, which may be short.
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> Result<usize>;
    fn sync(&self) -> Result<()>;
    fn len(&self) -> Result<u64>;
    fn set_len(&self, len: u64) -> Result<()>;
    /// Reserves space, growing the file if need be and changing no data. May be `Unsupported`.
    fn allocate(&self, bytes: Range<u64>) -> Result<()>;
    /// Asks the kernel to start writing cached bytes. Promises nothing.
    fn start_writeback(&self, bytes: Range<u64>);
    /// The first stretch at or after `offset` that is not a hole.
    fn data_after(&self, offset: u64) -> Result<Option<Range<u64>>>;
    /// The descriptor, for io_uring, if there is one.
    fn descriptor(&self) -> Option<RawFd>;
    /// Whether I/O really bypasses the kernel's cache.
    fn is_direct(&self) -> bool {
        false
    }
}
