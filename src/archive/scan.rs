//! The one pass over an archive's headers that all workers share.
//!
//! The scan reads the documents itself, hands the wanted blocks to whichever worker asks, and skips
//! the others. Where it finds no header it notes the damage and searches for the next one.

use std::collections::HashSet;
use std::sync::Arc;
use std::{io, vec};

use super::block::{self, Entry, HEADER_LEN, Header, PREAMBLE_LEN};
use super::codec::Decompressor;
use super::gaps::Gaps;
use super::input::Input;
use super::inventory::{Findings, Inventory, OnDamage};
use super::source::Region;
use super::unpack::{Batch, unpack_block};
use super::workers::Workers;
use crate::{Error, ErrorKind, Result};

/// A file with no block this near its start is not an archive, unless we are told to salvage it.
const FIRST_BLOCK_WITHIN: u64 = 1 << 20;

/// The blocks that go to the workers.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    Nothing,
    Everything,
    /// The log, and the relations that have or may turn out to have one of these names.
    Named(&'a HashSet<String>),
}

pub(super) struct Scan<'a, 'r> {
    regions: vec::IntoIter<Region<'r>>,
    cursor: Option<Cursor<'r>>,
    inventory: &'a mut Inventory,
    findings: &'a Findings,
    workers: &'a Workers,
    wanted: Wanted<'a>,
    /// The relations that are known to be unwanted. A stream has only their names as the dump began.
    unwanted: Option<HashSet<u64>>,
    /// Why the first file did not look like an archive. It is the error if no block is ever found.
    refusal: Option<Error>,
    gaps: Gaps,
    decompressor: Decompressor,
    done: u64,
    total: Option<u64>,
}

/// The scan's place in one region.
struct Cursor<'r> {
    name: Arc<str>,
    input: Input<'r>,
    start: u64,
    /// The offset that the next header should claim.
    expected: u64,
    /// Whether the last block ended its entry, so that the file may end here.
    at_rest: bool,
}

impl<'a, 'r> Scan<'a, 'r> {
    pub(super) fn new(
        regions: Vec<Region<'r>>,
        wanted: Wanted<'a>,
        inventory: &'a mut Inventory,
        findings: &'a Findings,
        workers: &'a Workers,
    ) -> Self {
        Self {
            total: regions.iter().map(|region| region.len).sum(),
            regions: regions.into_iter(),
            cursor: None,
            inventory,
            findings,
            workers,
            wanted,
            unwanted: None,
            refusal: None,
            gaps: Gaps::default(),
            decompressor: Decompressor::default(),
            done: 0,
        }
    }

    /// Puts the next wanted blocks in `batch`, which stays empty once there are no more.
    /// Damage goes to the findings; an error means that the archive cannot be judged at all.
    pub(super) fn fill(&mut self, batch: &mut Batch) -> Result<()> {
        batch.clear();
        while !batch.is_full() && !self.findings.says_stop() {
            let Some(mut cursor) = self.cursor.take() else {
                match self.regions.next() {
                    Some(region) => self.cursor = self.enter(region)?,
                    None => return self.refusal.take().map_or(Ok(()), Err),
                }
                continue;
            };
            let more = self.step(&mut cursor, batch).unwrap_or_else(|cause| {
                self.note_read_error(&cursor, &cause);
                false
            });
            let done = self.done + cursor.input.offset() - cursor.start;
            (self.workers).report(done.min(self.total.unwrap_or(done)), self.total);
            if more {
                self.cursor = Some(cursor);
            } else {
                self.done = done;
                self.leave(&cursor);
            }
        }
        Ok(())
    }

    fn enter(&mut self, region: Region<'r>) -> Result<Option<Cursor<'r>>> {
        let name: Arc<str> = region.name.as_str().into();
        let mut input = match region.open() {
            Ok(input) => input,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.findings.note(None, format!("{name} is missing"));
                return Ok(None);
            }
            Err(cause) => return Err(Error::io(format_args!("open {name}"), cause)),
        };
        if self.findings.on_damage != OnDamage::Stop {
            input.forgive_bad_sectors();
        }
        let start = input.offset();
        let mut cursor = Cursor {
            name,
            input,
            start,
            expected: start.max(PREAMBLE_LEN as u64),
            at_rest: false,
        };
        if start == 0 {
            match cursor.input.peek() {
                Ok(bytes) => self.judge_preamble(&cursor.name, bytes)?,
                Err(cause) => {
                    self.note_read_error(&cursor, &cause);
                    return Ok(None);
                }
            }
            cursor.input.consume(PREAMBLE_LEN);
        }
        Ok(Some(cursor))
    }

    fn judge_preamble(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let Err(refusal) = block::check_preamble(name, bytes) else {
            return Ok(());
        };
        let is_ours = self.inventory.archive.is_some();
        let is_later = refusal.kind() == ErrorKind::Incompatible;
        match self.findings.on_damage {
            OnDamage::Stop | OnDamage::Note if is_later => return Err(refusal),
            OnDamage::Stop if !is_ours => return Err(refusal),
            _ if !is_ours => self.refusal = self.refusal.take().or(Some(refusal)),
            _ => {}
        }
        (self.findings).note(None, format!("the first bytes of {name} are damaged"));
        Ok(())
    }

    fn leave(&mut self, Cursor { name, input, .. }: &Cursor<'_>) {
        self.inventory.bytes_read += input.fetched();
        if input.unreadable() > 0 {
            let message = format!(
                "the disk cannot read {} bytes of {name}",
                input.unreadable()
            );
            self.findings.note(None, message);
        }
    }

    /// Deals with one block. Returns false at the end of the region.
    fn step(&mut self, cursor: &mut Cursor<'_>, batch: &mut Batch) -> io::Result<bool> {
        let Some(header) = self.next_header(cursor)? else {
            return Ok(false);
        };
        let is_data = matches!(header.entry, Entry::Relation(_) | Entry::Log);
        let wanted = is_data && self.wants(header.entry);
        let body = batch.room(&header);
        let whole = if is_data && !wanted {
            cursor.input.skip(body, &mut self.gaps)?
        } else {
            cursor.input.take(body)?
        };
        if !whole {
            self.note_cut(cursor, Some(header.entry));
            return Ok(false);
        }
        if header.entry == Entry::Trailer {
            self.inventory.trailer_seen = true;
            if !cursor.input.peek()?.is_empty() {
                let problem = "ends the archive, yet more bytes follow";
                self.findings.note_block(&cursor.name, &header, problem);
            }
            return Ok(false);
        }
        if !is_data {
            self.read_document(&cursor.name, &header, body);
            return Ok(true);
        }
        match self.inventory.count(&header) {
            None => (self.findings).note_block(&cursor.name, &header, "is out of order"),
            // Nothing past a break in the log can be replayed.
            Some(tally) if header.entry == Entry::Log && tally.broken_at.is_some() => {}
            Some(_) if wanted => batch.keep(cursor.name.clone(), header),
            Some(_) => {}
        }
        Ok(true)
    }

    fn wants(&mut self, entry: Entry) -> bool {
        match (self.wanted, entry, &self.inventory.head) {
            (Wanted::Nothing, ..) => false,
            (Wanted::Named(names), Entry::Relation(id), Some(_)) => {
                let unwanted = self.unwanted.get_or_insert_with(|| {
                    let others =
                        (self.inventory.relations().iter()).filter(|it| !names.contains(&it.name));
                    others.map(|relation| relation.id).collect()
                });
                !unwanted.contains(&id)
            }
            _ => true,
        }
    }

    fn read_document(&mut self, name: &str, header: &Header, body: &[u8]) {
        let mut data = vec![0; header.body.data_len];
        let read = unpack_block(header, body, &mut self.decompressor, &mut data)
            .and_then(|_| self.inventory.add_to_document(header, &data));
        if let Err(problem) = read {
            self.findings.note_block(name, header, problem);
        }
    }

    /// Passes over the next header of this archive and returns it, noting whatever came before it.
    fn next_header(&mut self, cursor: &mut Cursor<'_>) -> io::Result<Option<Header>> {
        let from = cursor.input.offset();
        let rest = cursor.input.peek()?.len();
        if rest < HEADER_LEN {
            cursor.input.consume(rest);
            if rest > 0 || !cursor.at_rest {
                self.note_cut(cursor, None);
            }
            return Ok(None);
        }
        let found = self.search(&mut cursor.input)?;
        let (name, to) = (&cursor.name, cursor.input.offset());
        match found {
            Some(header) if to == from && header.offset == cursor.expected => {}
            Some(_) if to == from => {
                let message = format!("{name} has blocks missing or moved at byte {from}");
                self.findings.note(None, message);
            }
            _ => (self.findings).note(None, format!("{name} is damaged from byte {from}")),
        }
        if let Some(header) = &found {
            self.inventory.archive = Some(header.archive);
            self.refusal = None;
            cursor.input.consume(HEADER_LEN);
            cursor.expected = header.offset.wrapping_add(header.block_len());
            cursor.at_rest = header.last;
        }
        Ok(found)
    }

    /// Moves `input` up to the next header of this archive, if it is not at one.
    fn search(&self, input: &mut Input<'_>) -> io::Result<Option<Header>> {
        let limit = match (self.findings.on_damage, self.inventory.archive) {
            (OnDamage::Stop, _) => input.offset(),
            (OnDamage::Note, None) => FIRST_BLOCK_WITHIN,
            _ => u64::MAX,
        };
        let zeros_in = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == 0).count();
        let mut zeros_passed = 0;
        while input.offset() <= limit {
            let (offset, window) = (input.offset(), input.peek()?);
            let places = window.windows(HEADER_LEN);
            let tried = places.len();
            let found = places.enumerate().find_map(|(skipped, bytes)| {
                let header = Header::decode(bytes)?;
                let ours = match self.inventory.archive {
                    Some(archive) => header.archive == archive,
                    // A page may hold another archive. The headers of that one lie later than
                    // their offsets claim, and follow more zeros than a preamble has.
                    None => {
                        header.offset >= offset + skipped as u64
                            || zeros_passed + zeros_in(&window[..skipped]) < PREAMBLE_LEN
                    }
                };
                ours.then_some((skipped, header))
            });
            if found.is_none() && zeros_passed < PREAMBLE_LEN {
                zeros_passed += zeros_in(&window[..tried]);
            }
            input.consume(found.map_or(tried, |(skipped, _)| skipped));
            if found.is_some() || tried == 0 {
                return Ok(found.map(|(_, header)| header));
            }
        }
        Ok(None)
    }

    fn note_cut(&self, Cursor { name, input, .. }: &Cursor<'_>, entry: Option<Entry>) {
        let message = format!("{name} is cut short at byte {}", input.offset());
        self.findings.note(entry, message);
    }

    fn note_read_error(&self, Cursor { name, input, .. }: &Cursor<'_>, cause: &io::Error) {
        let message = format!(
            "{name} cannot be read past byte {} ({cause})",
            input.offset()
        );
        self.findings.note(None, message);
    }
}
