//! The settings of a running group, by index.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU32, AtomicU64, Shared};

/// Every setting's value. Each can change by itself, and orders nothing else.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct SettingValues {
    in_force: [AtomicU64; SettingValues::CAPACITY],
    asked: [AtomicU64; SettingValues::CAPACITY],
    pinned: [AtomicU32; SettingValues::CAPACITY],
}

impl SettingValues {
    /// How many settings there is room for.
    pub const CAPACITY: usize = 128;

    /// The value in force.
    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        self.in_force[index].load(Relaxed)
    }

    /// Puts a value in force.
    pub fn set(&self, index: usize, value: u64) {
        self.in_force[index].store(value, Relaxed);
    }

    /// What the run's starter asked for, before it was fitted to the machine.
    pub fn asked(&self, index: usize) -> u64 {
        self.asked[index].load(Relaxed)
    }

    /// Sets [`Self::asked`].
    pub fn set_asked(&self, index: usize, value: u64) {
        self.asked[index].store(value, Relaxed);
    }

    /// Notes that the starter gave this setting itself, so that a reload leaves it alone.
    pub fn pin(&self, index: usize) {
        self.pinned[index].store(1, Relaxed);
    }

    /// Whether [`Self::pin`] was called.
    pub fn is_pinned(&self, index: usize) -> bool {
        self.pinned[index].load(Relaxed) != 0
    }
}
