//! What a stretch of log does to the catalog. It takes memory by the relation, not by the record.

use std::collections::{BTreeMap, HashMap, btree_map};

use crate::files::ForkId;
use crate::files::control::{Control, RelationInfo};
use crate::wal::Entry;
use crate::wal::record::Record;

/// A truncation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Truncation {
    pub lsn: u64,
    pub pages: u64,
}

/// The catalog after the records noted so far.
///
/// A checkpoint's catalog may already reflect some records after its redo point. Noting them
/// again does no harm: growth takes the larger size, and a truncation sets it.
#[derive(Clone, Debug, Default)]
pub(crate) struct CatalogReplay {
    pub relations: BTreeMap<u64, RelationInfo>,
    pub next_id: u64,
    pub records: u64,
    pub has_page_changes: bool,
    /// The relations that records brought in with files of their own.
    pub built: Vec<u64>,
    /// For each fork, the truncations that no later one goes below, so both fields ascend.
    truncations: HashMap<ForkId, Vec<Truncation>>,
}

impl CatalogReplay {
    pub fn of(control: &Control) -> Self {
        let after_a_crash = |relation: &RelationInfo| match control.clean {
            true => (relation.id, relation.clone()),
            false => (relation.id, relation.clone().after_a_crash()),
        };
        let relations: BTreeMap<_, _> = control.relations.iter().map(after_a_crash).collect();
        let next_id = relations
            .keys()
            .next_back()
            .map_or(0, |id| id + 1)
            .max(control.next_id);
        Self {
            relations,
            next_id,
            ..Self::default()
        }
    }

    /// Notes a batch of records, and says whether there were any.
    pub fn note_all(&mut self, entries: &[Entry<'_>]) -> bool {
        entries.iter().for_each(|entry| self.note(entry));
        !entries.is_empty()
    }

    fn note(&mut self, entry: &Entry<'_>) {
        self.records += u64::from(!matches!(entry.record, Record::Witness { .. }));
        let steps = entry.record.steps().iter();
        steps.for_each(|step| self.note_step(step, entry.lsn));
    }

    fn note_step(&mut self, step: &Record<'_>, lsn: u64) {
        match step {
            Record::Witness { .. } | Record::Group(_) => {}
            Record::Rename { relation, name } => {
                if let Some(relation) = self.relations.get_mut(relation) {
                    relation.name.clone_from(name);
                }
            }
            Record::Change(pages) => {
                self.has_page_changes = true;
                // Only a new page can grow a fork, and it is logged as an image.
                pages
                    .filter(|page| page.is_image)
                    .for_each(|page| self.grow(page.fork, u64::from(page.block) + 1));
            }
            Record::Extend { fork, pages } => self.grow(*fork, *pages),
            &Record::Truncate { fork, pages } => {
                let Some(relation) = self.logged(fork) else {
                    return;
                };
                relation.pages[fork.index()] = pages;
                let truncations = self.truncations.entry(fork).or_default();
                truncations.truncate(truncations.partition_point(|cut| cut.pages < pages));
                truncations.push(Truncation { lsn, pages });
            }
            Record::Publish(relations) => {
                for relation in relations {
                    self.next_id = self.next_id.max(relation.id + 1);
                    if let btree_map::Entry::Vacant(place) = self.relations.entry(relation.id) {
                        let relation = place.insert(relation.clone().after_a_crash());
                        self.built
                            .extend((relation.pages != [0; 4]).then_some(relation.id));
                    }
                }
            }
            Record::Drop { relation } => {
                self.relations.remove(relation);
                for index in 0..shmem_layout::FORKS {
                    self.truncations.remove(&ForkId::new(*relation, index));
                }
            }
        }
    }

    /// The relation of `fork`, unless it is gone, or stays empty whatever the log says.
    fn logged(&mut self, fork: ForkId) -> Option<&mut RelationInfo> {
        let relation = self.relations.get_mut(&fork.relation());
        relation.filter(|relation| !relation.is_unlogged)
    }

    /// Whether a long change has committed and is still to be installed.
    pub fn has_shadows(&self) -> bool {
        (self.relations.values()).any(|relation| relation.shadows.is_some())
    }

    fn grow(&mut self, fork: ForkId, pages: u64) {
        if let Some(relation) = self.logged(fork) {
            relation.pages[fork.index()] = pages.max(relation.pages[fork.index()]);
        }
    }

    pub fn keep_only(&mut self, ids: Option<&[u64]>) {
        if let Some(ids) = ids {
            let ids: std::collections::HashSet<_> = ids.iter().collect();
            self.relations.retain(|id, _| ids.contains(id));
        }
    }

    /// The truncation that left the fork smallest.
    pub fn deepest_truncation(&self, fork: ForkId) -> Option<Truncation> {
        self.truncations.get(&fork)?.first().copied()
    }

    /// Whether a truncation after `lsn` takes the block away.
    #[inline]
    pub fn is_truncated_after(&self, fork: ForkId, block: u64, lsn: u64) -> bool {
        let later = |truncations: &Vec<Truncation>| {
            truncations
                .get(truncations.partition_point(|cut| cut.lsn <= lsn))
                .copied()
        };
        !self.truncations.is_empty()
            && self
                .truncations
                .get(&fork)
                .and_then(later)
                .is_some_and(|cut| block >= cut.pages)
    }
}
