//! The text of LMDB's `mdb_dump` and Berkeley DB's `db_dump`.
//!
//! ```text
//! VERSION=3
//! format=bytevalue      or `print`, in which only odd bytes are escaped, as \hh
//! HEADER=END
//!  6b6579               a key, after one space
//!  76616c7565           its value
//! DATA=END
//! ```

use anyhow::{Context, bail, ensure};

use super::escapes::{from_hex, hex_byte, to_hex};
use super::read::{Parser, on_line};
use super::{Entry, is_blank};
use crate::common::lines::{Line, Lines};

/// Only what both `mdb_load` and `db_load` accept.
pub const START: &[u8] = b"VERSION=3\nformat=bytevalue\ntype=btree\nHEADER=END\n";
pub const END: &[u8] = b"DATA=END\n";

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Start,
    Header,
    Data,
    End,
}

#[derive(Default)]
pub struct Database {
    part: Part,
    is_printable: bool,
    is_from_lmdb: bool,
    /// Its keys are record numbers, which are dumped only on request.
    is_numbered: bool,
    has_keys: bool,
    /// The key that waits for its value, and its line.
    key: Option<(u64, Vec<u8>)>,
    last_key: Option<Vec<u8>>,
}

impl Parser for Database {
    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<(u64, Entry)>> {
        while let Some(line) = lines.next_line()? {
            if let Some(entry) = self.take(line).with_context(|| on_line(line.number))? {
                return Ok(Some(entry));
            }
        }
        ensure!(
            self.part == Part::End,
            "the dump ends before DATA=END, so it is cut short; dump the database again"
        );
        Ok(None)
    }
}

impl Database {
    fn take(&mut self, line: Line<'_>) -> anyhow::Result<Option<(u64, Entry)>> {
        match (self.part, line.bytes) {
            (Part::Data, [b' ', item @ ..]) => return self.take_item(line.number, item),
            (Part::Data, _) if self.key.is_some() => bail!(
                "the key before it has no value; a value's line starts with a space, even if it is empty"
            ),
            (_, text) if is_blank(text) => {}
            (_, text) => self.take_keyword(text.trim_ascii())?,
        }
        Ok(None)
    }

    fn take_keyword(&mut self, text: &[u8]) -> anyhow::Result<()> {
        match (self.part, text) {
            (Part::Start, b"VERSION=2" | b"VERSION=3") => self.part = Part::Header,
            (Part::Start, _) => {
                bail!("a dump starts with VERSION=3; make one with mdb_dump or db_dump")
            }
            (Part::Header, b"format=print") => self.is_printable = true,
            (Part::Header, b"format=bytevalue") => self.is_printable = false,
            (Part::Header, b"type=recno" | b"type=queue" | b"type=heap") => self.is_numbered = true,
            (Part::Header, b"keys=1") => self.has_keys = true,
            (Part::Header, b"HEADER=END") => {
                ensure!(
                    self.has_keys || !self.is_numbered,
                    "the dump has records without their keys; make it with db_dump -k"
                );
                self.part = Part::Data;
            }
            (Part::Header, _) => {
                ensure!(
                    text.contains(&b'=') && !text.starts_with(b"format="),
                    "it is no line of a dump's header; that has format=bytevalue or format=print, and ends with HEADER=END"
                );
                self.is_from_lmdb |= text.starts_with(b"maxreaders=");
            }
            (Part::Data, b"DATA=END") => self.part = Part::End,
            (Part::Data, _) => {
                bail!("it is neither DATA=END nor a key; a key's line starts with a space")
            }
            (Part::End, _) => bail!(
                "the dump goes on after DATA=END, as one of several databases does; \
                 dump each with -s NAME, and load it into a map of its own"
            ),
        }
        Ok(())
    }

    fn take_item(&mut self, line: u64, text: &[u8]) -> anyhow::Result<Option<(u64, Entry)>> {
        let bytes = if self.is_printable {
            self.unescape(text).context(
                "it has a backslash that starts no escape, as mdb_dump -p of LMDB 0.9.24 writes; dump without -p",
            )?
        } else {
            from_hex(text.trim_ascii_end())
                .context("it is not pairs of hexadecimal digits; dump the database again")?
        };
        if let Some((line, key)) = self.key.take() {
            return Ok(Some((line, Entry { key, value: bytes })));
        }
        ensure!(
            self.last_key.as_ref() != Some(&bytes),
            "its key has several values, and a map keeps one; make the keys distinct first"
        );
        self.last_key.get_or_insert_default().clone_from(&bytes);
        self.key = Some((line, bytes));
        Ok(None)
    }

    fn unescape(&self, mut text: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(text.len());
        while let Some(backslash) = memchr::memchr(b'\\', text) {
            bytes.extend_from_slice(&text[..backslash]);
            let (byte, rest) = match &text[backslash + 1..] {
                [b'\\', rest @ ..] => (b'\\', rest),
                [high, low, rest @ ..] => {
                    let byte = hex_byte(*high, *low)?;
                    // mdb_dump never writes such an escape, so this backslash was in the data.
                    let is_foreign = (b' '..=b'~').contains(&byte) && byte != b'\\'
                        || high.is_ascii_uppercase()
                        || low.is_ascii_uppercase();
                    (!(self.is_from_lmdb && is_foreign)).then_some((byte, rest))?
                }
                _ => return None,
            };
            bytes.push(byte);
            text = rest;
        }
        bytes.extend_from_slice(text);
        Some(bytes)
    }
}

pub fn write(key: &[u8], value: &[u8], lines: &mut Vec<u8>) {
    for item in [key, value] {
        lines.push(b' ');
        to_hex(item, lines);
        lines.push(b'\n');
    }
}
