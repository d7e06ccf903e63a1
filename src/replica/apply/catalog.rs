//! The steps that need a long change: those of the catalog, and copies of pages.

use std::collections::HashSet;

use super::{Applier, malformed};
use crate::files::ForkId;
use crate::files::page::HEADER_SIZE;
use crate::replica::format::{PageCopy, Part, Remains};
use crate::replica::in_flight::in_order;
use crate::replica::objects::Row;
use crate::wal::record::Record;
use crate::{Fork, RelationInfo, Result, RingKind, sys};

impl Applier<'_> {
    /// Does the steps of one record. They happened at once, so names are freed before they are taken.
    pub(super) fn alter_catalog(&mut self, steps: &[Record<'_>]) -> Result<()> {
        let mut names = Vec::new();
        for step in steps {
            match *step {
                // It may be a shadow, which we never had.
                Record::Drop { relation } => self.drop_relation(relation)?,
                Record::Rename { relation, ref name } => names.push((relation, name.as_str())),
                Record::Truncate { fork, pages } => self.truncate(fork, pages)?,
                Record::Extend { fork, pages } => self.extend(fork, pages)?,
                _ => {}
            }
        }
        self.rename(&names)?;
        for step in steps {
            if let Record::Publish(relations) = step {
                for info in relations.iter().filter(|info| info.shadows.is_none()) {
                    self.create(info)?;
                    self.extend_all(info)?;
                }
            }
        }
        Ok(())
    }

    fn create(&mut self, info: &RelationInfo) -> Result<()> {
        if self.relations.contains_key(&info.id) {
            return Err(malformed(&format!(
                "there is a relation {} already",
                info.id
            )));
        }
        let created = self.long().create_like(info, self.hidden.is_none())?;
        self.relations.insert(info.id, created);
        Ok(())
    }

    fn drop_relation(&mut self, id: u64) -> Result<()> {
        self.suspects.retain(|(fork, _)| fork.relation() != id);
        (self.relations.remove(&id)).map_or(Ok(()), |relation| self.long().drop_relation(&relation))
    }

    pub(super) fn drop_all_but(&mut self, stays: impl Fn(u64) -> bool) -> Result<()> {
        let doomed: Vec<_> = self
            .relations
            .keys()
            .copied()
            .filter(|&id| !stays(id))
            .collect();
        doomed.into_iter().try_for_each(|id| self.drop_relation(id))
    }

    /// Goes by way of other names, since relations may swap theirs.
    fn rename(&mut self, names: &[(u64, &str)]) -> Result<()> {
        for &(id, _) in names {
            self.long()
                .rename(self.relation(id)?, &format!("\0{:x}", sys::random()))?;
        }
        for &(id, name) in names {
            let renamed = self.long().rename(self.relation(id)?, name)?;
            self.relations.insert(id, renamed);
        }
        Ok(())
    }

    fn truncate(&mut self, fork: ForkId, pages: u64) -> Result<()> {
        self.suspects
            .retain(|&(other, block)| other != fork || u64::from(block) < pages);
        self.long().truncate(&self.fork(fork)?, pages)
    }

    /// An unlogged relation stays empty.
    fn extend(&self, fork: ForkId, pages: u64) -> Result<()> {
        match self.fork(fork)? {
            fork if fork.is_unlogged() || self.long().pages(&fork)? >= pages => Ok(()),
            fork => self.long().extend(&fork, pages),
        }
    }

    fn extend_all(&self, info: &RelationInfo) -> Result<()> {
        (info.pages.iter().enumerate())
            .try_for_each(|(index, &pages)| self.extend(ForkId::new(info.id, index), pages))
    }

    /// Takes in a copy that belongs to this object.
    pub(super) fn copy(&mut self, (row, number): (Row, u64), copy: &PageCopy) -> Result<()> {
        if let Some(catalog) = &copy.catalog {
            self.adopt_catalog(catalog)?;
        }
        let objects = self.objects;
        let fetch = |part| objects.part(row, number, copy.id, part);
        in_order(objects.remote.jobs, 0..copy.parts, fetch, |part| {
            self.write_part(&part)
        })
    }

    fn adopt_catalog(&mut self, catalog: &[(RelationInfo, [Remains; 4])]) -> Result<()> {
        let ids: HashSet<_> = catalog.iter().map(|(info, _)| info.id).collect();
        self.drop_all_but(|id| ids.contains(&id))?;
        let is_renamed = |info: &&RelationInfo| {
            (self.relations.get(&info.id)).is_some_and(|it| it.name() != info.name)
        };
        let renamed = catalog.iter().map(|(info, _)| info).filter(is_renamed);
        self.rename(&Vec::from_iter(
            renamed.map(|info| (info.id, info.name.as_str())),
        ))?;
        for (info, forks) in catalog {
            if !self.relations.contains_key(&info.id) && forks.iter().all(|it| it.pages == 0) {
                self.create(info)?;
            }
            for (index, remains) in forks.iter().enumerate() {
                let ours = self.relation(info.id)?.fork(Fork::ALL[index]);
                let truncated_at = match remains.holes.is_empty() {
                    true => None,
                    false => self.long().first_written(&ours, &remains.holes)?,
                };
                let pages = truncated_at.unwrap_or(remains.pages);
                if pages < self.long().pages(&ours)? {
                    self.truncate(ForkId::new(info.id, index), pages)?;
                }
            }
            self.extend_all(info)?;
        }
        Ok(())
    }

    fn write_part(&mut self, part: &Part) -> Result<()> {
        let long = self.long();
        let ring = long.ring(RingKind::BulkWrite);
        for (fork, block, page) in part.iter() {
            let ours = self.fork(fork)?;
            long.take(&ours)?;
            if block >= long.pages(&ours)? {
                return Err(malformed(&format!(
                    "relation {} has no block {block}",
                    fork.relation()
                )));
            }
            let change = ring.change()?;
            change
                .overwrite(ours.block(block as u32))?
                .write(0, &page[HEADER_SIZE..])?;
            change.commit()?;
        }
        drop(ring);
        for &(fork, block) in &part.places {
            self.suspects.remove(&(fork, block as u32));
        }
        Ok(())
    }
}
