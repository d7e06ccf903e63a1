//! What the store has promised, and the check that a crash keeps those promises.
//!
//! The WAL is one sequence. So whatever a crash loses, it must leave the store exactly as it was
//! after some step, no earlier than the last one that was acknowledged as durable.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use millpond::__private::lab::{Moment, SimDisk, Solo, audit};
use millpond::{ErrorKind, Fork, Options, Outcome, Result, Role, Store, View};

use super::model::Model;

pub struct Ledger {
    /// The last durable state and all since, oldest first.
    possible: Vec<Model>,
    /// Every block that any step has touched, in whatever relation.
    pub probes: BTreeSet<(Fork, u32)>,
    /// The disk whose moments are checked, if it is simulated.
    pub disk: Option<SimDisk>,
    pub options: Options,
    pub rng: Rng,
    pub racing: bool,
    pub cuts: u64,
    /// The open views, oldest first, each with what it must show.
    views: VecDeque<(View, Model)>,
}

impl Ledger {
    pub fn new(options: Options, seed: u64) -> Self {
        let (possible, rng) = (vec![Model::default()], Rng::with_seed(seed));
        Self {
            possible,
            probes: BTreeSet::new(),
            disk: None,
            options,
            rng,
            racing: false,
            cuts: 0,
            views: VecDeque::new(),
        }
    }

    pub fn latest(&self) -> &Model {
        self.possible.last().unwrap()
    }

    pub fn open_view(&mut self, store: &Store) -> Result<()> {
        self.views.push_back((store.view()?, self.latest().clone()));
        self.end_views(2)
    }

    /// Checks and ends the oldest views, until so many are `left`.
    pub fn end_views(&mut self, left: usize) -> Result<()> {
        let ending: Vec<_> = self
            .views
            .drain(..self.views.len().saturating_sub(left))
            .collect();
        for (view, then) in ending {
            let found = Model::through(&view, &self.probes)?;
            assert_eq!(then.differences(&found), [""; 0], "in a view");
        }
        Ok(())
    }

    /// Does something that takes the store to `next` in one step, or not at all.
    pub fn attempt<T>(&mut self, next: Model, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_moments();
        self.possible.push(next);
        let result = action();
        self.check_moments();
        if result
            .as_ref()
            .is_err_and(|error| error.outcome() == Outcome::NotApplied)
        {
            self.possible.pop();
        }
        result
    }

    /// The same, for an action that promises durability if it has anything to do.
    pub fn attempt_durably<T>(
        &mut self,
        next: Model,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let changes = next != *self.latest();
        let value = self.attempt(next, action)?;
        if changes {
            self.acknowledge();
        }
        Ok(value)
    }

    /// The store has said that everything so far is durable.
    pub fn acknowledge(&mut self) {
        self.check_moments();
        self.possible.drain(..self.possible.len() - 1);
    }

    /// The store was found like this, and durably so.
    pub fn settle(&mut self, found: Model, when: &str) {
        self.check_moments();
        assert_among(&found, &self.possible, when);
        self.possible = vec![found];
    }

    /// Cuts the power at each moment that the disk has kept since the last call.
    pub fn check_moments(&mut self) {
        let mut moments: Vec<_> = self.disk.iter().flat_map(SimDisk::take_moments).collect();
        if self.racing {
            // The other threads make more while we check these, and could outrun us for ever.
            moments = self.rng.choose_multiple(moments, 1);
        }
        for moment in moments {
            let possible = std::mem::take(&mut self.possible);
            self.check(&moment, &possible);
            self.possible = possible;
        }
    }

    /// A finished restore holds one of the `possible` states. One that was cut short does too, or is no store.
    pub fn check_restore(&mut self, disk: &SimDisk, possible: &[Model]) {
        let options = self.options.clone().create(false);
        for moment in disk.take_moments() {
            let when = format!(
                "after a power cut at operation {} of a restore",
                moment.operations()
            );
            match Solo::simulated(&moment.power_cut(self.rng.u64(..)), &options) {
                Ok(solo) => assert_among(
                    &Model::of(solo.store(), &self.probes).unwrap(),
                    possible,
                    &when,
                ),
                Err(error) => assert_eq!(error.kind(), ErrorKind::NotAStore, "{when}: {error}"),
            }
        }
        let when = "after a restore and a power cut";
        assert_sound(self.cut(&disk.moment(), possible, when).store(), when);
    }

    fn check(&mut self, moment: &Moment, possible: &[Model]) {
        let when = format!("after a power cut at operation {}", moment.operations());
        let solo = self.cut(moment, possible, &when);
        match self.rng.u8(..16) {
            0 => assert_sound(solo.store(), &when),
            1 => {
                let disk = moment.power_cut(self.rng.u64(..));
                self.interrupt_recovery(&disk, possible, true, &when);
            }
            2 => {
                let when = format!("after a kill at operation {}", moment.operations());
                self.interrupt_recovery(&moment.kill(0), possible, false, &when);
            }
            _ => {}
        }
    }

    fn cut(&mut self, moment: &Moment, possible: &[Model], when: &str) -> Solo {
        self.cuts += 1;
        let disk = moment.power_cut(self.rng.u64(..));
        self.recover(&disk, possible, when).0
    }

    fn recover(&self, disk: &SimDisk, possible: &[Model], when: &str) -> (Solo, Model) {
        let solo = Solo::simulated(disk, &self.options).unwrap_or_else(|e| panic!("{when}: {e}"));
        let found = Model::of(solo.store(), &self.probes).unwrap_or_else(|e| panic!("{when}: {e}"));
        assert_among(&found, possible, when);
        let has_shadow_pages = (disk.files().iter()).any(|(path, _)| is_orphan(solo.store(), path));
        // A shadow whose pages were all truncated away has no file, and is installed all the same.
        finish_installs(&solo).unwrap_or_else(|e| panic!("{when}: {e}"));
        if has_shadow_pages {
            let installed = Model::of(solo.store(), &self.probes).unwrap();
            assert_eq!(
                found.differences(&installed),
                [""; 0],
                "{when}, and an install"
            );
        }
        assert_no_orphans(disk, solo.store(), when);
        (solo, found)
    }

    /// Cuts the power during recovery, and again after it and one more commit. If all on the disk
    /// is durable, then every way through recovery must end in the same state.
    fn interrupt_recovery(
        &mut self,
        disk: &SimDisk,
        possible: &[Model],
        durable: bool,
        when: &str,
    ) {
        disk.keep_moments(1);
        let (solo, mut found) = self.recover(disk, possible, when);
        let mut moments = disk.take_moments();
        self.rng.shuffle(&mut moments);
        let possible = if durable {
            std::slice::from_ref(&found)
        } else {
            possible
        };
        for moment in moments.iter().take(3) {
            let at = moment.operations();
            self.cut(
                moment,
                possible,
                &format!("{when}, and a power cut at {at} in recovery"),
            );
        }

        let late = solo.store().create_relation("late").unwrap();
        solo.store().extend(&late, 50).unwrap();
        found
            .0
            .entry("late".to_owned())
            .or_default()
            .extend(Fork::Main, 50);
        self.cut(
            &disk.moment(),
            &[found],
            &format!("{when}, recovery and a power cut"),
        );
    }
}

fn assert_among(found: &Model, possible: &[Model], when: &str) {
    if !possible.iter().rev().any(|model| model == found) {
        let nearest = possible
            .iter()
            .map(|model| model.differences(found))
            .min_by_key(Vec::len);
        let (count, nearest) = (possible.len(), nearest.unwrap().join("; "));
        panic!(
            "{when}: the store is in none of {count} possible states; against the nearest: {nearest}"
        );
    }
}

/// Has the prefetcher install the long changes that had committed.
pub fn finish_installs(solo: &Solo) -> Result<()> {
    solo.step(Role::Prefetcher).map(drop)
}

fn is_orphan(store: &Store, path: &str) -> bool {
    let owns = |owner: &millpond::Relation| path.starts_with(&format!("data/{}.", owner.id()));
    path.starts_with("data/") && !store.relations().unwrap().iter().any(owns)
}

/// Every data file belongs to a relation.
pub fn assert_no_orphans(disk: &SimDisk, store: &Store, when: &str) {
    for (path, _) in &disk.files() {
        assert!(
            !is_orphan(store, path),
            "{when}: {path} belongs to no relation"
        );
    }
}

/// Nothing on disk is damaged, and nothing in the pool has leaked.
pub fn assert_sound(store: &Store, when: &str) {
    let damage = store
        .verify()
        .unwrap_or_else(|error| panic!("{when}: {error}"))
        .damage;
    assert!(damage.is_empty(), "{when}: {damage:?}");
    assert_eq!(audit(store), [""; 0], "{when}");
}
