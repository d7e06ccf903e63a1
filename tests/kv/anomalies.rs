//! The classic anomalies, by Adya's names, each as a fixed schedule of two or three transactions.

use std::sync::Barrier;
use std::thread;

use millpond::kv::{Map, Source, Transaction};
use millpond::{ErrorKind, Store};

use crate::common::pond::{await_wait_for, refused};
use crate::{Pond, key, pairs};

struct Case {
    store: Store,
    map: Map,
    /// Pads a transaction until it is too large to commit as one change.
    padding: Option<Map>,
}

/// Runs a schedule on x = 1 and y = 2, with commits of either kind.
fn in_each_size(schedule: impl Fn(&Case)) {
    for is_large in [false, true] {
        let pond = Pond::new();
        let padding = (0..600).map(|n| (key(n, 4), [0; 2900]));
        schedule(&Case {
            store: pond.store.clone(),
            map: pond.load("map", [("x", "1"), ("y", "2")]),
            padding: is_large.then(|| pond.load("padding", padding)),
        });
    }
}

impl Case {
    fn begin<const N: usize>(&self) -> [Transaction; N] {
        [(); N].map(|()| self.store.begin().unwrap())
    }

    fn get(&self, source: impl Source, key: &str) -> String {
        String::from_utf8(self.map.get(source, key).unwrap().unwrap_or_default()).unwrap()
    }

    fn put(&self, source: impl Source, key: &str, value: &str) {
        self.map.put(source, key, value).unwrap();
    }

    fn count(&self, source: impl Source, prefix: &str) -> usize {
        pairs(self.map.prefix(source, prefix)).len()
    }

    fn try_commit(&self, tx: Transaction) -> millpond::Result<()> {
        for (padding, n) in self
            .padding
            .iter()
            .flat_map(|map| (0..600).map(move |n| (map, n)))
        {
            padding.put(&tx, key(n, 4), [1; 2900])?;
        }
        tx.commit()
    }

    #[track_caller]
    fn commits(&self, tx: Transaction) {
        self.try_commit(tx).unwrap();
    }

    #[track_caller]
    fn conflicts(&self, tx: Transaction) {
        assert!(refused(self.try_commit(tx), ErrorKind::Conflict).is_retryable());
    }

    #[track_caller]
    fn holds(&self, expected: &str) {
        let entries = pairs(self.map.iter(&self.store)).into_iter();
        let shown =
            entries.map(|(key, value)| format!("{}={}", key.escape_ascii(), value.escape_ascii()));
        assert_eq!(Vec::from_iter(shown).join(" "), expected);
    }
}

#[test]
fn g0_writes_do_not_interleave() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        case.put(&a, "x", "a");
        case.put(&b, "x", "b");
        case.put(&b, "y", "b");
        case.put(&a, "y", "a");
        case.commits(a);
        case.holds("x=a y=a");
        case.commits(b);
        case.holds("x=b y=b");
    });
}

#[test]
fn g1a_no_read_of_an_aborted_write() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        case.put(&a, "x", "a");
        assert_eq!(case.get(&b, "x"), "1");
        drop(a);
        assert_eq!(case.get(&b, "x"), "1");
        case.commits(b);
        case.holds("x=1 y=2");
    });
}

#[test]
fn g1b_no_read_of_an_intermediate_write() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        case.put(&a, "x", "draft");
        assert_eq!(case.get(&b, "x"), "1");
        assert_eq!(case.get(&case.store, "x"), "1");
        case.put(&a, "x", "a");
        case.commits(a);
        assert_eq!(case.get(&b, "x"), "1");
        case.holds("x=a y=2");
    });
}

#[test]
fn g1c_no_circular_flow() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        case.put(&a, "x", "a");
        case.put(&b, "y", "b");
        assert_eq!([case.get(&a, "y"), case.get(&b, "x")], ["2", "1"]);
        case.commits(a);
        case.conflicts(b);
        case.holds("x=a y=2");
    });
}

#[test]
fn an_observed_transaction_does_not_vanish() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        for (tx, name) in [(&a, "a"), (&b, "b")] {
            case.put(tx, "x", name);
            case.put(tx, "y", name);
        }
        case.commits(a);
        let [reader] = case.begin();
        assert_eq!(case.get(&reader, "x"), "a");
        case.commits(b);
        assert_eq!(case.get(&reader, "y"), "a");
        reader.commit().unwrap();
    });
}

#[test]
fn p4_no_update_is_lost() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        assert_eq!([case.get(&a, "x"), case.get(&b, "x")], ["1", "1"]);
        case.put(&a, "x", "a");
        case.put(&b, "x", "b");
        case.commits(a);
        case.conflicts(b);
        case.holds("x=a y=2");
    });
}

#[test]
fn g_single_no_read_skew() {
    in_each_size(|case| {
        let [reader, writer, b] = case.begin();
        assert_eq!([case.get(&reader, "x"), case.get(&writer, "x")], ["1", "1"]);
        case.put(&b, "x", "b");
        case.put(&b, "y", "b");
        case.commits(b);
        assert_eq!(case.get(&reader, "y"), "2");
        reader.commit().unwrap();
        assert!(case.map.delete(&writer, "y").unwrap());
        case.conflicts(writer);
    });
}

#[test]
fn g2_item_no_write_skew() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        for tx in [&a, &b] {
            assert_eq!([case.get(tx, "x"), case.get(tx, "y")], ["1", "2"]);
        }
        case.put(&a, "x", "0");
        case.put(&b, "y", "0");
        case.commits(a);
        case.conflicts(b);
        case.holds("x=0 y=2");
    });
}

#[test]
fn no_phantom_appears_or_goes() {
    in_each_size(|case| {
        for write in [Some("new"), None] {
            let [a] = case.begin();
            let before = case.count(&a, "room/");
            let old = case.map.get(&case.store, "room/1").unwrap();
            assert!(
                case.map
                    .compare_and_swap(
                        &case.store,
                        "room/1",
                        old.as_deref(),
                        write.map(str::as_bytes)
                    )
                    .unwrap()
            );
            assert_eq!(case.count(&a, "room/"), before);
            case.put(&a, "x", "counted");
            case.conflicts(a);
        }
        case.holds("x=1 y=2");
    });
}

#[test]
fn g2_no_write_skew_over_a_range() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        assert_eq!([case.count(&a, "room/"), case.count(&b, "room/")], [0, 0]);
        case.put(&a, "room/a", "9:00");
        case.put(&b, "room/b", "9:00");
        case.commits(a);
        case.conflicts(b);
        case.holds("room/a=9:00 x=1 y=2");
    });
}

#[test]
fn a_key_that_was_absent_must_stay_so() {
    in_each_size(|case| {
        let [a] = case.begin();
        assert_eq!(case.get(&a, "z"), "");
        case.put(&a, "x", "a");
        case.put(&case.store, "z", "3");
        case.conflicts(a);
    });
}

#[test]
fn a_reader_does_not_expose_two_writers_out_of_order() {
    in_each_size(|case| {
        let [withdrawal] = case.begin();
        assert_eq!(case.count(&withdrawal, ""), 2);
        case.put(&case.store, "y", "deposit");
        let [report] = case.begin();
        assert_eq!(
            [case.get(&report, "x"), case.get(&report, "y")],
            ["1", "deposit"]
        );
        report.commit().unwrap();
        case.put(&withdrawal, "x", "overdrawn");
        case.conflicts(withdrawal);
    });
}

#[test]
fn neighbours_in_one_leaf_do_not_conflict() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        for (tx, key) in [(&a, "x"), (&b, "y")] {
            case.put(tx, key, &(case.get(tx, key) + "0"));
        }
        case.commits(a);
        case.commits(b);
        case.holds("x=10 y=20");

        // A scan has read only as far as it went, however far it read ahead.
        let [head, tail] = case.begin();
        assert_eq!(case.map.first(&head).unwrap().unwrap().0, b"x");
        assert_eq!(case.map.last(&tail).unwrap().unwrap().0, b"y");
        case.put(&head, "x", "head");
        case.put(&tail, "y", "tail");
        case.put(&case.store, "xx", "between");
        case.commits(head);
        case.commits(tail);
        case.holds("x=head xx=between y=tail");
    });
}

#[test]
fn a_map_that_was_missing_must_stay_so() {
    in_each_size(|case| {
        let [a, b] = case.begin();
        refused(Map::open_existing(&a, "later"), ErrorKind::NotFound);
        assert!(Map::list(&b).unwrap().contains(&"map".into()));
        Map::open(&case.store, "later").unwrap();
        for tx in [a, b] {
            case.put(&tx, "x", "alone");
            case.conflicts(tx);
        }
    });
}

#[test]
fn a_map_that_appears_in_the_midst_of_a_commit_is_not_missed() {
    in_each_size(|case| {
        let [a] = case.begin();
        refused(Map::open_existing(&a, "later"), ErrorKind::NotFound);
        case.put(&a, "x", "alone");
        let (backend, relation) = (case.store.backend().unwrap(), case.store.relation("map"));
        let leaf = backend.read(relation.unwrap().block(1)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| case.conflicts(a));
            await_wait_for(&case.store, "a read guard");
            Map::open(&case.store, "later").unwrap();
            drop(leaf);
        });
        case.holds("x=1 y=2");
    });
}

#[test]
fn no_write_skew_over_names() {
    let pond = Pond::new();
    let (store, start) = (&pond.store, &Barrier::new(2));
    for round in 0..10 {
        let names = ["a", "b"].map(|name| format!("{name}{round}"));
        let rivals = [0, 1].map(|side| {
            let tx = store.begin().unwrap();
            let rival = Map::open_existing(&tx, &names[1 - side]);
            refused(rival, ErrorKind::NotFound);
            Map::open(&tx, &names[side]).unwrap();
            tx
        });
        let outcomes = thread::scope(|scope| {
            let commits = rivals.map(|tx| {
                scope.spawn(move || {
                    start.wait();
                    tx.commit().map_err(|error| error.kind())
                })
            });
            commits.map(|commit| commit.join().unwrap())
        });
        assert!(outcomes.contains(&Ok(())), "{outcomes:?}");
        assert!(outcomes.contains(&Err(ErrorKind::Conflict)), "{outcomes:?}");
    }
}

#[test]
fn no_read_skew_over_names_once_maps_are_locked() {
    let pond = Pond::new();
    let (store, catalog) = (&pond.store, pond.map("catalog"));
    let readers = ["a", "b", "c"].map(|name| {
        let tx = store.begin().unwrap();
        Map::open(&tx, name).unwrap();
        refused(Map::open_existing(&tx, "later"), ErrorKind::NotFound);
        tx
    });
    let create = |tx: &Transaction| {
        Map::open(tx, "later")?;
        catalog.put(tx, "later", "is there")
    };
    store.transaction(create).unwrap();
    refused(catalog.get(&readers[0], "later"), ErrorKind::Conflict);
    refused(Map::open(&readers[1], "later"), ErrorKind::Conflict);
    refused(Map::list(&readers[2]), ErrorKind::Conflict);
}
