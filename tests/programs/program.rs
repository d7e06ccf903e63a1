//! Runs a program with a scratch directory as its working and temporary directory.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::common::{self, Scratch, Signal};

pub const STRESS: &str = env!("CARGO_BIN_EXE_millpond-stress");
pub const BENCH: &str = env!("CARGO_BIN_EXE_millpond-bench");

/// Dropping it kills the program.
pub struct Running(Option<Child>);

pub fn start(scratch: &Scratch, program: &str, flags: &str) -> Running {
    let child = Command::new(program)
        .args(flags.split_whitespace())
        .current_dir(scratch.path())
        .env("TMPDIR", scratch.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    Running(Some(child.unwrap()))
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        common::signal(self.0.as_ref().unwrap().id(), signal);
    }

    pub fn output(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }

    /// The JSON that it prints before exiting with `code`.
    #[track_caller]
    pub fn json(self, code: i32) -> Value {
        let output = self.output();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    #[track_caller]
    pub fn expect_refusal(self, code: i32, reason: &str) {
        let output = self.output();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert!(
            output.stdout.is_empty() && message.contains(reason),
            "{reason}: {output:?}"
        );
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn entries(scratch: &Scratch) -> Vec<PathBuf> {
    fs::read_dir(scratch.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// Sends SIGINT once the program's own scratch store has that many backends. Whatever it then
/// prints, its files, processes and segment must go with it.
pub fn interrupt(scratch: &Scratch, running: Running, backends: usize) -> Output {
    let (store, pids) = common::wait_for("the clients have joined", || {
        let store = entries(scratch).pop()?.join("store");
        let processes = millpond::status(&store).ok()?.processes;
        let joined = processes
            .iter()
            .filter(|p| p.role == millpond::Role::Backend)
            .count();
        (joined >= backends).then_some((store, processes))
    });
    let segments = common::segments(&store);
    assert!(!segments.is_empty());
    running.signal(Signal::SIGINT);
    let output = running.output();
    assert_eq!(entries(scratch), [] as [PathBuf; 0]);
    assert!(!segments.iter().any(|segment| segment.exists()));
    assert!(!pids.iter().any(|process| common::is_alive(process.pid)));
    output
}
