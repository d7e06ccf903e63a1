//! Long changes: any number of pages and the catalog, all or nothing.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use millpond::{Backend, ErrorKind, LongChange, Outcome, Relation, Store};

use crate::common::pond::*;
use crate::common::{Client, wait_until};

/// A small one commits as one record, and a large one by way of its shadow.
const SIZES: [u32; 2] = [4, 700];

fn fill(backend: &Backend, relation: &Relation, pages: u32, number: u64) {
    for block in relation.blocks(0..pages.into()) {
        put(backend, block, number).unwrap();
    }
}

#[test]
fn it_is_seen_by_itself_alone_until_it_commits_and_then_lasts() {
    for pages in SIZES {
        let pond = Pond::new("max_wal_size=2M");
        {
            let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", pages + 1));
            let (earlier, before) = (pond.view().unwrap(), contents(&backend));
            let long = backend.long_change(&[&relation]).unwrap();
            fill(&long, &relation, pages, 7);
            put_new(&long, relation.block(pages + 2), 9).unwrap();
            refused(
                put_new(&long, relation.block(pages), 9),
                ErrorKind::BlockInUse,
            );
            let after = contents(&long);
            assert_eq!(contents(&backend), before);

            let lsn = long.commit().unwrap();
            assert!(backend.durable_lsn() >= lsn);
            assert_eq!((contents(&backend), contents(&earlier)), (after, before));
        }
        let pond = pond.crash();
        let expected = [vec![7; pages as usize], vec![u64::from(pages) + 1, 0, 9]];
        assert_eq!(numbers_of(&pond, "r"), expected.concat());
        assert_sound(&pond);
    }
}

fn rearrange(store: &Store) -> LongChange {
    let open = |name| store.existing_relation(name).unwrap();
    let long = store.long_change(&[&open("cut")]).unwrap();
    fill(&long, &open("cut"), 300, 7);
    long.truncate(&open("cut"), 1).unwrap();
    long.extend(&open("cut"), 3).unwrap();
    long.drop_relation(&open("gone")).unwrap();
    long.rename(&open("moved"), "gone").unwrap();
    let made = long.create_relation("moved").unwrap();
    put_new(&long, made.block(1), 8).unwrap();
    long
}

#[test]
fn its_steps_on_the_catalog_come_together_or_not_at_all() {
    let pond = Pond::new("");
    let before = {
        for (name, pages) in [("cut", 300), ("gone", 1), ("moved", 2)] {
            numbered(&pond, name, pages);
        }
        contents(&pond.backend().unwrap())
    };
    drop(rearrange(&pond));
    assert_sound(&pond);
    let mut victim = Client::start(pond.dir(), |me| {
        let _long = rearrange(&Store::open(me.dir()).unwrap());
        me.say("open");
        me.park();
    });
    victim.expect("open");
    assert_eq!(contents(&pond.backend().unwrap()), before);
    victim.kill();
    assert_sound(&pond);
    assert_eq!(contents(&pond.backend().unwrap()), before);

    let view = pond.view().unwrap();
    rearrange(&pond).commit().unwrap();
    assert_eq!(contents(&view), before);
    drop(view);
    let pond = pond.crash();
    let found = ["cut", "gone", "moved"].map(|name| numbers_of(&pond, name));
    assert_eq!(found, [vec![7, 0, 0], vec![1, 2], vec![0, 8]]);
    assert_sound(&pond);
}

#[test]
fn writers_of_its_relations_wait_and_others_do_not() {
    let pond = Pond::new("");
    let [taken, other] = ["taken", "other"].map(|name| numbered(&pond, name, 2));
    let backend = pond.backend().unwrap();
    let begun = backend.change().unwrap();
    begun.page(taken.block(1)).unwrap().write(0, &[9]).unwrap();
    let long = pond.long_change(&[&taken]).unwrap();
    assert!(refused(begun.commit(), ErrorKind::Busy).is_retryable());

    put(&long, taken.block(0), 10).unwrap();
    let error = refused(put(&long, other.block(0), 10), ErrorKind::InvalidInput);
    assert_mentions(&error, &["other", "take"]);
    let second = pond.backend().unwrap();
    put(&second, other.block(0), 20).unwrap();
    assert_eq!(get(&long, other.block(0)), 20);
    assert!(
        second
            .change()
            .unwrap()
            .try_page(taken.block(0))
            .unwrap()
            .is_none()
    );
    // This thread would wait for itself.
    refused(put(&second, taken.block(0), 30), ErrorKind::Deadlock);

    thread::scope(|scope| {
        scope.spawn(|| {
            let backend = pond.backend().unwrap();
            let change = backend.change().unwrap();
            let mut page = change.page(taken.block(0)).unwrap();
            let next = number_in(&page) + 1;
            page.write(0, &next.to_le_bytes()).unwrap();
            change.commit().unwrap();
        });
        await_wait_for(&pond, "a relation lock");
        long.commit().unwrap();
    });
    assert_eq!(numbers(&pond, &taken), [11, 2]);
}

#[test]
fn its_commit_waits_for_a_guard_and_lets_other_readers_by() {
    for pages in SIZES {
        let pond = Pond::new("");
        let (reader, relation) = (pond.backend().unwrap(), numbered(&pond, "r", pages + 1));
        thread::scope(|scope| {
            let guard = reader.read(relation.block(0)).unwrap();
            scope.spawn(|| {
                let long = pond.long_change(&[&relation]).unwrap();
                fill(&long, &relation, pages, 0);
                long.commit().unwrap();
            });
            await_wait_for(&pond, "a read guard");
            let patience = Duration::from_secs(30);
            let next = reader.read_within(relation.block(1), patience).unwrap();
            assert_eq!((number_in(&guard), number_in(&next)), (1, 2));
        });
        assert_eq!(get(&reader, relation.block(1)), 0);
    }
}

#[test]
fn a_committed_change_that_cannot_be_installed_yet_is_read_dumped_and_recovered_whole() {
    let pond = Pond::new("");
    let expected = [vec![7; 300], vec![301]].concat();
    {
        let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 301));
        // The guard of a view lets it commit, and holds up the install of that page.
        let earlier = pond.view().unwrap();
        let guard = earlier.read(relation.block(150)).unwrap();
        let long = pond.long_change(&[&relation]).unwrap();
        fill(&long, &relation, 300, 7);
        let lsn = long.commit().unwrap();

        let during = pond.view().unwrap();
        assert_eq!(numbers_through(&during, &relation)[151..], expected[151..]);
        assert_eq!(numbers(&pond, &relation), expected);
        assert!(backend.read(relation.block(200)).unwrap().lsn() >= lsn);
        pond.copy(&relation, "copy").unwrap();
        assert_eq!(number_in(&guard), 151);
        crate::common::kill_group(pond.dir());
    }
    let pond = pond.crash();
    assert_eq!(
        [numbers_of(&pond, "r"), numbers_of(&pond, "copy")],
        [&expected[..]; 2]
    );
    assert_sound(&pond);
}

#[test]
fn two_that_take_relations_in_opposite_orders_do_not_wait_for_ever() {
    let pond = Pond::new("");
    let [left, right] = ["left", "right"].map(|name| numbered(&pond, name, 1));
    let both_have_one = std::sync::Barrier::new(2);
    let swap = |first: &Relation, second: &Relation, number| {
        let long = pond.long_change(&[first])?;
        put(&long, first.block(0), number)?;
        both_have_one.wait();
        long.take(second)?;
        put(&long, second.block(0), number)?;
        long.commit().map(|_| number)
    };
    let outcomes = thread::scope(|scope| {
        let other = scope.spawn(|| swap(&right, &left, 8));
        [swap(&left, &right, 7), other.join().unwrap()]
    });
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    let (number, error) = (
        won[0].clone().unwrap(),
        refused(lost[0].clone(), ErrorKind::Deadlock),
    );
    assert_eq!(error.outcome(), Outcome::NotApplied);
    assert_eq!(
        [numbers(&pond, &left), numbers(&pond, &right)],
        [[number]; 2]
    );
}

#[test]
fn one_that_loses_a_name_applies_nothing() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let long = pond.long_change(&[&relation]).unwrap();
    put(&long, relation.block(0), 7).unwrap();
    let made = long.create_relation("new").unwrap();
    refused(long.create_relation("new"), ErrorKind::AlreadyExists);
    refused(long.rename(&made, "r"), ErrorKind::AlreadyExists);
    let other = pond.backend().unwrap();
    refused(other.read(made.block(0)), ErrorKind::StaleHandle);
    refused(put_new(&other, made.block(0), 8), ErrorKind::StaleHandle);
    numbered(&pond, "new", 1);
    refused(long.commit(), ErrorKind::AlreadyExists);
    assert_eq!(numbers(&pond, &relation), [1, 2]);
    assert_sound(&pond);
}

#[test]
fn a_role_installs_what_a_dead_process_committed() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 300);
    let view = pond.view().unwrap();
    let guard = view.read(relation.block(100)).unwrap();
    let mut victim = Client::start(pond.dir(), |me| {
        let store = Store::open(me.dir()).unwrap();
        let relation = store.relation("r").unwrap();
        let long = store.long_change(&[&relation]).unwrap();
        fill(&long, &relation, 300, 7);
        long.commit().unwrap();
    });
    await_wait_for(&pond, "a read guard");
    victim.kill();
    drop(guard);
    wait_until("the shadow is gone", || {
        millpond::__private::lab::audit(&pond).is_empty()
    });
    assert!(numbers_through(&view, &relation).into_iter().eq(1..=300));
    drop(view);
    assert_eq!(numbers(&pond, &relation), [7; 300]);
    assert_sound(&pond);
}

#[test]
fn the_bgwriter_writes_behind_one_that_goes_in_order() {
    let pond = Pond::new("pool_size=16M");
    let relation = numbered(&pond, "r", 400);
    pond.checkpoint().unwrap();
    let written = || io_total(&pond, |io| io.pages_written);
    let (before, long) = (written(), pond.long_change(&[&relation]).unwrap());
    (relation.blocks(0..400)).for_each(|block| _ = put(&long, block, 7).unwrap());
    wait_until("most of it is written", || written() >= before + 256);
    put(&long, relation.block(0), 8).unwrap();
    long.commit().unwrap();
    assert_eq!(numbers(&pond, &relation)[..2], [8, 7]);
    assert_sound(&pond);
}

#[test]
fn whoever_waits_for_a_long_change_goes_before_the_next() {
    const ROUNDS: u64 = 20;
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    for is_long in [false, true] {
        let write = |number| {
            if is_long {
                let long = pond.long_change(&[&relation])?;
                put(&long, relation.block(0), number).and_then(|_| long.commit())
            } else {
                put(&pond.backend()?, relation.block(0), number)
            }
        };
        let goes_first = |&number: &u64| {
            thread::scope(|scope| {
                let first = pond.long_change(&[&relation]).unwrap();
                scope.spawn(move || write(number).unwrap());
                await_wait_for(&pond, "a relation lock");
                drop(first);
                let next = pond.long_change(&[&relation]).unwrap();
                get(&next, relation.block(0)) == number
            })
        };
        // A waiter that is kept from the processor for long loses its turn.
        let served = (100..100 + ROUNDS).filter(goes_first).count() as u64;
        assert!(served > ROUNDS * 3 / 4, "{served} of {ROUNDS}");
    }
}

#[test]
fn a_change_that_has_waited_keeps_its_turn_until_it_ends() {
    const ROUNDS: u64 = 20;
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    let write_slowly = |awake: mpsc::Sender<()>| {
        let backend = pond.backend().unwrap();
        let change = backend.change().unwrap();
        change
            .page(relation.block(0))
            .unwrap()
            .write(0, b"x")
            .unwrap();
        awake.send(()).unwrap();
        thread::sleep(Duration::from_millis(2));
        change.commit().is_ok()
    };
    let commits = |_: &u64| {
        thread::scope(|scope| {
            let (first, (awake, woken)) =
                (pond.long_change(&[&relation]).unwrap(), mpsc::channel());
            let writer = scope.spawn(|| write_slowly(awake));
            await_wait_for(&pond, "a relation lock");
            drop(first);
            woken.recv().unwrap();
            let _next = pond.long_change(&[&relation]).unwrap();
            writer.join().unwrap()
        })
    };
    let served = (0..ROUNDS).filter(commits).count() as u64;
    assert!(served > ROUNDS * 3 / 4, "{served} of {ROUNDS}");
}
