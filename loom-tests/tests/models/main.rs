//! Loom models of millpond's shared protocols, run on the library's own source.
//!
//! The crate's root is the library's, as `build/main.rs` copied it. `world` sets a store up and
//! judges what becomes of it. The other modules are the models, each with its broken twins.

// Nothing can reach the library's public items from outside a test.
#![allow(missing_docs)]

extern crate shmem_layout_loom as shmem_layout;

use shmem_layout::{machine, modelled_std};

include!(concat!(env!("OUT_DIR"), "/src/lib.rs"));

mod checkpoints;
mod commits;
mod frames;
mod harness;
mod poison;
mod relations;
mod resizing;
mod slots;
mod truncation;
mod views;
mod wake_ups;
mod world;
