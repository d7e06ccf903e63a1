//! Following the durable log, under a named hold.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::LogRecord;
use crate::files::holds::{self, NAME_BYTES_MAX, Place, PlaceFile};
use crate::run::Run;
use crate::wal::Reader;
use crate::{Error, ErrorKind, Lsn, Result, sys};

/// A way to read the durable log, which keeps the log from some LSN on.
///
/// The hold has a name, and outlives its process and the group until it is
/// [released](LogHold::release). Writers never wait for it: once it is more than twice `max_wal_size`
/// behind them, checkpoints pass it over. [`status`](crate::status) shows how far behind it is.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// use std::ops::ControlFlow;
/// use millpond::LogEvent;
///
/// let mut hold = store.hold_log("indexer")?;
/// let orders = store.relation("orders")?;
/// store.extend(&orders, 3)?;
///
/// let mut sizes = Vec::new();
/// let end = hold.read(hold.position(), |record| {
///     for event in record.events() {
///         if let LogEvent::Extend { pages, .. } = event {
///             sizes.push(pages);
///         }
///     }
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(sizes, [3]);
/// hold.advance(end)?;
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct LogHold {
    run: Arc<Run>,
    file: PlaceFile,
    /// The last read that came to the end of the durable log: where that was, and when.
    caught_up: std::cell::Cell<(u64, u64)>,
}

impl LogHold {
    pub(crate) fn open(run: &Arc<Run>, name: &str) -> Result<Self> {
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) {
            let message = format!(
                "a hold's name must have 1 to {NAME_BYTES_MAX} bytes, and this one has {}",
                name.len()
            );
            return Err(Error::new(ErrorKind::BadName, message));
        }
        let last_run = run.files.control()?.last_run();
        let new = Place {
            name: name.to_owned(),
            lsn: run.head().wal.flushed(),
            first_run: last_run,
            last_run,
            caught_up_ns: sys::unix_ns(),
        };
        let update = |old: Option<Place>| Place {
            last_run,
            ..old.unwrap_or(new)
        };
        Ok(Self {
            file: PlaceFile::open(&*run.files.disk, holds::path_of(name), update)?,
            run: Arc::clone(run),
            caught_up: Default::default(),
        })
    }

    /// Where the log is kept from. A new hold starts at the end of the durable log.
    pub fn position(&self) -> Lsn {
        Lsn(self.file.place.lsn)
    }

    /// Shows `visit` each durable record after `from`, until it breaks. Returns the LSN to go on from.
    /// It never waits for more, and still works once the group has stopped.
    ///
    /// # Errors
    /// [`SnapshotTooOld`](ErrorKind::SnapshotTooOld) if the log from there on is no longer whole, or
    /// `from` is not where a record starts. [`InvalidInput`](ErrorKind::InvalidInput) past the end.
    pub fn read(
        &self,
        from: Lsn,
        mut visit: impl FnMut(LogRecord<'_>) -> ControlFlow<()>,
    ) -> Result<Lsn> {
        let (now, end) = (sys::unix_ns(), self.durable_end(from)?);
        let control = self.run.files.control()?;
        let mut reader = Reader::new(&self.run.files, &control, from.0..end);
        while let entries = reader.next_batch()?
            && !entries.is_empty()
        {
            if let Some(last) = entries.iter().find(|it| visit(LogRecord(it)).is_break()) {
                return Ok(Lsn(last.lsn));
            }
        }
        // A record's checksum covers its position, so a file that has been recycled yields none.
        if reader.position < end {
            let message = format!(
                "the WAL at LSN {} is no longer there: the hold {:?} fell more than twice max_wal_size \
                 behind; start again from a view, and advance the hold to it",
                reader.position, self.file.place.name
            );
            return Err(Error::new(ErrorKind::SnapshotTooOld, message).with_lsn(from));
        }
        self.caught_up.set((end, now));
        Ok(Lsn(end))
    }

    /// The end of the durable log, unless `lsn` is past it.
    fn durable_end(&self, lsn: Lsn) -> Result<u64> {
        if self.run.generation.is_forked() {
            return Err(self.run.refusal());
        }
        let end = self.run.head().wal.flushed();
        if lsn.0 > end {
            let message = format!("LSN {lsn} is past the end of the durable log; flush it first");
            return Err(Error::new(ErrorKind::InvalidInput, message).with_lsn(lsn));
        }
        Ok(end)
    }

    /// Keeps the log from `lsn` on, and no longer what lies before. After a power cut the hold may
    /// be at an earlier position.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) past the end of the durable log.
    pub fn advance(&mut self, lsn: Lsn) -> Result<()> {
        self.durable_end(lsn)?;
        let (control, place) = (self.run.files.control()?, &mut self.file.place);
        let (end, time) = self.caught_up.get();
        if control.next_record_from(lsn.0) >= end {
            place.caught_up_ns = place.caught_up_ns.max(time);
        }
        place.lsn = lsn.0;
        // Runs that logged nothing all start at one LSN, and the holder may know of any of them.
        let runs = control.runs_from(lsn.0.saturating_sub(1));
        place.first_run = runs.first().map_or(0, |run| run.number);
        self.file.save(&*self.run.files.disk)
    }

    /// Ends the hold for good.
    ///
    /// # Errors
    /// If its file cannot be removed.
    pub fn release(self) -> Result<()> {
        let (files, path) = (&self.run.files, &self.file.path);
        (files.disk.remove(path)).map_err(|cause| files.failed("remove", path, cause))
    }
}
