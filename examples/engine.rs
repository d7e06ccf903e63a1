//! A small storage engine on pages: a table of stock with a sorted index, shared by any processes.
//!
//! `cargo run --example engine -- DIR`. docs/engines.md explains each technique.

use std::error::Error;
use std::path::Path;
use std::rc::Rc;

use millpond::{
    Backend, Block, ErrorKind, LockMode, OwnedChange, OwnedPageRef, PAYLOAD_SIZE, Relation, Result,
    Store, View,
};

/// A row is an item's number and its quantity. Item zero marks a place that is free.
const ROW_BYTES: usize = 16;
const ROWS_PER_PAGE: usize = PAYLOAD_SIZE / ROW_BYTES;
/// Whoever follows the index holds this shared, and whoever moves rows holds it alone.
const LAYOUT: &str = "stock: layout";

type Row = [u64; 2];

fn rows_in(page: &[u8]) -> impl Iterator<Item = Row> {
    let words = |row: &[u8]| [0, 8].map(|at| u64::from_le_bytes(*row[at..].first_chunk().unwrap()));
    page.chunks_exact(ROW_BYTES).map(words)
}

fn bytes_of(rows: &[Row]) -> Vec<u8> {
    rows.iter()
        .flatten()
        .flat_map(|word| word.to_le_bytes())
        .collect()
}

/// Changes and long changes may have to give way to others. Then they start again.
fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if error.is_retryable() => {}
            outcome => return outcome,
        }
    }
}

/// Every row as of one moment. It owns its view and its page, so it can be kept anywhere.
struct Cursor {
    view: Rc<View>,
    blocks: Box<dyn Iterator<Item = Block>>,
    place: Option<(OwnedPageRef, usize)>,
}

impl Cursor {
    fn next_row(&mut self) -> Result<Option<Row>> {
        loop {
            if let Some((page, next)) = &mut self.place
                && let Some(row) = rows_in(page).nth(*next).filter(|&[item, _]| item != 0)
            {
                *next += 1;
                return Ok(Some(row));
            }
            // Writers wait for a page that is held, in a view too.
            self.place = None;
            let Some(block) = self.blocks.next() else {
                return Ok(None);
            };
            self.place = Some((OwnedPageRef::read(Rc::clone(&self.view), block)?, 0));
        }
    }
}

struct Engine {
    store: Store,
    backend: Rc<Backend>,
    table: Relation,
    /// Counts sales. It is not worth logging, and starts from zero after a crash.
    counters: Relation,
}

impl Engine {
    fn open(dir: &Path) -> Result<Self> {
        let store = Store::open(dir)?;
        let counters = match store.create_unlogged_relation("counters") {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => store.relation("counters")?,
            created => created?,
        };
        store.extend(&counters, 1)?;
        store.relation("index")?;
        Ok(Self {
            backend: Rc::new(store.backend()?),
            table: store.relation("table")?,
            counters,
            store,
        })
    }

    /// Replaces all rows and the index, however large, or leaves both as they were.
    fn load(&self, rows: &[Row]) -> Result<()> {
        let _layout = self.backend.lock(LAYOUT, LockMode::Exclusive)?;
        let long = self.store.long_change(&[&self.table])?;
        long.truncate(&self.table, 0)?;
        let index = long.create_relation("next index")?;
        for (relation, rows) in [
            (&self.table, rows),
            (&index, &index_of(rows.iter().copied())),
        ] {
            for (number, rows) in (0..).zip(rows.chunks(ROWS_PER_PAGE)) {
                let change = long.change()?;
                change
                    .overwrite(relation.block(number))?
                    .write(0, &bytes_of(rows))?;
                change.commit()?;
            }
        }
        long.drop_relation(&long.relation("index")?)?;
        long.rename(&index, "index")?;
        long.commit().map(drop)
    }

    fn cursor(&self) -> Result<Cursor> {
        let view = self.store.view()?;
        Ok(Cursor {
            blocks: Box::new(self.table.blocks(0..view.pages(&self.table)?)),
            view: Rc::new(view),
            place: None,
        })
    }

    /// The page and the offset of an item's row. The caller holds the layout.
    fn find(&self, item: u64) -> Result<Option<(Block, usize)>> {
        let index = self.backend.relation("index")?;
        for page in self.backend.stream(index.blocks(0..index.pages()?)) {
            if let Some([_, row]) = rows_in(&page?).find(|&[found, _]| found == item) {
                let (block, nth) = (row as usize / ROWS_PER_PAGE, row as usize % ROWS_PER_PAGE);
                return Ok(Some((self.table.block(block as u32), nth * ROW_BYTES)));
            }
        }
        Ok(None)
    }

    /// Sells one, if there is one. A refusal only reads, and so keeps no other reader out.
    fn sell(&self, item: u64) -> Result<bool> {
        let _layout = self.backend.lock(LAYOUT, LockMode::Shared)?;
        let Some((block, offset)) = self.find(item)? else {
            return Ok(false);
        };
        let left = |page: &[u8]| {
            rows_in(&page[offset..])
                .next()
                .and_then(|row| row[1].checked_sub(1))
        };
        retry(|| {
            let (change, guard) = (self.backend.change()?, self.backend.read(block)?);
            if left(&guard).is_none() {
                return Ok(false);
            }
            let mut page = match change.try_upgrade(guard)? {
                Ok(page) => page,
                Err(guard) => {
                    drop(guard);
                    change.page(block)?
                }
            };
            let Some(left) = left(&page) else {
                return Ok(false);
            };
            page.write(offset, &bytes_of(&[[item, left]]))?;
            let mut counters = change.page(self.counters.block(0))?;
            let [sales, _] = rows_in(&counters).next().unwrap_or_default();
            counters.write(0, &(sales + 1).to_le_bytes())?;
            self.backend.flush(change.commit()?).map(|()| true)
        })
    }

    /// Starts a change that its caller keeps, and adds to, over several calls.
    fn begin(&self) -> Result<OwnedChange> {
        OwnedChange::begin(Rc::clone(&self.backend))
    }

    /// Frees the rows of the table's last page, gives its space back, and builds the index afresh.
    fn discard_last_page(&self) -> Result<()> {
        let mut layout = self.backend.lock(LAYOUT, LockMode::Shared)?;
        let pages = self.table.pages()?;
        if pages == 0 {
            return Ok(());
        }
        layout.upgrade()?;
        let (mut change, last) = (self.begin()?, self.table.block(pages as u32 - 1));
        for nth in 0..ROWS_PER_PAGE {
            change.edit(last, |page| page.write(nth * ROW_BYTES, &[0; ROW_BYTES]))?;
        }
        change.commit()?;
        self.store.truncate_if(&self.table, pages, pages - 1)?;

        let mut cursor = self.cursor()?;
        let rows =
            std::iter::from_fn(|| cursor.next_row().transpose()).collect::<Result<Vec<_>>>()?;
        let mut builder = self
            .store
            .build_replacement(&self.backend.relation("index")?)?;
        for (number, rows) in (0..).zip(index_of(rows).chunks(ROWS_PER_PAGE)) {
            builder.write(number, &bytes_of(rows))?;
        }
        builder.publish().map(drop)
    }
}

/// Each item with the number of its row, in order.
fn index_of(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut index: Vec<_> = rows
        .into_iter()
        .zip(0..)
        .map(|([item, _], row)| [item, row])
        .collect();
    index.sort_unstable();
    index
}

fn total(mut cursor: Cursor) -> Result<u64> {
    std::iter::from_fn(|| cursor.next_row().transpose())
        .map(|row| Ok(row?[1]))
        .sum()
}

/// Stocks 100,000 items, and sells and discards some while a report is open.
pub fn run(dir: &Path) -> Result<()> {
    let engine = Engine::open(dir)?;
    engine.load(&Vec::from_iter((1..=100_000).rev().map(|item| [item, 2])))?;
    let report = engine.cursor()?;
    let mut sold = 0;
    for item in [7_000, 7_000, 7_000, 50_000] {
        sold += u64::from(engine.sell(item)?);
    }
    engine.discard_last_page()?;
    sold += u64::from(engine.sell(1)?);
    let (then, now) = (total(report)?, total(engine.cursor()?)?);
    println!("sold {sold}; the report counts {then}, and there are now {now}");
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let dir = std::env::args_os().nth(1).ok_or("usage: engine DIR")?;
    Ok(run(dir.as_ref())?)
}
