//! Processes die, alone and together, and the others go on.

use std::fs;
use std::time::Duration;
use std::{mem, process, thread};

use millpond::{ErrorKind, Fork, PAGE_SIZE, Role, State, Store};
use shmem_layout::crash::{self, Action, CLIENT};

use crate::common::pond::*;
use crate::common::*;
use crate::rig::{EVERYTHING, Job, Rig};

/// Runs the jobs until `who` stops at the crash point, lets the others run into it, and kills it.
fn kill_while_others_wait(rig: &mut Rig, jobs: &[Job], name: &str, who: &str) {
    let point = rig.board.point(name, who);
    point.arm(1, Action::Stop);
    let dir = rig.dir().to_owned();
    thread::scope(|scope| {
        let killer = scope.spawn(|| {
            let victim = wait_for(&format!("{who} reaches {name}"), || point.victim());
            wait_until("it has stopped", || is_stopped(victim) || !is_alive(victim));
            // Nobody need want what it holds, so this wait is short.
            (0..20).any(|_| {
                thread::sleep(Duration::from_millis(2));
                let processes = millpond::status(&dir).unwrap().processes;
                let mut waits = processes.iter().flat_map(|process| &process.waiting);
                waits.any(|wait| !wait.holders.is_empty())
            });
            signal(victim, Signal::SIGKILL);
        });
        while !killer.is_finished() {
            rig.work(jobs);
        }
    });
    rig.work(jobs);
}

#[test]
fn the_others_go_on_when_a_client_dies_holding_what_they_wait_for() {
    let mut rig = Rig::warm("background_writes=off backend.budget=1s");
    let jobs = [Job::Transfer, Job::Transfer, Job::Transfer, Job::Scan];
    for holding in [
        "change.edited",
        "table.insert.tagged",
        "wal.append.noted",
        "wal.append.unlocked",
        "wal.flush.written",
        "writeback.prepared",
    ] {
        println!("{holding}");
        kill_while_others_wait(&mut rig, &jobs, holding, CLIENT);
        rig.assert_unharmed();
    }
}

#[test]
fn a_committer_that_is_stopped_with_its_record_staged_holds_up_no_earlier_commit() {
    let mut rig = Rig::warm("wal_flush_delay=60min");
    let store = Store::open(rig.dir()).unwrap();
    let (backend, block) = (store.backend().unwrap(), numbered(&store, "r", 1).block(0));
    let lsn = put(&backend, block, 7).unwrap();

    let point = rig.board.point("wal.append.unlocked", CLIENT);
    point.arm(1, Action::Stop);
    rig.begin(0, Job::Transfer);
    wait_for("it has staged a record", || point.victim());
    store.set("wal_flush_delay", "10ms").unwrap();
    wait_until("the earlier commit is durable", || {
        backend.durable_lsn() >= lsn
    });
    assert!(backend.durable_lsn() < store.stats().wal.inserted);

    rig.kill(0);
    store.flush().unwrap();
}

#[test]
fn half_a_truncation_is_not_taken_for_damage() {
    let rig = Rig::warm("");
    let store = Store::open(rig.dir()).unwrap();
    let relation = numbered(&store, "r", 4);
    store.checkpoint().unwrap();
    let point = rig.board.point("files.part_shortened", CLIENT);
    point.arm(1, Action::Stop);
    let launch = Client::launch(rig.dir(), |me| {
        let store = Store::open(me.dir()).unwrap();
        let relation = store.existing_relation("r").unwrap();
        let long = store.long_change(&[]).unwrap();
        long.truncate(&relation, 1).unwrap();
        long.extend(&relation, 4).unwrap();
        long.commit().unwrap();
    });
    let mut snapshot = store.snapshot().unwrap();
    snapshot.next_relations().unwrap();
    let mut victim = launch.env(crash::VARIABLE, rig.board_file()).start();
    wait_for("the pages have gone", || point.victim());
    thread::scope(|scope| {
        let read = || snapshot.read(relation.id(), Fork::Main, 0, &mut [0; 4 * PAGE_SIZE]);
        let reader = scope.spawn(read);
        wait_until("the snapshot has met it", || {
            let mut processes = rig.status().processes.into_iter();
            reader.is_finished()
                || processes.any(|it| it.role == Role::Backend && it.waiting.is_some())
        });
        victim.kill();
        reader.join().unwrap().unwrap();
    });
    drop(snapshot);
    assert_eq!(numbers(&store, &relation), [1, 0, 0, 0]);
    assert_sound(&store);
}

#[test]
fn a_role_dies_with_io_in_flight_under_each_engine_and_mode() {
    for engine in ["io_uring", "threads"] {
        if engine == "io_uring" && io_uring::IoUring::new(2).is_err() {
            skip("io_uring is refused here, so only threads are tried");
            continue;
        }
        for io in ["direct", "buffered"] {
            let mut rig = Rig::warm(&format!("io_engine={engine} io={io} wal_io={io}"));
            let jobs = [Job::Transfer, Job::Vacuum, Job::Scan, Job::Checkpoint];
            for (name, who) in [
                ("writeback.submitted", "mp-bgwriter"),
                ("writeback.submitted", "mp-checkpointer"),
                ("load.submitted", "mp-prefetcher"),
            ] {
                let point = rig.board.point(name, who);
                for nth in 1..=scale("MILLPOND_CRASH_ROUNDS", 1) as u32 + 1 {
                    point.arm(nth, Action::Kill);
                    wait_for(&format!("{who} dies at {name}"), || {
                        rig.work(&jobs);
                        point.victim()
                    });
                    rig.assert_holds();
                }
            }
            rig.assert_unharmed();
        }
    }
}

#[test]
fn killing_idle_reading_and_watching_clients_200_times_leaks_nothing() {
    let mut rig = Rig::warm("");
    let roles = |rig: &Rig| [Role::Supervisor, Role::Bgwriter].map(|it| pid_of(rig.dir(), it));
    let before = roles(&rig);
    let mut random = fastrand::Rng::with_seed(2);
    let load = [Job::Transfer, Job::Vacuum];
    for _ in 0..40 {
        rig.begin_all(&load);
        let victims = (2..).zip([Job::Open, Job::Scan, Job::Scan, Job::Stats, Job::Stats]);
        for (lane, job) in victims.clone() {
            rig.begin(lane, Job::Open);
            rig.end(lane);
            (0..50).for_each(|_| rig.begin(lane, job));
        }
        for (lane, _) in victims {
            thread::sleep(Duration::from_micros(random.u64(0..1000)));
            rig.kill(lane);
        }
        rig.end_all(&load);
    }
    assert_eq!(roles(&rig), before);
    rig.assert_unharmed();
}

#[test]
fn a_thousand_clients_pass_through_eight_slots_however_they_leave() {
    let pond = Pond::new("max_backends=8");
    let block = numbered(&pond, "r", 1).block(0);
    let visitor = Client::launch(pond.dir(), |me| {
        let store = Store::open(me.dir()).unwrap();
        let (backend, block) = (
            store.backend().unwrap(),
            store.relation("r").unwrap().block(0),
        );
        let change = backend.change().unwrap();
        let mut page = change.page(block).unwrap();
        page.write(0, &(number_in(&page) + 1).to_le_bytes())
            .unwrap();
        change.commit().unwrap();
        me.say("in");
        me.hear();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    });
    let mut zombies = Vec::new();
    for round in 0..125 {
        let mut visitors: Vec<_> = (0..8).map(|_| visitor.start()).collect();
        visitors.iter().for_each(|visitor| visitor.expect("in"));
        if round == 0 {
            let error = refused(pond.backend(), ErrorKind::NoFreeSlot);
            assert_mentions(&error, &["max_backends"]);
        }
        for (index, visitor) in visitors.iter_mut().enumerate() {
            match index % 3 {
                0 => visitor.tell("leave"),
                1 => visitor.signal(Signal::SIGTERM),
                _ => visitor.signal(Signal::SIGKILL),
            }
        }
        wait_until("they are dead", || {
            visitors.iter().all(|visitor| !is_alive(visitor.pid()))
        });
        // Nobody waits for these until the next eight have been through.
        drop(mem::replace(&mut zombies, visitors));
    }
    assert_eq!(get(&pond.backend().unwrap(), block), 1 + 1000);
    assert_eq!(pond.stats().restarts, 0);
    assert_sound(&pond);
}

#[test]
fn a_killed_group_starts_again_unaided_and_leaks_no_segment() {
    let mut rig = Rig::warm("");
    for pause in 0..6 {
        rig.begin_all(EVERYTHING);
        thread::sleep(Duration::from_millis(pause * 10));
        rig.crash();
        assert_eq!(rig.status().state, State::Stopped);
        rig.assert_holds();
        assert_eq!(segments(rig.dir()).len(), 1);
    }
    // The segment still lists process ids, which may be anyone's by now.
    rig.crash();
    if can_run(&["strace", "-o", "/dev/null", "true"]) {
        let trace = rig.dir().with_file_name("trace");
        let calls = "trace=kill,tkill,tgkill,pidfd_send_signal,rt_sigqueueinfo";
        let stopper = Client::launch(rig.dir(), |me| millpond::stop(me.dir()).unwrap());
        let strace = ["strace", "-qq", "-e", calls, "-o", trace.to_str().unwrap()];
        stopper.under(strace).start().finish();
        assert_eq!(fs::read_to_string(trace).unwrap(), "");
        assert!(segments(rig.dir()).is_empty());
    }
}

/// A client that is stopped in the middle of changing page 0 of `r` to 7. Continued and finished,
/// it says whether that became durable.
fn stopped_in_a_change(dir: &std::path::Path) -> Client {
    let mut client = Client::start(dir, |me| {
        let store = small("").open(me.dir()).unwrap();
        let (backend, relation) = (store.backend().unwrap(), numbered(&store, "r", 2));
        let change = backend.change().unwrap();
        change
            .page(relation.block(0))
            .unwrap()
            .write(0, &[7])
            .unwrap();
        me.say("changing");
        me.park();
        let durable = change.commit().and_then(|lsn| backend.flush(lsn));
        me.say(durable.is_ok());
    });
    client.expect("changing");
    client.signal(Signal::SIGSTOP);
    wait_until("it has stopped", || is_stopped(client.pid()));
    client
}

#[test]
fn a_client_that_never_waits_brings_back_roles_that_all_died_at_once() {
    let pond = Pond::new("");
    let (backend, block) = (pond.backend().unwrap(), numbered(&pond, "r", 1).block(0));
    pond.checkpoint().unwrap();
    kill_group(pond.dir());
    let lsn = put(&backend, block, 7).unwrap();
    wait_until("a new walwriter has flushed it", || {
        put(&backend, block, 8).unwrap();
        backend.durable_lsn() >= lsn
    });
    assert_eq!(pond.stats().restarts, 0);
}

#[test]
fn a_stopped_client_keeps_its_change_while_every_role_is_replaced() {
    let scratch = Scratch::new();
    let mut sleeper = stopped_in_a_change(&scratch.store());
    let segment = segments(scratch.store());
    let mut roles = group_pids(scratch.store());
    roles.retain(|&pid| pid != sleeper.pid());
    for victims in [vec![pid_of(scratch.store(), Role::Supervisor)], roles] {
        victims.iter().for_each(|&pid| signal(pid, Signal::SIGKILL));
        wait_until("they are dead", || {
            !victims.iter().any(|&pid| is_alive(pid))
        });
        let store = small("").open(scratch.store()).unwrap();
        let (backend, relation) = (store.backend().unwrap(), store.relation("r").unwrap());
        assert!(backend.try_read(relation.block(0)).unwrap().is_none());
        backend
            .flush(put(&backend, relation.block(1), 8).unwrap())
            .unwrap();
        assert_eq!(segments(scratch.store()), segment);
    }
    sleeper.signal(Signal::SIGCONT);
    sleeper.finish();
    sleeper.expect("true");
    assert_eq!(
        numbers_of(&Pond::open(scratch, small("")).crash(), "r"),
        [7, 8]
    );
}

#[test]
fn a_stopped_client_of_an_earlier_run_can_do_no_harm() {
    let scratch = Scratch::new();
    let mut sleeper = stopped_in_a_change(&scratch.store());
    millpond::stop(scratch.store()).unwrap();
    let pond = Pond::open(scratch, small(""));
    put(
        &pond.backend().unwrap(),
        pond.relation("r").unwrap().block(1),
        8,
    )
    .unwrap();
    pond.flush().unwrap();

    sleeper.signal(Signal::SIGCONT);
    sleeper.finish();
    sleeper.expect("false");
    assert_eq!(numbers_of(&pond.crash(), "r"), [1, 8]);
}

#[test]
fn clients_die_together_and_the_reaper_dies_while_it_reaps() {
    let mut rig = Rig::warm("");
    let jobs = [Job::Transfer, Job::Die, Job::Die, Job::Vacuum, Job::Die];
    rig.work(&jobs);
    rig.assert_holds();
    let point = rig.board.point("reap.scanned", "mp-supervisor");
    for nth in 1..=3 {
        point.arm(nth, Action::Kill);
        wait_for("the reaper dies", || {
            rig.work(&jobs);
            point.victim()
        });
        rig.assert_holds();
    }
    assert!(rig.status().reaped >= 12);
    rig.assert_unharmed();
}

#[test]
fn recovery_killed_twenty_times_shows_its_progress_and_ends_as_one_run_does() {
    let mut rig = Rig::warm("max_wal_size=1G");
    for _ in 0..3 {
        rig.work(&[Job::Transfer, Job::Vacuum, Job::Churn, Job::Append]);
    }
    rig.crash();
    let mut undisturbed = rig.twin();

    let point = rig.board.point("recovery.page_applied", CLIENT);
    let mut furthest = 0;
    for nth in 1..=20 {
        point.arm(nth * 2, Action::Stop);
        rig.begin(0, Job::Open);
        wait_for("recovery gets that far", || point.victim());
        let status = rig.status();
        let progress = status.recovery.unwrap();
        assert!(status.state == State::Recovering && progress.done <= progress.total);
        furthest = furthest.max(progress.done);
        rig.kill(0);
    }
    assert!(furthest > 0);
    assert_eq!(
        rig.attempt(&[Job::Audit]),
        undisturbed.attempt(&[Job::Audit])
    );
    rig.assert_holds();
}

#[test]
fn a_client_that_opens_and_closes_every_file_is_not_taken_for_dead() {
    let mut rig = Rig::warm("");
    let mut nosy = Client::start(rig.dir(), |me| {
        let [first, second] = [(); 2].map(|()| Store::open(me.dir()).unwrap());
        let (backend, block) = (first.backend().unwrap(), numbered(&first, "r", 1).block(0));
        let change = backend.change().unwrap();
        change.page(block).unwrap().write(0, &[7]).unwrap();
        drop((second.backend().unwrap(), second));
        for dir in ["", "data", "wal"] {
            files_in(me.dir().join(dir))
                .iter()
                .for_each(|file| drop(fs::read(file)));
        }
        me.say("closed");
        me.hear();
        change.commit().unwrap();
        assert_eq!(get(&backend, block), 7);
    });
    nosy.expect("closed");
    // A real death makes the supervisor look at every slot.
    rig.work(&[Job::Transfer, Job::Die]);
    wait_until("that one is reaped", || rig.status().reaped > 0);
    assert!(rig.status().processes.iter().any(|it| it.pid == nosy.pid()));
    nosy.finish();
    rig.assert_unharmed();
}

#[test]
fn thirty_two_processes_race_to_create_open_and_close_while_some_are_killed() {
    const ROUNDS: u64 = 6;
    let scratch = Scratch::new();
    let racer = Client::launch(scratch.store(), |me| {
        me.hear();
        for _ in 0..ROUNDS {
            let store = small("linger=0").open(me.dir()).unwrap();
            let (backend, relation) = (store.backend().unwrap(), store.relation("r").unwrap());
            store.extend(&relation, 1).unwrap();
            let change = backend.change().unwrap();
            let mut page = change.page(relation.block(0)).unwrap();
            let count = number_in(&page) + 1;
            page.write(0, &count.to_le_bytes()).unwrap();
            backend.flush(change.commit().unwrap()).unwrap();
            me.say(count);
            drop((backend, relation, store));
            thread::sleep(Duration::from_millis(u64::from(process::id()) % 4 * 20));
        }
    });
    let mut racers: Vec<_> = (0..32).map(|_| racer.start()).collect();
    racers.iter_mut().for_each(|racer| racer.tell("go"));
    let (victims, survivors) = racers.split_at_mut(8);
    for (victim, pause) in victims.iter_mut().zip(0..) {
        thread::sleep(Duration::from_millis(pause * 3));
        victim.kill();
    }
    survivors.iter_mut().for_each(Client::finish);

    // Two creators, or two pools, would hand out some count twice.
    let said = racers
        .iter()
        .flat_map(|it| std::iter::from_fn(|| it.try_hear()));
    let mut counts: Vec<u64> = said.map(|line| line.parse().unwrap()).collect();
    counts.sort_unstable();
    assert!(counts.len() as u64 >= 24 * ROUNDS && counts.is_sorted_by(|a, b| a < b));
    let pond = Pond::open(scratch, small(""));
    assert!(numbers_of(&pond, "r")[0] >= *counts.last().unwrap());
    assert_eq!(segments(pond.dir()).len(), 1);
    assert_sound(&pond);
}
