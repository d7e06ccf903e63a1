//! The mistakes that the broken twins make.

use shmem_layout_loom::sync::machine::Weakness;

/// One way to get a protocol wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The orderings in this file of `shmem-layout` are weaker than written.
    Weakened(&'static str, Weakness),

    EvictorIgnoresReaders,
    ReaderTrustsTheTable,
    OwnerTakesEachBitForOneSlot,
    LoaderSkipsThePartition,

    EditComesBeforeItsUndo,
    PageIsDirtiedAfterItIsLogged,
    RecordOutlivesItsEpoch,
    RingOverruns,

    WriterIsNamedAfterItsCopy,
    PageIsCleanedBeforeItsFileIsMarked,
    SyncIsRecordedBeforeItIsDone,

    TruncationSetsNoBar,
    BarIsLiftedBeforeTheRecordIsFinished,

    ReaperLeavesShares,
    ReaperFreesPartitionsFirst,
    ReaperUnlocksBeforeTheVerdict,
    ReaperVacatesFirst,
    ReaperSkipsTheByte,
    JoinerTakesAnUncleanSlot,

    MessageComesBeforeItsWork,
}
