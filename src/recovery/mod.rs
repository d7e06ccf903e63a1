//! Starting a run from the files alone. It can be killed and run again: nothing that it needs is
//! given up before its closing checkpoint.
//!
//! The log is read twice. The first pass finds its end and the final catalog, and changes
//! nothing. The second applies the pages that are still wanted.

mod outline;
mod redo;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use shmem_layout::{FORKS, RelationKey, Tag, crash_point};

pub(crate) use self::outline::Outline;
use crate::checkpoint::{Pace, checkpoint};
use crate::files::ForkId;
use crate::files::control::Control;
use crate::files::wal::BLOCK;
use crate::run::Member;
use crate::wal::{self, Reader};
use crate::writeback::Writeback;
use crate::{ErrorKind, Lsn, Result, catalog};

/// How far past the last file the log resumes when some of it was given up, so that it is ahead
/// of every page that the lost part had changed.
const LEAP_PAST_DISCARDED: u64 = 1 << 38;

/// How far the files are to be taken at their word.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    /// End the log where it is damaged, instead of refusing it.
    pub discard_damaged_wal: bool,
    pub restored: Option<Restored>,
    /// The ids of the relations to keep, if not all.
    pub only: Option<Vec<u64>>,
}

/// What is known of files that are a snapshot's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Restored {
    /// No page has a later LSN.
    pub lsn_max: u64,
    /// The log is intact up to here, which may be inside a record.
    pub log_end: u64,
}

/// Brings a fresh segment up to date with the files. Nobody else is running.
pub(crate) fn recover(member: &Member, control: Control, terms: &Terms) -> Result<()> {
    let (head, files, started) = (member.head(), member.files(), Instant::now());
    let control = Arc::new(control);
    files.remember_control(Arc::clone(&control));
    head.run
        .wal_file_bytes
        .store(control.wal_file_bytes, SeqCst);
    head.checkpoints.durable_redo.store(control.redo, SeqCst);

    let mut survey = survey(member, &control, terms)?;
    survey.outline.keep_only(terms.only.as_deref());
    crash_point!("recovery.surveyed");
    let keys = install_catalog(member, &control, &survey.outline)?;
    head.wal.start_at(survey.resume_at.next_multiple_of(BLOCK));

    let writing = member.writing()?;
    files.remove_unfinished_wal()?;
    if survey.end > control.redo {
        wal::rewrite(files, survey.durable..survey.end)?;
    }
    crash_point!("recovery.wal_rewritten");
    shorten_files(member, &survey, &keys)?;
    drop(writing);
    redo::replay(member, &control, survey.end, &survey.outline, &keys)?;
    crash_point!("recovery.replayed");

    let (records, bytes, elapsed) = (
        survey.outline.records,
        survey.end - control.redo,
        started.elapsed(),
    );
    head.counters.redo_records.set(records);
    head.counters.redo_bytes.set(bytes);
    head.counters.redo_ns.set(elapsed.as_nanos() as u64);
    // Its new salt ends the old log for good.
    checkpoint(member, &mut Writeback::inline(), Pace::FullSpeed)?;
    head.run.recovery.set(0, 0);
    if records > 0 {
        tracing::info!("recovery: replayed {records} records, {bytes} bytes, in {elapsed:.1?}");
    }
    Ok(())
}

/// What the first pass learns.
struct Survey {
    outline: Outline,
    /// The end of the last record to replay.
    end: u64,
    /// The log is known to be on disk up to here.
    durable: u64,
    resume_at: u64,
    /// The files may hold pages from beyond the end of the log.
    files_run_ahead: bool,
}

fn survey(member: &Member, control: &Control, terms: &Terms) -> Result<Survey> {
    let files = member.files();
    let mut outline = Outline::of(control);
    let mut reader = Reader::new(files, control.salt, control.redo..u64::MAX);
    let wal_end = files
        .list_wal()?
        .last()
        .map_or(0, |number| (number + 1) * control.wal_file_bytes)
        .max(control.wal_end);
    let mut read = || {
        if control.clean {
            return Ok(());
        }
        let first = control.redo / control.wal_file_bytes;
        files
            .open_wal(first)?
            .map_or(Ok(()), |file| files.check_wal_version(first, &*file))?;
        while outline.note_all(&reader.next_batch()?) {
            // This pass counts as the first half of the work, against a guess at the log's length.
            member.head().run.recovery.set(
                (reader.position - control.redo) / 2,
                wal_end.saturating_sub(control.redo),
            );
        }
        reader.check_end()?;
        if let Some(restored) = terms.restored {
            reader.check_cut_at(restored.log_end)?;
        }
        match reader.position < control.wal_end {
            true => Err(wal::damage(
                files,
                reader.position,
                "ends before its last checkpoint does,",
            )),
            false => Ok(()),
        }
    };
    let discarded = match read() {
        Err(error)
            if terms.discard_damaged_wal
                && matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Io) =>
        {
            true
        }
        other => other.map(|()| false)?,
    };
    let end = reader.position;
    if discarded {
        tracing::warn!("recovery: discarding the WAL from LSN {} on", Lsn(end));
    }
    let resume_at = if discarded {
        wal_end.max(end) + LEAP_PAST_DISCARDED
    } else {
        end.max(terms.restored.map_or(0, |restored| restored.lsn_max))
    };
    let files_run_ahead = discarded || terms.restored.is_some();
    Ok(Survey {
        outline,
        end,
        durable: reader.durable,
        resume_at,
        files_run_ahead,
    })
}

/// Fills the relation table, and returns each relation's key by its id.
fn install_catalog(
    member: &Member,
    control: &Control,
    outline: &Outline,
) -> Result<HashMap<u64, RelationKey>> {
    let mut keys = HashMap::new();
    // Only a log that was cut short can leave one name twice, and then the newer one has it.
    for relation in outline.relations.values().rev() {
        if catalog::find(&member.segment, &relation.name).is_none() {
            keys.insert(relation.id, catalog::install(member, relation)?);
        }
    }
    // Files that no relation claims keep their ids from being issued, until the closing
    // checkpoint removes them.
    let mut next_id = outline.next_id;
    for file in member.files().list()?.iter().chain(control.synced.keys()) {
        next_id = next_id.max(file.fork.relation() + 1);
        if let Some(&key) = keys.get(&file.fork.relation()) {
            let fork = member
                .segment
                .relations()
                .fork(Tag::new(key, file.fork.index(), 0));
            fork.segments.fetch_max(u64::from(file.segment) + 1, SeqCst);
        }
    }
    member.head().catalog.next_id.store(next_id, SeqCst);
    Ok(keys)
}

/// Does all truncations at once. Whatever was written past one afterwards is in the log whole.
fn shorten_files(member: &Member, survey: &Survey, keys: &HashMap<u64, RelationKey>) -> Result<()> {
    for relation in survey.outline.relations.values() {
        let Some(&key) = keys.get(&relation.id) else {
            continue;
        };
        for index in 0..FORKS {
            let Some(fork) = member.files().fork_of(Tag::new(key, index, 0)) else {
                continue;
            };
            if let Some(cut) = survey.outline.deepest_cut(ForkId::new(relation.id, index)) {
                member
                    .segment
                    .relations()
                    .fork(fork.tag)
                    .cut_lsn
                    .store(cut.lsn, SeqCst);
                member.files().shorten(fork, cut.pages)?;
                crash_point!("recovery.shortened");
            }
            if survey.files_run_ahead {
                member.files().shorten(fork, relation.pages[index])?;
            }
        }
    }
    Ok(())
}
