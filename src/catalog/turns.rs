//! Taking turns at a relation. Its lock has no queue, so long changes that followed each other
//! closely would keep out for ever those who wait. So whoever waits claims a turn in its slot, and a
//! long change lets those go first. A claim decides only who is served when.

use std::time::{Duration, Instant};

use shmem_layout::{RelationKey, Slot};

use super::Operation;

/// How long a claim stands in the way. Its slot may be stopped or dead, or keep its change open.
pub(super) const TURN: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_micros(50);

impl Operation<'_> {
    /// Before we lock a relation, lets an operation that has been waiting for it have it.
    pub fn give_way_to_operations(self, key: RelationKey) {
        let is_free = || self.entry(key).lock.owner().is_none();
        self.give_way(key, |slot| slot.intent().is_some() && is_free());
    }

    /// Before we freeze a relation, lets the short changes that have waited for it end.
    pub fn give_way_to_changes(self, key: RelationKey) {
        self.give_way(key, |slot| slot.intent().is_none());
    }

    fn give_way(self, key: RelationKey, can_go: impl Fn(&Slot) -> bool) {
        let claimants = || {
            let slots = self.me().segment.used_slots().map(|(_, slot)| slot);
            slots.filter(|slot| slot.claims_turn_at(key) && can_go(slot))
        };
        let started = Instant::now();
        while claimants().next().is_some() {
            if started.elapsed() >= TURN {
                return claimants().for_each(Slot::end_claim);
            }
            std::thread::sleep(POLL);
        }
    }
}
