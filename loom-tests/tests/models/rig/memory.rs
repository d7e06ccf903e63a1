//! The bytes of frames and of undo pages. Loom reports any access that races another.

use loom::cell::UnsafeCell;
use shmem_layout_loom::PageMemory;
use shmem_layout_loom::sync::machine;

/// Each page is as long as what has been written to it.
pub struct Memory(Vec<UnsafeCell<Vec<u8>>>);

impl Memory {
    pub fn new(pages: usize) -> Memory {
        Memory((0..pages).map(|_| UnsafeCell::new(Vec::new())).collect())
    }

    pub fn get(&self, page: usize, offset: usize, into: &mut [u8]) {
        // SAFETY: loom runs one thread at a time, and none is switched out in here.
        let stored = self.0[page].with(|bytes| unsafe { &*bytes }.clone());
        for (place, byte) in into.iter_mut().enumerate() {
            *byte = stored.get(offset + place).copied().unwrap_or(0);
        }
    }

    /// A kill can come before either half.
    pub fn set(&self, page: usize, offset: usize, bytes: &[u8]) {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        for (offset, half) in [(offset, first), (offset + first.len(), second)] {
            machine::may_die();
            self.0[page].with_mut(|stored| {
                // SAFETY: as in `get`.
                let stored = unsafe { &mut *stored };
                stored.resize(stored.len().max(offset + half.len()), 0);
                stored[offset..][..half.len()].copy_from_slice(half);
            });
        }
    }
}

impl PageMemory for Memory {
    unsafe fn read(&self, page: usize, offset: usize, into: &mut [u8]) {
        self.get(page, offset, into);
    }

    unsafe fn write(&self, page: usize, offset: usize, bytes: &[u8]) {
        self.set(page, offset, bytes);
    }
}
