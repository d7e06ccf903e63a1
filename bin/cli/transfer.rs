//! `import` and `export`: a file's bytes as the payloads of consecutive pages.
//!
//! Pages cannot say where the file ended, so block 0 of the last side fork holds a label:
//!
//! | Bytes  | Field                                                         |
//! |--------|---------------------------------------------------------------|
//! | 0..8   | `mpimport`                                                    |
//! | 8..12  | format version, 1                                             |
//! | 12..20 | the file's length, or all ones until the import has finished  |
//!
//! Numbers are little-endian. The relation appears together with its label, and the length is the
//! last thing committed, so a killed import never passes for a shorter file.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use indicatif::ProgressBar;
use millpond::{Backend, ErrorKind, Fork, PAYLOAD_SIZE, Relation, Ring, RingKind};
use serde_json::json;

use super::format::{Format, progress_bar};
use super::target::{Target, retry};
use crate::common::interrupt;
use crate::common::lines::open_input;
use crate::common::output::describe;

/// Bytes in one read of the input or write of the output: about 1 MiB of whole payloads.
const CHUNK_BYTES: usize = 128 * PAYLOAD_SIZE;
/// Few enough for the ring of the smallest pool.
const PAGES_PER_CHANGE: usize = 8;

/// Load any file into a new relation
///
/// Makes the store if need be. The pages go through a small ring of the pool, so they push nothing
/// else out. An import that fails or is interrupted leaves no relation.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond import data disk disk.img
  tar -c src | millpond import data sources - --set pool_size=16M")]
pub struct Import {
    #[command(flatten)]
    target: Target,
    /// A name that is not yet taken
    name: String,
    /// The file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        let input = open_input(&self.file)?;
        let store = self.target.create_for(&self.name)?;
        let backend = store.backend()?;
        interrupt::watch()?;
        let relation = self.create_relation(&backend)?;
        let length = self.fill(&backend, &relation, input).map_err(|error| {
            match store.drop_relation(&relation) {
                Ok(()) => {
                    // The WAL holds as much again, and a full disk needs that back too.
                    let _ = store.checkpoint();
                    error
                }
                // The run may have ended, or the disk be full and its reserve spent.
                Err(_) => anyhow!(
                    "{}; if the unfinished {:?} is still listed, `millpond drop` it first",
                    describe(&error),
                    self.name
                ),
            }
        })?;
        let pages = pages_for(length);
        self.format
            .confirm(&json!({ "name": self.name, "pages": pages, "bytes": length }))
    }

    /// A bulk build, because it alone makes a relation and its label in one step.
    fn create_relation(&self, backend: &Backend) -> anyhow::Result<Relation> {
        let store = backend.store();
        let published = store.build(&self.name).and_then(|mut builder| {
            builder.write_to(Label::FORK, 0, &Label::encode(Label::UNFINISHED))?;
            builder.publish()
        });
        if matches!(&published, Err(error) if error.kind() == ErrorKind::AlreadyExists) {
            // Fails with a better remedy if what is in the way is an unfinished import.
            Label::read_length(backend, &store.existing_relation(&self.name)?)?;
        }
        Ok(published?)
    }

    /// Returns the input's length, once all of it is durable.
    fn fill(
        &self,
        backend: &Backend,
        relation: &Relation,
        input: impl Read + Send + 'static,
    ) -> anyhow::Result<u64> {
        let metadata = self.file.metadata().ok().filter(|found| found.is_file());
        let progress = progress_bar(metadata.map(|file| file.len()))?;
        let ring = backend.ring(RingKind::BulkWrite);
        let chunks = read_in_background(input);
        let mut length = 0;
        loop {
            let received = chunks.recv_timeout(Duration::from_millis(100));
            // Before believing an end of input: Ctrl-C also ends the program that feeds our pipe.
            interrupt::check().context("nothing was imported")?;
            let chunk = match received {
                Ok(read) => read.with_context(|| format!("cannot read {}", self.file.display()))?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            for bytes in chunk.chunks(PAGES_PER_CHANGE * PAYLOAD_SIZE) {
                retry(|| write_pages(&ring, relation, pages_for(length), bytes))?;
                length += bytes.len() as u64;
            }
            progress.set_position(length);
        }
        retry(|| Label::write_length(backend, relation, length))?;
        Ok(length)
    }
}

fn write_pages(ring: &Ring, relation: &Relation, first: u64, bytes: &[u8]) -> millpond::Result<()> {
    let change = ring.change()?;
    for (number, payload) in (first..).zip(bytes.chunks(PAYLOAD_SIZE)) {
        let number = u32::try_from(number).map_err(|_| {
            let message = "the input does not fit in one relation; split it";
            millpond::Error::new(ErrorKind::TooLarge, message)
        })?;
        change.new_page(relation.block(number))?.write(0, payload)?;
    }
    change.commit().map(drop)
}

/// Reads while the caller writes. Every chunk but the last is full.
fn read_in_background(mut input: impl Read + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = crossbeam_channel::bounded(2);
    std::thread::spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let read = input
                .by_ref()
                .take(CHUNK_BYTES as u64)
                .read_to_end(&mut chunk);
            let is_last = !matches!(read, Ok(CHUNK_BYTES));
            if sender.send(read.map(|_| chunk)).is_err() || is_last {
                return;
            }
        }
    });
    receiver
}

/// Write a relation's bytes to standard output, as of one moment
///
/// An imported file comes back byte for byte. Any other relation gives the whole payload of
/// every page, and so does an imported one that has since been resized or written past its end.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond export data disk > disk.img
  millpond export data sources | tar -t")]
pub struct Export {
    #[command(flatten)]
    target: Target,
    /// The relation
    name: String,
}

impl Export {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let view = store.view()?;
        let relation = view.relation(&self.name)?;
        let imported = Label::read_length(&view, &relation)?;
        let pages = view.pages(&relation)?;
        let mut remaining = imported
            .filter(|&length| pages_for(length) == pages)
            .unwrap_or(pages * PAYLOAD_SIZE as u64);

        // Not `Stdout`, which would search every chunk for line ends.
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let progress = match output.is_terminal() {
            true => ProgressBar::hidden(),
            false => progress_bar(Some(remaining))?,
        };
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let ring = view.ring(RingKind::BulkRead);
        for page in ring.stream(relation.blocks(0..pages)) {
            let (page, wanted) = (page?, remaining.min(PAYLOAD_SIZE as u64));
            let (file, padding) = page.split_at(wanted as usize);
            chunk.extend_from_slice(file);
            if padding.iter().any(|&byte| byte != 0) {
                chunk.extend_from_slice(padding);
            }
            // The page is let go here, so a slow reader of our output holds up no writer.
            drop(page);
            remaining -= wanted;
            if chunk.len() == CHUNK_BYTES || remaining == 0 {
                let written = output.write_all(&chunk);
                written.context("cannot write to standard output")?;
                progress.inc(chunk.len() as u64);
                chunk.clear();
            }
        }
        Ok(())
    }
}

/// The page that the top of this file describes.
struct Label;

impl Label {
    const FORK: Fork = Fork::Side3;
    const MAGIC: &[u8; 8] = b"mpimport";
    const VERSION: [u8; 4] = 1u32.to_le_bytes();
    const UNFINISHED: u64 = u64::MAX;

    fn encode(length: u64) -> Vec<u8> {
        [Self::MAGIC, &Self::VERSION[..], &length.to_le_bytes()].concat()
    }

    /// Finishes an import, durably.
    fn write_length(backend: &Backend, relation: &Relation, length: u64) -> millpond::Result<()> {
        let change = backend.change()?;
        let mut page = change.page(relation.fork(Self::FORK).block(0))?;
        page.write(0, &Self::encode(length))?;
        backend.flush(change.commit()?)
    }

    /// `None` if the relation was not imported; an error if its import is unfinished.
    fn read_length(backend: &Backend, relation: &Relation) -> anyhow::Result<Option<u64>> {
        let (name, fork) = (relation.name(), relation.fork(Self::FORK));
        if backend.pages(&fork)? == 0 {
            return Ok(None);
        }
        let page = backend.read(fork.block(0))?;
        if !page.starts_with(Self::MAGIC) {
            return Ok(None);
        }
        ensure!(
            page[8..12] == Self::VERSION,
            "relation {name:?} was imported by a newer millpond; use that version"
        );
        match u64::from_le_bytes(page[12..20].try_into()?) {
            Self::UNFINISHED => bail!(
                "relation {name:?} holds an unfinished import; \
                 wait for it, or if it was killed, `millpond drop` it and import again"
            ),
            length => Ok(Some(length)),
        }
    }
}

fn pages_for(length: u64) -> u64 {
    length.div_ceil(PAYLOAD_SIZE as u64)
}
