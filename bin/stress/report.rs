//! The verdict, as JSON or for people.

use std::collections::BTreeMap;
use std::fmt;

use millpond::__private::printable;
use serde::Serialize;
use serde_json::{Value, json};

use super::workload::Findings;
use crate::common::table;
use crate::harness::work::Work;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub workload: String,
    pub seed: u64,
    pub clients: u16,
    pub seconds: f64,
    pub interrupted: bool,
    pub commits: u64,
    pub lost: u64,
    pub retries: u64,
    pub kills: u64,
    pub kills_by_role: BTreeMap<&'static str, u64>,
    pub pauses: u64,
    pub tamperings: u64,
    pub tamperings_by_kind: BTreeMap<&'static str, u64>,
    pub resizes: u64,
    pub replaced: u64,
    pub reaped: u64,
    pub restarts: u64,
    pub longest_stall_ms: f64,
    pub leaks: usize,
    pub checkpoints: u64,
    pub recovered_records: Option<u64>,
    pub roles: Vec<Work>,
    /// The checks that found nothing wrong.
    pub passed: Vec<&'static str>,
    pub problems: Vec<String>,
}

impl Report {
    pub fn ok(&self) -> bool {
        self.problems.is_empty() && self.lost == 0
    }

    /// Notes what one check found; `place` says which it was.
    pub fn add(&mut self, place: &'static str, findings: Findings) {
        if findings.problems.is_empty() && findings.lost == 0 {
            self.passed.push(place);
        }
        self.lost = self.lost.max(findings.lost);
        self.problems.extend(
            findings
                .problems
                .iter()
                .map(|fault| format!("{place}: {fault}")),
        );
    }

    pub fn to_json(&self) -> Value {
        let mut object = json!(self);
        object["ok"] = self.ok().into();
        object
    }

    fn describe_load(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Report {
            workload,
            seed,
            clients,
            commits,
            seconds,
            retries,
            restarts,
            ..
        } = self;
        writeln!(
            out,
            "{workload}, seed {seed}: {clients} clients made {commits} durable commits in {seconds:.1} s"
        )?;
        if self.kills > 0 {
            let victims = self
                .kills_by_role
                .iter()
                .map(|(role, count)| format!("{count} {role}"));
            let victims = victims.collect::<Vec<_>>().join(", ");
            writeln!(
                out,
                "killed {} processes ({victims}) and paused {}",
                self.kills, self.pauses
            )?;
        }
        if self.resizes > 0 {
            writeln!(out, "resized the pool {} times", self.resizes)?;
        }
        if self.tamperings > 0 {
            let kinds = self
                .tamperings_by_kind
                .iter()
                .map(|(kind, count)| format!("{count} {kind}"));
            writeln!(
                out,
                "tampered {} times ({})",
                self.tamperings,
                kinds.collect::<Vec<_>>().join(", ")
            )?;
        }
        writeln!(
            out,
            "the survivors noticed: {} ms at most for one short operation, {retries} retries, {restarts} restarts",
            self.longest_stall_ms
        )?;
        let mut rows = vec![["role", "writes", "pages", "pages/write"].map(String::from)];
        for work in &self.roles {
            if let Some(size) = work.pages_per_write {
                rows.push([
                    work.role.to_owned(),
                    work.writes.to_string(),
                    work.pages_written.to_string(),
                    format!("{size:.1}"),
                ]);
            }
        }
        writeln!(out, "\n{}\n", table::render(1, &rows))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.clients > 0 {
            self.describe_load(out)?;
        }
        for place in &self.passed {
            writeln!(
                out,
                "checked {place}: every acknowledged commit is there, and none by half"
            )?;
        }
        for problem in &self.problems {
            writeln!(out, "problem: {}", printable(problem))?;
        }
        write!(out, "{}", if self.ok() { "ok" } else { "FAILED" })
    }
}
