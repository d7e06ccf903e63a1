//! Messages to the roles. All are hints: the work owed is state elsewhere in the segment.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crate::sync::{AtomicU32, Row, Shared};
use crate::tag::TagCell;
use crate::{Bell, Tag};

const QUEUE_LENGTH: usize = 64;

/// What a role can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// There is work, or a setting has changed, or the run has ended: look.
    Look,
    /// To the supervisor: somebody has waited long, so check for the dead.
    CheckForDead,
    /// To the supervisor: if the group has no users, stop without lingering.
    MakeWay,
    /// To the supervisor: a user has joined, and may be gone again before the next look.
    Joined,
}

/// The messages that were waiting in a mailbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mail(u32);

impl Mail {
    /// Whether `message` is among them.
    pub fn has(self, message: Message) -> bool {
        self.0 & 1 << message as u32 != 0
    }

    /// Whether there were none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// One role's mailbox. Equal messages merge, so it is never full and no sender can jam it.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Mailbox {
    waiting: AtomicU32,
    bell: Bell,
    needed: AtomicU32,
}

impl Mailbox {
    /// Leaves a message.
    pub fn post(&self, message: Message) {
        self.waiting.fetch_or(1 << message as u32, SeqCst);
        crash_point!("mailbox.posted");
        self.bell.ring();
    }

    /// [`Self::post`], which is heard even if an earlier sender died half way through ringing.
    pub fn insist(&self, message: Message) {
        self.bell.listen();
        self.post(message);
    }

    /// Whether there has been work for the role, so that it should have a process.
    pub fn is_needed(&self) -> bool {
        self.needed.load(SeqCst) != 0
    }

    /// Sets [`Self::is_needed`], and says whether that is news.
    pub fn mark_needed(&self) -> bool {
        !self.is_needed() && self.needed.swap(1, SeqCst) == 0
    }

    /// Takes all messages, waiting up to `timeout` for the first.
    pub fn receive(&self, timeout: Duration) -> Mail {
        let ticket = self.bell.listen();
        if self.waiting.load(SeqCst) == 0 {
            self.bell.sleep(ticket, timeout);
        }
        Mail(self.waiting.swap(0, SeqCst))
    }
}

/// Consecutive pages that a backend wants a role to read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The first page.
    pub first: Tag,
    /// How many.
    pub pages: u16,
    /// The context to account the I/O to.
    pub context: u16,
}

#[derive(Debug, Shared)]
#[repr(C)]
struct Cell {
    first: TagCell,
    pages_and_context: AtomicU32,
}

/// Requests from one slot to one role.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct RequestQueue {
    pushed: AtomicU32,
    popped: AtomicU32,
    cells: Row<Cell, QUEUE_LENGTH>,
}

impl RequestQueue {
    /// Adds a request, or drops it if the role is too far behind. The caller is the slot.
    pub fn push(&self, request: Request) {
        let pushed = self.pushed.load(Relaxed);
        if (pushed.wrapping_sub(self.popped.load(Acquire)) as usize) < QUEUE_LENGTH {
            let cell = &self.cells[pushed as usize % QUEUE_LENGTH];
            cell.first.store(request.first);
            let packed = u32::from(request.pages) << 16 | u32::from(request.context);
            cell.pages_and_context.store(packed, Relaxed);
            self.pushed.store(pushed.wrapping_add(1), Release);
        }
    }

    /// Takes the oldest request. The caller is the role.
    pub fn pop(&self) -> Option<Request> {
        let popped = self.popped.load(Relaxed);
        if popped == self.pushed.load(Acquire) {
            return None;
        }
        let cell = &self.cells[popped as usize % QUEUE_LENGTH];
        let (first, packed) = (cell.first.load(), cell.pages_and_context.load(Relaxed));
        self.popped.store(popped.wrapping_add(1), Release);
        Some(Request {
            first,
            pages: (packed >> 16) as u16,
            context: packed as u16,
        })
    }
}
