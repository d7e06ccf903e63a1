//! What an archive can restore, and whether all of it is sound.

use std::sync::atomic::Ordering::Relaxed;

use super::format::{Base, Head, PageCopy, Step};
use super::in_flight::in_order;
use super::objects::{Listed, ListedPart, Objects, Row, unless_damaged};
use super::{Moment, Remote, Until, bases, moment};
use crate::{Error, Result};

/// What an archive holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The id of the store that wrote it last.
    pub store_id: u128,
    /// The first moment that each base can restore, oldest first. There is at least one.
    pub bases: Vec<Moment>,
    /// The last moment, unless its object is damaged. Then it is that of the newest base.
    pub last: Moment,
    /// How many objects there are.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// All that was found to be damaged or missing.
    pub damage: Vec<Error>,
}

impl Remote {
    /// Reads the bases and the last log object, and looks for gaps in the listings.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`Damaged`](crate::ErrorKind::Damaged) if there is no
    /// sound base, and those of the bucket. Other damage is listed in the result.
    pub fn list(&self) -> Result<Span> {
        inspect(&Objects::new(self, false), false)
    }

    /// [`Remote::list`], and also reads and checks every object that a restore could need.
    ///
    /// # Errors
    /// Those of [`Remote::list`].
    pub fn check(&self) -> Result<Span> {
        inspect(&Objects::new(self, false), true)
    }
}

fn inspect(objects: &Objects, reads_all: bool) -> Result<Span> {
    let (listed_bases, mut damage) = (objects.list(Row::Base, 0)?, Vec::new());
    let bases = bases::read_all(objects, &listed_bases, &mut damage)?;
    let (Some(oldest), Some(newest)) = (bases.first(), bases.last()) else {
        return Err(damage.pop().unwrap_or_else(|| objects.no_base()));
    };
    let log = objects.list(Row::Log, oldest.start.number)?;
    let [base_parts, log_parts] = [Row::Base, Row::Log].map(|row| objects.list_parts(row, 0));
    let (base_parts, log_parts) = (base_parts?, log_parts?);
    let sizes = || {
        let parts = base_parts.iter().chain(&log_parts).map(|it| it.bytes);
        (listed_bases.iter().chain(&log).map(|it| it.bytes)).chain(parts)
    };
    let bytes = sizes().fold(0, u64::saturating_add);

    for number in gaps(&log, oldest, newest) {
        // A listing can pass over an object that is written meanwhile.
        unless_damaged(objects.log(number), &mut damage)?;
    }
    if reads_all {
        objects.traffic.bytes_expected.store(bytes, Relaxed);
    }
    let mut checker = Checker {
        objects,
        reads_all,
        damage,
    };
    for base in &bases {
        checker.check_copy((Row::Base, base.start.number), &base.copy, &base_parts)?;
    }
    let unread = if reads_all {
        0
    } else {
        log.len().saturating_sub(1)
    };
    let head = checker.check_log(&log[unread..], &log_parts)?;
    let has_new_author = head
        .as_ref()
        .is_some_and(|it| it.epoch > newest.start.epoch);
    let whole = head
        .filter(|head| head.epoch == newest.start.epoch)
        .map(|head| head.whole);
    if whole.is_some_and(|whole| whole.lsn < newest.first.lsn) {
        checker
            .damage
            .push(objects.gap(log.last().map_or(0, |it| it.number + 1)));
    }
    let mut last = whole.unwrap_or(newest.first).moment();
    if has_new_author {
        // Until that one has a base, the span ends where the log of the one before does.
        let plan = unless_damaged(moment::plan(objects, Until::Latest), &mut Vec::new())?;
        last = plan.map_or(last, |plan| plan.reached);
    }
    Ok(Span {
        store_id: newest.start.author.store,
        bases: bases.iter().map(|base| base.first.moment()).collect(),
        last,
        objects: sizes().count() as u64,
        bytes,
        damage: checker.damage,
    })
}

/// The first number of each stretch that is missing from `log`.
fn gaps(log: &[Listed], oldest: &Base, newest: &Base) -> impl Iterator<Item = u64> {
    let end = log
        .last()
        .map_or(0, |it| it.number)
        .max(newest.start.number)
        + 1;
    let numbers = log.iter().map(|it| it.number);
    let expected = [oldest.start.number]
        .into_iter()
        .chain(numbers.clone().map(|number| number + 1));
    (expected.zip(numbers.chain([end])))
        .filter_map(|(expected, found)| (expected < found).then_some(expected))
}

struct Checker<'a> {
    objects: &'a Objects,
    reads_all: bool,
    damage: Vec<Error>,
}

impl Checker<'_> {
    /// `listed` has the parts of every copy in `row`, in order.
    fn check_copy(
        &mut self,
        (row, number): (Row, u64),
        copy: &PageCopy,
        listed: &[ListedPart],
    ) -> Result<()> {
        let objects = self.objects;
        let name = |part| row.part_name(number, copy.id, part);
        let present = bases::parts_present(number, copy, listed);
        if present < copy.parts {
            self.damage
                .push(objects.damage(&name(present), "is missing"));
        }
        let fetch = |part| Ok(objects.part(row, number, copy.id, part).map(drop));
        let wanted = 0..if self.reads_all { present } else { 0 };
        in_order(objects.remote.jobs, wanted, fetch, |read| {
            unless_damaged(read, &mut self.damage).map(drop)
        })
    }

    /// Returns the head of the last object, if that is sound.
    fn check_log(&mut self, log: &[Listed], parts: &[ListedPart]) -> Result<Option<Head>> {
        let (objects, mut last) = (self.objects, None::<Head>);
        let numbers = log.iter().map(|it| it.number);
        in_order(
            objects.remote.jobs,
            numbers,
            |number| Ok(objects.log(number)),
            |read| {
                let before = last.take();
                let Some(object) = unless_damaged(read, &mut self.damage)? else {
                    return Ok(());
                };
                let (head, number) = (&object.head, object.head.number);
                if head.epoch < number
                    && before.is_some_and(|it| it.number + 1 == number && it.id != head.previous)
                {
                    self.damage.push(objects.discontinuity(number));
                }
                for entry in unless_damaged(objects.entries(&object), &mut self.damage)?
                    .into_iter()
                    .flatten()
                {
                    if let Step::Copy(copy) = entry.step {
                        self.check_copy((Row::Log, number), &copy, parts)?;
                    }
                }
                last = Some(object.head);
                Ok(())
            },
        )?;
        Ok(last)
    }
}
