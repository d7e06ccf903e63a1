//! Lists, checks and restores. Each is one scan; they differ in what it covers and what is kept.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::block::Entry;
use super::codec::Decompressor;
use super::documents::{Listed, Section};
use super::inventory::{Findings, Inventory, OnDamage};
use super::report::{Condition, Member, Report};
use super::scan::{Scan, Wanted};
use super::source::{Region, Source, UNNAMED};
use super::unpack::Batch;
use super::workers::{TaskBuffer, Workers};
use crate::{Error, ErrorKind, Restore, Result};

/// An archive to be listed, checked or restored. See the [module](super) for an example.
///
/// Something that is not an archive fails with [`ErrorKind::WrongFormat`], and an archive from a
/// later release with [`ErrorKind::Incompatible`].
#[must_use]
pub struct Archive<'r> {
    source: Source<'r>,
    workers: Workers,
    only: Option<HashSet<String>>,
    salvage: bool,
}

impl fmt::Debug for Archive<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archive")
            .field("source", &self.source.name())
            .field("workers", &self.workers)
            .field("only", &self.only)
            .field("salvage", &self.salvage)
            .finish()
    }
}

impl<'r> Archive<'r> {
    /// The archive in a file, a directory or a named pipe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        (Source::open(path).map(Self::new)).map_err(|error| error.with_path(path))
    }

    /// The archive in an open file. A regular file that is at its start is read by its index.
    pub fn from_file(file: File) -> Result<Self> {
        let source = Source::of_file(UNNAMED.to_owned(), file);
        (source.map(Self::new)).map_err(|cause| Error::io("examine the archive", cause))
    }

    /// The archive that `reader` gives, which is read once, to its end.
    pub fn from_reader(reader: impl Read + Send + 'r) -> Self {
        let (name, reader) = (UNNAMED.to_owned(), Box::new(reader));
        Self::new(Source::Stream { name, reader })
    }

    fn new(source: Source<'r>) -> Self {
        Self {
            source,
            workers: Workers::default(),
            only: None,
            salvage: false,
        }
    }

    /// Decompresses on this many threads, kept between 1 and [`MAX_JOBS`](super::MAX_JOBS).
    /// The default is one for each core up to eight.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.workers.set_jobs(jobs);
        self
    }

    /// Calls `watcher` often with the bytes of the archive passed and, if it is known, their total.
    pub fn progress(mut self, watcher: impl Fn(u64, Option<u64>) + Send + Sync + 'static) -> Self {
        self.workers.set_watcher(Arc::new(watcher));
        self
    }

    /// Once `flag` is set, ends soon with [`Cancelled`](crate::ErrorKind::Cancelled), and removes what it made.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.workers.cancel_on(flag);
        self
    }

    /// Makes [`restore`](Self::restore) bring back only these relations, and any named earlier.
    /// With an index, it reads no others.
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let only = self.only.get_or_insert_default();
        only.extend(names.into_iter().map(Into::into));
        self
    }

    /// Makes [`restore`](Self::restore) go on past damage and bring back the intact relations.
    /// A damaged one comes back only if [`only`](Self::only) names it, with zeros for lost pages.
    pub fn salvage(mut self, salvage: bool) -> Self {
        self.salvage = salvage;
        self
    }

    /// Says what the archive holds, from its index. If that is lost or out of reach, it goes by the
    /// headers of the blocks. Damage is not an error: see [`Report::damage`].
    pub fn list(self) -> Result<Report> {
        let mut reading = Reading::begin(&self.source, self.workers, OnDamage::Note);
        let index = reading.inventory.index.as_ref();
        if index.is_some_and(|index| self.source.holds(index))
            && self.source.check_preamble().is_ok()
        {
            reading.inventory.trust_index();
        } else {
            let regions = self.source.whole(index)?;
            reading.scan(regions, Wanted::Nothing, None)?;
        }
        Ok(reading.report(None, Condition::Complete))
    }

    /// Reads and verifies every block. Damage is not an error: see [`Report::damage`].
    pub fn check(self) -> Result<Report> {
        let mut reading = Reading::begin(&self.source, self.workers, OnDamage::Note);
        let regions = self.source.whole(reading.inventory.index.as_ref())?;
        reading.scan(regions, Wanted::Everything, None)?;
        Ok(reading.report(None, Condition::Intact))
    }

    /// Makes a new store in `dir`, which must be missing or empty. On return it is durable and
    /// stopped. After an error or a kill, `dir` does not open as a store.
    ///
    /// Fails with [`ErrorKind::Damaged`] at the first fault unless told to [`salvage`](Self::salvage),
    /// and with [`ErrorKind::NotFound`] if the archive lacks a relation named by [`only`](Self::only).
    pub fn restore(self, dir: impl AsRef<Path>) -> Result<Report> {
        let (source, only) = (self.source, self.only.as_ref());
        let on_damage = if self.salvage {
            OnDamage::Salvage
        } else {
            OnDamage::Stop
        };
        let mut reading = Reading::begin(&source, self.workers, on_damage);
        if !self.salvage {
            source.check_preamble()?;
            reading.require_contents(&source)?;
        }
        let regions = match (&reading.inventory.index, only) {
            (Some(_), Some(names)) => {
                reading.require_relations(names)?;
                source.sections(reading.sections_for(only))
            }
            (index, _) => source.whole(index.as_ref())?,
        };

        let restore = Restore::begin(dir.as_ref())?;
        let wanted = only.map_or(Wanted::Everything, Wanted::Named);
        let knows_last_names = reading.inventory.catalog.is_some();
        reading.scan(regions, wanted, Some(&restore))?;
        let report = reading.report(only, Condition::Intact);
        if let (false, Some(fault)) = (self.salvage, report.damage.first()) {
            return Err(refuse(fault));
        }
        only.map_or(Ok(()), |names| reading.require_relations(names))?;
        if let Some(names) = only.filter(|_| !knows_last_names) {
            reading.require_none_passed_over(names)?;
        }

        let is_kept = |member: &&Member| match member.condition {
            Condition::Damaged => only.is_some(),
            condition => condition.is_whole(),
        };
        let kept: Vec<_> = report
            .relations
            .iter()
            .filter(is_kept)
            .map(|it| it.id)
            .collect();
        let is_everything = only.is_none() && report.damage.is_empty();
        match &reading.inventory.head {
            Some(head) if !kept.is_empty() || report.damage.is_empty() => {
                let kept = (!is_everything).then_some(kept.as_slice());
                restore.finish(&head.manifest, report.log_bytes, kept)?;
                Ok(report)
            }
            _ => Err(reading.nothing_to_salvage(&report)),
        }
    }
}

/// One reading of an archive.
struct Reading {
    name: String,
    workers: Workers,
    /// Starts out with the whole table of contents, or empty.
    inventory: Inventory,
    /// Why the table of contents could not be read.
    without_contents: Option<Error>,
    findings: Findings,
}

impl Reading {
    fn begin(source: &Source<'_>, workers: Workers, on_damage: OnDamage) -> Self {
        let (inventory, without_contents) = match read_contents(source) {
            Ok(inventory) => (inventory, None),
            Err(error) => (Inventory::default(), Some(error)),
        };
        Self {
            name: source.name(),
            workers,
            inventory,
            without_contents,
            findings: Findings::new(on_damage),
        }
    }

    fn require_contents(&mut self, source: &Source<'_>) -> Result<()> {
        match self.without_contents.take() {
            Some(error) if !source.is_stream() => Err(error),
            _ => Ok(()),
        }
    }

    fn require_relations(&self, names: &HashSet<String>) -> Result<()> {
        let held: HashSet<_> = self
            .inventory
            .relations()
            .iter()
            .map(|it| &it.name)
            .collect();
        let Some(name) = names.iter().filter(|name| !held.contains(name)).min() else {
            return Ok(());
        };
        let message = format!(
            "{} holds no relation {name:?}; `millpond archive list` shows those that it holds",
            self.name
        );
        Err(Error::new(ErrorKind::NotFound, message).with_relation(name))
    }

    /// A stream tells only at its end that a relation which it has passed over has become a wanted one.
    fn require_none_passed_over(&self, names: &HashSet<String>) -> Result<()> {
        let wanted: HashSet<_> = self.relations(Some(names)).map(|it| it.id).collect();
        let mut at_first = self.inventory.head.iter().flat_map(|head| &head.relations);
        let Some(Listed { name, .. }) =
            at_first.find(|it| wanted.contains(&it.id) && !names.contains(&it.name))
        else {
            return Ok(());
        };
        let message = format!(
            "relation {name:?} was renamed during the dump, which {} told too late; restore from a file, or restore all of it",
            self.name
        );
        Err(Error::new(ErrorKind::InvalidInput, message).with_relation(name))
    }

    fn relations(&self, only: Option<&HashSet<String>>) -> impl Iterator<Item = &Listed> {
        let all = self.inventory.relations().iter();
        all.filter(move |it| only.is_none_or(|names| names.contains(&it.name)))
    }

    /// The entries that a restore of these relations needs.
    fn entries_for(&self, only: Option<&HashSet<String>>) -> HashSet<Entry> {
        let relations = self.relations(only).filter_map(Listed::entry);
        relations.chain([Entry::Log]).collect()
    }

    fn sections_for(&self, only: Option<&HashSet<String>>) -> impl Iterator<Item = &Section> {
        let entries = self.entries_for(only);
        let sections = self.inventory.index.iter().flat_map(|index| &index.0);
        sections.filter(move |section| entries.contains(&section.entry))
    }

    /// Scans `regions` once, while the workers unpack the wanted blocks into `restore`.
    fn scan(
        &mut self,
        regions: Vec<Region<'_>>,
        wanted: Wanted<'_>,
        restore: Option<&Restore>,
    ) -> Result<()> {
        let (workers, findings) = (&self.workers, &self.findings);
        let decompressors = workers.tools(|| Ok(Decompressor::default()))?;
        let mut scan = Scan::new(regions, wanted, &mut self.inventory, findings, workers);
        workers.run(
            |(batch, _): &mut (Batch, TaskBuffer)| {
                scan.fill(batch)?;
                Ok((!batch.is_empty()).then_some(()))
            },
            |(batch, buffer), ()| {
                let pieces = decompressors.with(|codec| batch.unpack(codec, buffer, findings));
                if let Some(restore) = restore {
                    (pieces.iter()).try_fold(&buffer[..], |data, it| it.write(restore, data))?;
                }
                Ok(())
            },
        )
    }

    /// Notes what no single block shows: that something is absent, or not as the index has it.
    fn audit(&self, only: Option<&HashSet<String>>) {
        let (inventory, name) = (&self.inventory, &self.name);
        if !inventory.has_contents() {
            let message = format!("{name} is cut short: it ends without its index");
            return self.findings.note(None, message);
        }
        let mut unproven = self.entries_for(only);
        for section in self.sections_for(only) {
            let tally = inventory.tallies.get(&section.entry);
            if tally.is_some_and(|tally| tally.is_whole() && tally.section == *section) {
                unproven.remove(&section.entry);
            }
        }
        for entry in unproven {
            let message = format!("the blocks of {name} are not those that its index lists");
            self.findings.note(Some(entry), message);
        }
    }

    fn report(&mut self, only: Option<&HashSet<String>>, whole: Condition) -> Report {
        // After other damage, the audit would only repeat it.
        if self.findings.is_clean() {
            self.audit(only);
        }
        let faults = self.findings.take();
        for (entry, &position) in &faults.broken_at {
            if let Some(tally) = self.inventory.tallies.get_mut(entry) {
                tally.break_at(position);
            }
        }
        Report::new(&self.inventory, self.relations(only), faults, whole)
    }

    fn nothing_to_salvage(&self, report: &Report) -> Error {
        let is_partial = |member: &Member| member.condition == Condition::Damaged;
        let remedy = match self.inventory.head {
            Some(_) if report.relations.iter().any(is_partial) => {
                "name a damaged one with --only to get what is left of it"
            }
            _ => "use another copy",
        };
        let message = format!(
            "no whole relation can be salvaged from {}; {remedy}",
            self.name
        );
        Error::new(ErrorKind::Damaged, message)
    }
}

/// An inventory that holds the whole table of contents and nothing else.
fn read_contents(source: &Source<'_>) -> Result<Inventory> {
    let (mut inventory, findings) = (Inventory::default(), Findings::new(OnDamage::Stop));
    let (regions, unwatched) = (Vec::from_iter(source.contents()), Workers::default());
    let mut scan = Scan::new(
        regions,
        Wanted::Nothing,
        &mut inventory,
        &findings,
        &unwatched,
    );
    match scan.fill(&mut Batch::default()) {
        // A `toc` with the wrong first bytes is a damaged part of an archive.
        Err(error) if error.kind() == ErrorKind::WrongFormat => {
            findings.note(None, format!("the `toc` of {} is damaged", source.name()));
        }
        outcome => outcome?,
    }
    let problem = match findings.take().kept.into_iter().next() {
        None if inventory.has_contents() && inventory.tallies.is_empty() => return Ok(inventory),
        None => format!(
            "{} is cut short or damaged: it ends without its index",
            source.name()
        ),
        Some(fault) => format!("the index cannot be read: {}", fault.message),
    };
    Err(refuse(&Error::new(ErrorKind::Damaged, problem)))
}

/// Adds the remedy to a fault that stops a restore.
fn refuse(fault: &Error) -> Error {
    let message = format!(
        "{fault}; `millpond archive check` says what is intact, and `restore --salvage` gets it out"
    );
    let error = Error::new(ErrorKind::Damaged, message);
    match fault.relation() {
        Some(name) => error.with_relation(name),
        None => error,
    }
}
