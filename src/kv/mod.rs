//! An ordered key-value map that many processes write at once.
//!
//! A [`Map`] is a B+tree in one relation. Keys and values are bytes, and keys sort as bytes do.
//!
//! ```
//! use millpond::kv::Map;
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let store = millpond::Store::open(dir.path())?;
//! let (stock, sold) = (Map::open(&store, "stock")?, Map::open(&store, "sold")?);
//! stock.put(&store, "fruit/apple", "3")?; // durable on return
//! stock.put(&store, "fruit/pear", "5")?;
//! let before = store.view()?; // every map, as of now
//!
//! store.transaction(|tx| {
//!     // All of it happens, or none.
//!     let apples = stock.get(tx, "fruit/apple")?.unwrap_or_default();
//!     stock.delete(tx, "fruit/apple")?;
//!     sold.put(tx, "fruit/apple", apples)
//! })?;
//!
//! let fruit: Vec<_> = stock.prefix(&store, "fruit/").collect::<Result<_, _>>()?;
//! assert_eq!(fruit, [(b"fruit/pear".to_vec(), b"5".to_vec())]);
//! assert_eq!((stock.len(&before)?, sold.len(&before)?), (2, 0));
//! # millpond::stop(dir.path())?;
//! # Ok::<(), millpond::Error>(())
//! ```
//!
//! # Isolation
//!
//! Each get, put, delete, compare-and-swap, [`Batch`] and [`Transaction`] takes effect at one instant
//! between its call and its return, for all processes alike. Two gets, or two steps of a scan, may
//! fall on either side of a write, unless their [`Source`] is a view or a transaction. Outside a
//! transaction, nobody sees a durable write before it is durable.

// How it works
//
// Blocks: 0 is the header (`header`), 1 is the root, and the rest are nodes (`node`) or links of a
// chain (`chain`): a large value, or one of the header's lists.
//
// 1. Every node carries its level and the range of keys that it answers for. So a descent holds
//    one lock at a time, and finds out at the next page whether its pointer went stale.
// 2. Whatever alters a node's range alters its parent in the same change. So a bad pointer in a
//    parent whose LSN has not moved is damage.
// 3. Only the holder of the header allocates pages, frees them or alters inner nodes.
// 4. Lock order: leaves by map and key; then, map by map, the header and any other page.
//    A leaf that is wanted out of order is only tried. On failure the change rolls back, waits
//    for the page with nothing held, and starts again.
// 5. Between changes, every page is in exactly one of: the tree, a value, a list, past the end.
//    No leaf but the root is empty, and every inner node has two children or more.
//
// Each file uses only those before it.

#![forbid(unsafe_code)]

mod keys;
mod limits;
mod tree;

mod holes;

mod node;

mod chain;
mod durability;
mod entries;
mod pack;

mod descend;
mod header;

mod change;

mod check;
mod fetch;
mod get;

mod allocate;

mod reshape;
mod stage;

mod compact;
mod step;

mod long;

mod write;

mod transaction;

mod source;

mod scan;

mod map;

mod batch;
mod load;

mod manage;

pub use batch::{Batch, Unmet};
pub use check::Report;
pub use durability::Durability;
#[cfg(feature = "archive")]
pub(crate) use header::suggests_a_map;
pub use limits::{MAX_BATCH_BYTES, MAX_BATCH_KEYS, MAX_BATCH_MAPS, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use load::Loader;
pub use map::Map;
pub use scan::Scan;
pub use source::{Route, Source};
pub use transaction::{Attempts, Transaction};
