//! Builds the `millpond` program, which the wheel carries as its command and to play the roles.
//! maturin builds a module or a program, but not both.
//!
//! `MILLPOND_PROGRAM` names one that is built already, from the same source.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=MILLPOND_PROGRAM");
    let out = PathBuf::from(variable("OUT_DIR"));
    let program = match env::var("MILLPOND_PROGRAM") {
        Ok(program) => {
            println!("cargo::rerun-if-changed={program}");
            program.into()
        }
        Err(_) => build(&out),
    };
    if let Err(error) = std::fs::copy(&program, out.join("millpond")) {
        panic!("cannot copy {}: {error}", program.display());
    }
}

fn build(out: &Path) -> PathBuf {
    for source in ["Cargo.toml", "bin", "src", "shmem-layout"] {
        println!("cargo::rerun-if-changed=../../{source}");
    }
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    // The outer cargo holds the lock on its own target directory.
    let shared = env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    let target_dir = (shared.filter(|dir| dir.is_absolute()))
        .unwrap_or(out.into())
        .join("program");
    // From this workspace, since a source distribution has only part of millpond's own.
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package=millpond-python", "--package=millpond"])
        .args(["--features=millpond-python/program", "--bin=millpond"])
        .args(["--target", &target])
        .args((profile == "release").then_some("--release"))
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot build the millpond program"
    );
    target_dir.join(target).join(profile).join("millpond")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
