//! What a workload gives the stress, and the plan that it is made from.

use anyhow::{Context, Result};
use clap::ValueEnum;
use millpond::{ErrorKind, Store};
use serde::{Deserialize, Serialize};

use crate::bank::Bank;
use crate::kv::Kv;

/// A load whose result can be checked from the store alone, whoever was killed and when.
///
/// Each client numbers its commits from 1 and keeps its last number in the store. The process that
/// replaces a killed client has the same client number, and goes on from there.
pub trait Workload {
    /// Makes the starting state, over whatever an interrupted set-up has left.
    fn set_up(&self, store: &Store) -> Result<()>;

    /// Called once in each client process.
    fn client(&self, store: &Store, number: usize) -> Result<Box<dyn Client>>;

    /// Examines a store with no clients. `acknowledged[n]` is the last commit that client `n`
    /// reported durable; the store may hold later ones, and more clients than are listed.
    fn check(&self, store: &Store, acknowledged: &[u64]) -> Result<Findings>;
}

/// One client's side of a workload.
pub trait Client {
    /// Does one operation, and returns this client's last commit if that is now durable.
    ///
    /// After a retryable `millpond::Error` it is called again. Any other error fails the stress.
    fn step(&mut self) -> Result<Option<u64>>;
}

/// What a check found wrong.
#[derive(Debug, Default)]
pub struct Findings {
    /// Acknowledged commits that are missing.
    pub lost: u64,
    /// A sentence for each fault, lost commits included.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Transfers between accounts on several pages
    Bank,
    /// Puts, deletes, batches and scans on key-value maps
    Kv,
}

impl Kind {
    pub fn workload(self, plan: Plan) -> Box<dyn Workload> {
        match self {
            Kind::Bank => Box::new(Bank::new(plan)),
            Kind::Kv => Box::new(Kv::new(plan)),
        }
    }

    pub fn name(self) -> String {
        self.to_possible_value()
            .expect("none is skipped")
            .get_name()
            .into()
    }

    fn plan_relation(self) -> String {
        format!("stress.{}", self.name())
    }
}

/// Decides a workload's data and every commit. It is kept in the store, so that a copy can be
/// checked and a later run can go on.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Plan {
    pub seed: u64,
    /// About how much data the clients work on.
    pub data_bytes: u64,
}

impl Plan {
    /// The plan of a set-up that finished, if there was one.
    pub fn load(store: &Store, kind: Kind) -> Result<Option<Plan>> {
        let relation = match store.existing_relation(&kind.plan_relation()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let backend = store.backend()?;
        let page = backend.read(relation.block(0))?;
        let text = page.split(|&byte| byte == 0).next().unwrap_or_default();
        let plan = serde_json::from_slice(text);
        plan.with_context(|| format!("relation {:?} holds no plan", relation.name()))
    }

    /// Marks the set-up as finished, durably.
    pub fn save(&self, store: &Store, kind: Kind) -> Result<()> {
        let mut builder = store.build(&kind.plan_relation())?;
        builder.write(0, &serde_json::to_vec(self)?)?;
        builder.publish()?;
        Ok(())
    }
}
