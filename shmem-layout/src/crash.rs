//! Crash points: named places between the steps of a protocol, where a test can kill or stop a
//! real process. Ordinary builds contain none of this.
//!
//! A process with [`VARIABLE`] in its environment maps the file that it names, a [`Board`], and
//! counts there each point that it passes. The test maps the same file and arms a [`Point`].

use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::{env, io, process, ptr};

/// The environment variable that names the board's file. Role processes inherit it.
pub const VARIABLE: &str = "MILLPOND_CRASH_POINTS";

/// What every process but a role is called on the board. A role goes by its process name.
pub const CLIENT: &str = "client";

const POINTS_MAX: usize = 4096;
type Points = [Point; POINTS_MAX];

/// What a process does to itself at an armed point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Action {
    /// SIGKILL.
    Kill = libc::SIGKILL,
    /// SIGSTOP: it keeps all that it holds until someone continues or kills it.
    Stop = libc::SIGSTOP,
}

/// One crash point, as one kind of process passes it.
#[derive(Debug)]
#[repr(C)]
pub struct Point {
    key: AtomicU64,
    passes: AtomicU64,
    /// Passes left until the point fires. Zero when it is not armed.
    countdown: AtomicU32,
    signal: AtomicI32,
    victim: AtomicU32,
}

impl Point {
    /// Makes the `nth` pass from now, counting from one, fire. It fires once.
    pub fn arm(&self, nth: u32, action: Action) {
        self.victim.store(0, SeqCst);
        self.signal.store(action as i32, SeqCst);
        self.countdown.store(nth, SeqCst);
    }

    /// Lets every later pass through.
    pub fn disarm(&self) {
        self.countdown.store(0, SeqCst);
    }

    /// How often the point was reached, armed or not.
    pub fn passes(&self) -> u64 {
        self.passes.load(Relaxed)
    }

    /// The process at which the point fired since it was last armed.
    pub fn victim(&self) -> Option<u32> {
        Some(self.victim.load(SeqCst)).filter(|&pid| pid != 0)
    }

    fn pass(&self) {
        self.passes.fetch_add(1, Relaxed);
        let count_down = |left: u32| left.checked_sub(1);
        if self.countdown.fetch_update(SeqCst, SeqCst, count_down) == Ok(1) {
            self.victim.store(process::id(), SeqCst);
            // SAFETY: `raise` has no preconditions. Unlike `kill`, it is aimed at this thread,
            // which therefore runs no further.
            unsafe { libc::raise(self.signal.load(SeqCst)) };
        }
    }
}

/// The table of points that a test shares with the processes under it.
#[derive(Clone, Copy, Debug)]
pub struct Board(&'static Points);

impl Board {
    /// Maps the board at `path` for the rest of this process's life, creating it if need be.
    pub fn open(path: &Path) -> io::Result<Board> {
        let mut how = OpenOptions::new();
        let file = how.read(true).write(true).create(true).open(path)?;
        let len = size_of::<Points>();
        file.set_len(len as u64)?;
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is page-aligned, long enough and never unmapped, and any bytes are
        // valid atomics.
        Ok(Board(unsafe { &*start.cast() }))
    }

    /// The point `name` as passed by `who`: [`CLIENT`], or a role such as `mp-bgwriter`.
    pub fn point(self, name: &str, who: &str) -> &'static Point {
        let mut hasher = DefaultHasher::new();
        (name, who).hash(&mut hasher);
        let key = hasher.finish().max(1);
        let (before, after) = self.0.split_at(key as usize % POINTS_MAX);
        let is_mine = |point: &&Point| match point.key.compare_exchange(0, key, SeqCst, SeqCst) {
            Ok(_) => true,
            Err(taken) => taken == key,
        };
        let found = after.iter().chain(before).find(is_mine);
        found.expect("the board has room for every crash point")
    }
}

/// Passes the crash point `name`. Without [`VARIABLE`] this is one load and a branch.
#[inline]
pub fn reach(name: &'static str) {
    static WATCHED: OnceLock<Option<(Board, String)>> = OnceLock::new();
    if let Some((board, who)) = WATCHED.get_or_init(join_board) {
        board.point(name, who).pass();
    }
}

fn join_board() -> Option<(Board, String)> {
    let board = Board::open(env::var_os(VARIABLE)?.as_ref()).ok()?;
    let name = fs::read_to_string("/proc/self/comm").unwrap_or_default();
    let role = Some(name.trim_end()).filter(|name| name.starts_with("mp-"));
    Some((board, role.unwrap_or(CLIENT).to_owned()))
}
