//! WAL records. Each starts at a multiple of 8, and its LSN is its padded end.
//!
//! ```text
//!  length u24 | kind u8 | lag u32 | body checksum u32 | head checksum u32 | body
//! ```
//!
//! `lag` is how far the durable point was behind the record. The head's checksum covers the
//! record's position and the run's salt, so that old bytes never pass for a record.
//!
//! | Kind | Body |
//! |---|---|
//! | change | for each page: fork id u64, block u32, length u32 (top bit: from zeros), sum u64, edits |
//! | publish | each relation, as in the control file |
//! | extend, truncate | fork id u64, pages u64 |
//! | drop | relation id u64 |
//! | witness | nanoseconds since 1970 u64 |
//! | rename | relation id u64, name |
//! | group | for each step, which is of the catalog: length u24, kind u8, body |
//!
//! An edit is `offset u16, length u16, bytes`, and never depends on what the page holds. So all the
//! edits since the redo point, in order, mend any mix of the page's versions since then. The sum is
//! that of the payload after the edits.

use std::ops::Range;

use shmem_layout::Tag;
use twox_hash::XxHash3_64;

use crate::files::ForkId;
use crate::files::codec::Fields;
use crate::files::control::RelationInfo;
use crate::files::page::is_zero;
use crate::{MAX_CHANGE_PAGES, MAX_NAME_BYTES, MAX_PAGES, PAYLOAD_SIZE};

pub(crate) const HEAD_BYTES: usize = 16;
pub(crate) const MAX_BYTES: usize = 4 << 20;

const CHANGE: u8 = 1;
const PUBLISH: u8 = 2;
const EXTEND: u8 = 3;
const TRUNCATE: u8 = 4;
const DROP: u8 = 5;
const WITNESS: u8 = 6;
const RENAME: u8 = 7;
const GROUP: u8 = 8;

const IMAGE: u32 = 1 << 31;
const PAGE_HEAD_BYTES: usize = 16;
const EDIT_HEAD_BYTES: usize = 4;
/// The length of a witness record.
pub(crate) const WITNESS_BYTES: u64 = HEAD_BYTES as u64 + 8;

// Edits that do not touch are a word apart, so their heads take less than the words between them.
// They also break at every 64th word.
const _: () = {
    let page = PAGE_HEAD_BYTES + 8 + PAYLOAD_SIZE + EDIT_HEAD_BYTES * PAYLOAD_SIZE.div_ceil(512);
    assert!(HEAD_BYTES + MAX_CHANGE_PAGES * page <= MAX_BYTES && MAX_BYTES < 1 << 24);
};

/// A record's head.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordHead {
    length_and_kind: u32,
    lag: u32,
    body_sum: u32,
}

impl RecordHead {
    /// Cheap enough to do under the insert lock.
    #[inline]
    fn checksum(self, position: u64, salt: u64) -> u32 {
        let fold = |a: u64, b: u64| {
            let product =
                u128::from(a ^ 0x9E37_79B9_7F4A_7C15) * u128::from(b ^ 0xC2B2_AE3D_27D4_EB4F);
            (product >> 64) as u64 ^ product as u64
        };
        let fields = u64::from(self.length_and_kind) | u64::from(self.lag) << 32;
        let mixed = fold(fold(position, salt) ^ u64::from(self.body_sum), fields);
        (mixed >> 32 ^ mixed) as u32
    }

    /// The head at the start of `bytes`, if it is one that belongs at `position`.
    #[inline]
    pub fn parse(bytes: &[u8], position: u64, salt: u64) -> Option<Self> {
        let mut fields = Fields(bytes);
        let head = Self {
            length_and_kind: fields.u32()?,
            lag: fields.u32()?,
            body_sum: fields.u32()?,
        };
        let plausible = (CHANGE..=GROUP).contains(&head.kind())
            && (HEAD_BYTES..=MAX_BYTES).contains(&head.len())
            && u64::from(head.lag) <= position;
        (plausible && fields.u32()? == head.checksum(position, salt)).then_some(head)
    }

    fn kind(self) -> u8 {
        (self.length_and_kind >> 24) as u8
    }

    fn len(self) -> usize {
        self.length_and_kind as usize & 0xFF_FFFF
    }

    pub fn padded_len(self) -> usize {
        self.len().next_multiple_of(8)
    }

    /// How far the log was durable when this record was put at `position`.
    pub fn durable_at(self, position: u64) -> u64 {
        position - u64::from(self.lag)
    }

    /// Whether the record that starts `bytes` is whole.
    pub fn is_intact(self, bytes: &[u8]) -> bool {
        bytes.len() >= self.padded_len()
            && XxHash3_64::oneshot(&bytes[HEAD_BYTES..self.len()]) as u32 == self.body_sum
    }

    /// The contents of the intact record that starts `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Option<Record<'_>> {
        Record::decode(self.kind(), Fields(&bytes[HEAD_BYTES..self.len()]))
    }
}

/// What a record says.
#[derive(Debug)]
pub(crate) enum Record<'a> {
    Change(PageChanges<'a>),
    /// These relations exist from here on, with whatever their files hold.
    Publish(Vec<RelationInfo>),
    Extend {
        fork: ForkId,
        pages: u64,
    },
    Truncate {
        fork: ForkId,
        pages: u64,
    },
    Drop {
        relation: u64,
    },
    /// Says by its lag that the log before it was durable, and what time it was.
    Witness {
        time_ns: u64,
    },
    Rename {
        relation: u64,
        name: String,
    },
    /// Steps of the catalog that happen together.
    Group(Vec<Record<'a>>),
}

impl<'a> Record<'a> {
    pub fn decode(kind: u8, mut fields: Fields<'a>) -> Option<Self> {
        let mut sized = || {
            Some((
                ForkId::from_word(fields.u64()?),
                fields.u64().filter(|&pages| pages <= MAX_PAGES)?,
            ))
        };
        Some(match kind {
            EXTEND => sized().map(|(fork, pages)| Record::Extend { fork, pages })?,
            TRUNCATE => sized().map(|(fork, pages)| Record::Truncate { fork, pages })?,
            DROP => Record::Drop {
                relation: fields.u64()?,
            },
            WITNESS => Record::Witness {
                time_ns: fields.u64().unwrap_or(0),
            },
            RENAME => Record::Rename {
                relation: fields.u64()?,
                name: (str::from_utf8(fields.0).ok())
                    .filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))?
                    .to_owned(),
            },
            PUBLISH => {
                let mut relations = Vec::new();
                while !fields.is_empty() {
                    relations.push(RelationInfo::decode(&mut fields)?);
                }
                Record::Publish(relations)
            }
            GROUP => {
                let mut steps = Vec::new();
                while !fields.is_empty() {
                    let head = fields.u32()?;
                    let kind =
                        Some((head >> 24) as u8).filter(|kind| ![CHANGE, GROUP].contains(kind))?;
                    steps.push(Self::decode(
                        kind,
                        Fields(fields.bytes(head as usize & 0xFF_FFFF)?),
                    )?);
                }
                Record::Group(steps)
            }
            CHANGE => {
                let mut rest = PageChanges(fields);
                while !rest.0.is_empty() {
                    rest.next()?;
                }
                Record::Change(PageChanges(fields))
            }
            _ => return None,
        })
    }

    /// Appends its body, and returns its kind.
    pub fn encode(&self, into: &mut Vec<u8>) -> u8 {
        let mut words = |kind, words: &[u64]| {
            into.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            kind
        };
        match self {
            Record::Extend { fork, pages } => words(EXTEND, &[fork.word(), *pages]),
            Record::Truncate { fork, pages } => words(TRUNCATE, &[fork.word(), *pages]),
            Record::Drop { relation } => words(DROP, &[*relation]),
            Record::Witness { time_ns } => words(WITNESS, &[*time_ns]),
            Record::Rename { relation, name } => {
                into.extend(relation.to_le_bytes().iter().chain(name.as_bytes()));
                RENAME
            }
            Record::Publish(relations) => {
                relations.iter().for_each(|relation| relation.encode(into));
                PUBLISH
            }
            Record::Group(steps) => {
                for step in steps {
                    let mut body = Vec::new();
                    let kind = step.encode(&mut body);
                    into.extend((body.len() as u32 | u32::from(kind) << 24).to_le_bytes());
                    into.extend(body);
                }
                GROUP
            }
            Record::Change(pages) => {
                into.extend(pages.0.0);
                CHANGE
            }
        }
    }

    /// Its steps, in order.
    pub fn steps(&self) -> &[Self] {
        match self {
            Record::Group(steps) => steps,
            step => std::slice::from_ref(step),
        }
    }

    /// Whether it alters a relation that existed before it, and whose id `is_wanted`.
    pub fn alters(&self, is_wanted: impl Fn(u64) -> bool) -> bool {
        self.steps().iter().any(|step| match *step {
            Record::Change(mut pages) => pages.any(|page| is_wanted(page.fork.relation())),
            Record::Extend { fork, .. } | Record::Truncate { fork, .. } => {
                is_wanted(fork.relation())
            }
            Record::Drop { relation } | Record::Rename { relation, .. } => is_wanted(relation),
            Record::Publish(_) | Record::Witness { .. } | Record::Group(_) => false,
        })
    }
}

/// The pages of a change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageChanges<'a>(Fields<'a>);

/// What a change did to one page.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageChange<'a> {
    pub fork: ForkId,
    pub block: u32,
    /// The edits start from zeros, so the page's earlier state does not matter.
    pub is_image: bool,
    /// The sum and the edits.
    pub body: &'a [u8],
}

impl<'a> Iterator for PageChanges<'a> {
    type Item = PageChange<'a>;

    #[inline]
    fn next(&mut self) -> Option<PageChange<'a>> {
        let (fork, block, len) = (
            ForkId::from_word(self.0.u64()?),
            self.0.u32()?,
            self.0.u32()?,
        );
        Some(PageChange {
            fork,
            block,
            is_image: len & IMAGE != 0,
            body: self.0.bytes((len & !IMAGE) as usize)?,
        })
    }
}

/// An offset in a payload, and the bytes to put there.
type Edit<'a> = (usize, &'a [u8]);

/// The sum and the edits in the body of a [`PageChange`]. What is malformed is `None`.
#[inline]
pub(crate) fn edits_of(body: &[u8]) -> Option<(u64, impl Iterator<Item = Option<Edit<'_>>>)> {
    let mut fields = Fields(body);
    let sum = fields.u64()?;
    let edits = std::iter::from_fn(move || {
        (!fields.is_empty()).then(|| {
            let (offset, len) = (fields.u16()?, fields.u16()?);
            Some((offset.into(), fields.bytes(len.into())?))
        })
    });
    Some((sum, edits))
}

/// Applies the edits in the body of a [`PageChange`], and returns the sum that the payload should
/// then have. Gives `None` if they are malformed.
pub(crate) fn apply_edits(body: &[u8], payload: &mut [u8]) -> Option<u64> {
    let (sum, edits) = edits_of(body)?;
    for edit in edits {
        let (offset, bytes) = edit?;
        (payload.get_mut(offset..offset + bytes.len())?).copy_from_slice(bytes);
    }
    Some(sum)
}

/// A record that is being built, in private memory.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    bytes: Vec<u8>,
    /// It is written to `bytes` last, and in whole words, which the CPU can read back at once.
    head: RecordHead,
}

impl Draft {
    #[inline]
    fn start(&mut self, kind: u8) {
        self.bytes.clear();
        self.bytes.extend_from_slice(&[0; HEAD_BYTES]);
        self.head.length_and_kind = u32::from(kind) << 24;
    }

    /// A finished record of anything but a change.
    pub fn of(record: &Record<'_>) -> Self {
        let mut draft = Self::default();
        let mut body = Vec::new();
        draft.start(record.encode(&mut body));
        draft.bytes.extend(body);
        draft.finish();
        draft
    }

    #[inline]
    pub fn start_change(&mut self) {
        self.start(CHANGE);
    }

    /// Adds a page, as these ranges of its payload.
    #[inline]
    pub fn push_edits(
        &mut self,
        tag: Tag,
        payload: &[u8],
        sum: u64,
        ranges: impl Iterator<Item = Range<usize>>,
    ) {
        self.push_page(tag, payload, sum, 0, ranges);
    }

    /// Adds a new page, less its stretches of zeros.
    pub fn push_image(&mut self, tag: Tag, payload: &[u8], sum: u64) {
        const STEP: usize = 64;
        let is_used = |at: &usize| !is_zero(&payload[*at..at + STEP]);
        let mut steps = (0..PAYLOAD_SIZE).step_by(STEP);
        let ranges = std::iter::from_fn(|| {
            Some(steps.find(is_used)?..steps.find(|at| !is_used(at)).unwrap_or(PAYLOAD_SIZE))
        });
        self.push_page(tag, payload, sum, IMAGE, ranges);
    }

    #[inline]
    fn push_page(
        &mut self,
        tag: Tag,
        payload: &[u8],
        sum: u64,
        flags: u32,
        ranges: impl Iterator<Item = Range<usize>>,
    ) {
        let mut head = [0; PAGE_HEAD_BYTES + 8];
        head[..8].copy_from_slice(&ForkId::of(tag).word().to_le_bytes());
        head[8..12].copy_from_slice(&tag.block().to_le_bytes());
        head[PAGE_HEAD_BYTES..].copy_from_slice(&sum.to_le_bytes());
        let body = self.bytes.len() + PAGE_HEAD_BYTES;
        self.bytes.extend_from_slice(&head);
        ranges.for_each(|range| {
            self.bytes.extend_from_slice(
                &(range.start as u32 | (range.len() as u32) << 16).to_le_bytes(),
            );
            self.bytes.extend_from_slice(&payload[range]);
        });
        let len = (self.bytes.len() - body) as u32 | flags;
        self.bytes[body - 4..body].copy_from_slice(&len.to_le_bytes());
    }

    /// Does all the checksumming that need not wait for the insert lock.
    #[inline]
    pub fn finish(&mut self) {
        let len = self.bytes.len();
        self.head.body_sum = XxHash3_64::oneshot(&self.bytes[HEAD_BYTES..]) as u32;
        self.head.length_and_kind |= len as u32 & 0xFF_FFFF;
        self.bytes.extend_from_slice(&[0; 8]);
        self.bytes.truncate(len.next_multiple_of(8));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The finished record's bytes, for the given place in the log.
    #[inline]
    pub fn place(&mut self, position: u64, flushed: u64, salt: u64) -> &[u8] {
        let lag = (position - flushed) as u32;
        let head = RecordHead { lag, ..self.head };
        let word = |low: u32, high: u32| (u64::from(low) | u64::from(high) << 32).to_le_bytes();
        self.bytes[..8].copy_from_slice(&word(head.length_and_kind, lag));
        self.bytes[8..16].copy_from_slice(&word(head.body_sum, head.checksum(position, salt)));
        &self.bytes
    }
}
