//! Making a store out of a snapshot: putting its files in place, and recovering.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::fcntl::OFlag;

use super::snapshot::whole_pages;
use crate::checkpoint::resident;
use crate::files::control::{self, Control};
use crate::files::holds::ORIGIN_NAME;
use crate::files::wal::{self, BLOCK};
use crate::files::{
    DATA_DIR, FILE_PAGES, FINGERPRINTS_DIR, ForkId, Part, failed, fingerprint, offset_of, page,
    pieces, witness,
};
use crate::group::Opening;
use crate::group::directory::{RESTORING_NAME, is_ignored, lay_out, make_durably};
use crate::group::solo::SoloRun;
use crate::io::{Disk, File, Open, RESERVE, RealDisk, read_all, write_all};
use crate::migration::AnyControl;
use crate::recovery::{RecoveryOptions, Restored};
use crate::run::Run;
use crate::settings::{Key, Overrides, Settings, Values};
use crate::sys::{Directory, ForkGeneration};
use crate::{Error, ErrorKind, Fork, PAGE_SIZE, Result};

const POOL_BYTES: u64 = 16 << 20;
/// No id or LSN in a store comes near this.
const NUMBER_MAX: u64 = 1 << 60;
/// The fewest bytes of log that can bring in a relation.
const BYTES_PER_LOGGED_RELATION: u64 = 42;

fn check_in_range(what: &str, number: u64) -> Result<()> {
    if number < NUMBER_MAX {
        return Ok(());
    }
    let message = format!("no snapshot gives {number} as a {what}; restore from another copy");
    Err(Error::new(ErrorKind::Damaged, message))
}

/// A store that is being made from what a [`Snapshot`](crate::Snapshot) gave.
///
/// Pages and log can be written in any order, from any thread. The directory does not open as a
/// store until [`Restore::finish`] has returned, and dropping this removes what it made.
#[derive(Debug)]
#[must_use = "nothing is kept unless it is finished"]
pub struct Restore {
    disk: Arc<dyn Disk>,
    /// The marker, which also holds the log until the manifest says where that belongs.
    log: Arc<dyn File>,
    lsn_max: AtomicU64,
    cleanup: CleanupGuard,
}

/// Removes a half-made store.
#[derive(Debug)]
struct CleanupGuard {
    dir: Option<PathBuf>,
    made_dir: bool,
    generation: ForkGeneration,
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        let Some(dir) = self.dir.as_ref().filter(|_| !self.generation.is_forked()) else {
            return;
        };
        // The marker goes last. If anything stays, so does the refusal to open it.
        let gone = |removed: std::io::Result<()>| crate::files::if_present(removed).is_ok();
        let _ = [DATA_DIR, FINGERPRINTS_DIR, wal::DIR]
            .iter()
            .all(|name| gone(std::fs::remove_dir_all(dir.join(name))))
            && [
                control::NAME,
                control::NEXT_NAME,
                witness::NAME,
                resident::NAME,
                ORIGIN_NAME,
                RESERVE,
                RESTORING_NAME,
            ]
            .iter()
            .all(|name| gone(std::fs::remove_file(dir.join(name))))
            && self.made_dir
            && gone(std::fs::remove_dir(dir));
    }
}

impl Restore {
    /// Starts a restore into a missing or empty directory.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists) if it holds anything but a `millpond.toml` and hidden files.
    pub fn begin(dir: impl AsRef<Path>) -> Result<Self> {
        let path = dir.as_ref();
        let occupied = |obstacle: &str| {
            let why = match path.join(RESTORING_NAME).exists() {
                true => {
                    "holds an unfinished restore; wait for it, or remove the directory".to_owned()
                }
                false => format!(
                    "is not an empty directory: it {obstacle}; restore into a missing or empty one"
                ),
            };
            let message = format!("{} {why}", path.display());
            Error::new(ErrorKind::AlreadyExists, message).with_path(path)
        };
        let refused = |cause: std::io::Error| match cause.kind() {
            std::io::ErrorKind::AlreadyExists | std::io::ErrorKind::NotADirectory => {
                occupied("is or lies in a file")
            }
            _ => Error::io(format_args!("restore into {}", path.display()), cause).with_path(path),
        };
        let access =
            Settings::resolve(path.is_dir().then_some(path), &Overrides::default())?.access();
        let made_dir = make_durably(path).map_err(refused)?;
        let directory = Arc::new(Directory::open(path, access).map_err(refused)?);
        let disk = Arc::new(RealDisk::new(Arc::clone(&directory)));
        let check_empty = || {
            let names = disk.list(".").map_err(refused)?;
            let other = names.iter().filter(|name| !is_ignored(name)).min();
            other.map_or(Ok(()), |other| Err(occupied(&format!("holds {other:?}"))))
        };
        check_empty()?;
        // A run may have outlived its files, and a creator may have come since we looked.
        let _gate =
            crate::group::keep_vacant(&directory).or_else(|error| check_empty().and(Err(error)))?;
        check_empty()?;
        directory
            .open_file(
                RESTORING_NAME,
                OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
            )
            .map_err(refused)?;
        let cleanup = CleanupGuard {
            dir: Some(directory.path().to_owned()),
            made_dir,
            generation: ForkGeneration::now(),
        };
        Self::on(disk, cleanup).map_err(refused)
    }

    /// Starts a restore onto an empty disk that is not a real one, and leaves its litter there.
    #[cfg(feature = "lab")]
    pub(crate) fn begin_on(disk: Arc<dyn Disk>) -> std::io::Result<Self> {
        Self::on(
            disk,
            CleanupGuard {
                dir: None,
                made_dir: false,
                generation: ForkGeneration::now(),
            },
        )
    }

    fn on(disk: Arc<dyn Disk>, cleanup: CleanupGuard) -> std::io::Result<Self> {
        let log = disk.open(
            RESTORING_NAME,
            Open {
                create: true,
                direct: false,
            },
        )?;
        disk.sync_dir(".")?;
        disk.create_dir(DATA_DIR)?;
        disk.create_dir(FINGERPRINTS_DIR)?;
        disk.create_dir(wal::DIR)?;
        Ok(Self {
            disk,
            log,
            lsn_max: AtomicU64::new(0),
            cleanup,
        })
    }

    fn check_not_forked(&self) -> Result<()> {
        if self.cleanup.generation.is_forked() {
            let message =
                "this restore was inherited through fork; use it in the process that began it";
            return Err(Error::new(ErrorKind::Forked, message));
        }
        Ok(())
    }

    fn on_file<T>(
        &self,
        verb: &str,
        path: &str,
        work: impl FnOnce(&dyn File) -> std::io::Result<T>,
    ) -> Result<T> {
        let file = self.disk.open(
            path,
            Open {
                create: true,
                direct: false,
            },
        );
        file.and_then(|file| work(&*file))
            .map_err(|cause| failed(&*self.disk, verb, path, cause))
    }

    /// Writes whole pages, as [`Snapshot::read`](crate::Snapshot::read) gave them.
    ///
    /// # Errors
    /// [`Damaged`](ErrorKind::Damaged) if one fails its checksum,
    /// [`InvalidInput`](ErrorKind::InvalidInput), [`DiskFull`](ErrorKind::DiskFull).
    pub fn write_pages(&self, id: u64, fork: Fork, first: u64, pages: &[u8]) -> Result<()> {
        self.check_not_forked()?;
        check_in_range("relation id", id)?;
        let (count, fork) = (whole_pages(first, pages)?, ForkId::new(id, fork.index()));
        for (block, page) in (first..).zip(pages.chunks_exact(PAGE_SIZE)) {
            let Some(lsn) = page::check(page, fork, block).filter(|&lsn| lsn < NUMBER_MAX) else {
                let message = format!(
                    "block {block} of relation {id} fails its checksum; restore from another copy"
                );
                return Err(Error::new(ErrorKind::Damaged, message).with_block(block as u32));
            };
            self.lsn_max.fetch_max(lsn, Relaxed);
        }
        for piece in pieces(first..first + count, FILE_PAGES) {
            let (file, offset) = (fork.file_of(piece.start), offset_of(piece.start));
            let bytes = &pages[(piece.start - first) as usize * PAGE_SIZE
                ..(piece.end - first) as usize * PAGE_SIZE];
            self.on_file("write", &file.path(Part::Pages), |file| {
                write_all(file, &[bytes], offset).into_result()?;
                file.start_writeback(offset..offset + bytes.len() as u64);
                Ok(())
            })?;
            let entries = fingerprint::of_pages(fork, piece.start, bytes);
            self.on_file("write", &file.path(Part::Fingerprints), |file| {
                fingerprint::write(file, piece.start, &entries)
            })?;
        }
        Ok(())
    }

    /// Writes part of the snapshot's log.
    ///
    /// # Errors
    /// [`DiskFull`](ErrorKind::DiskFull).
    pub fn write_log(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.check_not_forked()?;
        check_in_range("place in the log", offset)?;
        let written = write_all(&*self.log, &[bytes], offset).into_result();
        written
            .map(drop)
            .map_err(|cause| failed(&*self.disk, "write", RESTORING_NAME, cause))
    }

    /// Replays the first `log_len` bytes of the log, and leaves a durable, stopped store.
    ///
    /// With `only`, it keeps just the relations with those ids. Less than the whole log gives a
    /// store that opens, but in which the later commits may be half there.
    ///
    /// # Errors
    /// [`Damaged`](ErrorKind::Damaged) or [`Incompatible`](ErrorKind::Incompatible) for a bad
    /// manifest or log, [`InvalidInput`](ErrorKind::InvalidInput) if less than `log_len` has been
    /// written, [`DiskFull`](ErrorKind::DiskFull).
    pub fn finish(self, manifest: &[u8], log_len: u64, only: Option<&[u64]>) -> Result<()> {
        self.finish_with(manifest, log_len, only, &[], |_| Ok(()))
    }

    /// [`Self::finish`], with more `work` to do in the run that has recovered, and `settings` for it.
    pub(crate) fn finish_with(
        mut self,
        manifest: &[u8],
        log_len: u64,
        only: Option<&[u64]>,
        settings: &[(Key, u64)],
        work: impl FnOnce(Arc<Run>) -> Result<()>,
    ) -> Result<()> {
        self.check_not_forked()?;
        let AnyControl { control, .. } =
            AnyControl::decode(manifest, Path::new("the snapshot's manifest"))?;
        let written = self
            .log
            .len()
            .map_err(|cause| failed(&*self.disk, "examine", RESTORING_NAME, cause))?;
        if written < log_len {
            let message = format!(
                "only {written} bytes of a log of {log_len} have been written; write all of it first"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.place_log(&control, log_len)?;
        // The files have been closed, so only this is sure to be told of a failure to write them.
        self.disk
            .sync_everything()
            .map_err(|cause| failed(&*self.disk, "sync", ".", cause))?;
        lay_out(&*self.disk, manifest)?;

        let mut opening = Opening {
            create: false,
            start: true,
            overrides: Overrides::default(),
            recovery: RecoveryOptions::default(),
            program: None,
        };
        opening.overrides.put(Key::PoolSize, POOL_BYTES);
        let relations =
            control.relations.len() as u64 + (log_len / BYTES_PER_LOGGED_RELATION).min(1 << 16);
        opening
            .overrides
            .put(Key::MaxRelations, relations.clamp(16, 1 << 20));
        opening
            .overrides
            .put(Key::MaxWalSize, 2 * control.wal_file_bytes.max(1 << 20));
        opening.recovery = RecoveryOptions {
            discard_damaged_wal: false,
            restored: Some(Restored {
                lsn_max: self.lsn_max.load(Relaxed),
                log_end: control.redo + log_len,
            }),
            only: only.map(<[u64]>::to_vec),
        };
        for &(key, value) in settings {
            opening.overrides.put(key, value);
        }
        let solo = SoloRun::open_on(Arc::clone(&self.disk), &opening)?;
        work(Arc::clone(&solo.run))?;
        solo.close()?;

        shmem_layout::crash_point!("restore.recovered");
        let unmarked = self
            .disk
            .remove(RESTORING_NAME)
            .and_then(|()| self.disk.sync_dir("."));
        unmarked.map_err(|cause| failed(&*self.disk, "remove", RESTORING_NAME, cause))?;
        self.cleanup.dir = None;
        Ok(())
    }

    /// Copies the log into the WAL's files.
    fn place_log(&self, control: &Control, log_len: u64) -> Result<()> {
        let (size, end) = (control.wal_file_bytes, control.redo + log_len);
        let mut buffer = vec![0; log_len.min(1 << 20) as usize];
        let mut position = control.redo;
        while position < end {
            let bytes =
                &mut buffer[..(end - position).min(size - position % size).min(1 << 20) as usize];
            self.on_file("write", &wal::path(position / size), |file| {
                read_all(&*self.log, &mut [&mut *bytes], position - control.redo).into_result()?;
                write_all(file, &[&wal::header()], 0).into_result()?;
                write_all(file, &[bytes], BLOCK + position % size).into_result()?;
                file.set_len(BLOCK + size)
            })?;
            position += bytes.len() as u64;
        }
        Ok(())
    }
}
