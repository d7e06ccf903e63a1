//! `kv`: key-value maps from the shell.

mod formats;
mod limits;
mod load;
mod sort;

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use millpond::kv::{MAX_VALUE_BYTES, Map};
use millpond::{Backend, Error, ErrorKind, Store};
use serde_json::json;

use crate::cli::format::{Format, Table};
use crate::cli::target::{Target, retry};
use formats::{Reading, Writer, Writing};
use limits::check_sizes;

const NO_OUTPUT: &str = "cannot write to standard output";

/// Read and write ordered key-value maps
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  millpond kv put data users ada 'Ada Lovelace'
  millpond kv get data users ada
  millpond kv scan data users | millpond kv load other users - --format escaped")]
pub enum Command {
    /// Set a key's value
    ///
    /// Makes the store and the map if need be.
    #[command(after_help = "\
Examples:
  millpond kv put data users ada 'Ada Lovelace'
  millpond kv put data photos ada - < ada.jpg")]
    Put {
        #[command(flatten)]
        at: Keyed,
        /// The value as it stands, or - for all of standard input
        #[arg(allow_negative_numbers = true)]
        value: OsString,
    },
    /// Print a key's value and a newline, or exit 1 if it has none
    #[command(after_help = "Example:\n  millpond kv get data photos ada --raw > ada.jpg")]
    Get {
        #[command(flatten)]
        at: Keyed,
        /// Print the value's bytes alone, with no newline
        #[arg(long)]
        raw: bool,
    },
    /// Remove a key, if it is there
    #[command(after_help = "Example:\n  millpond kv delete data users ada")]
    Delete(Keyed),
    /// Print entries in key order, as of one moment
    #[command(after_help = "\
Examples:
  millpond kv scan data users --from a --to n
  millpond kv scan data events --prefix 2031-03 --reverse --limit 10
  millpond kv scan data users --format csv --header > users.csv")]
    Scan(Scan),
    /// Put the entries of a file, in any order
    ///
    /// Makes the store and the map if need be. Of two entries with one key, the later wins. All
    /// of the file is loaded, or none of it.
    #[command(after_help = "\
Examples:
  millpond kv load data users users.tsv
  millpond kv load data users users.csv --format csv --header
  mdb_dump users.lmdb | millpond kv load data users - --format dump")]
    Load {
        #[command(flatten)]
        map: Named,
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        format: Format,
    },
    /// Count a map's keys and pages
    #[command(after_help = "Example:\n  millpond kv info data users --json | jq .keys")]
    Info {
        #[command(flatten)]
        map: Named,
        #[command(flatten)]
        format: Format,
    },
    /// List the maps
    #[command(after_help = "Example:\n  millpond kv list data --json | jq -r '.maps[].name'")]
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        format: Format,
    },
    /// Remove every key of a map at once, and give the space back
    #[command(after_help = "Example:\n  millpond kv clear data sessions")]
    Clear(Resizing),
    /// Pack a map's entries and give the other space back, while others use it
    #[command(after_help = "Example:\n  millpond kv compact data events --json | jq .pages")]
    Compact(Resizing),
}

#[derive(Debug, clap::Args)]
pub struct Resizing {
    #[command(flatten)]
    map: Named,
    #[command(flatten)]
    format: Format,
}

impl Resizing {
    fn run(&self, resize: impl Fn(&Map, &Backend) -> millpond::Result<()>) -> anyhow::Result<()> {
        let (backend, map) = self.map.open()?;
        let before = map.relation().pages()?;
        retry(|| resize(&map, &backend))?;
        let pages = map.relation().pages()?;
        let sizes = json!({ "map": self.map.map, "pages_before": before, "pages": pages });
        self.format.confirm(&sizes)
    }
}

#[derive(Debug, clap::Args)]
pub struct Named {
    #[command(flatten)]
    target: Target,
    /// The map's name
    map: String,
}

#[derive(Debug, clap::Args)]
pub struct Keyed {
    #[command(flatten)]
    map: Named,
    /// The key as it stands; put -- before one that starts with a dash
    #[arg(allow_negative_numbers = true)]
    key: OsString,
}

#[derive(Debug, clap::Args)]
pub struct Scan {
    #[command(flatten)]
    map: Named,
    /// Leave out the keys before this one
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    from: Option<OsString>,
    /// Leave out this key and those after it
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    to: Option<OsString>,
    /// Only the keys that start like this
    #[arg(long, allow_hyphen_values = true, conflicts_with_all = ["from", "to"])]
    prefix: Option<OsString>,
    /// Start from the last key
    #[arg(long)]
    reverse: bool,
    /// Stop after this many entries
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    writing: Writing,
}

impl Named {
    fn open(&self) -> anyhow::Result<(Backend, Map)> {
        let backend = self.target.open()?.backend()?;
        let map = Map::open_existing(&backend, &self.map)?;
        Ok((backend, map))
    }
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Put { at, value } => put(&at, value)?,
        Command::Get { at, raw } => get(&at, raw)?,
        Command::Delete(at) => {
            let (backend, map) = at.map.open()?;
            retry(|| map.delete(&backend, at.key.as_bytes()))?;
        }
        Command::Scan(arguments) => scan(&arguments)?,
        Command::Load {
            map,
            file,
            reading,
            format,
        } => {
            let keys = load::run(&map.target, &map.map, &file, reading)?;
            format.confirm(&json!({ "map": map.map, "keys": keys }))?;
        }
        Command::Info { map, format } => info(&map, &format)?,
        Command::List { target, format } => list(&target, &format)?,
        Command::Clear(resizing) => resizing.run(|map, backend| map.clear(backend))?,
        Command::Compact(resizing) => resizing.run(|map, backend| map.compact(backend))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The damage in every relation that is a map.
pub fn verify(store: &Store) -> anyhow::Result<Vec<Error>> {
    let mut damage = Vec::new();
    for relation in store.relations()? {
        let view = store.view()?;
        match retry(|| Map::open_existing(&view, relation.name())?.check(&view)) {
            Ok(report) => damage.extend(report.damage),
            Err(error) => match error.kind() {
                // Not a map, or dropped meanwhile.
                ErrorKind::WrongFormat | ErrorKind::NotFound => {}
                ErrorKind::Damaged | ErrorKind::Incompatible => damage.push(error),
                _ => return Err(error.into()),
            },
        }
    }
    Ok(damage)
}

fn put(at: &Keyed, value: OsString) -> anyhow::Result<()> {
    let (key, mut value) = (at.key.as_bytes(), value.into_vec());
    if value == b"-" {
        value.clear();
        let mut input = io::stdin().take(MAX_VALUE_BYTES as u64 + 1);
        input
            .read_to_end(&mut value)
            .context("cannot read standard input")?;
    }
    check_sizes(key, &value)?;
    let backend = at.map.target.create_for(&at.map.map)?.backend()?;
    let map = Map::open(&backend, &at.map.map)?;
    Ok(retry(|| map.put(&backend, key, &value))?)
}

fn get(at: &Keyed, raw: bool) -> anyhow::Result<()> {
    let found = at.map.target.glance(|store| {
        let backend = store.backend()?;
        let map = Map::open_existing(&backend, &at.map.map)?;
        retry(|| map.get(&backend, at.key.as_bytes()))
    });
    let Some(mut value) = found? else {
        bail!("map {:?} has no key {:?}", at.map.map, at.key);
    };
    let mut stdout = io::stdout();
    if !raw {
        if stdout.is_terminal() {
            value = formats::escaped(&value);
        }
        value.push(b'\n');
    }
    stdout
        .write_all(&value)
        .and_then(|()| stdout.flush())
        .context(NO_OUTPUT)
}

fn scan(arguments: &Scan) -> anyhow::Result<()> {
    let view = arguments.map.target.open()?.view()?;
    let map = Map::open_existing(&view, &arguments.map.map)?;
    let [from, to, prefix] = [&arguments.from, &arguments.to, &arguments.prefix]
        .map(|key| key.clone().map(OsString::into_vec));
    let bounds = (
        from.map_or(Bound::Unbounded, Bound::Included),
        to.map_or(Bound::Unbounded, Bound::Excluded),
    );
    let mut entries = match prefix {
        Some(prefix) => map.prefix(&view, prefix),
        None => map.range(&view, bounds),
    };
    let stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut writer = Writer::new(stdout, arguments.writing, io::stdout().is_terminal())?;
    for _ in 0..arguments.limit.unwrap_or(u64::MAX) {
        let entry = if arguments.reverse {
            entries.next_back_borrowed()
        } else {
            entries.next_borrowed()
        };
        let Some((key, value)) = entry? else { break };
        writer.write(key, value)?;
    }
    writer.finish()
}

fn list(target: &Target, format: &Format) -> anyhow::Result<()> {
    let names = Map::list(target.open()?)?;
    let mut table = Table::new(1, ["NAME"]);
    names.iter().for_each(|name| table.row([name.clone()]));
    let maps = Vec::from_iter(names.iter().map(|name| json!({ "name": name })));
    format.print(&json!({ "maps": maps }), table)
}

fn info(named: &Named, format: &Format) -> anyhow::Result<()> {
    let (backend, map) = named.open()?;
    let mut report = retry(|| map.check(&backend))?;
    if !report.damage.is_empty() {
        return Err(report.damage.swap_remove(0).into());
    }
    let figures = [
        ("keys", report.keys),
        ("depth", report.depth.into()),
        ("leaf_pages", report.leaf_pages),
        ("inner_pages", report.inner_pages),
        ("value_pages", report.value_pages),
        ("free_pages", report.free_pages),
        ("pending_pages", report.pending_pages),
    ];
    let lines = figures.map(|(name, figure)| format!("{:<14}{figure}", name.replace('_', " ")));
    format.print(&figures.into_iter().collect(), lines.join("\n"))
}
