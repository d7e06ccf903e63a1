//! The `millpond` program, run as users run it.
#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod fixture;

mod bad_input;
mod engines;
mod group;
mod relations;
mod settings;
mod stats;
mod top;
mod transfer;
mod usage;
mod verify;
