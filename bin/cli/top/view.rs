//! Draws one screen. Everything fits in 80 by 24; more room adds columns, rows and history.

use std::cmp::Reverse;

use millpond::__private::printable;
use millpond::{Context, Histogram, PAGE_SIZE, Role, State};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, RenderDirection, Row, Sparkline, Table, Widget};

use super::monitor::{Activity, Monitor, Rates};
use crate::cli::format::{human_count, human_time, latency, mean, percent};
use crate::cli::group::{describe_blocker, describe_wait};
use crate::cli::replica::lag;
use crate::cli::stats::derived::{
    SIZE_CLASSES, actor, by_size_class, describe_views, wal_since_checkpoint,
};
use crate::common::sizes::human_bytes;

const ACTOR_WIDTH: u16 = 20;
const FIGURE_WIDTH: u16 = 9;
/// The title, the headings of the roles, the write sizes, and one line of waits.
const FIXED_HEIGHT: u16 = 1 + 2 + (1 + SIZE_CLASSES.len() as u16) + 2;

pub struct Screen<'a> {
    pub monitor: &'a Monitor<'a>,
    pub paused: bool,
}

impl Widget for Screen<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let monitor = self.monitor;
        let mut lines = gauge_lines(monitor, area.width / 5);
        lines.extend(lag::lines(&monitor.status).into_iter().map(Line::from));
        let room = area
            .height
            .saturating_sub(FIXED_HEIGHT + lines.len() as u16);
        let actors = busiest_actors(monitor, room.max(3).into());
        let actors_height = actors.len() as u16 + 2;
        let spare = room.saturating_sub(actors.len() as u16);
        let history_height = if spare >= 5 {
            (spare * 2 / 3).clamp(5, 12)
        } else {
            0
        };
        let [title, gauges, roles, history, bottom] = Layout::vertical([
            Length(1),
            Length(lines.len() as u16),
            Length(actors_height),
            Length(history_height),
            Fill(1),
        ])
        .areas(area);
        let halves = Layout::horizontal([Fill(1), Fill(1)]).spacing(2);
        let [commits, written] = halves.areas(history);
        let [sizes, relations] = halves.areas(bottom);
        let waits = waits(monitor);
        let waits_height = (waits.len() as u16 + 1).clamp(2, (bottom.height / 2).max(2));
        let [bottom, waiting] = Layout::vertical([Fill(1), Length(waits_height)]).areas(bottom);

        self.keys().render(title, buffer);
        self.title().render(title, buffer);
        Paragraph::new(lines).render(gauges, buffer);
        actor_table(monitor, &actors, area.width).render(roles, buffer);
        chart(monitor, "Commits", |rates| rates.commits).render(commits, buffer);
        chart(monitor, "Pages written", |rates| rates.pages_written).render(written, buffer);
        write_sizes(monitor, sizes.width).render(sizes.intersection(bottom), buffer);
        relation_table(monitor).render(relations.intersection(bottom), buffer);
        wait_list(waits).render(waiting, buffer);
    }
}

impl Screen<'_> {
    fn title(&self) -> Line<'static> {
        let Monitor { now, status, .. } = self.monitor;
        let state = match status.state {
            _ if self.paused => "paused".yellow(),
            State::Running => status.state.name().green(),
            other => other.name().yellow(),
        };
        let processes = status.processes.iter();
        let backends = processes.filter(|it| it.role == Role::Backend).count();
        let dir = self.monitor.dir();
        let name = dir.file_name().unwrap_or(dir.as_os_str());
        Line::from(vec![
            format!("{} ", printable(&name.to_string_lossy())).bold(),
            state,
            Span::raw(format!(
                "  up {}  pool {}  backends {backends}  reaped {} ",
                human_time(now.uptime),
                human_bytes(now.pool_pages * PAGE_SIZE as u64),
                now.reaped
            )),
        ])
    }

    fn keys(&self) -> Line<'static> {
        Line::from("q quits".dim()).right_aligned()
    }
}

fn panel(title: impl Into<String>) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Color::DarkGray)
        .title(format!("{} ", title.into()).fg(Color::Reset).bold())
}

/// `width` cells, of which `part` of `whole` are filled.
fn bar(part: u64, whole: u64, width: u16, color: Color) -> [Span<'static>; 2] {
    let share = (part as f64 / whole.max(1) as f64).min(1.0);
    let filled = (share * f64::from(width)).round() as usize;
    [
        "■".repeat(filled).fg(color),
        "·".repeat(usize::from(width) - filled).dark_gray(),
    ]
}

fn gauge_lines(monitor: &Monitor, width: u16) -> Vec<Line<'static>> {
    let stats = &monitor.now;
    let gauge = |name: &str, (part, whole), color, detail: String| {
        let [filled, empty] = bar(part, whole, width, color);
        let share = format!(" {:>6}  ", percent(part, whole));
        let name = format!("{name:<11}").bold();
        Line::from(vec![name, filled, empty, share.into(), detail.into()])
    };

    let (hits, misses) = (monitor.total(|io| io.hits), monitor.total(|io| io.misses));
    let lookups = format!(
        "{} hits/s, {} misses/s",
        human_count(monitor.per_second(hits)),
        human_count(monitor.per_second(misses))
    );
    let dirty: u64 = monitor.residency.iter().map(|it| it.dirty).sum();
    let dirty_bytes = human_bytes(dirty * PAGE_SIZE as u64);
    let wal_used = (wal_since_checkpoint(stats), stats.wal.limit);
    let wal = format!(
        "of {}, {}/s, {} syncs/s",
        human_bytes(stats.wal.limit),
        human_bytes(monitor.rate(|stats| stats.wal.bytes_written) as u64),
        human_count(monitor.rate(|stats| stats.wal.syncs))
    );
    let (progress, doing) = match &stats.checkpoints.progress {
        Some(pages) => (
            (pages.done, pages.total),
            format!("of {} pages", pages.total),
        ),
        None => ((0, 0), "idle".to_owned()),
    };
    let checkpoint = match stats.checkpoints.completed {
        0 => doing,
        done => {
            let last = human_time(stats.checkpoints.last_duration);
            format!("{doing}; {done} done, last in {last}")
        }
    };
    let flushes = monitor.commit_latency();
    let commits = format!(
        "{}/s, flush median {}, p99 {}; {} rollbacks/s",
        human_count(monitor.rate(|stats| stats.commits)),
        latency(&flushes, 0.5),
        latency(&flushes, 0.99),
        human_count(monitor.rate(|stats| stats.rollbacks))
    );
    let plain =
        |name: &str, text: String| Line::from(vec![format!("{name:<11}").bold(), text.into()]);
    let mut lines = vec![
        gauge("Hit ratio", (hits, hits + misses), Color::Green, lookups),
        gauge(
            "Dirty",
            (dirty, stats.pool_pages),
            Color::Yellow,
            dirty_bytes,
        ),
        gauge("WAL", wal_used, Color::Magenta, wal),
        gauge("Checkpoint", progress, Color::Blue, checkpoint),
        plain("Commits", commits),
    ];
    if stats.views.open + stats.views.versions_kept > 0 {
        lines.push(plain("Views", describe_views(&stats.views)));
    }
    lines
}

/// At most `limit` rows, in an order that does not depend on the load.
fn busiest_actors<'a>(monitor: &'a Monitor, limit: usize) -> Vec<Activity<'a>> {
    let mut actors: Vec<_> = monitor.activities().filter(is_shown).collect();
    actors.sort_by_key(|it| Reverse(it.count(|io| io.reads + io.writes)));
    actors.truncate(limit);
    actors.sort_by_key(|it| actor(it.now));
    actors
}

/// The three writers always have a row, and others once they have done something in this run, so
/// that rows do not come and go.
fn is_shown(activity: &Activity) -> bool {
    let io = activity.now;
    let writes_back = matches!(io.role, Role::Backend | Role::Bgwriter | Role::Checkpointer);
    (writes_back && io.context == Context::Normal) || io.hits + io.reads + io.writes > 0
}

type Column = (&'static str, fn(&Monitor, &Activity) -> String);

/// The most telling first, because a narrow terminal loses the last.
#[rustfmt::skip]
const COLUMNS: [Column; 11] = [
    ("reads/s", |all, row| rate(all, row.count(|io| io.reads))),
    ("writes/s", |all, row| rate(all, row.count(|io| io.writes))),
    ("pages/wr", |_, row| mean(row.count(|io| io.pages_written), row.count(|io| io.writes))),
    ("written/s", |all, row| byte_rate(all, row.count(|io| io.pages_written))),
    ("write p99", |_, row| latency(&row.histogram(|io| &io.write_latency), 0.99)),
    ("evicts/s", |all, row| rate(all, row.count(|io| io.evictions + io.reuses))),
    ("read/s", |all, row| byte_rate(all, row.count(|io| io.pages_read))),
    ("read p99", |_, row| latency(&row.histogram(|io| &io.read_latency), 0.99)),
    ("WAL fl./s", |all, row| rate(all, row.count(|io| io.forced_wal_flushes))),
    ("overrun/s", |all, row| rate(all, row.count(|io| io.overruns))),
    ("fsyncs/s", |all, row| rate(all, row.count(|io| io.fsyncs))),
];

fn rate(monitor: &Monitor, count: u64) -> String {
    human_count(monitor.per_second(count))
}

fn byte_rate(monitor: &Monitor, pages: u64) -> String {
    human_bytes(monitor.per_second(pages * PAGE_SIZE as u64) as u64)
}

/// A name, then figures set to the right.
fn row(name: String, figures: impl IntoIterator<Item = String>) -> Row<'static> {
    let figures = figures.into_iter().map(|it| Line::from(it).right_aligned());
    Row::new([Line::from(name)].into_iter().chain(figures))
}

fn actor_table(monitor: &Monitor, actors: &[Activity], width: u16) -> Table<'static> {
    let fitting = width.saturating_sub(ACTOR_WIDTH) / (FIGURE_WIDTH + 1);
    let columns = &COLUMNS[..COLUMNS.len().min(fitting.into())];
    let rows = actors.iter().map(|activity| {
        let figures = columns.iter().map(|(_, read)| read(monitor, activity));
        row(actor(activity.now), figures)
    });
    let widths = columns.iter().map(|_| Length(FIGURE_WIDTH));
    let names = columns.iter().map(|(name, _)| name.to_string());
    Table::new(rows, [Length(ACTOR_WIDTH)].into_iter().chain(widths))
        .header(row(String::new(), names).cyan())
        .block(panel("Data files by role"))
}

fn chart(monitor: &Monitor, name: &str, read: fn(&Rates) -> f64) -> Sparkline<'static> {
    let rates = monitor.history.iter().map(read);
    let peak = human_count(rates.clone().fold(0.0, f64::max));
    Sparkline::default()
        .data(rates.map(|rate| rate.ceil() as u64))
        .direction(RenderDirection::RightToLeft)
        .cyan()
        .block(panel(format!("{name}, peak {peak}/s")))
}

fn write_sizes(monitor: &Monitor, width: u16) -> Paragraph<'static> {
    let mut sizes = Histogram::default();
    for activity in monitor.activities() {
        sizes.merge(&activity.histogram(|io| &io.write_pages));
    }
    let writes = by_size_class(&sizes);
    let most = writes.into_iter().max().unwrap_or(0);
    let lines = SIZE_CLASSES.iter().zip(writes).map(|(class, count)| {
        let [filled, empty] = bar(count, most, width.saturating_sub(14), Color::Cyan);
        let (class, rate) = (format!("{class:>5} "), rate(monitor, count));
        Line::from(vec![
            class.into(),
            filled,
            empty,
            format!(" {rate:>5}/s").into(),
        ])
    });
    Paragraph::new(lines.collect::<Vec<_>>()).block(panel("Writes by size in pages"))
}

fn relation_table(monitor: &Monitor) -> Table<'static> {
    // More than any screen shows, and far fewer than a store may hold.
    let rows = monitor.residency.iter().take(200).map(|relation| {
        let counts = [relation.pages, relation.dirty, relation.pinned];
        let figures = counts.map(|count| human_count(count as f64));
        row(printable(&relation.relation), figures)
    });
    let header = row(
        String::new(),
        ["pages", "dirty", "pinned"].map(String::from),
    );
    Table::new(rows, [Fill(1), Length(5), Length(5), Length(6)])
        .header(header.cyan())
        .block(panel("In the pool"))
}

fn waits(monitor: &Monitor) -> Vec<Line<'static>> {
    let status = &monitor.status;
    let blocker = status.blocker.iter().map(|it| describe_blocker(it).red());
    let waiters = status.processes.iter().filter_map(|process| {
        let wait = describe_wait(process, &status.processes)?;
        Some(format!("{} {} waits for {wait}", process.role, process.pid).into())
    });
    blocker.chain(waiters).map(Line::from).collect()
}

fn wait_list(waits: Vec<Line<'static>>) -> Paragraph<'static> {
    match waits.len() {
        0 => Paragraph::new("nobody".dim()).block(panel("Waiting")),
        count => Paragraph::new(waits).block(panel(format!("Waiting: {count}"))),
    }
}
