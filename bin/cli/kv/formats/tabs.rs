//! `key<TAB>value` lines, with escapes or without.

use anyhow::{Context, ensure};

use super::escapes::unescape;
use super::read::on_line;
use super::table::{Row, Rows, check_text};
use super::{TextFormat, is_blank};
use crate::common::lines::Lines;

/// Reads `escaped`, `tsv` or, with `None`, the lines that mean the same in both.
pub struct Tabbed(pub Option<TextFormat>);

impl Rows for Tabbed {
    const LONE_CELL: &str = "it has no tab; put one between key and value";

    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<Row>> {
        let mut follows_gap = false;
        while let Some(line) = lines.next_line()? {
            if !is_blank(line.bytes) {
                let row = self.split(line.bytes, Row::on(line.number, follows_gap));
                return row.map(Some).with_context(|| on_line(line.number));
            }
            follows_gap |= line.bytes.contains(&b'\t');
        }
        Ok(None)
    }
}

impl Tabbed {
    fn split(&self, line: &[u8], mut row: Row) -> anyhow::Result<Row> {
        match self.0 {
            Some(TextFormat::Tsv) => check_text(line)?,
            _ => ensure!(
                !line.contains(&0),
                r"it has a zero byte, as UTF-16 does; save the file as UTF-8, or write the byte as \0"
            ),
        }
        for (column, cell) in line.split(|&byte| byte == b'\t').enumerate() {
            let cell = match self.0 {
                Some(TextFormat::Escaped) => unescape(cell)?,
                Some(_) => cell.to_vec(),
                None => check_unambiguous(cell, column == 0).map(|()| cell.to_vec())?,
            };
            ensure!(
                row.push(cell),
                r"it has more than one tab; keep two columns, and write a tab inside one as \t with --format escaped"
            );
        }
        Ok(row)
    }
}

fn check_unambiguous(cell: &[u8], is_key: bool) -> anyhow::Result<()> {
    ensure!(
        !cell.contains(&b'\\'),
        "it has a backslash, which is ambiguous; use --format escaped if that starts an escape, \
         as in the output of `kv scan`, or --format tsv if it stands for itself"
    );
    // A value in plain quotes is more likely a string of JSON.
    if let [b'"', inside @ .., b'"'] = cell {
        ensure!(
            !is_key && memchr::memmem::find(inside, b"\"\"").is_none(),
            "it has a cell in quotes, which is ambiguous; use --format csv --delimiter tab if a \
             spreadsheet added them, or --format tsv if they belong to it"
        );
    }
    Ok(())
}

/// Whether a line of `tsv` would be read back as this entry.
pub fn fits_tsv(key: &[u8], value: &[u8]) -> bool {
    let is_plain =
        |cell| check_text(cell).is_ok() && memchr::memchr3(b'\t', b'\n', b'\r', cell).is_none();
    let is_skipped = is_blank(key) && is_blank(value);
    is_plain(key) && is_plain(value) && !is_skipped && !key.starts_with("\u{feff}".as_bytes())
}
