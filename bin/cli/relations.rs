//! `list`, `extend`, `truncate`, `copy`, `rename` and `drop`: commands about whole relations.

use anyhow::ensure;
use millpond::{ErrorKind, Fork, MAX_PAGES, PAGE_SIZE, Relation, Store};
use serde_json::{Value, json};

use super::format::{Format, Table};
use super::target::{Target, retry};
use crate::common::sizes::human_bytes;

/// List the relations and their sizes
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond list data --json | jq -r '.relations[].name'")]
pub struct List {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let mut table = Table::new(1, ["NAME", "PAGES", "SIDE PAGES", "SIZE"]);
        let mut listed = Vec::new();
        for relation in store.relations()? {
            let sizes = match fork_sizes(&relation) {
                Err(error) if error.kind() == ErrorKind::StaleHandle => continue, // Just dropped.
                sizes => sizes?,
            };
            let total: u64 = sizes.iter().sum();
            table.row([
                relation.name().to_owned(),
                sizes[0].to_string(),
                (total - sizes[0]).to_string(),
                human_bytes(total * PAGE_SIZE as u64),
            ]);
            listed.push(as_json(&relation, &sizes));
        }
        self.format.print(&json!({ "relations": listed }), table)
    }
}

/// Grow a relation to that many pages of zeros
///
/// Makes the store and the relation if need be. A relation that is already as large stays as it is.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond extend data accounts 131072
  millpond extend data scratch 1000000 --set extend_method=sparse")]
pub struct Extend {
    #[command(flatten)]
    target: Target,
    /// The relation
    name: String,
    /// Its new size, in pages of 8 KiB
    pages: u64,
    #[command(flatten)]
    format: Format,
}

impl Extend {
    pub fn run(self) -> anyhow::Result<()> {
        ensure!(
            self.pages <= MAX_PAGES,
            "{} pages is past the limit; a relation holds at most {MAX_PAGES}",
            self.pages
        );
        let store = self.target.create_for(&self.name)?;
        let relation = grow(&store, &self.name, |relation| {
            store.extend(relation, self.pages)?;
            // Extending to nothing logs nothing, which would leave a creation unflushed.
            store.flush()
        })?;
        confirm(&self.format, &relation)
    }
}

/// Shrink a relation to that many pages, and give the space back
///
/// A relation that is already as small stays as it is.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond truncate data scratch 0")]
pub struct Truncate {
    #[command(flatten)]
    target: Target,
    /// The relation
    name: String,
    /// Its new size, in pages of 8 KiB
    pages: u64,
    #[command(flatten)]
    format: Format,
}

impl Truncate {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let relation = store.existing_relation(&self.name)?;
        retry(|| store.truncate(&relation, self.pages))?;
        confirm(&self.format, &relation)
    }
}

/// Copy a relation, with all its forks
///
/// The copy is of one moment, appears whole or not at all, and keeps the holes. Writers to FROM go on.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond copy data accounts accounts-before-upgrade")]
pub struct Copy {
    #[command(flatten)]
    target: Target,
    /// The relation to copy
    from: String,
    /// A name that is not yet taken
    to: String,
    #[command(flatten)]
    format: Format,
}

impl Copy {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let source = store.existing_relation(&self.from)?;
        let copy = retry(|| store.copy(&source, &self.to))?;
        confirm(&self.format, &copy)
    }
}

/// Give a relation or a map another name, atomically
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond rename data index-new index --replace")]
pub struct Rename {
    #[command(flatten)]
    target: Target,
    /// The relation or map
    from: String,
    /// Its new name
    to: String,
    /// Drop whatever has that name, in the same step
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    format: Format,
}

impl Rename {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let relation = store.existing_relation(&self.from)?;
        let renamed = retry(|| match store.rename(&relation, &self.to) {
            Err(taken) if taken.kind() == ErrorKind::AlreadyExists && self.replace => {
                store.replace(&store.existing_relation(&self.to)?, &relation)
            }
            Err(taken) if taken.kind() == ErrorKind::AlreadyExists => {
                let message = format!(
                    "{:?} already exists; add --replace to drop it, or choose another name",
                    self.to
                );
                Err(millpond::Error::new(ErrorKind::AlreadyExists, message))
            }
            renamed => renamed,
        })?;
        confirm(&self.format, &renamed)
    }
}

/// Remove a relation, and give its space back
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  millpond drop data scratch")]
pub struct Drop {
    #[command(flatten)]
    target: Target,
    /// The relation
    name: String,
    #[command(flatten)]
    format: Format,
}

impl Drop {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.open()?;
        let relation = store.existing_relation(&self.name)?;
        retry(|| store.drop_relation(&relation))?;
        self.format.confirm(&json!({ "dropped": self.name }))
    }
}

/// Runs `add_pages` on the named relation, creating it first if need be. If that fails, a relation
/// that was created for it, and is still empty, goes again.
pub fn grow(
    store: &Store,
    name: &str,
    add_pages: impl Fn(&Relation) -> millpond::Result<()>,
) -> millpond::Result<Relation> {
    let (relation, created) = match store.create_relation(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => (store.relation(name)?, false),
        created => (created?, true),
    };
    retry(|| add_pages(&relation)).inspect_err(|_| {
        if created && fork_sizes(&relation).is_ok_and(|sizes| sizes.iter().sum::<u64>() == 0) {
            // The first error is the one to report.
            let _ = store.drop_relation(&relation);
        }
    })?;
    Ok(relation)
}

/// Under `--json`, prints the relation as `list` would.
pub fn confirm(format: &Format, relation: &Relation) -> anyhow::Result<()> {
    format.confirm(&as_json(relation, &fork_sizes(relation)?))
}

/// In pages, the main fork first.
fn fork_sizes(relation: &Relation) -> millpond::Result<Vec<u64>> {
    let forks = Fork::ALL.into_iter();
    forks.map(|fork| relation.fork(fork).pages()).collect()
}

fn as_json(relation: &Relation, sizes: &[u64]) -> Value {
    json!({
        "name": relation.name(),
        "pages": sizes[0],
        "side_pages": sizes[1..],
        "id": relation.id(),
        "unlogged": relation.is_unlogged(),
    })
}
