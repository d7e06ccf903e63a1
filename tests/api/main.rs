//! The library's contract, on a real group of processes.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod changes;
mod commits;
mod copies;
mod deadlocks;
mod examples;
mod group;
mod guards;
mod handles;
mod leases;
mod locks;
mod long_changes;
mod lookups;
mod moments;
mod relations;
mod renames;
mod rings;
mod settings;
mod threads;
mod views;
