//! Files that are damaged while the group is down.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use millpond::{Error, ErrorKind, Outcome, PAGE_SIZE, Role};
use nix::sys::signal::Signal;

use crate::common::pond::*;
use crate::common::{Client, Scratch, can_run, kill_group, scale, signal, wait_until};

/// Nothing reaches the data files, or the WAL, unless the test says so.
const QUIET: &str = "wal_segment_size=64K background_writes=off wal_flush_delay=10s";
const WAL_FILE_BYTES: u64 = 64 << 10;
const WAL_HEADER_BYTES: u64 = 4096;

fn wal_file(dir: &Path, lsn: u64) -> PathBuf {
    dir.join(format!("wal/{:016x}", lsn / WAL_FILE_BYTES))
}

fn flip(path: &Path, offset: u64, bits: u8) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ bits], offset).unwrap();
}

fn flip_wal(dir: &Path, lsns: Range<u64>, bits: u8) {
    for lsn in lsns {
        flip(
            &wal_file(dir, lsn),
            WAL_HEADER_BYTES + lsn % WAL_FILE_BYTES,
            bits,
        );
    }
}

/// Every file that recovery reads or writes.
fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = ["data", "wal"]
        .into_iter()
        .flat_map(|it| files_in(dir.join(it)));
    let files = files.chain([dir.join("control")]);
    files
        .map(|file| (file.clone(), fs::read(file).unwrap()))
        .collect()
}

/// `MILLPOND_CUT_STEP=1` cuts at every byte, as the simulated disk's test always does.
#[test]
fn a_torn_last_write_is_dropped_and_what_lay_behind_it_never_comes_back() {
    let step = scale("MILLPOND_CUT_STEP", 7) as usize;
    let pond = Pond::new(&format!("{QUIET} lazy_roles=off"));
    numbered(&pond, "r", 2);
    let mut pond = pond.restart();
    let commit = |pond: &Pond, block, number| {
        let block = pond.relation("r").unwrap().block(block);
        put(&pond.backend().unwrap(), block, number).unwrap().get()
    };
    for kept in (0..).step_by(step) {
        // If its first round came late, it would vouch for the write that is to be torn.
        let walwriter = pid_of(pond.dir(), Role::Walwriter);
        signal(walwriter, Signal::SIGSTOP);
        commit(&pond, 1, 10);
        let start = commit(&pond, 0, 10);
        pond.flush().unwrap();
        let end = commit(&pond, 0, 20);
        commit(&pond, 1, 30);
        pond.flush().unwrap();
        // The last bytes may be padding.
        if start + kept + 8 > end {
            signal(walwriter, Signal::SIGCONT);
            break;
        }

        pond = pond.reopen_after(|dir| {
            kill_group(dir);
            flip_wal(dir, start + kept..end, 0xFF);
        });
        assert_eq!(numbers_of(&pond, "r"), [10, 10], "{kept} bytes kept");
        commit(&pond, 0, 40);
        pond.flush().unwrap();
        pond = pond.crash();
        assert_eq!(numbers_of(&pond, "r"), [40, 10], "{kept} bytes kept");
    }
}

/// A crashed store in which page N of `r` was filled with N + 1 and flushed, in turn. Also gives
/// an LSN halfway through that.
fn crashed_with_a_long_wal() -> (Scratch, u64) {
    let scratch = Scratch::new();
    let mut lsns = Vec::new();
    {
        let store = small(QUIET).open(scratch.store()).unwrap();
        let (backend, relation) = (store.backend().unwrap(), store.relation("r").unwrap());
        for block in 0..60 {
            let change = backend.change().unwrap();
            let mut page = change.new_page(relation.block(block)).unwrap();
            page.write(0, &(u64::from(block) + 1).to_le_bytes().repeat(1000))
                .unwrap();
            let lsn = change.commit().unwrap();
            backend.flush(lsn).unwrap();
            lsns.push(lsn.get());
        }
    }
    kill_group(scratch.store());
    (scratch, lsns[30] - 100)
}

#[test]
fn damage_in_the_middle_of_the_wal_is_refused_until_it_is_discarded_by_request() {
    let blows: [fn(&Path, u64); 3] = [
        |dir, lsn| flip_wal(dir, lsn..lsn + 1, 1),
        |dir, lsn| fs::remove_file(wal_file(dir, lsn)).unwrap(),
        |dir, lsn| fs::write(wal_file(dir, lsn), "").unwrap(),
    ];
    for blow in blows {
        let (scratch, lsn) = crashed_with_a_long_wal();
        let dir = scratch.store();
        blow(&dir, lsn);
        let before = contents(&dir);
        let error = refused(small(QUIET).open(&dir), ErrorKind::Damaged);
        assert_eq!(error.outcome(), Outcome::Damaged);
        assert!(
            error.path().unwrap().parent().unwrap().ends_with("wal"),
            "{error}"
        );
        assert!(
            lsn.abs_diff(error.lsn().unwrap().get()) < 2 * WAL_FILE_BYTES,
            "{error}"
        );
        assert!(contents(&dir) == before);

        drop(small(QUIET).discard_damaged_wal(true).open(&dir).unwrap());
        let pond = Pond::open(scratch, small(QUIET)).crash();
        let kept = numbers_of(&pond, "r");
        assert!((20..=30).contains(&kept.len()) && kept.iter().copied().eq(1..=kept.len() as u64));
        assert_sound(&pond);
    }
}

#[test]
fn damage_to_the_last_flush_is_refused_once_the_log_has_come_to_rest() {
    let scratch = Scratch::new();
    let store = small("wal_segment_size=64K").open(scratch.store()).unwrap();
    let (backend, relation) = (store.backend().unwrap(), store.relation("r").unwrap());
    let lsn = put_new(&backend, relation.block(0), 7).unwrap();
    backend.flush(lsn).unwrap();
    wait_until("the walwriter vouches", || backend.durable_lsn() > lsn);
    drop((backend, relation, store));
    kill_group(scratch.store());

    flip_wal(&scratch.store(), lsn.get() - 20..lsn.get() - 19, 1);
    refused(small("").open(scratch.store()), ErrorKind::Damaged);
}

#[test]
fn a_read_error_in_the_wal_is_not_taken_for_its_end() {
    if !can_run(&["strace", "-o", "/dev/null", "true"]) {
        return;
    }
    let (scratch, lsn) = crashed_with_a_long_wal();
    let before = contents(&scratch.store());
    let file = wal_file(&scratch.store(), lsn);
    let file = file.to_str().unwrap();
    let opener = Client::launch(scratch.store(), |me| {
        let error = refused(small(QUIET).open(me.dir()), ErrorKind::Io);
        assert_eq!(
            error.path().unwrap().file_name(),
            me.arg::<PathBuf>(0).file_name()
        );
    });
    let inject = "inject=read,pread64,preadv,preadv2:error=EIO";
    let strace = [
        "strace",
        "-fqq",
        "-o",
        "/dev/null",
        "-P",
        file,
        "-e",
        inject,
    ];
    opener.arg(file).under(strace).start().finish();

    assert!(contents(&scratch.store()) == before);
    let pond = Pond::open(scratch, small(QUIET));
    assert!(numbers_of(&pond, "r").into_iter().eq(1..=60));
}

#[test]
fn damaged_pages_are_named_and_listed_and_the_others_stay_readable() {
    let pond = Pond::new("warm_start=off");
    let file = format!("data/{}.0.0", numbered(&pond, "r", 12).id());
    let pond = pond.reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        let mut bytes = fs::read(dir.join(&file)).unwrap();
        let pages = bytes.as_chunks_mut::<PAGE_SIZE>().0;
        pages[1][5000] ^= 1;
        pages.swap(3, 5);
        fs::write(dir.join(&file), &bytes[..10 * PAGE_SIZE + 20]).unwrap();
    });
    let damaged = [1, 3, 5, 10, 11];
    let assert_names_its_place = |error: &Error| {
        assert_eq!(
            (error.outcome(), error.relation()),
            (Outcome::Damaged, Some("r"))
        );
        assert!(error.path().unwrap().ends_with(&file), "{error}");
        assert_mentions(error, &[&file, &error.block().unwrap().to_string()]);
    };

    let (backend, relation) = (pond.backend().unwrap(), pond.relation("r").unwrap());
    for block in relation.blocks(0..12) {
        if damaged.contains(&block.number()) {
            let error = refused(backend.read(block), ErrorKind::Damaged);
            assert_names_its_place(&error);
            assert_eq!(error.block(), Some(block.number()));
            refused(put(&backend, block, 7), ErrorKind::Damaged);
        } else {
            assert_eq!(get(&backend, block), u64::from(block.number()) + 1);
        }
    }
    let streamed = backend.stream(relation.blocks(0..12)).find_map(Result::err);
    assert_eq!(streamed.unwrap().block(), Some(1));
    refused(pond.copy(&relation, "copy"), ErrorKind::Damaged);

    let damage = pond.verify().unwrap().damage;
    damage.iter().for_each(assert_names_its_place);
    let listed: Vec<_> = damage.iter().filter_map(Error::block).collect();
    assert!(listed.starts_with(&damaged[..4]), "{damage:#?}");

    pond.drop_relation(&relation).unwrap();
    assert_sound(&pond);
}

#[test]
fn a_missing_data_file_is_damage_not_zeros() {
    let pond = Pond::new("");
    let file = format!("data/{}.0.0", numbered(&pond, "lost", 3).id());
    numbered(&pond, "kept", 2);
    let pond = pond.reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        fs::remove_file(dir.join(&file)).unwrap();
    });
    let block = pond.relation("lost").unwrap().block(0);
    refused(pond.backend().unwrap().read(block), ErrorKind::Damaged);
    assert_eq!(numbers_of(&pond, "kept"), [1, 2]);
    assert!(!pond.verify().unwrap().damage.is_empty());
}

#[test]
fn an_empty_or_missing_control_file_never_makes_a_new_store() {
    let pond = Pond::new("");
    numbered(&pond, "r", 2);
    let pond = pond.reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        let (before, control) = (contents(dir), dir.join("control"));
        fs::write(&control, "").unwrap();
        let error = refused(small("").open(dir), ErrorKind::Damaged);
        assert_mentions(&error, &["control"]);
        fs::remove_file(&control).unwrap();
        assert_mentions(&small("").open(dir).unwrap_err(), &["control"]);

        fs::write(&control, &before[&control]).unwrap();
        assert!(contents(dir) == before);
    });
    assert_eq!(numbers_of(&pond, "r"), [1, 2]);
}

#[test]
fn a_stray_write_to_a_changed_page_never_reaches_the_disk() {
    let pond = Pond::new(QUIET);
    let block = numbered(&pond, "r", 1).block(0);
    let backend = pond.backend().unwrap();
    let address = backend.read(block).unwrap().as_ptr().addr();
    let memory = File::options().write(true).open("/proc/self/mem").unwrap();
    memory.write_all_at(&[9], address as u64).unwrap();
    drop(backend);

    refused(pond.checkpoint(), ErrorKind::Poisoned);
    assert_eq!(numbers_of(&pond.reopen_after(|_| ()), "r"), [1]);
}
