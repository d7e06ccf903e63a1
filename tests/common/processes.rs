//! Finding and ending the processes of a test's own store. This asks the kernel and not the
//! store, so it works on a group that is hung or half dead.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::wait_until;

/// Kills every process that has the store open, roles and clients, all but the caller. Returns
/// when they are gone. The segment stays, as after any crash.
pub fn kill_group(dir: impl AsRef<Path>) {
    let Ok(dir) = dir.as_ref().canonicalize() else {
        return;
    };
    wait_until("the killed group is gone", || {
        let mut pids = group_pids(&dir);
        let all = pids.clone();
        pids.sort_by_cached_key(|&pid| parent(pid).is_some_and(|parent| all.contains(&parent)));
        // Stopped first, so that none of them sees another die and repairs or restarts it. Children
        // die before their parents, since the kernel continues a stopped process group that is orphaned.
        for blow in [Signal::SIGSTOP, Signal::SIGKILL] {
            pids.iter().rev().for_each(|&pid| signal(pid, blow));
        }
        pids.is_empty() && (has_open(std::process::id(), &dir) || !is_locked(&dir))
    });
}

/// The other processes that have the store's directory open.
pub fn group_pids(dir: impl AsRef<Path>) -> Vec<u32> {
    let Ok(dir) = dir.as_ref().canonicalize() else {
        return Vec::new();
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| has_open(pid, &dir) && !is_this_program(pid) && has_open(pid, &dir))
        .collect()
}

/// The store's segments under `/dev/shm`, of any run.
pub fn segments(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let Ok(dir) = fs::metadata(dir) else {
        return Vec::new();
    };
    let prefix = format!("millpond.{:x}.{:x}.", dir.dev(), dir.ino());
    let entries = fs::read_dir("/dev/shm").unwrap().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .collect()
}

/// Signals a process that the test started, directly or through its store. It may be gone.
pub fn signal(pid: u32, signal: Signal) {
    assert!(pid > 1, "{pid} is not a process of this test");
    let _ = kill(Pid::from_raw(pid.try_into().unwrap()), signal);
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    !matches!(state(pid), None | Some('Z' | 'X'))
}

/// Whether the process is under SIGSTOP.
pub fn is_stopped(pid: u32) -> bool {
    state(pid) == Some('T')
}

fn state(pid: u32) -> Option<char> {
    stat_field(pid, 0)
}

fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 1)
}

/// Counts from the field after the process's name.
fn stat_field<T: std::str::FromStr>(pid: u32, nth: usize) -> Option<T> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(nth)?.parse().ok()
}

fn has_open(pid: u32, file: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
    let mut descriptors = descriptors.into_iter().flatten().flatten();
    descriptors.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == file))
}

/// True of the caller, and of another test's child that has our descriptors until it execs. Such
/// a child may exec between two looks, and its command line is empty for a moment when it does.
fn is_this_program(pid: u32) -> bool {
    let read = |pid: u32, part| fs::read(format!("/proc/{pid}/{part}")).unwrap_or_default();
    let is_ours = |part| read(pid, part) == read(std::process::id(), part);
    (is_ours("cmdline") && is_ours("environ")) || read(pid, "cmdline").is_empty()
}

/// A dead process's locks outlast its descriptors while its I/O is in flight.
pub fn is_locked(path: &Path) -> bool {
    let mut whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    File::open(path).is_ok_and(|file| {
        fcntl(&file, FcntlArg::F_OFD_GETLK(&mut whole_file)).is_ok()
            && i32::from(whole_file.l_type) != libc::F_UNLCK
    })
}
