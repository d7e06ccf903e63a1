//! A client process that does one job after another for the rig.
//!
//! It hears `JOB NUMBER`, where the number is the churn's position. It says `acked N` and
//! `step N` as things become durable, and ends each job with `done ...`, `failed KIND ...`
//! or `panicked ...`.

use millpond::__private::lab;
use millpond::{Change, ErrorKind, LockMode, Result, RingKind, Store};

use super::{backup, churn};
use crate::common::bank::{self, ACCOUNTS, Bank};
use crate::common::pond::{assert_no_leaks, assert_sound, number_in, numbers, small};
use crate::common::{Me, Signal, signal, wait_until};

/// Every job but `Close` and `Stop` first opens the store, unless it is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Open,
    Close,
    Stop,
    /// Commits and rolls back transfers, and flushes some of them.
    Transfer,
    /// The same through a vacuum ring.
    Vacuum,
    /// Appends pages to a fresh relation through a bulk-write ring, and truncates it.
    Append,
    /// Streams the accounts, and reads the relations that are being churned, also through a view.
    Scan,
    /// One whole round of the churn.
    Churn,
    /// Grows the pool, and shrinks it again while some of its pages are held.
    Resize,
    /// Transfers, and then waits until the log has come to rest. Nobody else may be committing.
    Rest,
    Checkpoint,
    Snapshot,
    /// Restores a snapshot beside the store, for the next `Audit` to check.
    Restore,
    /// Reads the statistics, the residency and the status.
    Stats,
    /// Dies in the middle of a change.
    Die,
    /// Waits until the dead are reaped.
    Settle,
    /// Checks a quiet store, and tells the churn's position and each lane's count.
    Audit,
}

impl Job {
    #[rustfmt::skip]
    const ALL: [Job; 17] = {
        use Job::*;
        [Open, Close, Stop, Transfer, Vacuum, Append, Scan, Churn, Checkpoint, Snapshot, Stats,
         Resize, Rest, Restore, Die, Settle, Audit]
    };
}

const TRANSFERS: u32 = 100;

/// Takes the store's settings and the agent's lane as arguments.
pub fn main(me: &Me) {
    // The standard error is every test's, and would not show which one a panic belongs to.
    std::panic::set_hook(Box::new(|panic| {
        println!("panicked {}", panic.to_string().replace('\n', " "));
    }));
    let mut agent = None;
    while let Some(line) = me.hear() {
        let (name, position) = line.split_once(' ').unwrap();
        let job = Job::ALL.into_iter().find(|job| format!("{job:?}") == name);
        let outcome = match job.unwrap() {
            Job::Close => Ok(String::new()),
            Job::Stop => millpond::stop(me.dir()).map(|()| String::new()),
            job => (agent.take().map_or_else(|| Agent::open(me), Ok))
                .and_then(|open| agent.insert(open).work(job, position.parse().unwrap())),
        };
        if outcome.is_err() || matches!(job, Some(Job::Close | Job::Stop)) {
            agent = None;
        }
        match outcome {
            Ok(report) => me.say(format!("done {report}")),
            Err(error) => me.say(format!("failed {:?} {error}", error.kind())),
        }
    }
}

struct Agent<'m> {
    me: &'m Me,
    lane: usize,
    store: Store,
    bank: Bank,
}

impl Agent<'_> {
    fn open(me: &Me) -> Result<Agent<'_>> {
        let store = small(&me.arg::<String>(0)).open(me.dir())?;
        Ok(Agent {
            me,
            lane: me.arg(1),
            bank: retry(|| Bank::open(&store))?,
            store,
        })
    }

    fn work(&self, job: Job, position: usize) -> Result<String> {
        match job {
            Job::Open | Job::Close | Job::Stop => {}
            Job::Transfer => {
                let backend = self.store.backend()?;
                self.transfer(&backend, || backend.change())?;
            }
            Job::Vacuum => {
                let backend = self.store.backend()?;
                let ring = backend.ring(RingKind::Vacuum);
                self.transfer(&backend, || ring.change())?;
            }
            Job::Append => self.append()?,
            Job::Scan => retry(|| self.scan())?,
            Job::Churn => {
                for step in (position..).take(churn::STEPS) {
                    retry(|| churn::perform(&self.store, step % churn::STEPS))?;
                    self.me.say(format!("step {}", (step + 1) % churn::STEPS));
                }
            }
            Job::Resize => self.resize()?,
            Job::Rest => self.rest()?,
            Job::Checkpoint => self.store.checkpoint()?,
            Job::Snapshot => self.snapshot()?,
            Job::Restore => backup::restore(&self.store)?,
            Job::Stats => {
                self.store.stats();
                self.store.residency()?;
                millpond::status(self.me.dir())?;
            }
            Job::Die => self.die()?,
            Job::Settle => assert_no_leaks(&self.store),
            Job::Audit => return self.audit(),
        }
        Ok(String::new())
    }

    fn transfer<'b>(
        &self,
        backend: &millpond::Backend,
        begin: impl Fn() -> Result<Change<'b>>,
    ) -> Result<()> {
        for round in 1..=TRANSFERS {
            retry(|| {
                let change = begin()?;
                let number = self.bank.transfer(&change, self.lane)?;
                if round % 7 == 0 {
                    return Ok(());
                }
                let lsn = change.commit()?;
                if round % 10 == 0 {
                    backend.flush(lsn)?;
                    self.me.say(format!("acked {number}"));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn append(&self) -> Result<()> {
        retry(|| self.store.drop_relation(&self.store.relation("heap")?))?;
        let (backend, heap) = (self.store.backend()?, self.store.relation("heap")?);
        let ring = backend.ring(RingKind::BulkWrite);
        for _ in 0..48 {
            retry(|| {
                let change = ring.change()?;
                let mut page = change.next_page(&heap)?;
                page.write(0, &(u64::from(page.block().number()) + 1).to_le_bytes())?;
                change.commit()
            })?;
        }
        retry(|| self.store.truncate(&heap, 40))
    }

    fn scan(&self) -> Result<()> {
        let backend = self.store.backend()?;
        let mut lock = backend.lock("scan", LockMode::Shared)?;
        lock.upgrade()?;
        churn::position(&*self.store.view()?);
        let ring = backend.ring(RingKind::BulkRead);
        let half = u64::from(ACCOUNTS / 2);
        let through_ring = ring.stream(self.bank.accounts.blocks(0..half));
        for page in through_ring.chain(backend.stream(self.bank.accounts.blocks(half..half * 2))) {
            bank::balance(&page?);
        }
        let mut churned = self.store.relations()?;
        churned.retain(|relation| relation.name().starts_with(churn::PREFIX));
        for block in churned.iter().flat_map(|relation| relation.blocks(0..12)) {
            match backend.read(block) {
                Ok(page) => assert!(number_in(&page) <= churn::STEPS as u64),
                Err(gone) if matches!(gone.kind(), ErrorKind::PastEnd | ErrorKind::StaleHandle) => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn resize(&self) -> Result<()> {
        let resize = |size| retry(|| self.store.set("pool_size", size));
        for size in ["2M", "4M"] {
            resize(size)?;
            let backend = self.store.backend()?;
            for block in self.bank.accounts.blocks(0..ACCOUNTS.into()) {
                retry(|| backend.read(block).map(drop))?;
            }
            // Many, and freed one by one, so that the shrink is sure to get some by waiting for them.
            let spread = self.bank.accounts.blocks(0..ACCOUNTS.into()).step_by(16);
            let held = spread.map(|block| retry(|| backend.read(block)));
            let held = held.collect::<Result<Vec<_>>>()?;
            std::thread::scope(|scope| {
                let shrinking = scope.spawn(|| resize("512K"));
                for page in held {
                    std::thread::sleep(std::time::Duration::from_millis(3));
                    drop(page);
                }
                shrinking.join().unwrap()
            })?;
        }
        resize("1M")
    }

    fn rest(&self) -> Result<()> {
        let backend = self.store.backend()?;
        // Twice, since a log that ends just where its memory does has none to give back.
        for _ in 0..2 {
            self.transfer(&backend, || backend.change())?;
            wait_until("the log is at rest", || {
                lab::is_log_at_rest(&self.store).unwrap()
            });
        }
        Ok(())
    }

    fn snapshot(&self) -> Result<()> {
        match retry(|| backup::take(&self.store, None)) {
            // The writers may outrun it.
            Err(error) if error.kind() == ErrorKind::SnapshotTooOld => Ok(()),
            outcome => outcome,
        }
    }

    fn die(&self) -> Result<()> {
        let backend = self.store.backend()?;
        retry(|| {
            let change = backend.change()?;
            self.bank.transfer(&change, self.lane)?;
            signal(std::process::id(), Signal::SIGKILL);
            Ok(())
        })
    }

    fn audit(&self) -> Result<String> {
        assert_sound(&self.store);
        backup::audit(&self.store)?;
        if let Ok(heap) = self.store.existing_relation("heap") {
            let pages = numbers(&self.store, &heap);
            let mut pairs = pages.iter().zip(1..);
            assert!(
                pairs.all(|(&found, own)| found == own || found == 0),
                "{pages:?}"
            );
        }
        let (position, counts) = (
            churn::position(&self.store.backend()?),
            self.bank.audit(&self.store)?,
        );
        self.store.flush()?;
        let counts: Vec<_> = counts.iter().map(u64::to_string).collect();
        Ok(format!("{position} {}", counts.join(" ")))
    }
}

fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if error.is_retryable() => std::thread::yield_now(),
            outcome => return outcome,
        }
    }
}
