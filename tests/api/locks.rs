//! Locks on users' keys.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use millpond::LockMode::{Exclusive, Shared};
use millpond::{ErrorKind, MAX_LOCK_KEY_BYTES, Result, Store};

use crate::common::Client;
use crate::common::pond::*;

#[test]
fn modes_exclude_each_other_and_outlive_changes() {
    let pond = Pond::new("");
    let (block, [ours, theirs]) = (
        numbered(&pond, "r", 1).block(0),
        [(); 2].map(|()| pond.backend().unwrap()),
    );
    let admits = || [Shared, Exclusive].map(|mode| theirs.try_lock("key", mode).unwrap().is_some());
    let mut lock = ours.lock("key", Shared).unwrap();
    put(&ours, block, 7).unwrap();
    assert_eq!(admits(), [true, false]);
    assert!(theirs.try_lock("key ", Exclusive).unwrap().is_some());

    let company = theirs.lock("key", Shared).unwrap();
    assert!(!lock.try_upgrade().unwrap());
    refused(
        lock.upgrade_within(Duration::from_millis(5)),
        ErrorKind::TimedOut,
    );
    assert_eq!((lock.mode(), admits()), (Shared, [true, false]));
    drop(company);
    lock.upgrade().unwrap();
    assert_eq!(admits(), [false, false]);
    refused(ours.lock("key", Shared), ErrorKind::Deadlock);
    refused(theirs.lock("key", Shared), ErrorKind::Deadlock);
    lock.downgrade();
    assert_eq!(admits(), [true, false]);
    drop(lock);
    assert_eq!(admits(), [true, true]);

    std::mem::forget(ours.lock("key", Exclusive).unwrap());
    drop(ours);
    assert_eq!(admits(), [true, true]);
}

#[test]
fn an_exclusive_waiter_keeps_later_sharers_out_and_status_shows_both() {
    let pond = Pond::new("");
    let (holder, late) = (pond.backend().unwrap(), pond.backend().unwrap());
    thread::scope(|scope| {
        let _held = holder.lock("key\n", Shared).unwrap();
        scope.spawn(|| pond.lock("key\n", Exclusive).map(drop).unwrap());
        await_wait_for(&pond, "a user's lock");
        assert!(late.try_lock("key\n", Shared).unwrap().is_none());
        assert!(holder.try_lock("key\n", Shared).unwrap().is_some());
        let locks = millpond::status(pond.dir()).unwrap().locks;
        let shown: Vec<_> = locks
            .iter()
            .map(|it| (&it.key[..], it.held, it.wanted))
            .collect();
        assert_eq!(
            shown,
            [
                (&b"key\n"[..], Some(Shared), None),
                (b"key\n", None, Some(Exclusive))
            ]
        );
    });
}

#[test]
fn a_lock_dies_with_its_process() {
    let pond = Pond::new("");
    let mut holder = Client::start(pond.dir(), |me| {
        let _lock = Store::open(me.dir())
            .unwrap()
            .lock("key", Exclusive)
            .unwrap();
        me.say("locked");
        me.park();
    });
    holder.expect("locked");
    thread::scope(|scope| {
        scope.spawn(|| pond.lock("key", Exclusive).map(drop).unwrap());
        await_wait_for(&pond, "a user's lock");
        holder.kill();
    });
    assert_sound(&pond);
}

/// Runs both at once. Each calls the barrier between its two steps, and just one must give way.
fn one_gives_way(
    first: impl Fn(&Barrier) -> Result<()> + Sync,
    second: impl Fn(&Barrier) -> Result<()>,
) {
    let barrier = Barrier::new(2);
    let outcomes = thread::scope(|scope| {
        let other = scope.spawn(|| first(&barrier));
        [second(&barrier), other.join().unwrap()]
    });
    let failures: Vec<_> = outcomes
        .into_iter()
        .filter_map(Result::err)
        .map(|it| it.kind())
        .collect();
    assert_eq!(failures, [ErrorKind::Deadlock]);
}

#[test]
fn cycles_through_locks_upgrades_pages_and_long_changes_are_broken() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    let (pond, block) = (&pond, relation.block(0));
    let two_locks = |first, second| {
        move |barrier: &Barrier| {
            let _first = pond.lock(first, Exclusive)?;
            barrier.wait();
            pond.lock(second, Exclusive).map(drop)
        }
    };
    one_gives_way(two_locks("a", "b"), two_locks("b", "a"));

    let upgrade = |barrier: &Barrier| {
        let mut lock = pond.lock("a", Shared)?;
        barrier.wait();
        lock.upgrade()
    };
    one_gives_way(upgrade, upgrade);

    let lock_then_page = |barrier: &Barrier| {
        let backend = pond.backend()?;
        let _lock = backend.lock("a", Exclusive)?;
        barrier.wait();
        put(&backend, block, 7).map(drop)
    };
    one_gives_way(lock_then_page, |barrier| {
        let backend = pond.backend()?;
        let _guard = backend.read(block)?;
        barrier.wait();
        backend.lock("a", Shared).map(drop)
    });
    one_gives_way(lock_then_page, |barrier| {
        let long = pond.long_change(&[&relation])?;
        barrier.wait();
        long.lock("a", Shared).map(drop)
    });
    assert_sound(pond);
}

#[test]
fn one_lock_too_many_and_too_long_a_key_are_refused() {
    let pond = Pond::new("max_locks=100");
    let backend = pond.backend().unwrap();
    let take = |number: u32| backend.lock(number.to_le_bytes(), Exclusive);
    let mut held: Vec<_> = (0..100).map(|number| take(number).unwrap()).collect();
    assert_mentions(
        &refused(take(100), ErrorKind::TooManyLocks),
        &["100", "max_locks"],
    );
    held.pop();
    (100..1000).for_each(|number| drop(take(number).unwrap()));
    drop(backend.lock([0; MAX_LOCK_KEY_BYTES], Shared).unwrap());
    refused(
        backend.lock([0; MAX_LOCK_KEY_BYTES + 1], Shared),
        ErrorKind::TooLarge,
    );
}

#[test]
fn no_two_threads_are_inside_an_exclusive_lock_at_once() {
    let (pond, count) = (Pond::new(""), AtomicU32::new(0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let backend = pond.backend().unwrap();
                for _ in 0..500 {
                    let _lock = backend.lock("count", Exclusive).unwrap();
                    let before = count.load(Relaxed);
                    thread::yield_now();
                    count.store(before + 1, Relaxed);
                }
            });
        }
    });
    assert_eq!(count.into_inner(), 2000);
}
