//! A pool that sizes itself, resizes on request, and what a store takes while it does little.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::{
    ErrorKind, MAX_CHANGE_PAGES, Options, PAYLOAD_SIZE, Relation, RingKind, Role, Store,
};

use crate::common::pond::*;
use crate::common::{Client, Scratch, Signal, group_pids, kill_group, segments, wait_until};

const MIB: u64 = 1 << 20;
/// Half as many again as an `auto` pool starts with.
const MANY: u32 = 6144;

fn pool_bytes(store: &Store) -> u64 {
    pages_to_bytes(store.stats().pool_pages)
}

fn memory(store: &Store) -> u64 {
    millpond::status(store.path()).unwrap().segment_bytes
}

fn setting(store: &Store, key: &str) -> String {
    let found = store.settings().into_iter().find(|it| it.key == key);
    found.unwrap().value
}

fn roles(store: &Store) -> Vec<Role> {
    let processes = millpond::status(store.path()).unwrap().processes;
    let roles = processes.iter().map(|process| process.role);
    roles.filter(|&role| role != Role::Backend).collect()
}

/// A relation of holes, which cost no disk and still need frames.
fn sparse(settings: &str) -> (Pond, Relation) {
    let pond = Pond::new(&format!("pool_size=auto extend_method=sparse {settings}"));
    let relation = pond.relation("r").unwrap();
    pond.extend(&relation, MANY.into()).unwrap();
    (pond, relation)
}

/// Reads every page, and returns how many missed.
fn pass(store: &Store, relation: &Relation) -> u64 {
    let before = io_total(store, |io| io.misses);
    numbers(store, relation);
    io_total(store, |io| io.misses) - before
}

#[test]
fn an_auto_pool_grows_for_pages_that_come_back_but_not_for_a_scan_or_a_ring() {
    let (pond, relation) = sparse("");
    let (first, backend) = (pool_bytes(&pond), pond.backend().unwrap());
    assert!(first < pages_to_bytes(MANY.into()));
    for _ in 0..3 {
        let ring = backend.ring(RingKind::BulkRead);
        assert!(
            ring.stream(relation.blocks(0..MANY.into()))
                .all(|page| page.is_ok())
        );
    }
    assert!(memory(&pond) < 8 * MIB);
    pass(&pond, &relation);
    assert_eq!(pool_bytes(&pond), first);

    assert!((0..5).any(|_| pass(&pond, &relation) == 0));
    assert!(memory(&pond) < pages_to_bytes(MANY.into()) + 8 * MIB);
    assert_sound(&pond);
}

#[test]
fn a_growing_pool_uses_the_frames_of_long_changes_again() {
    let pond = Pond::new("pool_size=auto wal_buffer_size=1M");
    let relation = numbered(&pond, "r", 600);
    let rewrite = |number: u64| {
        let long = pond.long_change(&[&relation]).unwrap();
        (relation.blocks(0..600)).for_each(|block| _ = put(&long, block, number).unwrap());
        if number.is_multiple_of(2) {
            long.commit().unwrap();
        }
        memory(&pond)
    };
    let first = rewrite(0);
    let last = (1..=4).map(rewrite).max().unwrap();
    assert!(last < first + pages_to_bytes(600), "{first}, then {last}");
    assert_eq!(numbers(&pond, &relation), [4; 600]);
    assert_sound(&pond);
}

#[test]
fn a_pool_that_has_doubled_fills_by_large_reads() {
    let misses_until_full = |settings| {
        let (pond, relation) = sparse(settings);
        let (backend, mut rng) = (pond.backend().unwrap(), fastrand::Rng::with_seed(1));
        for _ in 0..20 * MANY {
            backend.read(relation.block(rng.u32(..MANY))).unwrap();
        }
        assert_eq!(pass(&pond, &relation), 0);
        assert_sound(&pond);
        io_total(&pond, |io| io.misses)
    };
    let (around, singly) = (misses_until_full(""), misses_until_full("read_ahead=0"));
    assert!(
        around + u64::from(MANY) / 10 < singly,
        "{around} and {singly}"
    );
}

#[test]
fn an_auto_pool_stays_within_max_pool_size() {
    let (pond, relation) = sparse("max_pool_size=3M");
    assert!((0..3).all(|_| pass(&pond, &relation) > 0));
    assert!(pool_bytes(&pond) <= 3 * MIB);
    let error = refused(pond.set("pool_size", "4M"), ErrorKind::BadSetting);
    assert_mentions(&error, &["3M", "max_pool_size"]);
    let opened = small("pool_size=4M max_pool_size=3M").temporary();
    assert_mentions(&refused(opened, ErrorKind::BadSetting), &["max_pool_size"]);
}

#[test]
fn an_idle_store_gives_its_memory_back_around_a_page_that_is_held() {
    let pond = Pond::new("pool_size=auto pool_idle=0 wal_flush_delay=5ms");
    let relation = numbered(&pond, "r", 2500);
    let backend = pond.backend().unwrap();
    for block in relation.blocks(0..500) {
        let change = backend.change().unwrap();
        change.page(block).unwrap().write(8, &[7; 8000]).unwrap();
        change.commit().unwrap();
    }
    let held = backend.read(relation.block(2499)).unwrap();
    assert!(memory(&pond) > 20 * MIB);
    pond.set("pool_idle", "10ms").unwrap();
    wait_until("the memory is back", || memory(&pond) < 5 * MIB);
    assert_eq!(number_in(&held), 2500);
    drop(held);
    assert!(numbers(&pond, &relation).into_iter().eq(1..=2500));
    assert_sound(&pond);
}

#[test]
fn the_largest_change_fits_in_a_new_auto_pool() {
    let store = Store::temporary().unwrap();
    let (relation, backend) = (numbered(&store, "r", 0), store.backend().unwrap());
    store.extend(&relation, MAX_CHANGE_PAGES as u64).unwrap();
    let change = backend.change().unwrap();
    for block in relation.blocks(0..MAX_CHANGE_PAGES as u64) {
        change
            .page(block)
            .unwrap()
            .write(0, &[1; PAYLOAD_SIZE])
            .unwrap();
    }
    change.commit().unwrap();
}

#[test]
fn a_resize_under_load_takes_and_frees_memory_and_loses_nothing() {
    let pond = Pond::new("");
    let (relation, is_over) = (numbered(&pond, "r", 600), AtomicBool::new(false));
    let update = || {
        let (backend, mut expected) = (pond.backend().unwrap(), numbers(&pond, &relation));
        while !is_over.load(Relaxed) {
            // The last page is changed all the time, and must leave all the same.
            for block in [fastrand::u32(..600), 599] {
                expected[block as usize] += 1;
                put(&backend, relation.block(block), expected[block as usize]).unwrap();
            }
        }
        expected
    };
    let expected = thread::scope(|scope| {
        let updater = scope.spawn(update);
        let resized = [16, 1, 8, 2, 24, 1].map(|mib| {
            let resized = pond.set("pool_size", &format!("{mib}M"));
            pass(&pond, &relation);
            (resized, mib * MIB, pool_bytes(&pond), memory(&pond))
        });
        is_over.store(true, Relaxed);
        for (resized, asked, pool, memory) in resized {
            resized.unwrap();
            assert!(pool == asked && (asked..asked + 11 * MIB).contains(&memory));
        }
        updater.join().unwrap()
    });
    assert_eq!(setting(&pond, "pool_size"), "1M");
    assert_sound(&pond);
    pond.flush().unwrap();
    drop(relation);
    assert_eq!(numbers_of(&pond.crash(), "r"), expected);
}

#[test]
fn a_resize_that_cannot_get_its_frames_or_its_memory_changes_nothing() {
    let pond = Pond::new("pool_size=2M pool_wait=20ms");
    let (relation, backend) = (numbered(&pond, "r", 200), pond.backend().unwrap());
    let held = backend.read(relation.block(199)).unwrap();
    let error = refused(pond.set("pool_size", "1M"), ErrorKind::Busy);
    assert_mentions(&error, &["stays at 2M", "held"]);
    refused(pond.set("pool_size", "8000G"), ErrorKind::SharedMemory);
    for size in ["1K", "-1", "lots"] {
        refused(pond.set("pool_size", size), ErrorKind::BadSetting);
    }
    assert_eq!(
        (pool_bytes(&pond), &*setting(&pond, "pool_size")),
        (2 * MIB, "2M")
    );
    drop(held);
    pass(&pond, &relation);
    assert_eq!(pass(&pond, &relation), 0);
    pond.set("pool_size", "1M").unwrap();
    assert_sound(&pond);
}

#[test]
fn the_old_size_comes_back_when_a_resizer_is_killed() {
    let pond = Pond::new("pool_size=2M pool_wait=60s");
    let (relation, backend) = (numbered(&pond, "r", 200), pond.backend().unwrap());
    let _held = backend.read(relation.block(199)).unwrap();
    let mut resizer = Client::start(pond.dir(), |me| {
        Store::open(me.dir())
            .unwrap()
            .set("pool_size", "1M")
            .unwrap();
    });
    wait_until("it is shrinking", || {
        pond.residency().unwrap()[0].pages < 200
    });
    resizer.kill();
    wait_until("every page fits again", || {
        let mut blocks = relation.blocks(0..199);
        let before = io_total(&pond, |io| io.misses);
        blocks.all(|block| backend.read(block).is_ok()) && io_total(&pond, |io| io.misses) == before
    });
    assert_eq!(pool_bytes(&pond), 2 * MIB);
}

#[test]
fn sighup_resizes_a_served_pool_and_serve_starts_every_role() {
    let scratch = Scratch::new();
    let mut server = Client::start(scratch.store(), |me| {
        Options::new().serve(me.dir(), || me.say("ready")).unwrap();
    });
    server.expect("ready");
    let store = Store::open(scratch.store()).unwrap();
    assert_eq!(roles(&store).len(), 5);
    fs::write(scratch.store().join("millpond.toml"), "pool_size = \"3M\"").unwrap();
    server.signal(Signal::SIGHUP);
    wait_until("it is resized", || setting(&store, "pool_size") == "3M");
    assert_eq!(pool_bytes(&store), 3 * MIB);
}

#[test]
fn a_new_store_is_small_and_starts_each_role_when_it_has_work() {
    let pond = Pond::open(Scratch::new(), Options::new());
    assert_eq!(roles(&pond), [Role::Supervisor]);
    let backend = pond.backend().unwrap();
    let lsn = put_new(&backend, pond.relation("r").unwrap().block(0), 7).unwrap();
    wait_until("the walwriter has flushed", || backend.durable_lsn() >= lsn);
    pond.checkpoint().unwrap();
    assert_eq!(
        roles(&pond),
        [Role::Supervisor, Role::Checkpointer, Role::Walwriter]
    );

    assert!(memory(&pond) <= 3 * MIB, "{}", memory(&pond));
    let dirs = ["", "data", "fingerprints", "wal"].map(|dir| bytes_in(pond.dir().join(dir)));
    assert!(dirs.iter().sum::<u64>() <= MIB, "{dirs:?}");
}

#[test]
fn a_commit_wakes_a_walwriter_that_has_gone_to_sleep() {
    let pond = Pond::new("wal_flush_delay=2ms");
    let (block, backend) = (numbered(&pond, "r", 1).block(0), pond.backend().unwrap());
    let status = format!("/proc/{}/status", pid_of(pond.dir(), Role::Walwriter));
    let switches = || {
        let status = fs::read_to_string(&status).unwrap();
        status.split_once("voluntary_ctxt").unwrap().1.to_owned()
    };
    for number in 0..3 {
        wait_until("it sleeps", || {
            let before = switches();
            thread::sleep(std::time::Duration::from_millis(50));
            switches() == before
        });
        let (awake, lsn) = (memory(&pond), put(&backend, block, number).unwrap());
        assert!(memory(&pond) > awake || backend.durable_lsn() >= lsn);
        wait_until("it is flushed", || backend.durable_lsn() >= lsn);
    }
}

#[test]
fn a_short_run_neither_warms_the_pool_nor_forgets_what_it_held() {
    let pond = Pond::new("");
    numbered(&pond, "r", 60);
    let pond = pond.reopen_after(|dir| {
        millpond::stop(dir).unwrap();
        let list = fs::read(dir.join("resident")).unwrap();
        let short = small("").open(dir).unwrap();
        let (roles, age) = (roles(&short), short.stats().uptime);
        assert!(
            roles == [Role::Supervisor] || age.as_secs() >= 1,
            "{roles:?}"
        );
        drop(short);
        millpond::stop(dir).unwrap();
        assert_eq!(fs::read(dir.join("resident")).unwrap(), list);
    });
    wait_until("a run that lasts is warmed", || {
        pond.residency().unwrap().iter().any(|it| it.pages == 60)
    });
}

#[test]
fn a_temporary_store_goes_with_its_last_handle_or_its_process() {
    let store = Store::temporary().unwrap();
    let (path, backend) = (store.path().to_owned(), store.backend().unwrap());
    let block = numbered(&store, "r", 1).block(0);
    let segment = segments(&path).remove(0);
    store.close().unwrap();
    put(&backend, block, 7).unwrap();
    drop(backend);
    assert!(!path.exists() && !segment.exists());

    let scratch = Scratch::new();
    let launch = Client::launch(scratch.path(), |me| {
        let store = Store::temporary().unwrap();
        numbered(&store, "r", 1);
        me.say(store.path().display());
        me.park();
    });
    let mut owner = launch.env("TMPDIR", scratch.path()).start();
    let path = std::path::PathBuf::from(owner.hear());
    let segment = segments(&path).remove(0);
    owner.kill();
    wait_until("it is gone", || !path.exists() && !segment.exists());
}

#[test]
fn close_makes_commits_durable_or_says_that_it_could_not() {
    let scratch = Scratch::new();
    let open = || {
        small("wal_flush_delay=60min")
            .open(scratch.store())
            .unwrap()
    };
    let store = open();
    let (block, backend) = (numbered(&store, "r", 1).block(0), store.backend().unwrap());
    let lsn = put(&backend, block, 7).unwrap();
    store.clone().close().unwrap();
    assert!(backend.durable_lsn() >= lsn);

    put(&backend, block, 8).unwrap();
    let pids = group_pids(scratch.store());
    fs::remove_dir_all(scratch.store()).unwrap();
    wait_until("a group without its directory ends", || {
        !pids.iter().copied().any(crate::common::is_alive)
    });
    refused(store.close(), ErrorKind::Stopped);
}

#[test]
fn any_start_frees_a_segment_whose_group_and_directory_are_gone() {
    let [gone, moved] = [(); 2].map(|()| Scratch::new());
    let [orphan, in_use] = [&gone, &moved].map(|scratch| {
        small("").open(scratch.store()).unwrap();
        segments(scratch.store()).remove(0)
    });
    kill_group(gone.store());
    // So that no new directory gets its number.
    let _number = fs::File::open(gone.store()).unwrap();
    fs::remove_dir_all(gone.store()).unwrap();
    fs::rename(moved.store(), moved.path().join("elsewhere")).unwrap();
    wait_until("it is freed", || {
        Store::temporary().unwrap();
        !orphan.exists()
    });
    assert!(in_use.metadata().unwrap().blocks() > 0);
}
