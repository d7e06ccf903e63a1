//! The file `lock`. Losing it, or anything in it, can only make a starter more careful.
//!
//! It lists the retired runs that may still have stragglers, so that those keep nobody out. And
//! members repeat their presence on it, since a network file system shows other machines the locks
//! on files, but not those on directories. Users show themselves on it too, since a lock on a
//! directory cannot be waited for.

use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use nix::fcntl::OFlag;
use twox_hash::XxHash3_64;

use super::directory::LOCK_NAME;
use super::run_id::RunId;
use crate::sys::{Directory, Hold, Locks, limits, shm};
use crate::{Error, ErrorKind, Result};

/// Little-endian words: a checksum of the rest, the count of restarts, then ids and zeros.
type Words = [[u8; 8]; 512];

/// How long a start waits for a group that may only be lingering, or on its way out.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the file says.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// How many runs have been poisoned.
    pub restarts: u64,
    /// Runs that can write no more, the latest first.
    pub retired: Vec<RunId>,
}

fn checksum(words: &Words) -> [u8; 8] {
    XxHash3_64::oneshot(words[1..].as_flattened()).to_le_bytes()
}

fn open(dir: &Directory, flags: OFlag) -> io::Result<Locks> {
    Locks::on_file(
        dir,
        LOCK_NAME,
        flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK,
    )
}

impl Record {
    /// A file that is missing, unreadable or damaged says nothing.
    pub fn read(dir: &Directory) -> Self {
        let mut words: Words = [[0; 8]; _];
        let read = open(dir, OFlag::O_RDONLY)
            .and_then(|lock| lock.file()?.read_exact_at(words.as_flattened_mut(), 0));
        if read.is_err() || words[0] != checksum(&words) {
            return Self::default();
        }
        let ids = words[2..].iter().map(|&word| u64::from_le_bytes(word));
        Self {
            restarts: u64::from_le_bytes(words[1]),
            retired: ids.take_while(|&id| id != 0).map(RunId).collect(),
        }
    }

    /// It needs no sync, since no straggler outlives the machine.
    pub fn write(&self, dir: &Directory) -> io::Result<()> {
        let mut words: Words = [[0; 8]; _];
        words[1] = self.restarts.to_le_bytes();
        for (word, id) in words[2..].iter_mut().zip(&self.retired) {
            *word = id.0.to_le_bytes();
        }
        words[0] = checksum(&words);
        limits::check_file_size(size_of::<Words>() as u64)?;
        let lock = open(dir, OFlag::O_WRONLY | OFlag::O_CREAT)?;
        lock.file()?.write_all_at(words.as_flattened(), 0)
    }
}

/// Repeats a member's presence on the file, if there is one.
pub(super) fn show_presence(dir: &Directory, id: RunId) -> Option<Locks> {
    let lock = open(dir, OFlag::O_RDONLY).ok()?;
    lock.share(id.presence()).ok().map(|()| lock)
}

/// Starts a thread that lasts as long as the process. Each time that it is asked, it waits until
/// the run has no users and calls `tell`. That is only a hint, which spares an idle supervisor its polling.
pub(super) fn watch_users(
    dir: &Directory,
    id: RunId,
    tell: impl Fn() + Send + 'static,
) -> io::Result<Sender<()>> {
    let (lock, (ask, asked)) = (open(dir, OFlag::O_RDWR)?, bounded(1));
    let watch = move || {
        while asked.recv().is_ok() && lock.wait_until_free(id.users_on_file()).is_ok() {
            tell();
        }
    };
    std::thread::Builder::new().spawn(watch).map(|_| ask)
}

/// Makes sure that nobody whom the directory's locks do not show has the store, and keeps them out
/// for as long as the result lives. The caller holds the gate, and has seen the runs `ended` end.
pub(super) fn claim(dir: &Directory, ended: &[RunId]) -> Result<Locks> {
    let path = dir.path().join(LOCK_NAME);
    let failed = |cause| Error::io(format_args!("use {}", path.display()), cause).with_path(&path);
    let lock = open(dir, OFlag::O_RDWR | OFlag::O_CREAT).map_err(failed)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        let is_alone = exclude_version_0_1(&lock).map_err(failed)?;
        let record = Record::read(dir);
        let is_over = |id| record.retired.contains(id) || ended.contains(id);
        let obstacle = if !is_alone {
            "is in use by millpond 0.1, or is being started on another machine; stop it with the \
             program that started it, and close it in all that have it open"
        } else if !RunId::present(&lock).map_err(failed)?.iter().all(is_over) {
            "is in use on another machine, or through hard links from another directory; stop it there"
        } else {
            // The file gets its room now, so that a run can be retired on a full disk.
            return record.write(dir).map(|()| lock).map_err(failed);
        };
        if Instant::now() >= deadline {
            let message = format!("{} {obstacle}", dir.path().display());
            return Err(Error::new(ErrorKind::AlreadyRunning, message).with_path(dir.path()));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Takes all the bytes that version 0.1 locks, unless some are held, and frees the shared memory
/// that it left. It must not be kept out for longer than a start takes, or it would hang instead
/// of refusing the store's format.
fn exclude_version_0_1(lock: &Locks) -> io::Result<bool> {
    let is_alone = lock.try_lock(0..1 << 54, Hold::Exclusive)?;
    if is_alone {
        let file = lock.file()?.metadata()?;
        let prefix = format!("millpond.{:x}.{:x}.", file.dev(), file.ino());
        shm::list(&prefix).for_each(|name| shm::unlink(&name));
    }
    Ok(is_alone)
}
