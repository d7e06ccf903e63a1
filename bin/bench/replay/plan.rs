//! What to replay with: the flags, varied by each sweep, as a store's options.

use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;
use millpond::__private::lab::Device;
use millpond::{Options, Policy, Writer};
use serde_json::{Value, json};

use crate::common::settings::Settings;
use crate::harness::arguments::Io;

const RUNS_MAX: usize = 64;
/// More WAL than a replay writes, so that no checkpoint starts on its account.
const ENDLESS_WAL: &str = "8192G";
/// A year.
const NO_INTERVAL: &str = "525600min";
const DEVICE_LATENCY_MAX: Duration = Duration::from_secs(10);
const DEVICE_BANDWIDTH_MIN: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Evict {
    /// A dirty victim's cold neighbours leave with it, and the best of several runs is taken
    Run,
    /// Only the clock's victim leaves, as in the textbook
    Page,
}

// Not a doc comment, which clap would show. These are the flags that a sweep can vary.
#[derive(Clone, Debug, clap::Args)]
pub struct Setup {
    /// The pool's size [default: 128M]
    #[arg(long, value_name = "SIZE", value_parser = millpond::parse_size)]
    pool: Option<u64>,
    /// How data files are read and written [default: direct]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    io: Option<Io>,
    /// Off means one page a write, for every role
    #[arg(long, ignore_case = true, default_value = "on")]
    combine: Switch,
    /// The most pages in one write, for every role [default: each role's policy]
    #[arg(long, value_name = "N")]
    max_pages: Option<u32>,
    /// Off means no bgwriter, and no checkpoint before the closing one
    #[arg(long, ignore_case = true, default_value = "on")]
    background: Switch,
    /// What leaves the pool, for every role [default: run, or page with --background off]
    #[arg(long, ignore_case = true)]
    evict: Option<Evict>,
    /// Requests a second; latency then counts from when each was due [default: back to back]
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<NonZeroU64>,
    #[command(flatten)]
    settings: Settings,
    /// Use a modelled device and a virtual clock, and no files: every count is repeatable
    #[arg(long)]
    simulate: bool,
    /// The modelled device's operations a second; 0 is no limit
    #[arg(long, value_name = "N", default_value = "7500", requires = "simulate")]
    iops: u64,
    /// Its writes a second, if they are scarcer than that; 0 is no further limit
    #[arg(long, value_name = "N", default_value = "0", requires = "simulate")]
    write_iops: u64,
    /// Its bytes a second; 0 is no limit
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = bandwidth, requires = "simulate")]
    bandwidth: u64,
    /// What its smallest operation takes
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = latency, requires = "simulate")]
    latency: Duration,
}

fn rate(text: &str) -> anyhow::Result<NonZeroU64> {
    NonZeroU64::new(text.parse()?).context("it must be 1 or more; leave it out for no limit")
}

fn bandwidth(text: &str) -> anyhow::Result<u64> {
    let bytes = millpond::parse_size(text)?;
    ensure!(
        bytes == 0 || bytes >= DEVICE_BANDWIDTH_MIN,
        "{bytes} bytes a second is too slow to model; give a unit, as in 500M"
    );
    Ok(bytes)
}

fn latency(text: &str) -> anyhow::Result<Duration> {
    let time = millpond::parse_duration(text)?;
    ensure!(
        time <= DEVICE_LATENCY_MAX,
        "the longest latency that can be modelled is {DEVICE_LATENCY_MAX:?}"
    );
    Ok(time)
}

/// `KEY=A,B,C`.
#[derive(Clone, Debug)]
pub struct Sweep {
    key: String,
    values: Vec<String>,
}

impl FromStr for Sweep {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Sweep, Self::Err> {
        const USAGE: &str = "write it as KEY=A,B,C, for example max_pages=1,4,16";
        let (key, values) = text.split_once('=').ok_or(USAGE)?;
        let key = key.trim().to_ascii_lowercase().replace('-', "_");
        let values: Vec<_> = values.split(',').map(|v| v.trim().to_owned()).collect();
        if key.is_empty() || values.iter().any(String::is_empty) {
            return Err(USAGE);
        }
        Ok(Sweep { key, values })
    }
}

impl Setup {
    /// One plan for each combination of the sweeps' values, all of them checked.
    pub fn plans(&self, sweeps: &[Sweep]) -> anyhow::Result<Vec<Plan>> {
        let mut plans = vec![Plan {
            setup: self.clone(),
            swept: Vec::new(),
        }];
        for (index, Sweep { key, values }) in sweeps.iter().enumerate() {
            ensure!(
                sweeps[..index].iter().all(|earlier| earlier.key != *key),
                "{key} is swept twice; give all its values to one --sweep"
            );
            ensure!(
                plans.len() * values.len() <= RUNS_MAX,
                "the sweeps make more than {RUNS_MAX} runs; give fewer values"
            );
            ensure!(
                self.combine == Switch::On
                    || sweeps.iter().any(|sweep| sweep.key == "combine")
                    || !(key.ends_with("max_pages") || key.ends_with("budget")),
                "{key} has no effect with --combine off; leave one of them out"
            );
            let varied = plans.iter().flat_map(|plan| {
                values.iter().map(|value| {
                    let failure = || format!("cannot sweep {key}={value}");
                    plan.with(key, value).with_context(failure)
                })
            });
            plans = varied.collect::<anyhow::Result<_>>()?;
        }
        for plan in &plans {
            drop(plan.options(0)?);
        }
        Ok(plans)
    }

    /// Sets the flag of that name, or else the setting.
    fn set(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        ensure!(
            self.simulate || !["iops", "write_iops", "bandwidth", "latency"].contains(&key),
            "{key} describes the modelled device; add --simulate"
        );
        // A setting overrides a flag, but not one that is swept.
        self.settings.assignments.retain(|(setting, _)| {
            let setting = setting.trim().to_ascii_lowercase();
            !(key == "pool" && setting == "pool_size"
                || key == "max_pages" && setting.ends_with(key)
                || key == "evict" && setting.ends_with("run_samples"))
        });
        match key {
            "pool" => self.pool = Some(millpond::parse_size(value)?),
            "combine" => self.combine = switch(value)?,
            "max_pages" => self.max_pages = Some(value.parse()?),
            "background" => self.background = switch(value)?,
            "evict" => {
                let evict = Evict::from_str(value, true);
                self.evict = Some(evict.map_err(|_| anyhow!("expected run or page"))?);
            }
            "rate" => self.rate = Some(rate(value)?),
            "iops" => self.iops = value.parse()?,
            "write_iops" => self.write_iops = value.parse()?,
            "bandwidth" => self.bandwidth = bandwidth(value)?,
            "latency" => self.latency = latency(value)?,
            _ => self.settings.assignments.push((key.into(), value.into())),
        }
        Ok(())
    }
}

fn switch(text: &str) -> anyhow::Result<Switch> {
    Switch::from_str(text, true).map_err(|_| anyhow!("expected on or off"))
}

/// How one run is set up.
#[derive(Clone, Debug)]
pub struct Plan {
    setup: Setup,
    /// The keys and values that tell it from the other runs.
    pub swept: Vec<(String, String)>,
}

impl Plan {
    fn with(&self, key: &str, value: &str) -> anyhow::Result<Plan> {
        let mut plan = self.clone();
        plan.setup.set(key, value)?;
        plan.swept.push((key.to_owned(), value.to_owned()));
        Ok(plan)
    }

    pub fn label(&self) -> String {
        if self.swept.is_empty() {
            return format!("combine={}", if self.combines() { "on" } else { "off" });
        }
        let pairs = self.swept.iter().map(|(k, v)| format!("{k}={v}"));
        pairs.collect::<Vec<_>>().join(" ")
    }

    fn combines(&self) -> bool {
        self.setup.combine == Switch::On
    }

    pub fn has_background(&self) -> bool {
        self.setup.background == Switch::On
    }

    fn evicts_runs(&self) -> bool {
        (self.setup.evict).map_or(self.has_background(), |evict| evict == Evict::Run)
    }

    pub fn rate(&self) -> Option<NonZeroU64> {
        self.setup.rate
    }

    /// The modelled device, if this is a simulation.
    pub fn device(&self) -> Option<Device> {
        self.setup.simulate.then_some(Device {
            iops: self.setup.iops,
            write_iops: self.setup.write_iops,
            bandwidth: self.setup.bandwidth,
            latency: self.setup.latency,
        })
    }

    /// The options of a store with room for that many relations. A setting overrides a flag,
    /// except that nothing overrides `--combine off` and `--background off`.
    pub fn options(&self, relations: usize) -> anyhow::Result<Options> {
        let setup = &self.setup;
        // The yardsticks are for one size.
        let mut options = Options::new()
            .pool_size(128 << 20)
            .set("extend_method", "sparse")?
            .set("warm_start", "off")?
            .set("max_relations", &relations.max(16).to_string())?;
        if let Some(bytes) = setup.pool {
            options = options.set("pool_size", &bytes.to_string())?;
        }
        if let Some(io) = setup.io {
            options = options.io(io.into());
        }
        if let Some(pages) = setup.max_pages {
            options = with_max_pages(options, pages)?;
        }
        if !self.evicts_runs() {
            for &writer in Writer::ALL {
                options = options.set(&format!("{}.run_samples", writer.name()), "0")?;
            }
        }
        options = setup.settings.apply(options)?;
        if !self.combines() {
            for &writer in Writer::ALL {
                options = options.set(&format!("{}.budget", writer.name()), "0")?;
            }
        }
        if !self.has_background() {
            options = options
                .set("background_writes", "off")?
                .set("checkpoint_interval", NO_INTERVAL)?
                .set("max_wal_size", ENDLESS_WAL)?;
        }
        Ok(options)
    }

    pub fn to_json(&self) -> Value {
        let swept = self.swept.iter().map(|(key, value)| (key, &**value));
        json!({
            "sweep": (!self.swept.is_empty()).then(|| swept.collect::<Value>()),
            "simulated": self.setup.simulate,
            "device": self.device().map(|device| json!({
                "iops": device.iops,
                "write_iops": device.write_iops,
                "bandwidth": device.bandwidth,
                "latency_us": device.latency.as_micros(),
            })),
            "combine": self.combines(),
            "background": self.has_background(),
            "evict": if self.evicts_runs() { "run" } else { "page" },
            "max_pages": self.setup.max_pages,
            "rate": self.setup.rate,
        })
    }
}

/// Also raises the other bounds that would stop a write short of that size.
fn with_max_pages(mut options: Options, pages: u32) -> anyhow::Result<Options> {
    for &writer in Writer::ALL {
        let usual = Policy::default_for(writer);
        for (bound, value) in [
            ("max_pages", pages),
            ("max_pins", usual.max_pins.max(pages)),
            ("reach", usual.reach.max(pages)),
        ] {
            options = options.set(&format!("{}.{bound}", writer.name()), &value.to_string())?;
        }
    }
    Ok(options)
}
