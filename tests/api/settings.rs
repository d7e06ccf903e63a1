//! Settings and policies, at the start and live.

use std::fs;
use std::time::Duration;

use millpond::{ErrorKind, Options, Policy, Store, Writer};

use crate::common::pond::*;
use crate::common::{Client, Scratch};

#[test]
fn a_policy_set_by_one_process_shapes_the_next_writes_of_another() {
    let pond = Pond::new("background_writes=off");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 64));
    pond.checkpoint().unwrap();
    let writes_of_a_checkpoint = || {
        for block in relation.blocks(0..64) {
            put(&backend, block, 7).unwrap();
        }
        let before = io_total(&pond, |io| io.writes);
        pond.checkpoint().unwrap();
        io_total(&pond, |io| io.writes) - before
    };

    let mut policy = Policy::default_for(Writer::Checkpointer);
    (policy.max_pages, policy.budget) = (4, Duration::from_secs(1));
    pond.set_policy(Writer::Checkpointer, policy).unwrap();
    assert_eq!(writes_of_a_checkpoint(), 16);

    let mut operator = Client::start(pond.dir(), |me| {
        let store = Store::open(me.dir()).unwrap();
        store.set("checkpointer.budget", "0").unwrap();
    });
    operator.finish();
    assert_eq!(pond.policy(Writer::Checkpointer).budget, Duration::ZERO);
    assert_eq!(writes_of_a_checkpoint(), 64);
}

#[test]
fn options_win_over_the_file_and_a_bad_file_changes_nothing() {
    let scratch = Scratch::new();
    let file = scratch.store().join("millpond.toml");
    fs::create_dir(scratch.store()).unwrap();
    fs::write(&file, "pool_size = \"4M\"\n[vacuum]\nmax_pages = 5\n").unwrap();
    let pond = Pond::open(scratch, small("pool_size=2M"));
    let max_pages = || pond.policy(Writer::Vacuum).max_pages;
    assert_eq!((pond.stats().pool_pages, max_pages()), (256, 5));

    for bad in [
        "vacuum.max_pages = 6\nlinger = \"soon\"",
        "vacuum.max_pages = 6\n][",
    ] {
        fs::write(&file, bad).unwrap();
        assert_mentions(
            &refused(pond.reload(), ErrorKind::BadSetting),
            &["millpond.toml"],
        );
        assert_eq!(max_pages(), 5);
    }
    fs::write(&file, "vacuum.max_pages = 6").unwrap();
    pond.reload().unwrap();
    assert_eq!(max_pages(), 6);
}

#[test]
fn a_wrong_key_or_value_is_refused_with_the_nearest_right_one() {
    for (key, value, hint) in [
        ("pool_sise", "1M", "pool_size"),
        ("bgwriter.budgte", "1ms", "bgwriter.budget"),
        ("io", "drect", "direct"),
        ("max_backends", "-1", "max_backends"),
        ("backend.max_pages", "0", "backend.max_pages"),
    ] {
        let error = refused(Options::new().set(key, value), ErrorKind::BadSetting);
        assert_mentions(&error, &[hint]);
    }
}

#[test]
fn every_setting_reads_back_and_only_the_live_ones_change_while_running() {
    let pond = Pond::new("");
    let values = || -> Vec<_> { pond.settings().into_iter().map(|it| it.value).collect() };
    let (before, mut options) = (values(), Options::new());
    for setting in pond.settings() {
        options = options.set(&setting.key, &setting.value).unwrap();
        let changed = pond.set(&setting.key, &setting.value);
        assert_eq!(changed.is_ok(), setting.live, "{setting:?}");
    }
    assert_eq!(values(), before);
    options.open(pond.dir()).unwrap();
}
