//! Finding the entry of the log at which a restore ends.

use std::cmp::Ordering;
use std::time::SystemTime;

use super::era::era_of;
use super::format::{Base, Entry, Head, Stamp, Step};
use super::objects::{Objects, Row};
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

/// The moment to restore, with the era that a time is meant in.
#[derive(Clone, Copy)]
struct Target {
    until: Until,
    era: u64,
}

impl Target {
    fn compare(self, stamp: Stamp) -> Option<Ordering> {
        match self.until {
            Until::Latest => None,
            Until::Time(time) => Some((self.era, time).cmp(&(stamp.era, stamp.moment().time))),
            Until::Lsn(lsn) => Some(lsn.get().cmp(&stamp.lsn)),
        }
    }

    fn is_before(self, stamp: Stamp) -> bool {
        self.compare(stamp) == Some(Ordering::Less)
    }

    fn is_after(self, stamp: Stamp) -> bool {
        self.compare(stamp) == Some(Ordering::Greater)
    }

    /// Whether nothing up to `entry` came after this moment, if the entry tells.
    fn admits(self, entry: &Entry<'_>, head: &Head) -> Option<bool> {
        match self.until {
            Until::Latest => Some(true),
            Until::Time(_) => entry.stamp(head).map(|stamp| !self.is_before(stamp)),
            Until::Lsn(lsn) => Some(entry.lsn <= lsn.get()),
        }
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
    let first = bases.first().map_or(0, |base| base.start.number);
    let (era, listed) = match until {
        Until::Time(time) => {
            let log = objects.list(Row::Log, first)?;
            (era_of(objects, &log, time)?, Some(log))
        }
        _ => (0, None),
    };
    let target = Target { until, era };
    let Some(base) = bases.iter().rfind(|base| !target.is_before(base.first)) else {
        return Err(faults.pop().unwrap_or_else(|| match bases.is_empty() {
            true => objects.no_base(),
            false => outside(objects, "before"),
        }));
    };
    faults.iter().for_each(|fault| tracing::warn!("{fault}"));
    let mut log = listed.map_or_else(|| objects.list(Row::Log, base.start.number), Ok)?;
    log.retain(|it| it.number >= base.start.number);
    let last = log.last().map_or(base.start.number, |it| it.number);
    let is_past = |head: &Head| head.epoch != base.start.epoch || target.is_before(head.end);
    let number = (objects.first_past(&log, is_past)?).map_or(last, |index| log[index].number);
    search_back(objects, base, number, number == last, target)
}

/// Finds the last whole state up to the moment, from the end of the object `from` backwards.
fn search_back(
    objects: &Objects,
    base: &Base,
    from: u64,
    is_last: bool,
    target: Target,
) -> Result<Plan> {
    let (mut is_admitted, mut is_in_gap) = (false, false);
    for number in (base.start.number..=from).rev() {
        let object = objects.log(number)?;
        if object.head.epoch != base.start.epoch {
            is_in_gap = true;
            continue;
        }
        if is_last && number == from && target.is_after(object.head.end) {
            return Err(outside(objects, "after"));
        }
        let entries = objects.entries(&object)?;
        for (index, entry) in entries.iter().enumerate().rev() {
            let admits = target.admits(entry, &object.head);
            is_admitted |= admits == Some(true);
            if is_admitted && entry.is_whole && entry.lsn >= base.first.lsn {
                let mut earlier = entries[..=index].iter().rev();
                let told = match earlier.find_map(|entry| entry.stamp(&object.head)) {
                    Some(stamp) => stamp,
                    None if number > base.start.number => objects.log(number - 1)?.head.end,
                    None => base.first,
                };
                return Ok(Plan {
                    base: base.start.number,
                    last: object.head.clone(),
                    entries: index + 1,
                    reached: Stamp {
                        lsn: entry.lsn,
                        ..told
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
