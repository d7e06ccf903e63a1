//! Memory that direct I/O accepts.

use std::alloc::{Layout, handle_alloc_error};
use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use super::DIRECT_ALIGN;
use crate::sys::Mapping;

/// From this size on a buffer gets huge pages, which the kernel pins and sends in fewer pieces.
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct Sector([u8; DIRECT_ALIGN]);

enum Memory {
    Heap(Vec<Sector>),
    Mapped(Mapping),
}

/// Bytes that start at a multiple of 4096, and stay there when the buffer moves.
pub(crate) struct AlignedBuffer {
    memory: Memory,
    len: usize,
}

impl AlignedBuffer {
    pub fn zeroed(len: usize) -> AlignedBuffer {
        let memory = if len < LARGE {
            Memory::Heap(vec![Sector::zeroed(); len.div_ceil(DIRECT_ALIGN)])
        } else {
            let mapping = Mapping::anonymous(len).unwrap_or_else(|_| {
                handle_alloc_error(Layout::array::<u8>(len).expect("a buffer's size fits"))
            });
            mapping.prefer_huge_pages();
            Memory::Mapped(mapping)
        };
        AlignedBuffer { memory, len }
    }
}

impl Default for AlignedBuffer {
    fn default() -> AlignedBuffer {
        AlignedBuffer::zeroed(0)
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(sectors) => &bytemuck::cast_slice(sectors)[..self.len],
            // SAFETY: the mapping is this buffer's alone, and has at least `len` bytes.
            Memory::Mapped(mapping) => unsafe {
                std::slice::from_raw_parts(mapping.base().as_ptr(), self.len)
            },
        }
    }
}

impl DerefMut for AlignedBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(sectors) => &mut bytemuck::cast_slice_mut(sectors)[..self.len],
            // SAFETY: as in `deref`.
            Memory::Mapped(mapping) => unsafe {
                std::slice::from_raw_parts_mut(mapping.base().as_ptr(), self.len)
            },
        }
    }
}

impl fmt::Debug for AlignedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AlignedBuffer").field(&self.len).finish()
    }
}
