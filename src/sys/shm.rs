//! Segments under `/dev/shm`. Names have no leading slash.
//!
//! Whoever maps a segment shares a lock on its file, so a free lock means that it has no user left.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;
use shared_memory::{ShmemConf, ShmemError};
use shmem_layout::{Geometry, Head, LAYOUT_VERSION, Memory, Mismatch, PAGE_SIZE, Segment};

use super::mapping::HUGE_PAGE;
use super::memory::{Source, Supply};
use super::{Directory, Mapping, available_bytes, descriptors, limits, uninterrupted};
use crate::{Error, ErrorKind, Result};

const ROOT: &str = "/dev/shm";

/// How a segment starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub geometry: Geometry,
    /// The slots and the frames that have memory at once.
    pub slots: usize,
    pub frames: usize,
}

/// A segment that other processes can attach.
#[derive(Debug)]
pub(crate) struct SharedSegment {
    pub segment: Segment,
    memory: Arc<SharedMemory>,
    name: String,
}

#[derive(Debug)]
struct SharedMemory {
    mapping: Mapping,
    file: File,
    wants_huge_pages: AtomicBool,
}

impl SharedMemory {
    fn map(file: File, geometry: Geometry) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            mapping: Mapping::shared(&file, geometry.bytes())?,
            file,
            wants_huge_pages: AtomicBool::new(false),
        }))
    }

    fn fallocate(&self, flags: FallocateFlags, bytes: Range<usize>) -> io::Result<()> {
        uninterrupted(|| fallocate(&self.file, flags, bytes.start as _, bytes.len() as _))
    }

    /// The file grows only by memory being given to it, so no race can shorten it.
    fn lengthen(&self, end: usize) -> io::Result<()> {
        if self.file.metadata()?.len() >= end as u64 {
            return Ok(());
        }
        limits::check_file_size(end as u64)?;
        self.provide(end - 1..end)
    }
}

impl Memory for SharedMemory {
    fn provide(&self, bytes: Range<usize>) -> io::Result<()> {
        // A signal undoes a whole call, so the calls are short.
        bytes.clone().step_by(HUGE_PAGE).try_for_each(|start| {
            let piece = start..bytes.end.min(start + HUGE_PAGE);
            self.fallocate(FallocateFlags::empty(), piece)
        })
    }

    fn provide_huge(&self, bytes: Range<usize>) -> io::Result<()> {
        const REFUSALS_MAX: usize = 8;
        self.lengthen(bytes.end)?;
        if self.wants_huge_pages.load(Relaxed) {
            let whole = bytes.start.div_ceil(HUGE_PAGE)..bytes.end / HUGE_PAGE;
            let refused = whole.filter(|nth| !self.mapping.collapse(nth * HUGE_PAGE));
            refused.take(REFUSALS_MAX).for_each(drop);
        }
        self.provide(bytes)
    }

    unsafe fn release(&self, bytes: Range<usize>) {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        // It fails only for an empty range.
        let _ = self.fallocate(punch, bytes);
    }

    fn is_shared(&self) -> bool {
        true
    }
}

impl SharedSegment {
    /// Whether the memory that this process adds to the pool is to come in huge pages.
    pub fn want_huge_pages(&self, wants: bool) {
        self.memory.wants_huge_pages.store(wants, Relaxed);
    }

    /// A path by which our children can open it, whatever has become of its name.
    pub fn path_for_children(&self) -> PathBuf {
        let descriptor = self.memory.file.as_raw_fd();
        let process = std::fs::read_link("/proc/self").unwrap_or_default();
        Path::new("/proc")
            .join(process)
            .join(format!("fd/{descriptor}"))
    }

    /// The memory that it has now.
    pub fn bytes(&self) -> u64 {
        (self.memory.file.metadata()).map_or(0, |metadata| metadata.blocks() * 512)
    }

    /// Whether its name is gone or leads to another file, so that nobody else can find it.
    pub fn is_lost(&self) -> bool {
        match path_of(&self.name).symlink_metadata() {
            Ok(metadata) => !self.segment.head().run.segment_inode.is(metadata.ino()),
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        }
    }
}

fn path_of(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

fn open_file(name: &str) -> io::Result<File> {
    descriptors::fill_standard()?;
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path_of(name))
}

/// Makes a segment. Leaves nothing behind if it fails.
pub(crate) fn create(
    name: &str,
    plan: Plan,
    huge_pages: bool,
    directory: &Directory,
) -> Result<SharedSegment> {
    let make = || {
        descriptors::fill_standard()?;
        limits::check_file_size(plan.geometry.bytes_before_pages() as u64)?;
        let mut owner = ShmemConf::new()
            .os_id(format!("/{name}"))
            .size(plan.geometry.bytes_before_pages())
            .create()
            .map_err(cause_of)?;
        let file = open_file(name)?;
        file.lock_shared()?;
        directory.give_to_owner(&file);
        directory.share_file(&file)?;
        let (inode, memory) = (
            file.metadata()?.ino(),
            SharedMemory::map(file, plan.geometry)?,
        );
        memory.wants_huge_pages.store(huge_pages, Relaxed);
        // SAFETY: the mapping is aligned, of that size, and fresh from the kernel.
        let segment = unsafe { format(memory.mapping.base(), memory.clone(), plan) }?;
        (segment.head().directory).set(directory.path().as_os_str().as_bytes());
        segment.head().run.segment_inode.set(inode);
        // Up to here, dropping `owner` has removed the name.
        owner.set_owner(false);
        let name = name.to_owned();
        Ok(SharedSegment {
            segment,
            memory,
            name,
        })
    };
    make().map_err(|cause| failure("create", name, cause))
}

/// # Safety
/// That of [`Segment::format`].
unsafe fn format(base: NonNull<u8>, memory: Arc<dyn Memory>, plan: Plan) -> io::Result<Segment> {
    // SAFETY: the caller's promise.
    unsafe { Segment::format(base, plan.geometry, memory, plan.slots, plan.frames) }
}

/// Maps a segment, unless it is missing, its creator has not finished it, or it is a copy.
pub(crate) fn attach(name: &str) -> Result<Option<SharedSegment>> {
    attach_file(name, open_file(name))
}

/// [`attach`], by a parent's [`SharedSegment::path_for_children`].
pub(crate) fn attach_by(name: &str, path: &Path) -> Result<Option<SharedSegment>> {
    attach_file(name, File::options().read(true).write(true).open(path))
}

fn attach_file(name: &str, file: io::Result<File>) -> Result<Option<SharedSegment>> {
    match file.and_then(|file| map_existing(name, file)) {
        Ok(Ok(shared)) => Ok(Some(shared)),
        Ok(Err(Mismatch::Unformatted)) => Ok(None),
        Ok(Err(Mismatch::Version(version))) => Err(Error::new(
            ErrorKind::Incompatible,
            format!(
                "the running group has shared memory layout version {version}, and this program \
                 has version {LAYOUT_VERSION}; stop the group with the program that started it"
            ),
        )),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(failure("attach", name, cause)),
    }
}

fn map_existing(
    name: &str,
    file: File,
) -> io::Result<std::result::Result<SharedSegment, Mismatch>> {
    let metadata = file.metadata()?;
    if metadata.mode() & 0o002 != 0 {
        // No group makes such a segment, and anyone can put a file of any name here.
        return Err(io::Error::other("every user may write to it"));
    }
    // A first page that has no memory yet could raise SIGBUS.
    if metadata.blocks() == 0 || metadata.len() < PAGE_SIZE as u64 {
        return Ok(Err(Mismatch::Unformatted));
    }
    let first_page = Mapping::shared(&file, PAGE_SIZE)?;
    // SAFETY: the mapping is aligned, and its page has memory.
    let geometry = match unsafe { Head::geometry_at(first_page.base()) } {
        Ok(geometry) if geometry.bytes_before_pages() as u64 <= metadata.len() => geometry,
        other => return Ok(Err(other.err().unwrap_or(Mismatch::Unformatted))),
    };
    file.lock_shared()?;
    let memory = SharedMemory::map(file, geometry)?;
    // SAFETY: the mapping is aligned, and has the size that the segment says.
    let segment = unsafe { Segment::view(memory.mapping.base(), geometry, memory.clone()) };
    let (is_original, name) = (
        segment.head().run.segment_inode.is(metadata.ino()),
        name.to_owned(),
    );
    let shared = is_original.then_some(SharedSegment {
        segment,
        memory,
        name,
    });
    Ok(shared.ok_or(Mismatch::Unformatted))
}

/// Where the store of a segment was, if it is of this version and nobody has it mapped.
pub(crate) fn directory_if_deserted(name: &str) -> Option<PathBuf> {
    let is_deserted = || {
        // Closing the file would leave the lock to a child that has been forked meanwhile.
        open_file(name).is_ok_and(|file| file.try_lock().is_ok() && file.unlock().is_ok())
    };
    if !is_deserted() {
        return None;
    }
    let path = attach(name).ok()??.segment.head().directory.get();
    // The first look may have come before its creator had the lock. This one cannot.
    is_deserted().then(|| OsString::from_vec(path).into())
}

fn cause_of(error: ShmemError) -> io::Error {
    match error {
        ShmemError::MapCreateFailed(errno)
        | ShmemError::MapOpenFailed(errno)
        | ShmemError::UnknownOsError(errno) => io::Error::from_raw_os_error(errno as i32),
        ShmemError::MappingIdExists => io::ErrorKind::AlreadyExists.into(),
        other => io::Error::other(other.to_string()),
    }
}

fn failure(verb: &str, name: &str, cause: io::Error) -> Error {
    let path = path_of(name);
    let doing = format!("{verb} the shared memory {}", path.display());
    no_memory(&doing, cause).with_path(path)
}

/// Describes a failure to get shared memory, or the addresses for it, for `doing` something.
pub(crate) fn no_memory(doing: &str, cause: io::Error) -> Error {
    let remedy = match cause.kind() {
        io::ErrorKind::StorageFull => {
            "/dev/shm is full; free some of it, lower pool_size, or enlarge it (in Docker, with --shm-size)"
        }
        io::ErrorKind::OutOfMemory if limits::address_space() != u64::MAX => {
            "this process has a limit on its addresses; raise it (ulimit -v), or lower max_pool_size"
        }
        _ => {
            let error = Error::io(doing, cause);
            return match error.kind() {
                ErrorKind::PermissionDenied => error,
                _ => Error::new(ErrorKind::SharedMemory, error.to_string()),
            };
        }
    };
    Error::new(ErrorKind::SharedMemory, format!("cannot {doing}: {remedy}")).with_source(cause)
}

/// Removes the name, if it can. The memory lasts until its last user goes.
pub(crate) fn unlink(name: &str) {
    let _ = std::fs::remove_file(path_of(name));
}

/// Every name that starts with `prefix`.
pub(crate) fn list(prefix: &str) -> impl Iterator<Item = String> {
    let entries = std::fs::read_dir(ROOT).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(move |name| name.starts_with(prefix))
}

/// The room for segments, if there is a limit.
pub(crate) fn supply() -> Option<Supply> {
    let space = statvfs(ROOT).ok()?;
    Some(Supply {
        source: Source::DevShm,
        total: space.blocks().saturating_mul(space.fragment_size()),
        available: available_bytes(&space)?,
    })
}

/// A segment for this process alone.
pub(crate) fn private(plan: Plan) -> Result<Segment> {
    let make = || {
        let mapping = Mapping::anonymous(plan.geometry.bytes())?;
        // SAFETY: the mapping is aligned, of that size, and fresh from the kernel.
        unsafe { format(mapping.base(), Arc::new(mapping), plan) }
    };
    make().map_err(|cause| Error::io("map memory for the pool", cause))
}
