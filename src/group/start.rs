//! What every run does at its start, shared or private: it loads the control file, and recovers.

use std::path::PathBuf;

use shmem_layout::Segment;

use super::directory::{self, Contents, examine, no_store_yet};
use super::sizing::Sizing;
use crate::Result;
use crate::files::control;
use crate::io::Disk;
use crate::migration::AnyControl;
use crate::recovery::RecoveryOptions;
use crate::settings::{Key, Overrides, Settings, Values};
use crate::sys::{monotonic_ns, random};

/// What somebody asks for in opening a store.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    pub create: bool,
    pub start: bool,
    pub overrides: Overrides,
    pub recovery: RecoveryOptions,
    /// What plays the roles, if not this program.
    pub program: Option<PathBuf>,
}

/// The control file of the store on `disk`, which is created if that is allowed.
pub(super) fn load_control(
    disk: &dyn Disk,
    settings: &Settings,
    opening: &Opening,
) -> Result<AnyControl> {
    let is_restoring = opening.recovery.restored.is_some();
    match if is_restoring {
        Contents::Store
    } else {
        examine(disk)?
    } {
        Contents::Store => {}
        Contents::Nothing if opening.create => {
            directory::create(disk, settings.get(Key::WalSegmentSize))?
        }
        Contents::Nothing => return Err(no_store_yet(disk.root())),
    }
    let (bytes, path) = control::read_bytes(disk)?;
    AnyControl::decode(&bytes, &path)
}

/// Fills in what a fresh segment needs before recovery.
pub(super) fn initialize(
    segment: &Segment,
    sizing: &Sizing,
    asked: &Settings,
    opening: &Opening,
    AnyControl { control, .. }: &AnyControl,
) {
    let head = segment.head();
    let mut fitted = sizing.fit(asked);
    fitted.put(Key::WalSegmentSize, control.wal_file_bytes);
    fitted.install(asked, &opening.overrides, head);
    sizing.begin(segment);
    head.run.begin(random(), monotonic_ns());
}
