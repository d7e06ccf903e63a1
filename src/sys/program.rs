//! Which program to start as a role, and where.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::NixPath;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};

use super::descriptors;
use crate::{Error, ErrorKind, Result};

static LOAD_DIRECTORY: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Notes the working directory, before `main` can change it.
pub(crate) fn note_load_directory() {
    LOAD_DIRECTORY.get_or_init(|| std::env::current_dir().ok());
}

/// Where to start the program again, so that it finds its libraries by the same relative paths.
pub(crate) fn load_directory() -> &'static Path {
    let noted = LOAD_DIRECTORY.get().and_then(Option::as_deref);
    noted
        .filter(|dir| eaccess(*dir, AccessFlags::X_OK).is_ok())
        .unwrap_or(Path::new("/"))
}

/// An executable. Its path may lead to it only for as long as this lives.
#[derive(Debug)]
pub(crate) struct Program {
    pub path: PathBuf,
    _handle: Option<OwnedFd>,
}

/// The program that the host has named.
pub(crate) fn named_program(path: &Path) -> Result<Program> {
    eaccess(path, AccessFlags::X_OK).map_err(|cause| {
        let doing = format_args!("start {} as the store's processes", path.display());
        Error::io(doing, cause.into()).with_path(path)
    })?;
    Ok(Program {
        path: path.into(),
        _handle: None,
    })
}

/// A program that runs `hook` before its `main`: this one if it does, or else `millpond`.
pub(crate) fn own_program(hook: *const ()) -> Result<Program> {
    let own = Path::new("/proc/self/exe");
    let obstacle = if is_secure_execution() || would_gain_privileges(own) {
        "it runs with raised privileges"
    } else if !is_in_executable(hook) {
        "it loaded millpond from a shared library, or was started through ld.so"
    } else if !own.exists() {
        "/proc is not mounted"
    } else {
        // Under valgrind, opening that path gives this program, but executing it gives valgrind.
        let handle = descriptors::fill_standard()
            .and_then(|()| Ok(open(own, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?))
            .map_err(|cause| Error::io("open this program", cause))?;
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd()).into();
        return Ok(Program {
            path,
            _handle: Some(handle),
        });
    };
    find_on_path("millpond").map(|path| Program { path, _handle: None }).ok_or_else(|| {
        let message = format!(
            "this program cannot start the store's processes itself, because {obstacle}; put the \
             millpond program on PATH, name it with Options::program, or run `millpond serve` first"
        );
        Error::new(ErrorKind::NotRunning, message)
    })
}

/// Whether running our own executable again would be a secure execution. The kernel decides that
/// anew each time, so a program that has since changed its user cannot go by its own start.
fn would_gain_privileges(own: &Path) -> bool {
    let changes_ids = own.metadata().is_ok_and(|file| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw())
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw())
    });
    let has_capabilities = own.with_nix_path(|own| {
        let name = c"security.capability".as_ptr();
        // SAFETY: both names are C strings, and a size of zero asks only for the value's length.
        unsafe { libc::getxattr(own.as_ptr(), name, std::ptr::null_mut(), 0) > 0 }
    });
    changes_ids || (has_capabilities == Ok(true) && !geteuid().is_root())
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
            program.is_absolute()
                && program.is_file()
                && eaccess(program, AccessFlags::X_OK).is_ok()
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
