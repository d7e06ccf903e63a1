//! Text for standard output. `println!` panics on a closed pipe or a full disk; these do not.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use millpond::__private::escape_unprintable;

/// Prints a result and a newline. A closed pipe is not an error, so that a command which found
/// something wrong still exits 1 under `| head`.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(format!("{text}\n").as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints one JSON object on one line.
pub fn print_json(value: &serde_json::Value) -> anyhow::Result<()> {
    print(harmless_json(value))
}

/// JSON on one line, with nothing in it that can drive a terminal.
pub fn harmless_json(value: &serde_json::Value) -> String {
    // JSON must escape only the first 32 control characters. The others can drive a terminal too,
    // and occur only inside strings, where an escape means the same.
    escape_unprintable(&value.to_string(), |control| {
        format!("\\u{:04x}", u32::from(control))
    })
}

/// The error and its causes, less those that an outer message already quotes. `{error:#}`
/// would repeat the system call that the library's message has in it.
pub fn describe(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}
