//! Starting a run from the files alone. It can be killed and run again: nothing that it needs is
//! given up before its closing checkpoint.
//!
//! The log is read twice. The first pass finds its end and the final catalog, and changes
//! nothing. The second redoes the pages that are still wanted.

mod catalog_replay;
mod options;
mod redo;
mod survey;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use shmem_layout::{FORKS, RelationKey, Tag, crash_point};

pub(crate) use self::catalog_replay::CatalogReplay;
pub(crate) use self::options::{RecoveryOptions, Restored};
use self::survey::Survey;
use self::worker::Rules;
pub(crate) use self::worker::{Apply, Expected};
use crate::checkpoint::{Pace, checkpoint};
use crate::files::FINGERPRINTS_DIR;
use crate::files::control::{Control, FOLLOWER_RELATION, RunRecord};
use crate::files::wal::BLOCK;
use crate::run::SlotHandle;
use crate::wal::{self, record};
use crate::writeback::Writeback;
use crate::{Error, ErrorKind, Result, catalog, sys};

/// Brings a fresh segment up to date with the files. Nobody else is running.
pub(crate) fn recover(me: &SlotHandle, control: Control, options: &RecoveryOptions) -> Result<()> {
    let recovery = Recovery::begin(me, control, options, true)?;
    recovery.redo(|body, payload| record::apply_edits(body, payload).map(Expected::Sum))?;
    match recovery.checkpoint() {
        Err(error) if error.kind() == ErrorKind::DiskFull && !recovery.survey.files_run_ahead => {
            tracing::warn!("recovery: starting without a checkpoint: {error}");
            recovery.go_on_with_the_old_log()
        }
        outcome => outcome,
    }
}

/// Fills a fresh segment from a store that was stopped cleanly, and writes nothing.
pub(crate) fn adopt(me: &SlotHandle, control: Control) -> Result<()> {
    if !control.clean {
        return Err(needs_writing(
            me,
            "was not stopped cleanly, and must be recovered",
        ));
    }
    let control = enter_control(me, control);
    let survey = Survey::take(me, &control, &RecoveryOptions::default(), true)?;
    install_catalog(me, &control, &survey.replayed)?;
    me.head().wal.start_at(control.redo);
    Ok(())
}

/// The refusal to open read-only a store that `is` in some state.
pub(crate) fn needs_writing(me: &SlotHandle, is: &str) -> Error {
    let path = me.files().disk.root();
    let message = format!(
        "{0} {is} before it can be read read-only; run `millpond checkpoint {0}` and `millpond \
         stop {0}` where it can be written, or copy it to such a place and open the copy",
        path.display()
    );
    Error::new(ErrorKind::NeedsRecovery, message).with_path(path)
}

/// Tells the segment what the control file says of the log.
fn enter_control(me: &SlotHandle, control: Control) -> Arc<Control> {
    let (head, control) = (me.head(), Arc::new(control));
    me.files().remember_control(Arc::clone(&control));
    head.run.set_wal_file_bytes(control.wal_file_bytes);
    head.checkpoints.set_durable_redo(control.redo);
    control
}

/// The steps of recovery, in order.
pub(crate) struct Recovery<'a> {
    me: &'a SlotHandle,
    control: Arc<Control>,
    survey: Survey,
    /// The live relations, by id.
    keys: HashMap<u64, RelationKey>,
    gives_up_unreadable: bool,
    started: Instant,
}

impl<'a> Recovery<'a> {
    /// Surveys the log, fills in the catalog, and does the truncations. If the files are refused,
    /// they are as they were. See [`Survey::take`] for `has_all_wal_files`.
    pub fn begin(
        me: &'a SlotHandle,
        mut control: Control,
        options: &RecoveryOptions,
        has_all_wal_files: bool,
    ) -> Result<Self> {
        let (head, files, started) = (me.head(), me.files(), Instant::now());
        if options.restored.is_some() {
            (control.clean, control.wal_end) = (false, control.redo);
            // A copy keeps its holes, so the lengths of the original's files say nothing about it.
            control.synced.clear();
        }
        let control = enter_control(me, control);
        let survey = Survey::take(me, &control, options, has_all_wal_files)?;
        crash_point!("recovery.surveyed");
        let keys = install_catalog(me, &control, &survey.replayed)?;
        head.wal.start_at(survey.resume_at.next_multiple_of(BLOCK));

        let _writing = me.writing()?;
        (files.disk.create_dir(FINGERPRINTS_DIR))
            .map_err(|cause| files.failed("create", FINGERPRINTS_DIR, cause))?;
        // Redo and a migration write fingerprints. Otherwise the control file's sync comes in time.
        if !control.clean || control.store_id == 0 {
            files.sync_dir(".")?;
        }
        files.remove_unfinished_wal()?;
        if survey.end > control.redo {
            wal::rewrite(files, survey.durable..survey.end)?;
        }
        crash_point!("recovery.wal_rewritten");
        let recovery = Self {
            me,
            control,
            survey,
            keys,
            gives_up_unreadable: options.discard_damaged_wal,
            started,
        };
        recovery.shorten_files()?;
        Ok(recovery)
    }

    /// Does all truncations at once. Whatever was written past one afterwards is in the log whole.
    fn shorten_files(&self) -> Result<()> {
        let (me, replayed) = (self.me, &self.survey.replayed);
        for relation in replayed.relations.values() {
            let Some(&key) = self.keys.get(&relation.id) else {
                continue;
            };
            for fork in (0..FORKS).filter_map(|index| me.files().fork_of(Tag::new(key, index, 0))) {
                if let Some(truncation) = replayed.deepest_truncation(fork.id) {
                    me.segment
                        .relations()
                        .fork(fork.tag)
                        .note_truncation(truncation.lsn);
                    me.files().shorten(fork, truncation.pages)?;
                    crash_point!("recovery.shortened");
                }
                if relation.is_unlogged && !self.control.clean {
                    // The lengths in the control file no longer hold either.
                    let state = me.segment.relations().fork(fork.tag);
                    state.note_truncation(self.control.redo + 1);
                    me.files().shorten(fork, 0)?;
                }
                if self.survey.files_run_ahead {
                    me.files().shorten(fork, relation.pages[fork.id.index()])?;
                }
            }
        }
        Ok(())
    }

    /// Redoes the pages, with `apply` to read their edits.
    pub fn redo(&self, apply: Apply) -> Result<()> {
        let (survey, counters) = (&self.survey, &self.me.head().counters);
        if survey.replayed.has_page_changes {
            let rules = Rules {
                apply,
                log_end: survey.end,
                gives_up_unreadable: self.gives_up_unreadable,
            };
            redo::replay(self.me, &self.control, survey, &self.keys, rules)?;
        }
        crash_point!("recovery.replayed");
        let (records, bytes, elapsed) = (
            survey.replayed.records,
            survey.end - self.control.redo,
            self.started.elapsed(),
        );
        counters.redo_records.set(records);
        counters.redo_bytes.set(bytes);
        counters.redo_ns.set(elapsed.as_nanos() as u64);
        if records > 0 {
            tracing::info!("recovery: replayed {records} records, {bytes} bytes, in {elapsed:.1?}");
        }
        Ok(())
    }

    /// The old control file, with this run in its history. The run's salt ends the old log for good.
    fn control_of_this_run(&self) -> Control {
        let (head, mut control) = (self.me.head(), Control::clone(&self.control));
        if control.store_id == 0 {
            let random = || u128::from(sys::random());
            control.store_id = random() << 64 | random();
        }
        control.history.push(RunRecord {
            number: control.last_run() + 1,
            start: head.wal.tail(),
            salt: head.run.salt(),
            // A discarded log can end before the last run began.
            previous_end: self
                .survey
                .end
                .max(control.history.last().map_or(0, |run| run.start)),
            time_ns: sys::unix_ns(),
            is_branch: self.survey.files_run_ahead,
        });
        Control {
            clean: false,
            wal_end: head.wal.tail(),
            ..control
        }
    }

    /// Ends recovery with a checkpoint.
    pub fn checkpoint(&self) -> Result<()> {
        let me = self.me;
        me.files().with_reserve(|| wal::enter_first_file(me))?;
        let mut writeback = match self.survey.replayed.has_page_changes {
            true => Writeback::overlapping(me),
            false => Writeback::inline(),
        };
        let spare = checkpoint(
            me,
            &self.control_of_this_run(),
            &mut writeback,
            Pace::FullSpeed,
        )?;
        wal::remove_spare_files(me, &spare)?;
        me.head().run.recovery.set(0, 0);
        Ok(())
    }

    /// Ends recovery with the redone pages still dirty in the pool, for want of room to write them.
    /// Only an open store can drop or truncate, and so make room.
    fn go_on_with_the_old_log(&self) -> Result<()> {
        let (me, control) = (self.me, self.control_of_this_run());
        let _writing = me.writing()?;
        me.files().with_reserve(|| {
            wal::enter_first_file(me).and_then(|()| me.files().replace_control(&control))
        })?;
        me.head().run.recovery.set(0, 0);
        Ok(())
    }
}

/// Fills the relation table, and returns each relation's key by its id.
fn install_catalog(
    me: &SlotHandle,
    control: &Control,
    replayed: &CatalogReplay,
) -> Result<HashMap<u64, RelationKey>> {
    let mut keys = HashMap::new();
    // Only a log that was cut short can leave one name twice, and then the newer one has it.
    let relations = replayed.relations.values();
    for relation in relations.clone().rev().filter(|it| it.shadows.is_none()) {
        if catalog::find(&me.run, &relation.name)?.is_none() {
            keys.insert(relation.id, catalog::install(me, relation, None)?);
        }
    }
    for relation in relations {
        if let Some(&target) = relation.shadows.and_then(|id| keys.get(&id)) {
            keys.insert(relation.id, catalog::install(me, relation, Some(target))?);
        }
    }
    crate::change::hand_over_installs(&me.run);
    // Files that no relation claims keep their ids from being issued, until the closing
    // checkpoint removes them.
    let mut next_id = replayed.next_id;
    for file in me.files().list()?.iter().chain(control.synced.keys()) {
        next_id = next_id.max(file.fork.relation() + 1);
        if let Some(&key) = keys.get(&file.fork.relation()) {
            let fork = me
                .segment
                .relations()
                .fork(Tag::new(key, file.fork.index(), 0));
            fork.note_file(file.number);
        }
    }
    me.head().catalog.issue_below(next_id);
    let is_follower = catalog::find(&me.run, FOLLOWER_RELATION)?.is_some();
    me.head().run.set_follower(is_follower);
    Ok(keys)
}
