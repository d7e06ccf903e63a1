//! Frame headers and the page table.

use shmem_layout_loom::FrameId;
use shmem_layout_loom::sync::machine::Weakness;

use crate::rig::{A, B, Flaw, Scenario, World, model};

const RESIDENT: Scenario = Scenario {
    given: |world| world.process(0).read(A),
    ..Scenario::DEFAULT
};

fn pin_against_evict(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..RESIDENT
    }
    .check(&[
        |world| world.process(0).read(A),
        |world| world.process(1).read(B),
    ]);
}

model! {
    pin_against_evict;
    fails_if_the_evictor_ignores_readers: Flaw::EvictorIgnoresReaders => "Causality violation";
    fails_if_the_reader_trusts_the_table: Flaw::ReaderTrustsTheTable => "not as committed";
    fails_if_a_share_is_not_seq_cst: Flaw::Weakened("shares.rs", Weakness::AcqRel) => "not as committed";
}

fn reader_against_writer(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        ..RESIDENT
    }
    .check(&[
        |world| {
            [1, 2]
                .into_iter()
                .for_each(|value| world.process(1).commit(&[A], value))
        },
        |world| world.process(0).read(A),
    ]);
}

model! {
    reader_against_writer;
    fails_if_the_header_is_not_seq_cst: Flaw::Weakened("frame.rs", Weakness::AcqRel) => "Causality violation";
}

/// Slots 0 and 64 have the same bit in a frame's header, and the writer clears it for both.
fn readers_that_share_a_bit(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        slots: &[0, 1, 64],
        ..RESIDENT
    }
    .check(&[
        |world| world.process(0).read(A),
        |world| world.process(64).read(A),
        |world| {
            [1, 2]
                .into_iter()
                .for_each(|value| world.process(1).edit_and_roll_back(&[A], value))
        },
    ]);
}

model! {
    readers_that_share_a_bit;
    fails_if_a_bit_is_taken_for_one_slot: Flaw::OwnerTakesEachBitForOneSlot => "Causality violation";
}

fn two_loads_of_one_page(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        frames: 2,
        ..Scenario::DEFAULT
    }
    .check(&[
        |world| world.process(0).read(A),
        |world| world.process(1).read(A),
    ]);
}

model! {
    two_loads_of_one_page;
    fails_without_the_partition: Flaw::LoaderSkipsThePartition => "the table has lost a frame";
}

fn dirtying_against_write_completion(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 3,
        given: |world| world.process(0).commit(&[A], 1),
        ..Scenario::DEFAULT
    }
    .check(&[
        |world| world.process(0).commit(&[A], 2),
        |world| world.process(1).write_back(FrameId::new(0)),
    ]);
}

model! {
    dirtying_against_write_completion;
    fails_if_the_writer_is_named_late: Flaw::WriterIsNamedAfterItsCopy => "will never be written";
}

fn killed_reader(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 1,
        kills_reaper: true,
        ..RESIDENT
    }
    .check(&[
        |world| _ = world.process(0).doomed(|process| process.read(A)),
        |world| world.process(1).commit(&[A], 1),
    ]);
}

model! {
    killed_reader;
    fails_if_its_shares_stay: Flaw::ReaperLeavesShares => "waits for ever";
}

/// The victim takes `A` out of the table and puts `B` in, which the survivor wants too.
fn killed_in_the_page_table(flaw: Option<Flaw>) {
    Scenario { flaw, ..RESIDENT }.check(&[load_b_until_killed, |world| world.process(1).read(B)]);
}

fn load_b_until_killed(world: &World) {
    world.process(0).doomed(|process| process.read(B));
}

model! {
    killed_in_the_page_table;
    fails_if_the_partition_is_freed_unmended: Flaw::ReaperFreesPartitionsFirst => "the table has lost a frame";
}

fn killed_in_the_page_table_with_its_reaper(flaw: Option<Flaw>) {
    Scenario {
        flaw,
        preemptions: 1,
        kills_reaper: true,
        ..RESIDENT
    }
    .check(&[load_b_until_killed, |world| world.process(1).read(A)]);
}

model! {
    killed_in_the_page_table_with_its_reaper;
    fails_if_the_slot_is_vacated_first: Flaw::ReaperVacatesFirst => "waits for ever";
}
