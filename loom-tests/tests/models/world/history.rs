//! What the processes asked and were told, and whether a store that does one thing at a time could
//! have told them that.

use std::cell::Cell;
use std::fmt;

use crate::ErrorKind;

/// The value in each page of each relation that exists.
pub type State = [Option<Vec<u8>>; 2];

/// The first relation's pages at the start.
pub const INITIAL: [u8; 2] = [100, 101];
/// The process that prepares a model.
pub const SETUP: usize = usize::MAX;
/// A time by which every call is durable.
pub const FOR_GOOD: usize = usize::MAX;

thread_local!(static TIME: Cell<usize> = const { Cell::new(0) });

/// A number that is higher at each call.
pub fn tick() -> usize {
    TIME.replace(TIME.get() + 1)
}

/// A call on the store. All but `Create` and `Copy` are about the first relation alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read(u32),
    /// Reads every page through a view.
    Look,
    Commit(&'static [u32], u8),
    LongCommit(&'static [u32], u8),
    /// A commit on condition that there is no second relation.
    CommitIfAlone(&'static [u32], u8),
    /// A commit to these pages and to a new one.
    Append(&'static [u32], u32, u8),
    Truncate(usize),
    Extend(usize),
    Create,
    Copy,
    Drop,
    /// A flush or a checkpoint.
    Sync,
}

/// What was read, or zero from any other action.
pub type Answer = Result<u64, ErrorKind>;

/// The values of a few pages, as one answer.
pub fn joined(values: &[u8]) -> u64 {
    (values.iter()).fold(1, |joined, &value| joined << 8 | u64::from(value))
}

impl Action {
    /// Whether it is durable, with all that came before it, once it has succeeded.
    fn is_durable(self) -> bool {
        use Action::{Copy, Drop, Extend, LongCommit, Sync, Truncate};
        matches!(
            self,
            Truncate(_) | Extend(_) | LongCommit(..) | Copy | Drop | Sync
        )
    }

    /// The specification.
    fn apply(self, [first, second]: &mut State) -> Answer {
        let is_past = |block: u32, pages: &[u8]| block as usize >= pages.len();
        match (self, &mut *first) {
            (Action::Sync, _) => {}
            (Action::Create | Action::Copy, _) if second.is_some() => {
                return Err(ErrorKind::AlreadyExists);
            }
            (Action::CommitIfAlone(..), _) if second.is_some() => return Err(ErrorKind::Conflict),
            (Action::Create, _) => *second = Some(Vec::new()),
            (_, None) => return Err(ErrorKind::StaleHandle),
            (Action::Read(block), Some(pages)) => {
                let value = pages.get(block as usize).ok_or(ErrorKind::PastEnd)?;
                return Ok((*value).into());
            }
            (Action::Look, Some(pages)) => return Ok(joined(pages)),
            (
                Action::Commit(blocks, value)
                | Action::LongCommit(blocks, value)
                | Action::CommitIfAlone(blocks, value),
                Some(pages),
            ) => {
                if blocks.iter().any(|&block| is_past(block, pages)) {
                    return Err(ErrorKind::PastEnd);
                }
                blocks
                    .iter()
                    .for_each(|&block| pages[block as usize] = value);
            }
            (Action::Append(blocks, block, value), Some(pages)) => {
                if !is_past(block, pages) && pages[block as usize] != 0 {
                    return Err(ErrorKind::BlockInUse);
                }
                pages.resize(pages.len().max(block as usize + 1), 0);
                for &block in blocks.iter().chain([&block]) {
                    pages[block as usize] = value;
                }
            }
            (Action::Truncate(size), Some(pages)) => pages.truncate(size),
            (Action::Extend(size), Some(pages)) => pages.resize(pages.len().max(size), 0),
            (Action::Copy, Some(pages)) => *second = Some(pages.clone()),
            (Action::Drop, Some(_)) => *first = None,
        }
        Ok(0)
    }
}

#[derive(Clone, Debug)]
struct Call {
    process: usize,
    action: Action,
    began: usize,
    /// When it returned, and with what. A call that was killed may or may not have taken effect.
    ended: Option<(usize, Answer)>,
}

impl Call {
    fn must_precede(&self, other: &Call) -> bool {
        // A flush owes only what its caller can know of.
        let is_known =
            other.action != Action::Sync || [other.process, SETUP].contains(&self.process);
        is_known && self.ended.is_some_and(|(time, _)| time < other.began)
    }

    /// The states that it can leave, if it comes next.
    fn outcomes(&self, before: &State) -> Vec<State> {
        let mut after = before.clone();
        let expected = self.action.apply(&mut after);
        match self.ended.map(|(_, answer)| answer) {
            None | Some(Err(ErrorKind::Poisoned | ErrorKind::Stopped)) => {
                vec![before.clone(), after]
            }
            // A long change turns commits away.
            Some(Err(ErrorKind::Busy)) => vec![before.clone()],
            Some(answer) if answer == expected => vec![after],
            Some(_) => Vec::new(),
        }
    }
}

/// Every call of one execution.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<Call>);

/// Every start of every order of the calls that gives their answers: a bit for each call in it,
/// and the state that they leave.
pub struct Explanations<'h> {
    calls: &'h [Call],
    prefixes: Vec<(u32, State)>,
}

impl History {
    /// Returns the call's number, for [`Self::end`].
    pub fn begin(&mut self, process: usize, action: Action) -> usize {
        self.0.push(Call {
            process,
            action,
            began: tick(),
            ended: None,
        });
        self.0.len() - 1
    }

    pub fn end(&mut self, call: usize, answer: Answer) {
        self.0[call].ended = Some((tick(), answer));
    }

    /// The orders that leave the store as `end`, or in any state if that is not known.
    pub fn explain(&self, end: Option<&State>) -> Explanations<'_> {
        let mut explanations = Explanations {
            calls: &self.0,
            prefixes: Vec::new(),
        };
        explanations.extend(0, [Some(INITIAL.to_vec()), None], end);
        explanations
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|call| write!(f, "\n  {call:?}"))
    }
}

impl Explanations<'_> {
    fn calls_outside(&self, done: u32) -> impl Iterator<Item = (usize, &Call)> {
        let calls = self.calls.iter().enumerate();
        calls.filter(move |(number, _)| done >> number & 1 == 0)
    }

    /// Tries each call that can come next, and says whether any leads to the end.
    fn extend(&mut self, done: u32, state: State, end: Option<&State>) -> bool {
        let left = || self.calls_outside(done);
        let mut is_viable = left().next().is_none() && end.is_none_or(|end| *end == state);
        let mut steps = Vec::new();
        for (number, call) in left() {
            if !left().any(|(_, other)| other.must_precede(call)) {
                steps.extend(
                    call.outcomes(&state)
                        .into_iter()
                        .map(|after| (number, after)),
                );
            }
        }
        for (number, after) in steps {
            is_viable |= self.extend(done | 1 << number, after, end);
        }
        if is_viable {
            self.prefixes.push((done, state));
        }
        is_viable
    }

    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    /// Whether a power cut at `time` may leave `state`.
    pub fn allow(&self, time: usize, state: &State) -> bool {
        let is_promised = |call: &Call| match call.ended {
            _ if time == FOR_GOOD => true,
            Some((ended, Ok(_))) => call.action.is_durable() && ended < time,
            _ => false,
        };
        self.prefixes.iter().any(|(done, left)| {
            left == state && !self.calls_outside(*done).any(|(_, call)| is_promised(call))
        })
    }
}
