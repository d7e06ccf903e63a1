//! What loom does not know of: processes that are killed, futexes, and timeouts.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, SeqCst};

use loom::thread::{self, Thread};

use super::AtomicU32;
use super::atomic::Shadow;

/// A wait that outlasts this many timeouts, with nobody else running, will never end.
const TIMEOUTS_MAX: u32 = 12;
/// The most atomics that the processes of one model use.
const SHADOWS: usize = 48;

/// The state of one execution. Loom runs all its threads on one thread of ours.
#[derive(Default)]
struct Machine {
    running: usize,
    /// Loom takes the making of an atomic for a write, so all are made before any process starts.
    shadows: Vec<Shadow>,
    sleepers: Vec<(*const AtomicU32, Thread)>,
    /// Moves when everybody has been still for a while. Older writes are then visible to all.
    now: u32,
    timeouts: u32,
    weakened: Option<(&'static str, Weakness)>,
}

thread_local! {
    static MACHINE: RefCell<Machine> = RefCell::default();
}

loom::thread_local! {
    /// How many more writes this process makes before it is killed.
    static WRITES_LEFT: Cell<Option<usize>> = Cell::new(None);
}

struct Killed;

/// Starts an execution afresh.
pub fn boot() {
    MACHINE.take();
}

/// The most that an ordering is still worth in a file that has been weakened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakness {
    /// `SeqCst` only acquires and releases.
    AcqRel,
    /// Nothing is ordered.
    Relaxed,
}

/// Breaks the source on purpose, by weakening every ordering that is written in `file`.
pub fn weaken(file: &'static str, weakness: Weakness) {
    MACHINE.with_borrow_mut(|machine| machine.weakened = Some((file, weakness)));
}

pub(super) fn ordering_at(
    caller: &Location<'_>,
    order: Ordering,
    below_seq_cst: Ordering,
) -> Ordering {
    let weakened = MACHINE.with_borrow(|machine| machine.weakened);
    match weakened.filter(|(file, _)| caller.file().ends_with(file)) {
        Some((_, Weakness::Relaxed)) => Ordering::Relaxed,
        Some((_, Weakness::AcqRel)) if order == SeqCst => below_seq_cst,
        _ => order,
    }
}

pub(super) fn is_running() -> bool {
    MACHINE.with_borrow(|machine| machine.running > 0)
}

pub(super) fn take_shadow() -> Shadow {
    MACHINE
        .with_borrow_mut(|machine| machine.shadows.pop())
        .expect("SHADOWS is too low for this model")
}

pub(super) fn now() -> u32 {
    MACHINE.with_borrow(|machine| machine.now)
}

/// How many sleeps have ended by their timeout.
pub fn timeouts() -> u32 {
    MACHINE.with_borrow(|machine| machine.timeouts)
}

/// Runs the processes side by side, until all have ended.
pub fn run<S: 'static>(shared: &Rc<S>, processes: &[fn(&S)]) {
    MACHINE.with_borrow_mut(|machine| {
        machine.running = processes.len();
        machine.shadows.resize_with(SHADOWS, Shadow::default);
        machine.now += 1;
    });
    let start = |&process: &fn(&S)| {
        let shared = Rc::clone(shared);
        thread::spawn(move || {
            process(&shared);
            stop_running();
        })
    };
    let others: Vec<_> = processes[1..].iter().map(start).collect();
    processes[0](shared);
    stop_running();
    for handle in others {
        handle.join().unwrap();
    }
}

/// Runs `work`, but kills it when it has made this many `writes` and is about to make another.
/// Gives nothing if it was killed. A kill before a read would leave the same behind.
///
/// The kill unwinds, which is sound for as long as no model cleans up in a `Drop`.
pub fn kill_after<T>(writes: usize, work: impl FnOnce() -> T) -> Option<T> {
    WRITES_LEFT.with(|left| left.set(Some(writes)));
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Err(failure) if !failure.is::<Killed>() => panic::resume_unwind(failure),
        outcome => {
            WRITES_LEFT.with(|left| left.set(None));
            outcome.ok()
        }
    }
}

/// Comes before anything that another process could notice.
pub fn may_die() {
    match WRITES_LEFT.with(Cell::get) {
        None => {}
        Some(0) => panic::resume_unwind(Box::new(Killed)),
        Some(writes) => WRITES_LEFT.with(|left| left.set(Some(writes - 1))),
    }
}

pub(super) fn sleep_on(word: &AtomicU32) {
    MACHINE.with_borrow_mut(|machine| machine.sleepers.push((word, thread::current())));
    stop_running();
    thread::park();
}

pub(super) fn wake(word: &AtomicU32) {
    wake_where(|slept_on| std::ptr::eq(slept_on, word));
}

fn wake_where(is_woken: impl Fn(*const AtomicU32) -> bool) {
    MACHINE.with_borrow_mut(|machine| {
        for (_, sleeper) in machine.sleepers.extract_if(.., |(word, _)| is_woken(*word)) {
            machine.running += 1;
            sleeper.unpark();
        }
    });
}

/// Timeouts fire only once nobody can run, so that a model can count each as a lost wake-up.
fn stop_running() {
    let is_stalled = MACHINE.with_borrow_mut(|machine| {
        machine.running -= 1;
        machine.running == 0 && !machine.sleepers.is_empty()
    });
    if is_stalled {
        MACHINE.with_borrow_mut(|machine| {
            machine.now += 1;
            machine.timeouts += 1;
        });
        assert!(timeouts() <= TIMEOUTS_MAX, "a process waits for ever");
        wake_where(|_| true);
    }
}
