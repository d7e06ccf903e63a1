//! Making bases beside the shipping of the log, and removing what no restore needs any more.

use std::time::{Duration, Instant};

use shmem_layout::crash_point;

use super::copy::{Survey, Uploaded, upload};
use super::format::{Base, Head, PageCopy, Stamp};
use super::in_flight::Background;
use super::objects::{Listed, ListedPart, Objects, Row, unless_damaged};
use super::retention::{self, Age};
use crate::{Error, ErrorKind, Result, Store, sys};

/// A restore replays no more log than that of this long, or of the retention if that is shorter.
const BASE_AGE_MAX: Duration = Duration::from_secs(24 * 3600);
/// Nor more than four times the base, if that is more than this.
const LOG_BYTES_ALWAYS_ALLOWED: u64 = 1 << 30;
/// How long a base or a removal that has failed is put off.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// The sound bases in `listed`, oldest first and without their catalogs. `faults` gets the others.
pub(super) fn read_all(
    objects: &Objects,
    listed: &[Listed],
    faults: &mut Vec<Error>,
) -> Result<Vec<Base>> {
    let mut bases = Vec::new();
    for Listed { number, .. } in listed {
        if let Some(mut base) = unless_damaged(objects.base(*number), faults)? {
            base.copy.catalog = None;
            bases.push(base);
        }
    }
    Ok(bases)
}

/// Whether the archive still has every part of `base`.
pub(super) fn has_all_parts(objects: &Objects, base: &Base) -> Result<bool> {
    let listed = objects.list_parts(Row::Base, base.start.number)?;
    Ok(parts_present(base.start.number, &base.copy, &listed) == base.copy.parts)
}

/// How many parts of the copy in the object `number` come before the first that `listed` lacks.
pub(super) fn parts_present(number: u64, copy: &PageCopy, listed: &[ListedPart]) -> u64 {
    let is_listed = |&part: &u64| {
        (listed.binary_search_by_key(&(number, copy.id, part), ListedPart::key)).is_ok()
    };
    // The count is not trusted, so the search ends there.
    (0..copy.parts).take_while(is_listed).count() as u64
}

/// A base that is not in the archive yet.
struct Unfinished {
    start: Head,
    lsn: u64,
    uploader: Background<Uploaded>,
    uploaded: Option<Uploaded>,
}

/// The bases of an archive, as its writer keeps them.
pub(super) struct Bases<'a> {
    store: &'a Store,
    objects: &'a Objects,
    /// Oldest first, each with when this process learnt of it.
    done: Vec<(Base, Instant)>,
    unfinished: Option<Unfinished>,
    base_failed: Option<Instant>,
    removal: Option<Background<()>>,
    /// When to look for litter, whether or not a base has expired.
    next_removal: Option<Instant>,
    /// When this process took them over, by the time of day and by a steady clock.
    started: (Duration, Instant),
}

impl<'a> Bases<'a> {
    pub fn new(store: &'a Store, objects: &'a Objects, done: Vec<Base>) -> Self {
        Self {
            store,
            objects,
            done: Vec::from_iter(done.into_iter().map(|base| (base, Instant::now()))),
            unfinished: None,
            base_failed: None,
            removal: None,
            next_removal: Some(Instant::now()),
            started: (Duration::from_nanos(sys::unix_ns()), Instant::now()),
        }
    }

    /// The newest base that the log up to `head` continues.
    pub fn newest(&self, head: &Head) -> Option<&Base> {
        let (base, _) = self.done.last()?;
        (base.start.epoch == head.epoch).then_some(base)
    }

    pub fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Whether an upload has ended since [`Self::log_needed`] was last called.
    pub fn has_news(&self) -> bool {
        self.unfinished
            .as_ref()
            .is_some_and(|base| base.uploader.has_result())
    }

    /// Whether the log since the newest base has grown long enough for another.
    pub fn is_due(&self, head: &Head) -> bool {
        if self
            .base_failed
            .is_some_and(|failed| failed.elapsed() < RETRY_AFTER)
        {
            return false;
        }
        self.newest(head).is_none_or(|base| {
            // A base from when the clock was far ahead would otherwise never grow old.
            let age = Duration::from_nanos(head.end.time_ns.abs_diff(base.first.time_ns));
            age >= BASE_AGE_MAX.min(self.objects.remote.retain)
                || head.sent.saturating_sub(base.start.sent)
                    > LOG_BYTES_ALWAYS_ALLOWED.max(4 * base.bytes)
        })
    }

    /// Starts a base that belongs to the object `head`, unless one is under way.
    pub fn start(&mut self, head: &Head) -> Result<()> {
        if self.is_busy() {
            return Ok(());
        }
        let survey = Survey::take(self.store)?;
        let start = Head {
            next_id: self.store.run.head().catalog.next_id(),
            ..head.clone()
        };
        let (store, place) = (self.store.clone(), (Row::Base, head.number));
        let work = move |objects: &_| upload(&store, objects, place, survey.relations, |_| None);
        let uploader = Background::start(self.objects, work)?;
        self.unfinished = Some(Unfinished {
            start,
            lsn: survey.lsn,
            uploader,
            uploaded: None,
        });
        Ok(())
    }

    /// Once the pages of an unfinished base are all there, the LSN up to which it needs the log.
    pub fn log_needed(&mut self, waits: bool) -> Result<Option<u64>> {
        let Some(base) = &mut self.unfinished else {
            return Ok(None);
        };
        let has_another = self
            .done
            .last()
            .is_some_and(|(it, _)| it.start.epoch == base.start.epoch);
        match base.uploader.take_result(waits) {
            // A damaged page must not end the backup that could bring it back.
            Some(Err(error)) if has_another && error.kind() == ErrorKind::Damaged => {
                tracing::warn!(
                    "no new base can be made, and the log goes on from the last: {error}"
                );
                (self.unfinished, self.base_failed) = (None, Some(Instant::now()));
                return Ok(None);
            }
            Some(uploaded) => base.uploaded = Some(uploaded?),
            None => {}
        }
        Ok(base.uploaded.as_ref().map(|uploaded| uploaded.end))
    }

    /// Puts the base in the archive. Its pages are there, and so is its log, up to `first`.
    pub fn finish(&mut self, first: Stamp) -> Result<()> {
        let Some(Unfinished {
            start,
            lsn,
            uploaded: Some(uploaded),
            ..
        }) = self.unfinished.take()
        else {
            unreachable!("the caller has seen what log it needs");
        };
        let (wal_file_bytes, bytes, copy) = (
            self.store.run.files.wal_file_bytes(),
            uploaded.bytes,
            uploaded.copy,
        );
        let mut base = Base {
            start,
            lsn,
            first,
            wal_file_bytes,
            bytes,
            copy,
        };
        let name = Row::Base.name(base.start.number);
        crash_point!("replica.base_uploaded");
        (self.objects.create(&name, base.encode())?)
            .ok_or_else(|| self.objects.damage(&name, "is another writer's"))?;
        tracing::info!(
            "{}/{name} is a new base of {bytes} bytes",
            self.objects.url()
        );
        crash_point!("replica.base_made");
        base.copy.catalog = None;
        self.done.push((base, Instant::now()));
        self.next_removal = Some(Instant::now());
        Ok(())
    }

    /// The place in `done` of the base that the oldest moment to retain needs, if any is that old.
    fn oldest_needed(&self) -> Option<usize> {
        let ages = Vec::from_iter(self.done.iter().map(|(base, learnt)| Age {
            made: Duration::from_nanos(base.first.time_ns),
            known_for: learnt.elapsed(),
        }));
        // A jump ahead that we run through is no time that has passed.
        let now =
            Duration::from_nanos(sys::unix_ns()).min(self.started.0 + self.started.1.elapsed());
        retention::oldest_needed(&ages, now, self.objects.remote.retain)
    }

    /// Takes the outcome of the last removal. A failure there only costs space.
    pub fn end_removal(&mut self, waits: bool) {
        if let Some(outcome) = self
            .removal
            .as_mut()
            .and_then(|removal| removal.take_result(waits))
        {
            self.removal = None;
            if let Err(error) = outcome {
                tracing::warn!("old objects stay for now: {error}");
                self.next_removal = Some(Instant::now() + RETRY_AFTER);
            }
        }
    }

    pub fn is_removal_due(&self) -> bool {
        let is_time = self.next_removal.is_some_and(|time| time <= Instant::now());
        let has_expired = self.oldest_needed().is_some_and(|index| index > 0);
        (is_time || has_expired) && !self.is_busy() && self.removal.is_none()
    }

    /// Starts to remove what is past the retention. `head` is still the archive's last object.
    pub fn start_removal(&mut self, head: &Head) -> Result<()> {
        // While no sound base is old enough, a damaged one and its log may yet be needed.
        let needed = self.oldest_needed();
        let first = needed.map_or(0, |index| self.done[index].0.start.number);
        self.done.drain(..needed.unwrap_or(0));
        let last = head.number;
        self.removal = Some(Background::start(self.objects, move |objects| {
            remove(objects, first, last)
        })?);
        self.next_removal = None;
        Ok(())
    }
}

/// Removes all before the base `first`, and the pages of bases up to `last` that were never finished.
fn remove(objects: &Objects, first: u64, last: u64) -> Result<()> {
    let (old, kept): (Vec<_>, Vec<_>) =
        (objects.list(Row::Base, 0)?.into_iter()).partition(|it| it.number < first);
    // The bases go first, so that each one that is listed has all that it needs.
    objects.remove(old.iter().map(|it| Row::Base.name(it.number)))?;
    crash_point!("replica.bases_removed");
    let mut litter = objects.list_parts(Row::Base, 0)?;
    litter.retain(|part| part.number <= last && kept.iter().all(|base| base.number != part.number));
    objects.remove(litter.iter().map(|it| it.name_in(Row::Base)))?;
    let (parts, log) = (objects.list_parts(Row::Log, 0)?, objects.list(Row::Log, 0)?);
    let parts = parts.iter().take_while(|it| it.number < first);
    objects.remove(parts.map(|it| it.name_in(Row::Log)))?;
    crash_point!("replica.parts_removed");
    let log = log.iter().take_while(|it| it.number < first);
    objects.remove(log.map(|it| Row::Log.name(it.number)))
}
