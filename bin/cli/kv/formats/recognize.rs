//! Names a file that is not of the format that was asked for.

use super::{TextFormat, is_blank};
use crate::common::lines::Lines;

/// What to do about a file that is no text, if it is of a kind that people will try.
pub fn binary(head: &[u8]) -> Option<&'static str> {
    let has =
        |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|at| at.starts_with(magic));
    // These magic numbers follow a page's header, which has zeros in it.
    let is_paged = head.starts_with(&[0; 4]) || has(8, &[0; 4]);
    Some(if has(0, b"SQLite format 3\0") {
        "the file is an SQLite database; pipe `sqlite3 -csv FILE 'SELECT key, value FROM t'` into --format csv"
    } else if is_paged && has(16, b"\xde\xc0\xef\xbe") {
        "the file is an LMDB database; pipe `mdb_dump` into --format dump"
    } else if is_paged && (has(12, b"\x62\x31\x05\0") || has(12, b"\x61\x15\x06\0")) {
        "the file is a Berkeley DB database; pipe `db_dump` into --format dump"
    } else if has(0, b"PK\x03\x04") || has(0, b"\xd0\xcf\x11\xe0") {
        "the file is a workbook or a zip archive; save the sheet as CSV UTF-8, and use --format csv"
    } else if has(0, b"\x1f\x8b\x08") || has(0, b"\x28\xb5\x2f\xfd") || has(0, b"\xfd7zXZ\0") {
        "the file is compressed; unpack it into a pipe, and load -"
    } else {
        return None;
    })
}

/// What a text seems to be.
#[derive(Clone, Copy, Debug)]
pub enum Looks {
    Tabs,
    Commas,
    Bars,
    JsonLines,
    JsonArray,
    Dump,
    Sql,
}

/// Goes by the first line that is not blank.
pub fn text(head: &[u8]) -> Option<Looks> {
    let mut lines = Lines::new(head, usize::MAX);
    loop {
        let line = lines.next_line().ok()??.bytes;
        if !is_blank(line) {
            return Looks::of(line);
        }
    }
}

impl Looks {
    fn of(line: &[u8]) -> Option<Looks> {
        let marks = line.iter().filter(|&&byte| byte != b' ').take(3);
        let first_separator = || {
            // What is inside a quoted key separates nothing.
            let mut unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
            let first = unquoted.clone().find(|byte| b"\t,;".contains(byte));
            first.or_else(|| unquoted.find(|&&byte| byte == b'|'))
        };
        Some(match marks.copied().collect::<Vec<_>>()[..] {
            [b'{', b'"', ..] | [b'{'] => Looks::JsonLines,
            [b'[', b'{' | b'[', b'"'] | [b'['] => Looks::JsonArray,
            _ if line.trim_ascii() == b"VERSION=3" => Looks::Dump,
            _ if line.starts_with(b"PRAGMA ") || line.starts_with(b"BEGIN TRANSACTION;") => {
                Looks::Sql
            }
            _ => match first_separator()? {
                b'\t' => Looks::Tabs,
                b'|' => Looks::Bars,
                _ => Looks::Commas,
            },
        })
    }

    pub fn agrees_with(self, format: Option<TextFormat>) -> bool {
        use TextFormat::{Csv, Dump, Escaped, Jsonl, Tsv};
        matches!(
            (self, format),
            (Looks::Tabs, None | Some(Escaped | Tsv))
                | (Looks::Commas, Some(Csv))
                | (Looks::JsonLines, Some(Jsonl))
                | (Looks::Dump, Some(Dump))
        )
    }

    pub fn advice(self) -> &'static str {
        match self {
            Looks::Tabs => {
                "the file looks like TSV; use --format tsv, or --format csv --delimiter tab if its cells are quoted"
            }
            Looks::Commas => "the file looks like CSV; use --format csv",
            Looks::Bars => {
                "the file looks like sqlite3's list mode; export it with -csv, or use --format csv --delimiter '|'"
            }
            Looks::JsonLines => "the file looks like JSON lines; use --format jsonl",
            Looks::JsonArray => {
                "the file looks like one JSON array; pipe `jq -c '.[]'` into --format jsonl"
            }
            Looks::Dump => "the file looks like the text of mdb_dump or db_dump; use --format dump",
            Looks::Sql => {
                "the file looks like SQL; export the table with `sqlite3 -csv`, and use --format csv"
            }
        }
    }
}
