//! The replicator's loop.
//!
//! Each log object is created under the next number, on condition that nobody else has. Whoever
//! loses that race reads the archive's last object again, and goes on only if it is their own.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shmem_layout::crash_point;

use super::bases::{self, Bases};
use super::format::{Base, Head, Stamp};
use super::lineage::{self, Kinship};
use super::objects::{Objects, Row, unless_damaged};
use super::ship::{Draft, Shipper};
use super::{Moment, Remote};
use crate::{Error, ErrorKind, Lsn, Result, Store};

/// Once objects have been removed, their numbers are free for a writer who has been overtaken. So
/// the archive is listed before a write that follows this long a silence, and in any case this often.
const LOOK_AFTER_SILENCE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_secs(60);
/// How often the end of a base's upload, or of a long change's installation, is looked for.
const POLL: Duration = Duration::from_millis(50);

/// What a replicator did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Shipped {
    /// The objects that it sent.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// The last moment that the archive has.
    pub last: Moment,
}

impl Remote {
    /// Ships `store` until that is [cancelled](Remote::cancel_on): a base if the archive needs one,
    /// and then the log at every interval. It waits out any failure of a bucket that has once answered.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists) if the archive is another store's, or has another
    /// history. [`AlreadyRunning`](ErrorKind::AlreadyRunning) if a second process is doing the same.
    /// Those of the store, such as [`Stopped`](ErrorKind::Stopped), and those of the bucket.
    pub fn replicate(&self, store: &Store) -> Result<()> {
        let objects = Objects::new(self, true);
        match with_writer(store, &objects, Writer::go_on) {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(()),
            outcome => outcome,
        }
    }

    /// Ships all that has been committed so far, and returns once that can be restored.
    ///
    /// # Errors
    /// Those of [`Remote::replicate`], and [`TimedOut`](ErrorKind::TimedOut) after some tries at a
    /// bucket that does not answer.
    pub fn replicate_once(&self, store: &Store) -> Result<Shipped> {
        let objects = Objects::new(self, false);
        store.flush()?;
        let target = store.run.head().wal.flushed();
        let last = with_writer(store, &objects, |writer| writer.reach(target))?;
        Ok(Shipped {
            objects: objects.traffic.objects_sent.load(Relaxed),
            bytes: objects.traffic.bytes_sent.load(Relaxed),
            last,
        })
    }
}

/// Why a writer cannot go on.
enum Halt {
    /// The archive's last object is not the one that it knows.
    Overtaken,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Work<T> = std::result::Result<T, Halt>;

fn with_writer<'a, T>(
    store: &'a Store,
    objects: &'a Objects,
    work: impl Fn(&mut Writer<'a>) -> Work<T>,
) -> Result<T> {
    store.run.check_writable()?;
    // Only once, or two stores would take the archive from each other for ever.
    let mut takes_over = objects.remote.takes_over;
    loop {
        let writer = Writer::attach(store, objects, takes_over);
        takes_over &= writer.is_err();
        match writer.and_then(|mut writer| work(&mut writer)) {
            Ok(done) => return Ok(done),
            Err(Halt::Overtaken) => objects.pause(POLL)?,
            Err(Halt::Failed(error)) => return Err(error),
        }
    }
}

/// A store that is the author of an archive's last object.
struct Writer<'a> {
    store: &'a Store,
    objects: &'a Objects,
    shipper: Shipper<'a>,
    bases: Bases<'a>,
    head: Head,
    /// The size of the object `head`.
    head_bytes: u64,
    /// When the archive was last listed, and when it was last known to end with `head`.
    listed: Instant,
    confirmed: Instant,
    has_written: bool,
}

impl<'a> Writer<'a> {
    fn attach(store: &'a Store, objects: &'a Objects, takes_over: bool) -> Work<Self> {
        let (listed_bases, mut faults) = (objects.list(Row::Base, 0)?, Vec::new());
        let bases = bases::read_all(objects, &listed_bases, &mut faults)?;
        faults.drain(..).for_each(|fault| tracing::warn!("{fault}"));
        let log = objects.list(Row::Log, bases.last().map_or(0, |base| base.start.number))?;
        let number = (log.iter().chain(&listed_bases)).map(|it| it.number).max();
        let found = number.map(|number| unless_damaged(objects.log(number), &mut faults));
        let last = found.transpose()?.flatten().map(|object| object.head);

        // Without its last object, a base still tells whose the archive is.
        let witness = last.as_ref().or(bases.last().map(|base| &base.start));
        let kinship = witness
            .map(|head| lineage::kinship(store, head))
            .transpose()?;
        let refusal = match (kinship, faults.pop()) {
            (Some(Kinship::Stranger), _) => Some(None),
            _ if takes_over => None,
            (_, Some(fault)) => {
                return Err(fault
                    .explaining("cannot go on without --take-over, which starts afresh")
                    .into());
            }
            (Some(Kinship::Relative(how)), _) => Some(Some(how)),
            _ => None,
        };
        let hold = store.hold_log(objects.url());
        if let Some(how) = refusal {
            // Nothing of this store's log will ever go there.
            let _ = hold.and_then(|hold| hold.release());
            return Err(lineage::refusal(store, objects.url(), how).into());
        }

        let mut author = lineage::author(store)?;
        author.family = witness.map_or(author.family, |head| head.author.family);
        let is_author = last.is_some() && kinship == Some(Kinship::Author);
        let number = number.unwrap_or(0);
        // Nothing says how our times stand to those of an archive that has lost its last object.
        let head = last.unwrap_or(Head {
            number,
            end: Stamp {
                era: number + 1,
                ..Stamp::default()
            },
            ..Head::default()
        });
        let mut writer = Self {
            store,
            objects,
            shipper: Shipper::new(store, objects, hold?, author),
            bases: Bases::new(store, objects, bases),
            head,
            head_bytes: log.last().map_or(0, |it| it.bytes),
            listed: Instant::now(),
            confirmed: Instant::now(),
            has_written: false,
        };
        let is_restorable = |base: &Base| {
            let has_gap = writer.head.number + 1 - base.start.number != log.len() as u64;
            Result::Ok(!has_gap && bases::has_all_parts(objects, base)?)
        };
        if !is_author {
            writer.begin_epoch()?;
        } else if !(writer.bases.newest(&writer.head)).map_or(Ok(false), is_restorable)? {
            // The base needs a number that no other has had.
            writer.ship(true)?;
            writer.bases.start(&writer.head)?;
        }
        Ok(writer)
    }

    /// Takes the archive with an object of our own, before any work is put into a base.
    fn begin_epoch(&mut self) -> Work<()> {
        let (store, url) = (self.store, self.objects.url());
        let draft = (self.objects.check_conditional_writes())
            .and_then(|()| Draft::first(store, &self.head, self.shipper.author));
        self.append(draft?)?;
        tracing::info!(
            "{} is the writer of {url} from now on",
            store.path().display()
        );
        Ok(self.bases.start(&self.head)?)
    }

    fn confirm_head(&mut self) -> Work<()> {
        let listed = self.objects.list(Row::Log, self.head.number)?;
        if listed.iter().map(|it| it.number).ne([self.head.number]) {
            return Err(Halt::Overtaken);
        }
        (self.listed, self.confirmed) = (Instant::now(), Instant::now());
        Ok(())
    }

    fn append(&mut self, mut draft: Draft) -> Work<()> {
        let is_stale =
            self.confirmed.elapsed() > LOOK_AFTER_SILENCE || self.listed.elapsed() > LOOK_EVERY;
        if is_stale && draft.head.epoch == self.head.epoch {
            self.confirm_head()?;
        }
        let (number, started) = (draft.head.number, Instant::now());
        draft.head.sent += self.head_bytes;
        let created = self
            .objects
            .create(&Row::Log.name(number), draft.encode())?;
        (self.head_bytes, self.head) = (created.ok_or(Halt::Overtaken)?, draft.head);
        crash_point!("replica.shipped");
        // An outage may lie between the start and the end.
        self.confirmed = started;
        if started.elapsed() > LOOK_AFTER_SILENCE {
            self.confirm_head()?;
        }
        self.shipper.hold.advance(Lsn(self.head.end.lsn))?;
        crash_point!("replica.hold_advanced");
        if !std::mem::replace(&mut self.has_written, true) {
            // A replicator that was killed may have left pages for this object.
            let parts = self.objects.list_parts(Row::Log, number)?.into_iter();
            let litter = parts.filter(|it| it.number == number && !draft.copies.contains(&it.copy));
            let _ = self.objects.remove(litter.map(|it| it.name_in(Row::Log)));
        }
        Ok(())
    }

    /// Ships the durable log, and says whether it had any change. One object at least if `is_wanted`.
    fn ship(&mut self, mut is_wanted: bool) -> Work<bool> {
        let (target, mut has_changes) = (self.store.run.head().wal.flushed(), false);
        loop {
            let draft = match self.shipper.read_log(&self.head, is_wanted) {
                Err(error) if error.kind() == ErrorKind::SnapshotTooOld => {
                    tracing::info!(
                        "the hold on the WAL has broken; sending the pages that have changed"
                    );
                    // A page of a base must not be newer than the same page here.
                    self.bases.log_needed(true)?;
                    Some(self.shipper.read_changed_pages(&self.head)?)
                }
                read => read?,
            };
            let Some(draft) = draft else {
                self.shipper.hold.advance(Lsn(self.head.end.lsn))?;
                return Ok(has_changes);
            };
            let is_done = draft.is_caught_up || draft.head.whole.lsn >= target;
            (has_changes, is_wanted) = (has_changes || draft.has_changes, false);
            self.append(draft)?;
            if is_done {
                return Ok(has_changes);
            }
        }
    }

    /// Ships the log, and tends the bases.
    fn round(&mut self) -> Work<()> {
        let needed = self.bases.log_needed(false)?;
        let has_changes = self.ship(needed.is_some_and(|lsn| lsn > self.head.end.lsn))?;
        if needed.is_some_and(|lsn| lsn <= self.head.whole.lsn) {
            self.confirm_head()?;
            self.bases.finish(self.head.whole)?;
        } else if has_changes && self.bases.is_due(&self.head) {
            self.bases.start(&self.head)?;
        }
        self.bases.end_removal(false);
        if self.bases.is_removal_due() {
            self.confirm_head()?;
            self.bases.start_removal(&self.head)?;
        }
        Ok(())
    }

    /// Waits for `time`, or until a base's pages are all there, since it is of no use before the next round.
    fn wait(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            self.objects
                .pause(POLL.min(time.saturating_sub(started.elapsed())))?;
            self.store.run.check()?;
            if started.elapsed() >= time || self.bases.has_news() {
                return Ok(());
            }
        }
    }

    fn go_on(&mut self) -> Work<()> {
        loop {
            let started = Instant::now();
            self.round()?;
            if let Err(end) = self.wait(
                self.objects
                    .remote
                    .interval
                    .saturating_sub(started.elapsed()),
            ) {
                // The log outlasts its group, and a request is tried once even after a cancellation.
                let _ = self.store.flush();
                if let Err(Halt::Failed(error)) = self.ship(false) {
                    tracing::warn!("the last commits have not been shipped: {error}");
                }
                return Err(end.into());
            }
        }
    }

    fn reach(&mut self, target: u64) -> Work<Moment> {
        loop {
            self.bases.end_removal(true);
            self.round()?;
            if !self.bases.is_busy() && (self.head.is_whole() || self.head.whole.lsn >= target) {
                self.bases.end_removal(true);
                return Ok(self.head.whole.moment());
            }
            let is_uploading = self.bases.is_busy() && self.bases.log_needed(false)?.is_none();
            self.wait(if is_uploading {
                self.objects.remote.interval
            } else {
                POLL
            })?;
            self.store.flush()?;
        }
    }
}
