//! The small names that every layer uses. An enum's order is that of its rows in shared memory.

use std::fmt;

/// A place in the write-ahead log, as a count of bytes. Later changes have greater LSNs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub(crate) u64);

impl Lsn {
    /// Before every change.
    pub const ZERO: Lsn = Lsn(0);

    /// A view of an empty log is noted as of 1, since zero stands for one that has expired.
    pub(crate) fn of_view(horizon: u64) -> Lsn {
        Lsn(horizon & !1)
    }

    /// The LSN as a number.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for Lsn {
    fn from(position: u64) -> Lsn {
        Lsn(position)
    }
}

impl From<Lsn> for u64 {
    fn from(lsn: Lsn) -> u64 {
        lsn.0
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! named {
    // An enum that may grow lists itself in a slice, whose type does not hold the count.
    (growing $(#[$about:meta])* $kind:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        named! { $(#[$about])* #[non_exhaustive] $kind { $($(#[$doc])* $variant = $name,)* } }

        impl $kind {
            /// All of them, in order.
            pub const ALL: &'static [$kind] = &[$($kind::$variant),*];
        }
    };
    ($(#[$about:meta])* $kind:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $kind {
            $($(#[$doc])* $variant,)*
        }

        impl $kind {
            /// The name used in settings and statistics.
            pub const fn name(self) -> &'static str {
                match self {
                    $($kind::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// One of a relation's four sequences of pages. The side forks are for maps of the main one.
    #[derive(Default)]
    Fork {
        /// The data.
        #[default]
        Main = "main",
        /// The first side fork.
        Side1 = "side1",
        /// The second side fork.
        Side2 = "side2",
        /// The third side fork.
        Side3 = "side3",
    }
}

impl Fork {
    /// All four, in order.
    pub const ALL: [Fork; 4] = [Fork::Main, Fork::Side1, Fork::Side2, Fork::Side3];

    /// The fork's place in [`Fork::ALL`].
    #[inline]
    pub const fn index(self) -> usize {
        self as usize
    }
}

named! {
    /// How a [`Lock`](crate::Lock) is held.
    LockMode {
        /// Together with any other shared holders.
        Shared = "shared",
        /// Alone.
        Exclusive = "exclusive",
    }
}

named! {
    growing
    /// What a process of the group is for.
    Role {
        /// Starts the other roles, and cleans up after the dead.
        Supervisor = "supervisor",
        /// Writes dirty pages ahead of the clock hand.
        Bgwriter = "bgwriter",
        /// Takes checkpoints.
        Checkpointer = "checkpointer",
        /// Flushes the WAL, and prepares its files.
        Walwriter = "walwriter",
        /// Reads pages ahead of their use.
        Prefetcher = "prefetcher",
        /// A user of the store.
        Backend = "backend",
    }
}

named! {
    growing
    /// How files are read and written.
    IoMode {
        /// Past the kernel's cache, where the file system allows it.
        Direct = "direct",
        /// Through the kernel's cache.
        Buffered = "buffered",
    }
}

named! {
    growing
    /// The kind of access that caused some I/O.
    Context {
        /// Through the pool at large.
        Normal = "normal",
        /// Through a [`RingKind::BulkRead`] ring.
        BulkRead = "bulk_read",
        /// Through a [`RingKind::BulkWrite`] ring.
        BulkWrite = "bulk_write",
        /// Through a [`RingKind::Vacuum`] ring.
        Vacuum = "vacuum",
    }
}

impl Context {
    /// The writer whose policy applies in this context, if it is a ring's.
    pub(crate) const fn ring_writer(self) -> Option<Writer> {
        match self {
            Context::Normal => None,
            Context::BulkRead => Some(Writer::BulkRead),
            Context::BulkWrite => Some(Writer::BulkWrite),
            Context::Vacuum => Some(Writer::Vacuum),
        }
    }
}

named! {
    growing
    /// Why a combined write took in no more pages.
    Cut {
        /// Another page would have passed the latency budget.
        Budget = "budget",
        /// It had the policy's `max_pages`.
        MaxPages = "max_pages",
        /// The writer held the policy's `max_pins`.
        MaxPins = "max_pins",
        /// The next page lay beyond the policy's `reach`.
        Reach = "reach",
        /// Somebody held the next page.
        Locked = "locked",
        /// The next page would have needed a flush of the WAL.
        WalNotFlushed = "wal_not_flushed",
        /// The next page is in another file.
        SegmentEnd = "segment_end",
    }
}

named! {
    growing
    /// A kind of writer of dirty pages. Each has its own [`Policy`](crate::Policy).
    Writer {
        /// A backend that needs a frame.
        Backend = "backend",
        /// The background writer.
        Bgwriter = "bgwriter",
        /// The checkpointer.
        Checkpointer = "checkpointer",
        /// A [`RingKind::BulkRead`] ring.
        BulkRead = "bulk_read",
        /// A [`RingKind::BulkWrite`] ring.
        BulkWrite = "bulk_write",
        /// A [`RingKind::Vacuum`] ring.
        Vacuum = "vacuum",
    }
}

named! {
    growing
    /// What a ring is for. A ring reuses a few frames, so that bulk work leaves the pool alone.
    RingKind {
        /// A large scan.
        BulkRead = "bulk_read",
        /// A large load.
        BulkWrite = "bulk_write",
        /// A pass that reads every page and changes some.
        Vacuum = "vacuum",
    }
}

impl RingKind {
    pub(crate) const fn context(self) -> Context {
        match self {
            RingKind::BulkRead => Context::BulkRead,
            RingKind::BulkWrite => Context::BulkWrite,
            RingKind::Vacuum => Context::Vacuum,
        }
    }

    pub(crate) const fn writer(self) -> Writer {
        self.context().ring_writer().unwrap()
    }
}
