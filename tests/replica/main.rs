//! Continuous backup, restore to a moment, and followers.

#[path = "../common/mod.rs"]
mod common;

mod clocks;
mod commands;
mod crash_points;
mod damage;
mod followers;
mod fuzz;
mod histories;
mod holds;
mod lineage;
mod outages;
mod s3;
mod seaweed;
mod stress;
mod support;
