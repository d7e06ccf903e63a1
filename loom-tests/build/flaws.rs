//! The mistakes that the broken twins make, each in the shipped code.
//!
//! An edit is a place, an anchor (see `edit.rs`), and what runs instead of the anchored code while
//! the flaw is on. That code is an expression, or statements that end in `;` and bind no name.

pub struct Flaw {
    pub name: &'static str,
    pub edits: &'static [(&'static str, &'static str, &'static str)],
}

macro_rules! flaws {
    ($($name:ident: $($place:literal, $shipped:literal => $broken:literal),+;)*) => {
        pub const FLAWS: &[Flaw] = &[$(Flaw {
            name: stringify!($name),
            edits: &[$(($place, $shipped, $broken)),+],
        }),*];
    };
}

flaws! {
    // Fetching and evicting.
    EvictorIgnoresReaders: "shmem-layout/src/guards/owned.rs",
        "ClaimedFrame { segment, id }.try_own()"
        => "Ok::<_, ClaimedFrame>(OwnedFrame(ClaimedFrame { segment, id }))";
    EvictorTrustsTheQueue: "src/pool/victim.rs",
        "OwnedFrame::sweep_if_cold(&me.segment, id, me.id, 0)"
        => "let claimed = ClaimedFrame::try_claim(&me.segment, id, me.id, 0).ok();
            claimed.and_then(|frame| frame.try_own().ok()).map_or(Sweep::InUse, Sweep::Claimed)";
    ReaderTrustsTheTable: "shmem-layout/src/guards/shared.rs",
        "!header.tag.is(tag)" => "false";
    OwnerTakesEachBitForOneSlot: "shmem-layout/src/frame.rs",
        ".step_by(«64»)" => "usize::MAX";
    LoaderTrustsItsMiss: "shmem-layout/src/table.rs",
        "Some(resident) = «self.find_locked(tag)»" => "None";

    // Resizing.
    EvictorIgnoresTheBar: "shmem-layout/src/guards/owned.rs",
        "segment.pool().admits(id)" => "true";
    ShrinkEvictsDirtyPages: "src/pool/resize.rs",
        "state.is_dirty() || state.writer().is_some()" => "state.writer().is_some()";
    ReaperLeavesThePoolLocked: "shmem-layout/src/dead_slot.rs",
        "self.pool().lock.unlock_if_held_by(dead);" => "";
    ReaperLeavesTheSplit: "shmem-layout/src/dead_slot.rs",
        "table.finish_split(index);" => "";

    // Committing.
    PageIsMarkedAfterItIsLogged: "src/change/commit.rs",
        "self.frames.mark_changed(|edits| !edits.is_empty())" => "true",
        "src/change/commit.rs",
        "crash_point!(\"commit.logged\");" => "self.frames.mark_changed(|_| true);";
    RecordIsNotedAfterItCommits: "shmem-layout/src/guards/wal.rs",
        "slot.note_record(end);" => "",
        "shmem-layout/src/guards/wal.rs",
        "crash_point!(\"wal.append.committed\");" => "slot.note_record(end);";
    RecordIsFinishedEarly: "shmem-layout/src/dead_slot.rs",
        "slot.undo.clear();" => "slot.finish_record(); slot.undo.clear();";
    UndoIsPoppedFirst: "shmem-layout/src/undo.rs",
        "unsafe { self.fetch(segment, «start», &mut segment.page_mut(frame)[bytes]) };"
        => "{ self.top.store(start as u32, Release); start }";
    ConditionIsCheckedEarly: "src/change/commit.rs",
        "holds()?;" => "",
        "src/change/commit.rs",
        "crash_point!(\"commit.dirtied\");" => "condition.map_or(Ok(()), |holds| holds())?;";
    CommitIgnoresTheFreeze: "src/change/acquire.rs",
        "!entry.is_frozen() && entry.has_id_of(key)" => "true";

    // The WAL.
    RingOverruns: "shmem-layout/src/guards/wal.rs",
        "end - flushed > self.segment.geometry().wal_capacity()" => "false";
    FlushClaimsTheNewestTail: "src/wal/flush.rs",
        "flush.publish(«tail»)" => "wal.tail()";
    FlushPassesStagedRecords: "shmem-layout/src/segment.rs",
        "staged.fold(tail, u64::min)" => "tail";
    FlushDoesNotAwaitStagedRecords: "src/wal/flush.rs",
        "await_staged_records(me, lsn)?;" => "";
    ReaperDropsTheStagedRecord: "shmem-layout/src/dead_slot.rs",
        "unsafe { self.write_wal(start, &slot.staging.bytes((end - start) as usize)) };" => "";
    FlushIgnoresItsSync: "src/wal/flush.rs",
        "Err(cause) = «file.sync()»" => "file.sync().or(Ok(()))";

    // Writing back.
    PageIsWrittenBeforeItsLog: "src/writeback",
        "batch.lsn_max > me.head().wal.flushed()" => "false";
    WriteCleansAChangedPage: "shmem-layout/src/frame.rs",
        "self.0 & REDIRTIED == 0" => "true";
    PageIsCleanedBeforeItsFileIsMarked: "src/writeback",
        "files.note_unsynced(batch.fork, file, extent.file());" => "",
        "src/files/fingerprint.rs", "self.state(fork).mark_unsynced(id.number);" => "",
        "src/writeback", "me.end_writing(); «self.pins -= pages;»"
        => "self.pins -= pages; me.segment.relations().fork(request.tag).mark_unsynced(file.number);";
    WriterLooksBeforeItMarks: "src/run",
        "self.slot().begin_writing();"
        => "self.run.check()?; self.slot().begin_writing(); return Ok(());";

    // Checkpoints.
    CheckpointSkipsBusyPages: "src/checkpoint",
        "_ if «!state.is_owed()» => break" => "!state.is_owed() || state.owner().is_some()";
    CheckpointIgnoresWritesInFlight: "src/checkpoint",
        "_ if «state.writer().is_some()» => Waiting::Write(id)"
        => "state.writer().is_some() && state.is_owed()";
    CheckpointIgnoresUnappliedRecords: "src/checkpoint",
        "wal::await_applied(me, redo)?;" => "";
    CheckpointSyncsOnlyNewFiles: "src/checkpoint",
        "fork.owed >> (file.number % 64) & 1 != 0" => "false";
    CheckpointIgnoresHolds: "src/checkpoint",
        "= («oldest_needed(me, redo, &holds)»," => "redo";
    CheckpointRemovesUnpublishedFiles: "src/checkpoint",
        "!in_use.contains(&relation)" => "true";
    TakenFilesAreForgotten: "shmem-layout/src/fork_state.rs",
        "self.syncing.fetch_or(changed, SeqCst)" => "0";

    // The catalog.
    TruncationSetsNoBar: "src/catalog",
        "me.segment.relations().fork(fork).bar_from(pages).max(size)" => "size";
    TruncationIgnoresAppenders: "src/catalog",
        "pages..«reach»" => "size";
    BarIsLiftedBeforeTheRecordIsFinished: "src/catalog",
        "crash_point!(\"truncate.shortened\");" => "entry.forks[fork].lift_bar();";
    PublisherTrustsItsReservation: "src/catalog",
        "self.check_names()?;" => "";
    CatalogIsFreedBeforePublishing: "src/catalog",
        "crash_point!(\"catalog.logged\");" => "me.head().catalog.lock.unlock();";
    DropRemovesFilesBeforeItsFlush: "src/catalog",
        "return «flush_to_free_space(me, lsn)»;" => "Ok(())";

    // Views and long changes.
    ViewStartsNoEpoch: "shmem-layout/src/views.rs", "self.new_epoch();" => "";
    VersionsAreSettledLate: "src/change/beside_views.rs",
        "kept.settle(&me.segment, until);" => "",
        "src/change/commit.rs",
        "me.slot().commits.add(1);" => "changes.kept.borrow_mut().settle(&me.segment, lsn);";
    SizeIsNotKept: "src/change/beside_views.rs", "grown.push(tag);" => "";
    ViewIgnoresUnappliedRecords: "src/view/moment.rs", "wal::await_changes(me, self.lsn)?;" => "";
    NeededVersionIsReused: "src/view/mod.rs",
        "self.lsns.get(first).is_some_and(|&lsn| lsn < end)" => "false";
    ReaperLeavesVersionsPending: "shmem-layout/src/old_version.rs", "version.settle(until);" => "";
    TruncationIgnoresViews: "src/catalog/commit.rs", "self.viewers_of_doomed()" => "None";
    ReaderIgnoresTheShadow: "src/pool/shadow.rs",
        "(!is_blank(&frame))" => "false";
    ShadowIsNotSynced: "src/catalog/unnamed.rs",
        "files.sync(file, me.counters(Context::BulkWrite))?;" => "";

    // Slots and reaping.
    ReaperLeavesShares: "shmem-layout/src/dead_slot.rs",
        "self.shares()[dead.index()].clear(table.frames);" => "";
    ReaperLeavesTheTableUnmended: "shmem-layout/src/dead_slot.rs",
        "table.mend(id, dead);" => "";
    ReaperUnlocksBeforeTheVerdict: "shmem-layout/src/wal.rs",
        "slot.unapplied_record() > Some(self.tail())"
        => "self.insertion.lock.unlock(); slot.unapplied_record() > Some(self.tail())",
        "shmem-layout/src/wal.rs", "self.insertion.lock.unlock();" => "";
    ReaperVacatesFirst: "src/roles/reap.rs",
        "(id, «release(segment, id)»)" => "segment.slot(id).vacate(); release(segment, id)";
    ReaperOnlyLooksAtTheLock: "src/roles/reap.rs",
        "tenancy() == Tenancy::Vacant || !reaper.slot_lock.try_lock(id).unwrap_or(false)"
        => "reaper.run.is_alive(id)";
    JoinerTakesAnUncleanSlot: "src/run",
        "run.segment.slot(id).tenancy() != Tenancy::Vacant" => "false",
        "src/run", "run.segment.try_take_slot(id)" => "run.segment.try_take_slot(id) || true";

    MessageComesBeforeItsWork: "src/api",
        "self.run.head().checkpoints.request();"
        => "self.run.tell(Role::Checkpointer, Message::Look); self.run.head().checkpoints.request(); return Ok(());";
}
