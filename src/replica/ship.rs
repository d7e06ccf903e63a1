//! Turning the log into objects. The archive's last object says where to go on, so a replicator
//! that is killed loses nothing but the work in hand.

use std::collections::HashMap;
use std::ops::ControlFlow;

use shmem_layout::Phase;

use super::copy::{Survey, upload};
use super::format::{Author, Entries, Head, PageCopy, Stamp};
use super::objects::{Objects, Row};
use crate::run::SlotHandle;
use crate::wal::record::Record;
use crate::{LogEvent, LogHold, LogRecord, Lsn, RelationInfo, Result, Store, sys};

/// A log object is closed once it has this much.
const FULL_BYTES: usize = 4 << 20;
/// A time that is further back than this starts an era.
const JITTER_NS: u64 = 1_000_000_000;

/// The next log object, while it is being made.
#[derive(Debug)]
pub(super) struct Draft {
    pub head: Head,
    entries: Entries,
    /// The ids of its copies.
    pub copies: Vec<u64>,
    /// It reaches the end that the durable log had.
    pub is_caught_up: bool,
    /// It has more than the time.
    pub has_changes: bool,
    has_stamp: bool,
    /// The clock has been set back since its last stamp, which only the next object can tell.
    ends_era: bool,
    /// It keeps the log that follows a catching up, until the named hold can move there.
    interim_hold: Option<SlotHandle>,
}

impl Draft {
    fn after(head: &Head, author: Author) -> Self {
        Self {
            head: Head {
                number: head.number + 1,
                id: sys::random(),
                previous: head.id,
                author,
                ..head.clone()
            },
            entries: Entries::default(),
            copies: Vec::new(),
            is_caught_up: false,
            has_changes: false,
            has_stamp: false,
            ends_era: false,
            interim_hold: None,
        }
    }

    /// The first object of a new author, after whatever the archive has.
    pub fn first(store: &Store, last: &Head, author: Author) -> Result<Self> {
        let (mut draft, (published_below, _)) = (Self::after(last, author), published_now(store));
        let survey = Survey::take(store)?;
        draft.head = Head {
            epoch: draft.head.number,
            end: Stamp {
                lsn: survey.lsn,
                ..last.end
            },
            whole: Stamp::default(),
            fuzzy_until: 0,
            published_below,
            next_id: store.run.head().catalog.next_id(),
            shadows: survey.shadows,
            ..draft.head
        };
        draft.push_time(sys::unix_ns());
        Ok(draft)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.head.encode()[..], &self.entries.0].concat()
    }

    fn is_full(&self) -> bool {
        self.ends_era || self.entries.0.len() >= FULL_BYTES
    }

    /// Moments are found by bisection, so within an era the time never goes back.
    fn push_time(&mut self, time_ns: u64) {
        let head = &mut self.head;
        if time_ns >= head.end.time_ns.saturating_sub(JITTER_NS) {
            head.end.time_ns = head.end.time_ns.max(time_ns);
        } else if self.has_stamp {
            (self.ends_era, self.is_caught_up) = (true, false);
            return;
        } else {
            head.set_back = time_ns..head.end.time_ns;
            (head.end.era, head.end.time_ns) = (head.number, time_ns);
        }
        if head.is_whole() {
            head.whole = head.end;
        }
        let time_ns = head.end.time_ns;
        self.entries.push_record(head, &Record::Witness { time_ns });
        self.has_stamp = true;
    }

    /// Adds a record, and returns the relations that it brings in with pages of their own. A stamp up to
    /// `overtaken` was in the log, and not yet durable, when the archive got a later one.
    fn push_record(&mut self, record: LogRecord<'_>, overtaken: u64) -> Vec<RelationInfo> {
        let start = std::mem::replace(&mut self.head.end.lsn, record.lsn().get());
        let mut built = Vec::new();
        match record.0.record {
            Record::Witness { time_ns } => {
                let end = self.head.end;
                self.push_time(if end.lsn <= overtaken {
                    time_ns.max(end.time_ns)
                } else {
                    time_ns
                });
                if self.ends_era {
                    self.head.end.lsn = start;
                }
                return built;
            }
            // Its pages are not logged.
            Record::Change(pages) if pages.count() == 0 => return built,
            _ => {}
        }
        for step in record.0.record.steps() {
            match step {
                Record::Publish(relations) => {
                    for info in relations.iter().filter(|info| !info.is_unlogged) {
                        match info.shadows {
                            Some(_) => self.head.shadows.push(info.id),
                            None => built.extend((info.pages != [0; 4]).then(|| info.clone())),
                        }
                    }
                }
                Record::Drop { relation } => self.head.shadows.retain(|shadow| shadow != relation),
                _ => {}
            }
        }
        if !built.is_empty() {
            // The store is not whole before the copy, which comes next.
            self.head.fuzzy_until = self.head.fuzzy_until.max(self.head.end.lsn + 1);
        }
        self.entries.push_record(&self.head, &record.0.record);
        self.has_changes = true;
        built
    }

    fn push_copy(&mut self, copy: &PageCopy, bytes: u64, fuzzy_until: u64) {
        self.head.fuzzy_until = fuzzy_until;
        self.head.sent += bytes;
        self.entries.push_copy(&self.head, copy);
        self.copies.push(copy.id);
        self.has_changes = true;
    }
}

/// Reads a store's log into drafts.
pub(super) struct Shipper<'a> {
    store: &'a Store,
    objects: &'a Objects,
    pub hold: LogHold,
    pub author: Author,
    /// A value for [`Head::published_below`], and the LSN from which it holds.
    published: Option<(u64, u64)>,
    /// The last truncation or drop of each relation in the log ahead, and how far that has been read.
    losses: (HashMap<u64, u64>, u64),
    /// Where the log ended when we last told the time ourselves.
    overtaken: u64,
}

impl<'a> Shipper<'a> {
    pub fn new(store: &'a Store, objects: &'a Objects, hold: LogHold, author: Author) -> Self {
        let (published, losses) = Default::default();
        Self {
            store,
            objects,
            hold,
            author,
            published,
            losses,
            overtaken: 0,
        }
    }

    /// The log after `head`, unless it has nothing new and is not `wanted` anyway.
    pub fn read_log(&mut self, head: &Head, is_wanted: bool) -> Result<Option<Draft>> {
        let mut draft = Draft::after(head, self.author);
        self.published = self.published.or_else(|| Some(published_now(self.store)));
        let mut has_records = false;
        while !draft.is_caught_up && !draft.is_full() {
            let (mut built, mut has_stopped, mut fuzzy_until) = (Vec::new(), false, 0);
            let end = self.hold.read(Lsn(draft.head.end.lsn), |record| {
                (has_records, fuzzy_until) = (true, draft.head.fuzzy_until);
                built = draft.push_record(record, self.overtaken);
                has_stopped = !built.is_empty() || draft.is_full();
                if has_stopped {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            if !has_stopped {
                (draft.head.end.lsn, draft.is_caught_up) = (end.get(), true);
            }
            if !built.is_empty() {
                self.copy_built(&mut draft, built, fuzzy_until)?;
            }
        }
        if draft.is_caught_up {
            draft.push_time(sys::unix_ns());
            self.overtaken = self.store.run.head().wal.tail();
        }
        // A restore by time needs a stamp after the last change.
        let owes_stamp =
            draft.head.is_whole() && head.whole.lsn < head.end.lsn.max(head.fuzzy_until);
        Ok((has_records || owes_stamp || is_wanted).then(|| self.finish(draft)))
    }

    /// Adds the pages of relations that the draft's last record has published. They may have
    /// changed since, and then no state is whole until the log has caught up with them.
    fn copy_built(
        &mut self,
        draft: &mut Draft,
        built: Vec<RelationInfo>,
        fuzzy_until: u64,
    ) -> Result<()> {
        let (lsn, ids) = (
            draft.head.end.lsn,
            Vec::from_iter(built.iter().map(|info| info.id)),
        );
        let uploaded = upload(
            self.store,
            self.objects,
            (Row::Log, draft.head.number),
            built,
            |_| None,
        )?;
        let (losses, read_to) = &mut self.losses;
        losses.retain(|_, &mut at| at > lsn);
        let end = self.hold.read(Lsn(lsn.max(*read_to)), |record| {
            for event in record.events() {
                if let LogEvent::Truncate { relation, .. } | LogEvent::Drop { relation } = event {
                    losses.insert(relation, record.lsn().get());
                }
            }
            ControlFlow::Continue(())
        })?;
        *read_to = end.get();
        let lost_at = ids.iter().filter_map(|id| losses.get(id).copied());
        let copy = PageCopy {
            catalog: None,
            ..uploaded.copy
        };
        draft.push_copy(
            &copy,
            uploaded.bytes,
            lost_at.fold(uploaded.newest.max(fuzzy_until), u64::max),
        );
        Ok(())
    }

    /// In place of the log after `head`, which is lost: the catalog, and the pages that have changed.
    pub fn read_changed_pages(&mut self, head: &Head) -> Result<Draft> {
        let mut draft = Draft::after(head, self.author);
        let slot = SlotHandle::utility(&self.store.run)?;
        let holder = draft.interim_hold.insert(slot);
        holder.slot().wal_hold.take(&holder.head().checkpoints);
        self.published = Some(published_now(self.store));
        let survey = Survey::take(self.store)?;
        let since = |info: &RelationInfo| (info.id < head.published_below).then_some(head.end.lsn);
        let place = (Row::Log, draft.head.number);
        let uploaded = upload(self.store, self.objects, place, survey.relations, since)?;
        (draft.head.end.lsn, draft.head.shadows) = (survey.lsn, survey.shadows);
        draft.push_copy(&uploaded.copy, uploaded.bytes, uploaded.end);
        Ok(self.finish(draft))
    }

    fn finish(&mut self, mut draft: Draft) -> Draft {
        let head = &mut draft.head;
        head.next_id = head.next_id.max(self.store.run.head().catalog.next_id());
        if let Some((below, _)) = self.published.take_if(|(_, from)| *from <= head.end.lsn) {
            head.published_below = head.published_below.max(below);
        }
        draft
    }
}

/// The pages of a new relation can be older than its publication, so their LSNs do not show
/// that an archive lacks them. Its id does.
fn published_now(store: &Store) -> (u64, u64) {
    let (head, segment) = (store.run.head(), &store.run.segment);
    let (mut unpublished, mut last_live) = (head.catalog.next_id(), 0);
    for (_, entry) in segment.relations().in_use() {
        match entry.status() {
            (key, Phase::Building) => unpublished = unpublished.min(key.id()),
            (key, Phase::Live) => last_live = last_live.max(key.id()),
            _ => {}
        }
    }
    // After a crash, ids that were never logged are issued again.
    (unpublished.min(last_live + 1), head.wal.tail())
}
