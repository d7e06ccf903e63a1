//! Roles that cannot start, at first or later.

use std::fs;
use std::path::Path;
use std::process::Command;

use millpond::{ErrorKind, Role, Store};

use crate::common::pond::*;
use crate::common::*;

/// Runs `host` where a role dies at once, with a word, if there is a file of its name, and
/// is killed in its slot if there is one called `seated`.
fn with_breakable_roles(host: fn(&Me)) {
    let scratch = Scratch::new();
    let source = r#"
        __attribute__((constructor)) static void start(void) {
            char *orders = getenv("MILLPOND_ROLE"), path[4096];
            if (!orders) return;
            snprintf(path, sizeof path, "%s.%.*s", getenv("MILLPOND_ROLE_DIR"), (int)strcspn(orders, ":"), orders);
            if (access(path, F_OK) == 0) fputs("out of luck\n", stderr), _exit(9);
        }
        /* A role calls this once it has its slot, to listen for signals. */
        int socketpair(int domain, int type, int protocol, int pair[2]) {
            char *dir = getenv("MILLPOND_ROLE_DIR"), path[4096];
            snprintf(path, sizeof path, "%s.seated", dir ? dir : "");
            if (dir && access(path, F_OK) == 0) usleep(10000), syscall(SYS_kill, getpid(), 9);
            return syscall(SYS_socketpair, domain, type, protocol, pair);
        }"#;
    if let Some(library) = preload::build(&scratch, source) {
        Client::launch(scratch.store(), host)
            .env("LD_PRELOAD", library)
            .start()
            .finish();
    }
}

fn break_role(dir: &Path, role: Role) {
    fs::write(dir.with_extension(role.name()), "").unwrap();
}

fn mend_role(dir: &Path, role: Role) {
    fs::remove_file(dir.with_extension(role.name())).unwrap();
}

#[test]
fn open_and_serve_say_why_a_role_cannot_start_and_leave_no_segment() {
    with_breakable_roles(|me| {
        for role in [Role::Supervisor, Role::Walwriter] {
            break_role(me.dir(), role);
            let error = refused(
                small("lazy_roles=off").open(me.dir()),
                ErrorKind::NotRunning,
            );
            assert_mentions(&error, &[role.name(), "out of luck"]);
            assert!(segments(me.dir()).is_empty());
            mend_role(me.dir(), role);
        }
        break_role(me.dir(), Role::Bgwriter);
        let served = small("").serve(me.dir(), || panic!("it is not ready"));
        assert_mentions(&refused(served, ErrorKind::NotRunning), &["bgwriter"]);
        assert!(segments(me.dir()).is_empty());
    });
}

#[test]
fn commits_become_durable_although_the_walwriter_cannot_start() {
    with_breakable_roles(|me| {
        let store = small("").open(me.dir()).unwrap();
        break_role(me.dir(), Role::Walwriter);
        let backend = store.backend().unwrap();
        let lsn = put_new(&backend, store.relation("r").unwrap().block(0), 7).unwrap();
        wait_until("it is durable", || backend.durable_lsn() >= lsn);
        assert_eq!(
            millpond::status(me.dir()).unwrap().failures[0].role,
            Role::Walwriter
        );
    });
}

#[test]
fn a_checkpointer_that_keeps_dying_is_shown_and_hangs_nobody() {
    with_breakable_roles(|me| {
        let (dir, store) = (me.dir(), small("lazy_roles=off").open(me.dir()).unwrap());
        let lose_checkpointer = || {
            let pid = pid_of(dir, Role::Checkpointer);
            break_role(dir, Role::Checkpointer);
            signal(pid, Signal::SIGKILL);
            wait_until("it is dead", || !is_alive(pid));
        };
        lose_checkpointer();
        assert_mentions(&store.checkpoint().unwrap_err(), &["out of luck"]);
        let failures = millpond::status(dir).unwrap().failures;
        assert!(failures.len() == 1 && failures[0].role == Role::Checkpointer);
        for format in [&[][..], &["--json"]] {
            let shown = mounts::run(
                Command::new(env!("CARGO_BIN_EXE_millpond"))
                    .arg("status")
                    .arg(dir)
                    .args(format),
            );
            assert!(shown.contains("out of luck"), "{shown}");
        }
        let log = fs::read_to_string(dir.join("millpond.log")).unwrap();
        assert!(
            log.contains("out of luck") && log.contains("again in 160ms"),
            "{log}"
        );

        mend_role(dir, Role::Checkpointer);
        wait_until("it works again", || store.checkpoint().is_ok());
        wait_until("that is shown", || {
            millpond::status(dir).unwrap().failures.is_empty()
        });
        lose_checkpointer();
        assert_mentions(&millpond::stop(dir).unwrap_err(), &["out of luck"]);
    });
}

#[test]
fn without_a_supervisor_that_can_start_nobody_waits_and_stop_saves_the_commits() {
    with_breakable_roles(|me| {
        let store = small("wal_flush_delay=10s").open(me.dir()).unwrap();
        let block = numbered(&store, "r", 1).block(0);
        put(&store.backend().unwrap(), block, 7).unwrap();
        break_role(me.dir(), Role::Supervisor);
        kill_group(me.dir());
        assert_mentions(
            &store.checkpoint().unwrap_err(),
            &["supervisor", "out of luck"],
        );
        assert_mentions(&Store::open(me.dir()).unwrap_err(), &["out of luck"]);
        assert_mentions(&millpond::stop(me.dir()).unwrap_err(), &["out of luck"]);
        mend_role(me.dir(), Role::Supervisor);
        assert_eq!(numbers_of(&small("").open(me.dir()).unwrap(), "r"), [7]);
    });
}

#[test]
fn a_supervisor_that_is_always_killed_in_its_slot_hangs_nobody() {
    with_breakable_roles(|me| {
        let store = small("").open(me.dir()).unwrap();
        fs::write(me.dir().with_extension("seated"), "").unwrap();
        kill_group(me.dir());
        assert_mentions(&store.checkpoint().unwrap_err(), &["supervisor has died"]);
        assert_mentions(
            &millpond::stop(me.dir()).unwrap_err(),
            &["supervisor has died"],
        );
    });
}
