//! The rig's verdict is worth something only if it can be "no".

use std::fs;
use std::panic::{self, AssertUnwindSafe};

use millpond::Store;

use crate::common::pond::{get, put};
use crate::common::{Client, Me};
use crate::rig::{Job, Rig};

fn holds(rig: &mut Rig) -> bool {
    panic::catch_unwind(AssertUnwindSafe(|| rig.assert_holds())).is_ok()
}

#[test]
fn the_rig_notices_lost_commits() {
    let mut rig = Rig::warm("");
    rig.crash();
    let earlier = rig.twin();
    rig.work(&[Job::Transfer]);
    assert!(holds(&mut rig));

    rig.crash();
    fs::rename(rig.dir(), rig.dir().with_file_name("later")).unwrap();
    fs::rename(earlier.dir(), rig.dir()).unwrap();
    assert!(!holds(&mut rig));
}

#[test]
fn the_rig_notices_half_a_transfer_and_half_a_step_of_the_churn() {
    let meddlers: [fn(&Me); 2] = [
        |me| {
            let store = Store::open(me.dir()).unwrap();
            let count = store.relation("counts").unwrap().block(0);
            let backend = store.backend().unwrap();
            put(&backend, count, get(&backend, count) + 1).unwrap();
        },
        |me| drop(Store::open(me.dir()).unwrap().relation("churn b").unwrap()),
    ];
    for meddler in meddlers {
        let mut rig = Rig::warm("");
        assert!(holds(&mut rig));
        Client::start(rig.dir(), meddler).finish();
        assert!(!holds(&mut rig));
    }
}
