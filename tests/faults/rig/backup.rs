//! Snapshots of the rig's store, and restores of them beside it.

use std::fs;
use std::path::PathBuf;

use millpond::__private::lab::Solo;
use millpond::{ErrorKind, Fork, PAGE_SIZE, Restore, Result, Store};

use super::churn;
use crate::common::bank::Bank;
use crate::common::pond::small;

fn restored_dir(store: &Store) -> PathBuf {
    store.path().with_file_name("restored")
}

/// Reads a whole snapshot, into `restore` if there is one.
pub fn take(store: &Store, restore: Option<Restore>) -> Result<()> {
    let mut snapshot = store.snapshot()?;
    while let Some(relations) = snapshot.next_relations()? {
        for relation in relations {
            for fork in Fork::ALL {
                let mut pages = vec![0; relation.pages[fork.index()] as usize * PAGE_SIZE];
                snapshot.read(relation.id, fork, 0, &mut pages)?;
                if let Some(restore) = restore.as_ref().filter(|_| !pages.is_empty()) {
                    restore.write_pages(relation.id, fork, 0, &pages)?;
                }
            }
        }
    }
    let manifest = snapshot.manifest().to_vec();
    let log = snapshot.finish()?;
    let Some(restore) = restore else {
        return Ok(());
    };
    let mut bytes = vec![0; log.len() as usize];
    log.read_at(0, &mut bytes)?;
    restore.write_log(0, &bytes)?;
    restore.finish(&manifest, log.len(), None)
}

pub fn restore(store: &Store) -> Result<()> {
    take(store, Some(Restore::begin(restored_dir(store))?))
}

/// Whatever a restore has left must be whole, or else not open. Removes it.
pub fn audit(store: &Store) -> Result<()> {
    let dir = restored_dir(store);
    match Solo::open(&dir, &small("").create(false)) {
        Ok(restored) => {
            let accounts = restored.store().existing_relation("accounts")?;
            assert_ne!(accounts.pages()?, 0);
            Bank::open(restored.store())?.audit(restored.store())?;
            churn::position(&restored.store().backend()?);
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::NotAStore, "{error}"),
    }
    let _ = fs::remove_dir_all(dir);
    Ok(())
}
