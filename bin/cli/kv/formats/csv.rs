//! CSV as in RFC 4180, with a comma or a semicolon.
//!
//! The `csv` crate never rejects a row: a quote that is left open takes the rest of the file into one
//! value, in unbounded memory. A load must not lose entries that way.

use std::io::Read;

use anyhow::{Context, bail, ensure};
use memchr::memchr;
use millpond::kv::MAX_VALUE_BYTES;

use super::is_blank;
use super::read::on_line;
use super::table::{Row, Rows, check_text};
use crate::common::lines::Lines;

pub fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        &[byte] if byte.is_ascii_punctuation() && byte != b'"' => Ok(byte),
        _ => Err("give one punctuation mark other than a quote, or `tab`"),
    }
}

/// Chooses between comma and semicolon by reading the head of the file with each.
pub fn find_delimiter(head: &[u8], is_whole: bool) -> anyhow::Result<u8> {
    let mut lines = Lines::new(head, usize::MAX);
    if let Some(announced) = lines.next_line()?.and_then(|line| announcement(line.bytes)) {
        return Ok(announced);
    }
    // Half a line would speak for the wrong one.
    let end = memchr::memrchr2(b'\n', b'\r', head).filter(|_| !is_whole);
    let head = &head[..end.unwrap_or(head.len())];
    let [comma, semicolon] = [b',', b';'].map(|delimiter| Fit::of(head, delimiter));
    ensure!(
        comma != semicolon || comma.pairs == 0,
        "its lines have two cells both at a comma and at a semicolon, which is ambiguous; \
         use --delimiter , or --delimiter ';'"
    );
    let (delimiter, fit) = if semicolon > comma {
        (b';', semicolon)
    } else {
        (b',', comma)
    };
    ensure!(
        !fit.is_spaced,
        "each of its values follows a space, which is ambiguous; remove the spaces, \
         or keep them in the values with --delimiter {:?}",
        char::from(delimiter)
    );
    Ok(delimiter)
}

/// Excel's `sep=;`.
fn announcement(line: &[u8]) -> Option<u8> {
    match line {
        [b's', b'e', b'p', b'=', delimiter] => Some(*delimiter),
        _ => None,
    }
}

/// How well a delimiter suits a text. Greater is better.
#[derive(PartialEq, PartialOrd)]
struct Fit {
    /// The rows of two cells before the first error.
    pairs: usize,
    has_no_stray_quote: bool,
    is_spaced: bool,
}

impl Fit {
    fn of(text: &[u8], delimiter: u8) -> Fit {
        let (mut lines, mut records) = (Lines::new(text, usize::MAX), Records::new(delimiter));
        let rows = std::iter::from_fn(|| records.read(&mut lines).ok()?);
        // Titles have one cell.
        let rows = rows.skip_while(|row| !row.has_two_cells());
        Fit {
            pairs: rows.take_while(Row::has_two_cells).count(),
            has_no_stray_quote: !records.met_stray_quote,
            is_spaced: records.met_spaced_value && !records.met_tight_value,
        }
    }
}

pub struct Records {
    delimiter: u8,
    /// A quote inside an unquoted cell stands for itself, but hints at the wrong delimiter.
    met_stray_quote: bool,
    /// Unquoted values that start with a space, and others.
    met_spaced_value: bool,
    met_tight_value: bool,
}

impl Rows for Records {
    const LONE_CELL: &str = "it has one cell; put the file's delimiter between key and value";

    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<Row>> {
        self.read(lines)
    }
}

impl Records {
    pub fn new(delimiter: u8) -> Records {
        Records {
            delimiter,
            met_stray_quote: false,
            met_spaced_value: false,
            met_tight_value: false,
        }
    }

    fn read(&mut self, lines: &mut Lines<impl Read>) -> anyhow::Result<Option<Row>> {
        let (mut row, mut open) = (Row::default(), None::<Vec<u8>>);
        let mut follows_gap = false;
        while let Some(line) = lines.next_line()? {
            if let Some(cell) = &mut open {
                cell.extend_from_slice(line.gap);
            } else if self.is_empty_row(line.bytes) {
                follows_gap |= line.bytes.contains(&self.delimiter);
                continue;
            } else if line.number == 1 && announcement(line.bytes).is_some() {
                continue;
            } else {
                row = Row::on(line.number, follows_gap);
            }
            check_text(line.bytes).with_context(|| on_line(line.number))?;
            open = (self.split(line.bytes, open, &mut row)).with_context(|| on_line(row.line))?;
            match &open {
                None => return Ok(Some(row)),
                Some(cell) if cell.len() > MAX_VALUE_BYTES => break,
                Some(_) => {}
            }
        }
        ensure!(
            open.is_none(),
            "line {}: a quote opens and is not closed within the file or the limit of a value; \
             close it, and double each quote inside the cell",
            row.line
        );
        Ok(None)
    }

    fn is_empty_row(&self, line: &[u8]) -> bool {
        line.split(|&byte| byte == self.delimiter).all(is_blank)
    }

    /// Adds a line's cells to `row`. `open` is a quoted cell that the line before left unfinished,
    /// and so is the result.
    fn split(
        &mut self,
        mut text: &[u8],
        mut open: Option<Vec<u8>>,
        row: &mut Row,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        loop {
            if open.is_none()
                && let [b'"', inside @ ..] = skip_spaces(text)
            {
                (text, open) = (inside, Some(Vec::new()));
            }
            let cell = if let Some(mut cell) = open.take() {
                let Some(rest) = unquote(text, &mut cell) else {
                    return Ok(Some(cell));
                };
                text = skip_spaces(rest);
                cell
            } else {
                let cell;
                (cell, text) = text.split_at(memchr(self.delimiter, text).unwrap_or(text.len()));
                self.met_stray_quote |= cell.contains(&b'"');
                cell.to_vec()
            };
            ensure!(
                row.push(cell),
                "it has more than two cells; keep two columns, and quote a cell that has {:?} in it",
                char::from(self.delimiter)
            );
            match text {
                [] => return Ok(None),
                [first, rest @ ..] if *first == self.delimiter => {
                    self.met_spaced_value |=
                        rest.starts_with(b" ") && !skip_spaces(rest).starts_with(b"\"");
                    self.met_tight_value |= rest
                        .first()
                        .is_some_and(|&byte| byte != b' ' && byte != *first);
                    text = rest;
                }
                _ => bail!(
                    "it has text after a closing quote; double each quote inside a quoted cell"
                ),
            }
        }
    }
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b' ').count()..]
}

/// Adds to `cell` up to its closing quote, and returns what follows that, if it is in `text`.
fn unquote<'a>(mut text: &'a [u8], cell: &mut Vec<u8>) -> Option<&'a [u8]> {
    while let Some(quote) = memchr(b'"', text) {
        cell.extend_from_slice(&text[..quote]);
        let [b'"', rest @ ..] = &text[quote + 1..] else {
            return Some(&text[quote + 1..]);
        };
        cell.push(b'"');
        text = rest;
    }
    cell.extend_from_slice(text);
    None
}

/// Appends a cell, in quotes if any reader could take it for something else.
pub fn write_cell(cell: &[u8], line: &mut Vec<u8>) {
    let is_special = |byte: &u8| b",;\"\t\r\n".contains(byte);
    let starts_oddly = ["\u{feff}", " ", "sep=", "PRAGMA "]
        .iter()
        .any(|start| cell.starts_with(start.as_bytes()));
    if !(is_blank(cell) || starts_oddly || cell.iter().any(is_special)) {
        return line.extend_from_slice(cell);
    }
    line.push(b'"');
    for &byte in cell {
        if byte == b'"' {
            line.push(byte);
        }
        line.push(byte);
    }
    line.push(b'"');
}
