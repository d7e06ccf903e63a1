//! The store that a command works on, and the ways to open it.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use millpond::{
    Error, ErrorKind, MAX_NAME_BYTES, Options, State, Store, parse_duration, parse_size,
};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};

use super::format::log_to_stderr;
use crate::common::settings::Settings;

// `DIR`, and the flags that say how its group starts.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// The store's directory
    #[arg(value_hint = clap::ValueHint::DirPath)]
    pub dir: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// If recovery finds the WAL damaged, lose every commit from there on and start anyway
    #[arg(long)]
    discard_damaged_wal: bool,
    /// Change nothing, and start no group; implied where DIR cannot be written
    #[arg(long, conflicts_with = "discard_damaged_wal")]
    read_only: bool,
}

impl Target {
    pub fn options(&self) -> anyhow::Result<Options> {
        let options = self
            .settings
            .apply(Options::new().read_only(self.read_only))?;
        Ok(options.discard_damaged_wal(self.discard_damaged_wal))
    }

    /// Joins or starts the group of a store that exists.
    pub fn open(&self) -> anyhow::Result<Store> {
        let is_read_only = self.read_only || self.is_unwritable();
        self.open_with(self.options()?.create(false).read_only(is_read_only))
    }

    /// Runs a short read. If the store was stopped cleanly, that takes no group and no sync.
    pub fn glance<T>(&self, read: impl Fn(Store) -> millpond::Result<T>) -> anyhow::Result<T> {
        if self.settings.assignments.is_empty() && !self.discard_damaged_wal {
            let opened = Options::new().read_only(true).open(&self.dir);
            match opened.and_then(&read) {
                // A writer has come, or one is needed.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Stopped | ErrorKind::NeedsRecovery) => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(read(self.open()?)?)
    }

    fn is_unwritable(&self) -> bool {
        [self.dir.clone(), self.dir.join("control")]
            .iter()
            .any(|path| {
                matches!(
                    eaccess(path, AccessFlags::W_OK),
                    Err(Errno::EROFS | Errno::EACCES)
                )
            })
    }

    /// Joins the group only if it is running.
    pub fn join(&self) -> anyhow::Result<Store> {
        self.open_with(self.options()?.create(false).start(false))
    }

    /// Like `open`, but never restarts a lingering group for the sake of its settings.
    pub fn observe(&self) -> anyhow::Result<Store> {
        self.join()
            .or_else(|error| match error.downcast_ref().map(Error::kind) {
                Some(ErrorKind::NotRunning) => self.open(),
                _ => Err(error),
            })
    }

    /// Like `open`, but makes the store if need be, unless `relation` could never be put in it.
    pub fn create_for(&self, relation: &str) -> anyhow::Result<Store> {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&relation.len()),
            "a name of {} bytes is not allowed; choose one of 1 to {MAX_NAME_BYTES} bytes",
            relation.len()
        );
        self.open_with(self.options()?)
    }

    fn open_with(&self, options: Options) -> anyhow::Result<Store> {
        let may_be_ignored = !self.settings.assignments.is_empty()
            && millpond::status(&self.dir).is_ok_and(|status| status.state != State::Stopped);
        if self.discard_damaged_wal {
            // Recovery warns of what it gives up.
            log_to_stderr(tracing::Level::WARN);
        }
        let store = options.open(&self.dir)?;
        if may_be_ignored {
            self.warn_of_ignored_settings(&store);
        }
        Ok(store)
    }

    fn warn_of_ignored_settings(&self, store: &Store) {
        for setting in store.settings() {
            let mut assignments = self.settings.assignments.iter();
            let wanted = assignments.rfind(|(key, _)| key.eq_ignore_ascii_case(&setting.key));
            if wanted.is_some_and(|(_, value)| !same_value(value, &setting.value)) {
                let remedy = match setting.live {
                    true => "change it with `millpond settings`",
                    false => "run `millpond stop` first",
                };
                let _ = writeln!(
                    io::stderr(),
                    "millpond: warning: the group is already running with {} = {}, \
                     so --set has no effect; {remedy}",
                    setting.key,
                    setting.value
                );
            }
        }
    }
}

fn same_value(left: &str, right: &str) -> bool {
    left.eq_ignore_ascii_case(right)
        || matches!((parse_size(left), parse_size(right)), (Ok(a), Ok(b)) if a == b)
        || matches!((parse_duration(left), parse_duration(right)), (Ok(a), Ok(b)) if a == b)
}

/// Runs `attempt` again, a few times, while it fails only because others were in its way.
pub fn retry<T>(mut attempt: impl FnMut() -> millpond::Result<T>) -> millpond::Result<T> {
    const RETRIES: usize = 8;
    for _ in 0..RETRIES {
        match attempt() {
            Err(error) if error.is_retryable() => {}
            result => return result,
        }
    }
    attempt()
}
