//! The stress passes under every kind of blow, and fails when its data is wrong.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use millpond::{Role, State, Store};
use serde_json::Value;

use crate::common::program::{Running, STRESS};
use crate::common::{self, Scratch, Signal};
use crate::support::{entries, interrupt, number};

const SMALL: &str = "--json --clients 3 --pool 1M --data 4M";

fn start(scratch: &Scratch, flags: &str) -> Running {
    scratch.run(STRESS, &format!("{SMALL} {flags}")).spawn()
}

#[track_caller]
fn passed(running: Running) -> Value {
    let report = running.json(0);
    assert_eq!(report["ok"], true, "{report}");
    for key in ["lost", "restarts", "leaks"] {
        assert_eq!(report[key], 0, "{report}");
    }
    assert!(number(&report["commits"]) > 0.0, "{report}");
    report
}

fn acknowledged(scratch: &Scratch) -> Option<Vec<u64>> {
    let text = fs::read(scratch.path().join("acks")).ok()?;
    Some(serde_json::from_slice(&text).unwrap())
}

fn wait_for_commits(scratch: &Scratch) {
    common::wait_until("every client has committed", || {
        acknowledged(scratch).is_some_and(|all| !all.contains(&0))
    });
}

#[test]
fn resizes_amid_kills_lose_nothing() {
    let report = passed(start(&Scratch::new(), "--resizes 60 --kill-every 30ms"));
    assert!(number(&report["resizes"]) >= 60.0, "{report}");
}

#[test]
fn with_no_arguments_it_kills_checks_and_leaves_nothing() {
    let scratch = Scratch::new();
    let output = scratch.run(STRESS, "").output();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    for said in [
        "killed",
        "survivors noticed",
        "pages/write",
        "after killing the whole group",
    ] {
        assert!(text.contains(said), "{text}");
    }
    assert!(entries(&scratch).is_empty());
}

/// `MILLPOND_STRESS_KILLS` makes it longer.
#[test]
fn nothing_is_lost_whoever_is_killed() {
    let kills = common::scale("MILLPOND_STRESS_KILLS", 30);
    for (whom, io) in [
        ("backends", "direct"),
        ("roles", "direct"),
        ("all", "direct"),
        ("all", "buffered"),
    ] {
        let flags = format!("--kill {whom} --io {io} --kills {kills} --kill-every 25ms --seed 1");
        let report = passed(start(&Scratch::new(), &flags));
        let (all, backends) = (&report["kills"], &report["kills_by_role"]["backend"]);
        assert!(number(all) >= kills as f64, "{report}");
        assert_eq!(backends == all, whom == "backends", "{report}");
        assert_eq!(backends.is_null(), whom == "roles", "{report}");
        assert!(number(&report["reaped"]) > 0.0, "{report}");
        assert_eq!(report["passed"].as_array().unwrap().len(), 2, "{report}");
    }
}

#[test]
fn blows_that_leave_no_role_alive_do_not_end_the_run() {
    for seed in 0..4 {
        let flags = format!("--kill roles --kills 30 --kill-every 3ms --seed {seed}");
        let report = passed(start(&Scratch::new(), &flags));
        assert!(number(&report["reaped"]) > 0.0, "{report}");
    }
}

#[test]
fn a_client_killed_from_outside_is_replaced() {
    let scratch = Scratch::new();
    let running = start(
        &scratch,
        "--dir store --acks acks --kill none --duration 600",
    );
    wait_for_commits(&scratch);
    let backends = || -> Vec<u32> {
        let processes = millpond::status(scratch.store())
            .unwrap()
            .processes
            .into_iter();
        processes
            .filter(|p| p.role == Role::Backend)
            .map(|p| p.pid)
            .collect()
    };
    let before = backends();
    common::signal(before[0], Signal::SIGKILL);
    common::wait_until("it is replaced", || {
        backends().iter().any(|pid| !before.contains(pid))
    });
    running.signal(Signal::SIGTERM);

    let report = passed(running);
    assert_eq!(
        (number(&report["replaced"]), number(&report["kills"])),
        (1.0, 0.0)
    );
    assert_eq!(
        millpond::status(scratch.store()).unwrap().state,
        State::Stopped
    );
    assert!(common::segments(scratch.store()).is_empty());
}

#[test]
fn ctrl_c_ends_the_load_and_leaves_nothing() {
    let scratch = Scratch::new();
    let running = start(&scratch, "--kill backends --duration 600");
    let output = interrupt(&scratch, running, 3);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&report["interrupted"], &report["ok"]),
        (&true.into(), &true.into()),
        "{report}"
    );
}

fn add_to_word(dir: &Path, relation: &str, block: u32, offset: usize, amount: i64) {
    let store = Store::open(dir).unwrap();
    let backend = store.backend().unwrap();
    let change = backend.change().unwrap();
    let mut page = change
        .page(store.existing_relation(relation).unwrap().block(block))
        .unwrap();
    let word = i64::from_le_bytes(*page[offset..].first_chunk().unwrap());
    page.write(offset, &(word + amount).to_le_bytes()).unwrap();
    backend.flush(change.commit().unwrap()).unwrap();
}

fn flip_a_bit_of_the_accounts(dir: &Path) {
    let id = Store::open(dir)
        .unwrap()
        .existing_relation("bank.accounts")
        .unwrap()
        .id();
    millpond::stop(dir).unwrap();
    let path = dir.join(format!("data/{id}.0.0"));
    let damaged = fs::read(&path).unwrap()[100] ^ 1;
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[damaged], 100).unwrap();
}

#[test]
fn the_check_finds_each_kind_of_wrong_data() {
    let scratch = Scratch::new();
    let copy = |from: &str, to: &str| {
        scratch.run("cp", "-a").arg(from).arg(to).ok();
        scratch.path().join(to)
    };
    let check = |dir: &str| start(&scratch, &format!("--check --dir {dir} --acks acks"));
    let load = "--dir store --acks acks --kill none --duration 0.1";
    passed(start(&scratch, load));
    copy("store", "old");
    passed(start(&scratch, load));
    passed(check("store"));

    let report = check("old").json(1);
    assert!(
        report["ok"] == false && number(&report["lost"]) >= 3.0,
        "{report}"
    );

    type Damage = fn(&Path);
    let cases: [(&str, Damage, &str); 4] = [
        (
            "half",
            |dir| add_to_word(dir, "bank.accounts", 7, 0, 5),
            "the total is",
        ),
        (
            "invented",
            |dir| {
                add_to_word(dir, "bank.accounts", 7, 0, 5);
                add_to_word(dir, "bank.accounts", 8, 64, -5);
            },
            "2 pages of accounts disagree",
        ),
        (
            "receipt",
            |dir| add_to_word(dir, "bank.journal.1", 1, 0, -1),
            "1 wrong receipts",
        ),
        ("flipped", flip_a_bit_of_the_accounts, "checksum"),
    ];
    for (name, damage, symptom) in cases {
        damage(&copy("store", name));
        let report = check(name).json(1);
        assert!(
            report["problems"].to_string().contains(symptom),
            "{name}: {report}"
        );
    }
}

#[test]
fn a_client_that_sees_half_a_transfer_ends_the_run() {
    let scratch = Scratch::new();
    let running = start(
        &scratch,
        "--dir store --acks acks --kill none --duration 60",
    );
    wait_for_commits(&scratch);
    add_to_word(&scratch.store(), "bank.accounts", 0, 0, 1);
    let report = running.json(1);
    assert!(
        report["problems"]
            .to_string()
            .contains("the branch at block 0 holds"),
        "{report}"
    );
}

#[test]
fn bad_input_is_refused() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path().join("papers")).unwrap();
    fs::write(scratch.path().join("papers/letter"), "dear").unwrap();
    for (flags, code, reason) in [
        ("--clients 0", 2, "--clients"),
        ("--duration 0", 2, "more than zero"),
        ("--duration nan", 2, "expected seconds"),
        ("--kill everyone", 2, "backends"),
        ("--kill none --kills 5", 2, "cannot be reached"),
        ("--check", 2, "--dir"),
        ("--pool 8K", 1, "pool"),
        ("--set pool_sise=1M", 1, "pool_size"),
        ("--dir papers", 1, "papers"),
        ("--acks papers/letter", 1, "exists and is not a list"),
        ("--check --dir nowhere", 1, "nowhere"),
        (
            "--check --dir nowhere --acks papers/letter",
            1,
            "not a list of numbers",
        ),
    ] {
        start(&scratch, flags).refuses(code, &[reason]);
    }
    assert_eq!(entries(&scratch), [scratch.path().join("papers")]);
    assert_eq!(
        fs::read_dir(scratch.path().join("papers")).unwrap().count(),
        1
    );
}
