//! Small C libraries for `LD_PRELOAD`, which stand in for other programs and other machines.

use std::path::PathBuf;
use std::process::Command;

use super::{Scratch, can_run, mounts};

const PRELUDE: &str = "#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
";

/// Builds `preload.so` in `scratch`. Skips the calling test if there is no compiler.
pub fn build(scratch: &Scratch, source: &str) -> Option<PathBuf> {
    can_run(&["cc", "--version"]).then(|| {
        let [c, library] = ["preload.c", "preload.so"].map(|name| scratch.path().join(name));
        std::fs::write(&c, [PRELUDE, source].concat()).unwrap();
        mounts::run(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .args([&library, &c])
                .arg("-ldl"),
        );
        library
    })
}
