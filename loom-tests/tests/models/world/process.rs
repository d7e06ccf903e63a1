//! What a model's processes can do. Each call goes to the library, and is noted in the history.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::history::{Action, Answer, joined};
use super::supervision::Tenant;
use super::{NAMES, PLACES, World, value_of};
use crate::machine::{self, Victim};
use crate::run::SlotHandle;
use crate::writeback::{WriteRequest, Writeback};
use crate::{Backend, Change, Context, Lookups, PageMut, Relation, Result, Store, Writer};

/// One process that has the store open.
pub struct Process {
    pub world: Rc<World>,
    pub store: Store,
    number: usize,
    backend: OnceCell<Backend>,
    tenant: Arc<Tenant>,
}

fn set_value(page: &mut PageMut<'_>, value: u8) -> Result<()> {
    PLACES
        .into_iter()
        .try_for_each(|place| page.write(place, &[value]))
}

impl Process {
    pub(super) fn new(world: &Rc<World>, number: usize) -> Self {
        let (store, tenant) = world.attach();
        Self {
            world: Rc::clone(world),
            store,
            number,
            backend: OnceCell::new(),
            tenant,
        }
    }

    pub fn backend(&self) -> &Backend {
        self.backend.get_or_init(|| self.store.backend().unwrap())
    }

    /// The backend's slot.
    pub(crate) fn me(&self) -> &SlotHandle {
        &self.backend().pool.me
    }

    fn relation(&self) -> &Relation {
        &self.world.relation
    }

    /// Does `work` until it is killed, and says whether it was. Nobody reaps it.
    pub fn is_killed_in(&self, work: impl FnOnce(&Self)) -> bool {
        let is_killed = machine::until_killed(Victim::First, || work(self)).is_none();
        if is_killed {
            self.tenant.die();
        }
        is_killed
    }

    /// Does `work`, is killed at some step of it, and is reaped. Says whether it was killed.
    ///
    /// The reapers run on the victim's thread. That loses nothing, since a reaper starts only once
    /// the kernel has seen its predecessor end.
    pub fn doomed(&self, work: impl FnOnce(&Self)) -> bool {
        let is_killed = self.is_killed_in(work);
        if is_killed {
            self.world.reap();
        }
        is_killed
    }

    /// The same program, started again.
    pub fn successor(&self) -> Self {
        Self::new(&self.world, self.number)
    }

    fn call(&self, action: Action, work: impl FnOnce() -> Result<u64>) -> Answer {
        let call = self.world.history.borrow_mut().begin(self.number, action);
        let answer = work().map_err(|error| error.kind());
        self.world.history.borrow_mut().end(call, answer);
        answer
    }

    /// Makes a call that returns nothing, and says whether it succeeded.
    fn act<T>(&self, action: Action, work: impl FnOnce() -> Result<T>) -> bool {
        self.call(action, || work().map(|_| 0)).is_ok()
    }

    pub fn read(&self, block: u32) {
        let read = || Ok(value_of(&self.backend().read(self.relation().block(block))?).into());
        _ = self.call(Action::Read(block), read);
    }

    pub fn look(&self) {
        _ = self.call(Action::Look, || {
            let view = self.store.view()?;
            let blocks = self.relation().blocks(0..view.pages(self.relation())?);
            let values = blocks.map(|block| Ok(value_of(&view.read(block)?)));
            Ok(joined(&values.collect::<Result<Vec<_>>>()?))
        });
    }

    /// A pool this small has no long change small enough for one record.
    pub fn commit_long(&self, blocks: &'static [u32], value: u8) {
        self.act(Action::LongCommit(blocks, value), || {
            let long = self.store.long_change(&[self.relation()])?;
            self.edit(&long, blocks, value, &[])?.commit()?;
            long.commit()
        });
    }

    pub fn append_long(&self, block: u32, value: u8) {
        self.act(Action::Append(&[], block, value), || {
            let long = self.store.long_change(&[self.relation()])?;
            let change = long.change()?;
            set_value(&mut change.new_page(self.relation().block(block))?, value)?;
            change.commit()?;
            long.commit()
        });
    }

    /// Gives `value` to the pages in a change that is left open. Each edit of `bulk` adds that many
    /// bytes to the undo and to the record.
    pub fn edit<'b>(
        &self,
        backend: &'b Backend,
        blocks: &[u32],
        value: u8,
        bulk: &[usize],
    ) -> Result<Change<'b>> {
        let change = backend.change()?;
        for &block in blocks {
            let mut page = change.page(self.relation().block(block))?;
            set_value(&mut page, value)?;
            for &len in bulk {
                page.write(PLACES[0] + 1, &vec![value; len])?;
            }
        }
        Ok(change)
    }

    pub fn commit(&self, blocks: &'static [u32], value: u8) -> bool {
        self.commit_bulky(blocks, value, &[])
    }

    pub fn commit_bulky(&self, blocks: &'static [u32], value: u8, bulk: &[usize]) -> bool {
        let commit = || self.edit(self.backend(), blocks, value, bulk)?.commit();
        self.act(Action::Commit(blocks, value), commit)
    }

    pub fn commit_if_alone(&self, blocks: &'static [u32], value: u8) {
        let mut lookups = Lookups::new();
        lookups.note(NAMES[1], None);
        let commit = || {
            self.edit(self.backend(), blocks, value, &[])?
                .commit_if(&lookups)
        };
        self.act(Action::CommitIfAlone(blocks, value), commit);
    }

    pub fn roll_back(&self, blocks: &[u32], value: u8) {
        drop(self.edit(self.backend(), blocks, value, &[]).unwrap());
    }

    /// Takes a slot, rolls a change back, and leaves.
    pub fn visit(&self, blocks: &[u32], value: u8) {
        let backend = self.store.backend().unwrap();
        drop(self.edit(&backend, blocks, value, &[]).unwrap());
    }

    /// Commits a change to `blocks` and to the new page `block`.
    pub fn append(&self, blocks: &'static [u32], block: u32, value: u8) {
        self.act(Action::Append(blocks, block, value), || {
            let change = self.edit(self.backend(), blocks, value, &[])?;
            set_value(&mut change.new_page(self.relation().block(block))?, value)?;
            change.commit()
        });
    }

    /// Writes the page back as the bgwriter would, if it is in the pool.
    pub fn write_back(&self, block: u32) {
        let Ok(tag) = self.backend().admit(self.relation().block(block), false) else {
            return;
        };
        if let Some(frame) = self.me().segment.table().find(tag) {
            let request = WriteRequest {
                frame,
                tag,
                writer: Writer::Bgwriter,
                context: Context::Normal,
                is_victim: false,
            };
            if let Err(error) = Writeback::inline().write(self.me(), request) {
                assert!(self.store.run.check().is_err(), "{error}");
            }
        }
    }

    pub fn flush(&self) -> bool {
        self.act(Action::Sync, || self.store.flush())
    }

    pub fn checkpoint(&self) {
        self.act(Action::Sync, || self.store.checkpoint());
    }

    pub fn truncate(&self, pages: usize) {
        let truncate = || self.store.truncate(self.relation(), pages as u64);
        self.act(Action::Truncate(pages), truncate);
    }

    pub fn extend(&self, pages: usize) {
        let extend = || self.store.extend(self.relation(), pages as u64);
        self.act(Action::Extend(pages), extend);
    }

    pub fn create(&self) {
        self.act(Action::Create, || self.store.create_relation(NAMES[1]));
    }

    pub fn copy(&self) {
        self.act(Action::Copy, || self.store.copy(self.relation(), NAMES[1]));
    }

    pub fn drop_relation(&self) {
        self.act(Action::Drop, || self.store.drop_relation(self.relation()));
    }
}
