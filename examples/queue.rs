//! A durable, bounded queue on raw pages, which any number of threads and processes can share.
//!
//! Block 0 counts the messages pushed and popped. The other blocks are a ring of fixed slots. A push
//! alters a slot and a count in one change, so no kill or crash leaves one without the other.
//!
//! ```text
//! cargo run --example queue
//! ```

use std::error::Error;
use std::path::Path;
use std::thread;
use std::time::Duration;

use millpond::{Backend, Block, PAYLOAD_SIZE, Relation, Store};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A length byte and a message.
const SLOT_BYTES: usize = 256;
const SLOTS_PER_PAGE: u64 = (PAYLOAD_SIZE / SLOT_BYTES) as u64;
const RING_PAGES: u64 = 4;
const CAPACITY: u64 = RING_PAGES * SLOTS_PER_PAGE;
const PUSHED_AT: usize = 0;
const POPPED_AT: usize = 8;

struct Queue {
    relation: Relation,
    backend: Backend,
}

impl Queue {
    fn open(store: &Store, name: &str) -> Result<Queue> {
        let relation = store.relation(name)?;
        // New pages read as zeros, which is an empty queue.
        store.extend(&relation, 1 + RING_PAGES)?;
        Ok(Queue {
            relation,
            backend: store.backend()?,
        })
    }

    /// Returns false if the queue is full.
    fn push(&self, message: &[u8]) -> Result<bool> {
        let length =
            u8::try_from(message.len()).map_err(|_| "a message holds at most 255 bytes")?;
        let change = self.backend.change()?;
        // Everyone locks the counts first, so nobody deadlocks.
        let mut counts = change.page(self.relation.block(0))?;
        let pushed = count(&counts, PUSHED_AT);
        if pushed - count(&counts, POPPED_AT) == CAPACITY {
            return Ok(false);
        }
        let (block, offset) = self.slot(pushed);
        let mut page = change.page(block)?;
        page.write(offset, &[length])?;
        page.write(offset + 1, message)?;
        counts.write(PUSHED_AT, &(pushed + 1).to_le_bytes())?;
        // The commit unlocks the pages, so others go on while this thread waits for the disk.
        self.backend.flush(change.commit()?)?;
        Ok(true)
    }

    fn pop(&self) -> Result<Option<Vec<u8>>> {
        let change = self.backend.change()?;
        let mut counts = change.page(self.relation.block(0))?;
        let popped = count(&counts, POPPED_AT);
        if popped == count(&counts, PUSHED_AT) {
            return Ok(None);
        }
        let (block, offset) = self.slot(popped);
        let message = {
            let page = self.backend.read(block)?;
            page[offset + 1..][..page[offset].into()].to_vec()
        };
        counts.write(POPPED_AT, &(popped + 1).to_le_bytes())?;
        self.backend.flush(change.commit()?)?;
        Ok(Some(message))
    }

    fn slot(&self, position: u64) -> (Block, usize) {
        let slot = position % CAPACITY;
        let block = self.relation.block(1 + (slot / SLOTS_PER_PAGE) as u32);
        (block, (slot % SLOTS_PER_PAGE) as usize * SLOT_BYTES)
    }
}

fn count(page: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(
        *page[offset..]
            .first_chunk()
            .expect("counts lie inside the page"),
    )
}

fn main() -> Result<()> {
    run(tempfile::tempdir()?.path())
}

/// Passes messages from one thread to another through a new store in `dir`.
pub fn run(dir: &Path) -> Result<()> {
    const MESSAGES: u64 = 3 * CAPACITY;
    let pause = || thread::sleep(Duration::from_millis(1));
    let store = Store::open(dir)?;
    let (sender, receiver) = (Queue::open(&store, "mail")?, Queue::open(&store, "mail")?);

    let producer = thread::spawn(move || -> Result<()> {
        for number in 0..MESSAGES {
            while !sender.push(format!("message {number}").as_bytes())? {
                pause();
            }
        }
        Ok(())
    });
    let mut received = 0;
    loop {
        let finished = producer.is_finished();
        match receiver.pop()? {
            Some(message) if message == format!("message {received}").as_bytes() => received += 1,
            Some(_) => return Err("a message came out of turn".into()),
            None if finished => break,
            None => pause(),
        }
    }
    producer.join().expect("the producer does not panic")?;
    println!("{received} messages passed in order through {CAPACITY} slots");
    Ok(millpond::stop(dir)?)
}
