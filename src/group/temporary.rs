//! Stores that go when their maker does.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use shmem_layout::Milestone;

use super::open::open;
use super::start::Opening;
use super::store_lock::StoreLock;
use crate::files::if_present;
use crate::run::Run;
use crate::sys::{AccessMode, Directory};
use crate::{Error, Result};

/// Starts a store in a new directory. If we are killed, its supervisor removes it.
pub(crate) fn open_temporary(opening: &Opening) -> Result<Arc<Run>> {
    let parent = std::env::temp_dir();
    let path = nix::unistd::mkdtemp(&parent.join("millpond-XXXXXX")).map_err(|cause| {
        let doing = format!("create a store in {} (TMPDIR)", parent.display());
        Error::io(doing, cause.into()).with_path(parent)
    })?;
    let opening = Opening {
        create: true,
        start: true,
        ..opening.clone()
    };
    let run = open(&path, &opening).inspect_err(|_| _ = std::fs::remove_dir_all(&path))?;
    run.head().run.reach(Milestone::Temporary);
    Ok(run)
}

/// Ends whatever run the store has, without a checkpoint, and removes it.
pub(crate) fn discard(dir: &Directory) -> Result<()> {
    let dir = dir
        .with_access(AccessMode::Private)
        .map_err(|cause| failed(dir.path(), cause))?;
    let store_lock = StoreLock::new(Arc::new(dir))?;
    for id in store_lock.current_runs()? {
        if let Some(shared) = store_lock.attach(id)? {
            store_lock.discard(&shared.segment, id)?;
        }
    }
    remove(&store_lock.dir)
}

/// Removes the directory, unless it has been moved or removed already.
pub(super) fn remove(dir: &Directory) -> Result<()> {
    let identity = |it: std::fs::Metadata| (it.dev(), it.ino());
    let remove = || {
        while if_present(dir.path().symlink_metadata())?.map(identity)
            == Some(identity(dir.metadata()?))
        {
            match if_present(std::fs::remove_dir_all(dir.path())) {
                // A role on its way out has logged a last line.
                Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                removed => return removed.map(drop),
            }
        }
        Ok(())
    };
    remove().map_err(|cause| failed(dir.path(), cause))
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("remove {}", path.display()), cause).with_path(path)
}
