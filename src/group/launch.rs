//! Starting the group's processes: this same executable again, taken over before its `main`.
//!
//! A role finds its orders in the environment, and three descriptors:
//!
//! - Standard input is the store's directory. That descriptor dates from the run's start, so
//!   `syncfs` on it shows every error since.
//! - Standard output holds the run's presence byte. So the run cannot be given up for dead, and
//!   another started, while one of its roles is still on its way.
//! - Standard error is `serve`'s, or else a pipe for the role's last words.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use super::run_id::RunId;
use super::store_lock::StoreLock;
use crate::sys::process::{self, LastWords};
use crate::sys::program::{self, Program};
use crate::sys::{Directory, share_for_child};
use crate::{Error, ErrorKind, Result, Role};

/// `role:run:flags`.
const ORDERS: &str = "MILLPOND_ROLE";
const DIRECTORY: &str = "MILLPOND_ROLE_DIR";
const SEGMENT: &str = "MILLPOND_ROLE_SEGMENT";
/// How long a launcher waits to see a new supervisor take its slot.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where a role's log lines go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Log {
    File,
    /// To the standard error of the process that started it.
    Inherited,
}

#[derive(Clone, Debug)]
pub(super) struct Orders {
    pub role: Role,
    pub id: RunId,
    pub path: PathBuf,
    /// The way to a segment that has lost its name.
    pub segment: Option<PathBuf>,
    /// What to start, if not this program.
    pub program: Option<PathBuf>,
    pub log: Log,
    /// First shed what was inherited, and then start the program again.
    pub sheds: bool,
    /// The starter's cores and priorities are an operator's choice, and are kept.
    pub keeps_scheduling: bool,
    /// Start again in a new process and exit, so that the role is nobody's child.
    pub detaches: bool,
}

/// A process that has been started for a role.
#[derive(Debug)]
pub(super) struct Launched {
    pub child: Child,
    role: Role,
    last_words: LastWords,
}

impl Orders {
    /// For a role that another role starts as its child.
    pub fn new(role: Role, id: RunId, store_lock: &StoreLock) -> Self {
        Self {
            role,
            id,
            path: store_lock.dir.path().to_owned(),
            program: store_lock.program.clone(),
            segment: None,
            log: Log::File,
            sheds: false,
            keeps_scheduling: true,
            detaches: false,
        }
    }

    /// Whether this process was started as a role, whether or not it can be one.
    pub fn are_given() -> bool {
        [ORDERS, DIRECTORY]
            .iter()
            .all(|name| std::env::var_os(name).is_some())
    }

    pub fn from_environment() -> Option<Self> {
        let orders = std::env::var(ORDERS).ok()?;
        let [role, id, flags] = orders.split(':').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            role: *Role::ALL
                .iter()
                .find(|known| known.name() == role && **known != Role::Backend)?,
            id: RunId(id.parse().ok()?),
            path: std::env::var_os(DIRECTORY)?.into(),
            program: None,
            segment: std::env::var_os(SEGMENT).map(PathBuf::from),
            log: if flags.contains('i') {
                Log::Inherited
            } else {
                Log::File
            },
            sheds: flags.contains('s'),
            keeps_scheduling: flags.contains('k'),
            detaches: flags.contains('d'),
        })
    }

    /// The command that gives these orders, and the program that must be kept until it has run.
    pub fn command(&self) -> Result<(Command, Program)> {
        let flags = [
            ('i', self.log == Log::Inherited),
            ('s', self.sheds),
            ('k', self.keeps_scheduling),
            ('d', self.detaches),
        ];
        let flags: String = flags
            .iter()
            .filter_map(|&(flag, is_on)| is_on.then_some(flag))
            .collect();
        let program = match &self.program {
            Some(path) => program::named_program(path)?,
            None => program::own_program(Self::command as *const ())?,
        };
        let mut command = Command::new(&program.path);
        command
            .arg0(format!("mp-{}", self.role))
            .env(ORDERS, format!("{}:{}:{flags}", self.role, self.id.0))
            .env(DIRECTORY, &self.path)
            .env_remove(SEGMENT)
            .envs(self.segment.iter().map(|path| (SEGMENT, path)))
            .current_dir(program::load_directory());
        process::run_as_effective_user(&mut command);
        Ok((command, program))
    }

    pub fn cannot_start(&self, cause: io::Error) -> Error {
        Error::io(format_args!("start the {}", self.role), cause)
    }

    pub fn launch(&self, dir: &Directory) -> Result<Launched> {
        let (mut command, _program) = self.command()?;
        let mut spawn = || {
            let (last_words, pipe) = LastWords::new()?;
            command.stdin(dir.as_fd().try_clone_to_owned()?);
            command.stdout(share_for_child(dir, self.id.presence())?);
            if self.log == Log::File {
                command.stderr(pipe);
            }
            // A terminal's Ctrl-C is for the supervisor, which stops the roles in order. One that
            // we launch starts a session of its own, which a group's leader may not.
            if self.role != Role::Supervisor || self.detaches {
                command.process_group(0);
            }
            Ok(Launched {
                child: command.spawn()?,
                role: self.role,
                last_words,
            })
        };
        spawn().map_err(|cause| self.cannot_start(cause))
    }
}

impl Launched {
    /// Why the process ended, if that was its own fault. It may have ended in an unknown way.
    pub fn fault(&mut self, status: Option<ExitStatus>) -> Option<Error> {
        let from_outside = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP].map(Some);
        let words = self.last_words.text();
        let cause = match status {
            Some(status) if status.success() || from_outside.contains(&status.signal()) => {
                return None;
            }
            Some(status) if words.is_empty() => status.to_string(),
            Some(status) => format!("{words} ({status})"),
            None if words.is_empty() => return None,
            None => words,
        };
        let message = format!("the {} cannot run: {cause}", self.role);
        Some(Error::new(ErrorKind::NotRunning, message))
    }
}

/// Starts a supervisor that leaves the host no zombie, and waits until one `is_seated` or ours has
/// gone. Only one that has gone by its own fault is an error.
pub(super) fn supervisor(
    store_lock: &StoreLock,
    id: RunId,
    is_served: bool,
    is_seated: impl Fn() -> bool,
) -> Result<()> {
    let orders = Orders {
        sheds: true,
        keeps_scheduling: is_served,
        // An orphan would come back to such a host, which does not know to collect it.
        detaches: !process::adopts_orphans(),
        ..Orders::new(Role::Supervisor, id, store_lock)
    };
    let mut launched = orders.launch(&store_lock.dir)?;
    let (deadline, mut has_gone) = (Instant::now() + PATIENCE, false);
    while !has_gone && !is_seated() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(250));
        has_gone = launched.last_words.listen();
    }
    if !has_gone && !orders.detaches {
        return process::collect_later(launched.child).map_err(|cause| orders.cannot_start(cause));
    }
    if Instant::now() >= deadline {
        // The go-between is stuck, perhaps in a constructor of the host's.
        let _ = launched.child.kill();
    }
    // Waiting fails in a host that ignores SIGCHLD. A go-between's success says nothing.
    let status = launched
        .child
        .wait()
        .ok()
        .filter(|status| !(orders.detaches && status.success()));
    match launched.fault(status) {
        Some(fault) if has_gone && !is_seated() => Err(fault),
        _ => Ok(()),
    }
}
