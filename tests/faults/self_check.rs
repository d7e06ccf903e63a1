//! The rig's verdict is worth something only if it can be "no".

use std::fs;
use std::panic::{self, AssertUnwindSafe};

use millpond::Store;

use crate::common::pond::{get, put};
use crate::common::{Client, Me};
use crate::rig::{Job, Rig};

#[track_caller]
fn assert_objects(rig: &mut Rig, reason: &str) {
    let verdict = panic::catch_unwind(AssertUnwindSafe(|| rig.assert_holds()));
    let objection = verdict.unwrap_err().downcast::<String>().unwrap();
    assert!(objection.contains(reason), "{objection}");
}

#[test]
fn the_rig_notices_lost_commits() {
    let mut rig = Rig::warm("");
    rig.crash();
    let earlier = rig.twin();
    rig.work(&[Job::Transfer]);
    rig.assert_holds();

    rig.crash();
    fs::rename(rig.dir(), rig.dir().with_file_name("later")).unwrap();
    fs::rename(earlier.dir(), rig.dir()).unwrap();
    assert_objects(&mut rig, "transfers 86 to 172 are lost");
}

#[test]
fn the_rig_notices_half_a_transfer() {
    let count_without_moving = |me: &Me| {
        let store = Store::open(me.dir()).unwrap();
        let count = store.relation("counts").unwrap().block(0);
        let backend = store.backend().unwrap();
        put(&backend, count, get(&backend, count) + 1).unwrap();
    };
    assert_objects(&mut after(count_without_moving), "after [87, 86,");
}

#[test]
fn the_rig_notices_half_a_step_of_the_churn() {
    let create_out_of_turn =
        |me: &Me| drop(Store::open(me.dir()).unwrap().relation("churn b").unwrap());
    assert_objects(&mut after(create_out_of_turn), "no step leaves");
}

/// A rig that held until `meddler` ran.
fn after(meddler: fn(&Me)) -> Rig {
    let mut rig = Rig::warm("");
    rig.assert_holds();
    Client::start(rig.dir(), meddler).finish();
    rig
}
