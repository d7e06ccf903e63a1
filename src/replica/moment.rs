//! Finding the entry of the log at which a restore ends.

use std::time::SystemTime;

use super::format::{Base, Entry, Head, Stamp, Step};
use super::objects::{Listed, Objects, Row, unless_damaged};
use super::{Moment, bases};
use crate::{Error, ErrorKind, Lsn, Result};

/// The moment to restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The last that the archive has.
    Latest,
    /// With no commit after this time. The log tells the time twice a second and when it comes to
    /// rest, so the commits of the half second before may be left out.
    Time(SystemTime),
    /// With no commit after this LSN of the primary.
    Lsn(Lsn),
}

impl Until {
    fn is_before(self, stamp: Stamp) -> bool {
        match self {
            Self::Latest => false,
            Self::Time(time) => time < stamp.moment().time,
            Self::Lsn(lsn) => lsn.get() < stamp.lsn,
        }
    }

    fn is_after(self, stamp: Stamp) -> bool {
        match self {
            Self::Latest => false,
            Self::Time(time) => time > stamp.moment().time,
            Self::Lsn(lsn) => lsn.get() > stamp.lsn,
        }
    }

    /// Whether nothing up to `entry` came after this moment, if the entry tells.
    fn admits(self, entry: &Entry<'_>) -> Option<bool> {
        let time_ns = match self {
            Self::Time(_) => entry.time_ns()?,
            _ => 0,
        };
        Some(!self.is_before(Stamp {
            lsn: entry.lsn,
            time_ns,
        }))
    }
}

/// Where a restore starts and ends.
#[derive(Debug)]
pub(super) struct Plan {
    pub base: u64,
    /// The last object, and how many of its entries are applied.
    pub last: Head,
    pub entries: usize,
    pub reached: Moment,
    /// The archive lacks the states between that and the one that was asked for.
    pub is_in_gap: bool,
}

fn outside(objects: &Objects, side: &str) -> Error {
    let url = objects.url();
    let message = format!(
        "that moment is {side} what {url} can restore; `millpond archive list {url}` shows its span, and without --until you get the latest"
    );
    Error::new(ErrorKind::InvalidInput, message)
}

pub(super) fn plan(objects: &Objects, until: Until) -> Result<Plan> {
    let mut faults = Vec::new();
    let bases = bases::read_all(objects, &objects.list(Row::Base, 0)?, &mut faults)?;
    let Some(base) = bases.iter().rfind(|base| !until.is_before(base.first)) else {
        return Err(faults.pop().unwrap_or_else(|| match bases.is_empty() {
            true => objects.no_base(),
            false => outside(objects, "before"),
        }));
    };
    faults.iter().for_each(|fault| tracing::warn!("{fault}"));
    let log = objects.list(Row::Log, base.start.number)?;
    let last = log.last().map_or(base.start.number, |it| it.number);
    let number = first_past(objects, &log, base, until)?.unwrap_or(last);
    search_back(objects, base, number, number == last, until)
}

/// The first object that goes past the moment or the base's epoch, or that cannot be read.
fn first_past(objects: &Objects, log: &[Listed], base: &Base, until: Until) -> Result<Option<u64>> {
    let is_past = |listed: &Listed| {
        let found = unless_damaged(objects.log(listed.number), &mut Vec::new())?;
        Result::Ok(
            found
                .is_none_or(|it| it.head.epoch != base.start.epoch || until.is_before(it.head.end)),
        )
    };
    // Most restores are to the end.
    if !log.last().map_or(Ok(false), is_past)? {
        return Ok(None);
    }
    let mut range = 0..log.len() - 1;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_past(&log[middle])? {
            range.start..middle
        } else {
            middle + 1..range.end
        };
    }
    Ok(Some(log[range.start].number))
}

/// Finds the last whole state up to the moment, from the end of the object `from` backwards.
fn search_back(
    objects: &Objects,
    base: &Base,
    from: u64,
    is_last: bool,
    until: Until,
) -> Result<Plan> {
    let (mut is_admitted, mut is_in_gap) = (false, false);
    for number in (base.start.number..=from).rev() {
        let object = objects.log(number)?;
        if object.head.epoch != base.start.epoch {
            is_in_gap = true;
            continue;
        }
        if is_last && number == from && until.is_after(object.head.end) {
            return Err(outside(objects, "after"));
        }
        let entries = objects.entries(&object)?;
        for (index, entry) in entries.iter().enumerate().rev() {
            let admits = until.admits(entry);
            is_admitted |= admits == Some(true);
            if is_admitted && entry.is_whole && entry.lsn >= base.first.lsn {
                let time_ns = match entries[..=index].iter().rev().find_map(Entry::time_ns) {
                    Some(time_ns) => time_ns,
                    None if number > base.start.number => objects.log(number - 1)?.head.end.time_ns,
                    None => base.first.time_ns,
                };
                return Ok(Plan {
                    base: base.start.number,
                    last: object.head.clone(),
                    entries: index + 1,
                    reached: Stamp {
                        lsn: entry.lsn,
                        time_ns,
                    }
                    .moment(),
                    is_in_gap,
                });
            }
            let replaces_log = matches!(&entry.step, Step::Copy(copy) if copy.catalog.is_some());
            is_in_gap = is_admitted || replaces_log || (is_in_gap && admits.is_none());
        }
    }
    Err(objects.gap(from + 1))
}
