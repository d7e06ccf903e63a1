//! Taking the catalog for a checkpoint, and making the files that it describes durable.

use std::collections::{HashMap, HashSet};

use shmem_layout::{ForkState, Phase, crash_point};

use super::Pace;

use crate::files::control::{Control, RelationInfo};
use crate::files::{FILE_PAGES, FileId, ForkId};
use crate::run::SlotHandle;
use crate::{Context, Result};

/// A live fork, as the checkpoint found it.
struct Taken<'s> {
    state: &'s ForkState,
    pages: u64,
    /// Bit `number % 64` is set if that file must be synced.
    owed: u64,
    /// It has been truncated since the last checkpoint, whose lengths no longer hold.
    was_truncated: bool,
}

impl Taken<'_> {
    /// Space past the size may be given back without a record, so it is not vouched for.
    fn within_size(&self, file: FileId, pages: u64) -> u32 {
        pages
            .min(self.pages.saturating_sub(file.first_block()))
            .min(FILE_PAGES) as u32
    }
}

/// Syncs what has changed and removes orphans. Returns a control file with the catalog filled in.
pub(super) fn sync_files(
    me: &SlotHandle,
    previous: &Control,
    pace: &Pace,
    is_closing: bool,
) -> Result<Control> {
    let (head, files) = (me.head(), me.files());

    let mut control = Control::default();

    let issued = head.catalog.next_id();
    let (mut forks, mut in_use) = (HashMap::new(), HashSet::new());
    for (_, entry) in me.segment.relations().used() {
        let (key, phase) = entry.status();
        match phase {
            Phase::Free => continue,
            // No view outlasts the run.
            Phase::Retired | Phase::Scratch if is_closing => continue,
            _ => in_use.insert(key.id()),
        };
        let is_recorded = matches!(phase, Phase::Live | Phase::Shadow);
        let Some(relation) = RelationInfo::of(entry, key).filter(|_| is_recorded) else {
            continue;
        };
        if relation.is_unlogged && !is_closing {
            control.relations.push(relation.after_a_crash());
            continue;
        }
        for (index, state) in entry
            .forks
            .iter()
            .enumerate()
            .filter(|(_, state)| state.file_count() != 0)
        {
            let was_truncated = state.truncated_lsn() > previous.redo;
            let taken = Taken {
                state,
                pages: relation.pages[index],
                owed: state.begin_sync(),
                was_truncated,
            };
            forks.insert(ForkId::new(relation.id, index), taken);
        }
        control.relations.push(relation);
    }
    control.next_id = head.catalog.next_id();

    for (&file, &pages) in &previous.synced {
        if let Some(fork) = forks.get(&file.fork).filter(|fork| !fork.was_truncated) {
            control
                .synced
                .insert(file, fork.within_size(file, pages.into()));
        }
    }
    let mut owed = Vec::new();
    for file in files.list()? {
        let relation = file.fork.relation();
        match forks.get(&file.fork) {
            Some(fork)
                if fork.owed >> (file.number % 64) & 1 != 0
                    || !control.synced.contains_key(&file) =>
            {
                owed.push((file, fork))
            }
            None if relation < issued && !in_use.contains(&relation) => {
                let _writing = me.writing()?;
                files.remove(file)?;
            }
            _ => {}
        }
    }

    if head.checkpoints.begin_syncs() {
        // The descriptor from the run's start shows the errors that no sync of a file would.
        files.synced(".", files.disk.sync_everything())?;
    }
    let synced = owed
        .iter()
        .enumerate()
        .try_for_each(|(done, &(file, fork))| {
            if done > 0 {
                pace.pause_in_syncing(me, done, owed.len());
            }
            let pages = fork.within_size(file, files.sync(file, me.counters(Context::Normal))?);
            crash_point!("checkpoint.file_synced");
            // A file that has been cut behind our back stays known as cut.
            control
                .synced
                .entry(file)
                .and_modify(|known| *known = pages.max(*known))
                .or_insert(pages);
            Ok(())
        });
    let synced = synced.and_then(|()| files.sync_names());
    head.checkpoints.end_syncs();
    synced?;
    forks.values().for_each(|fork| fork.state.end_sync());
    Ok(control)
}
