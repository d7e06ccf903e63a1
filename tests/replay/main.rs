//! `millpond-bench replay` and `millpond record`, as their users run them.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod formats;
mod model;
mod public_traces;
mod real;
mod record;
mod report;
mod simulation;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use common::Scratch;

/// The smallest pool, on the modelled device, with nothing but the backend at work.
const SMALL: &str = "--simulate --pool 512K --background off";

/// A place for traces, and for whatever replaying them leaves.
struct Lab(Scratch);

impl Lab {
    fn new() -> Lab {
        Lab(Scratch::new())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// `flags` are separated by spaces. Temporary files go into the lab.
    fn command(&self, trace: &Path, format: &str, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_millpond-bench"));
        command.arg("replay").arg(trace).args(["--format", format]);
        command.args(flags.split_whitespace());
        command
            .current_dir(self.0.path())
            .env("TMPDIR", self.0.path());
        command
    }

    #[track_caller]
    fn replay(&self, format: &str, trace: impl AsRef<[u8]>, flags: &str) -> Value {
        json(&mut self.command(&self.file("trace", trace), format, flags))
    }

    fn entries(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command.arg("--json"))).unwrap()
}

/// Asserts the exit code, that there is no result, and that the message has every one of `parts`.
#[track_caller]
fn fails(command: &mut Command, code: i32, parts: &[&str]) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(code), "{command:?}: {message}");
    assert!(stdout.is_empty(), "{command:?} printed a result");
    for part in parts {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
    message
}

#[track_caller]
fn counts<const N: usize>(result: &Value, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| match result[key].as_u64() {
        Some(count) => count,
        None => panic!("no count {key} in {result}"),
    })
}
