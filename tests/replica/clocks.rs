//! A primary whose clock is wrong for a while.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use crate::common::program::{MILLPOND, Run};
use crate::common::{Scratch, Signal, preload, wait_until};

/// Moves the time of day by the seconds that the file `$CLOCK_ERROR` holds.
const WRONG_CLOCK: &str = r#"
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) {
        char text[32] = {0};
        int file = open(getenv("CLOCK_ERROR"), O_RDONLY | O_CLOEXEC);
        if (read(file, text, sizeof text - 1) > 0) time->tv_sec += atol(text);
        close(file);
    }
    return outcome;
}
"#;
const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

struct Primary {
    library: PathBuf,
    scratch: Scratch,
}

impl Primary {
    fn new() -> Option<Primary> {
        let scratch = Scratch::under("/dev/shm");
        let library = preload::build(&scratch, WRONG_CLOCK)?;
        Some(Primary { library, scratch })
    }

    fn run(&self, words: &str) -> Run {
        let dir = self.scratch.path();
        let words = words.replace("URL", &format!("file://{}/vault", dir.display()));
        (self.scratch.run(MILLPOND, &words))
            .env("LD_PRELOAD", &self.library)
            .env("CLOCK_ERROR", dir.join("error"))
    }

    fn set_error(&self, seconds: i64) {
        let [next, path] = ["next", "error"].map(|name| self.scratch.path().join(name));
        std::fs::write(&next, seconds.to_string()).unwrap();
        std::fs::rename(next, path).unwrap();
    }

    /// Ships `value` while the clock is so far ahead, and gives a time at which the store had it.
    fn ship(&self, error: i64, value: &str) -> Timestamp {
        self.set_error(error);
        self.run("kv put store map key").arg(value).ok();
        let shipped = self
            .run("replicate store URL --once --retain 36500d")
            .json();
        shipped["last"]["time"].as_str().unwrap().parse().unwrap()
    }

    fn restore(&self, until: impl ToString) -> Run {
        self.run("restore URL copy --until").arg(until.to_string())
    }

    #[track_caller]
    fn assert_restores(&self, until: impl ToString, value: &str) {
        self.restore(until).ok();
        self.run("kv get copy map key").prints(format!("{value}\n"));
        self.run("stop copy").ok();
        std::fs::remove_dir_all(self.scratch.path().join("copy")).unwrap();
    }

    fn bases(&self) -> usize {
        let folder = self.scratch.path().join("vault/base");
        folder.read_dir().map_or(0, Iterator::count)
    }
}

#[test]
fn every_true_time_can_be_restored_after_the_clock_has_been_put_right() {
    for error in [5 * YEAR, -20 * YEAR] {
        let Some(primary) = Primary::new() else {
            return;
        };
        // The true time moves on by an hour between the commits.
        let errors = [0, HOUR, error, 3 * HOUR, 4 * HOUR, 5 * HOUR];
        let values = ["a", "b", "while it was wrong", "d", "e", "f"];
        let times = [0, 1, 2, 3, 4, 5].map(|nth| primary.ship(errors[nth], values[nth]));
        let minute = SignedDuration::from_mins(1);
        for nth in [0, 3, 4] {
            primary.assert_restores(times[nth], values[nth]);
            primary.assert_restores(times[nth] + minute, values[nth]);
        }
        // Whether that was before the next commit, only the wrong clock could tell.
        primary
            .restore(times[1] + minute)
            .fails(&["clock was set back"]);
        primary.restore(times[0] - minute).fails(&["before"]);
        primary.restore(times[5] + minute).fails(&["after"]);
        assert_eq!(primary.run("archive check URL").json()["ok"], true);
    }
}

#[test]
fn a_time_that_came_twice_is_refused_with_the_lsn_of_each() {
    let Some(primary) = Primary::new() else {
        return;
    };
    let first = primary.ship(0, "the first time");
    primary.ship(HOUR, "an hour later");
    primary.ship(0, "the second time");
    primary.ship(HOUR, "and again");
    let restore = primary.restore(first + SignedDuration::from_mins(30));
    let message = restore.refuses(1, &["clock was set back"]);
    let lsns = message.split("--until ").skip(1);
    let lsns = Vec::from_iter(lsns.map(|rest| rest.split_whitespace().next().unwrap()));
    assert_eq!(lsns.len(), 3, "{message}");
    primary.assert_restores(lsns[0], "the first time");
    primary.assert_restores(lsns[1], "an hour later");
    primary.assert_restores(lsns[2], "the second time");
}

#[test]
fn a_step_that_is_shipped_late_keeps_its_stamps() {
    let Some(primary) = Primary::new() else {
        return;
    };
    primary.ship(0, "first");
    for (error, value) in [(YEAR, "ahead"), (HOUR, "put right")] {
        primary.set_error(error);
        primary.run("kv put store map key").arg(value).ok();
        primary.run("stop store").ok();
    }
    let last = primary.ship(3 * HOUR, "last");
    primary.assert_restores(last - SignedDuration::from_hours(1), "put right");
}

#[test]
fn damage_to_an_era_spares_the_moments_that_do_not_need_it() {
    let Some(primary) = Primary::new() else {
        return;
    };
    let first = primary.ship(0, "first");
    primary.ship(HOUR, "ahead");
    let second = primary.ship(60, "second");
    primary.ship(120, "third");
    primary.ship(180, "fourth");
    let log = primary.scratch.path().join("vault/log").read_dir().unwrap();
    let last = log.map(|it| it.unwrap().path()).max().unwrap();
    std::fs::write(last, "damaged").unwrap();
    primary.set_error(2 * HOUR);
    primary.run("replicate store URL --once --take-over").ok();
    primary.assert_restores(first, "first");
    primary.assert_restores(second, "second");
}

#[test]
fn a_jump_ahead_removes_nothing_that_is_retained() {
    let Some(primary) = Primary::new() else {
        return;
    };
    let oldest = primary.ship(0, "oldest");
    primary.ship(48 * HOUR, "in a second base");
    assert_eq!(primary.bases(), 2);
    primary.set_error(5 * YEAR);
    for value in ["newer", "newest"] {
        primary.run("kv put store map key").arg(value).ok();
        primary.run("replicate store URL --once").ok();
        assert_eq!(primary.bases(), 3);
    }
    primary.assert_restores(oldest, "oldest");

    // Time that passes by the new clock counts.
    for days in [4, 8] {
        primary.set_error(5 * YEAR + days * 24 * HOUR);
        primary
            .run("kv put store map key")
            .arg(days.to_string())
            .ok();
        primary.run("replicate store URL --once").ok();
    }
    primary.restore(oldest).fails(&["before"]);
}

#[test]
fn a_running_replicator_ignores_every_jump_ahead() {
    let Some(primary) = Primary::new() else {
        return;
    };
    let oldest = primary.ship(0, "oldest");
    primary.ship(48 * HOUR, "in a second base");
    let mut replicator = primary.run("replicate store URL --interval 50ms").spawn();
    let write_until = |what, is_done: &dyn Fn() -> bool| {
        wait_until(what, || {
            primary.run("kv put store map key later").ok();
            is_done()
        });
    };
    let log = primary.scratch.path().join("vault/log");
    let before = log.read_dir().unwrap().count();
    write_until("it ships", &|| log.read_dir().unwrap().count() > before);
    for (error, bases) in [(5 * YEAR, 3), (10 * YEAR, 4)] {
        primary.set_error(error);
        write_until("it has one base more", &|| primary.bases() >= bases);
    }
    replicator.signal(Signal::SIGTERM);
    assert!(replicator.wait().success());
    primary.assert_restores(oldest, "oldest");
}
