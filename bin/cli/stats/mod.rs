//! `stats`: the group's counters, for people, scripts and Prometheus.

mod counters;
pub mod derived;
mod json;
mod prometheus;
mod text;

use crate::cli::format::Format;
use crate::cli::replica::lag;
use crate::cli::target::Target;
use crate::common::output::print;

/// Print the counters of the group's present run
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  millpond stats data
  millpond stats data --json | jq '[.io[].writes] | add'
  millpond stats data --prometheus > millpond.prom")]
pub struct Stats {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
    /// Print Prometheus text
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Leave out each relation's share of the pool, which takes a look at every frame
    #[arg(long)]
    no_residency: bool,
}

impl Stats {
    pub fn run(self) -> anyhow::Result<()> {
        let store = self.target.observe()?;
        let residency = match self.no_residency {
            true => Vec::new(),
            false => derived::residency_by_size(&store)?,
        };
        let (stats, status) = (store.stats(), millpond::status(&self.target.dir)?);
        if self.prometheus {
            print(prometheus::render(&stats, &residency, &status))
        } else {
            let json = lag::with_json(json::render(&stats, &residency), &status);
            self.format.print(
                &json,
                text::render(&stats, &residency, &lag::lines(&status)),
            )
        }
    }
}
