//! This process's resource limits.

use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

/// How many descriptors this process may have open.
pub(crate) fn open_files() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft)
}

/// The offset past which this process may not write to any file: `ulimit -f`.
pub(crate) fn file_size() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft)
}

/// How many bytes of addresses this process may map: `ulimit -v`.
pub(crate) fn address_space() -> u64 {
    getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft)
}

/// Fails as a write up to `end` would. The kernel would also send SIGXFSZ, and kill the host.
pub(crate) fn check_file_size(end: u64) -> io::Result<()> {
    if end > file_size() {
        return Err(Errno::EFBIG.into());
    }
    Ok(())
}
