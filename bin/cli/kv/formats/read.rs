//! From a file's bytes to its entries.

use std::io::{Cursor, Read};

use anyhow::{Context, anyhow, bail, ensure};
use millpond::kv::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use super::recognize::{self, Looks};
use super::table::Table;
use super::{Entry, TextFormat, csv, dump, jsonl, tabs};
use crate::cli::kv::limits::check_sizes;
use crate::common::lines::Lines;

/// How much of a file is looked at to tell its kind and its delimiter.
const HEAD_BYTES: usize = 256 << 10;
/// The largest entry with every byte in JSON's longest escape, and room for what surrounds it.
const LINE_BYTES_MAX: usize = 6 * (MAX_KEY_BYTES + MAX_VALUE_BYTES) + 1024;

// How `kv load` reads its file.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Reading {
    /// Without this, lines are key<TAB>value and may hold no backslash
    #[arg(long = "format", id = "text_format", value_name = "FORMAT")]
    pub format: Option<TextFormat>,
    /// The first row names the columns
    #[arg(long)]
    pub header: bool,
    /// What separates the cells of csv: one character, or `tab` [default: comma or semicolon]
    #[arg(long, value_name = "CHAR", value_parser = csv::parse_delimiter)]
    pub delimiter: Option<u8>,
}

/// The reader of one format.
pub(super) trait Parser {
    /// The next entry, and the line on which it starts.
    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<(u64, Entry)>>;
}

/// The context of every error in a line.
pub(super) fn on_line(number: u64) -> String {
    format!("line {number}")
}

/// A file's entries in the file's order, each within the limits of a map. An error is the last item.
pub struct Entries {
    lines: Lines,
    /// `None` after an error.
    parser: Option<Box<dyn Parser>>,
    /// The other format that the file seems to have, until an entry has been read in this one.
    suspected: Option<Looks>,
}

impl Entries {
    pub fn new(mut input: Box<dyn Read + Send>, reading: Reading) -> anyhow::Result<Entries> {
        let Reading {
            format,
            header,
            delimiter,
        } = reading;
        format.map_or(Ok(()), |format| format.check_header(header))?;
        ensure!(
            delimiter.is_none() || format == Some(TextFormat::Csv),
            "--delimiter goes with --format csv"
        );
        let mut head = Vec::new();
        (input.by_ref().take(HEAD_BYTES as u64)).read_to_end(&mut head)?;
        if let Some(advice) = recognize::binary(&head) {
            bail!("{advice}");
        }
        let mut suspected = recognize::text(&head).filter(|looks| !looks.agrees_with(format));
        let parser: Box<dyn Parser> = match format {
            Some(TextFormat::Jsonl) => Box::new(jsonl::Objects),
            Some(TextFormat::Dump) => Box::new(dump::Database::default()),
            Some(TextFormat::Csv) => {
                // Lines of JSON or SQL would pass for two cells, so here suspicion is enough.
                if let (Some(looks), None) = (suspected.take(), delimiter) {
                    bail!("{}", looks.advice());
                }
                let delimiter = match delimiter {
                    Some(given) => given,
                    None => csv::find_delimiter(&head, head.len() < HEAD_BYTES)?,
                };
                Box::new(Table::new(csv::Records::new(delimiter), header))
            }
            tabbed => Box::new(Table::new(tabs::Tabbed(tabbed), header)),
        };
        Ok(Entries {
            lines: Lines::new(Box::new(Cursor::new(head).chain(input)), LINE_BYTES_MAX),
            parser: Some(parser),
            suspected,
        })
    }

    fn read(&mut self) -> anyhow::Result<Option<Entry>> {
        let Some(parser) = &mut self.parser else {
            return Ok(None);
        };
        let next = (parser.next(&mut self.lines)).map_err(|error| match self.suspected {
            Some(looks) => anyhow!("{error:#} ({})", looks.advice()),
            None => error,
        });
        let Some((line, entry)) = next? else {
            return Ok(None);
        };
        self.suspected = None;
        check_sizes(&entry.key, &entry.value).with_context(|| on_line(line))?;
        Ok(Some(entry))
    }
}

impl Iterator for Entries {
    type Item = anyhow::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().inspect_err(|_| self.parser = None).transpose()
    }
}
