//! `dump`, `restore`, `archive list` and `archive check`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use clap::error::ErrorKind::ArgumentConflict;
use clap::{Args, Subcommand, ValueEnum, ValueHint};
use millpond::archive::{self, Archive, Compression, Condition, MAX_JOBS, Member, Report, Summary};
use nix::fcntl::{FcntlArg, fcntl};
use serde_json::{Value, json};

use crate::common::{human_bytes, printable, stdout_has_no_reader};
use crate::format::{Format, Table, progress_bar};
use crate::interrupt;
use crate::target::Target;

/// The most that an ordinary user may ask for. The default of 64 KiB costs a wake-up per block.
const PIPE_BYTES: i32 = 1 << 20;

#[derive(Debug, Subcommand)]
pub enum Command {
    Dump(Dump),
    Restore(Restore),
    /// Look inside an archive
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  millpond archive list monday.dump
  millpond archive check monday.dump")]
    Archive(Inspect),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Dump(dump) => dump.run(),
        Command::Restore(restore) => restore.run().map(|()| ExitCode::SUCCESS),
        Command::Archive(inspect) => inspect.run(),
    }
}

/// Write a consistent backup of a store, without blocking its writers
///
/// The archive holds every commit made before the dump began. It takes its name only once it is
/// whole and durable, and never replaces a file.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  millpond dump data -f monday.dump
  millpond dump data -f monday -F directory -Z lz4 -j 4
  millpond dump data -Z zstd:9 | ssh vault 'cat > monday.dump'")]
pub struct Dump {
    #[command(flatten)]
    target: Target,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    file: Option<PathBuf>,
    /// The archive's format
    #[arg(
        short = 'F',
        long = "format",
        value_name = "FORMAT",
        default_value = "file"
    )]
    layout: Layout,
    /// none, lz4[:1 to 12], zstd[:1 to 22] or gzip[:1 to 9]
    #[arg(short = 'Z', long, value_name = "CODEC[:LEVEL]", default_value_t)]
    compress: Compression,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Layout {
    /// One file, which may go through a pipe
    #[value(alias = "f")]
    File,
    /// A file for each relation, and a table of contents
    #[value(alias = "d")]
    Directory,
}

// The `-j` flag.
#[derive(Debug, Args)]
struct Jobs {
    /// Threads for the codec [default: one for each core, up to 8]
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=MAX_JOBS as u64))]
    jobs: Option<usize>,
}

impl Dump {
    fn run(self) -> Result<ExitCode> {
        let is_standard_output = |path: &Path| path == "-" || path == "/dev/stdout";
        let path = self
            .file
            .as_deref()
            .filter(|&path| !is_standard_output(path));
        if path.is_none() {
            self.check_standard_output()?;
        }
        let mut dump = archive::Dump::new()
            .compression(self.compress)
            .progress(watcher());
        if let Some(jobs) = self.jobs.jobs {
            dump = dump.jobs(jobs);
        }
        let store = self.target.open()?;
        if path.is_some_and(|path| !is_pipe_or_device(path)) {
            dump = dump.cancel_on(interrupt::watch()?);
        }
        let outcome = match (path, self.layout) {
            (Some(path), Layout::Directory) => dump.to_directory(&store, path),
            (Some(path), Layout::File) if !is_pipe_or_device(path) => dump.to_file(&store, path),
            (Some(path), Layout::File) => {
                let device = File::options().write(true).open(path);
                stream(
                    &dump,
                    &store,
                    device.with_context(|| format!("cannot open {path:?}"))?,
                )
            }
            (None, _) => stream(&dump, &store, duplicate(io::stdout().as_fd())?),
        };
        drop(dump);
        let summary = match outcome {
            // Quiet, as for any closed pipe; but a dump that nobody took is no success.
            Err(_) if path.is_none() && stdout_has_no_reader() => return Ok(ExitCode::FAILURE),
            outcome => outcome?,
        };
        self.format.confirm(&json!({
            "relations": summary.relations,
            "log_bytes": summary.log_bytes,
            "archive_bytes": summary.archive_bytes,
        }))?;
        Ok(ExitCode::SUCCESS)
    }

    fn check_standard_output(&self) -> Result<()> {
        let needs_path = |flag| {
            let reason =
                format!("{flag} needs -f PATH, since the archive would go to standard output\n");
            clap::Error::raw(ArgumentConflict, reason).exit()
        };
        if self.layout == Layout::Directory {
            needs_path("-F directory");
        }
        if self.format.json {
            needs_path("--json");
        }
        ensure!(
            !io::stdout().is_terminal(),
            "will not write an archive to a terminal; give -f PATH, or redirect standard output"
        );
        Ok(())
    }
}

fn stream(
    dump: &archive::Dump,
    store: &millpond::Store,
    output: File,
) -> millpond::Result<Summary> {
    let summary = dump.to_writer(store, &output)?;
    match output.sync_all() {
        // Pipes and the like have nothing to sync.
        Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => {
            Err(millpond::Error::io("sync the archive", cause))
        }
        _ => Ok(summary),
    }
}

fn is_pipe_or_device(path: &Path) -> bool {
    let kind = path.metadata().map(|metadata| metadata.file_type());
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device())
}

/// A standard stream without its buffer and lock.
fn duplicate(stream: BorrowedFd<'_>) -> Result<File> {
    let _ = fcntl(stream, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    Ok(stream.try_clone_to_owned()?.into())
}

/// Draws a progress bar, and clears it when dropped. The first call tells whether it has an end.
fn watcher() -> impl Fn(u64, Option<u64>) + Send + Sync + 'static {
    let bar = OnceLock::new();
    move |done, total| {
        if let Ok(bar) = bar.get_or_init(|| progress_bar(total)) {
            if let Some(total) = total {
                bar.set_length(total);
            }
            bar.set_position(done);
        }
    }
}

// `ARCHIVE`, and how to read it.
#[derive(Debug, Args)]
pub struct Source {
    /// A file or directory that `dump` wrote, or - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    archive: PathBuf,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    format: Format,
}

impl Source {
    fn read(&self, how: impl FnOnce(Archive<'_>) -> millpond::Result<Report>) -> Result<Report> {
        let mut archive = if self.archive != Path::new("-") {
            Archive::open(&self.archive)?
        } else if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe an archive in, or give its path");
        } else {
            Archive::from_file(duplicate(io::stdin().as_fd())?)?
        };
        if let Some(jobs) = self.jobs.jobs {
            archive = archive.jobs(jobs);
        }
        Ok(how(archive.progress(watcher()))?)
    }
}

/// Make a new store from an archive
///
/// DIR must be missing or empty. It opens as a store only once the restore is whole and durable.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  millpond restore monday.dump copy -j 4
  millpond restore monday.dump copy --only accounts --only tellers
  ssh vault cat monday.dump | millpond restore - copy
  millpond restore broken.dump rescued --salvage")]
pub struct Restore {
    #[command(flatten)]
    source: Source,
    /// The new store's directory
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
    /// Restore just this relation (may be repeated)
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Go on past damage and restore the intact relations, and what is left of any named by --only
    #[arg(long)]
    salvage: bool,
}

impl Restore {
    fn run(self) -> Result<()> {
        let interrupted = interrupt::watch()?;
        let report = self.source.read(|archive| {
            let mut archive = archive.cancel_on(interrupted);
            if !self.only.is_empty() {
                archive = archive.only(&self.only);
            }
            archive.salvage(self.salvage).restore(&self.dir)
        })?;
        warn_of_damage(&report);
        for Member {
            name, condition, ..
        } in &report.relations
        {
            match condition {
                _ if condition.is_whole() => {}
                Condition::Damaged if self.only.is_empty() => warn(format!(
                    "relation {name:?} is damaged and was left out; --only gets what is left of it"
                )),
                Condition::Damaged => warn(format!(
                    "relation {name:?} is damaged; its lost pages read as zeros"
                )),
                _ => warn(format!("relation {name:?} is lost")),
            }
        }
        self.source.format.confirm(&as_json(&report))
    }
}

#[derive(Debug, Subcommand)]
pub enum Inspect {
    /// List an archive's relations
    ///
    /// Reads only the index or, if that is lost, the headers of the blocks. Exits 1 if it meets damage.
    #[command(after_help = "\
Examples:
  millpond archive list monday.dump
  millpond archive list monday.dump --json | jq -r '.relations[].name'")]
    List(Source),
    /// Verify every block of an archive, and say what is intact
    ///
    /// Exits 1 if there is any damage.
    #[command(after_help = "\
Examples:
  millpond archive check monday.dump
  ssh vault cat monday.dump | millpond archive check -")]
    Check(Source),
}

impl Inspect {
    fn run(self) -> Result<ExitCode> {
        let (report, source) = match &self {
            Self::List(source) => (source.read(|archive| archive.list())?, source),
            Self::Check(source) => (source.read(|archive| archive.check())?, source),
        };
        source.format.print(&as_json(&report), as_text(&report))?;
        warn_of_damage(&report);
        let whole = report
            .relations
            .iter()
            .filter(|member| member.condition.is_whole());
        ensure!(
            report.damage.is_empty(),
            "the archive is damaged; `millpond restore --salvage` gets out what is whole ({} of {} relations)",
            whole.count(),
            report.relations.len()
        );
        Ok(ExitCode::SUCCESS)
    }
}

fn warn(message: impl ToString) {
    let _ = writeln!(
        io::stderr(),
        "millpond: warning: {}",
        printable(&message.to_string())
    );
}

fn warn_of_damage(report: &Report) {
    report.damage.iter().for_each(warn);
    if !report.log.is_whole() {
        warn(
            "the log is not whole, so changes made during the dump may be there in part, \
             and pages that were being truncated or dropped may read as zeros",
        );
    }
}

fn created(report: &Report) -> Option<u64> {
    Some(report.created?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn as_json(report: &Report) -> Value {
    let relation = |member: &Member| {
        json!({
            "name": member.name,
            "id": member.id,
            "pages": member.pages[0],
            "fork_pages": member.pages,
            "archive_bytes": member.archive_bytes,
            "condition": member.condition.to_string(),
        })
    };
    json!({
        "ok": report.damage.is_empty(),
        "created": created(report),
        "compression": report.compression.map(|compression| compression.to_string()),
        "relations": Value::from_iter(report.relations.iter().map(relation)),
        "log": report.log.to_string(),
        "log_bytes": report.log_bytes,
        "damage": Value::from_iter(report.damage.iter().map(ToString::to_string)),
        "bytes_read": report.bytes_read,
    })
}

fn as_text(report: &Report) -> String {
    let mut table = Table::new(
        2,
        ["NAME", "CONDITION", "ID", "PAGES", "SIDE PAGES", "STORED"],
    );
    for member in &report.relations {
        table.row([
            member.name.clone(),
            member.condition.to_string(),
            member.id.to_string(),
            member.pages[0].to_string(),
            member.pages[1..].iter().sum::<u64>().to_string(),
            human_bytes(member.archive_bytes),
        ]);
    }
    let origin = match (created(report), report.compression) {
        (Some(time), Some(compression)) => format!("Dumped {} with {compression}. ", utc(time)),
        _ => String::new(),
    };
    let log_bytes = human_bytes(report.log_bytes);
    format!(
        "{table}\n\n{origin}The log is {} ({log_bytes}).",
        report.log
    )
}

/// Seconds since 1970 as `2031-03-01 17:45:09 UTC`.
fn utc(seconds: u64) -> String {
    const DAYS_IN_400_YEARS: u64 = 146_097;
    let (days, time) = (seconds / 86_400, seconds % 86_400);
    let (mut year, mut day) = (
        1970 + days / DAYS_IN_400_YEARS * 400,
        days % DAYS_IN_400_YEARS,
    );
    let mut month = 0;
    loop {
        let leap = u64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        let length = [31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if day < length {
            break;
        }
        (day, month) = (day - length, (month + 1) % 12);
        year += u64::from(month == 0);
    }
    let (month, day, hour, minute) = (month + 1, day + 1, time / 3600, time / 60 % 60);
    format!(
        "{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{:02} UTC",
        time % 60
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_cross_leap_days_and_years() {
        for (seconds, date) in [
            (0, "1970-01-01 00:00:00 UTC"),
            (951_868_799, "2000-02-29 23:59:59 UTC"),
            (1_798_761_599, "2026-12-31 23:59:59 UTC"),
            (4_107_542_400, "2100-03-01 00:00:00 UTC"),
        ] {
            assert_eq!(super::utc(seconds), date);
        }
    }
}
