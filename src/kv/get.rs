//! Looking keys up, one at a time or many together.

use std::borrow::Cow;

use super::change::persist;
use super::descend::Target;
use super::durability::Promised;
use super::node::{self, Node};
use super::tree::Tree;
use crate::{Backend, PageRef, Result};

/// How many leaves are searched side by side. A core follows about this many misses at once.
const GROUP: usize = 16;
/// How many keys find their leaves before any of those is read. It bounds how stale a pointer gets.
const CHUNK: usize = 1024;

impl Tree {
    /// Shows `take` the value of `key`, once that is durable if it is to be.
    #[inline]
    pub fn get<T>(
        &self,
        backend: &Backend,
        key: &[u8],
        take: impl FnOnce(Cow<'_, [u8]>) -> T,
    ) -> Result<Option<T>> {
        let mut take = Some(take);
        let (taken, copy, promised) = persist(|| {
            self.with_leaf(backend, key, |leaf, promised| {
                let value = value_in(leaf, backend, key)?;
                Ok(match promised.is_durable(backend) {
                    true => (
                        take.take().zip(value).map(|(take, value)| take(value)),
                        None,
                        Promised::default(),
                    ),
                    // The leaf's other writers must not wait for the sync too.
                    false => (None, value.map(Cow::into_owned), promised),
                })
            })
        })?;
        promised.make_durable(backend)?;
        Ok(taken.or_else(|| Some(take?(Cow::Owned(copy?)))))
    }

    /// The value of `key`, which may be shown once what is `promised` is durable.
    pub fn peek(
        &self,
        backend: &Backend,
        key: &[u8],
        promised: &mut Promised,
    ) -> Result<Option<Vec<u8>>> {
        self.with_leaf(backend, key, |leaf, more| {
            promised.include(more);
            Ok(value_in(leaf, backend, key)?.map(Cow::into_owned))
        })
    }

    /// Shows `take` the index and value of each key that is there, in no particular order.
    pub fn get_many(
        &self,
        backend: &Backend,
        keys: &[impl AsRef<[u8]>],
        mut take: impl FnMut(usize, Cow<'_, [u8]>),
    ) -> Result<()> {
        let mut many = Many {
            tree: self,
            backend,
            wanted: Vec::with_capacity(keys.len().min(CHUNK)),
            left_over: Vec::new(),
        };
        for (first, keys) in (0..).step_by(CHUNK).zip(keys.chunks(CHUNK)) {
            many.find_leaves((first..).zip(keys.iter().map(AsRef::as_ref)))?;
            many.read_leaves(&mut take)?;
        }
        for index in many.left_over {
            self.get(backend, keys[index].as_ref(), |value| take(index, value))?;
        }
        Ok(())
    }
}

#[inline]
fn value_in<'a>(leaf: &Node<'a>, backend: &Backend, key: &[u8]) -> Result<Option<Cow<'a, [u8]>>> {
    leaf.get(key)?
        .map(|entry| leaf.value(backend, entry))
        .transpose()
}

struct Wanted<'k> {
    /// The start of the key, by which most keys sort.
    head: u128,
    key: &'k [u8],
    index: usize,
    leaf: u32,
}

/// Gets that go through each stage together, so that their waits for memory and the disk overlap.
struct Many<'a> {
    tree: &'a Tree,
    backend: &'a Backend,
    /// In key order, which is the order in which leaves are locked.
    wanted: Vec<Wanted<'a>>,
    /// The keys that met something out of the ordinary, and are got singly.
    left_over: Vec<usize>,
}

impl<'a> Many<'a> {
    fn find_leaves(&mut self, keys: impl Iterator<Item = (usize, &'a [u8])>) -> Result<()> {
        self.wanted.clear();
        self.wanted.extend(keys.map(|(index, key)| {
            let (mut head, len) = ([0; 16], key.len().min(16));
            head[..len].copy_from_slice(&key[..len]);
            Wanted {
                head: u128::from_be_bytes(head),
                key,
                index,
                leaf: 0,
            }
        }));
        self.wanted
            .sort_unstable_by_key(|wanted| (wanted.head, wanted.key));
        let mut rest = &mut self.wanted[..];
        while let Some((first, later)) = rest.split_first_mut() {
            let mut siblings = 0;
            let pointer = self
                .tree
                .descend(self.backend, Target::At(first.key), |parent, _| {
                    siblings = later.partition_point(|wanted| parent.span.covers(wanted.key));
                    later[..siblings].iter_mut().try_for_each(|wanted| {
                        wanted.leaf = parent.child(Target::At(wanted.key).branch(parent)?)?;
                        Ok(())
                    })
                })?;
            first.leaf = pointer.to;
            rest = &mut later[siblings..];
        }
        Ok(())
    }

    fn read_leaves(&mut self, take: &mut impl FnMut(usize, Cow<'_, [u8]>)) -> Result<()> {
        let (tree, backend) = (self.tree, self.backend);
        let mut stream = backend.stream(self.wanted.iter().map(|wanted| tree.block(wanted.leaf)));
        let mut pages: Vec<Option<PageRef<'_>>> = Vec::with_capacity(GROUP);
        for group in self.wanted.chunks(GROUP) {
            group
                .iter()
                .for_each(|wanted| node::prefetch_slots(tree, backend, wanted.leaf));
            pages.extend(stream.by_ref().take(group.len()).map(Result::ok));

            let leaves: [_; GROUP] = std::array::from_fn(|at| {
                let (wanted, page) = (group.get(at)?, pages.get(at)?.as_ref()?);
                let mut promised = Promised::default();
                promised.note(page, page.lsn());
                let leaf = tree.node_for(Target::At(wanted.key), 0, wanted.leaf, page)?;
                leaf.prefetch_cell(wanted.key);
                promised.is_durable(backend).then_some(leaf)
            });
            for (wanted, leaf) in group.iter().zip(&leaves) {
                match leaf.as_ref().map(|leaf| leaf.get(wanted.key)).transpose()? {
                    Some(None) => {}
                    Some(Some(entry)) if !entry.chained => take(wanted.index, entry.value.into()),
                    _ => self.left_over.push(wanted.index),
                }
            }
            pages.clear();
        }
        Ok(())
    }
}
