//! Bells, mailboxes and request queues.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use shmem_layout_loom::sync::AtomicU32;
use shmem_layout_loom::sync::machine::{self, Weakness};
use shmem_layout_loom::{Mailbox, Message, Request, RequestQueue, Tag};

use crate::rig::{Flaw, Scenario, World, model};

const WEAK_BELL: Flaw = Flaw::Weakened("bell.rs", Weakness::AcqRel);
const NO_POOL: Scenario = Scenario {
    frames: 0,
    slots: &[],
    ..Scenario::DEFAULT
};

fn assert_timeouts_at_most(limit: u32) {
    assert!(machine::timeouts() <= limit, "a wake-up was lost");
}

fn lock_handover(flaw: Option<Flaw>) {
    fn pass<const SLOT: usize>(world: &World) {
        world
            .process(SLOT)
            .under(&world.relation_lock, || world.memory.set(0, 0, &[1; 2]));
    }
    Scenario {
        flaw,
        preemptions: 3,
        frames: 1,
        slots: &[0, 1, 2],
        ..NO_POOL
    }
    .check_with(
        |world| world,
        &[pass::<0>, pass::<1>, pass::<2>],
        |_| assert_timeouts_at_most(0),
    );
}

model! {
    lock_handover;
    fails_if_the_bell_is_not_seq_cst: WEAK_BELL => "a wake-up was lost";
}

/// A role, and the state in which the work that it owes is kept.
struct Role {
    world: World,
    mailbox: Mailbox,
    owed: AtomicU32,
    queue: RequestQueue,
    has_seen_a_death: Cell<bool>,
}

impl Role {
    fn new(world: World) -> Role {
        Role {
            world,
            mailbox: Mailbox::default(),
            owed: AtomicU32::default(),
            queue: RequestQueue::default(),
            has_seen_a_death: Cell::new(false),
        }
    }

    fn ask(&self, work: u32) {
        if self.world.has(Flaw::MessageComesBeforeItsWork) {
            self.mailbox.post(Message::Look);
            self.owed.fetch_or(work, SeqCst);
        } else {
            self.owed.fetch_or(work, SeqCst);
            self.mailbox.post(Message::Look);
        }
    }

    fn serve_until(&self, work: u32) {
        while self.owed.load(SeqCst) & work != work {
            self.mailbox.receive(Duration::MAX);
        }
    }

    fn doomed(&self, work: impl FnOnce()) {
        self.has_seen_a_death.set(self.world.fate.kills(work));
    }
}

/// A sender that dies between the bell and the futex costs the role one timeout, and no more.
fn killed_sender(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..NO_POOL
    }
    .check_with(
        Role::new,
        &[
            |role| role.doomed(|| role.ask(1)),
            |role| role.ask(2),
            |role| role.serve_until(2),
        ],
        |role| assert_timeouts_at_most(role.has_seen_a_death.get().into()),
    );
}

model! {
    killed_sender;
    fails_if_the_bell_is_not_seq_cst: WEAK_BELL => "a wake-up was lost";
}

/// A role that dies with its mail costs its successor nothing.
fn killed_receiver(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..NO_POOL
    }
    .check_with(
        Role::new,
        &[
            |role| [1, 2].into_iter().for_each(|work| role.ask(work)),
            |role| {
                role.doomed(|| role.serve_until(3));
                role.serve_until(3);
            },
        ],
        |_| assert_timeouts_at_most(0),
    );
}

model! {
    killed_receiver;
    fails_if_the_message_comes_before_its_work: Flaw::MessageComesBeforeItsWork => "a wake-up was lost";
}

/// Requests may be dropped, but come whole, in order and once, also from a slot's next tenant.
fn killed_requester(flaw: Option<Flaw>) {
    fn request(number: u16) -> Request {
        Request {
            first: Tag::NONE.with_block(number.into()),
            pages: number,
            context: number,
        }
    }
    fn pop_all(role: &Role) {
        let popped: Vec<_> = (0..3).filter_map(|_| role.queue.pop()).collect();
        let is_whole = |found: &Request| found.pages != 0 && *found == request(found.pages);
        let is_sound = popped.iter().all(is_whole) && popped.is_sorted_by(|a, b| a.pages < b.pages);
        assert!(is_sound, "requests are torn or out of order");
    }
    Scenario { flaw, ..NO_POOL }.check_with(
        Role::new,
        &[
            |role| {
                role.doomed(|| {
                    [1, 2]
                        .into_iter()
                        .for_each(|number| role.queue.push(request(number)))
                });
                role.queue.push(request(3));
            },
            pop_all,
        ],
        pop_all,
    );
}

model! {
    killed_requester;
    fails_if_the_queue_orders_nothing: Flaw::Weakened("mailbox.rs", Weakness::Relaxed) => "torn or out of order";
}
