//! Giving data files space, and taking it back.

use std::io;
use std::ops::Range;

use shmem_layout::IoCounters;

use super::{
    DATA_DIR, FILE_PAGES, FileId, Files, ForkRef, Part, fingerprint, if_present, offset_of, pieces,
};
use crate::io::{AlignedBuffer, File, write_all};
use crate::settings::{ExtendMethod, Values};
use crate::{ErrorKind, PAGE_SIZE, Result};

const PAGE: u64 = PAGE_SIZE as u64;

/// Why blocks are being zeroed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zeroing {
    /// They are to stay zero for now, and nobody else can write them meanwhile.
    ToKeep,
    /// Appenders are about to write them, so they are only worth reserving.
    AheadOfWrites,
}

/// Writes zeros from one small buffer, many times over in each call.
pub(super) fn write_zeros(file: &dyn File, bytes: Range<u64>) -> io::Result<()> {
    const BUFFER: u64 = 128 << 10;
    const CALL: u64 = 8 << 20;
    let zeros = AlignedBuffer::zeroed(BUFFER.min(bytes.end - bytes.start) as usize);
    for start in bytes.clone().step_by(CALL as usize) {
        let end = bytes.end.min(start + CALL);
        let buffers: Vec<&[u8]> = (start..end)
            .step_by(BUFFER as usize)
            .map(|at| &zeros[..BUFFER.min(end - at) as usize])
            .collect();
        write_all(file, &buffers, start).into_result()?;
    }
    Ok(())
}

impl Files {
    /// Sets aside enough to flush the ring and replace the control file. Space is freed only
    /// after a record is durable, so without this a full disk could never be emptied.
    pub fn hold_reserve(&self) {
        self.reserve_for(self.segment.wal_memory());
    }

    /// [`Self::hold_reserve`], for a ring with that much memory. Says whether all of it is held.
    pub fn reserve_for(&self, wal_bytes: u64) -> bool {
        let relations = self
            .control()
            .map_or(0, |control| control.relations.len() as u64);
        // Even a disk that is nearly full must leave enough to start a run and log a drop.
        let least = (128 << 10) + 512 * relations;
        let ring = self.segment.geometry().wal_ring as u64;
        self.disk.hold_reserve(least..least + wal_bytes.min(ring))
    }

    /// Does `step`, and again with the reserve's space if the disk is full.
    pub fn with_reserve<T>(&self, step: impl Fn() -> Result<T>) -> Result<T> {
        step().or_else(|error| match error.kind() {
            ErrorKind::DiskFull => {
                // If there is none, somebody else may have released it just now.
                self.disk.release_reserve();
                step()
            }
            _ => Err(error),
        })
    }

    /// Makes `blocks`, which hold no data, part of their files, by the `extend_method` in force.
    pub fn zero(
        &self,
        fork: ForkRef,
        blocks: Range<u64>,
        why: Zeroing,
        counters: &IoCounters,
    ) -> Result<()> {
        let method = self.segment.head().extend_method();
        let reserves = matches!(method, ExtendMethod::Auto | ExtendMethod::Fallocate);
        // Whatever is not there reads as zeros, so a sparse extension has nothing to do.
        if method == ExtendMethod::Sparse || (why == Zeroing::AheadOfWrites && !reserves) {
            return Ok(());
        }
        let wanted = blocks.end.saturating_sub(blocks.start) * PAGE;
        if wanted > 64 << 20 && self.disk.free_bytes().is_some_and(|free| free < wanted) {
            // Finding out by filling the disk would stop everybody's WAL.
            return Err(self.failed(
                "extend a file in",
                DATA_DIR,
                io::Error::from_raw_os_error(libc::ENOSPC),
            ));
        }
        for piece in pieces(blocks, FILE_PAGES) {
            let Some(file) = self.open_to_write(fork, piece.start, Part::Pages)? else {
                break;
            };
            let pages = piece.end - piece.start;
            let bytes = offset_of(piece.start)..offset_of(piece.start) + pages * PAGE;
            let started = self.disk.now_ns();
            let zeroed = match reserves.then(|| file.allocate(bytes.clone())) {
                None => write_zeros(&*file, bytes),
                Some(Err(cause)) if cause.kind() == io::ErrorKind::Unsupported => {
                    match (why, method) {
                        (Zeroing::AheadOfWrites, _) => return Ok(()),
                        (_, ExtendMethod::Auto) => write_zeros(&*file, bytes),
                        _ => Err(io::Error::other(
                            "the file system has no fallocate: set extend_method to auto",
                        )),
                    }
                }
                Some(allocated) => allocated,
            };
            let id = fork.id.file_of(piece.start);
            self.state(fork).mark_unsynced(id.number);
            zeroed.map_err(|cause| self.failed("extend", &id.path(Part::Pages), cause))?;
            self.reserve_fingerprints(fork, piece)?;
            counters.extends.add(1);
            counters.pages_extended.add(pages);
            counters.extend_ns.add(self.disk.now_ns() - started);
        }
        Ok(())
    }

    /// Gives the fingerprints of `blocks`, which lie in one file, their space where that is possible.
    fn reserve_fingerprints(&self, fork: ForkRef, blocks: Range<u64>) -> Result<()> {
        let start = fingerprint::offset_of(blocks.start);
        let bytes = start..start + (blocks.end - blocks.start) * fingerprint::BYTES;
        match self
            .open_to_write(fork, blocks.start, Part::Fingerprints)?
            .map(|file| file.allocate(bytes))
        {
            Some(Err(cause)) if cause.kind() != io::ErrorKind::Unsupported => Err(self.failed(
                "extend",
                &fork.id.file_of(blocks.start).path(Part::Fingerprints),
                cause,
            )),
            _ => Ok(()),
        }
    }

    /// Shortens the fork's files to end at block `end`. None is unlinked, as others may have it open.
    pub fn shorten(&self, fork: ForkRef, end: u64) -> Result<()> {
        for id in self.files_of(fork).skip((end / FILE_PAGES) as usize) {
            for part in Part::BOTH {
                let Some(file) = self.open(id, part)? else {
                    continue;
                };
                let keep = end.saturating_sub(id.first_block()) * part.block_bytes();
                let shortened = file.len().and_then(|len| {
                    if len > keep {
                        file.set_len(keep)
                    } else {
                        Ok(())
                    }
                });
                self.state(fork).mark_unsynced(id.number);
                shortened.map_err(|cause| self.failed("shorten", &id.path(part), cause))?;
                shmem_layout::crash_point!("files.part_shortened");
            }
        }
        Ok(())
    }

    /// Removes a data file and its fingerprints, where they exist.
    pub fn remove(&self, id: FileId) -> Result<()> {
        self.unlink(&id.path(Part::Fingerprints))?;
        let Some(file) = self.open_uncached(id, Part::Pages, false)? else {
            return Ok(());
        };
        // Emptying it frees its space at once, whoever has it open.
        let path = id.path(Part::Pages);
        file.set_len(0)
            .map_err(|cause| self.failed("remove", &path, cause))?;
        self.unlink(&path)
    }

    /// Removes a name, if it exists.
    pub fn unlink(&self, path: &str) -> Result<()> {
        if_present(self.disk.remove(path))
            .map(drop)
            .map_err(|cause| self.failed("remove", path, cause))
    }

    /// Syncs a data file and its fingerprints, and returns how many pages it had before.
    pub fn sync(&self, id: FileId, counters: &IoCounters) -> Result<u64> {
        let pages = self.pages_in(id)?;
        for part in Part::BOTH {
            if let Some(file) = self.open(id, part)? {
                self.sync_open(id, part, &*file, counters)?;
            }
        }
        Ok(pages)
    }

    /// Syncs a file through a descriptor of the caller's.
    pub fn sync_open(
        &self,
        id: FileId,
        part: Part,
        file: &dyn File,
        counters: &IoCounters,
    ) -> Result<()> {
        let started = self.disk.now_ns();
        self.synced(&id.path(part), file.sync())?;
        if part == Part::Pages {
            counters.fsyncs.add(1);
            counters.fsync_ns.add(self.disk.now_ns() - started);
        }
        Ok(())
    }

    /// Makes the names of data files and of their fingerprints durable.
    pub fn sync_names(&self) -> Result<()> {
        Part::BOTH
            .iter()
            .try_for_each(|part| self.sync_dir(part.dir()))
    }
}
