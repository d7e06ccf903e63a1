//! The process group: joining, starting and stopping it, and the processes of its roles.
//!
//! A run is *present* while any process holds its byte of the store's directory ([`run_id`]), and
//! no run starts while another that may still write is present. A directory cannot go while the
//! data in it stays, so whatever happens to `lock` or to the segment, there is one pool.

pub(crate) mod directory;
mod health;
mod holdings;
mod inbox;
mod keeper;
mod launch;
mod link;
mod lock_file;
mod log;
mod look;
mod open;
mod read_only;
mod replication;
mod run_id;
mod self_help;
mod serve;
mod shared_run;
mod sizing;
#[cfg_attr(not(feature = "lab"), allow(dead_code))]
pub(crate) mod solo;
mod start;
mod status;
mod stop;
mod store_lock;
mod supervisor;
mod takeover;
mod temporary;
mod worker;

pub use self::holdings::{LockStatus, ViewStatus};
pub(crate) use self::look::keep_vacant;
pub(crate) use self::open::open;
pub(crate) use self::read_only::open_read_only;
pub use self::replication::{FollowerStatus, HoldStatus};
pub(crate) use self::serve::serve;
pub(crate) use self::start::Opening;
pub use self::status::{Blocker, Failure, Process, State, Status, Wait, status};
pub use self::stop::stop;
pub(crate) use self::temporary::{discard, open_temporary};
