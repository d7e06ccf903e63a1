//! Locks on users' keys. Each request is an item of its own that names its slot (rule 4), and is
//! granted when no other stands in its way.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::name::NameCell;
use crate::sync::{AtomicU32, AtomicU64, Row, Shared};
use crate::{Bell, ChainsHead, Segment, SlotId};

const BELLS: usize = 64;

/// How much of a key a request has, or wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Grip {
    None,
    Shared,
    Exclusive,
}

impl Grip {
    fn conflicts_with(self, other: Grip) -> bool {
        self.min(other) != Grip::None && self.max(other) == Grip::Exclusive
    }
}

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Whose it is.
    pub slot: SlotId,
    /// What it has been granted.
    pub held: Grip,
    /// It waits for as long as this is more than it holds.
    pub wanted: Grip,
}

/// What all locks have in common.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct UserLocks {
    pub(crate) requests: ChainsHead,
    tickets: AtomicU64,
    bells: Row<Bell, BELLS>,
}

impl UserLocks {
    /// Rung when a request for the same key gives something up.
    pub fn bell(&self, request: &LockRequest) -> &Bell {
        &self.bells[request.hash() as usize % BELLS]
    }
}

/// One slot's request for one key.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct LockRequest {
    /// `wanted (2) | held (2) | slot (12)`, or zero if the item is dead.
    standing: AtomicU32,
    hash: AtomicU32,
    /// Its place in the queue.
    ticket: AtomicU64,
    key: NameCell,
}

impl LockRequest {
    /// Fills in a dead item, at the end of the queue. The caller holds the table's lock, and then
    /// gives it a standing.
    pub fn begin(&self, locks: &UserLocks, key: &[u8], hash: u32) {
        self.key.store(key);
        self.hash.store(hash, Relaxed);
        self.ticket
            .store(locks.tickets.fetch_add(1, Relaxed), Relaxed);
    }

    /// The hash of its key.
    pub fn hash(&self) -> u32 {
        self.hash.load(Relaxed)
    }

    /// Its key.
    pub fn key(&self) -> Vec<u8> {
        self.key.bytes().collect()
    }

    /// Where it stands, unless it is dead.
    pub fn standing(&self) -> Option<Standing> {
        let word = self.standing.load(SeqCst);
        let grip =
            |shift: u32| [Grip::None, Grip::Shared, Grip::Exclusive][(word >> shift) as usize % 4];
        Some(Standing {
            slot: SlotId::from_code(word % (1 << SlotId::BITS))?,
            held: grip(SlotId::BITS),
            wanted: grip(SlotId::BITS + 2),
        })
    }

    /// Sets [`Self::standing`]. To hold or want more, the caller holds the table's lock.
    pub fn set_standing(&self, standing: Option<Standing>) {
        let word = standing.map_or(0, |Standing { slot, held, wanted }| {
            slot.code() | ((wanted as u32) << 2 | held as u32) << SlotId::BITS
        });
        self.standing.swap(word, SeqCst);
    }

    /// The slots among `others` that this request waits for: those that hold what it cannot share,
    /// and those before it in the queue that want as much.
    pub fn blockers<'a>(&self, others: impl Iterator<Item = &'a LockRequest>) -> Vec<SlotId> {
        let Some(mine) = self.standing() else {
            return Vec::new();
        };
        let has_my_key = |other: &&LockRequest| {
            other.hash() == self.hash() && other.key.bytes().eq(self.key.bytes())
        };
        let rivals: Vec<_> = others
            .filter(|other| !std::ptr::eq(*other, self))
            .filter(has_my_key)
            .filter_map(|other| Some((other.standing()?, other.ticket.load(Relaxed))))
            .collect();
        // The queue may be waiting for a slot that has the key, so that one does not join it.
        let is_holder = |it: Standing| it.slot == mine.slot && it.held != Grip::None;
        let queues = !is_holder(mine) && !rivals.iter().any(|&(theirs, _)| is_holder(theirs));
        let blocks = |&(theirs, ticket): &(Standing, u64)| {
            let is_ahead = queues && ticket < self.ticket.load(Relaxed);
            (mine.wanted).conflicts_with(if is_ahead { theirs.wanted } else { theirs.held })
        };
        let blocking = rivals.iter().filter(|rival| blocks(rival));
        blocking.map(|(theirs, _)| theirs.slot).collect()
    }
}

impl Segment {
    /// Ends every request of `slot`. The caller is that slot or its reaper.
    pub fn release_user_locks(&self, slot: SlotId) {
        let requests = self.lock_requests();
        for request in requests.items() {
            if request.standing().is_some_and(|it| it.slot == slot) {
                request.set_standing(None);
                self.head().locks.bell(request).ring();
            }
        }
        requests.lock().unlock_if_held_by(slot);
    }
}
