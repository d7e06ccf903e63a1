//! `serve`: this process becomes the group's supervisor.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tracing::Level;

use super::format::log_to_stderr;
use super::target::Target;

/// Run the group in the foreground
///
/// Makes the store if DIR is missing or empty, and logs to standard error. SIGTERM and SIGINT
/// stop the group cleanly; SIGHUP reads DIR/millpond.toml again.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond serve data --pool 4G
  millpond serve data --io buffered --set max_wal_size=8G")]
pub struct Serve {
    #[command(flatten)]
    target: Target,
    /// The size of the shared pool [default: it sizes itself]
    #[arg(long, value_name = "SIZE", value_parser = millpond::parse_size)]
    pool: Option<u64>,
    /// Whether data files bypass the kernel's cache [default: direct, unless only /dev/shm is small]
    #[arg(long, value_name = "MODE", value_parser = ["direct", "buffered"], ignore_case = true)]
    io: Option<String>,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let mut options = self.target.options()?;
        if let Some(bytes) = self.pool {
            options = options.pool_size(bytes);
        }
        if let Some(mode) = &self.io {
            options = options.set("io", mode)?;
        }
        log_to_stderr(Level::INFO);
        Ok(options.serve(&self.target.dir, announce_readiness)?)
    }
}

/// Tells the log, and systemd or whichever manager set `NOTIFY_SOCKET`, that clients can join.
fn announce_readiness() {
    tracing::info!("ready for clients");
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) = notify(&socket, "READY=1\n")
    {
        tracing::warn!("cannot report readiness to NOTIFY_SOCKET {socket:?}: {error}");
    }
}

fn notify(socket: &OsStr, message: &str) -> io::Result<usize> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address)
}
