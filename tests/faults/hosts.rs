//! Hosts and machines that are ordinary, but not like the one that the tests run on.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use millpond::{ErrorKind, Options, Role, Store};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, Uid, seteuid, setuid};

use crate::common::pond::*;
use crate::common::*;

const USER: u32 = 64_001;

/// Starts a group, which then lingers, and has its roles do some work.
fn work(me: &Me) -> Store {
    let store = small("lazy_roles=off").open(me.dir()).unwrap();
    numbered(&store, "r", 3);
    store.checkpoint().unwrap();
    store
}

fn role_pids(dir: &Path) -> Vec<u32> {
    let roles = Role::ALL.iter().filter(|&&role| role != Role::Backend);
    roles.map(|&role| pid_of(dir, role)).collect()
}

#[test]
fn no_file_of_the_store_gets_a_closed_standard_descriptor() {
    let scratch = Scratch::new();
    let mut host = Client::start(scratch.store(), |me| {
        // SAFETY: nothing in this process owns them.
        (0..3).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
        let _backend = work(me).backend().unwrap();
        for descriptor in 0..3 {
            let target = fs::read_link(format!("/proc/self/fd/{descriptor}"));
            assert_eq!(target.unwrap(), Path::new("/"));
        }
        println!("the service has started");
    });
    host.finish();
}

#[test]
fn roles_find_a_library_by_its_relative_path_and_leave_its_descriptor_open() {
    let scratch = Scratch::new();
    let source = r#"__attribute__((constructor)) static void start(void) { open("its.log", O_WRONLY | O_CREAT, 0600); }"#;
    if preload::build(&scratch, source).is_none() {
        return;
    }
    let host = Client::launch(scratch.store(), |me| {
        std::env::set_current_dir("/").unwrap();
        work(me);
    });
    let dir = scratch.path().to_str().unwrap();
    host.under(["env", "-C", dir, "LD_PRELOAD=./preload.so"])
        .start()
        .finish();
    for pid in role_pids(&scratch.store()) {
        let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let mut targets = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        assert!(targets.any(|target| target.ends_with("its.log")));
        assert_eq!(
            fs::read_link(format!("/proc/{pid}/cwd")).unwrap(),
            Path::new("/")
        );
    }
}

#[test]
fn a_limit_on_file_size_gives_errors_that_name_it() {
    const LIMIT: u64 = 40 << 20;
    let scratch = Scratch::new();
    let limited = Client::start(scratch.store(), |me| {
        setrlimit(Resource::RLIMIT_FSIZE, LIMIT, LIMIT).unwrap();
        let error = refused(
            Options::new().pool_size(LIMIT).open(me.dir()),
            ErrorKind::SharedMemory,
        );
        assert_mentions(&error, &["ulimit -f"]);
        let store = Store::open(me.dir()).unwrap();
        let error = store
            .extend(&store.relation("r").unwrap(), 6000)
            .unwrap_err();
        assert_mentions(&error, &["ulimit -f"]);
        me.say("running");
        me.park();
    });
    limited.expect("running");

    // The roles have the limit too, and we have none.
    let store = Store::open(scratch.store()).unwrap();
    let relation = store.relation("far").unwrap();
    store.extend(&relation, 6000).unwrap();
    put(&store.backend().unwrap(), relation.block(5999), 7).unwrap();
    assert_mentions(&store.checkpoint().unwrap_err(), &["ulimit -f"]);
    assert_eq!(millpond::status(scratch.store()).unwrap().reaped, 0);
    assert_mentions(
        &millpond::stop(scratch.store()).unwrap_err(),
        &["ulimit -f"],
    );
    let store = small("").open(scratch.store()).unwrap();
    assert_eq!(
        get(
            &store.backend().unwrap(),
            store.relation("far").unwrap().block(5999)
        ),
        7
    );
}

#[test]
fn roles_shed_their_starters_cores_priorities_and_soft_limits() {
    let scratch = Scratch::new();
    let starter = Client::launch(scratch.store(), |me| {
        let mut one_core = CpuSet::new();
        one_core.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(Pid::from_raw(0), &one_core).unwrap();
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 99, hard).unwrap();
        work(me);
    });
    starter
        .under("nice -n 3 ionice -c 2 -n 7 chrt -b 0".split(' '))
        .start()
        .finish();
    let ours = sched_getaffinity(Pid::from_raw(0)).unwrap();
    for pid in role_pids(&scratch.store()) {
        let theirs = sched_getaffinity(Pid::from_raw(pid as i32)).unwrap();
        assert!(
            (0..CpuSet::count())
                .all(|core| theirs.is_set(core).unwrap() >= ours.is_set(core).unwrap())
        );
        let ask = |program| mounts::run(Command::new(program).args(["-p", &pid.to_string()]));
        assert!(ask("chrt").contains("SCHED_OTHER") && !ask("ionice").contains("prio 7"));
        assert!(!ask("prlimit").contains(" 99 "));
        // SAFETY: `getpriority` has no preconditions.
        let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, pid) };
        // Only root may raise its priority again.
        assert!(nice == 0 || !Uid::effective().is_root());
    }
}

#[test]
fn a_host_that_has_changed_its_user_starts_roles_or_says_why_not() {
    if !is_root() || !can_run(&["sh", "-c", "command -v setcap"]) {
        return;
    }
    let scratch = Scratch::under(std::env::temp_dir());
    chown(scratch.path(), Some(USER), None).unwrap();
    let mut host = Client::start(scratch.store(), |me| {
        seteuid(Uid::from_raw(USER)).unwrap();
        work(me);
    });
    host.finish();
    millpond::stop(scratch.store()).unwrap();

    let host = Client::launch(scratch.store(), |me| {
        setuid(Uid::from_raw(USER)).unwrap();
        // SAFETY: this process has one thread.
        unsafe { std::env::remove_var("PATH") };
        let error = refused(small("").open(me.dir()), ErrorKind::NotRunning);
        assert_mentions(&error, &["privileges", "PATH"]);
    });
    let script = r#"cp "$1" "$0" && setcap cap_net_bind_service+ep "$0" && exec "$0""#;
    let copy = scratch.path().join("capable");
    host.under(["sh", "-c", script, copy.to_str().unwrap()])
        .start()
        .finish();
    assert!(segments(scratch.store()).is_empty());
}

#[test]
fn a_named_program_plays_the_roles_also_after_they_have_all_died() {
    let scratch = Scratch::new();
    let missing = small("").program("missing").open(scratch.store());
    assert_mentions(&missing.unwrap_err(), &["missing", "check the path"]);
    assert!(segments(scratch.store()).is_empty());

    let options = small("").program(program::MILLPOND);
    let store = options.open(scratch.store()).unwrap();
    for _ in 0..2 {
        store.checkpoint().unwrap();
        let pids = [Role::Supervisor, Role::Checkpointer].map(|role| pid_of(scratch.store(), role));
        for pid in pids {
            let running = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
            assert_eq!(running, fs::canonicalize(program::MILLPOND).unwrap());
        }
        kill_group(scratch.store());
    }
    options.stop(scratch.store()).unwrap();
}

#[test]
fn a_process_with_orders_that_it_cannot_follow_never_reaches_main() {
    let mut role = Command::new(env!("CARGO_BIN_EXE_millpond"));
    let output = role
        .arg("--version")
        .env("MILLPOND_ROLE", "0:0:1:2")
        .env("MILLPOND_ROLE_DIR", "store")
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn a_host_that_adopts_orphans_is_left_no_zombie() {
    let scratch = Scratch::new();
    let mut host = Client::start(scratch.store(), |me| {
        nix::sys::prctl::set_child_subreaper(true).unwrap();
        work(me);
        millpond::stop(me.dir()).unwrap();
        let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        wait_until("it has no child", || {
            waitid(Id::All, only_look) == Err(Errno::ECHILD)
        });
    });
    host.finish();
}

#[test]
fn a_store_opens_under_valgrind() {
    if can_run(&["valgrind", "--version"]) {
        let scratch = Scratch::new();
        let mut put = Command::new("valgrind");
        put.args([
            "-q",
            "--tool=none",
            env!("CARGO_BIN_EXE_millpond"),
            "kv",
            "put",
        ]);
        mounts::run(
            put.arg(scratch.store())
                .args(["m", "k", "v", "--set", "pool_size=1M"]),
        );
        assert_eq!(names(&small("").open(scratch.store()).unwrap()), ["m"]);
    }
}

#[test]
fn files_on_large_sectors_are_buffered() {
    let scratch = Scratch::new();
    let source = "
        int statx(int dir, const char *path, int flags, unsigned mask, struct statx *found) {
            int result = syscall(SYS_statx, dir, path, flags, mask, found);
            /* The alignments for direct I/O, which older headers do not name. */
            unsigned *alignments = (unsigned *)((char *)found + 0x98);
            if (result == 0 && (mask & 0x2000)) alignments[0] = 512, alignments[1] = 16384;
            return result;
        }";
    let Some(library) = preload::build(&scratch, source) else {
        return;
    };
    let host = Client::launch(scratch.store(), |me| {
        let _store = work(me);
        for descriptor in 0..100 {
            // SAFETY: this only reads a descriptor's flags.
            let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
            assert!(flags < 0 || flags & libc::O_DIRECT == 0);
        }
    });
    host.env("LD_PRELOAD", library).start().finish();
}
