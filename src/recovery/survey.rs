//! The first pass of recovery: it finds the end of the log and the final catalog, and changes
//! nothing. It excuses only what a crash can leave.

use super::catalog_replay::CatalogReplay;
use super::options::RecoveryOptions;
use crate::files::control::{self, Control};
use crate::files::witness::Witness;
use crate::files::{Files, Part};
use crate::run::SlotHandle;
use crate::wal::{self, Reader};
use crate::{Error, ErrorKind, Lsn, Result};

/// How far past the last file the log resumes when some of it was given up, so that it is ahead
/// of every page that the lost part had changed.
const LEAP_PAST_DISCARDED: u64 = 1 << 38;

/// What the first pass learns.
pub(super) struct Survey {
    pub replayed: CatalogReplay,
    /// The end of the last record to replay.
    pub end: u64,
    /// The log is known to be on disk up to here.
    pub durable: u64,
    pub resume_at: u64,
    /// The files may hold pages from beyond the end of the log.
    pub files_run_ahead: bool,
}

impl Survey {
    /// `has_all_wal_files` is whether the log's writer made each file before any record led into it.
    pub fn take(
        me: &SlotHandle,
        control: &Control,
        options: &RecoveryOptions,
        has_all_wal_files: bool,
    ) -> Result<Self> {
        let files = me.files();
        let witness = files.read_witness();
        check_control_is_latest(files, control, witness)?;

        let mut replayed = CatalogReplay::of(control);
        let mut reader = Reader::new(files, control, control.redo..u64::MAX);
        let last_file = files.list_wal()?.last().map_or(0, |number| number + 1);
        let known_end = control
            .wal_end
            .max(witness.map_or(0, |witness| witness.durable));
        let wal_end = known_end.max(last_file * control.wal_file_bytes);
        let mut read = || {
            if control.clean {
                return Ok(());
            }
            let first = control.redo / control.wal_file_bytes;
            files
                .open_wal(first)?
                .map(|file| files.examine_wal(first, &*file))
                .transpose()?;
            while replayed.note_all(&reader.next_batch()?) {
                // This pass counts as the first half of the work, against a guess at the log's length.
                let done = (reader.position - control.redo) / 2;
                me.head()
                    .run
                    .recovery
                    .set(done, wal_end.saturating_sub(control.redo));
            }
            reader.check_end()?;
            match options.restored {
                Some(restored) => reader.check_cut_at(restored.log_end)?,
                None => reader.check_last_files(has_all_wal_files)?,
            }
            if reader.position < known_end {
                let fault = format!("was durable up to LSN {}, but ends", Lsn(known_end));
                return Err(wal::damage(files, reader.position, &fault));
            }
            Ok(())
        };
        let may_discard = |error: &Error| {
            options.discard_damaged_wal
                && matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Io)
        };
        let discarded = match read() {
            Err(error) if may_discard(&error) => true,
            other => other.map(|()| false)?,
        };

        let end = reader.position;
        let resume_at = if discarded {
            tracing::warn!("recovery: discarding the WAL from LSN {} on", Lsn(end));
            wal_end.max(end) + LEAP_PAST_DISCARDED
        } else {
            end.max(options.restored.map_or(0, |restored| restored.lsn_max))
        };
        replayed.keep_only(options.only.as_deref());
        if options.restored.is_some() {
            // The copy of a follower is a store of its own.
            (replayed.relations).retain(|_, relation| relation.name != control::FOLLOWER_RELATION);
        }
        let files_run_ahead = discarded || options.restored.is_some();
        Ok(Self {
            replayed,
            end,
            durable: reader.durable,
            resume_at,
            files_run_ahead,
        })
    }
}

/// Refuses a control file that has been put back, or is another store's. Recovery would take the
/// files of newer relations for litter.
fn check_control_is_latest(
    files: &Files,
    control: &Control,
    witness: Option<Witness>,
) -> Result<()> {
    let is_later = |witness: Witness| {
        witness.run > control.last_run() || (control.clean && witness.durable > control.redo)
    };
    let fault = match witness {
        Some(witness) if is_later(witness) => "is older than the rest of the store".to_owned(),
        Some(witness) if witness.store_id != control.store_id => {
            "belongs to another store".to_owned()
        }
        _ if !control.clean => return Ok(()),
        // A stop leaves no file of a relation that its checkpoint does not know of.
        _ => match files
            .list()?
            .into_iter()
            .find(|file| file.fork.relation() >= control.next_id)
        {
            Some(file) => format!("is older than {}", file.path(Part::Pages)),
            None => return Ok(()),
        },
    };
    let path = files.disk.root().join(control::NAME);
    let message = format!(
        "{} {fault}; put the right one back, or copy a whole backup into an empty directory",
        path.display()
    );
    Err(Error::new(ErrorKind::Damaged, message).with_path(path))
}
