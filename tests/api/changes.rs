//! Changes: all of one happens, or none.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::{mem, thread};

use millpond::{Backend, Change, ErrorKind, MAX_CHANGE_PAGES, Outcome, PAYLOAD_SIZE, Relation};

use crate::common::pond::*;

/// Overwrites two pages in all the ways there are, and adds a third.
fn scribble<'b>(backend: &'b Backend, relation: &Relation) -> Change<'b> {
    let change = backend.change().unwrap();
    let mut first = change.page(relation.block(0)).unwrap();
    first.write(0, &[0xAA; 100]).unwrap();
    first.copy_within(0..100, 50).unwrap();
    first.write(90, &[0xBB; 100]).unwrap();
    let mut second = change.page(relation.block(1)).unwrap();
    second.bytes_mut(0..PAYLOAD_SIZE).unwrap().fill(0xCC);
    let mut third = change.new_page(relation.block(2)).unwrap();
    third.write(0, &[0xDD]).unwrap();
    change
}

fn payloads(pond: &Pond, name: &str) -> Vec<Vec<u8>> {
    let (backend, relation) = (pond.backend().unwrap(), pond.relation(name).unwrap());
    let blocks = relation.blocks(0..relation.pages().unwrap());
    blocks
        .map(|it| backend.read(it).unwrap().to_vec())
        .collect()
}

#[test]
fn drop_early_return_and_panic_all_roll_back() {
    fn by_drop(backend: &Backend, relation: &Relation) {
        drop(scribble(backend, relation));
    }
    fn by_early_return(backend: &Backend, relation: &Relation) {
        let attempt = || {
            let change = scribble(backend, relation);
            change.page(relation.block(99))?;
            change.commit()
        };
        refused(attempt(), ErrorKind::PastEnd);
    }
    fn by_panic(backend: &Backend, relation: &Relation) {
        let attempt = AssertUnwindSafe(|| {
            let _change = scribble(backend, relation);
            panic::resume_unwind(Box::new(()))
        });
        assert!(panic::catch_unwind(attempt).is_err());
    }

    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let before = payloads(&pond, "r");
    let backend = pond.backend().unwrap();
    for abandon in [by_drop, by_early_return, by_panic] {
        abandon(&backend, &relation);
        assert!(payloads(&pond, "r") == before);
    }
    assert_eq!(pond.stats().rollbacks, 3);
    assert_sound(&pond);
}

#[test]
fn a_forgotten_change_bars_the_next_and_rolls_back_with_its_backend() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let backend = pond.backend().unwrap();
    let change = scribble(&backend, &relation);
    refused(backend.change(), ErrorKind::ChangeInProgress);
    mem::forget(change);
    refused(backend.change(), ErrorKind::ChangeInProgress);

    drop(backend);
    assert_eq!(numbers(&pond, &relation), [1, 2]);
    assert_sound(&pond);
}

#[test]
fn redo_gives_the_same_bytes_as_the_commit() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let backend = pond.backend().unwrap();
    scribble(&backend, &relation).commit().unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let mut model = payloads(&pond, "r");
    for round in 0..300 {
        let block = random.u32(0..3);
        let mut expected = model[block as usize].clone();
        let change = backend.change().unwrap();
        let mut page = change.page(relation.block(block)).unwrap();
        for _ in 0..random.usize(1..40) {
            let len = random.usize(0..600);
            let [from, to] = [(); 2].map(|()| random.usize(0..=PAYLOAD_SIZE - len));
            if random.bool() {
                page.copy_within(from..from + len, to).unwrap();
                expected.copy_within(from..from + len, to);
            } else {
                random.fill(&mut expected[to..to + len]);
                let bytes = page.bytes_mut(to..to + len).unwrap();
                bytes.copy_from_slice(&expected[to..to + len]);
            }
        }
        if round % 4 != 0 {
            change.commit().unwrap();
            model[block as usize] = expected;
        }
    }
    pond.flush().unwrap();
    assert!(payloads(&pond, "r") == model);

    drop((backend, relation));
    assert!(payloads(&pond.crash(), "r") == model);
}

#[test]
fn the_largest_change_spans_relations_and_survives_a_crash() {
    let pond = Pond::new("pool_size=8M");
    let half = MAX_CHANGE_PAGES as u32 / 2;
    {
        let relations = ["a", "b"].map(|name| numbered(&pond, name, half + 1));
        let backend = pond.backend().unwrap();
        let change = backend.change().unwrap();
        for block in relations.iter().flat_map(|it| it.blocks(0..half.into())) {
            let mut page = change.page(block).unwrap();
            page.write(0, &[0xFF; PAYLOAD_SIZE]).unwrap();
        }
        refused(change.page(relations[0].block(half)), ErrorKind::TooLarge);
        backend.flush(change.commit().unwrap()).unwrap();
    }
    let pond = pond.crash();
    let mut expected = vec![u64::MAX; half as usize];
    expected.push(u64::from(half) + 1);
    assert_eq!(numbers_of(&pond, "a"), expected);
    assert_eq!(numbers_of(&pond, "b"), expected);
}

#[test]
fn only_an_unmodified_page_is_released_early() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let (backend, other) = (pond.backend().unwrap(), pond.backend().unwrap());
    let change = backend.change().unwrap();
    let looked_at = change.page(relation.block(0)).unwrap();
    let mut modified = change.page(relation.block(1)).unwrap();
    modified.write(0, &[9]).unwrap();

    change.release(looked_at).unwrap();
    refused(change.release(modified), ErrorKind::InvalidInput);
    put(&other, relation.block(0), 8).unwrap();
    assert!(other.try_read(relation.block(1)).unwrap().is_none());
    change.commit().unwrap();
    assert_eq!(numbers(&pond, &relation), [8, 9]);
}

#[test]
fn a_range_outside_the_payload_is_refused_and_changes_nothing() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    let before = payloads(&pond, "r");
    let backend = pond.backend().unwrap();
    let change = backend.change().unwrap();
    let mut page = change.page(relation.block(0)).unwrap();
    let (end, backwards) = (PAYLOAD_SIZE, std::ops::Range { start: 9, end: 3 });
    for result in [
        page.write(end - 1, &[1, 1]),
        page.write(usize::MAX, &[1]),
        page.bytes_mut(0..end + 1).map(drop),
        page.bytes_mut(backwards.clone()).map(drop),
        page.copy_within(0..8, end - 7),
        page.copy_within(0..8, usize::MAX),
        page.copy_within(end - 7..end + 1, 0),
        page.copy_within(backwards, 0),
    ] {
        refused(result, ErrorKind::InvalidInput);
    }
    change.commit().unwrap();
    assert!(payloads(&pond, "r") == before);
}

#[test]
fn a_new_page_needs_no_read_and_leaves_zeros_before_it() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 1);
    let backend = pond.backend().unwrap();
    let change = backend.change().unwrap();
    let mut page = change.new_page(relation.block(3)).unwrap();
    assert!(page.iter().all(|&byte| byte == 0));
    page.write(0, &[4]).unwrap();
    assert_eq!(relation.pages().unwrap(), 1);
    change.commit().unwrap();
    assert_eq!(io_total(&pond, |io| io.pages_read), 0);
    assert_eq!(numbers(&pond, &relation), [1, 0, 0, 4]);

    put_new(&backend, relation.block(1), 2).unwrap();
    numbered(&pond, "flood", 400);
    for used in [0, 1, 3] {
        refused(
            put_new(&backend, relation.block(used), 9),
            ErrorKind::BlockInUse,
        );
    }
    assert_eq!(numbers(&pond, &relation), [1, 2, 0, 4]);
}

#[test]
fn racing_appenders_each_get_blocks_of_their_own() {
    let pond = Pond::new("");
    let relation = pond.relation("log").unwrap();
    thread::scope(|scope| {
        for appender in 0..4_u64 {
            let (backend, relation) = (pond.backend().unwrap(), &relation);
            scope.spawn(move || {
                for number in appender * 200..(appender + 1) * 200 {
                    let change = backend.change().unwrap();
                    let mut page = change.next_page(relation).unwrap();
                    page.write(0, &number.to_le_bytes()).unwrap();
                    change.commit().unwrap();
                }
            });
        }
    });
    let mut found = numbers(&pond, &relation);
    found.sort_unstable();
    assert!(found.into_iter().eq(0..800));
}

#[test]
fn a_cycle_of_waits_ends_in_a_retryable_error_with_nothing_applied() {
    for parties in [2, 3] {
        let pond = Pond::new("");
        let relation = numbered(&pond, "r", parties);
        let all_hold_one = Barrier::new(parties as usize);
        let take_part = |party: u32| {
            let backend = pond.backend().unwrap();
            let add_ten_to_both = |meanwhile: &dyn Fn()| {
                let change = backend.change()?;
                for block in [party, (party + 1) % parties] {
                    let mut page = change.page(relation.block(block))?;
                    page.write(0, &(number_in(&page) + 10).to_le_bytes())?;
                    if block == party {
                        meanwhile();
                    }
                }
                change.commit()
            };
            let mut attempt = add_ten_to_both(&|| _ = all_hold_one.wait());
            while attempt.is_err() {
                let error = refused(attempt, ErrorKind::Deadlock);
                assert!(error.is_retryable() && error.outcome() == Outcome::NotApplied);
                attempt = add_ten_to_both(&|| ());
            }
        };
        thread::scope(|scope| {
            for party in 0..parties {
                scope.spawn(move || take_part(party));
            }
        });
        assert!(pond.stats().deadlocks > 0);
        let expected = (21..).take(parties as usize);
        assert!(numbers(&pond, &relation).into_iter().eq(expected));
    }
}
