//! What is inside the objects. Nothing that is read here is trusted.
//!
//! ```text
//!  log/NUMBER               head | entries
//!  base/NUMBER              the head of that log object | LSN | first stamp | WAL file size | bytes | copy
//!  *-pages/NUMBER-ID-PART   pages | each one's fork id and block | the copy's id | the part's number
//!
//!  entry   kind u8, with the top bit if the store is whole after it | LSN | length u32 | body
//!  copy    id | parts | count, or all ones without a catalog | each relation, and what stays of each fork
//! ```
//!
//! Fields are little-endian, and 64 bits wide unless marked. An entry is a record of the WAL or a copy.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use shmem_layout::FORKS;

use super::Moment;
use crate::files::codec::Fields;
use crate::files::control::{FOLLOWER_RELATION, number, wal_file_bytes};
use crate::files::{ForkId, page};
use crate::wal::record::Record;
use crate::{Lsn, MAX_PAGES, PAGE_SIZE, RelationInfo};

/// The most data in a log object or a base.
pub(super) const OBJECT_BYTES_MAX: usize = 32 << 20;
pub(super) const PART_PAGES: usize = 512;
pub(super) const PART_BYTES_MAX: usize = 16 + PART_PAGES * (16 + PAGE_SIZE);

const MAGIC: &[u8] = b"MPREPL01";
const COPY: u8 = 64;
const WHOLE: u8 = 128;
const NO_CATALOG: u64 = u64::MAX;

pub(super) fn put_words(into: &mut Vec<u8>, words: &[u64]) {
    into.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

/// Reads `count` items. It takes memory only for those that are there.
fn row<T>(count: u64, mut item: impl FnMut() -> Option<T>) -> Option<Vec<T>> {
    (0..count).map(|_| item()).collect()
}

fn time_of(ns: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(ns)
}

/// A [`Moment`], as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub lsn: u64,
    /// The number of the first object since the clock was last set back.
    pub era: u64,
    pub time_ns: u64,
}

impl Stamp {
    fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let lsn = number(fields).filter(|&lsn| lsn < 1 << 59)?;
        let (era, time_ns) = (fields.u64()?, fields.u64()?);
        Some(Self { lsn, era, time_ns })
    }

    fn encode(self, into: &mut Vec<u8>) {
        put_words(into, &[self.lsn, self.era, self.time_ns]);
    }

    pub fn moment(self) -> Moment {
        let (lsn, time) = (Lsn(self.lsn), time_of(self.time_ns));
        Moment { lsn, time }
    }
}

/// The store that wrote an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Author {
    /// The id of the store from which this one descends, by any number of promotions.
    pub family: u128,
    pub store: u128,
    /// The salt of the last run that was a branch, or zero.
    pub branch: u64,
    /// The number and the salt of the run that it was in.
    pub run: u64,
    pub salt: u64,
}

/// All that is needed to go on after a log object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Head {
    pub number: u64,
    /// Random.
    pub id: u64,
    /// The id of the object before.
    pub previous: u64,
    /// The number of its author's first object. That one continues no other, and needs a base.
    pub epoch: u64,
    pub author: Author,
    /// Where the log has been read to, and the last time that it told.
    pub end: Stamp,
    /// The times over which the clock stepped back at the start of that stamp's era.
    pub set_back: Range<u64>,
    /// The last stamp at which the store was whole.
    pub whole: Stamp,
    /// Pages have been copied that are as new as this LSN, so no earlier state is whole.
    pub fuzzy_until: u64,
    /// Every relation with a lower id had been published, or never will be.
    pub published_below: u64,
    /// No relation in the log has this id or a higher one.
    pub next_id: u64,
    /// The bytes of all earlier log objects, and of the pages of those and this.
    pub sent: u64,
    /// The shadows of long changes that the log has only a part of.
    pub shadows: Vec<u64>,
}

impl Head {
    /// Whether the log up to its end gives a state that the primary had.
    pub fn is_whole(&self) -> bool {
        self.end.lsn >= self.fuzzy_until && self.shadows.is_empty()
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut bytes, author) = (MAGIC.to_vec(), &self.author);
        put_words(
            &mut bytes,
            &[self.number, self.id, self.previous, self.epoch],
        );
        bytes.extend(
            [author.family, author.store]
                .map(u128::to_le_bytes)
                .as_flattened(),
        );
        put_words(&mut bytes, &[author.branch, author.run, author.salt]);
        self.end.encode(&mut bytes);
        put_words(&mut bytes, &[self.set_back.start, self.set_back.end]);
        self.whole.encode(&mut bytes);
        put_words(
            &mut bytes,
            &[
                self.fuzzy_until,
                self.published_below,
                self.next_id,
                self.sent,
            ],
        );
        put_words(&mut bytes, &[self.shadows.len() as u64]);
        put_words(&mut bytes, &self.shadows);
        bytes
    }

    fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        fields.bytes(MAGIC.len()).filter(|&magic| magic == MAGIC)?;
        let head = Self {
            number: number(fields)?,
            id: fields.u64()?,
            previous: fields.u64()?,
            epoch: fields.u64()?,
            author: Author {
                family: fields.u128()?,
                store: fields.u128()?,
                branch: fields.u64()?,
                run: number(fields)?,
                salt: fields.u64()?,
            },
            end: Stamp::decode(fields)?,
            set_back: fields.u64()?..fields.u64()?,
            whole: Stamp::decode(fields)?,
            fuzzy_until: number(fields)?,
            published_below: fields.u64()?,
            next_id: fields.u64().filter(|&id| id < 1 << 59)?,
            sent: number(fields)?,
            shadows: row(fields.u64()?, || fields.u64())?,
        };
        (1..=head.number).contains(&head.epoch).then_some(head)
    }

    /// Whether the author could have had such a relation.
    fn allows(&self, info: &RelationInfo) -> bool {
        (1..self.next_id).contains(&info.id) && info.name != FOLLOWER_RELATION
    }
}

/// What stays of a fork that the reader of a [`PageCopy`] has from before.
#[derive(Clone, Debug, Default)]
pub(super) struct Remains {
    /// Nothing from this block on.
    pub pages: u64,
    /// Blocks below that, in order, which are blank. If one has been written, the fork has been
    /// truncated there since, and so the copy has all that follows.
    pub holes: Vec<Range<u64>>,
}

/// Pages that the log does not have, in objects of their own.
#[derive(Clone, Debug, Default)]
pub(super) struct PageCopy {
    /// Random.
    pub id: u64,
    pub parts: u64,
    /// Every relation that there is. A copy of relations that have just been built needs none.
    pub catalog: Option<Vec<(RelationInfo, [Remains; FORKS])>>,
}

impl PageCopy {
    pub fn encode(&self, into: &mut Vec<u8>) {
        let count = self
            .catalog
            .as_ref()
            .map_or(NO_CATALOG, |it| it.len() as u64);
        put_words(into, &[self.id, self.parts, count]);
        for (info, forks) in self.catalog.iter().flatten() {
            info.encode(into);
            for Remains { pages, holes } in forks {
                put_words(into, &[*pages, holes.len() as u64]);
                holes
                    .iter()
                    .for_each(|hole| put_words(into, &[hole.start, hole.end]));
            }
        }
    }

    fn decode(mut fields: Fields<'_>, head: &Head) -> Option<Self> {
        let (id, parts, count) = (fields.u64()?, number(&mut fields)?, fields.u64()?);
        let remains = |fields: &mut Fields<'_>| {
            let (pages, mut reached) = (fields.u64().filter(|&it| it <= MAX_PAGES)?, 0);
            let holes = row(fields.u64()?, || {
                let start = fields.u64().filter(|&start| start >= reached)?;
                reached = fields.u64().filter(|&end| start < end && end <= pages)?;
                Some(start..reached)
            })?;
            Some(Remains { pages, holes })
        };
        let relation = || {
            let info = RelationInfo::decode(&mut fields)?;
            let forks = row(FORKS as u64, || remains(&mut fields))?
                .try_into()
                .ok()?;
            (head.allows(&info) && info.shadows.is_none()).then_some((info, forks))
        };
        let catalog = match count {
            NO_CATALOG => None,
            count => Some(row(count, relation)?),
        };
        fields.is_empty().then_some(Self { id, parts, catalog })
    }
}

#[derive(Debug)]
pub(super) enum Step<'a> {
    Record(Record<'a>),
    Copy(PageCopy),
}

/// One step of the log.
#[derive(Debug)]
pub(super) struct Entry<'a> {
    pub lsn: u64,
    /// The store is then in a state that the primary had.
    pub is_whole: bool,
    pub step: Step<'a>,
}

impl Entry<'_> {
    /// The time that it tells, if it is in the object that has `head`.
    pub fn stamp(&self, head: &Head) -> Option<Stamp> {
        let (lsn, era) = (self.lsn, head.end.era);
        match self.step {
            Step::Record(Record::Witness { time_ns }) => Some(Stamp { lsn, era, time_ns }),
            _ => None,
        }
    }
}

/// The entries of a log object that is being made.
#[derive(Debug, Default)]
pub(super) struct Entries(pub Vec<u8>);

impl Entries {
    pub fn push_record(&mut self, head: &Head, record: &Record<'_>) {
        self.push(head, |body| record.encode(body));
    }

    pub fn push_copy(&mut self, head: &Head, copy: &PageCopy) {
        self.push(head, |body| {
            copy.encode(body);
            COPY
        });
    }

    /// `head` is as the entry leaves it.
    fn push(&mut self, head: &Head, encode: impl FnOnce(&mut Vec<u8>) -> u8) {
        let start = self.0.len();
        self.0.extend([0; 13]);
        self.0[start] = encode(&mut self.0) | (WHOLE * u8::from(head.is_whole()));
        let len = (self.0.len() - start - 13) as u32;
        self.0[start + 1..start + 9].copy_from_slice(&head.end.lsn.to_le_bytes());
        self.0[start + 9..start + 13].copy_from_slice(&len.to_le_bytes());
    }
}

/// A log object that has been read.
#[derive(Debug)]
pub(super) struct LogObject {
    pub head: Head,
    bytes: Vec<u8>,
    entries_start: usize,
}

impl LogObject {
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        let mut fields = Fields(&bytes);
        let head = Head::decode(&mut fields)?;
        let entries_start = bytes.len() - fields.0.len();
        Some(Self {
            head,
            bytes,
            entries_start,
        })
    }

    /// Its entries, unless they are malformed. There is at least one.
    pub fn entries(&self) -> Option<Vec<Entry<'_>>> {
        let (head, mut fields) = (&self.head, Fields(&self.bytes[self.entries_start..]));
        let is_allowed = |step: &Record<'_>| match step {
            Record::Publish(relations) => relations.iter().all(|info| head.allows(info)),
            Record::Rename { name, .. } => name != FOLLOWER_RELATION,
            _ => true,
        };
        let mut entries = Vec::new();
        while entries.is_empty() || !fields.is_empty() {
            let (kind, lsn, len) = (fields.u8()?, fields.u64()?, fields.u32()?);
            let body = Fields(fields.bytes(len as usize).filter(|_| lsn <= head.end.lsn)?);
            let step = match kind & !WHOLE {
                COPY => Step::Copy(PageCopy::decode(body, head)?),
                kind => Step::Record(
                    Record::decode(kind, body).filter(|it| it.steps().iter().all(is_allowed))?,
                ),
            };
            let is_whole = kind & WHOLE != 0;
            entries.push(Entry {
                lsn,
                is_whole,
                step,
            });
        }
        Some(entries)
    }
}

/// A copy of the whole store, which the log after it makes consistent.
#[derive(Clone, Debug)]
pub(super) struct Base {
    /// The last log object when it was begun. Its `next_id` covers the copy.
    pub start: Head,
    /// The catalog is as of this LSN, and no page is older.
    pub lsn: u64,
    /// The first moment that it can be restored to.
    pub first: Stamp,
    pub wal_file_bytes: u64,
    /// The size of its parts.
    pub bytes: u64,
    pub copy: PageCopy,
}

impl Base {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.start.encode();
        put_words(&mut bytes, &[self.lsn]);
        self.first.encode(&mut bytes);
        put_words(&mut bytes, &[self.wal_file_bytes, self.bytes]);
        self.copy.encode(&mut bytes);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let start = Head::decode(&mut fields)?;
        Some(Self {
            lsn: number(&mut fields)?,
            first: Stamp::decode(&mut fields)?,
            wal_file_bytes: wal_file_bytes(&mut fields)?,
            bytes: number(&mut fields)?,
            copy: PageCopy::decode(fields, &start).filter(|copy| copy.catalog.is_some())?,
            start,
        })
    }
}

/// Some pages of a [`PageCopy`], with their headers.
#[derive(Debug, Default)]
pub(super) struct Part {
    pub places: Vec<(ForkId, u64)>,
    pub pages: Vec<u8>,
}

impl Part {
    /// The pages come first, so that they need not be moved.
    pub fn encode(mut self, copy: u64, part: u64) -> Vec<u8> {
        (self.places.iter())
            .for_each(|(fork, block)| put_words(&mut self.pages, &[fork.word(), *block]));
        put_words(&mut self.pages, &[copy, part]);
        self.pages
    }

    pub fn decode(mut pages: Vec<u8>, copy: u64, part: u64) -> Option<Self> {
        let count = pages.len() / (PAGE_SIZE + 16);
        let rest = pages.split_off(count * PAGE_SIZE);
        let mut fields = Fields(&rest);
        let places = row(count as u64, || {
            Some((
                ForkId::from_word(fields.u64()?),
                fields.u64().filter(|&block| block < MAX_PAGES)?,
            ))
        })?;
        let is_ours = (fields.u64()?, fields.u64()?) == (copy, part) && fields.is_empty();
        let part = Self { places, pages };
        let is_sound = |(fork, block, page)| page::check(page, fork, block).is_some();
        (is_ours && part.iter().all(is_sound)).then_some(part)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ForkId, u64, &[u8])> {
        let pages = self.places.iter().zip(self.pages.chunks_exact(PAGE_SIZE));
        pages.map(|(&(fork, block), page)| (fork, block, page))
    }
}
