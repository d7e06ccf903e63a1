//! What the roles have in common: each works in rounds.

use std::time::Duration;

use crate::Result;
use crate::pool::PoolHandle;

/// The longest that an idle role goes without a look for work that it was not told of, and for
/// its supervisor.
pub(crate) const WATCH: Duration = Duration::from_secs(10);

/// What a round came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Round {
    Worked,
    /// There is nothing to do for this long, unless mail comes.
    Idle(Duration),
}

/// A role other than the supervisor. It keeps nothing that it could not rebuild from the segment.
pub(crate) trait Actor: Send {
    /// Does some of the work that is owed, and leaves no I/O in flight.
    fn round(&mut self, pool: &PoolHandle) -> Result<Round>;
}
