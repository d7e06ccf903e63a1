//! The counters in Prometheus's text format.

use std::fmt::Display;
use std::ops::RangeInclusive;

use millpond::__private::escape_unprintable;
use millpond::{Histogram, IoStats, Residency, Stats, Status};

use super::counters::{self, Figure};

/// A histogram's bounds are fixed, as Prometheus needs, and powers of two, so that they are exact.
struct Bounds {
    exponents: RangeInclusive<u32>,
    /// How many of the recorded unit make one of the metric's.
    per_unit: f64,
}

/// 1 to 1,024 pages.
const PAGES: Bounds = Bounds {
    exponents: 0..=10,
    per_unit: 1.0,
};
/// About 1 µs to 17 s.
const SECONDS: Bounds = Bounds {
    exponents: 10..=34,
    per_unit: 1e9,
};

/// Labels as they stand between the braces, and what they describe.
type Series<'a, T> = (String, &'a T);

pub fn render(stats: &Stats, residency: &[Residency], status: &Status) -> String {
    let mut out = Exposition::default();
    let group = [(String::new(), stats)];
    out.figures("", counters::GROUP, &group);
    out.family(
        "commit_latency_seconds",
        "histogram",
        "The wait of each flush.",
    );
    out.histogram("", &stats.commit_latency, &SECONDS);
    for (section, figures) in counters::SECTIONS {
        out.figures(&format!("{section}_"), figures, &group);
    }
    render_io(&mut out, &stats.io);
    render_residency(&mut out, residency);
    render_replication(&mut out, status);
    out.lines.join("\n")
}

fn render_io(out: &mut Exposition, io: &[IoStats]) {
    let labels = |row: &IoStats| format!(r#"role="{}",context="{}""#, row.role, row.context.name());
    let rows: Vec<_> = io.iter().map(|row| (labels(row), row)).collect();
    out.figures("io_", counters::IO, &rows);

    out.family("io_cuts_total", "counter", "Batches cut short, by cause.");
    for (labels, row) in &rows {
        for (cut, count) in &row.cuts {
            out.sample("", &format!(r#"{labels},cause="{}""#, cut.name()), count);
        }
    }

    out.family(
        "io_write_size_pages",
        "histogram",
        "The size of each write.",
    );
    out.io_histograms(&rows, |row| &row.write_pages, &PAGES);
    for latency in counters::LATENCIES {
        let name = format!("io_{}_seconds", latency.key);
        out.family(&name, "histogram", latency.about);
        out.io_histograms(&rows, latency.read, &SECONDS);
    }
}

fn render_replication(out: &mut Exposition, status: &Status) {
    let label = |key, value| format!(r#"{key}="{}""#, label_value(value));
    if !status.holds.is_empty() {
        let rows = status
            .holds
            .iter()
            .map(|hold| (label("name", &hold.name), hold));
        out.figures("hold_", counters::HOLD, &Vec::from_iter(rows));
    }
    if let Some(follower) = &status.follower {
        out.figures(
            "follower_",
            counters::FOLLOWER,
            &[(label("source", &follower.source), follower)],
        );
    }
}

fn render_residency(out: &mut Exposition, residency: &[Residency]) {
    if residency.is_empty() {
        return;
    }
    let labels = |row: &Residency| format!(r#"relation="{}""#, label_value(&row.relation));
    let rows: Vec<_> = residency.iter().map(|row| (labels(row), row)).collect();
    out.figures("relation_", counters::RESIDENCY, &rows);
    out.family("relation_usage_pages", "gauge", "Pages by usage count.");
    for (labels, row) in &rows {
        for (usage, pages) in row.usage.iter().enumerate() {
            out.sample("", &format!(r#"{labels},usage="{usage}""#), pages);
        }
    }
}

/// The format escapes only backslash, quote and line feed. Other control characters become the
/// text `\u{1b}`; where a name holds such text itself, its backslash does too, so that no two
/// names share a label.
fn label_value(name: &str) -> String {
    let unambiguous = name.replace(r"\u{", r"\u{5c}u{");
    let text = escape_unprintable(&unambiguous, |control| match control {
        '\n' => control.to_string(),
        _ => control.escape_unicode().to_string(),
    });
    text.replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}

#[derive(Default)]
struct Exposition {
    lines: Vec<String>,
    /// The name of the family that samples are added to.
    name: String,
}

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, about: &str) {
        self.name = format!("millpond_{name}");
        self.lines.push(format!("# HELP {} {about}", self.name));
        self.lines.push(format!("# TYPE {} {kind}", self.name));
    }

    fn sample(&mut self, suffix: &str, labels: &str, value: impl Display) {
        self.lines.push(match labels {
            "" => format!("{}{suffix} {value}", self.name),
            _ => format!("{}{suffix}{{{labels}}} {value}", self.name),
        });
    }

    fn figures<T>(&mut self, prefix: &str, figures: &[Figure<T>], series: &[Series<T>]) {
        for figure in figures {
            let (suffix, kind) = match figure.is_counter {
                true => ("_total", "counter"),
                false => ("", "gauge"),
            };
            let name = format!("{prefix}{}{suffix}", figure.key);
            self.family(&name, kind, figure.about);
            for (labels, source) in series {
                self.sample("", labels, (figure.read)(source));
            }
        }
    }

    /// Most roles never use most contexts, and an empty histogram would still take many series.
    fn io_histograms(
        &mut self,
        rows: &[Series<IoStats>],
        read: fn(&IoStats) -> &Histogram,
        bounds: &Bounds,
    ) {
        for (labels, row) in rows.iter().filter(|(_, row)| read(row).count() > 0) {
            self.histogram(labels, read(row), bounds);
        }
    }

    fn histogram(&mut self, labels: &str, histogram: &Histogram, bounds: &Bounds) {
        let comma = if labels.is_empty() { "" } else { "," };
        for bound in bounds.exponents.clone().map(|exponent| 1 << exponent) {
            let within = histogram.buckets().take_while(|&(upper, _)| upper <= bound);
            let count: u64 = within.map(|(_, count)| count).sum();
            let le = bound as f64 / bounds.per_unit;
            self.sample("_bucket", &format!(r#"{labels}{comma}le="{le}""#), count);
        }
        let count = histogram.count();
        self.sample("_bucket", &format!(r#"{labels}{comma}le="+Inf""#), count);
        self.sample("_sum", labels, histogram.sum() as f64 / bounds.per_unit);
        self.sample("_count", labels, count);
    }
}
