//! Writing inside a long change. Nobody else sees or writes its maps, so the steps of one write
//! can be spread over any number of short changes.

use super::chain::Chain;
use super::change::{self, LockedPage, TreeChange};
use super::durability::{Durability, Promised};
use super::header;
use super::node::{Entry, Span};
use super::pack;
use super::stage::STEP_BYTES;
use super::step::{Step, Verdict};
use super::tree::{HEADER, ROOT, Tree};
use crate::{Backend, Error, ErrorKind, LongChange, Result};

/// A short change takes no more steps once it holds this many pages.
const CHANGE_PAGES: usize = 8;

/// For a call that opens a view or a long change of its own, and so would miss its caller's.
pub(super) fn refuse_as_source(backend: &Backend) -> Result<()> {
    if backend.is_long_change() {
        let message = "this call on a map cannot be part of a long change; use a transaction";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

/// Whether the step's condition holds.
pub(super) fn test(long: &LongChange, step: &Step<'_>, promised: &mut Promised) -> Result<bool> {
    let mut key = step.key.to_vec();
    loop {
        let verdict = step.tree.with_leaf(long, &key, |leaf, more| {
            promised.include(more);
            step.test(long, leaf)
        });
        match verdict? {
            Verdict::Holds => return Ok(true),
            Verdict::Fails => return Ok(false),
            Verdict::GoesOn(next) => key = next,
        }
    }
}

/// Applies writes, and says whether any met an earlier value. Neighbours share a change.
pub(super) fn apply(long: &LongChange, mut steps: &[Step<'_>]) -> Result<bool> {
    let mut displaced = false;
    while let Some((first, later)) = steps.split_first() {
        let large = first.value().filter(|_| first.chain_pages() > 0);
        let staged = large
            .map(|value| write_chain(long, first.tree, value))
            .transpose()?;
        (steps, _) = change::commit(long, Durability::Immediate, |change| {
            let leaf = change.lock_leaf(first.tree, first.key)?;
            let overwritten = overwrite(change, leaf, steps)?;
            if overwritten > 0 {
                displaced = true;
                return Ok(&steps[overwritten..]);
            }
            displaced |= first.apply(change, leaf, staged)?;
            let mut rest = later;
            while let Some((step, later)) = rest.split_first()
                && step.chain_pages() == 0
                && change.len() < CHANGE_PAGES
                && let Some(leaf) = change.held_leaf(step.tree, step.key)
            {
                displaced |= step.apply(change, leaf, None)?;
                rest = later;
            }
            Ok(rest)
        })?;
    }
    Ok(displaced)
}

/// Applies the first steps, for as long as they give the leaf's next entries new values of the same
/// size, and says how many did. That needs no search, and is most of what a rewrite of a map does.
fn overwrite(change: &mut TreeChange<'_>, page: LockedPage, steps: &[Step<'_>]) -> Result<usize> {
    let (tree, key) = (steps[0].tree, steps[0].key);
    let leaf = change.node(tree, page)?;
    let place = |(step, index): (&Step<'_>, usize)| {
        let value = step.value().filter(|_| step.tree.root == tree.root)?;
        leaf.place_to_overwrite(index, Entry::inline(step.key, value))
    };
    let offsets = Vec::from_iter(steps.iter().zip(leaf.search(key)?.index..).map_while(place));
    // One is no quicker, and the caller can take more steps with it.
    let Some(&first) = offsets.iter().min().filter(|_| offsets.len() > 1) else {
        return Ok(0);
    };
    let values = offsets.iter().zip(steps.iter().filter_map(Step::value));
    let end = values
        .clone()
        .map(|(offset, value)| offset + value.len())
        .max();
    let cells = change[page].bytes_mut(first..end.unwrap_or(first))?;
    for (offset, value) in values {
        cells[offset - first..][..value.len()].copy_from_slice(value);
    }
    Ok(offsets.len())
}

/// It needs no lane, since a death undoes the whole of a long change.
fn write_chain(long: &LongChange, tree: &Tree, value: &[u8]) -> Result<Chain> {
    value
        .chunks(STEP_BYTES)
        .try_fold(Chain::default(), |written, step| {
            let joined = change::commit(long, Durability::Immediate, |change| {
                let added = change.write_chain(tree, step)?;
                Ok(change.join(tree, written, added)?)
            });
            joined.map(|(chain, _)| chain)
        })
}

pub(super) fn create(long: &LongChange, name: &str) -> Result<Tree> {
    let tree = Tree::new(long.create_relation(name)?, ROOT);
    let change = long.change()?;
    change
        .new_page(tree.block(HEADER))?
        .write(0, &header::build(ROOT + 1))?;
    change
        .new_page(tree.root)?
        .write(0, &pack::build(Span::root(0), &[]))?;
    change.commit().map(|_| tree)
}

/// Empties a map and gives its space back.
pub(super) fn clear(long: &LongChange, tree: &Tree) -> Result<()> {
    let number = tree.root.number();
    change::commit(long, Durability::Immediate, |change| {
        let (root, header) = (change.lock(tree, number)?, change.lock_header(tree)?);
        change[root].write(0, &pack::build(Span::root(0), &[]))?;
        Ok(header::reset(tree, &mut change[header])?)
    })?;
    long.truncate(&tree.relation, u64::from(number) + 1)
}
