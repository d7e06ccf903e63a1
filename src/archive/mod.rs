//! Online dump and restore.
//!
//! [`Dump`] writes a running store to a file, a directory or any writer, without blocking its
//! writers. [`Archive`] lists, checks or restores the result.
//!
//! ```
//! use millpond::Store;
//! use millpond::archive::{Archive, Dump};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # let dir = scratch.path();
//! let store = Store::open(dir.join("data"))?;
//! let mut notes = store.build("notes")?;
//! notes.write(0, b"hello")?;
//! notes.publish()?;
//!
//! Dump::new().compression("zstd:5".parse()?).to_file(&store, dir.join("monday.dump"))?;
//! Archive::open(dir.join("monday.dump"))?.only(["notes"]).restore(dir.join("copy"))?;
//!
//! let copy = Store::open(dir.join("copy"))?;
//! let block = copy.existing_relation("notes")?.block(0);
//! assert_eq!(&copy.backend()?.read(block)?[..5], b"hello");
//! # millpond::stop(store.path())?;
//! # millpond::stop(copy.path())?;
//! # Ok(())
//! # }
//! ```

// The format, which docs/backup.md describes.
mod block;
mod codec;
mod compression;
mod documents;
#[cfg(feature = "replica")]
pub(crate) mod object;

// Writing: `dump` reads a snapshot, `writer` lays out blocks, `target` owns the files, and
// `maps` checks the trees.
mod dump;
mod maps;
mod target;
mod writer;

// Reading: `source` says which bytes, `input` fetches them, one `scan` finds the blocks and keeps
// the `inventory`, and workers `unpack` them.
mod gaps;
mod input;
mod inventory;
mod read;
mod report;
mod scan;
mod source;
mod unpack;

mod workers;

pub use compression::{Codec, Compression};
pub use dump::{Dump, Summary};
pub use read::Archive;
pub use report::{Condition, Member, Report};
pub use workers::MAX_JOBS;
