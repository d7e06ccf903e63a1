//! One store has one pool, whatever is done to its lock file, its segment and its directory.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use millpond::{ErrorKind, Restore, Role, Store};
use nix::fcntl::{FcntlArg, fcntl};

use crate::common::pond::*;
use crate::common::*;

fn replace_with_copy(path: &Path) {
    let copy = path.with_added_extension("copy");
    fs::copy(path, &copy).unwrap();
    fs::rename(copy, path).unwrap();
}

#[test]
fn whatever_happens_to_the_lock_file_a_newcomer_joins_the_same_pool() {
    let fates: [fn(&Path); 3] = [
        |lock| fs::remove_file(lock).unwrap(),
        replace_with_copy,
        |lock| fs::write(lock, "the service has started\n").unwrap(),
    ];
    for (fate, roles_die) in fates
        .into_iter()
        .flat_map(|fate| [(fate, false), (fate, true)])
    {
        let pond = Pond::new("wal_flush_delay=10s");
        let (backend, block) = (pond.backend().unwrap(), numbered(&pond, "r", 1).block(0));
        put(&backend, block, 7).unwrap();
        if roles_die {
            kill_group(pond.dir());
        }
        fate(&pond.dir().join("lock"));
        let mut newcomer = Client::start(pond.dir(), |me| {
            let store = Store::open(me.dir()).unwrap();
            assert_eq!(numbers_of(&store, "r"), [7]);
            put(
                &store.backend().unwrap(),
                store.relation("r").unwrap().block(0),
                8,
            )
            .unwrap();
        });
        newcomer.finish();
        assert_eq!(get(&backend, block), 8);
        drop(backend);
        assert_eq!(numbers_of(&pond.restart(), "r"), [8]);
    }
}

#[test]
fn a_copy_in_the_segments_place_is_not_joined() {
    let pond = Pond::new("");
    replace_with_copy(&segments(pond.dir())[0]);
    refused(Store::open(pond.dir()), ErrorKind::SegmentLost);
    numbered(&pond, "r", 1);
    assert_eq!(numbers_of(&pond.restart(), "r"), [1]);
}

#[test]
fn a_straggler_that_the_lock_file_has_forgotten_keeps_others_out_until_it_sees_the_end() {
    let old = Pond::new("");
    numbered(&old, "r", 1);
    millpond::stop(old.dir()).unwrap();
    fs::remove_file(old.dir().join("lock")).unwrap();
    let error = refused(small("").open(old.dir()), ErrorKind::SegmentLost);
    assert_mentions(&error, &["still have it open"]);

    refused(old.relation("r"), ErrorKind::Stopped);
    assert_eq!(numbers_of(&small("").open(old.dir()).unwrap(), "r"), [1]);
}

#[test]
fn a_waiter_ends_a_run_that_has_lost_its_segment_and_its_roles() {
    let old = Pond::new("wal_flush_delay=10s lazy_roles=off");
    let _idle = Store::open(old.dir()).unwrap();
    let block = numbered(&old, "r", 1).block(0);
    put(&old.backend().unwrap(), block, 7).unwrap();
    // A role that was just being started would be missed by the kill, and bring the others back.
    for &role in Role::ALL.iter().filter(|&&role| role != Role::Backend) {
        pid_of(old.dir(), role);
    }
    kill_group(old.dir());
    fs::remove_file(&segments(old.dir())[0]).unwrap();
    refused(old.checkpoint(), ErrorKind::Stopped);
    assert_eq!(numbers_of(&small("").open(old.dir()).unwrap(), "r"), [7]);
}

#[test]
fn a_run_whose_files_are_gone_ends_and_is_never_joined() {
    let old = Pond::new("");
    numbered(&old, "r", 1);
    kill_group(old.dir());
    mounts::run(
        Command::new("sh")
            .args(["-c", "rm -r ./*"])
            .current_dir(old.dir()),
    );
    let new = small("").open(old.dir()).unwrap();
    assert!(names(&new).is_empty());
    refused(old.relation("r"), ErrorKind::Stopped);
}

/// Locks one byte of the lock file as another program would, unless it is held.
fn lock_byte(dir: &Path, byte: i64) -> Option<File> {
    let file = File::options().write(true).open(dir.join("lock")).unwrap();
    let request = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&request))
        .ok()
        .map(|_| file)
}

#[test]
fn no_run_starts_beside_one_that_only_the_lock_file_shows() {
    for (byte, words) in [(8192, "millpond 0.1"), ((1 << 60) + 5, "another machine")] {
        let pond = Pond::new("");
        // Version 0.1 must get past its gate, to read the control file and refuse it.
        wait_for("its gate is free", || lock_byte(&pond.dir(), 0));
        pond.reopen_after(|dir| {
            millpond::stop(dir).unwrap();
            let _held = lock_byte(dir, byte).unwrap();
            assert_mentions(
                &refused(small("").open(dir), ErrorKind::AlreadyRunning),
                &[words],
            );
        });
    }
}

#[test]
fn what_tools_add_to_a_directory_or_leave_out_does_no_harm() {
    let scratch = Scratch::new();
    let dir = scratch.store();
    fs::create_dir_all(dir.join("@eaDir")).unwrap();
    for name in [".gitkeep", ".DS_Store", "Thumbs.db", "notes.txt"] {
        fs::write(dir.join(name), "").unwrap();
    }
    assert_mentions(
        &refused(small("").open(&dir), ErrorKind::NotAStore),
        &["notes.txt"],
    );
    assert_mentions(
        &refused(Restore::begin(&dir), ErrorKind::AlreadyExists),
        &["notes.txt"],
    );
    fs::remove_file(dir.join("notes.txt")).unwrap();
    drop(Restore::begin(&dir).unwrap());

    let flocked = File::open(&dir).unwrap();
    flocked.lock().unwrap();
    let pond = Pond::open(scratch, small("")).reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        fs::remove_dir(dir.join("data")).unwrap();
        fs::write(dir.join("wal/.DS_Store"), "").unwrap();
    });
    numbered(&pond, "r", 2);
    fs::write(dir.join("data/.DS_Store"), "").unwrap();
    assert_eq!(numbers_of(&pond.crash(), "r"), [1, 2]);
}

#[test]
fn a_reload_follows_a_directory_that_has_moved() {
    let pond = Pond::new("");
    let moved = pond.dir().with_file_name("moved");
    fs::rename(pond.dir(), &moved).unwrap();
    fs::write(moved.join("millpond.toml"), "backend.max_pages = 3").unwrap();
    pond.reload().unwrap();
    assert_eq!(pond.policy(millpond::Writer::Backend).max_pages, 3);
}

#[test]
fn errors_name_the_true_cause() {
    let pond = Pond::new("max_backends=2 pool_wait=1ms");
    let relation = numbered(&pond, "r", 1);
    let builders: Vec<_> = (0..)
        .map_while(|n| pond.build(&format!("{n}")).ok())
        .collect();
    assert_mentions(
        &refused(pond.build("more"), ErrorKind::NoFreeSlot),
        &["Builder"],
    );
    drop(builders);
    millpond::stop(pond.dir()).unwrap();
    refused(relation.pages(), ErrorKind::Stopped);
}

#[test]
fn the_stress_loses_nothing_to_blows_at_the_lock_file_and_the_segment() {
    let scratch = Scratch::new();
    let mut stress = Command::new(env!("CARGO_BIN_EXE_millpond-stress"));
    stress.args("--tamper 40 --kill-every 25ms --clients 3 --data 2M --seed 1 --dir".split(' '));
    let report = mounts::run(stress.arg(scratch.store()));
    assert!(
        report.contains("tampered 40 times") && report.contains("segment"),
        "{report}"
    );
}
