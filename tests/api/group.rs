//! How the group starts and stops, and what it asks of its host.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs, thread};

use millpond::{ErrorKind, Options, Role, State, Store};

use crate::common::pond::*;
use crate::common::{Client, Scratch, Signal, group_pids, mounts, segments, wait_until};

fn state(scratch: &Scratch) -> State {
    millpond::status(scratch.store()).unwrap().state
}

fn wait_until_nothing_is_left(scratch: &Scratch) {
    wait_until("no process or segment is left", || {
        group_pids(scratch.store()).is_empty() && segments(scratch.store()).is_empty()
    });
    assert_eq!(state(scratch), State::Stopped);
}

#[test]
fn each_role_is_a_process_of_its_own_with_its_name() {
    let pond = Pond::new("lazy_roles=off");
    let roles = Role::ALL
        .iter()
        .copied()
        .filter(|&role| role != Role::Backend);
    let mut pids = BTreeSet::from([std::process::id()]);
    for role in roles {
        let pid = pid_of(pond.dir(), role);
        assert!(pids.insert(pid));
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
        assert_eq!(name.trim_end(), format!("mp-{role}"));
    }
}

#[test]
fn the_group_outlives_its_starter_and_stops_cleanly_after_its_last_user() {
    let scratch = Scratch::new();
    let mut starter = Client::start(scratch.store(), |me| {
        let _store = small("linger=20ms").open(me.dir()).unwrap();
        me.say("started");
        me.park();
    });
    starter.expect("started");
    let backend = Store::open(scratch.store()).unwrap().backend().unwrap();
    let supervisor = pid_of(scratch.store(), Role::Supervisor);
    starter.finish();
    // Several times `linger`, in which a backend alone must keep the group up.
    thread::sleep(std::time::Duration::from_millis(200));
    numbered(backend.store(), "r", 3);
    assert_eq!(pid_of(scratch.store(), Role::Supervisor), supervisor);

    drop(backend);
    wait_until_nothing_is_left(&scratch);
    refused(
        small("").start(false).open(scratch.store()),
        ErrorKind::NotRunning,
    );
    let store = small("").open(scratch.store()).unwrap();
    assert_eq!(store.stats().recovery.records, 0);
    assert_eq!(numbers_of(&store, "r"), [1, 2, 3]);
}

#[test]
fn stop_keeps_unflushed_commits_and_tells_the_users_that_remain() {
    let scratch = Scratch::new();
    let old = small("wal_flush_delay=10s").open(scratch.store()).unwrap();
    let (backend, block) = (old.backend().unwrap(), numbered(&old, "r", 1).block(0));
    put(&backend, block, 7).unwrap();
    let held = backend.read(block).unwrap();

    millpond::stop(scratch.store()).unwrap();
    millpond::stop(scratch.store()).unwrap();
    wait_until_nothing_is_left(&scratch);
    assert_eq!(number_in(&held), 7);
    drop(held);
    refused(put(&backend, block, 8), ErrorKind::Stopped);
    refused(backend.read(block), ErrorKind::Stopped);
    refused(old.relation("other"), ErrorKind::Stopped);

    let new = small("").open(scratch.store()).unwrap();
    assert_eq!(numbers_of(&new, "r"), [7]);
}

#[test]
fn serve_reloads_on_sighup_and_stops_cleanly_on_sigterm_and_sigint() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let scratch = Scratch::new();
        let mut server = Client::start(scratch.store(), |me| {
            small("").serve(me.dir(), || me.say("ready")).unwrap();
        });
        server.expect("ready");
        assert_eq!(pid_of(scratch.store(), Role::Supervisor), server.pid());
        let store = Store::open(scratch.store()).unwrap();
        fs::write(
            scratch.store().join("millpond.toml"),
            "backend.max_pages = 3",
        )
        .unwrap();
        server.signal(Signal::SIGHUP);
        wait_until("the policy is reloaded", || {
            store.policy(millpond::Writer::Backend).max_pages == 3
        });

        server.signal(signal);
        server.finish();
        wait_until_nothing_is_left(&scratch);
    }
}

#[test]
fn the_library_leaves_its_hosts_signals_alone() {
    fn signals() -> Vec<String> {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_about_signals = |line: &&str| ["SigCgt", "SigIgn", "SigBlk"].contains(&&line[..6]);
        let lines = status.lines().filter(|line| line.len() > 6);
        lines.filter(is_about_signals).map(str::to_owned).collect()
    }
    let scratch = Scratch::new();
    let mut host = Client::start(scratch.store(), |me| {
        // The C library takes signals for itself at the first thread.
        thread::spawn(|| ()).join().unwrap();
        let before = signals();
        let store = small("").open(me.dir()).unwrap();
        let relation = numbered(&store, "r", 300);
        store.copy(&relation, "copy").unwrap();
        store.checkpoint().unwrap();
        assert_eq!((signals(), before.len()), (before, 3));
    });
    host.finish();
}

#[test]
fn the_group_keeps_no_descriptor_or_working_directory_of_its_starter() {
    let scratch = Scratch::new();
    let mut starter = Client::start(scratch.path(), |me| {
        env::set_current_dir(me.dir()).unwrap();
        // This copy is inherited across exec, and would keep the test's pipe from ending.
        let _leaky = nix::unistd::dup(std::io::stdout()).unwrap();
        let store = small("").open("store").unwrap();
        env::set_current_dir("/").unwrap();
        numbered(&store, "r", 300);
        store.checkpoint().unwrap();
    });
    starter.finish();
    assert_eq!(state(&scratch), State::Running);
    let supervisor = pid_of(scratch.store(), Role::Supervisor);
    assert_eq!(starter.try_hear(), None);
    assert_eq!(pid_of(scratch.store(), Role::Supervisor), supervisor);
}

#[test]
fn a_copied_directory_never_meets_the_originals_pool() {
    let elsewhere = Scratch::new();
    let original = Pond::new("");
    let block = numbered(&original, "r", 1).block(0);
    original.checkpoint().unwrap();
    mounts::run(
        Command::new("cp")
            .arg("-r")
            .args([original.dir(), elsewhere.store()]),
    );

    let copy = Pond::open(elsewhere, small(""));
    put(&original.backend().unwrap(), block, 7).unwrap();
    assert_eq!(numbers_of(&copy, "r"), [1]);
}

#[test]
fn a_restart_warms_the_pool_with_what_it_held() {
    let pond = Pond::new("");
    numbered(&pond, "r", 60);
    let pond = pond.restart();
    wait_until("the pool is warm", || {
        pond.residency().unwrap().iter().any(|it| it.pages == 60)
    });
    assert!(numbers_of(&pond, "r").into_iter().eq(1..=60));
    let is_backend = |io: &millpond::IoStats| u64::from(io.role == Role::Backend);
    assert_eq!(io_total(&pond, |io| io.pages_read * is_backend(io)), 0);
}

#[test]
fn a_fixed_pool_has_its_memory_at_once_and_at_most_3_percent_and_2_mib_more() {
    let space = nix::sys::statvfs::statvfs("/dev/shm").unwrap();
    let free = space.blocks_available() * space.fragment_size();
    for pool in [1 << 20, 256 << 20] {
        if pool * 4 > free {
            return crate::common::skip("/dev/shm is too small for the larger pool");
        }
        let options = Options::new().pool_size(pool).set("huge_pages", "off");
        let pond = Pond::open(Scratch::new(), options.unwrap());
        assert_eq!(pages_to_bytes(pond.stats().pool_pages), pool);
        let bytes = millpond::status(pond.dir()).unwrap().segment_bytes;
        let allowed = pool..=pool + pool * 3 / 100 + (2 << 20);
        assert!(allowed.contains(&bytes), "{bytes} for {pool}");
    }
}

#[test]
fn a_backends_private_memory_does_not_grow_with_the_data() {
    fn private_kib() -> u64 {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let (_, rest) = status.split_once("RssAnon:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }
    let scratch = Scratch::new();
    let mut client = Client::start(scratch.store(), |me| {
        let store = small("extend_method=sparse").open(me.dir()).unwrap();
        let (backend, relation) = (store.backend().unwrap(), numbered(&store, "r", 300));
        store.extend(&relation, 200_000).unwrap();
        let mut pages = relation
            .blocks(0..200_000)
            .map(|block| get(&backend, block));
        assert_eq!(pages.by_ref().take(1000).max(), Some(300));
        let before = private_kib();
        assert_eq!(pages.max(), Some(0));
        assert!(private_kib() < before + 512);
    });
    client.finish();
}
