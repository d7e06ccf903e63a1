//! What the segment of a quiet store promises.

use std::time::{Duration, Instant};

use shmem_layout::{Phase, Tag, Tenancy};

use crate::Store;
use crate::run::Run;

/// The roles and the reaper may be in the middle of something. A leak is what outlasts this.
const PATIENCE: Duration = Duration::from_secs(5);

/// Every leaked frame, lock and slot, and every fault in the page table. No backend may hold a
/// page meanwhile.
pub fn audit(store: &Store) -> Vec<String> {
    let deadline = Instant::now() + PATIENCE;
    let mut lasting = findings(&store.run);
    while !lasting.is_empty() && Instant::now() < deadline {
        store.run.look_for_dead();
        std::thread::sleep(Duration::from_millis(2));
        let again = findings(&store.run);
        lasting.retain(|finding| again.contains(finding));
    }
    lasting
}

fn findings(run: &Run) -> Vec<String> {
    let (segment, head) = (&run.segment, run.head());
    let mut findings = Vec::new();
    let mut flag = |is_wrong: bool, what: std::fmt::Arguments<'_>| {
        if is_wrong {
            findings.push(what.to_string());
        }
    };
    for (id, frame) in segment.frames() {
        let (state, tag) = (frame.state(), frame.tag());
        flag(
            state.owner().is_some(),
            format_args!("{id:?} is owned by {:?}", state.owner()),
        );
        flag(
            state.writer().is_some(),
            format_args!("{id:?} is being written by {:?}", state.writer()),
        );
        flag(
            state.is_dirty() && !state.is_valid(),
            format_args!("{id:?} is dirty but not valid"),
        );
        flag(
            state.is_valid() && tag == Tag::NONE,
            format_args!("{id:?} is valid but has no tag"),
        );
        flag(
            tag != Tag::NONE && id.index() >= segment.pool().reach(),
            format_args!("{id:?} has a page but no memory"),
        );
        flag(
            tag != Tag::NONE && segment.table().find(tag) != Some(id),
            format_args!("{id:?} cannot be found by its tag"),
        );
    }
    for (id, slot) in segment.used_slots() {
        flag(
            segment.shares()[id.index()].held().next().is_some(),
            format_args!("{id:?} shares a frame"),
        );
        flag(
            slot.tenancy() != Tenancy::Vacant && !run.is_alive(id),
            format_args!("{id:?} is dead and not reaped"),
        );
        flag(
            slot.unapplied_record().is_some(),
            format_args!("{id:?} has not applied its record"),
        );
    }
    let is_vacant = |id| segment.slot(id).tenancy() == Tenancy::Vacant;
    flag(
        segment.viewers().any(is_vacant),
        format_args!("a vacant slot has a view"),
    );
    let mut requests = (segment.lock_requests().items()).filter_map(|request| request.standing());
    flag(
        requests.any(|it| is_vacant(it.slot)),
        format_args!("a vacant slot has a lock"),
    );
    let mut versions = segment.old_versions().items();
    flag(
        versions.any(|it| it.lsns().is_none()),
        format_args!("an old version is pending"),
    );
    let partitions = segment
        .table()
        .partitions
        .iter()
        .map(|partition| ("a partition", &partition.lock));
    let relations = segment
        .relations()
        .used()
        .map(|(_, entry)| ("a relation", &entry.lock));
    let singles = [
        ("WAL insertion", head.wal.insert_lock()),
        ("the WAL flush", &head.wal.flush_lock),
        ("the pool", &head.pool.lock),
        ("the catalog", &head.catalog.lock),
        ("the index of old versions", segment.old_versions().lock()),
        ("the table of locks", segment.lock_requests().lock()),
    ];
    for (what, lock) in partitions.chain(relations).chain(singles) {
        flag(
            lock.owner().is_some(),
            format_args!("{what} is locked by {:?}", lock.owner()),
        );
    }
    for (index, entry) in segment.relations().used() {
        let is_barred = entry.forks.iter().any(|fork| fork.is_barred(u32::MAX));
        let is_in_between = match entry.status() {
            (_, Phase::Free) => false,
            (_, Phase::Live) => entry.is_frozen() || entry.steady_since() == u64::MAX,
            (_, Phase::Retired) => !segment.has_view_in(entry.life()),
            (key, Phase::Scratch) => head.views.relation() != Some(key),
            _ => true,
        } || !entry.plan.is_empty();
        flag(
            is_barred || is_in_between,
            format_args!("relation entry {index} is left in the middle of an operation"),
        );
    }
    findings
}
