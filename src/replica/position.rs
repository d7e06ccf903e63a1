//! A follower's place in the log, and which of its relations is which of the primary's.
//!
//! Both are pages of a hidden relation, and change together with the data. A store is a follower
//! for as long as it has that relation.
//!
//! ```text
//!  block 0   family u128 | epoch | object | entry | id of the object before | LSN | count of relations
//!  the rest  for each relation: the primary's id | ours
//! ```

use std::collections::{BTreeMap, HashMap};

use super::format::{Head, put_words};
use crate::files::codec::Fields;
use crate::{Backend, Change, Error, ErrorKind, LongChange, PAYLOAD_SIZE, Relation, Result};

/// Our relations, by the primary's ids.
pub(super) type Relations = BTreeMap<u64, Relation>;

const PAIR_BYTES: usize = 16;
const COUNT_OFFSET: usize = 56;

/// The next entry to apply. Its epoch is zero while there has been no base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub family: u128,
    pub epoch: u64,
    pub object: u64,
    pub entry: u64,
    /// The id of the object before.
    pub previous: u64,
    /// The LSN of the entry before.
    pub lsn: u64,
}

impl Position {
    pub fn start_of(head: &Head) -> Self {
        Self {
            family: head.author.family,
            epoch: head.epoch,
            object: head.number,
            previous: head.previous,
            ..Self::default()
        }
    }

    pub fn read(backend: &Backend, hidden: &Relation) -> Result<Self> {
        if backend.pages(hidden)? == 0 {
            return Ok(Self::default());
        }
        let page = backend.read(hidden.block(0))?;
        let mut fields = Fields(&page);
        let mut decode = || {
            Some(Self {
                family: fields.u128()?,
                epoch: fields.u64()?,
                object: fields.u64()?,
                entry: fields.u64()?,
                previous: fields.u64()?,
                lsn: fields.u64()?,
            })
        };
        Ok(decode().expect("a page has room for it"))
    }

    /// Makes it part of `change`. Block 0 exists.
    pub fn write(self, change: &Change<'_>, hidden: &Relation) -> Result<()> {
        let mut bytes = self.family.to_le_bytes().to_vec();
        put_words(
            &mut bytes,
            &[self.epoch, self.object, self.entry, self.previous, self.lsn],
        );
        change.page(hidden.block(0))?.write(0, &bytes)
    }

    /// Makes it and `relations` part of a long change.
    pub fn write_with(
        self,
        long: &LongChange,
        hidden: &Relation,
        relations: &Relations,
    ) -> Result<()> {
        let mut pairs = Vec::new();
        (relations.iter()).for_each(|(&theirs, ours)| put_words(&mut pairs, &[theirs, ours.id()]));
        long.extend(hidden, 1 + pairs.len().div_ceil(PAYLOAD_SIZE) as u64)?;
        for (block, bytes) in (1..)
            .map(|it| hidden.block(it))
            .zip(pairs.chunks(PAYLOAD_SIZE))
        {
            if !long.read(block)?.starts_with(bytes) {
                let change = long.change()?;
                change.overwrite(block)?.write(0, bytes)?;
                change.commit()?;
            }
        }
        let mut change = long.change()?;
        self.write(&change, hidden)?;
        (change.page_mut(hidden.block(0))?)
            .write(COUNT_OFFSET, &(relations.len() as u64).to_le_bytes())?;
        change.commit().map(drop)
    }
}

pub(super) fn read_relations(backend: &Backend, hidden: &Relation) -> Result<Relations> {
    let mut pairs = Vec::new();
    for block in hidden.blocks(0..backend.pages(hidden)?) {
        pairs.extend_from_slice(&backend.read(block)?);
    }
    let count = pairs
        .get(COUNT_OFFSET..)
        .and_then(|rest| Fields(rest).u64());
    let mut ours: HashMap<_, _> = (backend.relations()?.into_iter())
        .map(|it| (it.id(), it))
        .collect();
    let pairs = pairs
        .chunks_exact(PAIR_BYTES)
        .skip(PAYLOAD_SIZE / PAIR_BYTES)
        .map(Fields);
    let relations = (pairs.take(count.unwrap_or(0) as usize))
        .map(|mut pair| Some((pair.u64()?, ours.remove(&pair.u64()?)?)));
    relations.collect::<Option<_>>().ok_or_else(|| {
        let message = "the follower has lost a relation; follow into a new directory";
        Error::new(ErrorKind::Damaged, message)
    })
}
