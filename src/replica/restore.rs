//! Making a store of an archive: the base's pages go straight to their files, and the log is
//! applied in a run that nobody else can join.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::apply::Applier;
use super::format::{Base, Part};
use super::in_flight::in_order;
use super::lineage::Origin;
use super::moment::{self, Plan, Until};
use super::objects::{Objects, Row};
use super::{Moment, Remote};
use crate::files::control::Control;
use crate::files::wal::BLOCK;
use crate::settings::Key;
use crate::{Fork, PAGE_SIZE, RelationInfo, Restore, Result, Store};

/// For the run that applies the log, which may bring in any number of relations.
const SETTINGS: &[(Key, u64)] = &[
    (Key::PoolSize, 64 << 20),
    (Key::MaxRelations, 1 << 20),
    (Key::MaxWalSize, 1 << 30),
];

/// What a restore made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Restored {
    /// The state that the store is in.
    pub moment: Moment,
    /// Whether the archive lacks the state that was asked for, so that this is the last one before.
    pub is_in_gap: bool,
    /// What was read from the bucket.
    pub bytes_read: u64,
}

impl Remote {
    /// Makes a durable, stopped store in a missing or empty directory. If that fails, nothing stays.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) if the archive has no base,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a moment outside its span, and
    /// [`Damaged`](crate::ErrorKind::Damaged) if an object that it needs is damaged or missing.
    /// Those of [`Restore::begin`], and those of the bucket.
    pub fn restore(&self, dir: impl AsRef<Path>, until: Until) -> Result<Restored> {
        let (objects, restore) = (&Objects::new(self, false), Restore::begin(dir)?);
        let plan = moment::plan(objects, until)?;
        let base = objects.base(plan.base)?;
        let log_bytes = plan.last.sent.saturating_sub(base.start.sent);
        let expected = objects.traffic.bytes_read.load(Relaxed) + base.bytes + log_bytes;
        objects.traffic.bytes_expected.store(expected, Relaxed);

        let relations: Vec<_> = (base.copy.catalog.iter().flatten())
            .map(|(info, _)| info.clone())
            .collect();
        let by_id: HashMap<_, _> = relations.iter().map(|info| (info.id, info)).collect();
        let place_part = |number| {
            let part = objects.part(Row::Base, plan.base, base.copy.id, number)?;
            let name = Row::Base.part_name(plan.base, base.copy.id, number);
            match fits(&part, &by_id) {
                true => write_part(&restore, &part),
                false => Err(objects.damage(&name, "has pages that its base does not know of")),
            }
        };
        in_order(self.jobs, 0..base.copy.parts, place_part, Ok)?;

        // The new store's LSNs and ids go on from the primary's.
        let redo = (plan.last.end.lsn + 1).next_multiple_of(BLOCK);
        let control = Control {
            store_id: base.start.author.store,
            wal_file_bytes: base.wal_file_bytes,
            redo,
            wal_end: redo,
            next_id: plan.last.next_id.max(base.start.next_id),
            relations,
            ..Control::default()
        };
        restore.finish_with(&control.encode(), 0, None, SETTINGS, |run| {
            let (store, author) = (Store::new(run), base.start.author);
            replay(&store, objects, &base, &plan)?;
            // A copy of a promoted store belongs to that one's family, and is nobody's heir.
            let (family, object) = (author.family, 0);
            match family == author.store {
                true => Ok(()),
                false => Origin { family, object }.write(&store),
            }
        })?;
        Ok(Restored {
            moment: plan.reached,
            is_in_gap: plan.is_in_gap,
            bytes_read: objects.traffic.bytes_read.load(Relaxed),
        })
    }
}

fn fits(part: &Part, relations: &HashMap<u64, &RelationInfo>) -> bool {
    (part.places.iter()).all(|&(fork, block)| {
        (relations.get(&fork.relation())).is_some_and(|info| block < info.pages[fork.index()])
    })
}

fn write_part(restore: &Restore, part: &Part) -> Result<()> {
    let mut rest = &part.pages[..];
    for run in part
        .places
        .chunk_by(|one, next| (one.0, one.1 + 1) == *next)
    {
        let ((fork, first), pages);
        ((fork, first), (pages, rest)) = (run[0], rest.split_at(run.len() * PAGE_SIZE));
        restore.write_pages(fork.relation(), Fork::ALL[fork.index()], first, pages)?;
    }
    Ok(())
}

fn replay(store: &Store, objects: &Objects, base: &Base, plan: &Plan) -> Result<()> {
    let mut applier = Applier::after_base(store, objects, base)?;
    let numbers = plan.base..=plan.last.number;
    in_order(
        objects.remote.jobs,
        numbers,
        |number| objects.log(number),
        |object| {
            if object.head.number < plan.last.number {
                applier.apply(&object, None)
            } else if object.head == plan.last {
                applier.apply(&object, Some(plan.entries))
            } else {
                Err(objects.damage(
                    &Row::Log.name(object.head.number),
                    "changed while it was being read",
                ))
            }
        },
    )
}
