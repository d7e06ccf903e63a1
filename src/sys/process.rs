//! Starting, hearing and ending the processes of roles.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::fcntl::OFlag;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{getegid, geteuid, getgid, getuid, pipe2, setresgid, setresuid};

use super::descriptors;

/// Names this process, and has it get errors where it would get fatal signals.
pub(crate) fn become_role(name: &str) {
    for fatal in [Signal::SIGPIPE, Signal::SIGXFSZ, Signal::SIGTTOU] {
        // SAFETY: ignoring a signal runs no code.
        let _ = unsafe { signal(fatal, SigHandler::SigIgn) };
    }
    if let Ok(name) = CString::new(name) {
        let _ = prctl::set_name(&name);
    }
}

/// Has the kernel send SIGCHLD when our parent ends, as it does when a child has.
pub(crate) fn hear_of_parents_end() {
    let _ = prctl::set_pdeathsig(Signal::SIGCHLD);
}

/// Has the child run wholly as our effective user and group. If its real ones differed, the
/// kernel would treat it as set-user-id, and it could not trust its orders.
pub(crate) fn run_as_effective_user(command: &mut Command) {
    let (user, group) = (geteuid(), getegid());
    if (user, group) != (getuid(), getgid()) {
        let set_ids =
            move || Ok(setresgid(group, group, group).and_then(|()| setresuid(user, user, user))?);
        // SAFETY: it makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(set_ids) };
    }
}

/// Whether this process's orphaned descendants become its own children.
pub(crate) fn adopts_orphans() -> bool {
    std::process::id() == 1 || prctl::get_child_subreaper() == Ok(true)
}

/// Waits for `child` in a thread.
pub(crate) fn collect_later(mut child: Child) -> io::Result<()> {
    super::thread::spawn_unsignalled("mp-collector", move || drop(child.wait()))
}

/// What a child writes to its standard error. Neither side ever waits for the other.
#[derive(Debug)]
pub(crate) struct LastWords {
    pipe: File,
    text: Vec<u8>,
}

impl LastWords {
    const BYTES_MAX: usize = 512;

    /// Returns the child's end too.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        descriptors::fill_standard()?;
        let (ours, theirs) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok((
            Self {
                pipe: ours.into(),
                text: Vec::new(),
            },
            theirs,
        ))
    }

    /// Takes in what has been written, and says whether every writer has gone.
    pub fn listen(&mut self) -> bool {
        let has_ended = self.pipe.read_to_end(&mut self.text).is_ok();
        self.text
            .drain(..self.text.len().saturating_sub(Self::BYTES_MAX));
        has_ended
    }

    /// The end of all that was written, on one line.
    pub fn text(&mut self) -> String {
        self.listen();
        let text = String::from_utf8_lossy(&self.text);
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// Exits without running the host program's destructors.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
