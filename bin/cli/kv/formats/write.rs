//! From entries to text.

use std::io::Write;

use anyhow::{Context, ensure};
use millpond::__private::is_unprintable;

use super::table::check_text;
use super::{TextFormat, csv, dump, escaped, escapes, jsonl, tabs};
use crate::cli::kv::NO_OUTPUT;

// How `kv scan` prints.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Writing {
    /// How entries are printed
    #[arg(long, default_value = "escaped")]
    pub format: TextFormat,
    /// Start with a row that names the columns
    #[arg(long)]
    pub header: bool,
}

/// Writes text that `kv load` reads back as the same entries.
pub struct Writer<W> {
    output: W,
    format: TextFormat,
    is_terminal: bool,
    text: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// For a terminal, a cell that could drive it is escaped in every format.
    pub fn new(output: W, writing: Writing, is_terminal: bool) -> anyhow::Result<Self> {
        let Writing { format, header } = writing;
        format.check_header(header)?;
        let mut writer = Writer {
            output,
            format,
            is_terminal,
            text: Vec::new(),
        };
        if format == TextFormat::Dump {
            writer.output.write_all(dump::START).context(NO_OUTPUT)?;
        } else if header {
            writer.write(b"key", b"value")?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, key: &[u8], value: &[u8]) -> anyhow::Result<()> {
        self.text.clear();
        match self.format {
            TextFormat::Escaped => escapes::write(key, value, &mut self.text),
            TextFormat::Jsonl => jsonl::write(key, value, &mut self.text),
            TextFormat::Dump => dump::write(key, value, &mut self.text),
            TextFormat::Tsv => {
                ensure!(
                    tabs::fits_tsv(key, value),
                    "tsv cannot hold the entry \"{}\", which is blank, is no text, or has a tab or a line break; use --format escaped, jsonl or dump",
                    key.escape_ascii()
                );
                self.row([key, value], b'\t', |cell, text| {
                    text.extend_from_slice(cell)
                });
            }
            TextFormat::Csv => {
                ensure!(
                    check_text(key).is_ok() && check_text(value).is_ok(),
                    "csv cannot hold the entry \"{}\", which is no text; use --format escaped, jsonl or dump",
                    key.escape_ascii()
                );
                self.row([key, value], b',', csv::write_cell);
            }
        }
        self.output.write_all(&self.text).context(NO_OUTPUT)
    }

    fn row(&mut self, cells: [&[u8]; 2], delimiter: u8, write_cell: fn(&[u8], &mut Vec<u8>)) {
        for (cell, end) in cells.into_iter().zip([delimiter, b'\n']) {
            if self.is_terminal && String::from_utf8_lossy(cell).contains(is_unprintable) {
                write_cell(&escaped(cell), &mut self.text);
            } else {
                write_cell(cell, &mut self.text);
            }
            self.text.push(end);
        }
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        if self.format == TextFormat::Dump {
            self.output.write_all(dump::END).context(NO_OUTPUT)?;
        }
        self.output.flush().context(NO_OUTPUT)
    }
}
