//! Dump and restore, and the stores and archives that every release must open.

#[path = "../common/mod.rs"]
mod common;

mod blocks;
mod support;

mod commands;
mod damage;
mod faults;
mod fixtures;
mod fuzz;
mod online;
mod round_trip;
