//! Threads: moving a few objects at once in bounded memory, and work beside the shipping of the log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};

use super::objects::Objects;
use crate::{Error, Result};

/// Tasks that are under way, each on a thread of its own.
pub(super) struct InFlight<'scope, 'env, T> {
    scope: &'scope Scope<'scope, 'env>,
    tasks: VecDeque<ScopedJoinHandle<'scope, Result<T>>>,
    limit: usize,
}

impl<'scope, 'env, T: Send + 'scope> InFlight<'scope, 'env, T> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, limit: usize) -> Self {
        let tasks = VecDeque::new();
        Self {
            scope,
            tasks,
            limit,
        }
    }

    /// Starts `task`. If there was no room for it, returns the result of the one that made way.
    pub fn start(&mut self, task: impl FnOnce() -> Result<T> + Send + 'scope) -> Result<Option<T>> {
        let oldest = match self.tasks.len() < self.limit {
            true => None,
            false => self.finish_oldest()?,
        };
        let thread = thread::Builder::new().name("mp-replica".into());
        let started = thread.spawn_scoped(self.scope, task);
        (self.tasks).push_back(started.map_err(|cause| Error::io("start a thread", cause))?);
        Ok(oldest)
    }

    pub fn finish_oldest(&mut self) -> Result<Option<T>> {
        self.tasks
            .pop_front()
            .map(|task| or_panic(task.join()))
            .transpose()
    }
}

fn or_panic<T>(joined: thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Has `jobs` threads `fetch` these numbers, and gives the results to `take` in order.
pub(super) fn in_order<T: Send>(
    jobs: usize,
    numbers: impl Iterator<Item = u64>,
    fetch: impl Fn(u64) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let fetch = &fetch;
    thread::scope(|scope| {
        let mut tasks = InFlight::new(scope, jobs);
        for number in numbers {
            (tasks.start(move || fetch(number))?).map_or(Ok(()), &mut take)?;
        }
        while let Some(fetched) = tasks.finish_oldest()? {
            take(fetched)?;
        }
        Ok(())
    })
}

/// Work on a thread of its own, which is cancelled if this is dropped.
pub(super) struct Background<T> {
    thread: Option<JoinHandle<Result<T>>>,
    is_abandoned: Arc<AtomicBool>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(
        objects: &Objects,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let is_abandoned = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_abandoned);
        let objects = objects.or_cancelled_if(move || flag.load(Relaxed));
        let thread = thread::Builder::new().name("mp-replica".into());
        let thread = (thread.spawn(move || work(&objects)))
            .map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Self {
            thread: Some(thread),
            is_abandoned,
        })
    }

    /// Whether it has a result that has not been taken.
    pub fn has_result(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Its result, once.
    pub fn take_result(&mut self, waits: bool) -> Option<Result<T>> {
        let thread = self
            .thread
            .take_if(|thread| waits || thread.is_finished())?;
        Some(or_panic(thread.join()))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
