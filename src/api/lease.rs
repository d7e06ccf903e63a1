//! Slots that a store lends out, so that its users need not keep a backend for each thread.
//!
//! Taking a slot costs system calls, so one that comes back is kept for the next borrower. A slot
//! can be given up only by its own process, which may never call us again. So while slots are
//! kept, a thread gives up those that nobody uses. A process that finds every slot taken also asks
//! for one, and the next to come back anywhere is given up for it.

use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use shmem_layout::SlotId;

use super::{Backend, Store};
use crate::files::lock;
use crate::run::{FIXED_SLOTS, Run, SlotHandle, UTILITY_SLOTS};
use crate::settings::{Key, Values};
use crate::sys::interrupt;
use crate::{Error, ErrorKind, Result};

/// An idle slot is given up after one to two of these.
const IDLE_TIME: Duration = Duration::from_millis(25);
/// How often a borrower looks for a slot that another process has given up.
const POLL: Duration = Duration::from_millis(1);
/// How often a borrower in the queue asks the host whether to go on waiting.
const QUEUE_POLL: Duration = Duration::from_millis(16);
/// How long a slot that was given up on request is left to the process that asked.
const HANDOVER: Duration = Duration::from_millis(3);
/// If no slot comes back for this long, their holders are probably waiting for slots themselves.
const PATIENCE: Duration = Duration::from_secs(30);
/// The slots of calls on a `Store` that can be borrowed when all others are taken. A backend can
/// then still open a view.
const RESERVE: Range<usize> = UTILITY_SLOTS.end - 4..UTILITY_SLOTS.end;
const _: () = assert!(UTILITY_SLOTS.start < RESERVE.start - 1);

/// What a slot is borrowed for. Whoever starts a long change often holds a slot already, and all
/// holders may do so at once. So long changes have a queue and one slot that nobody else can fill.
#[derive(Clone, Copy)]
pub(super) enum Loan {
    Ordinary,
    LongChange,
}

impl Loan {
    fn reserve(self) -> Range<usize> {
        match self {
            Loan::Ordinary => RESERVE,
            Loan::LongChange => RESERVE.start - 1..RESERVE.end,
        }
    }
}

/// A [`Backend`] on loan from a [`Store`]. Dropping it gives it back.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// let log = store.relation("log")?;
/// let backend = store.lend()?;
/// let change = backend.change()?;
/// change.next_page(&log)?.write(0, b"first")?;
/// backend.flush(change.commit()?)?;
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Lease(Option<Box<Backend>>);

impl Store {
    /// Borrows a backend for a short piece of work, from any thread. It is much cheaper than
    /// [`Store::backend`], and waits if every slot is taken.
    ///
    /// Threads that each hold a lease and ask for a second, or for a view, can wait for each other
    /// until one fails. Starting a long change is safe.
    ///
    /// While the store keeps slots for this, a thread of its own gives up those that fall idle.
    ///
    /// # Errors
    /// [`NoFreeSlot`](ErrorKind::NoFreeSlot), if no slot comes free for 30 seconds.
    #[inline]
    pub fn lend(&self) -> Result<Lease> {
        self.lend_for(Loan::Ordinary)
    }

    #[inline]
    pub(super) fn lend_for(&self, loan: Loan) -> Result<Lease> {
        // First, since in a forked child the lender's lock may be held for ever.
        self.run.check()?;
        let lender = &self.session.lender;
        let idle = lock(&lender.shelf).take_unless_awaited();
        let mut backend = match idle {
            Some(backend) => backend,
            None => lender.await_slot(self, loan)?,
        };
        backend.store = Some(self.clone());
        Ok(Lease(Some(backend)))
    }

    /// A backend's slot. If some are only on loan, it waits for one of those.
    pub(super) fn take_slot(&self) -> Result<SlotHandle> {
        let run = &self.run;
        let started = Instant::now();
        let is_kept = |index| {
            let id = SlotId::new(index);
            !run.segment.is_vacant(id) && run.segment.slot(id).is_kept()
        };
        loop {
            match SlotHandle::backend(run) {
                Err(error)
                    if error.kind() == ErrorKind::NoFreeSlot
                        && !(FIXED_SLOTS..run.segment.geometry().slots).all(is_kept)
                        && started.elapsed()
                            < run.head().duration(Key::PoolWait).max(IDLE_TIME * 8) =>
                {
                    run.head().run.ask_for_slot(u32::MAX);
                }
                taken => return taken.inspect(|me| me.slot().mark_kept()),
            }
        }
    }
}

impl Lease {
    pub(crate) fn backend_mut(&mut self) -> &mut Backend {
        self.0.as_mut().expect("only its drop empties a lease")
    }
}

impl Deref for Lease {
    type Target = Backend;

    #[inline]
    fn deref(&self) -> &Backend {
        self.0.as_ref().expect("only its drop empties a lease")
    }
}

impl AsRef<Backend> for Lease {
    #[inline]
    fn as_ref(&self) -> &Backend {
        self
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        let is_reusable = |backend: &Backend| {
            !backend.is_forked()
                && !thread::panicking()
                && backend.pool.me.id.index() >= FIXED_SLOTS
                && backend.holds_nothing()
        };
        if let Some(mut backend) = self.0.take().filter(|backend| is_reusable(backend))
            // An idle backend must not keep its own store alive.
            && let Some(store) = backend.store.take()
        {
            backend.release_locks();
            store.session.note_commit(backend.last_commit().0);
            store.session.lender.take_back(backend);
        }
    }
}

/// The slots that all the clones of one `Store` lend out.
#[derive(Debug)]
pub(super) struct Lender {
    /// Tells our requests for a slot from those of others.
    id: u32,
    shelf: Mutex<Shelf>,
    returned: Condvar,
}

#[derive(Debug, Default)]
struct Shelf {
    /// The one that came back last is last.
    #[expect(
        clippy::vec_box,
        reason = "a lease takes the box, and a backend is large"
    )]
    idle: Vec<Box<Backend>>,
    /// How many of the first have not been lent since the last sweep.
    unused: usize,
    has_sweeper: bool,
    /// The borrowers who wait, for each kind of [`Loan`]. The first of each looks for a slot.
    queues: [VecDeque<Thread>; 2],
    /// When a slot was last given up on request.
    handed_over: Option<Instant>,
}

impl Shelf {
    #[inline]
    fn take(&mut self) -> Option<Box<Backend>> {
        let backend = self.idle.pop();
        self.unused = self.unused.min(self.idle.len());
        backend
    }

    #[inline]
    fn take_unless_awaited(&mut self) -> Option<Box<Backend>> {
        (!self.is_awaited()).then(|| self.take())?
    }

    #[inline]
    fn is_awaited(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    fn queue(&mut self, loan: Loan) -> &mut VecDeque<Thread> {
        &mut self.queues[loan as usize]
    }
}

impl Lender {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            id: fastrand::u32(1..u32::MAX),
            shelf: Mutex::default(),
            returned: Condvar::new(),
        })
    }

    /// Gives up every idle slot.
    pub fn close(&self) {
        let mut shelf = lock(&self.shelf);
        shelf.idle.clear();
        shelf.unused = 0;
    }

    #[cold]
    fn await_slot(&self, store: &Store, loan: Loan) -> Result<Box<Backend>> {
        let me = thread::current();
        let is_me = |waiter: &Thread| waiter.id() == me.id();
        lock(&self.shelf).queue(loan).push_back(me.clone());
        let await_turn = || {
            while !lock(&self.shelf).queue(loan).front().is_some_and(is_me) {
                thread::park_timeout(QUEUE_POLL);
                interrupt::check()?;
            }
            Ok(())
        };
        let found = await_turn().and_then(|()| self.find_slot(store, loan));
        let mut shelf = lock(&self.shelf);
        let queue = shelf.queue(loan);
        // The host's signal handler may have queued this thread a second time.
        queue.remove(queue.iter().rposition(is_me).expect("we are in the queue"));
        queue.front().inspect(|next| next.unpark());
        found
    }

    fn find_slot(&self, store: &Store, loan: Loan) -> Result<Box<Backend>> {
        let (run, started) = (&store.run, Instant::now());
        loop {
            run.check()?;
            let mut shelf = lock(&self.shelf);
            if let Some(backend) = shelf.take() {
                return Ok(backend);
            }
            if shelf.handed_over.is_none_or(|at| at.elapsed() >= HANDOVER) {
                drop(shelf);
                if let Some(me) = take_vacant_slot(run, loan)? {
                    return Backend::in_slot(store, me).map(Box::new);
                }
                shelf = lock(&self.shelf);
            }
            if started.elapsed() >= PATIENCE {
                return Err(none_came_free(run));
            }
            run.head().run.ask_for_slot(self.id);
            if self.is_empty_after_a_pause(shelf) {
                run.look_for_dead();
                interrupt::check()?;
            }
        }
    }

    fn is_empty_after_a_pause(&self, shelf: MutexGuard<'_, Shelf>) -> bool {
        let is_empty = |shelf: &mut Shelf| shelf.idle.is_empty();
        let waited = self.returned.wait_timeout_while(shelf, POLL, is_empty);
        waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    #[inline]
    fn take_back(self: &Arc<Self>, backend: Box<Backend>) {
        let mut shelf = lock(&self.shelf);
        if backend.pool.me.head().run.take_request_for_slot(self.id) {
            shelf.handed_over = Some(Instant::now());
            return;
        }
        if !shelf.has_sweeper {
            shelf.has_sweeper = self.start_sweeper();
        }
        if shelf.has_sweeper {
            shelf.idle.push(backend);
        }
        if shelf.is_awaited() {
            self.returned.notify_one();
        }
    }

    /// Says whether it could. The thread takes none of the host's signals.
    #[cold]
    fn start_sweeper(self: &Arc<Self>) -> bool {
        let Ok(mask) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK) else {
            return false;
        };
        let lender = Arc::clone(self);
        let thread = thread::Builder::new().name("millpond-slots".into());
        let started = thread.spawn(move || lender.sweep()).is_ok();
        // It was valid a moment ago.
        let _ = mask.thread_set_mask();
        started
    }

    /// Gives up the slots that nobody has borrowed lately, until none is idle.
    fn sweep(&self) {
        loop {
            thread::sleep(IDLE_TIME);
            let shelf = &mut *lock(&self.shelf);
            shelf.idle.drain(..shelf.unused);
            shelf.unused = shelf.idle.len();
            if shelf.idle.is_empty() {
                shelf.has_sweeper = false;
                return;
            }
        }
    }
}

fn take_vacant_slot(run: &Arc<Run>, loan: Loan) -> Result<Option<SlotHandle>> {
    let is_vacant = |&id: &SlotId| run.segment.is_vacant(id);
    let slots = (FIXED_SLOTS..run.segment.geometry().slots).chain(loan.reserve());
    for id in slots.map(SlotId::new).filter(is_vacant) {
        if let Some(me) = SlotHandle::in_slot(run, id)? {
            return Ok(Some(me));
        }
    }
    Ok(None)
}

fn none_came_free(run: &Run) -> Error {
    let message = format!(
        "all {} backend slots have been in use for {} s; drop some backends, views or transactions, or raise max_backends",
        run.head().get(Key::MaxBackends),
        PATIENCE.as_secs(),
    );
    Error::new(ErrorKind::NoFreeSlot, message)
}
