//! Small file systems that only one client process, and those that it starts, can see.

use std::path::Path;
use std::process::Command;

use super::{Client, Me, Scratch, can_run};

/// Runs `test` in a process with mounts of its own, which vanish with it. Skips where the kernel
/// allows no user namespace.
#[track_caller]
pub fn with_private_mounts(test: fn(&Me)) {
    if can_run(&[
        "unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", "/dev/shm",
    ]) {
        let scratch = Scratch::new();
        let launch = Client::launch(scratch.path(), test);
        launch.under(["unshare", "-Urm"]).start().finish();
    }
}

impl Me {
    /// Covers `dir` with an empty file system of `size`. Only for [`with_private_mounts`].
    pub fn mount(&self, dir: impl AsRef<Path>, size: &str) {
        let options = format!("size={size}");
        run(Command::new("mount")
            .args(["-t", "tmpfs", "-o", &options, "tmpfs"])
            .arg(dir.as_ref()));
    }

    /// A scratch directory on a file system of `size`. Only for [`with_private_mounts`].
    pub fn small_disk(&self, size: &str) -> Scratch {
        self.mount(self.dir(), size);
        Scratch::under(self.dir())
    }
}

/// Takes all the space of a small disk but `spare` bytes, until it is dropped.
pub fn ballast(dir: &Path, spare: u64) -> std::fs::File {
    let space = nix::sys::statvfs::statvfs(dir).unwrap();
    let size = space.blocks() * space.fragment_size();
    assert!(size <= 256 << 20, "{dir:?} is not on a test's own disk");
    let mut file = tempfile::tempfile_in(dir).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
    let len = file.metadata().unwrap().len();
    file.set_len(len.saturating_sub(spare)).unwrap();
    file
}

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}
