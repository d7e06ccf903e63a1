//! The example engine runs, and reaches the result that it claims.

#[expect(dead_code, reason = "its `main` is not called here")]
#[path = "../../examples/engine.rs"]
mod engine;

use crate::common::{Client, Scratch};

#[test]
fn the_engine_reports_from_one_moment_while_it_sells_and_discards() {
    let scratch = Scratch::new();
    let mut engine = Client::start(scratch.store(), |me| engine::run(me.dir()).unwrap());
    // 100,000 rows leave 432 in the last page, and item 1 is among them.
    engine.expect("sold 3; the report counts 200000, and there are now 199133");
    engine.finish();
}
