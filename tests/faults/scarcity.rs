//! Stores with their default settings, where `/dev/shm` or memory is short.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use millpond::{ErrorKind, Options, Role, Store};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::common::mounts::{ballast, run, with_private_mounts};
use crate::common::pond::*;
use crate::common::*;

const MIB: u64 = 1 << 20;

fn memory(store: &Store) -> u64 {
    millpond::status(store.path()).unwrap().segment_bytes
}

fn io_mode(store: &Store) -> String {
    let found = store.settings().into_iter().find(|it| it.key == "io");
    found.unwrap().value
}

/// Reads more pages than could ever fit, often enough to make the pool grow all that it may.
fn press(store: &Store) {
    store.set("extend_method", "sparse").unwrap();
    let relation = store.relation("holes").unwrap();
    store.extend(&relation, 12_000).unwrap();
    (0..3).for_each(|_| drop(numbers(store, &relation)));
}

#[test]
fn many_stores_share_dockers_dev_shm_and_use_the_kernels_cache() {
    with_private_mounts(|me| {
        me.mount("/dev/shm", "64M");
        let is_overlay =
            statfs(&env::temp_dir()).unwrap().filesystem_type() == OVERLAYFS_SUPER_MAGIC;
        let test = |number| {
            let store = Store::temporary().unwrap();
            let relation = numbered(&store, "r", if number == 0 { 1500 } else { 50 });
            assert_eq!(numbers(&store, &relation)[49], 50);
            assert!(io_mode(&store) == "buffered" || is_overlay);
            store.close().unwrap();
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| (0..3).for_each(test))));
        assert_eq!(files_in("/dev/shm"), [] as [PathBuf; 0]);

        let fixed = Options::new().pool_size(MIB).temporary().unwrap();
        assert_eq!(io_mode(&fixed), "direct");
        let error = refused(fixed.set("pool_size", "63M"), ErrorKind::SharedMemory);
        assert_mentions(&error, &["free", "--shm-size"]);
    });
}

#[test]
fn a_store_on_overlayfs_keeps_direct_io_however_small_dev_shm_is() {
    if !can_run(&["grep", "-qw", "overlay", "/proc/filesystems"]) {
        return;
    }
    with_private_mounts(|me| {
        me.mount("/dev/shm", "64M");
        me.mount(me.dir(), "64M");
        for name in ["lower", "upper", "work", "merged"] {
            fs::create_dir(me.dir().join(name)).unwrap();
        }
        let layers = "lowerdir=lower,upperdir=upper,workdir=work";
        run(Command::new("mount")
            .args(["-t", "overlay", "-o", layers, "overlay", "merged"])
            .current_dir(me.dir()));
        for (dir, expected) in [("merged/store", "direct"), ("store", "buffered")] {
            let dir = me.dir().join(dir);
            let found = io_mode(&Store::open(&dir).unwrap());
            millpond::stop(dir).unwrap();
            assert_eq!(found, expected);
        }
    });
}

#[test]
fn a_pool_gives_way_when_dev_shm_fills() {
    with_private_mounts(|me| {
        me.mount("/dev/shm", "64M");
        let store = Store::temporary().unwrap();
        press(&store);
        assert!((16 * MIB..32 * MIB).contains(&memory(&store)));
        // The ballast would otherwise take what the pool gives back while it is being written.
        let bgwriter = pid_of(store.path(), Role::Bgwriter);
        signal(bgwriter, Signal::SIGSTOP);
        wait_until("the bgwriter has stopped", || is_stopped(bgwriter));
        let _ballast = ballast("/dev/shm".as_ref(), 0);
        signal(bgwriter, Signal::SIGCONT);
        wait_until("it has shrunk", || memory(&store) < 12 * MIB);
        numbered(&store, "r", 3000);
        assert_sound(&store);
    });
}

/// A memory cgroup below our own, for as long as this lives.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(limit: u64) -> Option<Cgroup> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let path_after = |mark| {
            memberships
                .lines()
                .find_map(|line| Some(line.split_once(mark)?.1))
        };
        let (parent, file) = match path_after(":memory:/") {
            Some(path) => (format!("memory/{path}"), "memory.limit_in_bytes"),
            None => (path_after("0::/")?.to_owned(), "memory.max"),
        };
        let name = format!("millpond-test.{}", std::process::id());
        let group = Cgroup(Path::new("/sys/fs/cgroup").join(parent).join(name));
        fs::create_dir(&group.0).ok()?;
        let limited = fs::File::options().write(true).open(group.0.join(file));
        std::io::Write::write_all(&mut limited.ok()?, limit.to_string().as_bytes()).ok()?;
        Some(group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || {
            fs::remove_dir(&self.0).is_ok() || !self.0.exists()
        });
    }
}

#[test]
fn under_a_memory_limit_the_pool_keeps_within_it_and_gives_way() {
    if !is_root() {
        return;
    }
    let Some(cgroup) = Cgroup::new(96 * MIB) else {
        return skip("it cannot make a memory cgroup");
    };
    let scratch = Scratch::new();
    let launch = Client::launch(scratch.store(), |me| {
        fs::write(me.arg::<PathBuf>(0).join("cgroup.procs"), "0").unwrap();
        let too_large = Options::new().pool_size(128 * MIB).open(me.dir());
        assert_mentions(&refused(too_large, ErrorKind::SharedMemory), &["cgroup"]);
        let store = Store::open(me.dir()).unwrap();
        press(&store);
        let before = memory(&store);
        assert!((32 * MIB..56 * MIB).contains(&before), "{before}");
        refused(store.set("pool_size", "92M"), ErrorKind::SharedMemory);

        // The second of these fits only once the pool has shrunk.
        let first = std::hint::black_box(vec![1_u8; 32 << 20]);
        wait_until("it has shrunk", || memory(&store) < before - 10 * MIB);
        drop((first, std::hint::black_box(vec![1_u8; 18 << 20])));
        assert_eq!(store.stats().reaped, 0);
    });
    launch.arg(cgroup.0.display()).start().finish();
}
