//! Shared memory that is too small, removed, of another build, or another user's.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};

use millpond::__private::lab;
use millpond::{ErrorKind, Options, Role, State, Store};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

use crate::common::mounts::with_private_mounts;
use crate::common::pond::*;
use crate::common::*;

#[test]
fn a_pool_too_large_for_dev_shm_is_an_error_and_the_default_shrinks_to_fit() {
    with_private_mounts(|me| {
        me.mount("/dev/shm", "64M");
        let scratch = Scratch::under(me.dir());
        let opened = Options::new().pool_size(128 << 20).open(scratch.store());
        let error = refused(opened, ErrorKind::SharedMemory);
        assert_mentions(&error, &["need", "free", "--shm-size"]);
        assert!(files_in("/dev/shm").is_empty());

        let pond = Pond::open(scratch, Options::new());
        let pages = pond.stats().pool_pages;
        assert!((2048..8192).contains(&pages), "{pages}");
        let (relation, backend) = (numbered(&pond, "r", 1), pond.backend().unwrap());
        // With the rest of it taken, touching what has no memory would raise SIGBUS.
        let ballast = mounts::ballast("/dev/shm".as_ref(), 0);
        for block in 1..pages as u32 {
            let change = backend.change().unwrap();
            change
                .new_page(relation.block(block))
                .unwrap()
                .write(0, &[7; 4000])
                .unwrap();
            change.commit().unwrap();
        }
        assert!(pond.stats().pool_pages < pages);
        let more_slots: millpond::Result<Vec<_>> = (0..9).map(|_| pond.backend()).collect();
        let more_relations = (0..99).try_for_each(|n| pond.relation(&n.to_string()).map(drop));
        for result in [
            more_slots.map(drop),
            more_relations,
            pond.record().map(drop),
        ] {
            assert_mentions(
                &refused(result, ErrorKind::SharedMemory),
                &["full", "--shm-size"],
            );
        }
        drop(ballast);
        numbered(&pond, "s", 1);
        assert_sound(&pond);
    });
}

#[test]
fn an_unlinked_segment_never_makes_a_second_pool_and_still_stops_cleanly() {
    let pond = Pond::new("wal_flush_delay=10s");
    fs::remove_file(&segments(pond.dir())[0]).unwrap();
    // Its roles have yet to start.
    let block = numbered(&pond, "r", 1).block(0);

    let mut newcomer = Client::start(pond.dir(), |me| {
        let error = refused(Store::open(me.dir()), ErrorKind::SegmentLost);
        assert_mentions(&error, &["RemoveIPC"]);
    });
    newcomer.finish();
    assert!(segments(pond.dir()).is_empty());
    put(&pond.backend().unwrap(), block, 7).unwrap();

    millpond::stop(pond.dir()).unwrap();
    assert_eq!(millpond::status(pond.dir()).unwrap().state, State::Stopped);
    let store = small("").open(pond.dir()).unwrap();
    assert_eq!(store.stats().recovery.records, 0);
    assert_eq!(numbers_of(&store, "r"), [7]);
}

#[test]
fn a_segment_of_another_layout_is_refused_before_any_write() {
    let pond = Pond::new("lazy_roles=off max_pool_size=1M");
    numbered(&pond, "r", 1);
    pid_of(pond.dir(), Role::Prefetcher);
    for pid in group_pids(pond.dir()) {
        signal(pid, Signal::SIGSTOP);
        wait_until("it has stopped", || is_stopped(pid));
    }
    let path = &segments(pond.dir())[0];
    let segment = File::options().read(true).write(true).open(path).unwrap();
    let (mut ours, at) = ([0; 4], lab::layout_version_offset());
    segment.read_exact_at(&mut ours, at).unwrap();
    segment.write_all_at(&4711_u32.to_ne_bytes(), at).unwrap();
    let before = fs::read(path).unwrap();

    let newcomer = Client::launch(pond.dir(), |me| {
        let error = refused(Store::open(me.dir()), ErrorKind::Incompatible);
        assert_mentions(&error, &["4711", &format!(" {}", me.arg::<u32>(0))]);
    });
    newcomer.arg(u32::from_ne_bytes(ours)).start().finish();
    assert!(fs::read(path).unwrap() == before);
    segment.write_all_at(&ours, at).unwrap();
    group_pids(pond.dir())
        .into_iter()
        .for_each(|pid| signal(pid, Signal::SIGCONT));
}

const TEAM: u32 = 64_000;
const USERS: [u32; 2] = [64_001, 64_002];

/// Becomes the user of argument 0, opens the store with the settings of argument 1, and works.
fn member_of_the_team(me: &Me) {
    let user: u32 = me.arg(0);
    setgroups(&[Gid::from_raw(TEAM)]).unwrap();
    setgid(Gid::from_raw(user)).unwrap();
    setuid(Uid::from_raw(user)).unwrap();
    umask(Mode::from_bits_truncate(0o077));
    let store = match small(&me.arg::<String>(1)).open(me.dir()) {
        Ok(store) => store,
        Err(error) => return me.say(format!("{:?}", error.kind())),
    };
    let backend = store.backend().unwrap();
    numbered(&store, &format!("{user} {}", names(&store).len()), 300);
    for relation in store.relations().unwrap() {
        for block in relation.blocks(0..300) {
            put(&backend, block, user.into()).unwrap();
        }
    }
    store.checkpoint().unwrap();
    me.say("worked");
}

#[test]
fn a_store_is_private_unless_one_setting_shares_it_with_the_group() {
    if !is_root() {
        return;
    }
    for (access, verdict, closed_to) in [
        ("", "PermissionDenied", 0o077),
        ("access=group", "worked", 0o007),
    ] {
        let scratch = Scratch::under(std::env::temp_dir());
        chown(scratch.path(), None, Some(TEAM)).unwrap();
        fs::set_permissions(scratch.path(), Permissions::from_mode(0o2770)).unwrap();
        let visit = |user: u32| {
            let member = Client::launch(scratch.store(), member_of_the_team);
            let mut member = member.arg(user).arg(access).start();
            member.finish();
            member.hear()
        };
        assert_eq!(USERS.map(visit), ["worked", verdict]);
        assert_eq!(visit(USERS[0]), "worked");
        let dirs = ["", "data", "wal"].map(|dir| scratch.store().join(dir));
        for file in dirs
            .iter()
            .flat_map(files_in)
            .chain(segments(scratch.store()))
        {
            assert_eq!(file.metadata().unwrap().mode() & closed_to, 0, "{file:?}");
        }

        // The second user starts the group this time, beside a segment that it cannot remove.
        kill_group(scratch.store());
        assert_eq!(visit(USERS[1]), verdict);
        kill_group(scratch.store());
        millpond::stop(scratch.store()).unwrap();
        assert_eq!(segments(scratch.store()), [] as [std::path::PathBuf; 0]);
    }
}

#[test]
fn root_does_not_lock_the_owner_out() {
    if !is_root() {
        return;
    }
    let scratch = Scratch::under(std::env::temp_dir());
    chown(scratch.path(), Some(USERS[0]), None).unwrap();
    let owner_works = || {
        let owner = Client::launch(scratch.store(), member_of_the_team);
        owner.arg(USERS[0]).arg("").start().expect("worked");
    };
    owner_works();
    millpond::stop(scratch.store()).unwrap();

    let store = small("").open(scratch.store()).unwrap();
    numbered(&store, "by root", 300);
    store.checkpoint().unwrap();
    owner_works();
    millpond::stop(scratch.store()).unwrap();
    owner_works();
}
