//! Where the group's own processes log: standard error under `serve`, otherwise a bounded file.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::directory::{LOG_NAME, OLDER_LOG_NAME};
use super::launch::Log;
use super::link::GroupLink;
use crate::settings::{Key, Values};
use crate::sys::limits;

/// Opens the file for each line, so that all processes follow a rotation.
struct LogFile(Arc<GroupLink>);

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (store_lock, head) = (&self.0.store_lock, self.0.shared.segment.head());
        let mut flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK;
        // A new file would keep a store that is being removed from going.
        flags.set(OFlag::O_CREAT, !store_lock.has_lost_files(head));
        let (dir, limit) = (
            &store_lock.dir,
            head.get(Key::LogSize).min(limits::file_size()),
        );
        let open = || dir.open_file(LOG_NAME, flags);
        let mut file = open()?;
        if file.metadata()?.len() + line.len() as u64 > limit {
            nix::fcntl::renameat(dir.as_fd(), LOG_NAME, dir.as_fd(), OLDER_LOG_NAME)?;
            file = open()?;
        }
        file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Only for a process that is a role and nothing else.
pub(super) fn install(link: &Arc<GroupLink>, log: Log) {
    let format = tracing_subscriber::fmt()
        // Another crate of the host's may switch colours on.
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let link = Arc::clone(link);
    // It fails only if a subscriber is there already, and then that one is used.
    let _ = match log {
        Log::Inherited => format.with_writer(io::stderr).try_init(),
        Log::File => format
            .with_writer(move || LogFile(Arc::clone(&link)))
            .try_init(),
    };
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!("{panic}");
        if log == Log::File {
            // These are its last words, for whoever started it.
            let _ = writeln!(io::stderr(), "{panic}");
        }
    }));
}
