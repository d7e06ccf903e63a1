//! A hash table under one lock, for old versions of pages and for users' locks.
//!
//! An item dies by a store into itself, which needs no lock and so suits a reaper. The table finds
//! that out when it next needs room. Items lie side by side from the start, so that memory is only
//! needed for as many as are in use.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, Shared, in_program_order};
use crate::{LockGuard, OwnerLock, Segment};

/// A table this small is not searched for dead items unless it is full.
const SWEEP_FROM: u32 = 64;

/// The part of a table that has a fixed size.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct ChainsHead {
    lock: OwnerLock,
    /// Nonzero while links change. Whoever finds it so makes them all afresh.
    relinking: AtomicU32,
    /// How many items have memory.
    room: AtomicU32,
    /// Items from here on are dead, and in no chain.
    used: AtomicU32,
    /// One more than the first index in the list of free items.
    free: AtomicU32,
    /// How many items were alive at the last sweep.
    survivors: AtomicU32,
}

/// An item, and its place in a chain.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct Link<T> {
    next: AtomicU32,
    hash: AtomicU32,
    item: T,
}

/// A view of a table.
#[derive(Debug)]
pub struct Chains<'a, T> {
    pub(crate) head: &'a ChainsHead,
    /// A power of two of them.
    pub(crate) buckets: &'a [AtomicU32],
    pub(crate) links: &'a [Link<T>],
}

impl<T> Clone for Chains<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Chains<'_, T> {}

impl<'a, T> Chains<'a, T> {
    /// The buckets of a table of that many items. It is seldom nearly full.
    pub(crate) fn buckets_for(capacity: usize) -> usize {
        (capacity / 8).next_power_of_two()
    }

    /// The lock under which chains are followed and items are placed.
    pub fn lock(self) -> &'a OwnerLock {
        &self.head.lock
    }

    /// The most items at once.
    pub fn capacity(self) -> usize {
        self.links.len()
    }

    /// How many items have memory.
    pub fn room(self) -> usize {
        self.head.room.load(Acquire) as usize
    }

    /// An index that no live item reaches.
    pub fn used(self) -> usize {
        self.head.used.load(Acquire) as usize
    }

    /// One item, which is or was in use.
    pub fn item(self, index: usize) -> &'a T {
        &self.links[index].item
    }

    /// Every item that may be alive, in the order of their indices.
    pub fn items(self) -> impl Iterator<Item = &'a T> {
        self.links[..self.used()].iter().map(|link| &link.item)
    }

    /// The table, to the holder of its lock.
    pub fn locked(self, lock: LockGuard<'a>) -> LockedChains<'a, T> {
        lock.assert_is(&self.head.lock);
        let locked = LockedChains {
            table: self,
            _lock: lock,
        };
        if self.head.relinking.load(Relaxed) != 0 {
            locked.sweep(|_| false);
        }
        locked
    }
}

/// A table whose lock is held.
#[derive(Debug)]
pub struct LockedChains<'a, T> {
    table: Chains<'a, T>,
    _lock: LockGuard<'a>,
}

impl<'a, T> LockedChains<'a, T> {
    fn bucket(&self, hash: u32) -> &'a AtomicU32 {
        &self.table.buckets[hash as usize & (self.table.buckets.len() - 1)]
    }

    /// The items that were placed with `hash`, dead ones too, with their indices.
    pub fn chain(&self, hash: u32) -> impl Iterator<Item = (usize, &'a T)> + use<'a, T> {
        let links = self.table.links;
        let follow = |link: &AtomicU32| (link.load(Relaxed) as usize).checked_sub(1);
        // The buckets get their memory with the first item.
        let first = (self.table.used() > 0).then(|| follow(self.bucket(hash)));
        std::iter::successors(first.flatten(), move |&index| follow(&links[index].next))
            .filter(move |&index| links[index].hash.load(Relaxed) == hash)
            .map(move |index| (index, &links[index].item))
    }

    /// Finds a dead item for the caller to fill in, and puts it in the chain of `hash`. Gives nothing
    /// if all that have memory are alive.
    pub fn place(&self, hash: u32, is_dead: impl Fn(&T) -> bool) -> Option<usize> {
        if let Some((index, _)) = self.chain(hash).find(|(_, item)| is_dead(item)) {
            return Some(index);
        }
        let head = self.table.head;
        // Sweeping at every eighth more keeps both the waste and the cost for each item small.
        let (used, survivors) = (head.used.load(Relaxed), head.survivors.load(Relaxed));
        let is_due = used >= SWEEP_FROM.max(survivors + survivors / 8);
        if head.free.load(Relaxed) == 0 && (is_due || used as usize == self.table.room()) {
            self.sweep(is_dead);
        }
        self.relinking(|| {
            let index = match (head.free.load(Relaxed) as usize).checked_sub(1) {
                Some(index) => {
                    let next = self.table.links[index].next.load(Relaxed);
                    head.free.store(next, Relaxed);
                    index
                }
                None => {
                    let index = Some(self.table.used()).filter(|&used| used < self.table.room())?;
                    head.used.store(index as u32 + 1, Release);
                    index
                }
            };
            self.table.links[index].hash.store(hash, Relaxed);
            crash_point!("chains.placing");
            self.push(self.bucket(hash), index);
            Some(index)
        })
    }

    /// Gives memory to the buckets and to `more` items, within the capacity. Says whether there was
    /// any such item.
    pub fn grow(&self, segment: &Segment, more: usize) -> io::Result<bool> {
        let (table, room) = (self.table, self.table.room());
        let added = &table.links[room..table.capacity().min(room + more)];
        if !added.is_empty() {
            if room == 0 {
                segment.provide(table.buckets)?;
            }
            segment.provide(added)?;
            table.head.room.store((room + added.len()) as u32, Release);
        }
        Ok(!added.is_empty())
    }

    /// Makes every chain afresh, with the dead items in the free list.
    pub fn sweep(&self, is_dead: impl Fn(&T) -> bool) {
        let (head, links) = (self.table.head, &self.table.links[..self.table.used()]);
        self.relinking(|| {
            head.free.store(0, Relaxed);
            for link in links {
                self.bucket(link.hash.load(Relaxed)).store(0, Relaxed);
            }
            let last_alive = links.iter().rposition(|link| !is_dead(&link.item));
            let (used, mut survivors) = (last_alive.map_or(0, |last| last + 1), 0);
            for (index, link) in links[..used].iter().enumerate().rev() {
                if is_dead(&link.item) {
                    self.push(&head.free, index);
                } else {
                    self.push(self.bucket(link.hash.load(Relaxed)), index);
                    survivors += 1;
                }
            }
            head.used.store(used as u32, Release);
            head.survivors.store(survivors, Relaxed);
        });
    }

    fn push(&self, list: &AtomicU32, index: usize) {
        let next = &self.table.links[index].next;
        next.store(list.load(Relaxed), Relaxed);
        in_program_order();
        list.store(index as u32 + 1, Relaxed);
    }

    fn relinking<R>(&self, relink: impl FnOnce() -> R) -> R {
        self.table.head.relinking.store(1, Relaxed);
        in_program_order();
        let outcome = relink();
        self.table.head.relinking.store(0, Release);
        outcome
    }
}
