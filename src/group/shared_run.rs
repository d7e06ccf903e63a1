//! Starting a run that other processes can join.

use shmem_layout::{Milestone, crash_point};

use super::directory::{self, LOCK_NAME};
use super::link::{Member, SlotBytes};
use super::lock_file::{self, Record};
use super::run_id::RunId;
use super::sizing::Sizing;
use super::start::{Opening, initialize, load_control};
use super::store_lock::{StoreLock, remove_orphaned_segments};
use crate::files::{DATA_DIR, control, failed, wal};
use crate::io::Disk;
use crate::run::{SlotHandle, SlotLock, slot_of};
use crate::settings::{Key, Settings, Values};
use crate::sys::{Locks, shm};
use crate::{ErrorKind, Result, Role};

/// Readies a directory for a run, and keeps out those whom the gate does not, for as long as the
/// result lives. The caller holds the gate alone, and has found nobody.
pub(super) fn claim(store_lock: &StoreLock, opening: &Opening) -> Result<Locks> {
    directory::make_ready(&store_lock.disk, opening.create)?;
    store_lock.remove_dead_segments()?;
    remove_orphaned_segments();
    lock_file::claim(&store_lock.dir, &store_lock.present_runs()?)
}

/// Starts a run and returns its supervisor's slot, or `None` if the caller should look again.
/// The caller holds the gate alone, and has found nobody.
pub(super) fn start(
    store_lock: &StoreLock,
    settings: &Settings,
    opening: &Opening,
) -> Result<Option<(Member, SlotHandle)>> {
    let _claim = claim(store_lock, opening)?;
    let (id, supervisor) = (RunId::new(), slot_of(Role::Supervisor));
    let slot_lock = SlotBytes::new(store_lock, id)?;
    if !slot_lock.try_lock(supervisor)? {
        return Ok(None);
    }

    let control = load_control(&store_lock.disk, settings, opening)?;
    let (dir, name) = (&store_lock.dir, store_lock.segment_name(id)?);
    let data_inode = dir
        .inode_of(DATA_DIR)
        .map_err(|cause| failed(&store_lock.disk, "examine", DATA_DIR, cause))?;
    for name in [".", LOCK_NAME, control::NAME, DATA_DIR, wal::DIR] {
        dir.share(name);
    }
    let sizing = Sizing::shared(settings)?.for_store_in(dir);
    let shared = shm::create(&name, sizing.plan, settings.is_on(Key::HugePages), dir)?;
    crash_point!("start.segment_created");
    initialize(&shared.segment, &sizing, settings, opening, &control);
    let state = &shared.segment.head().run;
    state.set_restarts(Record::read(dir).restarts);
    state.data_inode.set(data_inode);

    let recovered = Member::enter(store_lock, shared, id).and_then(|member| {
        assert!(
            member.run.segment.try_take_slot(supervisor),
            "a fresh segment's slots are vacant"
        );
        let me = SlotHandle::holding(&member.run, supervisor, Box::new(slot_lock));
        control
            .recover(&me, &opening.recovery)
            .map(|()| (member, me))
    });
    let (member, me) = match recovered.inspect_err(|_| shm::unlink(&name)) {
        Err(error) if error.kind() == ErrorKind::DiskFull && store_lock.disk.release_reserve() => {
            return Ok(None);
        }
        recovered => recovered?,
    };
    me.files().hold_reserve();
    crash_point!("start.recovered");
    me.head().run.reach(Milestone::Ready);
    Ok(Some((member, me)))
}
