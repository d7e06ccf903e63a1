//! What a store holds, as plain maps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millpond::{Backend, Fork, PAYLOAD_SIZE, Result, Store};

pub type Payload = Arc<[u8]>;

pub const BLANK: &[u8] = &[0; PAYLOAD_SIZE];

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Model(pub BTreeMap<String, Table>);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Table {
    pub sizes: [u64; 4],
    /// No step commits a blank page, so these are also the blocks in use.
    pub pages: BTreeMap<(Fork, u32), Payload>,
}

impl Table {
    pub fn size(&self, fork: Fork) -> u64 {
        self.sizes[fork.index()]
    }

    pub fn page(&self, fork: Fork, block: u32) -> &[u8] {
        self.pages.get(&(fork, block)).map_or(BLANK, |page| page)
    }

    pub fn put(&mut self, fork: Fork, block: u32, payload: &[u8]) {
        self.pages.insert((fork, block), payload.into());
        self.extend(fork, u64::from(block) + 1);
    }

    pub fn extend(&mut self, fork: Fork, pages: u64) {
        self.sizes[fork.index()] = self.size(fork).max(pages);
    }

    pub fn truncate(&mut self, fork: Fork, pages: u64) {
        self.sizes[fork.index()] = self.size(fork).min(pages);
        self.pages
            .retain(|&(of, block), _| of != fork || u64::from(block) < pages);
    }
}

impl Model {
    pub fn table(&mut self, name: &str) -> &mut Table {
        self.0.get_mut(name).expect("the relation is in the model")
    }

    /// Reads a store: every name and size, and in every relation the blocks in `probes`.
    pub fn of(store: &Store, probes: &BTreeSet<(Fork, u32)>) -> Result<Model> {
        Model::through(&store.backend()?, probes)
    }

    /// The same, as a view or a long change sees it.
    pub fn through(backend: &Backend, probes: &BTreeSet<(Fork, u32)>) -> Result<Model> {
        let mut model = Model::default();
        for relation in backend.relations()? {
            let mut table = Table::default();
            for fork in Fork::ALL {
                let handle = relation.fork(fork);
                let size = backend.pages(&handle)?;
                table.extend(fork, size);
                let last = size.checked_sub(1).map(|last| last as u32);
                let probed = probes
                    .range((fork, 0)..(fork, size as u32))
                    .map(|&(_, block)| block);
                for block in probed.chain(last) {
                    let page = backend.read(handle.block(block))?;
                    if *page != *BLANK {
                        table.put(fork, block, &page);
                    }
                }
            }
            model.0.insert(relation.name().to_owned(), table);
        }
        Ok(model)
    }

    /// The ways in which `found` is not this, in words.
    pub fn differences(&self, found: &Model) -> Vec<String> {
        if !self.0.keys().eq(found.0.keys()) {
            return vec![format!(
                "relations {:?}, not {:?}",
                found.0.keys(),
                self.0.keys()
            )];
        }
        let mut differences = Vec::new();
        for ((name, ours), theirs) in self.0.iter().zip(found.0.values()) {
            if ours.sizes != theirs.sizes {
                differences.push(format!(
                    "{name}: sizes {:?}, not {:?}",
                    theirs.sizes, ours.sizes
                ));
            }
            let blocks: BTreeSet<_> = ours.pages.keys().chain(theirs.pages.keys()).collect();
            for &(fork, block) in blocks {
                let what = match (ours.page(fork, block), theirs.page(fork, block)) {
                    (ours, theirs) if ours == theirs => continue,
                    (_, BLANK) => "is blank",
                    (BLANK, _) => "should be blank",
                    _ => "differs",
                };
                differences.push(format!("{name}: {fork:?} block {block} {what}"));
            }
        }
        differences
    }
}
