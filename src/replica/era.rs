//! Placing a time in a log whose clock has been set back.
//!
//! Each step back starts an *era*, within which times only rise, so a time may lie in several eras.
//! The step either undoes a jump ahead or is undone by one. That jump shows as a stretch between two
//! stamps that is at least as long as the step, and a time within it is not where it seems to be.

use std::ops::Range;
use std::time::SystemTime;

use super::format::{Head, Stamp};
use super::objects::{Listed, Objects, unless_damaged};
use crate::{Error, ErrorKind, Result};

struct Era<'l> {
    /// That of its last sound object.
    head: Head,
    log: &'l [Listed],
}

/// The era that `time` means, in `log`, which starts at the oldest base.
pub(super) fn era_of(objects: &Objects, log: &[Listed], time: SystemTime) -> Result<u64> {
    let eras = split(objects, log)?;
    let newest = eras.last().map_or(0, |era| era.head.end.era);
    if eras.len() < 2 {
        return Ok(newest);
    }
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    let time_ns = since_1970.map_or(0, |it| it.as_nanos().try_into().unwrap_or(u64::MAX));
    let (mut sure, mut choices) = (Vec::new(), Vec::new());
    for (index, era) in eras.iter().enumerate() {
        let (next, [before, after]) = (eras.get(index + 1), era.stamps_around(objects, time_ns)?);
        let stretch = match [before, after].map(|stamp| stamp.map(|it| it.time_ns)) {
            [Some(before), _] if before == time_ns => time_ns..time_ns,
            [Some(before), Some(after)] => before..after,
            [Some(before), None] if next.is_none() => before..time_ns,
            [None, Some(after)] if index == 0 => time_ns..after,
            _ => continue,
        };
        let follows_step = could_undo(&stretch, &era.head.set_back);
        let precedes_step = next.is_some_and(|next| could_undo(&stretch, &next.head.set_back));
        sure.extend((!follows_step && !precedes_step).then_some(era.head.end.era));
        // After a jump, the time is somewhere between that and the step.
        let earlier = eras[..index].last().filter(|_| follows_step);
        choices.extend(earlier.map(|earlier| earlier.head.whole.lsn));
        choices.extend(before.map(|stamp| stamp.lsn));
        choices.extend(precedes_step.then_some(era.head.whole.lsn));
    }
    choices.dedup();
    match sure[..] {
        [only] => Ok(only),
        _ if choices.is_empty() => Ok(newest),
        _ => Err(ambiguous(objects, &choices)),
    }
}

/// Whether `stretch` could hold the jump ahead that goes with the step back over `step`.
fn could_undo(stretch: &Range<u64>, step: &Range<u64>) -> bool {
    let length = |times: &Range<u64>| times.end.saturating_sub(times.start);
    stretch.start < step.end && step.start < stretch.end && length(stretch) >= length(step)
}

/// The eras, oldest first.
fn split<'l>(objects: &Objects, log: &'l [Listed]) -> Result<Vec<Era<'l>>> {
    let (mut eras, mut rest) = (Vec::new(), log);
    while let Some((last, earlier)) = rest.split_last() {
        match unless_damaged(objects.log(last.number), &mut Vec::new())? {
            Some(object) => {
                let start = earlier.partition_point(|it| it.number < object.head.end.era);
                let (head, log) = (object.head, &rest[start..]);
                eras.push(Era { head, log });
                rest = &rest[..start];
            }
            None => rest = earlier,
        }
    }
    eras.reverse();
    Ok(eras)
}

impl Era<'_> {
    /// Its last stamp up to a time, and its first after that. Damaged objects are passed over, since
    /// the restore may not need them.
    fn stamps_around(&self, objects: &Objects, time_ns: u64) -> Result<[Option<Stamp>; 2]> {
        let is_after = |stamp: &Stamp| stamp.time_ns > time_ns;
        let (mut rest, mut before) = (self.log, None);
        while let Some(index) = objects.first_past(rest, |head| is_after(&head.end))? {
            if let Some(previous) = rest[..index].last() {
                before = Some(last_stamp(&objects.log(previous.number)?.head));
            }
            if let Some(object) = unless_damaged(objects.log(rest[index].number), &mut Vec::new())?
            {
                let entries = object.entries().into_iter().flatten();
                let stamps = entries.filter_map(|entry| entry.stamp(&object.head));
                let (later, earlier): (Vec<_>, Vec<_>) = stamps.partition(is_after);
                let after = later.first().unwrap_or(&object.head.end);
                return Ok([earlier.last().copied().or(before), Some(*after)]);
            }
            rest = &rest[index + 1..];
        }
        Ok([Some(last_stamp(&self.head)), None])
    }
}

/// The log may go on past its last stamp, with commits that came later.
fn last_stamp(head: &Head) -> Stamp {
    Stamp {
        lsn: head.whole.lsn,
        ..head.end
    }
}

fn ambiguous(objects: &Objects, lsns: &[u64]) -> Error {
    let choices = Vec::from_iter(lsns.iter().map(|lsn| format!("--until {lsn}")));
    let message = format!(
        "that time has no one place in {}, because the primary's clock was set back; \
         choose by LSN, from the earliest to the latest: {}",
        objects.url(),
        choices.join(" or ")
    );
    Error::new(ErrorKind::InvalidInput, message)
}
