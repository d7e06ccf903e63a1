//! Reading a store without writing to it.

use std::path::Path;
use std::process::Command;
use std::thread;

use millpond::__private::lab::Solo;
use millpond::{ErrorKind, Options, Role, State, Store};
use shmem_layout::crash::{self, Action, Board, CLIENT};

use crate::common::mounts::{run, with_private_mounts};
use crate::common::pond::*;
use crate::common::program::MILLPOND;
use crate::common::*;
use crate::rig::Rig;

fn read_only(dir: impl AsRef<Path>) -> millpond::Result<Store> {
    Options::new().read_only(true).open(dir)
}

/// The name, size and time of change of everything in `dir`.
fn listing(dir: &Path) -> String {
    run(Command::new("find")
        .arg(dir)
        .args(["-printf", "%p %s %C@\n"]))
}

fn stopped_store(scratch: &Scratch) {
    numbered(&small("").open(scratch.store()).unwrap(), "r", 300);
    millpond::stop(scratch.store()).unwrap();
}

#[track_caller]
fn assert_refuses_changes(store: &Store) {
    let (relation, backend) = (store.relation("r").unwrap(), store.backend().unwrap());
    let results = [
        put(&backend, relation.block(0), 7).map(drop),
        store.relation("new").map(drop),
        store.build("new").map(drop),
        store.copy(&relation, "new").map(drop),
        store.extend(&relation, 999),
        store.truncate(&relation, 0),
        store.drop_relation(&relation),
        store.rename(&relation, "new").map(drop),
        store.long_change(&[&relation]).map(drop),
        store.repair().map(drop),
    ];
    for result in results {
        assert_mentions(&refused(result, ErrorKind::ReadOnly), &["read-only"]);
    }
}

#[test]
fn a_stopped_store_is_read_with_no_process_no_segment_and_no_write() {
    let scratch = Scratch::new();
    stopped_store(&scratch);
    let before = listing(&scratch.store());
    let [store, other] = [(); 2].map(|()| read_only(scratch.store()).unwrap());
    assert!(numbers_of(&store, "r").into_iter().eq(1..=300));
    let (view, last) = (
        store.view().unwrap(),
        store.relation("r").unwrap().block(299),
    );
    assert_eq!(number_in(&view.read(last).unwrap()), 300);
    drop(view);
    assert_refuses_changes(&other);
    assert_sound(&store);
    assert!(group_pids(scratch.store()).is_empty() && segments(scratch.store()).is_empty());
    assert_eq!(
        millpond::status(scratch.store()).unwrap().state,
        State::Stopped
    );
    store.checkpoint().unwrap();
    store.close().unwrap();
    drop(other);
    assert_eq!(listing(&scratch.store()), before);
}

#[test]
fn a_running_store_is_joined_and_its_changes_are_seen() {
    let pond = Pond::new("");
    let block = numbered(&pond, "r", 300).block(0);
    let reader = read_only(pond.dir()).unwrap();
    assert_refuses_changes(&reader);
    put(&pond.backend().unwrap(), block, 9).unwrap();
    assert_eq!(numbers_of(&reader, "r")[..2], [9, 2]);
}

#[test]
fn a_writer_is_never_kept_out_and_the_reader_never_sees_its_pages() {
    let scratch = Scratch::new();
    stopped_store(&scratch);
    let reader = read_only(scratch.store()).unwrap();
    let (old, backend) = (reader.relation("r").unwrap(), reader.backend().unwrap());
    assert_eq!(get(&backend, old.block(0)), 1);

    let writer = small("").open(scratch.store()).unwrap();
    put(
        &writer.backend().unwrap(),
        writer.relation("r").unwrap().block(1),
        7,
    )
    .unwrap();
    writer.checkpoint().unwrap();
    let error = refused(backend.read(old.block(1)), ErrorKind::Stopped);
    assert_mentions(&error, &["again"]);
    wait_until("the page in the reader's pool is refused too", || {
        (backend.read(old.block(0))).is_err_and(|error| error.needs_reopen())
    });
    assert_eq!(numbers_of(&read_only(scratch.store()).unwrap(), "r")[1], 7);
}

#[test]
fn a_reader_that_only_joins_does_not_hang_a_starter() {
    let scratch = Scratch::new();
    stopped_store(&scratch);
    let joining = Options::new().read_only(true).start(false);
    for _ in 0..10 {
        refused(joining.open(scratch.store()), ErrorKind::NotRunning);
        thread::scope(|scope| {
            let starter = scope.spawn(|| small("").open(scratch.store()).unwrap());
            while !starter.is_finished() {
                if let Err(error) = joining.open(scratch.store()) {
                    assert_eq!(error.kind(), ErrorKind::NotRunning, "{error}");
                }
            }
            starter.join().unwrap();
        });
        millpond::stop(scratch.store()).unwrap();
    }
}

#[test]
fn a_reader_does_not_wait_for_a_supervisor_that_died_while_it_stopped() {
    // Its agents keep their handles, and so keep the run present.
    let rig = Rig::warm("");
    let point = rig.board.point("stop.fenced", "mp-supervisor");
    point.arm(1, Action::Kill);
    signal(pid_of(rig.dir(), Role::Supervisor), Signal::SIGTERM);
    wait_until("the supervisor is dead", || {
        point.victim().is_some_and(|pid| !is_alive(pid))
    });
    let damage = read_only(rig.dir()).unwrap().verify().unwrap().damage;
    assert!(damage.is_empty(), "{damage:#?}");
}

#[test]
fn a_store_that_needs_recovery_is_refused_with_the_remedy_and_left_alone() {
    let scratch = Scratch::new();
    refused(read_only(scratch.store()), ErrorKind::NotAStore);
    assert!(!scratch.store().exists());
    numbered(&small("").open(scratch.store()).unwrap(), "r", 3);
    kill_group(scratch.store());
    let before = listing(&scratch.store());
    let error = refused(read_only(scratch.store()), ErrorKind::NeedsRecovery);
    assert_mentions(&error, &["millpond checkpoint", "copy"]);
    (scratch.run(MILLPOND, "list store --read-only")).fails(&["millpond checkpoint"]);
    assert_eq!(listing(&scratch.store()), before);
}

#[test]
fn a_long_change_that_was_never_installed_is_read_from_its_shadow() {
    let scratch = Scratch::new();
    stopped_store(&scratch);
    let board = scratch.path().join("board");
    let point = Board::open(&board)
        .unwrap()
        .point("install.page_installed", CLIENT);
    point.arm(50, Action::Kill);
    // A private run has no prefetcher to finish what the dead began.
    let launch = Client::launch(scratch.store(), |me| {
        let solo = Solo::open(me.dir(), &small("")).unwrap();
        let relation = solo.store().relation("r").unwrap();
        let long = solo.store().long_change(&[&relation]).unwrap();
        for block in relation.blocks(0..200) {
            put(&long, block, 7).unwrap();
        }
        long.commit().unwrap();
    });
    launch.env(crash::VARIABLE, &board).start().wait();
    assert!(point.victim().is_some());
    Solo::open(scratch.store(), &small(""))
        .unwrap()
        .close()
        .unwrap();

    let store = read_only(scratch.store()).unwrap();
    let relation = store.relation("r").unwrap();
    let expected = Vec::from_iter(std::iter::repeat_n(7, 200).chain(201..=300));
    assert_eq!(numbers(&store, &relation), expected);
    assert_eq!(numbers_through(&store.view().unwrap(), &relation), expected);
    assert!(store.verify().unwrap().damage.is_empty());
    let error = refused(store.snapshot(), ErrorKind::NeedsRecovery);
    assert_mentions(&error, &["long change", "written"]);
    (scratch.run(MILLPOND, "dump store -f dump")).succeeds();
}

#[test]
fn commands_that_only_read_work_on_a_read_only_mount() {
    with_private_mounts(|me| {
        let scratch = Scratch::under(me.dir());
        let millpond = |words: &str| scratch.run(MILLPOND, words);
        stopped_store(&scratch);
        millpond("kv put store fruit pear 5").succeeds();
        millpond("stop store").succeeds();
        millpond("kv put store fruit fig 1 --read-only").fails(&["read-only"]);
        let dir = scratch.store();
        run(Command::new("mount")
            .args(["--bind", "-o", "ro"])
            .args([&dir, &dir]));

        assert_eq!(millpond("kv get store fruit pear").text().trim(), "5");
        for words in [
            "verify store",
            "list store --read-only",
            "kv scan store fruit",
            "page read store r 0",
            "stats store",
            "settings store",
            "dump store -f dump",
            "restore dump copy",
        ] {
            millpond(words).succeeds();
        }
        millpond("kv put store fruit fig 1").fails(&["read-only"]);
        assert_mentions(&Store::open(&dir).unwrap_err(), &["read-only"]);
        run(Command::new("umount").arg(&dir));
        let copy = small("").open(scratch.path().join("copy")).unwrap();
        assert!(numbers_of(&copy, "r").into_iter().eq(1..=300));
    });
}
