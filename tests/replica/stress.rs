//! The bank under `millpond-stress`, beside long changes and bulk builds, while the replicator, the
//! follower and its roles are killed too, and the server goes away.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use millpond::{Backend, ErrorKind, Options, PAYLOAD_SIZE, Role, Store};

use crate::common::pond::{number_in, put};
use crate::common::program::{Running, STRESS};
use crate::common::{Client, Me, Scratch, Signal, scale, signal, wait_until};
use crate::seaweed::{Seaweed, with_keys};

const URL: &str = "s3://tests/bank";
const WIDE_PAGES: u32 = 150;

/// Keeps all the pages of `wide` equal, and all those of `built`.
fn churn(me: &Me) {
    let round = |number: u64| {
        let store = Options::new().start(false).open(me.dir())?;
        let wide = store.relation("wide")?;
        let long = store.long_change(&[&wide])?;
        long.extend(&wide, WIDE_PAGES.into())?;
        (0..WIDE_PAGES).try_for_each(|block| put(&long, wide.block(block), number).map(drop))?;
        long.commit()?;
        let mut builder = store.build_replacement(&store.relation("built")?)?;
        (0..20).try_for_each(|block| builder.write(block, &number.to_le_bytes()))?;
        builder.publish().map(drop)
    };
    loop {
        // The group may be stopping or starting.
        let _ = round(fastrand::u64(..));
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Checks all that one view has, and says whether it has the bank.
fn audit(view: &Backend) -> millpond::Result<bool> {
    let mut has_bank = false;
    for relation in view.relations()? {
        let (size, mut numbers, mut total) = (view.pages(&relation)?, Vec::new(), 0);
        if !["wide", "built", "bank.accounts"].contains(&relation.name()) {
            continue;
        }
        for page in view.stream(relation.blocks(0..size)) {
            let page = page?;
            numbers.push(number_in(&page));
            total = page
                .chunks(64)
                .map(number_in)
                .fold(total, u64::wrapping_add);
        }
        if relation.name() == "bank.accounts" {
            assert_eq!(total, size * 1000 * (PAYLOAD_SIZE as u64 / 64));
            has_bank = true;
        } else {
            assert!(
                numbers.iter().all(|&it| it == numbers[0]),
                "{} is half changed",
                relation.name()
            );
        }
    }
    Ok(has_bank)
}

fn audit_store(dir: &Path) -> bool {
    match Options::new()
        .create(false)
        .open(dir)
        .and_then(|store: Store| audit(&*store.view()?))
    {
        Err(error) if matches!(error.kind(), ErrorKind::NotAStore | ErrorKind::Stopped) => false,
        outcome => outcome.unwrap(),
    }
}

#[test]
fn every_restore_and_every_view_holds_the_total_under_kills_and_an_outage() {
    let Some(mut seaweed) = Seaweed::new() else {
        return;
    };
    let (kills, outage) = (
        scale("MILLPOND_REPLICA_KILLS", 30),
        Duration::from_secs(scale("MILLPOND_REPLICA_OUTAGE", 2)),
    );
    let (scratch, endpoint) = (Scratch::new(), seaweed.endpoint());
    let run = |words: &str| with_keys(&scratch, &endpoint, &words.replace("URL", URL));
    let (primary, follower) = (scratch.store(), scratch.path().join("follower"));
    let load = "--dir store --acks acks --clients 3 --data 8M --duration 100000 --kill-every 300ms --set max_wal_size=8M --set wal_segment_size=1M --json";
    let stress = scratch.run(STRESS, load).spawn();
    wait_until("the bank is open", || {
        millpond::status(&primary).is_ok_and(|it| {
            it.processes
                .iter()
                .filter(|it| it.role == Role::Backend)
                .count()
                >= 3
        })
    });

    let daemons = [
        "replicate store URL --interval 100ms --retain 4s",
        "follow URL follower --interval 50ms",
    ];
    let start = |which: usize| {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(scratch.path().join("log"))
            .unwrap();
        let mut daemon = run(daemons[which]).stdout(Stdio::null());
        daemon.command.stderr(log);
        daemon.spawn()
    };
    let (mut running, mut churner): ([Running; 2], _) =
        ([start(0), start(1)], Client::start(&primary, churn));
    let (mut killed, mut views, mut restores, mut down_since) = (0, 0, 0, None);
    for round in 0.. {
        match down_since.map(|since: Instant| since.elapsed()) {
            None if killed >= kills => break,
            None if round == kills / 2 => {
                seaweed.stop();
                down_since = Some(Instant::now());
            }
            Some(down) if down >= outage => {
                seaweed.start();
                down_since = None;
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(..300)));
        views += u64::from(audit_store(&follower));
        for daemon in &mut running {
            let ended = daemon.try_wait().unwrap();
            assert!(
                ended.is_none(),
                "{}",
                std::fs::read_to_string(scratch.path().join("log")).unwrap()
            );
        }
        match fastrand::usize(..6) {
            which @ 0..4 => {
                running[which % 2].kill().unwrap();
                running[which % 2].wait();
                running[which % 2] = start(which % 2);
            }
            4 => {
                churner.kill();
                churner = Client::start(&primary, churn);
            }
            _ => {
                let processes = millpond::status(&follower).map_or(Vec::new(), |it| it.processes);
                let Some(role) = fastrand::choice(Vec::from_iter(
                    processes.iter().filter(|it| it.role != Role::Backend),
                )) else {
                    continue;
                };
                signal(role.pid, Signal::SIGKILL);
            }
        }
        killed += u64::from(down_since.is_none());
        // One can fail, since there may be no base yet, or its base may be removed under it.
        if round % 8 == 7
            && down_since.is_none()
            && run("restore URL copy").output().status.success()
        {
            assert!(audit_store(&scratch.path().join("copy")));
            scratch.run(STRESS, "--check --dir copy").succeeds();
            scratch.shell("millpond stop copy && rm -r copy").ok();
            restores += 1;
        }
    }
    churner.kill();
    stress.signal(Signal::SIGINT);
    let report = stress.json(0);
    drop(running);
    println!(
        "{killed} kills here and {} by the stress, {views} views, {restores} restores, {} commits",
        report["kills"], report["commits"]
    );
    assert!(views > 0 && restores > 0);

    for words in [
        "replicate store URL --once",
        "archive check URL",
        "follow URL follower --once",
        "restore URL copy",
    ] {
        run(words).succeeds();
    }
    for dir in ["follower", "copy"] {
        assert!(audit_store(&scratch.path().join(dir)));
        scratch
            .run(STRESS, "--check --acks acks --dir")
            .arg(dir)
            .succeeds();
    }
}
