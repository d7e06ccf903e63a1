//! `page read` and `page write`.

use std::io::{self, Read, Write};

use anyhow::{Context, ensure};
use millpond::PAYLOAD_SIZE;
use millpond::kv::Map;

use super::format::Format;
use super::relations;
use super::target::Target;

/// Read or write one page
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  echo hello | millpond page write data notes 0
  millpond page read data notes 0 | head -n 1")]
pub enum Page {
    /// Print a page's payload, all 8,128 bytes of it
    #[command(after_help = "Example:\n  millpond page read data notes 0 | xxd | head")]
    Read(Address),
    /// Replace a page's payload with standard input, padded with zeros
    ///
    /// Makes the store and the relation if need be, and grows the relation to hold the page.
    /// It refuses a key-value map. The old page
    /// is not read, so this also replaces one that is damaged.
    #[command(after_help = "Example:\n  echo hello | millpond page write data notes 0")]
    Write {
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, clap::Args)]
pub struct Address {
    #[command(flatten)]
    target: Target,
    /// The relation
    name: String,
    /// The page's number, from 0
    block: u32,
}

impl Page {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Read(address) => read(&address),
            Self::Write { address, format } => write(&address, &format),
        }
    }
}

fn read(address: &Address) -> anyhow::Result<()> {
    let store = address.target.open()?;
    let block = store.existing_relation(&address.name)?.block(address.block);
    // A copy, so that a slow reader of our output holds up no writer of the page.
    let payload = store.backend()?.read(block)?.to_vec();
    let mut stdout = io::stdout();
    let written = stdout.write_all(&payload).and_then(|()| stdout.flush());
    written.context("cannot write to standard output")
}

fn write(address: &Address, format: &Format) -> anyhow::Result<()> {
    let mut payload = Vec::new();
    io::stdin()
        .take(PAYLOAD_SIZE as u64 + 1)
        .read_to_end(&mut payload)
        .context("cannot read standard input")?;
    ensure!(
        payload.len() <= PAYLOAD_SIZE,
        "the input is longer than a page's {PAYLOAD_SIZE} bytes; `millpond import` takes any length"
    );

    let store = address.target.create_for(&address.name)?;
    let backend = store.backend()?;
    ensure!(
        Map::open_existing(&backend, &address.name).is_err(),
        "relation {:?} is a key-value map, which this would damage; use `millpond kv put`",
        address.name
    );
    let relation = relations::grow(&store, &address.name, |relation| {
        let block = relation.block(address.block);
        let change = backend.change()?;
        change.overwrite(block)?.write(0, &payload)?;
        backend.flush(change.commit()?)
    })?;
    relations::confirm(format, &relation)
}
