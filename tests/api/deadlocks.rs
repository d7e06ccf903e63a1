//! Every wait of one thread counts as that thread's, whichever slot it is in.

use std::thread;

use millpond::{Error, ErrorKind, Outcome, Result, Store};

use crate::common::pond::*;
use crate::common::wait_until;

/// Holds a guard, and makes `call` while a change that holds a dirty page waits for that guard.
fn behind_own_guard(call: fn(&Store) -> Result<()>) -> Error {
    let pond = Pond::new("background_writes=off");
    let relation = numbered(&pond, "r", 2);
    let reader = pond.backend().unwrap();
    let error = thread::scope(|scope| {
        let _guard = reader.read(relation.block(1)).unwrap();
        scope.spawn(|| {
            let writer = pond.backend().unwrap();
            let change = writer.change().unwrap();
            for block in relation.blocks(0..2) {
                change.page(block).unwrap().write(0, &[7]).unwrap();
            }
            change.commit().unwrap();
        });
        wait_until("the writer waits", || {
            let processes = millpond::status(pond.dir()).unwrap().processes;
            processes
                .iter()
                .flat_map(|it| &it.waiting)
                .any(|wait| wait.what == "a read guard")
        });
        refused(call(&pond), ErrorKind::Deadlock)
    });
    call(&pond).unwrap();
    assert_eq!(numbers(&pond, &relation), [7, 7]);
    error
}

#[test]
fn a_checkpoint_or_snapshot_behind_its_callers_own_guard_is_a_retryable_error() {
    for call in [Store::checkpoint, |store: &Store| {
        store.snapshot().map(drop)
    }] {
        let error = behind_own_guard(call);
        assert!(error.is_retryable() && error.outcome() == Outcome::NotApplied);
    }
}

#[test]
fn a_checkpoint_inside_its_callers_own_change_is_a_retryable_error() {
    let pond = Pond::new("background_writes=off");
    let (block, backend) = (numbered(&pond, "r", 1).block(0), pond.backend().unwrap());
    let change = backend.change().unwrap();
    change.page(block).unwrap().write(0, &[7]).unwrap();
    refused(pond.checkpoint(), ErrorKind::Deadlock);
    change.commit().unwrap();
    pond.checkpoint().unwrap();
}

#[test]
fn two_backends_of_one_thread_do_not_wait_for_each_other_for_ever() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let [first, second] = [(); 2].map(|()| pond.backend().unwrap());

    let _guard = first.read(relation.block(0)).unwrap();
    refused(put(&second, relation.block(0), 7), ErrorKind::Deadlock);

    let change = second.change().unwrap();
    change.page(relation.block(1)).unwrap();
    refused(first.read(relation.block(1)), ErrorKind::Deadlock);
}

#[test]
fn a_backend_that_moves_to_another_thread_is_waited_for() {
    let pond = Pond::new("");
    let block = numbered(&pond, "r", 1).block(0);
    let (moved, writer) = (pond.backend().unwrap(), pond.backend().unwrap());
    assert_eq!(get(&moved, block), 1);

    let (held, is_held) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let dir = pond.dir();
        scope.spawn(move || {
            let _guard = moved.read(block).unwrap();
            held.send(()).unwrap();
            wait_until("the writer waits", || {
                let processes = millpond::status(&dir).unwrap().processes;
                processes.iter().any(|it| it.waiting.is_some())
            });
            // Time for a wrong verdict.
            thread::sleep(std::time::Duration::from_millis(50));
        });
        is_held.recv().unwrap();
        put(&writer, block, 2).unwrap();
    });
}

#[test]
fn threads_that_resize_their_own_relations_and_checkpoint_never_deadlock() {
    let pond = Pond::new("");
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let (pond, relation) = (&pond, pond.relation(name).unwrap());
            scope.spawn(move || {
                for _ in 0..150 {
                    pond.extend(&relation, 8).unwrap();
                    pond.checkpoint().unwrap();
                    pond.truncate(&relation, 1).unwrap();
                    pond.checkpoint().unwrap();
                }
            });
        }
    });
    assert_eq!(pond.stats().deadlocks, 0);
}

#[test]
fn a_host_can_end_a_wait_for_a_page_a_lock_or_a_slot() {
    fn interrupted<T: std::fmt::Debug>(wait: impl FnOnce() -> Result<T> + Send) {
        let wait = || refused(millpond::interruptible(|| true, wait), ErrorKind::Cancelled);
        let error = thread::scope(|scope| scope.spawn(wait).join().unwrap());
        assert_eq!(error.outcome(), Outcome::NotApplied);
    }
    let pond = Pond::new("max_backends=4");
    let (store, block) = (Store::clone(&pond), numbered(&pond, "r", 1).block(0));
    let holder = store.backend().unwrap();
    let (change, mode) = (holder.change().unwrap(), millpond::LockMode::Exclusive);
    let held = (change.page(block), holder.lock("key", mode));
    interrupted(|| store.lend()?.read(block).map(drop));
    interrupted(|| store.lock("key", mode));
    interrupted(|| (0..100).map(|_| store.lend()).collect::<Result<Vec<_>>>());
    drop(held);
    drop((change, store.lock("key", mode).unwrap()));
    assert_no_leaks(&store);
}
