//! Copying pages from a store that is in use. Each page is at least as new as when its fork was
//! begun, so the log from then on makes the copy consistent.

use std::collections::HashMap;
use std::ops::Range;
use std::thread;

use shmem_layout::{FORKS, RelationKey, Tag};

use super::format::{PART_BYTES_MAX, PART_PAGES, PageCopy, Part, Remains};
use super::in_flight::InFlight;
use super::objects::{Objects, Row};
use crate::catalog::written_blocks;
use crate::files::{ForkId, ForkRef, page, pieces};
use crate::io::AlignedBuffer;
use crate::pool::{Fetch, PoolHandle, RingState, count_read};
use crate::run::SlotHandle;
use crate::{Context, Fork, PAGE_SIZE, RelationInfo, Result, RingKind, Store, sys, wal};

const READ_PAGES: u64 = 128;
/// Past this many holes in one copy, the rest of each fork is copied whole.
const HOLES_MAX: usize = 1 << 19;

/// The catalog as of one LSN.
#[derive(Debug)]
pub(super) struct Survey {
    pub lsn: u64,
    pub relations: Vec<RelationInfo>,
    /// Those of the long changes that were being installed.
    pub shadows: Vec<u64>,
}

impl Survey {
    /// The log is durable up to its LSN.
    pub fn take(store: &Store) -> Result<Self> {
        let view = store.view()?;
        let (lsn, mut relations) = (view.lsn().get(), Vec::new());
        let entries = store.run.segment.relations().in_use();
        let shadows = entries
            .filter(|(_, it)| {
                it.shadowed().is_some() && !it.is_unlogged() && it.life().contains(&lsn)
            })
            .map(|(key, _)| key.id())
            .collect();
        // This also fails if the view has expired, and so let a shadow go.
        for relation in view.relations()? {
            let mut pages = [0; FORKS];
            for fork in Fork::ALL {
                pages[fork.index()] = view.pages(&relation.fork(fork))?;
            }
            let (id, name, is_unlogged) = (
                relation.id(),
                relation.name().to_owned(),
                relation.is_unlogged(),
            );
            relations.push(
                RelationInfo {
                    id,
                    name,
                    pages,
                    is_unlogged,
                    shadows: None,
                }
                .after_a_crash(),
            );
        }
        drop(view);
        store.flush()?;
        Ok(Self {
            lsn,
            relations,
            shadows,
        })
    }
}

/// A copy whose parts are in the archive.
#[derive(Debug)]
pub(super) struct Uploaded {
    pub copy: PageCopy,
    pub bytes: u64,
    /// The latest LSN of a page in it.
    pub newest: u64,
    /// The end of the log when it had been read. The log is durable that far.
    pub end: u64,
}

/// Copies `relations` into parts for the object `number` of `row`. Where `since` gives an LSN for a
/// relation, only its pages that have changed after that are copied.
pub(super) fn upload(
    store: &Store,
    objects: &Objects,
    (row, number): (Row, u64),
    relations: Vec<RelationInfo>,
    since: impl Fn(&RelationInfo) -> Option<u64>,
) -> Result<Uploaded> {
    let mut source = Source::new(store, objects)?;
    let (id, mut parts, mut bytes, mut newest) = (sys::random(), 0, 0, 0);
    let catalog = thread::scope(|scope| {
        let mut uploads = InFlight::new(scope, objects.remote.jobs);
        let mut send = |part: Part| {
            let (name, data) = (row.part_name(number, id, parts), part.encode(id, parts));
            parts += 1;
            let upload = move || {
                (objects.create(&name, data)?)
                    .ok_or_else(|| objects.damage(&name, "is another writer's"))
            };
            objects.check_cancelled()?;
            uploads.start(upload).map(|done| bytes += done.unwrap_or(0))
        };
        let (mut part, mut catalog) = (Part::default(), Vec::new());
        for info in relations {
            let remains = source.read_relation(&info, since(&info), &mut |fork, block, page| {
                newest = newest.max(page::header(page).1);
                part.pages.reserve_exact(PART_BYTES_MAX - part.pages.len());
                part.pages.extend_from_slice(page);
                part.places.push((fork, block));
                match part.places.len() {
                    PART_PAGES => send(std::mem::take(&mut part)),
                    _ => Ok(()),
                }
            })?;
            catalog.push((info, remains));
        }
        if !part.places.is_empty() {
            send(part)?;
        }
        while let Some(done) = uploads.finish_oldest()? {
            bytes += done;
            shmem_layout::crash_point!("replica.part_uploaded");
        }
        Result::Ok(Some(catalog))
    })?;
    // A page from the pool may be ahead of the durable log, and a crash would take that back.
    let (me, end) = (&source.pool.me, store.run.head().wal.tail());
    wal::flush(me, end)?;
    me.run.check()?;
    let copy = PageCopy { id, parts, catalog };
    Ok(Uploaded {
        copy,
        bytes,
        newest,
        end,
    })
}

type Take<'a> = dyn FnMut(ForkId, u64, &[u8]) -> Result<()> + 'a;

/// Reads pages, mostly from the files, so that the pool keeps what it has.
struct Source<'a> {
    objects: &'a Objects,
    pool: PoolHandle,
    ring: RingState,
    keys: HashMap<u64, RelationKey>,
    buffer: AlignedBuffer,
    holes_left: usize,
}

/// What was found at a block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Blank,
    Unchanged,
    /// The buffer has it.
    Changed,
}

impl<'a> Source<'a> {
    fn new(store: &Store, objects: &'a Objects) -> Result<Self> {
        let pool = PoolHandle::new(SlotHandle::utility(&store.run)?);
        // Until a truncation has been applied, the files still have the pages that it took.
        wal::await_applied(&pool.me, store.run.head().wal.tail())?;
        let entries = store.run.segment.relations().in_use();
        Ok(Self {
            objects,
            ring: RingState::new(&pool.me, RingKind::BulkRead),
            pool,
            keys: entries.map(|(key, _)| (key.id(), key)).collect(),
            buffer: AlignedBuffer::zeroed(READ_PAGES as usize * PAGE_SIZE),
            holes_left: HOLES_MAX,
        })
    }

    /// What has been truncated or dropped meanwhile counts as blank.
    fn read_relation(
        &mut self,
        info: &RelationInfo,
        since: Option<u64>,
        take: &mut Take<'_>,
    ) -> Result<[Remains; FORKS]> {
        let mut remains: [Remains; FORKS] = Default::default();
        for (index, &size) in info.pages.iter().enumerate().filter(|&(_, &size)| size > 0) {
            let tag = self.keys.get(&info.id).map(|&key| Tag::new(key, index, 0));
            if let Some(fork) = tag.and_then(|tag| self.pool.me.files().fork_of(tag)) {
                remains[index] = self.read_fork(fork, size, since, take)?;
            }
        }
        Ok(remains)
    }

    fn read_fork(
        &mut self,
        fork: ForkRef,
        size: u64,
        mut since: Option<u64>,
        take: &mut Take<'_>,
    ) -> Result<Remains> {
        let written = written_blocks(&self.pool, fork, 0..size)?;
        let mut remains = Remains::default();
        for piece in (written.all.into_iter()).flat_map(|extent| pieces(extent, READ_PAGES)) {
            since = since.filter(|_| self.holes_left >= READ_PAGES as usize);
            let found = self.read_piece(fork, piece.clone(), &written.in_pool, since)?;
            for ((block, found), page) in piece.zip(found).zip(self.buffer.chunks_exact(PAGE_SIZE))
            {
                if found == Found::Changed {
                    take(fork.id, block, page)?;
                }
                if found != Found::Blank && since.is_some() {
                    if remains.pages < block {
                        remains.holes.push(remains.pages..block);
                        self.holes_left -= 1;
                    }
                    remains.pages = block + 1;
                }
            }
        }
        Ok(remains)
    }

    /// `in_pool` lists, in order, the blocks whose files may be out of date.
    fn read_piece(
        &mut self,
        fork: ForkRef,
        blocks: Range<u64>,
        in_pool: &[u64],
        since: Option<u64>,
    ) -> Result<Vec<Found>> {
        let (me, files, first) = (&self.pool.me, self.pool.me.files(), blocks.start);
        let is_unchanged = |lsn: u64| since.is_some_and(|since| lsn <= since);
        let is_on_disk = |block: u64| in_pool.binary_search(&block).is_err();
        let mut found = vec![Found::Changed; (blocks.end - first) as usize];
        let noted = files.read_fingerprints(fork.id, blocks.clone())?;
        for ((block, found), noted) in blocks.clone().zip(&mut found).zip(noted) {
            if is_on_disk(block) && noted.lsn(fork.id, block).is_some_and(is_unchanged) {
                *found = Found::Unchanged;
            }
        }

        let wanted = (blocks.clone().zip(&found))
            .filter(|&(block, &it)| it == Found::Changed && is_on_disk(block));
        let wanted: Vec<_> = wanted.map(|(block, _)| block).collect();
        for run in wanted.chunk_by(|one, next| one + 1 == *next) {
            let (start, started) = ((run[0] - first) as usize * PAGE_SIZE, me.now_ns());
            files.read_raw(
                fork.id,
                run[0],
                &mut self.buffer[start..][..run.len() * PAGE_SIZE],
            )?;
            count_read(me, Context::BulkRead, run.len(), started);
        }

        let mut check = files.checking(fork, blocks.clone());
        for ((block, found), page) in blocks
            .zip(&mut found)
            .zip(self.buffer.chunks_exact_mut(PAGE_SIZE))
        {
            if *found == Found::Unchanged {
                continue;
            }
            // A page that is being written fails its check, and the pool knows if it is damaged.
            if !(is_on_disk(block) && check.check(block, page).is_ok()) {
                let tag = fork.tag.with_block(block as u32);
                let fetch = Fetch {
                    ring: Some(&self.ring),
                    ..Fetch::default()
                };
                while let Err(error) = self.pool.copy_sealed(tag, &fetch, page) {
                    if !error.is_retryable() {
                        return Err(error);
                    }
                    self.objects.check_cancelled()?;
                }
            }
            if !page::was_written(page) {
                *found = Found::Blank;
            } else if is_unchanged(page::header(page).1) {
                *found = Found::Unchanged;
            }
        }
        Ok(found)
    }
}
