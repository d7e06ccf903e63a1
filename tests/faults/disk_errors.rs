//! A disk that fills up, and syncs that fail.

use std::path::Path;

use millpond::{ErrorKind, Outcome, Store};

use crate::common::mounts::{ballast, with_private_mounts};
use crate::common::pond::*;
use crate::common::{Client, Launch, Scratch, can_run, kill_group, wait_until};
use crate::rig::{End, Job, Rig};

/// How many jobs failed. They may fail only for want of space.
#[track_caller]
fn count_disk_full(ends: &[End]) -> usize {
    assert!(!ends.contains(&End::Killed));
    let errors = ends.iter().filter_map(|end| match end {
        End::Failed(error) => Some(error),
        _ => None,
    });
    let errors = errors.inspect(|error| assert!(error.starts_with("DiskFull"), "{error}"));
    errors.count()
}

#[test]
fn a_full_disk_gives_typed_errors_and_with_space_freed_it_holds() {
    with_private_mounts(|me| {
        // Spare room of half a page makes a short write.
        for spare in [0, 4096, 100 << 10, 300 << 10] {
            let disk = me.small_disk("48M");
            let mut rig = Rig::at(disk.store(), disk, "extend_method=sparse pool_wait=100ms");
            rig.work(&[Job::Open]);
            std::fs::remove_file(rig.dir().join("reserve")).unwrap();
            let full = ballast(me.dir(), spare);
            let jobs = [
                Job::Transfer,
                Job::Vacuum,
                Job::Churn,
                Job::Append,
                Job::Checkpoint,
            ];
            assert!(count_disk_full(&rig.attempt(&jobs)) > 0, "{spare} spare");
            assert_eq!(count_disk_full(&rig.attempt(&[Job::Checkpoint])), 1);

            drop(full);
            rig.assert_holds();
            rig.work(&jobs);
            rig.assert_unharmed();
        }
    });
}

#[test]
fn a_full_disk_under_the_wal_fails_the_commit_and_loses_none_before_it() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("32M"), small("wal_segment_size=256K"));
        let block = numbered(&pond, "r", 1).block(0);
        pond.checkpoint().unwrap();
        let backend = pond.backend().unwrap();
        let commit = |number: u64| {
            let change = backend.change()?;
            change
                .page(block)?
                .write(0, &number.to_le_bytes().repeat(1000))?;
            backend.flush(change.commit()?)
        };
        let full = ballast(me.dir(), 0);
        let failed = (1..10_000).find(|&number| commit(number).is_err()).unwrap();
        refused(commit(failed), ErrorKind::DiskFull);

        drop(full);
        assert!(get(&backend, block) >= failed - 1);
        commit(failed + 1).unwrap();
        drop(backend);
        assert_eq!(numbers_of(&pond.crash(), "r"), [failed + 1]);
    });
}

#[test]
fn a_full_disk_under_the_control_file_keeps_the_old_one() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("32M"), small(""));
        let block = numbered(&pond, "r", 1).block(0);
        pond.checkpoint().unwrap();
        put(&pond.backend().unwrap(), block, 7).unwrap();
        pond.flush().unwrap();
        let full = ballast(me.dir(), 0);
        assert_mentions(
            &refused(pond.checkpoint(), ErrorKind::DiskFull),
            &["control"],
        );
        let pond = pond.reopen_after(|dir| {
            kill_group(dir);
            drop(full);
        });
        assert_eq!(numbers_of(&pond, "r"), [7]);
    });
}

#[test]
fn recovery_on_a_full_disk_fails_and_succeeds_once_there_is_room() {
    with_private_mounts(|me| {
        let disk = me.small_disk("48M");
        let mut rig = Rig::at(
            disk.store(),
            disk,
            "extend_method=sparse background_writes=off",
        );
        rig.work(&[Job::Transfer, Job::Churn, Job::Append]);
        rig.crash();
        std::fs::remove_file(rig.dir().join("reserve")).unwrap();
        for spare in [0, 4096, 64 << 10] {
            let _full = ballast(me.dir(), spare);
            // With room for the control file it opens, if the pool holds what cannot be written.
            let refusals = count_disk_full(&rig.attempt(&[Job::Open]));
            assert!(refusals == 1 || spare > 0);
        }
        rig.assert_holds();
    });
}

#[test]
fn a_store_that_has_filled_its_disk_can_make_room_by_dropping() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("48M"), small("extend_method=sparse"));
        numbered(&pond, "kept", 3);
        for round in 0..3 {
            let (backend, hog) = (pond.backend().unwrap(), pond.relation("hog").unwrap());
            let append = || {
                let change = backend.change()?;
                change.next_page(&hog)?.write(0, &[7; 8000])?;
                change.commit()
            };
            while append().is_ok() {}
            refused(pond.checkpoint(), ErrorKind::DiskFull);
            match round {
                0 => pond.truncate(&hog, 0).unwrap(),
                _ => pond.drop_relation(&hog).unwrap(),
            }
        }
        let pond = pond.crash();
        assert_eq!(pond.relations().unwrap().len(), 1);
        assert_eq!(numbers_of(&pond, "kept"), [1, 2, 3]);
    });
}

#[test]
fn a_long_change_that_fills_the_disk_applies_nothing_and_gives_the_space_back() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("48M"), small(""));
        let relation = numbered(&pond, "r", 3);
        // The first runs out as it writes. The second fits once, but could not be installed.
        for pages in [10_000, 3_500] {
            let attempt = || {
                let long = pond.long_change(&[&relation])?;
                for block in 0..pages {
                    let change = long.change()?;
                    change
                        .overwrite(relation.block(block))?
                        .write(0, &[7; 8000])?;
                    change.commit()?;
                }
                long.commit()
            };
            let error = refused(attempt(), ErrorKind::DiskFull);
            assert_eq!(error.outcome(), Outcome::NotApplied);
            assert_eq!(numbers(&pond, &relation), [1, 2, 3]);
            assert_sound(&pond);
            pond.checkpoint().unwrap();
        }
    });
}

#[test]
fn on_a_full_disk_a_view_fails_and_the_writer_does_not() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("48M"), small(""));
        let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 2000));
        let view = pond.view().unwrap();
        for block in 0..2000 {
            put(&backend, relation.block(block), 7).unwrap();
        }
        refused(view.read(relation.block(0)), ErrorKind::ViewTooOld);
        assert_eq!(numbers(&pond, &relation), [7; 2000]);
        pond.checkpoint().unwrap();
    });
}

#[test]
fn without_its_reserve_a_drop_on_a_full_disk_fails_unbegun_and_so_does_a_clean_stop() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("48M"), small("wal_flush_delay=10s"));
        let relation = numbered(&pond, "r", 1);
        std::fs::remove_file(pond.dir().join("reserve")).unwrap();
        let full = ballast(me.dir(), 0);
        let backend = pond.backend().unwrap();
        let change = backend.change().unwrap();
        let mut page = change.page(relation.block(0)).unwrap();
        page.write(0, &[7; 8000]).unwrap();
        change.commit().unwrap();

        let error = refused(pond.drop_relation(&relation), ErrorKind::DiskFull);
        assert_eq!(error.outcome(), Outcome::NotApplied);
        assert_eq!(relation.pages().unwrap(), 1);
        let error = refused(millpond::stop(pond.dir()), ErrorKind::DiskFull);
        assert_mentions(&error, &["has stopped", "without a checkpoint"]);
        drop(full);
    });
}

#[test]
fn a_stopped_store_opens_on_a_full_disk() {
    with_private_mounts(|me| {
        let pond = Pond::open(me.small_disk("48M"), small(""));
        numbered(&pond, "r", 3);
        let mut full = None;
        let pond = pond.reopen_after(|dir| {
            millpond::stop(dir).unwrap();
            full = Some(ballast(me.dir(), 0));
        });
        assert_eq!(numbers_of(&pond, "r"), [1, 2, 3]);
    });
}

/// Fails the first sync of `file` in each process under the client.
fn failing_first_sync(client: Launch, file: &Path) -> Client {
    let inject = "inject=fsync,fdatasync:error=EIO:when=1";
    let file = file.to_str().unwrap();
    client
        .under([
            "strace",
            "-fqq",
            "-o",
            "/dev/null",
            "-P",
            file,
            "-e",
            inject,
        ])
        .start()
}

#[test]
fn a_failed_wal_sync_has_an_unknown_outcome_and_poisons_the_run() {
    if !can_run(&["strace", "-o", "/dev/null", "true"]) {
        return;
    }
    let pond = Pond::new("wal_flush_delay=10s background_writes=off");
    let (bystander, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 2));
    let unlucky = Client::launch(pond.dir(), |me| {
        let store = Store::open(me.dir()).unwrap();
        let backend = store.backend().unwrap();
        let lsn = put(&backend, store.relation("r").unwrap().block(0), 7).unwrap();
        assert_eq!(backend.flush(lsn).unwrap_err().outcome(), Outcome::Unknown);
        // A second sync would succeed, and prove nothing.
        refused(backend.flush(lsn), ErrorKind::Poisoned);
    });
    let file = format!("wal/{:016x}", bystander.durable_lsn().get() >> 20);
    failing_first_sync(unlucky, &pond.dir().join(file)).finish();
    refused(put(&bystander, relation.block(1), 8), ErrorKind::Poisoned);

    let store = small("").open(pond.dir()).unwrap();
    assert_eq!(store.stats().restarts, 1);
    assert!(matches!(numbers_of(&store, "r")[..], [1 | 7, 2]));
    assert_sound(&store);
}

#[test]
fn a_stop_whose_last_sync_fails_says_so() {
    if !can_run(&["strace", "-o", "/dev/null", "true"]) {
        return;
    }
    let scratch = Scratch::new();
    let id = numbered(&small("").open(scratch.store()).unwrap(), "r", 1).id();
    millpond::stop(scratch.store()).unwrap();
    let unlucky = Client::launch(scratch.store(), |me| {
        let store = small("").open(me.dir()).unwrap();
        let block = store.relation("r").unwrap().block(0);
        put(&store.backend().unwrap(), block, 7).unwrap();
        refused(millpond::stop(me.dir()), ErrorKind::Poisoned);
    });
    let file = scratch.store().join(format!("data/{id}.0.0"));
    failing_first_sync(unlucky, &file).finish();
}

#[test]
fn a_failed_checkpoint_sync_poisons_the_run_and_recovery_writes_the_pages_again() {
    if !can_run(&["strace", "-o", "/dev/null", "true"]) {
        return;
    }
    let scratch = Scratch::new();
    let id = numbered(&small("").open(scratch.store()).unwrap(), "r", 3).id();
    millpond::stop(scratch.store()).unwrap();
    let file = scratch.store().join(format!("data/{id}.0.0"));
    let unlucky = Client::launch(scratch.store(), |me| {
        let store = small("").open(me.dir()).unwrap();
        let backend = store.backend().unwrap();
        let block = store.relation("r").unwrap().block(1);
        backend.flush(put(&backend, block, 7).unwrap()).unwrap();
        refused(store.checkpoint(), ErrorKind::Poisoned);
        refused(store.checkpoint(), ErrorKind::Poisoned);
        refused(put(&backend, block, 8), ErrorKind::Poisoned);
        me.say("poisoned");
    });
    let before = std::fs::read(&file).unwrap();
    let mut unlucky = failing_first_sync(unlucky, &file);
    unlucky.expect("poisoned");
    wait_until("the poisoned group has left", || unlucky.ended().is_some());
    // What the failure meant: the disk never got the page.
    std::fs::write(&file, before).unwrap();

    let pond = Pond::open(scratch, small("")).restart();
    assert_eq!(numbers_of(&pond, "r"), [1, 7, 3]);
    assert_sound(&pond);
}

#[test]
fn a_store_whose_pages_no_longer_fit_the_disk_opens_and_can_drop_them() {
    with_private_mounts(|me| {
        let options = small("pool_size=8M wal_buffer_size=1M background_writes=off");
        let mut pond = Pond::open(me.small_disk("32M"), options);
        let all = || (0..100).map(|number| format!("r{number}"));
        all().for_each(|name| _ = numbered(&pond, &name, 7));
        let _full = ballast(me.dir(), 0);

        for round in 0..8 {
            pond = pond.reopen_after(|dir| _ = refused(millpond::stop(dir), ErrorKind::DiskFull));
            assert_eq!(numbers_of(&pond, "r99"), [1, 2, 3, 4, 5, 6, 7]);
            pond.drop_relation(&pond.relation(&format!("r{round}")).unwrap())
                .unwrap();
            // The log now runs through several runs.
            assert!(pond.verify().unwrap().damage.is_empty());
        }
        for name in all().take(99).skip(8) {
            pond.drop_relation(&pond.existing_relation(&name).unwrap())
                .unwrap();
        }
        let pond = pond.crash();
        assert_eq!(names(&pond), ["r99"]);
        assert_eq!(numbers_of(&pond.restart(), "r99"), [1, 2, 3, 4, 5, 6, 7]);
    });
}
