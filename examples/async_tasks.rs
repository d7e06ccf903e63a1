//! Maps from tokio.
//!
//! Calls on a map block, for a sync or a read of the disk, so they go to `spawn_blocking`. Each is
//! given the `Store`, which lends it a slot and makes it wait if there is none. Hundreds of threads
//! then share their syncs.
//!
//! ```text
//! cargo run --example async_tasks
//! ```

use std::error::Error;
use std::path::Path;

use millpond::Store;
use millpond::kv::Map;
use tokio::task::{JoinSet, spawn_blocking};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ORDERS: u32 = 5000;
const PRODUCTS: u32 = 50;

fn main() -> Result<()> {
    run(tempfile::tempdir()?.path())
}

/// Takes orders on a new store in `dir`.
pub fn run(dir: &Path) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(take_orders(Shop::open(dir)?))?;
    Ok(millpond::stop(dir)?)
}

/// Cheap to clone into each task.
#[derive(Clone)]
struct Shop {
    store: Store,
    orders: Map,
    sold: Map,
}

impl Shop {
    fn open(dir: &Path) -> Result<Shop> {
        let store = Store::open(dir)?;
        let (orders, sold) = (Map::open(&store, "orders")?, Map::open(&store, "sold")?);
        Ok(Shop {
            store,
            orders,
            sold,
        })
    }

    /// Records an order and counts it, durably and as one.
    async fn order(self, id: u32, product: String) -> Result<()> {
        let record = move || {
            self.store.transaction(|tx| {
                let sold = self.sold.get(tx, &product)?;
                let sold = sold.map_or(Ok(0), |count| number(&count))?;
                self.sold.put(tx, &product, (sold + 1).to_string())?;
                Ok(self.orders.put(tx, id.to_be_bytes(), &product)?)
            })
        };
        spawn_blocking(record).await?
    }
}

fn number(text: &[u8]) -> Result<u32> {
    Ok(str::from_utf8(text)?.parse()?)
}

async fn take_orders(shop: Shop) -> Result<()> {
    let order = |id| shop.clone().order(id, format!("product {}", id % PRODUCTS));
    for outcome in JoinSet::from_iter((0..ORDERS).map(order)).join_all().await {
        outcome?;
    }

    // A scan that owns its view can be kept across an await, and sent to any thread.
    let sales = shop.sold.iter(shop.store.view()?);
    let add_up = || sales.map(|entry| number(&entry?.1)).sum::<Result<u32>>();
    let sold = spawn_blocking(add_up).await??;
    let orders = spawn_blocking(move || shop.orders.len(&shop.store)).await??;
    println!("{orders} orders, {sold} sold");
    Ok(())
}
