//! Commits on condition that names have not changed.

use std::thread;

use millpond::{ErrorKind, Lookups, Relation, Store};

use crate::common::Client;
use crate::common::pond::*;

/// Commits a 7 to the first page.
type Commit = fn(&Store, &Relation, &Lookups, &dyn Fn()) -> millpond::Result<millpond::Lsn>;

/// Each kind of commit calls the closure once its change is ready.
const COMMITS: [Commit; 3] = [
    |store, relation, lookups, meanwhile| {
        let backend = store.backend()?;
        let change = backend.change()?;
        (change.page(relation.block(0))?).write(0, &7_u64.to_le_bytes())?;
        meanwhile();
        change.commit_if(lookups)
    },
    |store, relation, lookups, meanwhile| {
        let long = store.long_change(&[relation])?;
        put(&long, relation.block(0), 7)?;
        meanwhile();
        long.commit_if(lookups)
    },
    |store, relation, lookups, meanwhile| {
        let long = store.long_change(&[relation])?;
        put(&long, relation.block(0), 7)?;
        long.create_relation("of its own")?;
        meanwhile();
        long.commit_if(lookups)
    },
];

#[test]
fn a_commit_fails_if_and_only_if_a_name_that_it_noted_has_changed() {
    type Alteration = fn(&Store, &Relation);
    let alterations: [(Alteration, bool); 6] = [
        (|_, _| (), true),
        (|store, _| _ = store.relation("unrelated").unwrap(), true),
        (|store, _| _ = store.relation("absent").unwrap(), false),
        (|store, it| _ = store.rename(it, "moved").unwrap(), false),
        (|store, it| store.drop_relation(it).unwrap(), false),
        (
            |store, it| _ = store.replace(it, &numbered(store, "new", 1)).unwrap(),
            false,
        ),
    ];
    let pond = Pond::new("");
    for (commit, (alter, holds)) in COMMITS
        .iter()
        .flat_map(|commit| alterations.map(|it| (commit, it)))
    {
        let (data, present) = (numbered(&pond, "data", 1), numbered(&pond, "present", 1));
        let mut lookups = Lookups::new();
        lookups.note("present", Some(&present));
        lookups.note("absent", None);
        let outcome = commit(&pond, &data, &lookups, &|| alter(&pond, &present));
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            (!holds).then_some(ErrorKind::Conflict)
        );
        assert_eq!(numbers(&pond, &data), [if holds { 7 } else { 1 }]);
        assert_eq!(lookups.check(&pond).is_ok(), holds);
        for relation in pond.relations().unwrap() {
            pond.drop_relation(&relation).unwrap();
        }
    }
    assert_sound(&pond);
}

#[test]
fn a_listing_is_outdated_by_any_name_but_the_commits_own() {
    for commit in COMMITS {
        let pond = Pond::new("");
        let data = numbered(&pond, "data", 1);
        let listed = || {
            let mut lookups = Lookups::new();
            lookups.note_all(&pond.relations().unwrap());
            lookups
        };
        let create = || _ = pond.relation("unrelated").unwrap();
        refused(
            commit(&pond, &data, &listed(), &create),
            ErrorKind::Conflict,
        );
        commit(&pond, &data, &listed(), &|| ()).unwrap();
    }
}

#[test]
fn a_page_that_was_only_read_must_still_have_its_relation() {
    let pond = Pond::new("");
    let backend = pond.backend().unwrap();
    for writes in [false, true] {
        let (read, written) = (
            numbered(&pond, "read", 1),
            pond.relation("written").unwrap(),
        );
        let change = backend.change().unwrap();
        change.page(read.block(0)).unwrap();
        if writes {
            change.next_page(&written).unwrap();
        }
        pond.drop_relation(&read).unwrap();
        refused(change.commit_if(&Lookups::new()), ErrorKind::StaleHandle);
        assert_eq!(written.pages().unwrap(), 0);
    }
}

#[test]
fn a_part_of_a_long_change_takes_no_lookups() {
    let pond = Pond::new("");
    let long = pond.long_change(&[]).unwrap();
    refused(
        long.change().unwrap().commit_if(&Lookups::new()),
        ErrorKind::InvalidInput,
    );
}

const GATE: &str = "a long change that runs alone";

#[test]
fn a_long_change_that_runs_alone_keeps_others_from_starting_until_it_dies() {
    let pond = Pond::new("");
    let (data, other) = (numbered(&pond, "data", 1), numbered(&pond, "other", 1));
    let starts: [&(dyn Fn() -> millpond::Result<()> + Sync); 4] = [
        &|| pond.create_relation("created").map(drop),
        &|| pond.build("built").map(drop),
        &|| pond.long_change(&[]).map(drop),
        &|| pond.drop_relation(&other),
    ];
    for start in starts {
        let mut holder = Client::start(pond.dir(), |me| {
            let store = Store::open(me.dir()).unwrap();
            let _long = store.long_change_alone(&[]).unwrap();
            me.say("alone");
            me.hear();
        });
        assert_eq!(holder.hear(), "alone");
        thread::scope(|scope| {
            scope.spawn(|| start().unwrap());
            await_wait_for(&pond, GATE);
            put(&pond.backend().unwrap(), data.block(0), 7).unwrap();
            holder.kill();
        });
    }
    assert_sound(&pond);
}

#[test]
fn it_stops_neither_its_own_thread_nor_one_that_it_waits_for() {
    let pond = &Pond::new("");
    let data = &numbered(pond, "data", 1);
    let earlier = pond.long_change(&[data]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _alone = pond.long_change_alone(&[data]).unwrap();
            pond.create_relation("from its own thread").unwrap();
        });
        await_wait_for(pond, "a relation lock");
        pond.create_relation("from the thread in its way").unwrap();
        drop(earlier);
    });
    assert_eq!(names(pond).len(), 3);
}
