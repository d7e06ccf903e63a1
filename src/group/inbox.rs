//! A role's mail, signals and timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded, select, unbounded};
use shmem_layout::{Mail, Message};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGTERM};
use signal_hook::iterator::Signals;

use crate::roles::WATCH;
use crate::run::{Run, SlotHandle, role_of};
use crate::sys::{SignalTrap, process};
use crate::{Error, Result, Role};

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Mail(Mail),
    Terminate,
    Reload,
    /// Our parent or a child has ended, or a name in the store's directory has gone.
    Nudge,
    Timer,
}

impl Event {
    fn from_signal(signal: i32) -> Self {
        match signal {
            SIGHUP => Self::Reload,
            SIGCHLD | SIGIO => Self::Nudge,
            _ => Self::Terminate,
        }
    }
}

/// A role's mailbox and its process's signals, as one stream of events.
#[derive(Debug)]
pub(super) struct Inbox {
    mail: Receiver<Mail>,
    signals: Receiver<i32>,
    /// The thread that has a host's signals, and gives them back when it ends.
    trapper: Option<JoinHandle<()>>,
    closed: Arc<AtomicBool>,
    run: Arc<Run>,
    role: Role,
}

fn failed(cause: std::io::Error) -> Error {
    Error::io("listen for messages and signals", cause)
}

impl Inbox {
    /// For a process that is a role and nothing else. It takes the signals for good.
    pub fn in_role(me: &SlotHandle) -> Result<Self> {
        let mut incoming =
            Signals::new([SIGTERM, SIGINT, SIGHUP, SIGCHLD, SIGIO]).map_err(failed)?;
        process::hear_of_parents_end();
        let (sender, signals) = bounded(8);
        let forward = move || {
            incoming
                .forever()
                .try_for_each(|signal| sender.send(signal))
        };
        std::thread::Builder::new().spawn(forward).map_err(failed)?;
        Self::open(me, signals)
    }

    /// For `serve`, whose host gets its signals back.
    pub fn in_host(me: &SlotHandle) -> Result<Self> {
        let (trap, (sender, signals)) = (SignalTrap::set().map_err(failed)?, unbounded());
        let mut inbox = Self::open(me, signals)?;
        let closed = Arc::clone(&inbox.closed);
        let forward = move || {
            while let Some(signal) = trap.wait(|| closed.load(SeqCst)) {
                // The inbox outlives this thread.
                let _ = sender.send(signal);
            }
        };
        inbox.trapper = Some(std::thread::Builder::new().spawn(forward).map_err(failed)?);
        Ok(inbox)
    }

    fn open(me: &SlotHandle, signals: Receiver<i32>) -> Result<Self> {
        let closed = Arc::new(AtomicBool::new(false));
        let (mail_sender, mail) = bounded(0);
        let (segment, slot, is_closed) = (me.segment.clone(), me.id, Arc::clone(&closed));
        let forward_mail = move || {
            while !is_closed.load(SeqCst) {
                let mail = segment.head().mailboxes[slot.index()].receive(WATCH);
                if !mail.is_empty() && mail_sender.send(mail).is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new()
            .spawn(forward_mail)
            .map_err(failed)?;
        Ok(Self {
            mail,
            signals,
            trapper: None,
            closed,
            run: Arc::clone(&me.run),
            role: role_of(me.id),
        })
    }

    pub fn next(&self, timeout: Duration) -> Event {
        select! {
            recv(self.mail) -> mail => Event::Mail(mail.unwrap_or_default()),
            recv(self.signals) -> signal => signal.map_or(Event::Terminate, Event::from_signal),
            default(timeout) => Event::Timer,
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.closed.store(true, SeqCst);
        self.run.tell(self.role, Message::Look);
        if let Some(trapper) = self.trapper.take() {
            SignalTrap::wake_all();
            let _ = trapper.join();
        }
    }
}

/// A pause that doubles each time that it runs out, until something happens. So an idle group sleeps.
#[derive(Debug)]
pub(super) struct Drowse {
    shortest: Duration,
    longest: Duration,
    pause: Duration,
}

impl Drowse {
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        Self {
            shortest,
            longest,
            pause: shortest,
        }
    }

    /// The next pause.
    pub fn after(&mut self, is_active: bool) -> Duration {
        self.pause = match is_active {
            true => self.shortest,
            false => (2 * self.pause).min(self.longest),
        };
        self.pause
    }
}
