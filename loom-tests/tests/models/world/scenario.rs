//! Setting a model's store up once, and running the model from there again and again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use shmem_layout::SlotId;

use super::disk::Disk;
use super::history::{History, INITIAL, SETUP};
use super::judge::Judge;
use super::supervision::Kernel;
use super::{NAMES, PLACES, Process, World, bytes_of, discard};
use crate::lab::{Moment, SimDisk, Solo};
use crate::machine::{self, Flaw, Search};
use crate::run::FIXED_SLOTS;
use crate::{Options, PAGE_SIZE, PAYLOAD_SIZE, Relation};

/// A model's setting, and how hard to search it.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub frames: usize,
    /// Which backends' slots the first processes have at the start.
    pub slots: &'static [usize],
    /// Settings, over those of [`Self::options`].
    pub settings: &'static [(&'static str, &'static str)],
    /// Runs alone, before the processes.
    pub given: fn(&Process),
    /// Runs alone, after them.
    pub finally: fn(&Process),
    pub preemptions: usize,
    pub kills_reaper: bool,
}

impl Scenario {
    pub const DEFAULT: Scenario = Scenario {
        frames: 1,
        slots: &[0, 1],
        settings: &[],
        given: |_| (),
        finally: |_| (),
        preemptions: 2,
        kills_reaper: false,
    };

    pub(super) fn options(&self) -> Options {
        // The last slot is for whoever judges.
        let backends = self.slots.last().map_or(1, |last| last + 2).to_string();
        let settings = [
            ("max_backends", &*backends),
            ("max_relations", "4"),
            ("max_locks", "1"),
            ("max_version_size", "64K"),
            ("max_open_files", "8"),
            ("wal_buffer_size", "16K"),
            ("wal_segment_size", "64K"),
            ("recovery_workers", "1"),
            ("warm_start", "off"),
            ("background_writes", "off"),
        ];
        let options = Options::new().pool_size((self.frames * PAGE_SIZE) as u64);
        let set = |options: Options, (key, value): &(&str, &str)| options.set(key, value).unwrap();
        settings.iter().chain(self.settings).fold(options, set)
    }

    /// Runs the processes side by side in every way, and judges each outcome.
    pub fn check(self, flaw: Option<Flaw>, programs: &'static [fn(&Process)]) {
        let (start, judge) = (Start::new(self), Judge::default());
        let search = Search {
            preemptions: self.preemptions,
            flaw,
        };
        search.explore(move || {
            let world = start.restore();
            world.start_supervisor();
            let processes: Vec<_> = (0..programs.len())
                .map(|number| self.seat(&world, number))
                .collect();
            machine::run(programs.iter().zip(&processes).map(|(program, process)| {
                let process = Rc::clone(process);
                move || program(&process)
            }));
            (self.finally)(&Process::new(&world, SETUP));
            judge.check(&world);
            discard((processes, world));
        });
    }

    /// Starts a process, and gives it its slot by keeping it out of those before.
    fn seat(&self, world: &Rc<World>, number: usize) -> Rc<Process> {
        let process = Process::new(world, number);
        if let Some(slot) = self.slots.get(number) {
            let blocker = process.store.run.slot_lock().unwrap();
            for before in FIXED_SLOTS..FIXED_SLOTS + slot {
                blocker.try_lock(SlotId::new(before)).unwrap();
            }
            process.backend();
        }
        Rc::new(process)
    }
}

/// The store as every execution finds it.
struct Start {
    /// It owns the segment, which every execution reuses so that addresses stay the same.
    solo: Solo,
    image: Vec<u8>,
    disk: Moment,
    relation: Relation,
    kernel: Arc<Kernel>,
    history: History,
    kills_reaper: bool,
}

impl Start {
    fn new(scenario: Scenario) -> Self {
        let disk = SimDisk::new(0);
        let solo = Solo::simulated(&disk, &scenario.options()).unwrap();
        // A bulk build leaves the pool empty.
        let mut builder = solo.store().build(NAMES[0]).unwrap();
        for (block, value) in (0..).zip(INITIAL) {
            let mut payload = [0; PAYLOAD_SIZE];
            PLACES.into_iter().for_each(|place| payload[place] = value);
            builder.write(block, &payload).unwrap();
        }
        let relation = builder.publish().unwrap();
        solo.store().checkpoint().unwrap();

        let mut start = Self {
            kernel: Kernel::new(solo.store().run.segment.geometry().slots),
            solo,
            image: Vec::new(),
            disk: disk.moment(),
            relation,
            history: History::default(),
            kills_reaper: scenario.kills_reaper,
        };
        let world = start.world();
        let setup = Process::new(&world, SETUP);
        (scenario.given)(&setup);
        // A store's last handle would flush what is meant to stay unflushed.
        std::mem::forget(setup.store.clone());
        drop(setup);
        (start.disk, start.history) = (world.disk.moment(), world.history.take());
        // SAFETY: the segment is mapped, and nothing is using it.
        start.image = unsafe { &*bytes_of(&world.segment) }.to_vec();
        start
    }

    fn restore(&self) -> Rc<World> {
        // SAFETY: the segment is mapped, and the last execution's processes are gone.
        unsafe { &mut *bytes_of(&self.solo.store().run.segment) }.copy_from_slice(&self.image);
        self.kernel.free_all();
        self.world()
    }

    fn world(&self) -> Rc<World> {
        Rc::new(World {
            segment: self.solo.store().run.segment.clone(),
            relation: self.relation.clone(),
            disk: Disk::new(&self.disk),
            kernel: Arc::clone(&self.kernel),
            history: RefCell::new(self.history.clone()),
            kills_reaper: Cell::new(self.kills_reaper),
            supervisor: Cell::new(None),
        })
    }
}

/// Declares a model, with a test that it holds and one for each broken twin. A twin names its flaw
/// and the complaint that must catch it.
macro_rules! model {
    (
        $(#[$about:meta])*
        $name:ident: $scenario:expr, $programs:expr;
        $($twin:ident: $flaw:expr => $complaint:literal;)+
    ) => {
        $(#[$about])*
        mod $name {
            use super::*;
            use crate::machine::Flaw::{self, *};

            fn check(flaw: Option<Flaw>) {
                $scenario.check(flaw, &$programs);
            }

            #[test]
            fn holds() {
                check(None);
            }

            $(
                #[test]
                #[should_panic(expected = $complaint)]
                fn $twin() {
                    check(Some($flaw));
                }
            )+
        }
    };
}
pub(crate) use model;
