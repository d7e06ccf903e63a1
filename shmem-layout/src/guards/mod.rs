//! Holding a frame or a lock of the WAL is a value. It cannot be copied or released twice, and it is
//! the only way to the bytes that it protects.
//!
//! ```text
//!  try_claim -> ClaimedFrame -> no readers -> OwnedFrame -> HeldPage     in a change
//!                    |                            `-------> FrameRead    while a read fills it
//!  try_share -> SharedFrame <- downgrade
//! ```

mod change;
mod owned;
mod resize;
mod shared;
mod transfer;
mod wal;

pub use change::{ChangeState, HeldFrames, HeldPage};
pub use owned::{ClaimedFrame, OwnedFrame};
pub use resize::{Barred, Resize};
pub use shared::{ReadGuards, SharedFrame, TooManyGuards};
pub use transfer::{Captured, FrameRead, FrameWrite};
pub use wal::{Refusal, WalFlush, WalInsertion};
