//! `restore`, `archive list` and `archive check` on a URL.

use std::path::Path;

use anyhow::{Result, ensure};
use millpond::Lsn;
use millpond::replica::{Moment, Remote, Span, Until};
use serde_json::{Value, json};

use super::{Use, moment_json, remote, rfc3339, services};
use crate::cli::backup::warn;
use crate::cli::format::{Format, Table};
use crate::common::sizes::human_bytes;

/// Reads the value of `--until`.
pub fn until(text: &str) -> Result<Until, &'static str> {
    let text = text.trim();
    let lsn = text
        .parse::<u64>()
        .ok()
        .map(|lsn| Until::Lsn(Lsn::from(lsn)));
    let time = || {
        Some(Until::Time(
            text.parse::<jiff::Timestamp>().ok()?.try_into().ok()?,
        ))
    };
    lsn.or_else(time).ok_or("write an LSN, or a time with its offset, as in 2026-03-01T14:30:00Z or 2026-03-01T15:30:00+01:00")
}

pub fn open(url: &str, jobs: Option<usize>) -> Result<Remote> {
    let remote = remote(services::connect(url, Use::Read)?, false)?;
    Ok(match jobs {
        Some(jobs) => remote.jobs(jobs),
        None => remote,
    })
}

pub fn restore(remote: Remote, dir: &Path, until: Until, format: &Format) -> Result<()> {
    let restored = remote.restore(dir, until)?;
    drop(remote);
    let Moment { lsn, time, .. } = restored.moment;
    if restored.is_in_gap {
        warn(format!(
            "the archive lacks the state at that moment; this is the last one before it, of {} (LSN {lsn})",
            rfc3339(time)
        ));
    }
    let mut json = moment_json(restored.moment);
    json["in_gap"] = restored.is_in_gap.into();
    json["bytes_read"] = restored.bytes_read.into();
    format.confirm(&json)
}

pub fn report(span: &Span, format: &Format) -> Result<()> {
    format.print(&as_json(span), as_text(span))?;
    span.damage.iter().for_each(warn);
    ensure!(
        span.damage.is_empty(),
        "the archive is damaged; a restore works if it needs none of those objects"
    );
    Ok(())
}

fn as_json(span: &Span) -> Value {
    json!({
        "ok": span.damage.is_empty(),
        "store": format!("{:032x}", span.store_id),
        "first": moment_json(span.bases[0]),
        "last": moment_json(span.last),
        "bases": Value::from_iter(span.bases.iter().copied().map(moment_json)),
        "objects": span.objects,
        "bytes": span.bytes,
        "damage": Value::from_iter(span.damage.iter().map(ToString::to_string)),
    })
}

fn as_text(span: &Span) -> String {
    let mut table = Table::new(2, ["", "TIME", "LSN"]);
    let bases = span.bases.iter().map(|base| ("base", base));
    for (what, moment) in bases.chain([("last", &span.last)]) {
        table.row([
            what.to_owned(),
            rfc3339(moment.time),
            moment.lsn.to_string(),
        ]);
    }
    let (id, objects, size) = (span.store_id, span.objects, human_bytes(span.bytes));
    format!("store {id:032x}: {objects} objects, {size}\n\n{table}")
}
