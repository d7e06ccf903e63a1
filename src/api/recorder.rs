//! Recording page accesses, for replay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shmem_layout::{Recorded, RunFlag, Tag, Waiting};

use crate::files::ForkId;
use crate::run::{Run, SlotHandle};
use crate::sys::shm::no_memory;
use crate::{Error, ErrorKind, Fork, Result};

/// How long a dead recorder may take to be reaped, or a backend to finish noting an access.
const PATIENCE: Duration = Duration::from_millis(200);

/// One use of a page by a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Access {
    /// The relation's [id](crate::Relation::id).
    pub relation_id: u64,
    /// The fork.
    pub fork: Fork,
    /// The block's number.
    pub block: u32,
    /// Whether the page joined a change.
    pub write: bool,
}

/// Notes an access, if somebody is recording.
pub(super) fn note(me: &SlotHandle, tag: Tag, write: bool) {
    if let Some(fork) = me
        .files()
        .fork_of(tag)
        .filter(|_| me.head().run.is(RunFlag::Recording))
    {
        me.head().recording.push([
            fork.id.word(),
            u64::from(tag.block()) << 1 | u64::from(write),
        ]);
    }
}

/// Receives every backend's page accesses, until it is dropped.
///
/// Backends never wait for it. The latest 65,536 accesses are kept, so drain it every millisecond
/// or so under load.
#[derive(Debug)]
pub struct Recorder {
    me: SlotHandle,
    position: u64,
    lost: u64,
    /// Since when the access at `position` has been unfinished.
    stuck_since: Option<Instant>,
}

impl Recorder {
    pub(super) fn new(run: &Arc<Run>) -> Result<Self> {
        let me = SlotHandle::utility(run)?;
        let recording = &run.head().recording;
        (run.segment.provide(recording)).map_err(|cause| no_memory("start recording", cause))?;
        let locked = || recording.lock.try_lock(me.id).then_some(());
        me.wait(
            Waiting::FreeFrame,
            &recording.lock.bell,
            Some(Instant::now() + PATIENCE),
            locked,
        )
        .map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Error::new(
                ErrorKind::Busy,
                "somebody else is recording this store; try again later",
            ),
            _ => error,
        })?;
        let position = recording.head();
        run.head().run.raise(RunFlag::Recording);
        Ok(Self {
            me,
            position,
            lost: 0,
            stuck_since: None,
        })
    }

    /// Appends the accesses since the last call to `into`.
    ///
    /// # Errors
    /// Only if the run has ended.
    pub fn drain(&mut self, into: &mut Vec<Access>) -> Result<()> {
        self.me.run.check()?;
        let recording = &self.me.head().recording;
        let first = self.position.max(recording.oldest());
        self.lost += first - self.position;
        self.position = first;
        for position in first..recording.head() {
            match recording.get(position) {
                Recorded::Access([fork, access]) => {
                    let fork = ForkId::from_word(fork);
                    let (block, write) = ((access >> 1) as u32, access & 1 != 0);
                    into.push(Access {
                        relation_id: fork.relation(),
                        fork: Fork::ALL[fork.index()],
                        block,
                        write,
                    });
                }
                Recorded::Unfinished
                    if self.stuck_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
                {
                    break;
                }
                Recorded::Unfinished | Recorded::Overwritten => self.lost += 1,
            }
            (self.position, self.stuck_since) = (position + 1, None);
        }
        Ok(())
    }

    /// How many accesses were not drained in time.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.me.run.generation.is_forked() {
            self.me.head().run.stop_recording();
            self.me.head().recording.lock.unlock();
        }
    }
}
