//! The records of the log, as users see them.

use std::time::{Duration, SystemTime};

use crate::wal::record::{PageChange, Record, apply_edits};
use crate::wal::{Entry, sum};
use crate::{Fork, Lsn, PAYLOAD_SIZE, RelationInfo};

/// One record of the log. All of its events happened at once.
#[derive(Clone, Copy, Debug)]
pub struct LogRecord<'a>(pub(crate) &'a Entry<'a>);

/// Something that a record did. Relations are named by their [ids](crate::Relation::id).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum LogEvent<'a> {
    /// A page changed. If it lay past the end of its fork, the fork grew.
    Page(PageEdit<'a>),
    /// A relation came to be. If it has pages, they were built directly and are not in the log.
    Create(&'a RelationInfo),
    /// A fork grew to at least this size.
    Extend {
        /// The relation.
        relation: u64,
        /// The fork.
        fork: Fork,
        /// The size.
        pages: u64,
    },
    /// A fork shrank to this size.
    Truncate {
        /// The relation.
        relation: u64,
        /// The fork.
        fork: Fork,
        /// The size.
        pages: u64,
    },
    /// A relation got another name.
    Rename {
        /// The relation.
        relation: u64,
        /// The name.
        name: &'a str,
    },
    /// A relation, or the shadow of a long change, was dropped.
    Drop {
        /// Its id.
        relation: u64,
    },
    /// A long change committed. Its pages follow in later records, so the log shows only a part of
    /// it until its shadow is dropped.
    LongChange {
        /// The relation that it changed.
        relation: u64,
        /// The id that the [`Drop`](LogEvent::Drop) will have.
        shadow: u64,
    },
    /// All that came before had committed by this time.
    Time(SystemTime),
}

impl<'a> LogRecord<'a> {
    /// The LSN that its commit returned.
    pub fn lsn(&self) -> Lsn {
        Lsn(self.0.lsn)
    }

    /// What it did. Changes to unlogged relations have no events.
    pub fn events(&self) -> impl Iterator<Item = LogEvent<'a>> + use<'a> {
        self.0.record.steps().iter().flat_map(|step| {
            let (mut pages, mut created, mut other) = (None, &[][..], None);
            match step {
                Record::Change(changes) => pages = Some(*changes),
                Record::Publish(relations) => created = relations,
                step => other = event_of(step),
            }
            let creations = created.iter().map(|info| match info.shadows {
                Some(relation) => LogEvent::LongChange {
                    relation,
                    shadow: info.id,
                },
                None => LogEvent::Create(info),
            });
            let edits = pages.into_iter().flatten().map(PageEdit);
            edits.map(LogEvent::Page).chain(creations).chain(other)
        })
    }
}

fn event_of<'a>(step: &'a Record<'_>) -> Option<LogEvent<'a>> {
    Some(match *step {
        Record::Extend { fork, pages } => LogEvent::Extend {
            relation: fork.relation(),
            fork: Fork::ALL[fork.index()],
            pages,
        },
        Record::Truncate { fork, pages } => LogEvent::Truncate {
            relation: fork.relation(),
            fork: Fork::ALL[fork.index()],
            pages,
        },
        Record::Rename { relation, ref name } => LogEvent::Rename { relation, name },
        Record::Drop { relation } => LogEvent::Drop { relation },
        Record::Witness { time_ns } => {
            LogEvent::Time(SystemTime::UNIX_EPOCH + Duration::from_nanos(time_ns))
        }
        Record::Change(_) | Record::Publish(_) | Record::Group(_) => return None,
    })
}

/// What a change did to one page.
#[derive(Clone, Copy, Debug)]
pub struct PageEdit<'a>(PageChange<'a>);

impl PageEdit<'_> {
    /// The id of the page's relation.
    pub fn relation(&self) -> u64 {
        self.0.fork.relation()
    }

    /// The page's fork.
    pub fn fork(&self) -> Fork {
        Fork::ALL[self.0.fork.index()]
    }

    /// The page's place in its fork.
    pub fn block(&self) -> u32 {
        self.0.block
    }

    /// Makes the same edit to a copy of the page, and says whether the result is the one that was
    /// committed. It is if the copy was the version before.
    #[must_use]
    pub fn apply(&self, payload: &mut [u8; PAYLOAD_SIZE]) -> bool {
        if self.0.is_image {
            payload.fill(0);
        }
        apply_edits(self.0.body, payload) == Some(sum::of(payload))
    }
}
