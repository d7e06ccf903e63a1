//! Real processes are killed, stopped and forked, and real disks fill up, fail and lose power.
//!
//! A store *holds* when every acknowledged commit is there, no change is half there, nothing is
//! leaked, `verify` passes and nothing hangs: see [`rig::Rig::assert_holds`].

#[path = "../common/mod.rs"]
mod common;
mod rig;

mod absence;
mod crash_points;
mod damage;
mod deaths;
mod disk_errors;
mod exhaustion;
mod forks;
mod hosts;
mod identity;
mod platform;
mod power_cuts;
mod read_only;
mod roles;
mod scarcity;
mod segment;
mod self_check;
mod serving;
mod sizing;
