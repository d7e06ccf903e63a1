//! What users hold.

mod backend;
mod builder;
mod change;
mod lease;
mod options;
mod recorder;
mod relation;

mod ring;
mod session;

mod store;

pub use self::backend::{Backend, PageRef};
pub use self::builder::Builder;
pub use self::change::{Change, PageMut};
pub use self::lease::Lease;
pub use self::options::Options;
pub use self::recorder::{Access, Recorder};
pub use self::relation::{Block, Relation};

pub use self::ring::{ReadStream, Ring};

pub use self::store::Store;
