//! The examples run, and reach the results that they claim.

// Their `main` functions are not called here.
#![allow(dead_code)]

#[path = "../../examples/async_tasks.rs"]
mod async_tasks;
#[path = "../../examples/queue.rs"]
mod queue;
#[path = "../../examples/worker_pool.rs"]
mod worker_pool;

use crate::common::{Client, Scratch};

#[test]
fn the_worker_pool_does_each_job_once() {
    let scratch = Scratch::new();
    let mut pool = Client::start(scratch.store(), |me| worker_pool::run(me.dir()).unwrap());
    pool.expect("1000 jobs done, 4 workers killed; the squares add up to 333833500");
    pool.finish();
}

#[test]
fn the_queue_keeps_its_order() {
    let scratch = Scratch::new();
    let mut queue = Client::start(scratch.store(), |me| queue::run(me.dir()).unwrap());
    queue.expect("372 messages passed in order through 124 slots");
    queue.finish();
}

#[test]
fn every_async_task_gets_a_slot() {
    let scratch = Scratch::new();
    let mut shop = Client::start(scratch.store(), |me| async_tasks::run(me.dir()).unwrap());
    shop.expect("5000 orders, 5000 sold");
    shop.finish();
}
