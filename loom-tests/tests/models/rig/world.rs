//! The shared structures, a disk, and what must be true of them when everybody has finished.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use loom::cell::UnsafeCell;
use shmem_layout_loom::sync::{AtomicU32, AtomicU64};
use shmem_layout_loom::{
    Bell, ForkState, Frame, FrameId, OwnerLock, PageTable, Partition, Shares, Slot, SlotId, Tag,
    UNDO_PAGES, WalRing,
};

use super::Flaw;
use super::history::{History, Page, Record};
use super::memory::Memory;
use super::scenario::Fate;

pub type Block = u32;
/// The relation's two pages. Block 0 is left out, since its tag would be `Tag::NONE`.
pub const A: Block = 1;
pub const B: Block = 2;

/// How many records the WAL's ring holds.
pub const RING: usize = 2;

pub fn tag_of(block: Block) -> Tag {
    Tag::NONE.with_block(block)
}

/// A data file, in which a page is read or written in one step.
#[derive(Default)]
pub struct File([AtomicU64; 2]);

impl File {
    pub fn read(&self, block: Block) -> Page {
        let word = self.0[(block - A) as usize].load(SeqCst);
        Page {
            value: word as u8,
            lsn: word >> 8,
        }
    }

    pub fn write(&self, block: Block, page: Page) {
        self.0[(block - A) as usize].store(page.lsn << 8 | u64::from(page.value), SeqCst);
    }
}

/// One store. All its tags share one chain and one partition.
pub struct World {
    pub frames: Vec<Frame>,
    bucket: [AtomicU32; 1],
    pub partition: Partition,
    slots: Vec<(SlotId, Slot)>,
    pub shares: Vec<Shares>,
    pub memory: Memory,
    pub fork: ForkState,
    pub relation_lock: OwnerLock,
    pub wal: WalRing,
    pub ring: [UnsafeCell<Option<Record>>; RING],
    /// The data file as the kernel has it.
    pub cached: File,

    // The rest is for the checks, and no protocol can see it.
    /// The data file as of its last sync.
    pub durable: Cell<[Page; 2]>,
    pub history: RefCell<History>,
    /// The redo point of the last checkpoint that was completed.
    pub durable_redo: Cell<u64>,
    pub fate: Fate,
    flaw: Option<Flaw>,
}

fn defaults<T: Default>(count: usize) -> Vec<T> {
    (0..count).map(|_| T::default()).collect()
}

impl World {
    pub fn new(frames: usize, slots: &[usize], flaw: Option<Flaw>, fate: Fate) -> World {
        let world = World {
            frames: defaults(frames),
            bucket: Default::default(),
            partition: Partition::default(),
            slots: slots
                .iter()
                .map(|&index| (SlotId::new(index), Slot::default()))
                .collect(),
            shares: defaults(slots.iter().max().map_or(0, |last| last + 1)),
            memory: Memory::new(frames + slots.len() * UNDO_PAGES),
            fork: ForkState::default(),
            relation_lock: OwnerLock::default(),
            wal: WalRing::default(),
            ring: std::array::from_fn(|_| UnsafeCell::new(None)),
            cached: File::default(),
            durable: Cell::new([A, B].map(Page::initial)),
            history: RefCell::default(),
            durable_redo: Cell::new(0),
            fate,
            flaw,
        };
        for (place, (_, slot)) in world.slots.iter().enumerate() {
            slot.undo.set_home(frames + place * UNDO_PAGES);
            assert!(slot.try_take());
        }
        for block in [A, B] {
            world.cached.write(block, Page::initial(block));
        }
        world.fork.set_size(Tag::NONE.key(), u64::from(B) + 1);
        world
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    /// The tenant of the slot with this index.
    pub fn process(&self, index: usize) -> Process<'_> {
        let (id, slot) = self
            .slots
            .iter()
            .find(|(id, _)| id.index() == index)
            .unwrap();
        Process {
            world: self,
            id: *id,
            slot,
            shares: &self.shares[index],
        }
    }

    pub fn table(&self) -> PageTable<'_> {
        PageTable {
            frames: &self.frames,
            buckets: &self.bucket,
            partitions: std::slice::from_ref(&self.partition),
        }
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    pub fn frame_ids(&self) -> impl Iterator<Item = FrameId> + Clone + use<> {
        (0..self.frames.len()).map(FrameId::new)
    }

    pub fn is_within(&self, block: Block) -> bool {
        self.fork.size(Tag::NONE.key()) > Some(block.into())
    }

    pub fn grow_to_include(&self, tag: Tag) {
        self.fork.grow(tag.key(), u64::from(tag.block()) + 1);
    }

    /// The page in a frame that the caller shares or owns.
    pub fn page_in(&self, id: FrameId) -> Page {
        let mut bytes = [0; 2];
        self.memory.get(id.index(), 0, &mut bytes);
        assert_eq!(bytes[0], bytes[1], "a page is half changed");
        Page {
            value: bytes[0],
            lsn: self.frame(id).lsn(),
        }
    }

    pub fn assert_committed(&self, block: Block, page: Option<Page>) {
        assert_eq!(
            page,
            self.history.borrow().page(block),
            "a page is not as committed"
        );
    }

    pub fn assert_recoverable(&self) {
        for (block, durable) in [A, B].into_iter().zip(self.durable.get()) {
            let can_recover =
                self.history
                    .borrow()
                    .can_recover(block, self.durable_redo.get(), durable);
            assert!(can_recover, "a power cut would lose a page");
        }
    }

    /// Nothing is held, the table is sound, and the store holds just what was committed.
    pub fn audit(&self) {
        let locks = [
            &self.partition.lock,
            &self.relation_lock,
            self.wal.insert_lock(),
            &self.wal.flush_lock,
        ];
        let is_held = |frame: &Frame| frame.state().owner().or(frame.state().writer()).is_some();
        let is_leaked = locks.iter().any(|lock| lock.owner().is_some())
            || self.frames.iter().any(is_held)
            || self.fork.is_barred(B)
            || self.slots.iter().any(|(id, slot)| {
                self.shares[id.index()].held().next().is_some() || slot.unapplied_record().is_some()
            });
        assert!(!is_leaked, "something is still held");

        for id in self.frame_ids() {
            let (tag, state) = (self.frame(id).tag(), self.frame(id).state());
            assert!(
                tag == Tag::NONE || self.table().find_locked(tag) == Some(id),
                "the table has lost a frame"
            );
            assert!(
                state.is_valid() || !state.is_dirty(),
                "an empty frame is dirty"
            );
        }

        assert_eq!(self.wal.tail(), self.history.borrow().0.len() as u64);
        for block in [A, B] {
            let resident = self
                .table()
                .find_locked(tag_of(block))
                .filter(|&id| self.frame(id).state().is_valid());
            if let Some(id) = resident {
                self.assert_committed(block, Some(self.page_in(id)));
            }
            if !resident.is_some_and(|id| self.frame(id).state().is_dirty()) {
                let on_disk = Some(self.cached.read(block)).filter(|&page| page != Page::default());
                assert_eq!(
                    on_disk,
                    self.history.borrow().page(block),
                    "a change will never be written"
                );
            }
            assert_eq!(
                self.is_within(block),
                self.history.borrow().page(block).is_some(),
                "the size is wrong"
            );
        }
        self.assert_recoverable();
    }
}

/// A backend or a role.
#[derive(Clone, Copy)]
pub struct Process<'w> {
    pub world: &'w World,
    pub id: SlotId,
    pub slot: &'w Slot,
    pub shares: &'w Shares,
}

impl Process<'_> {
    pub fn wait(self, bell: &Bell, mut is_ready: impl FnMut() -> bool) {
        while !is_ready() {
            let ticket = bell.listen();
            if is_ready() {
                return;
            }
            bell.sleep(ticket, Duration::MAX);
        }
    }

    pub fn lock(self, lock: &OwnerLock) {
        self.wait(&lock.bell, || lock.try_lock(self.id));
    }

    pub fn under<T>(self, lock: &OwnerLock, step: impl FnOnce() -> T) -> T {
        self.lock(lock);
        let outcome = step();
        lock.unlock();
        outcome
    }
}
