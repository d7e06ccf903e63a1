//! One store on a simulated disk, the processes that share it, and the verdict on what they did.

mod disk;
mod history;
mod judge;
mod process;
mod scenario;
mod supervision;

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use shmem_layout::{FrameId, PAGE_SIZE, Segment};

use self::disk::Disk;
use self::history::History;
pub use self::process::Process;
pub use self::scenario::Scenario;
pub(crate) use self::scenario::model;
use self::supervision::{Kernel, Tenant};
use crate::machine::{self, Victim};
use crate::roles::reap::{reap_briefly, succeed_supervisor};
use crate::run::{Run, SlotHandle};
use crate::{Relation, Store};

/// The relation that every model starts with, and the one that some make.
pub const NAMES: [&str; 2] = ["r", "s"];
/// The first relation's two pages.
pub const A: u32 = 0;
pub const B: u32 = 1;

/// A page's value is in these two bytes, which are changed one by one and lie in different sectors.
const PLACES: [usize; 2] = [0, 7000];

fn value_of(page: &[u8]) -> u8 {
    let [first, second] = PLACES.map(|place| page[place]);
    assert_eq!(first, second, "a page is half changed");
    first
}

struct Supervisor {
    me: SlotHandle,
    tenant: Arc<Tenant>,
}

/// What the processes of one execution have in common.
pub struct World {
    segment: Segment,
    relation: Relation,
    pub disk: Disk,
    kernel: Arc<Kernel>,
    history: RefCell<History>,
    kills_reaper: Cell<bool>,
    supervisor: Cell<Option<Supervisor>>,
}

impl World {
    /// A new process's view of the run, with caches and descriptors of its own.
    fn attach(&self) -> (Store, Arc<Tenant>) {
        let tenant = Tenant::new(&self.kernel);
        let run = Run::new(
            self.segment.clone(),
            self.disk.mount(),
            Arc::new(Arc::clone(&tenant)),
        );
        (Store::new(run), tenant)
    }

    fn start_supervisor(&self) {
        let (store, tenant) = self.attach();
        let me = succeed_supervisor(&store.run).unwrap().unwrap();
        self.supervisor.set(Some(Supervisor { me, tenant }));
    }

    /// Has the supervisor reap the dead. If the scenario says so, it is killed and succeeded, once.
    pub fn reap(&self) {
        let mut supervisor = self.supervisor.take().expect("one process reaps at a time");
        let mut reap = || reap_briefly(&mut supervisor.me).unwrap();
        if !self.kills_reaper.get() {
            reap();
        } else if machine::until_killed(Victim::Reaper, reap).is_none() {
            self.kills_reaper.set(false);
            supervisor.tenant.die();
            discard(supervisor);
            self.start_supervisor();
            return self.reap();
        }
        self.supervisor.set(Some(supervisor));
    }
}

/// The segment's memory.
fn bytes_of(segment: &Segment) -> *mut [u8] {
    let base = std::ptr::from_ref(segment.head()).expose_provenance();
    let last_frame = segment.page(FrameId::new(segment.geometry().max_frames - 1));
    let len = last_frame.addr().get() + PAGE_SIZE - base;
    std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(base), len)
}

/// Frees the memory of processes without their leaving the store, which the dead ones cannot.
fn discard<T>(processes: T) {
    let unwind = AssertUnwindSafe(move || {
        let _dropped = processes;
        panic::resume_unwind(Box::new(()))
    });
    _ = panic::catch_unwind(unwind);
}
