//! Backends on loan.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use millpond::LockMode;

use crate::common::pond::{Pond, get, number_in, numbered, numbers, put, small};

#[test]
fn many_threads_share_a_few_slots() {
    let pond = Pond::new("max_backends=2");
    let relation = numbered(&pond, "counter", 1);
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                for _ in 0..50 {
                    let backend = pond.lend().unwrap();
                    let change = backend.change().unwrap();
                    let mut page = change.page(relation.block(0)).unwrap();
                    page.write(0, &(number_in(&page) + 1).to_le_bytes())
                        .unwrap();
                    backend.flush(change.commit().unwrap()).unwrap();
                }
            });
        }
    });
    assert_eq!(numbers(&pond, &relation), [1 + 32 * 50]);
}

#[test]
fn neither_idle_nor_busy_borrowers_keep_a_slot_from_others() {
    let pond = Pond::new("max_backends=1");
    let other = small("").open(pond.dir()).unwrap();
    drop(pond.lend().unwrap());
    drop(other.backend().unwrap());

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                drop(pond.lend().unwrap());
            }
        });
        let taken = (0..10).try_for_each(|_| {
            thread::sleep(std::time::Duration::from_millis(5));
            other.backend().map(drop)
        });
        is_over.store(true, Relaxed);
        taken.unwrap();
    });
}

#[test]
fn a_backend_can_be_borrowed_when_every_slot_is_taken_for_good() {
    let pond = Pond::new("max_backends=1");
    let relation = numbered(&pond, "pages", 1);
    let _backend = pond.backend().unwrap();
    assert_eq!(get(&pond.lend().unwrap(), relation.block(0)), 1);
}

#[test]
fn what_a_borrower_leaks_does_not_reach_the_next() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "pages", 1);
    let backend = pond.lend().unwrap();
    std::mem::forget(backend.read(relation.block(0)).unwrap());
    drop(backend);
    let backend = pond.lend().unwrap();
    std::mem::forget(backend.change().unwrap());
    drop(backend);
    put(&pond.lend().unwrap(), relation.block(0), 7).unwrap();

    let (backend, other) = (pond.lend().unwrap(), pond.backend().unwrap());
    std::mem::forget(backend.lock("key", LockMode::Exclusive).unwrap());
    drop(backend);
    assert!(other.try_lock("key", LockMode::Shared).unwrap().is_some());
}

#[test]
fn the_last_handle_flushes_what_borrowers_committed() {
    let pond = Pond::new("wal_flush_delay=10s");
    let store = small("").open(pond.dir()).unwrap();
    let relation = numbered(&store, "pages", 1);
    let lsn = put(&store.lend().unwrap(), relation.block(0), 7).unwrap();
    drop(store);
    assert!(pond.backend().unwrap().durable_lsn() >= lsn);
}
