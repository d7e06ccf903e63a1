//! A short run of bytes in the segment: a relation's name, or the key of a lock.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::{AtomicU8, Row, Shared};

/// The longest name, in bytes.
pub const MAX_NAME_BYTES: usize = 255;

/// A load that races a store may mix two names, so its reader must be able to tell afterwards.
#[derive(Debug, Shared)]
#[repr(C)]
pub(crate) struct NameCell {
    len: AtomicU8,
    bytes: Row<AtomicU8, MAX_NAME_BYTES>,
}

impl NameCell {
    pub fn bytes(&self) -> impl Iterator<Item = u8> + '_ {
        let len = self.len.load(Acquire) as usize;
        self.bytes[..len].iter().map(|byte| byte.load(Acquire))
    }

    pub fn store(&self, name: &[u8]) {
        assert!(name.len() <= MAX_NAME_BYTES);
        self.len.store(name.len() as u8, Release);
        for (cell, &byte) in self.bytes.iter().zip(name) {
            cell.store(byte, Release);
        }
    }
}
