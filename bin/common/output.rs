//! Text for standard output. `println!` panics on a closed pipe or a full disk; these do not.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;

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
    // JSON must escape only the first 32 control characters. The others can drive a terminal too,
    // and occur only inside strings, where an escape means the same.
    print(escape_controls(&value.to_string(), |control| {
        format!("\\u{:04x}", u32::from(control))
    }))
}

/// Escapes whatever would move the cursor, drive the terminal or reorder the line.
pub fn printable(text: &str) -> String {
    escape_controls(text, |control| control.escape_default().collect())
}

/// Replaces each character that `printable` would, in a notation of the caller's.
pub fn escape_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        // Line and paragraph separators, and the overrides of writing direction.
        let rearranges = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || rearranges {
            escaped.push_str(&escape(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// A size for people, in binary units: `512 B`, `1.5 MiB`, `128 MiB`.
pub fn human_bytes(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).ilog(1024);
    let scaled = bytes as f64 / 1024_f64.powi(power as i32);
    let decimals = usize::from(scaled < 99.95 && scaled.fract() != 0.0);
    format!("{scaled:.decimals$} {}", UNITS[power as usize])
}
