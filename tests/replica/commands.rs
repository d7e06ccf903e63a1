//! The commands, on a `file:///` archive.

use std::os::unix::fs::PermissionsExt;

use crate::common::program::{MILLPOND, Run};
use crate::common::{Scratch, Signal, can_run, wait_until};

fn run(scratch: &Scratch, words: &str) -> Run {
    let url = format!("file://{}/the%20vault", scratch.path().display());
    scratch.run(MILLPOND, &words.replace("URL", &url))
}

fn await_value(scratch: &Scratch, key: &str, value: &str) {
    let has_it = || {
        run(scratch, "kv get replica stock")
            .arg(key)
            .output()
            .stdout
            .starts_with(value.as_bytes())
    };
    wait_until("the follower has the value", || {
        scratch.path().join("replica/following").exists() && has_it()
    });
}

#[test]
fn a_restore_to_a_moment_before_a_clear_has_the_whole_map() {
    let scratch = Scratch::new();
    let rows: String = (0..20_000)
        .map(|row| format!("key{row:05}\tvalue {row}\n"))
        .collect();
    run(&scratch, "kv put store other a 1").ok();
    let replicator = run(&scratch, "replicate store URL --interval 20ms").spawn();
    let is_current = || {
        run(&scratch, "status store")
            .output()
            .stdout
            .windows(10)
            .any(|it| it == b"up to date")
    };
    wait_until("there is a base", || {
        run(&scratch, "archive list URL").output().status.success()
    });
    run(&scratch, "kv load store stock -")
        .input(&rows)
        .succeeds();
    run(&scratch, "kv put store stock last 1").ok();
    wait_until("it has been shipped", is_current);
    let (before, whole) = (
        jiff::Timestamp::now(),
        run(&scratch, "kv scan store stock").ok(),
    );
    run(&scratch, "kv clear store stock").ok();
    replicator.signal(Signal::SIGTERM);
    replicator.ends(0, &[]);

    let offset = jiff::tz::offset(2);
    let restored = run(&scratch, "restore URL before --until")
        .arg(before.display_with_offset(offset).to_string())
        .json();
    assert_eq!(restored["in_gap"], false);
    run(&scratch, "kv scan before stock").prints(&whole);
    run(
        &scratch,
        &format!("restore URL by-lsn --until {}", restored["lsn"]),
    )
    .ok();
    run(&scratch, "kv scan by-lsn stock").prints(&whole);
    run(&scratch, "restore URL latest -j 2").ok();
    run(&scratch, "kv scan latest stock").prints("");

    let span = run(&scratch, "archive check URL").json();
    assert!(span["ok"] == true && span["first"]["lsn"].as_u64() < span["last"]["lsn"].as_u64());
    assert!(
        run(&scratch, "archive list URL")
            .text()
            .contains(span["last"]["time"].as_str().unwrap())
    );
    let mode = scratch
        .path()
        .join("the vault")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o077, 0);
}

#[test]
fn a_follower_serves_reads_shows_its_lag_and_is_promoted() {
    let scratch = Scratch::new();
    run(&scratch, "kv put store stock pear 5").ok();
    let replicator = run(&scratch, "replicate store URL --interval 20ms").spawn();
    wait_until("there is a base", || {
        run(&scratch, "archive list URL").output().status.success()
    });
    let follower = run(&scratch, "follow URL replica --interval 20ms").spawn();
    await_value(&scratch, "pear", "5");
    run(&scratch, "kv put replica stock pear 6").fails(&["follower", "promote"]);

    // A stop holds, and the replicator takes up the next run by itself.
    run(&scratch, "stop store").ok();
    run(&scratch, "status store").exits(3);
    run(&scratch, "kv put store stock pear 7").ok();
    await_value(&scratch, "pear", "7");

    assert!(
        run(&scratch, "status store")
            .text()
            .contains("replication to file:///")
    );
    assert_eq!(
        run(&scratch, "status store").json()["holds"][0]["active"],
        true
    );
    assert!(
        run(&scratch, "status replica")
            .text()
            .contains("follower of file:///")
    );
    assert!(run(&scratch, "stats replica").json()["follower"]["lag_seconds"].is_f64());
    for (dir, metric) in [
        ("store", "millpond_hold_lag_seconds{name="),
        ("replica", "millpond_follower_lag_seconds{source="),
    ] {
        let metrics = run(&scratch, "stats --prometheus").arg(dir).text();
        assert!(metrics.contains(metric), "{metrics}");
        if can_run(&["promtool", "--version"]) {
            scratch
                .run("promtool", "check metrics")
                .input(metrics)
                .succeeds();
        }
    }
    replicator.signal(Signal::SIGTERM);
    replicator.ends(0, &["the group has stopped"]);

    run(&scratch, "promote replica").ok();
    follower.ends(0, &["has been promoted"]);
    run(&scratch, "kv put replica stock pear 8").ok();
    run(&scratch, "replicate store URL --release").ok();
    assert_eq!(
        run(&scratch, "status store")
            .output()
            .stdout
            .windows(11)
            .position(|it| it == b"replication"),
        None
    );
}

#[test]
fn mistakes_are_named_and_make_nothing() {
    let scratch = Scratch::new();
    run(&scratch, "replicate absent URL").fails(&["not a millpond store"]);
    run(&scratch, "restore URL copy").fails(&["no archive"]);
    run(&scratch, "follow URL copy").fails(&["no archive"]);
    run(&scratch, "promote absent").fails(&["not a millpond store"]);
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);

    run(&scratch, "kv put store stock pear 5").ok();
    run(&scratch, "replicate store vault").fails(&["no URL", "file:///"]);
    run(&scratch, "replicate store file://vault/shop").fails(&["file:///"]);
    run(&scratch, "replicate store URL --release").fails(&["keeps nothing"]);
    run(&scratch, "replicate store URL --once --retain 30d").ok();
    run(&scratch, "promote store").fails(&["no follower"]);
    run(&scratch, "follow URL store").fails(&["a store of its own"]);
    run(&scratch, "restore URL store").fails(&["not an empty directory"]);
    run(&scratch, "restore URL copy --until 2001-01-01T00:00:00Z")
        .fails(&["before", "archive list"]);
    run(&scratch, "restore URL copy --until 2201-01-01T00:00:00Z")
        .fails(&["after", "archive list"]);
    run(&scratch, "restore URL copy --only stock").fails(&["--only", "dump"]);
    run(&scratch, "restore monday.dump copy --until 5").fails(&["--until", "URL"]);
    for (words, hint) in [
        ("restore URL copy --until 2026-03-01T14:30:00", "offset"),
        ("replicate store URL --interval 0", "above zero"),
        ("replicate store URL --retain week", "7d"),
    ] {
        run(&scratch, words).refuses(2, &[hint]);
    }
    assert!(!scratch.path().join("copy").exists());

    scratch
        .shell("truncate -s -1 the\\ vault/base-pages/*")
        .ok();
    run(&scratch, "archive list URL").ok();
    run(&scratch, "archive check URL").ends(1, &["base-pages/", "cut short"]);
}

#[test]
fn what_a_killed_upload_left_in_a_directory_is_removed() {
    let scratch = Scratch::new();
    run(&scratch, "kv put store stock pear 5").ok();
    run(&scratch, "replicate store URL --once").succeeds();
    let files = ["00000000000000aa#1", "notes#1", "00000000000000ab#1"]
        .map(|name| scratch.path().join("the vault/log").join(name));
    for (path, is_old) in files.iter().zip([true, true, false]) {
        let file = std::fs::File::create(path).unwrap();
        if is_old {
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
    }
    run(&scratch, "replicate store URL --once").succeeds();
    assert_eq!(files.map(|path| path.exists()), [false, true, true]);
}
