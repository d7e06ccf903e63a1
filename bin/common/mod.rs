//! What the three programs share: how they end, their common arguments, and text in and out.
#![allow(dead_code, unused_imports, reason = "each program uses a part")]

mod arguments;
mod exit;
mod lines;
mod output;

pub use arguments::{Settings, duration, size};
pub use exit::{main, stdout_has_no_reader};
pub use lines::{Line, Lines, open_input};
pub use output::{escape_controls, human_bytes, print, print_json, printable};
