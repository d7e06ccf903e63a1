//! What millpond needs Linux to do. A failure here is about the kernel, not about millpond.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;
use std::{ptr, thread};

use io_uring::{IoUring, opcode, types};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::unistd::{ForkResult, fork};

use crate::common::mounts::with_private_mounts;
use crate::common::pond::{numbered, small};
use crate::common::*;

fn open(path: impl AsRef<Path>) -> File {
    let mut how = File::options();
    how.read(true).write(true).create(true).open(path).unwrap()
}

/// Takes the first byte's OFD lock through a description of its own, unless it is held.
fn try_lock(dir: &Path) -> Option<File> {
    let file = open(dir.join("byte"));
    let byte = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&byte))
        .ok()
        .map(|_| file)
}

/// Maps all of `file` for the rest of the process's life.
fn map(file: &File) -> *mut u8 {
    let (len, fd) = (file.metadata().unwrap().len() as usize, file.as_raw_fd());
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

#[test]
fn an_ofd_lock_outlasts_another_close_and_a_stop_but_not_a_death() {
    let scratch = Scratch::new();
    let mut holder = Client::start(scratch.path(), |me| {
        let _held = try_lock(me.dir()).unwrap();
        assert!(try_lock(me.dir()).is_none());
        me.say("holding");
        me.park();
    });
    holder.expect("holding");
    holder.signal(Signal::SIGSTOP);
    wait_until("it has stopped", || is_stopped(holder.pid()));
    assert!(try_lock(scratch.path()).is_none());

    // Nobody waits for it, so it stays a zombie.
    holder.signal(Signal::SIGKILL);
    wait_for("the lock is free", || try_lock(scratch.path()));
}

#[test]
fn a_forked_child_keeps_its_dead_parents_lock_until_it_closes_it() {
    let scratch = Scratch::new();
    let mut parent = Client::start(scratch.path(), |me| {
        let held = try_lock(me.dir()).unwrap();
        // SAFETY: this process has one thread.
        if let ForkResult::Child = unsafe { fork() }.unwrap() {
            me.hear();
            drop(held);
            me.park();
        }
    });
    wait_for("the parent has ended", || parent.ended());
    assert!(try_lock(scratch.path()).is_none());
    parent.tell("close it");
    wait_for("the lock is free", || try_lock(scratch.path()));
}

#[test]
fn a_lock_registered_with_a_ring_is_free_only_when_the_last_read_has_landed() {
    const READS: usize = 16;
    const BYTES: usize = 512 << 10;
    if IoUring::new(2).is_err() {
        return skip("io_uring is refused here");
    }
    let (scratch, memory) = (
        Scratch::new(),
        tempfile::NamedTempFile::new_in("/dev/shm").unwrap(),
    );
    let source = open(scratch.path().join("source"));
    source.write_all_at(&vec![1; READS * BYTES], 0).unwrap();
    source.sync_all().unwrap();
    let zeros = vec![0; READS * BYTES];
    let wipe = || memory.as_file().write_all_at(&zeros, 0).unwrap();
    wipe();

    let reader = Client::launch(scratch.path(), |me| {
        let mut ring = IoUring::new(READS as u32).unwrap();
        let lock = try_lock(me.dir()).unwrap();
        ring.submitter()
            .register_files(&[lock.as_raw_fd()])
            .unwrap();
        drop(lock);
        assert!(
            try_lock(me.dir()).is_none(),
            "the ring does not hold the lock"
        );

        let mut direct = File::options();
        direct.read(true).custom_flags(libc::O_DIRECT);
        let source = direct.open(me.dir().join("source")).unwrap();
        let (source, memory) = (
            types::Fd(source.as_raw_fd()),
            map(&open(me.arg::<String>(0))),
        );
        for at in (0..READS).map(|read| read * BYTES) {
            let read = opcode::Read::new(source, memory.wrapping_add(at), BYTES as u32);
            // SAFETY: the buffer lies in a mapping that is never unmapped.
            unsafe { ring.submission().push(&read.offset(at as u64).build()) }.unwrap();
        }
        ring.submit().unwrap();
        me.say("submitted");
        signal(std::process::id(), Signal::SIGKILL);
    });
    let reader = reader.arg(memory.path().display());
    for _ in 0..3 {
        let reader = reader.start();
        reader.expect("submitted");
        let _lock = wait_for("the lock is free", || try_lock(scratch.path()));
        wipe();
        thread::sleep(Duration::from_millis(50));
        assert!(
            fs::read(memory.path()).unwrap() == zeros,
            "a read landed late"
        );
    }
}

#[test]
fn only_a_shared_futex_wakes_another_process() {
    fn futex(word: *mut u8, operation: i32, value: u32) -> i64 {
        // SAFETY: the kernel checks the address, and the timeout is null.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, 0_usize) }
    }
    let scratch = Scratch::new();
    let file = open(scratch.path().join("word"));
    file.set_len(4096).unwrap();
    let mut sleeper = Client::start(scratch.path(), |me| {
        let word = map(&open(me.dir().join("word")));
        assert_eq!(futex(word, libc::FUTEX_WAIT, 0), 0);
    });
    let word = map(&file);
    wait_until("the sleeper is woken", || {
        assert_eq!(
            futex(word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1),
            0
        );
        futex(word, libc::FUTEX_WAKE, 1) == 1
    });
    sleeper.finish();
}

#[test]
fn a_full_tmpfs_lets_a_file_be_sized_but_not_reserved_and_cuts_a_write_short() {
    with_private_mounts(|me| {
        let disk = me.small_disk("1M");
        let file = open(disk.path().join("segment"));
        file.set_len(2 << 20).unwrap();
        assert_eq!(
            fallocate(&file, FallocateFlags::empty(), 0, 2 << 20),
            Err(Errno::ENOSPC)
        );
        assert_eq!(file.write_at(&vec![1; 2 << 20], 0).unwrap(), 1 << 20);
    });
}

#[test]
fn a_program_that_was_deleted_can_still_start_its_group() {
    let scratch = Scratch::new();
    let client = Client::launch(scratch.store(), |me| {
        fs::remove_file(me.arg::<String>(0)).unwrap();
        let store = small("").open(me.dir()).unwrap();
        numbered(&store, "r", 1);
        store.checkpoint().unwrap();
    });
    let program = scratch.path().join("program");
    let program = program.to_str().unwrap();
    let run_by_another_name = [
        "sh",
        "-c",
        r#"{ ln "$1" "$0" 2>/dev/null || cp "$1" "$0"; } && exec "$0""#,
        program,
    ];
    client
        .arg(program)
        .under(run_by_another_name)
        .start()
        .finish();
}
