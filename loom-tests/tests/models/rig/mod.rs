//! A small store for the models to run on.

mod change;
mod flaw;
mod history;
mod memory;
mod pool;
mod scenario;
mod world;
mod writeback;

pub use flaw::Flaw;
pub use scenario::Scenario;
pub(crate) use scenario::model;
pub use world::{A, B, Process, World};
