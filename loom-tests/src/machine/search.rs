//! Running an execution under every schedule, and with a kill at every write.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::flaw::FLAW;
use super::memory::{CONTENDED, Contended};
use super::{CURRENT, Flaw, MACHINE, kill, spawn, trace};

/// How hard to search, and in what code.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// The most times that a process is switched out when it could have gone on.
    /// `LOOM_MAX_PREEMPTIONS` overrides it.
    pub preemptions: usize,
    /// The mistake to make, if any.
    pub flaw: Option<Flaw>,
}

/// A search under way.
struct Progress {
    execution: Box<dyn Fn()>,
    executions: RefCell<u64>,
}

thread_local! {
    /// Loom passes its model only what is `Send`, so it finds this here.
    static PROGRESS: RefCell<Option<Rc<Progress>>> = const { RefCell::new(None) };
}

impl Search {
    /// Calls `execution` again and again, until it panics or nothing is left to try. Each call must
    /// [`run`](super::run) its processes once, from the same state at the same addresses.
    pub fn explore(self, execution: impl Fn() + 'static) {
        let progress = Rc::new(Progress {
            execution: Box::new(execution),
            executions: RefCell::default(),
        });
        PROGRESS.set(Some(Rc::clone(&progress)));
        FLAW.set(self.flaw);

        let mut loom = loom::model::Builder::new();
        let deepest = loom.preemption_bound.unwrap_or(self.preemptions);
        loom.max_branches = 20_000;
        // A search that either of these cuts short would pass.
        (loom.max_duration, loom.max_permutations) = (None, None);

        // A shallow search is cheap, and finds most of the contended words and of the failures.
        let mut kills = 0;
        for preemptions in deepest.min(1)..=deepest {
            loom.preemption_bound = Some(preemptions);
            kill::rewind();
            kills = 0;
            progress.try_every_schedule(&loom);
            while kill::advance() {
                kills += 1;
                progress.try_every_schedule(&loom);
            }
        }
        PROGRESS.take();
        println!(
            "{} executions, {kills} placings of the kills, {} contended words",
            progress.executions.borrow(),
            CONTENDED.take().len()
        );
    }
}

impl Progress {
    fn try_every_schedule(&self, loom: &loom::model::Builder) {
        let check = || loom.check(|| drop(spawn(execute)));
        while let Err(failure) = panic::catch_unwind(AssertUnwindSafe(check)) {
            CURRENT.set(None);
            match failure.downcast::<Contended>() {
                Ok(word) => CONTENDED.with_borrow_mut(|contended| contended.insert(word.0)),
                Err(failure) => {
                    trace::print();
                    panic::resume_unwind(failure)
                }
            };
        }
    }
}

fn execute() {
    let progress = PROGRESS.with_borrow(Option::clone).expect("a search is on");
    *progress.executions.borrow_mut() += 1;
    MACHINE.take();
    kill::reset();
    trace::clear();
    (progress.execution)();
}
