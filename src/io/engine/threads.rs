//! Blocking I/O on worker threads, for where io_uring is refused.

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::{Done, Engine, Extent};

const WORKERS_MAX: usize = 32;

type Channel<T> = (Sender<T>, Receiver<T>);

/// Workers start as they are needed, and end when the engine is dropped.
pub(super) struct Threads {
    orders: Channel<(usize, Extent)>,
    results: Channel<Done<usize>>,
    workers: usize,
    running: usize,
}

impl Threads {
    pub fn new() -> Threads {
        Threads {
            orders: unbounded(),
            results: unbounded(),
            workers: 0,
            running: 0,
        }
    }

    fn try_add_worker(&mut self) {
        let (orders, results) = (self.orders.1.clone(), self.results.0.clone());
        let work = move || {
            for (job, mut extent) in orders {
                let transferred = extent.finish(0);
                let _ = results.send(Done {
                    job,
                    extent,
                    transferred,
                });
            }
        };
        let worker = std::thread::Builder::new()
            .name("mp-io".to_owned())
            .spawn(work);
        self.workers += usize::from(worker.is_ok());
    }
}

impl Engine for Threads {
    fn name(&self) -> &'static str {
        "threads"
    }

    fn is_full(&self) -> bool {
        false
    }

    fn start(&mut self, ticket: usize, extent: Extent) -> Result<(), Extent> {
        if self.workers <= self.running && self.workers < WORKERS_MAX {
            self.try_add_worker();
        }
        if self.workers == 0 {
            return Err(extent);
        }
        self.orders
            .0
            .send((ticket, extent))
            .map_err(|unsent| unsent.0.1)?;
        self.running += 1;
        Ok(())
    }

    fn poll(&mut self) -> Option<Done<usize>> {
        self.results
            .1
            .try_recv()
            .ok()
            .inspect(|_| self.running -= 1)
    }

    fn wait(&mut self) -> Option<Done<usize>> {
        self.running = self.running.checked_sub(1)?;
        self.results.1.recv().ok()
    }
}
