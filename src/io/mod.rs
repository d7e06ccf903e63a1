//! Files, and the ways to read and write them.

mod buffer;
mod disk;
mod engine;
mod extent;
mod read_only;
mod real;
#[cfg(feature = "lab")]
pub(crate) mod sim;
#[cfg(test)]
mod tests;

pub(crate) use buffer::AlignedBuffer;
pub(crate) use disk::{Disk, File, IfExists, Open};
pub(crate) use engine::{Done, Pipeline};
pub(crate) use extent::{Extent, Transferred, read_all, write_all};
pub(crate) use read_only::ReadOnlyDisk;
pub(crate) use real::{RESERVE, RealDisk};

/// What direct I/O needs of addresses, offsets and lengths.
pub(crate) const DIRECT_ALIGN: usize = 4096;
