//! Loom models of the protocols in `shmem-layout`, run on that crate's own source.
//!
//! The modules under `rig` use it in the order that `millpond` does, with pages of two bytes.
//! The others are the models. Each has a twin with one [`rig::Flaw`], which loom must catch.

mod checkpoints;
mod commits;
mod frames;
mod harness;
mod rig;
mod slots;
mod truncation;
mod wake_ups;
