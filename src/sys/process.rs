//! Starting this program again as a role, and what a role must do before `main`.

use std::ffi::{CString, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{AccessFlags, ForkResult, access, fork, setsid};

use crate::{Error, ErrorKind, Result};

/// A program that runs `hook` before its `main`: this one if it does, or else `millpond`.
pub(crate) fn own_program(hook: *const ()) -> Result<PathBuf> {
    let own = Path::new("/proc/self/exe");
    let obstacle = if is_secure_execution() {
        "it runs with raised privileges"
    } else if !is_in_executable(hook) {
        "it loaded millpond from a shared library, or was started through ld.so"
    } else if !own.exists() {
        "/proc is not mounted"
    } else {
        return Ok(own.to_owned());
    };
    find_on_path("millpond").ok_or_else(|| {
        let message = format!(
            "this program cannot start the store's processes itself, because {obstacle}; put the \
             millpond program on PATH, or run `millpond serve` first"
        );
        Error::new(ErrorKind::NotRunning, message)
    })
}

fn find_on_path(name: &str) -> Option<PathBuf> {
    // With raised privileges, PATH is still the word of a less trusted user.
    let path = match is_secure_execution() {
        true => "/usr/local/bin:/usr/bin".into(),
        false => std::env::var_os("PATH")?,
    };
    std::env::split_paths(&path)
        .map(|dir| dir.join(name))
        .find(|program| {
            program.is_absolute() && program.is_file() && access(program, AccessFlags::X_OK).is_ok()
        })
}

/// Whether `address` lies in the file that the kernel executed.
fn is_in_executable(address: *const ()) -> bool {
    let object_of = |address: *const c_void| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and fills `info` in when it succeeds.
        unsafe {
            (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase)
        }
    };
    // A static executable knows of no object at all, and so passes.
    object_of(address.cast()) == object_of(kernel_program_headers() as *const c_void)
}

/// `AT_PHDR` as the kernel gave it. Run as a program, `ld.so` rewrites the process's own copy.
fn kernel_program_headers() -> usize {
    let vector = std::fs::read("/proc/self/auxv").unwrap_or_default();
    let entries = vector.chunks_exact(size_of::<[usize; 2]>());
    entries
        .map(bytemuck::pod_read_unaligned::<[usize; 2]>)
        .find(|&[kind, _]| kind == libc::AT_PHDR as usize)
        .map_or_else(|| auxiliary_value(libc::AT_PHDR), |[_, address]| address)
}

fn auxiliary_value(kind: libc::c_ulong) -> usize {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(kind) as usize }
}

/// Whether the program is set-user-id or the like, and must not trust its environment.
pub(crate) fn is_secure_execution() -> bool {
    auxiliary_value(libc::AT_SECURE) != 0
}

/// Sheds what a role inherits from its starter. It runs before `main`, which never runs.
pub(crate) fn become_role(name: &str) {
    close_inherited_descriptors();
    // SAFETY: neither disposition runs any code.
    unsafe {
        let _ = signal(Signal::SIGPIPE, SigHandler::SigIgn);
        let _ = signal(Signal::SIGCHLD, SigHandler::SigDfl);
    }
    let _ = SigSet::empty().thread_set_mask();
    if let Ok(name) = CString::new(name) {
        let _ = nix::sys::prctl::set_name(&name);
    }
}

fn close_inherited_descriptors() {
    // SAFETY: nothing that owns a descriptor has run yet, or will run again.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return;
    }
    let listed = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open: Vec<i32> = listed
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
}

/// Goes on as an orphan in a session of its own. The caller has no other threads.
pub(crate) fn detach() -> io::Result<()> {
    // SAFETY: with one thread, the child may do whatever the parent could.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        exit_now(0);
    }
    setsid()?;
    Ok(())
}

/// Exits without running the host program's destructors.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// How many descriptors this process may have open.
pub(crate) fn open_files_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft)
}
