//! The things that a run can do, and the settings under which it does them.
//!
//! A step makes sense whatever came before it, so that any list of steps can be shrunk.

use std::ops::Range;

use millpond::__private::lab::SimDisk;
use millpond::{Fork, Options, PAYLOAD_SIZE, RingKind, Role};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::small_options;

const NAMES: [&str; 5] = ["a", "b", "c", "../d", "é\n"];
const METHODS: [&str; 4] = ["auto", "fallocate", "write_zeros", "sparse"];
const SEGMENT_PAGES: u32 = 131_072;

/// A fork of one of the relations that exist, counted round and round.
#[derive(Clone, Copy, Debug)]
pub struct Target(pub usize, pub Fork);

#[derive(Clone, Debug)]
pub enum Step {
    Create(&'static str),
    Change {
        touches: Vec<Touch>,
        ring: Option<RingKind>,
        end: End,
    },
    /// Commits new contents for many pages, a few to a change, so that the pool overflows.
    Fill {
        target: Target,
        blocks: Range<u32>,
        ring: Option<RingKind>,
        seed: u8,
    },
    Scan {
        target: Target,
        stride: usize,
        ring: Option<RingKind>,
        stream: bool,
    },
    Extend {
        target: Target,
        by: u64,
        method: &'static str,
    },
    Truncate {
        target: Target,
        pages: u64,
    },
    Drop(usize),
    Copy(Vec<(usize, &'static str)>),
    Build {
        name: &'static str,
        pages: Vec<(Fork, u32, u8)>,
        publish: bool,
    },
    /// Renames a relation, or has it replace the one that has that name.
    Rename(usize, &'static str),
    Long {
        steps: Vec<LongStep>,
        commits: bool,
    },
    /// Opens a view. If there are a few already, the oldest is checked and ends.
    View,
    Flush,
    Checkpoint,
    Role(Role),
    /// Takes a snapshot while these steps go on, and restores it.
    Snapshot(Vec<Step>),
    Restart(Restart),
}

#[derive(Clone, Debug)]
pub enum LongStep {
    Create(&'static str),
    Rename(usize, &'static str),
    Drop(usize),
    Resize(Target, u64),
    /// An odd seed overwrites the pages, and an even one edits them.
    Fill(Target, Range<u32>, u8),
}

#[derive(Clone, Debug)]
pub struct Touch {
    pub target: Target,
    pub pick: Pick,
    pub edits: Vec<Edit>,
}

/// How a page joins a change. If `Old` is rightly refused then `New` is tried, and the reverse.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    Old(u32),
    New(u32),
    Next,
}

#[derive(Clone, Debug)]
pub enum Edit {
    Write(Range<usize>, u8),
    BytesMut(Range<usize>, u8),
    CopyWithin(Range<usize>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    RollBack,
    Commit,
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Clean,
    Kill,
    PowerCut,
}

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub seed: u64,
    pub settings: Vec<(&'static str, &'static str)>,
    pub refuses_fallocate: bool,
}

impl Setup {
    pub fn options(&self) -> Options {
        small_options(&self.settings)
    }

    pub fn disk(&self) -> SimDisk {
        let disk = SimDisk::new(self.seed);
        if self.refuses_fallocate {
            disk.without_fallocate()
        } else {
            disk
        }
    }
}

pub fn setups() -> impl Strategy<Value = Setup> {
    let one_of = |key, values: &'static [&'static str]| (Just(key), select(values));
    let settings = vec![
        one_of("io", &["direct", "buffered"]),
        one_of("wal_io", &["direct", "buffered"]),
        one_of("wal_segment_size", &["64K", "256K"]),
        one_of("max_wal_size", &["1G", "1M"]),
        one_of("max_open_files", &["256", "8"]),
        one_of("backend.budget", &["250us", "0"]),
        one_of("recovery_workers", &["1", "1", "3"]),
        one_of("warm_start", &["off", "on"]),
    ];
    (
        any::<u64>().no_shrink(),
        settings,
        prop::bool::weighted(0.25),
    )
        .prop_map(|(seed, settings, refuses_fallocate)| Setup {
            seed,
            settings,
            refuses_fallocate,
        })
}

pub fn steps(count: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    vec(prop_oneof![20 => work(), 1 => restart()], count)
}

pub fn steps_with_snapshots(count: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    let snapshot = vec(work(), 0..8).prop_map(Step::Snapshot);
    vec(
        prop_oneof![60 => work(), 4 => restart(), 1 => snapshot],
        count,
    )
}

fn restart() -> impl Strategy<Value = Step> {
    select(&[Restart::Clean, Restart::Kill, Restart::PowerCut][..]).prop_map(Step::Restart)
}

fn work() -> impl Strategy<Value = Step> {
    let name = || select(&NAMES[..]);
    let end = select(
        &[
            End::Commit,
            End::Commit,
            End::Flush,
            End::Flush,
            End::RollBack,
        ][..],
    );
    let pages = prop_oneof![3 => Just(0), 12 => 0..40u64, 1 => block().prop_map(u64::from)];
    prop_oneof![
        3 => name().prop_map(Step::Create),
        24 => (vec(touch(), 0..6), ring(), end)
            .prop_map(|(touches, ring, end)| Step::Change { touches, ring, end }),
        4 => (target(), block(), 1..80u32, ring(), any::<u8>()).prop_map(
            |(target, first, count, ring, seed)| {
                Step::Fill { target, blocks: first..first + count, ring, seed }
            }
        ),
        3 => (target(), 1..4usize, ring(), any::<bool>())
            .prop_map(|(target, stride, ring, stream)| Step::Scan { target, stride, ring, stream }),
        3 => (target(), 0..40u64, select(&METHODS[..]))
            .prop_map(|(target, by, method)| Step::Extend { target, by, method }),
        4 => (target(), pages).prop_map(|(target, pages)| Step::Truncate { target, pages }),
        3 => (0..5usize).prop_map(Step::Drop),
        2 => vec((0..5usize, name()), 1..3).prop_map(Step::Copy),
        2 => (name(), vec((fork(), block(), any::<u8>()), 0..12), prop::bool::weighted(0.8))
            .prop_map(|(name, pages, publish)| Step::Build { name, pages, publish }),
        2 => (0..5usize, name()).prop_map(|(index, name)| Step::Rename(index, name)),
        5 => (vec(long_step(), 1..5), prop::bool::weighted(0.8))
            .prop_map(|(steps, commits)| Step::Long { steps, commits }),
        5 => Just(Step::View),
        2 => Just(Step::Flush),
        4 => Just(Step::Checkpoint),
        4 => select(&[Role::Bgwriter, Role::Walwriter, Role::Checkpointer, Role::Prefetcher][..])
            .prop_map(Step::Role),
    ]
}

fn long_step() -> impl Strategy<Value = LongStep> {
    let name = || select(&NAMES[..]);
    prop_oneof![
        1 => name().prop_map(LongStep::Create),
        1 => (0..5usize, name()).prop_map(|(index, name)| LongStep::Rename(index, name)),
        1 => (0..5usize).prop_map(LongStep::Drop),
        2 => (target(), 0..40u64).prop_map(|(target, pages)| LongStep::Resize(target, pages)),
        8 => (target(), block(), prop_oneof![1..4u32, 1..70u32], any::<u8>())
            .prop_map(|(target, first, count, seed)| LongStep::Fill(target, first..first + count, seed)),
    ]
}

fn touch() -> impl Strategy<Value = Touch> {
    let pick = prop_oneof![
        4 => block().prop_map(Pick::Old),
        2 => block().prop_map(Pick::New),
        1 => Just(Pick::Next),
    ];
    let edit = prop_oneof![
        (bytes(), any::<u8>()).prop_map(|(bytes, seed)| Edit::Write(bytes, seed)),
        (bytes(), any::<u8>()).prop_map(|(bytes, seed)| Edit::BytesMut(bytes, seed)),
        (bytes(), 0..PAYLOAD_SIZE).prop_map(|(from, to)| {
            let to = to.min(PAYLOAD_SIZE - from.len());
            Edit::CopyWithin(from, to)
        }),
    ];
    (target(), pick, vec(edit, 0..4)).prop_map(|(target, pick, edits)| Touch {
        target,
        pick,
        edits,
    })
}

fn bytes() -> impl Strategy<Value = Range<usize>> {
    let start = prop_oneof![0..64usize, 0..PAYLOAD_SIZE];
    let len = prop_oneof![0..64usize, 0..2 * PAYLOAD_SIZE];
    (start, len).prop_map(|(start, len)| start..PAYLOAD_SIZE.min(start + len))
}

/// Mostly a few blocks, so that steps meet; sometimes the edge of a file, or two files on.
fn block() -> impl Strategy<Value = u32> {
    prop_oneof![
        20 => 0..6u32,
        20 => 0..40u32,
        2 => SEGMENT_PAGES - 3..SEGMENT_PAGES + 2,
        1 => Just(3 * SEGMENT_PAGES),
    ]
}

fn target() -> impl Strategy<Value = Target> {
    (0..3usize, fork()).prop_map(|(relation, fork)| Target(relation, fork))
}

fn fork() -> impl Strategy<Value = Fork> {
    prop_oneof![4 => Just(Fork::Main), 1 => select(Fork::ALL.to_vec())]
}

fn ring() -> impl Strategy<Value = Option<RingKind>> {
    let kinds = [RingKind::BulkRead, RingKind::BulkWrite, RingKind::Vacuum];
    prop::option::weighted(0.3, select(kinds.to_vec()))
}

/// A short run with every kind of step, each where it has the most to lose.
pub fn tour() -> Vec<Step> {
    let (main, side) = (Target(0, Fork::Main), Target(0, Fork::Side2));
    let fill = |target, blocks, seed| Step::Fill {
        target,
        blocks,
        ring: None,
        seed,
    };
    let change = |picks: &[Pick], end| {
        let edits = vec![Edit::Write(10..30, 5), Edit::CopyWithin(0..100, 7000)];
        let touch = |&pick| Touch {
            target: main,
            pick,
            edits: edits.clone(),
        };
        Step::Change {
            touches: picks.iter().map(touch).collect(),
            ring: None,
            end,
        }
    };
    let extend = |method| Step::Extend {
        target: side,
        by: 3,
        method,
    };
    let built = vec![
        (Fork::Main, 9, 1),
        (Fork::Main, 2, 2),
        (Fork::Side1, SEGMENT_PAGES, 3),
    ];
    vec![
        Step::Create("a"),
        fill(main, 0..70, 1),
        Step::Checkpoint,
        change(&[Pick::Old(1), Pick::Old(3), Pick::Next], End::Flush),
        change(&[Pick::Old(2), Pick::Old(3), Pick::New(90)], End::RollBack),
        change(&[Pick::Old(4), Pick::Old(60)], End::Commit),
        Step::Scan {
            target: main,
            stride: 1,
            ring: None,
            stream: false,
        },
        Step::Restart(Restart::PowerCut),
        extend("write_zeros"),
        fill(side, 1..2, 2),
        extend("fallocate"),
        Step::Truncate {
            target: main,
            pages: 2,
        },
        change(&[Pick::New(5), Pick::New(SEGMENT_PAGES)], End::Commit),
        Step::Role(Role::Walwriter),
        Step::Role(Role::Bgwriter),
        Step::Copy(vec![(0, "b")]),
        Step::Build {
            name: "c",
            pages: built,
            publish: true,
        },
        Step::Restart(Restart::Kill),
        Step::Scan {
            target: Target(1, Fork::Main),
            stride: 1,
            ring: None,
            stream: true,
        },
        Step::Truncate {
            target: main,
            pages: 1,
        },
        Step::View,
        Step::Long {
            steps: vec![
                LongStep::Fill(Target(1, Fork::Main), 0..3, 2),
                LongStep::Resize(Target(2, Fork::Main), 3),
                LongStep::Rename(2, "é\n"),
                LongStep::Create("c"),
                LongStep::Fill(Target(2, Fork::Main), 1..3, 3),
            ],
            commits: true,
        },
        Step::Rename(3, "c"),
        Step::Drop(1),
        change(&[Pick::Old(0), Pick::New(7)], End::Commit),
        Step::Restart(Restart::Clean),
    ]
}
