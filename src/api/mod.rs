//! What users hold.

mod backend;
mod builder;
mod change;
mod lease;
mod lens;
mod lock;
mod long_change;
mod lookups;
mod managed;
mod options;
mod owned;
mod recorder;
mod relation;
#[cfg(feature = "replica")]
mod replay;
mod ring;
mod session;
mod store;
mod view;

pub use self::backend::{Backend, PageRef};
pub use self::builder::Builder;
pub use self::change::{Change, PageMut};
pub use self::lease::Lease;
pub use self::lock::Lock;
pub use self::long_change::LongChange;
pub use self::lookups::Lookups;
pub(crate) use self::managed::MAP_MAGIC;
pub use self::options::Options;
pub use self::owned::{OwnedChange, OwnedPageRef};
pub use self::recorder::{Access, Recorder};
pub use self::relation::{Block, Relation};
pub use self::ring::{ReadStream, Ring};
pub use self::store::Store;
pub use self::view::View;
