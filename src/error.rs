//! The one error type: what went wrong, what became of the operation, and what to do about it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Lsn;
use crate::printable::printable;

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What became of the operation that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It had no effect.
    NotApplied,
    /// It may have taken effect, as a whole. Flush again; or, if the run has ended, open the
    /// store again and look.
    Unknown,
    /// It met stored data that is damaged.
    Damaged,
}

macro_rules! error_kinds {
    ($($(#[$about:meta])* $kind:ident,)*) => {
        /// The cause of an [`Error`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$about])* $kind,)*
        }

        const KINDS: &[ErrorKind] = &[$(ErrorKind::$kind,)*];
    };
}

error_kinds! {
    /// The directory holds no store.
    NotAStore,
    /// The store's group is not running, and was not to be started or could not be.
    NotRunning,
    /// The store's group is running already.
    AlreadyRunning,
    /// The group has stopped. Open the store again.
    Stopped,
    /// A sync failed, so the group accepts no more work. Open the store again.
    Poisoned,
    /// A file or the running group has a version that this build does not know.
    Incompatible,
    /// A setting is unknown, or its value is not allowed.
    BadSetting,
    /// Shared memory could not be had.
    SharedMemory,
    /// The running group's shared memory was removed, or cannot be seen from here.
    SegmentLost,
    /// All `max_backends` slots are taken.
    NoFreeSlot,
    /// There is nothing of that name.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The name is not allowed.
    BadName,
    /// The store holds `max_relations` relations.
    TooManyRelations,
    /// The handle's relation was dropped, or belongs to another store or run.
    StaleHandle,
    /// The block lies past the end of its fork.
    PastEnd,
    /// The block was asked for as new, but has been written.
    BlockInUse,
    /// A stated limit was passed.
    TooLarge,
    /// An argument makes no sense.
    InvalidInput,
    /// The data is not what it was opened as: not a map, say, or not an archive.
    WrongFormat,
    /// The backend holds that page already, and would wait for itself.
    OwnPage,
    /// The backend has a change open.
    ChangeInProgress,
    /// Backends were waiting for each other, and this one gave way.
    Deadlock,
    /// The time allowed ran out.
    TimedOut,
    /// Every frame of the pool is in use.
    PoolExhausted,
    /// Somebody else is using it for now.
    Busy,
    /// The handle was inherited through `fork`. Open the store again in the child.
    Forked,
    /// The WAL that a snapshot or a hold needs has been given up.
    SnapshotTooOld,
    /// The old versions that a view needs have been given up. Open another.
    ViewTooOld,
    /// There are `max_locks` locks already.
    TooManyLocks,
    /// The disk, or a quota, is full.
    DiskFull,
    /// The operating system refused access.
    PermissionDenied,
    /// Some other system call failed.
    Io,
    /// Stored data fails its checks.
    Damaged,
    /// The caller asked for the work to end early.
    Cancelled,
    /// The store was opened read-only, or cannot be written.
    ReadOnly,
    /// The store has to be recovered or migrated before it can be read, and was opened read-only.
    NeedsRecovery,
    /// A transaction, or a change with [`Lookups`](crate::Lookups), read something that another has changed since. Run it again.
    Conflict,
}

/// A failure. It displays as one line that gives the cause and the remedy.
///
/// If a system call failed, its [`io::Error`] is the [`source`](std::error::Error::source). The
/// line quotes it already, so there is no need to print both.
///
/// ```
/// use millpond::{Error, ErrorKind, Outcome};
///
/// let error = Error::new(ErrorKind::Busy, "the index is being rebuilt; try again");
/// assert!(error.is_retryable());
/// assert_eq!(error.outcome(), Outcome::NotApplied);
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    outcome: Outcome,
    message: String,
    relation: Option<String>,
    block: Option<u32>,
    path: Option<PathBuf>,
    lsn: Option<Lsn>,
    /// Shared, because an `io::Error` cannot be cloned.
    source: Option<Arc<io::Error>>,
}

impl Error {
    /// An error with this message, in which control characters are escaped.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(Details {
            kind,
            outcome: match kind {
                ErrorKind::Damaged => Outcome::Damaged,
                _ => Outcome::NotApplied,
            },
            message: printable(&message.into()),
            relation: None,
            block: None,
            path: None,
            lsn: None,
            source: None,
        }))
    }

    /// A failed system call. The message reads "cannot `doing`: `cause`", and then the remedy.
    /// A `cause` that only carries an `Error` gives that one.
    #[cold]
    pub fn io(doing: impl fmt::Display, cause: io::Error) -> Error {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let cause = match cause.downcast::<Error>() {
            Ok(ours) => return ours,
            Err(cause) => cause,
        };
        let kind = match cause.kind() {
            StorageFull | QuotaExceeded => ErrorKind::DiskFull,
            PermissionDenied | ReadOnlyFilesystem => ErrorKind::PermissionDenied,
            _ => ErrorKind::Io,
        };
        let message = match remedy(&cause) {
            Some(remedy) => format!("cannot {doing}: {cause}; {remedy}"),
            None => format!("cannot {doing}: {cause}"),
        };
        Error::new(kind, message).with_source(cause)
    }

    /// Records the failed system call. The message does not change.
    #[must_use]
    pub(crate) fn with_source(mut self, cause: io::Error) -> Error {
        self.0.source = Some(Arc::new(cause));
        self
    }

    /// Records the relation concerned. The message does not change.
    #[must_use]
    pub fn with_relation(mut self, name: &str) -> Error {
        self.0.relation = Some(name.to_owned());
        self
    }

    /// Records the block concerned. The message does not change.
    #[must_use]
    pub fn with_block(mut self, block: u32) -> Error {
        self.0.block = Some(block);
        self
    }

    /// Records the file concerned. The message does not change.
    #[must_use]
    pub fn with_path(mut self, path: impl Into<PathBuf>) -> Error {
        self.0.path = Some(path.into());
        self
    }

    /// Records the place in the WAL concerned. The message does not change.
    #[must_use]
    pub fn with_lsn(mut self, lsn: Lsn) -> Error {
        self.0.lsn = Some(lsn);
        self
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What became of the operation.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Whether it is worth letting go of every page and trying the same again.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::{Busy, Conflict, Deadlock, PoolExhausted, TimedOut};
        matches!(
            self.kind(),
            Deadlock | TimedOut | PoolExhausted | Busy | Conflict
        )
    }

    /// Whether this `Store` and all that came from it are of no more use, so that the store must be
    /// opened again.
    pub fn needs_reopen(&self) -> bool {
        use ErrorKind::{Forked, Poisoned, SegmentLost, Stopped};
        matches!(self.kind(), Stopped | Poisoned | Forked | SegmentLost)
    }

    /// The name of the relation concerned.
    pub fn relation(&self) -> Option<&str> {
        self.0.relation.as_deref()
    }

    /// The block concerned.
    pub fn block(&self) -> Option<u32> {
        self.0.block
    }

    /// The file concerned.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The place in the WAL concerned.
    pub fn lsn(&self) -> Option<Lsn> {
        self.0.lsn
    }

    /// The `errno` of the system call that failed, in this process or another of the group.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.source.as_ref()?.raw_os_error()
    }

    /// The same error, with what came of it in front of its message.
    pub(crate) fn explaining(&self, effect: &str) -> Error {
        let mut error = self.clone();
        error.0.message = format!("{effect}: {self}");
        error
    }

    /// Says that the operation may have taken effect all the same.
    #[must_use]
    pub(crate) fn unknown(mut self) -> Error {
        if self.0.outcome != Outcome::Unknown {
            self.0.outcome = Outcome::Unknown;
            self.0.message += " (whether the change will last is unknown)";
        }
        self
    }

    /// For another process of the group: the kind, the `errno` or else 0, and the message.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let errno = self.raw_os_error().and_then(|errno| errno.try_into().ok());
        let head = [self.kind() as u8, errno.unwrap_or(0)];
        [&head, self.0.message.as_bytes()].concat()
    }

    /// Reads what [`Error::encode`] wrote, or any start of it.
    pub(crate) fn decode(bytes: &[u8]) -> Error {
        let kind = bytes.first().and_then(|&kind| KINDS.get(usize::from(kind)));
        let message = match bytes.get(2..) {
            None | Some([]) => "another process failed without saying why; see millpond.log".into(),
            Some(message) => String::from_utf8_lossy(message),
        };
        let error = Error::new(kind.copied().unwrap_or(ErrorKind::Io), message);
        match bytes.get(1) {
            None | Some(0) => error,
            Some(&errno) => error.with_source(io::Error::from_raw_os_error(errno.into())),
        }
    }
}

fn remedy(cause: &io::Error) -> Option<&'static str> {
    use io::ErrorKind::*;
    Some(match (cause.kind(), cause.raw_os_error()) {
        (StorageFull, _) => "free some space on that file system and try again",
        (QuotaExceeded, _) => "free some space or raise the quota, and try again",
        (PermissionDenied, _) => "check the owner and permissions",
        (ReadOnlyFilesystem, _) => "mount the file system for writing, or use the store read-only",
        (NotFound | NotADirectory | IsADirectory | InvalidFilename, _) => "check the path",
        (FileTooLarge, _) => "raise the limit on file size (ulimit -f)",
        (OutOfMemory, _) => "free some memory, or lower pool_size",
        (_, Some(libc::EMFILE | libc::ENFILE)) => {
            "raise the limit on open files (ulimit -n), or lower max_open_files"
        }
        (_, Some(libc::EIO)) => "check the device and the kernel's log",
        (_, Some(libc::ENOLCK)) => "keep the store on a local file system",
        _ => return None,
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error.kind() {
            ErrorKind::NotAStore | ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::AlreadyExists => io::ErrorKind::AlreadyExists,
            ErrorKind::BadSetting | ErrorKind::BadName | ErrorKind::InvalidInput => {
                io::ErrorKind::InvalidInput
            }
            ErrorKind::WrongFormat | ErrorKind::Damaged => io::ErrorKind::InvalidData,
            ErrorKind::Deadlock => io::ErrorKind::Deadlock,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::DiskFull => io::ErrorKind::StorageFull,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::ReadOnly => io::ErrorKind::ReadOnlyFilesystem,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_line_that_cannot_steer_a_terminal() {
        let error = Error::new(ErrorKind::BadName, "a\nb\x1b[2Jé\u{202e}");
        assert_eq!(error.to_string(), r"a\nb\u{1b}[2Jé\u{202e}");
    }

    #[test]
    fn the_failed_call_is_the_source_of_every_copy() {
        let error = Error::io("write", io::Error::from_raw_os_error(libc::EDQUOT));
        for copy in [error.clone(), Error::decode(&error.encode()), error] {
            let source = std::error::Error::source(&copy).unwrap();
            let cause: &io::Error = source.downcast_ref().unwrap();
            assert_eq!(cause.raw_os_error(), Some(libc::EDQUOT));
            assert_eq!(copy.raw_os_error(), Some(libc::EDQUOT));
        }
        let busy = Error::decode(&Error::new(ErrorKind::Busy, "wait").encode());
        assert!(std::error::Error::source(&busy).is_none());
    }

    #[test]
    fn an_encoded_error_survives_being_cut_anywhere() {
        let error = Error::io("write é", io::Error::from_raw_os_error(libc::ENOSPC));
        let bytes = error.encode();
        assert_eq!(Error::decode(&bytes).to_string(), error.to_string());
        for len in 1..bytes.len() {
            assert_eq!(Error::decode(&bytes[..len]).kind(), ErrorKind::DiskFull);
        }
        assert_eq!(Error::decode(&[]).kind(), ErrorKind::Io);
    }
}
