//! Placing a time in a log whose clock has been set back.
//!
//! Each step back starts an *era*, within which times only rise. A time may then lie in several eras.
//! In all but one of them the clock has usually jumped over it, which shows as a far longer stretch
//! between two stamps.

use std::time::{Duration, SystemTime};

use super::format::{Stamp, time_of};
use super::objects::{Listed, Objects, unless_damaged};
use crate::{Error, ErrorKind, Result};

/// A stretch is taken for a jump if it is this many times as long as another around the same time,
const JUMP_RATIO: u32 = 10;
/// where none counts as shorter than this.
const STRETCH_MIN: Duration = Duration::from_secs(1);

/// Where an era passes a time. At the ends of the archive, that time itself is one end of the stretch.
struct Passage {
    era: u64,
    /// That of the last stamp up to the time, or else of the first after it.
    lsn: u64,
    stretch: Duration,
}

/// The era that `time` means, in `log`, which starts at the oldest base.
pub(super) fn era_of(objects: &Objects, log: &[Listed], time: SystemTime) -> Result<u64> {
    let eras = split(objects, log)?;
    let newest = eras.last().map_or(0, |&(end, _)| end.era);
    if eras.len() < 2 {
        return Ok(newest);
    }
    let mut passages = Vec::new();
    for (index, &(end, log)) in eras.iter().enumerate() {
        let stamps = stamps_around(objects, log, end, time)?;
        let (from, to) = match stamps.map(|stamp| stamp.map(|it| time_of(it.time_ns))) {
            [Some(before), _] if before == time => (time, time),
            [Some(before), Some(after)] => (before, after),
            [Some(before), None] if end.era == newest => (before, time),
            [None, Some(after)] if index == 0 => (time, after),
            _ => continue,
        };
        passages.push(Passage {
            era: end.era,
            lsn: stamps[0].or(stamps[1]).map_or(0, |stamp| stamp.lsn),
            stretch: to.duration_since(from).unwrap_or_default().max(STRETCH_MIN),
        });
    }
    let shortest = passages.iter().map(|it| it.stretch).min();
    passages.retain(|it| Some(it.stretch / JUMP_RATIO) < shortest);
    match &passages[..] {
        [] => Ok(newest),
        [only] => Ok(only.era),
        several => Err(ambiguous(objects, several)),
    }
}

/// Each era's last stamp and its objects, oldest first.
fn split<'l>(objects: &Objects, log: &'l [Listed]) -> Result<Vec<(Stamp, &'l [Listed])>> {
    let (mut eras, mut rest) = (Vec::new(), log);
    while let Some((last, earlier)) = rest.split_last() {
        match unless_damaged(objects.log(last.number), &mut Vec::new())? {
            Some(object) => {
                let start = earlier.partition_point(|it| it.number < object.head.end.era);
                eras.push((object.head.end, &rest[start..]));
                rest = &rest[..start];
            }
            None => rest = earlier,
        }
    }
    eras.reverse();
    Ok(eras)
}

/// An era's last stamp up to `time`, and its first after that.
fn stamps_around(
    objects: &Objects,
    log: &[Listed],
    end: Stamp,
    time: SystemTime,
) -> Result<[Option<Stamp>; 2]> {
    let is_after = |stamp: &Stamp| time_of(stamp.time_ns) > time;
    let Some(index) = objects.first_past(log, |head| is_after(&head.end))? else {
        return Ok([Some(end), None]);
    };
    let object = objects.log(log[index].number)?;
    let entries = objects.entries(&object)?;
    let stamps = entries.iter().filter_map(|entry| entry.stamp(&object.head));
    let (after, before): (Vec<_>, Vec<_>) = stamps.partition(is_after);
    let before = match (before.last(), log[..index].last()) {
        (None, Some(previous)) => Some(objects.log(previous.number)?.head.end),
        (before, _) => before.copied(),
    };
    Ok([before, after.first().copied().or(Some(object.head.end))])
}

fn ambiguous(objects: &Objects, passages: &[Passage]) -> Error {
    let choices = Vec::from_iter(passages.iter().map(|it| format!("--until {}", it.lsn)));
    let message = format!(
        "{} passes that time more than once, because the primary's clock was set back; \
         choose by LSN, from the earliest to the latest: {}",
        objects.url(),
        choices.join(" or ")
    );
    Error::new(ErrorKind::InvalidInput, message)
}
