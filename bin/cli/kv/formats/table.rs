//! What the formats of rows and cells share: two columns, titles and a header.

use anyhow::{Context, bail, ensure};

use super::read::{Parser, on_line};
use super::{Entry, is_blank};
use crate::common::lines::Lines;

/// A row that is not empty.
#[derive(Debug, Default)]
pub struct Row {
    pub line: u64,
    /// It comes after a row of empty cells, which only a spreadsheet writes.
    follows_gap: bool,
    first: Option<Vec<u8>>,
    second: Option<Vec<u8>>,
}

impl Row {
    pub fn on(line: u64, follows_gap: bool) -> Row {
        Row {
            line,
            follows_gap,
            ..Row::default()
        }
    }

    /// False for a cell past the second, unless it is one of the empty ones that spreadsheets pad with.
    #[must_use]
    pub fn push(&mut self, cell: Vec<u8>) -> bool {
        match (&self.first, &self.second) {
            (None, _) => self.first = Some(cell),
            (_, None) => self.second = Some(cell),
            _ => return cell.is_empty(),
        }
        true
    }

    pub fn has_two_cells(&self) -> bool {
        self.second.is_some()
    }

    fn could_be_a_title(&self) -> bool {
        self.second.as_deref().is_none_or(is_blank)
    }

    fn is_in_quotes(&self) -> bool {
        let mut cells = self.first.iter().chain(&self.second);
        cells.all(|cell| matches!(cell[..], [b'"', .., b'"']))
    }

    fn has_names(&self, first: &str, second: &str) -> bool {
        let is = |cell: &Option<Vec<u8>>, name: &str| {
            (cell.as_ref())
                .is_some_and(|cell| cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        };
        is(&self.first, first) && is(&self.second, second)
    }
}

/// Splits lines into cells.
pub trait Rows {
    /// What is wrong with a row of one cell.
    const LONE_CELL: &str;

    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<Row>>;
}

pub struct Table<R> {
    rows: R,
    header_is_due: bool,
    is_at_top: bool,
    /// The first line, for as long as every row could be a title.
    title: Option<u64>,
    value_comes_first: bool,
}

impl<R: Rows> Table<R> {
    pub fn new(rows: R, header: bool) -> Self {
        Table {
            rows,
            header_is_due: header,
            is_at_top: !header,
            title: None,
            value_comes_first: false,
        }
    }

    fn skip_header(&mut self, lines: &mut Lines) -> anyhow::Result<()> {
        let mut title = None;
        while let Some(row) = self.rows.next(lines)? {
            if row.could_be_a_title() {
                title.get_or_insert(row.line);
                continue;
            }
            ensure!(
                !row.is_in_quotes(),
                "line {} has its names in quotes; for quoted cells use --format csv --delimiter tab",
                row.line
            );
            self.value_comes_first = row.has_names("value", "key");
            // After a title, only these names show that the row is a header and no entry.
            if self.value_comes_first || row.has_names("key", "value") {
                return Ok(());
            }
            break;
        }
        match title {
            Some(line) => bail!(
                "line {line} names one column, where a header names two; if it is a title, remove it"
            ),
            None => Ok(()),
        }
    }

    /// Without a header, whatever stands above the entries would be loaded as one.
    fn check_top(&mut self, row: &Row) -> anyhow::Result<()> {
        if std::mem::take(&mut self.is_at_top) {
            self.title = Some(row.line);
            if row.has_names("key", "value") {
                warn(format_args!(
                    "line {} is taken as an entry; if it names the columns, use --header",
                    row.line
                ));
            }
        }
        if !row.could_be_a_title()
            && let Some(line) = self.title.take()
        {
            ensure!(
                line == row.line || !row.follows_gap,
                "line {line} has no value and stands above an empty row, which is ambiguous; \
                 remove it if it is a title, or the empty row if it is an entry"
            );
        }
        Ok(())
    }
}

impl<R: Rows> Parser for Table<R> {
    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<(u64, Entry)>> {
        if std::mem::take(&mut self.header_is_due) {
            self.skip_header(lines)?;
        }
        let Some(row) = self.rows.next(lines)? else {
            return Ok(None);
        };
        self.check_top(&row)?;
        let cells = row.first.zip(row.second).context(R::LONE_CELL);
        let (mut key, mut value) = cells.with_context(|| on_line(row.line))?;
        if self.value_comes_first {
            (key, value) = (value, key);
        }
        Ok(Some((row.line, Entry { key, value })))
    }
}

fn warn(message: std::fmt::Arguments<'_>) {
    use std::io::Write;
    // A closed standard error is no reason to give up the load.
    let _ = writeln!(std::io::stderr(), "millpond: warning: {message}");
}

/// Refuses a line of a format that holds only text, if it is in another encoding.
pub fn check_text(line: &[u8]) -> anyhow::Result<()> {
    ensure!(
        !line.contains(&0) && str::from_utf8(line).is_ok(),
        "it is not UTF-8 text; save the file as UTF-8, or use jsonl or dump for other bytes"
    );
    Ok(())
}
