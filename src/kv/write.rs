//! The one path that every write takes: lock the leaves, test the conditions, apply, flush. One
//! that is too large for that locks its maps instead.

use super::chain::Chain;
use super::change::{self, Attempt, TreeChange};
use super::durability::{Durability, Promised};
use super::limits::{MAX_BATCH_BYTES, MAX_BATCH_KEYS, MAX_BATCH_MAPS};
use super::long;
use super::stage::{Lane, STEP_PAGES};
use super::step::{Step, Verdict};
use super::tree::naming_the_dropped;
use crate::{Backend, Error, ErrorKind, Lookups, Lsn, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// The condition with this number failed, and nothing was written.
    Refused(usize),
    Applied {
        /// Whether any write met an earlier value.
        displaced: bool,
    },
}

/// Steps that take effect at one instant.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    /// In the lock order.
    pub steps: &'a [Step<'a>],
    pub durability: Durability,
    /// The names that it rests on.
    pub lookups: &'a Lookups,
}

impl<'a> Write<'a> {
    pub fn new(steps: &'a [Step<'a>], durability: Durability) -> Self {
        static NONE: Lookups = Lookups::new();
        Write {
            steps,
            durability,
            lookups: &NONE,
        }
    }

    pub fn run(self, backend: &Backend) -> Result<Effect> {
        self.steps.iter().try_for_each(Step::check_limits)?;
        let short = self
            .may_be_short()
            .then(|| change::persist(|| self.short(backend)));
        let (effect, lsn) = match short {
            Some(Err(error)) if !self.was_too_large(&error) => return Err(error),
            Some(Ok(done)) => done,
            _ => change::persist(|| self.long(backend))?,
        };
        match self.durability {
            // Bulk-loaded pages have no LSN, and the record that names their map may be unflushed.
            Durability::Immediate if lsn == Lsn::ZERO => backend.store().flush()?,
            // Even with nothing written, this covers the values that the effect rests on, and the
            // backend's deferred writes to any map.
            Durability::Immediate => backend.flush(lsn.max(backend.last_commit()))?,
            Durability::Deferred => {}
        }
        Ok(effect)
    }

    fn by_map(self) -> impl Iterator<Item = &'a [Step<'a>]> {
        self.steps.chunk_by(|a, b| a.tree.root == b.tree.root)
    }

    fn may_be_short(self) -> bool {
        let bytes: usize = self
            .steps
            .iter()
            .filter_map(Step::value)
            .map(<[u8]>::len)
            .sum();
        bytes <= MAX_BATCH_BYTES && self.by_map().count() <= MAX_BATCH_MAPS
    }

    fn was_too_large(self, error: &Error) -> bool {
        // A long change would need as many frames for a single key.
        error.kind() == ErrorKind::TooLarge
            || (error.kind() == ErrorKind::PoolExhausted && self.steps.len() > 2)
    }

    fn short(self, backend: &Backend) -> Result<(Effect, Lsn)> {
        let staged = Staged::write(backend, self.steps)?;
        // A drop waits for no leaf. A write to one map may count as having come before it, but the
        // rest of a write to several would be seen to come after.
        let rests_on_names = !self.lookups.is_empty() || self.by_map().nth(1).is_some();
        let lookups = (rests_on_names && !backend.is_long_change()).then_some(self.lookups);
        change::commit_if(backend, self.durability, lookups, |change| {
            self.attempt(change, &staged)
        })
        .map_err(|error| naming_the_dropped(self.by_map().map(|steps| steps[0].tree), error))
    }

    fn attempt(self, change: &mut TreeChange<'_>, staged: &Staged<'_>) -> Attempt<Effect> {
        let (mut leaves, mut failed) = (Vec::with_capacity(self.steps.len()), None);
        for step in self.steps {
            let mut leaf = change.lock_leaf(step.tree, step.key)?;
            leaves.push(leaf);
            loop {
                if change.len() > MAX_BATCH_KEYS {
                    return Err(Error::new(ErrorKind::TooLarge, "too many leaves to lock").into());
                }
                if step.is_write() {
                    break;
                }
                match step.test(change.backend, &change.node(step.tree, leaf)?)? {
                    Verdict::GoesOn(key) => leaf = change.lock_leaf(step.tree, &key)?,
                    Verdict::Holds => break,
                    Verdict::Fails => {
                        failed = Some(step.number.min(failed.unwrap_or(usize::MAX)));
                        break;
                    }
                }
            }
            // No condition has a lower number. A range has this one, since it stops locking when it fails.
            if failed == Some(0) {
                break;
            }
        }
        if let Some(number) = failed {
            return Ok(Effect::Refused(number));
        }
        let mut displaced = false;
        for (index, (step, &leaf)) in self.steps.iter().zip(&leaves).enumerate() {
            if step.is_write() {
                let leaf = change.leaf_now(step.tree, step.key, leaf)?;
                displaced |= step.apply(change, leaf, staged.chain(index))?;
            }
        }
        staged
            .lanes
            .iter()
            .try_for_each(|lane| lane.hand_over(change))?;
        Ok(Effect::Applied { displaced })
    }

    fn long(self, backend: &Backend) -> Result<(Effect, Lsn)> {
        // A view must refuse this as it does a short write.
        drop(backend.change()?);
        long::refuse_as_source(backend)?;
        let relations: Vec<_> = self.by_map().map(|steps| &steps[0].tree.relation).collect();
        let long = backend.long_change(&relations)?;
        let (writes, mut conditions): (Vec<_>, Vec<_>) =
            self.steps.iter().copied().partition(Step::is_write);
        conditions.sort_by_key(|step| step.number);
        let mut promised = Promised::default();
        for step in conditions {
            if !long::test(&long, &step, &mut promised)? {
                promised.make_durable(backend)?;
                return Ok((Effect::Refused(step.number), Lsn::ZERO));
            }
        }
        let displaced = long::apply(&long, &writes)?;
        let lsn = long.commit_if(self.lookups)?;
        promised.make_durable(backend)?;
        Ok((Effect::Applied { displaced }, lsn))
    }
}

/// The large values of some steps, written ahead if they are too much for one change.
#[derive(Default)]
struct Staged<'a> {
    lanes: Vec<Lane<'a>>,
    /// By the index of the step.
    chains: Vec<(usize, Chain)>,
}

impl<'a> Staged<'a> {
    fn write(backend: &'a Backend, steps: &[Step<'a>]) -> Result<Self> {
        let mut staged = Staged::default();
        if steps.iter().map(Step::chain_pages).sum::<usize>() <= STEP_PAGES {
            return Ok(staged);
        }
        for (index, step) in steps.iter().enumerate() {
            let Some(value) = step.value().filter(|_| step.chain_pages() > 0) else {
                continue;
            };
            let mut lane = match staged.lanes.pop_if(|lane| lane.tree.root == step.tree.root) {
                Some(lane) => lane,
                None => Lane::claim(step.tree, backend)?,
            };
            staged.chains.push((index, lane.write(backend, value)?));
            staged.lanes.push(lane);
        }
        Ok(staged)
    }

    fn chain(&self, step: usize) -> Option<Chain> {
        self.chains
            .iter()
            .find(|(index, _)| *index == step)
            .map(|&(_, chain)| chain)
    }
}
