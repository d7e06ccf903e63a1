//! Settings: defaults, then `millpond.toml`, then what the starter of the group gave.
//!
//! While a group runs, its settings live in the segment, so a live change reaches every process.

mod file;
mod kind;
mod overrides;
mod policy;
mod table;
#[cfg(test)]
mod tests;
mod units;

use std::path::Path;
use std::time::Duration;

use shmem_layout::Head;

pub(crate) use overrides::Overrides;
use policy::Knob;
pub use policy::Policy;
use table::KEYS;
pub(crate) use table::{IO_AUTO, Key};
use units::bad_setting;
pub(crate) use units::show_size;
pub use units::{parse_duration, parse_size};

use crate::sys::{AccessMode, Directory};
use crate::{IoMode, Result, Writer};

/// One setting of a running group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// Its value, as it would be written.
    pub value: String,
    /// Whether it can change while the group runs.
    pub live: bool,
    /// What it means.
    pub about: &'static str,
}

/// The values of `io_engine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EngineChoice {
    Auto,
    IoUring,
    Threads,
    Sync,
}

/// The values of `extend_method`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExtendMethod {
    Auto,
    Fallocate,
    WriteZeros,
    Sparse,
}

/// A value for every setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings([u64; KEYS]);

impl Settings {
    /// The defaults, under the settings file in `dir`, under `overrides`.
    pub fn resolve(dir: Option<&Path>, overrides: &Overrides) -> Result<Settings> {
        Self::layered(
            &dir.map(file::read).transpose()?.unwrap_or_default(),
            overrides,
        )
    }

    fn layered(from_file: &Overrides, overrides: &Overrides) -> Result<Settings> {
        let mut settings = Settings([0; KEYS]);
        for key in Key::all() {
            settings.put(key, key.row().default);
        }
        for &(key, value) in from_file.0.iter().chain(overrides.checked()?) {
            settings.put(key, value);
        }
        Ok(settings)
    }

    pub fn put(&mut self, key: Key, value: u64) {
        self.0[key.index()] = value;
    }

    /// Puts these settings, fitted from those `asked` for, in force in a new segment.
    pub fn install(&self, asked: &Settings, overrides: &Overrides, head: &Head) {
        for key in Key::all() {
            head.settings.set(key.index(), self.get(key));
            head.settings.set_asked(key.index(), asked.get(key));
        }
        for (key, _) in &overrides.0 {
            head.settings.pin(key.index());
        }
    }

    /// Whether the run was started by asking for just these.
    pub fn is_asked_by(&self, head: &Head) -> bool {
        Key::all().all(|key| head.settings.asked(key.index()) == self.get(key))
    }
}

/// Typed access to settings, wherever they are kept.
pub(crate) trait Values {
    fn get(&self, key: Key) -> u64;

    #[inline]
    fn size(&self, key: Key) -> usize {
        self.get(key) as usize
    }

    #[inline]
    fn duration(&self, key: Key) -> Duration {
        Duration::from_nanos(self.get(key))
    }

    #[inline]
    fn is_on(&self, key: Key) -> bool {
        self.get(key) != 0
    }

    #[inline]
    fn io_mode(&self, key: Key) -> IoMode {
        IoMode::ALL[self.size(key)]
    }

    fn engine(&self) -> EngineChoice {
        use EngineChoice::{Auto, IoUring, Sync, Threads};
        [Auto, IoUring, Threads, Sync][self.size(Key::IoEngine)]
    }

    fn extend_method(&self) -> ExtendMethod {
        use ExtendMethod::{Auto, Fallocate, Sparse, WriteZeros};
        [Auto, Fallocate, WriteZeros, Sparse][self.size(Key::ExtendMethod)]
    }

    fn access(&self) -> AccessMode {
        [AccessMode::Private, AccessMode::Group][self.size(Key::Access)]
    }

    #[inline]
    fn policy(&self, writer: Writer) -> Policy {
        let get = |knob| self.get(Key::Policy(writer, knob));
        Policy {
            max_pages: get(Knob::MaxPages) as u32,
            max_pins: get(Knob::MaxPins) as u32,
            reach: get(Knob::Reach) as u32,
            in_flight: get(Knob::InFlight) as u32,
            flush_after: get(Knob::FlushAfter),
            budget: Duration::from_nanos(get(Knob::Budget)),
            run_samples: get(Knob::RunSamples) as u32,
            run_usage: get(Knob::RunUsage) as u32,
            max_gap: get(Knob::MaxGap) as u32,
        }
    }
}

impl Values for Settings {
    #[inline]
    fn get(&self, key: Key) -> u64 {
        self.0[key.index()]
    }
}

impl Values for Head {
    #[inline]
    fn get(&self, key: Key) -> u64 {
        self.settings.get(key.index())
    }
}

/// Values for live settings, which have been checked.
#[derive(Debug)]
pub(crate) struct LiveChanges(Vec<(Key, u64)>);

impl LiveChanges {
    pub fn of(overrides: &Overrides) -> Result<Self> {
        let changes = overrides.checked()?;
        match changes.iter().find(|(key, _)| !key.is_live()) {
            None => Ok(Self(changes.to_vec())),
            Some((key, _)) => Err(bad_setting(format!(
                "{} cannot change while the store is running; put it in millpond.toml and restart",
                key.name()
            ))),
        }
    }

    /// The file's value or the default for each live setting, unless the starter gave it one.
    pub fn of_reload(head: &Head, dir: Option<&Directory>) -> Result<Self> {
        let from_file = dir.map(file::read_in).transpose()?.unwrap_or_default();
        let settings = Settings::layered(&from_file, &Overrides::default())?;
        let keys = Key::all().filter(|key| key.is_live() && !head.settings.is_pinned(key.index()));
        Ok(Self(keys.map(|key| (key, settings.get(key))).collect()))
    }

    /// Puts them in force. A new `pool_size` is left to `resize`, and if that fails nothing changes.
    pub fn apply(&self, head: &Head, resize: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let is_new_size =
            |&&(key, value): &&(Key, u64)| key == Key::PoolSize && value != head.get(key);
        if let Some(&(_, bytes)) = self.0.iter().find(is_new_size) {
            resize(bytes)?;
        }
        for &(key, value) in self.0.iter().filter(|(key, _)| *key != Key::PoolSize) {
            put_in_force(head, key, value);
        }
        Ok(())
    }
}

pub(crate) fn put_in_force(head: &Head, key: Key, value: u64) {
    head.settings.set(key.index(), value);
}

/// Every setting in force.
pub(crate) fn list(head: &Head) -> Vec<Setting> {
    let describe = |key: Key| Setting {
        key: key.name(),
        value: key.show(head.get(key)),
        live: key.is_live(),
        about: key.row().about,
    };
    Key::all().map(describe).collect()
}
