//! A slot passing from a dead tenant, through its reaper, to the next.

use std::sync::atomic::Ordering::SeqCst;

use shmem_layout_loom::sync::AtomicU32;

use crate::rig::{A, Flaw, Scenario, World, model};

/// A world whose slot 0 is vacant, and the byte of the lock file that goes with that slot.
struct House {
    world: World,
    byte: AtomicU32,
}

impl House {
    fn new(world: World) -> House {
        world.process(0).read(A);
        world.process(0).slot.vacate();
        House {
            world,
            byte: AtomicU32::default(),
        }
    }

    /// Runs `work` if the byte is free. The kernel frees it afterwards, whatever `work` dies of.
    fn with_byte(&self, work: impl FnOnce()) {
        if self.byte.compare_exchange(0, 1, SeqCst, SeqCst).is_ok() {
            work();
            self.byte.store(0, SeqCst);
        }
    }

    fn visit(&self, value: u8) {
        let tenant = self.world.process(0);
        if tenant.slot.try_take() || self.world.has(Flaw::JoinerTakesAnUncleanSlot) {
            tenant.edit_and_roll_back(&[A], value);
            tenant.slot.vacate();
        }
    }

    fn reap(&self) {
        let reap = || {
            _ = self
                .world
                .fate
                .kills_reaper(|| self.world.process(0).reap())
        };
        if self.world.has(Flaw::ReaperSkipsTheByte) && self.byte.load(SeqCst) == 0 {
            reap();
        } else {
            self.with_byte(reap);
        }
    }
}

fn slot_reuse(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        slots: &[0],
        kills_reaper: true,
        ..Scenario::DEFAULT
    }
    .check_with(
        House::new,
        &[
            |house| {
                house.with_byte(|| _ = house.world.fate.kills(|| house.visit(1)));
                house.with_byte(|| house.visit(2));
            },
            House::reap,
        ],
        |house| {
            house.world.process(0).reap();
            house.world.audit();
        },
    );
}

model! {
    slot_reuse;
    fails_if_a_free_byte_is_taken_for_a_clean_slot: Flaw::JoinerTakesAnUncleanSlot => "waits for ever";
    fails_if_the_reaper_only_looks_at_the_byte: Flaw::ReaperSkipsTheByte => "half changed";
}
