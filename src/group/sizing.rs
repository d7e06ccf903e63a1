//! How large a run's segment is.

use std::path::Path;

use shmem_layout::{Geometry, Segment};

use super::start::Opening;
use super::store_lock::remove_orphaned_segments;
use crate::files::control;
use crate::pool::{Allowance, FIRST_FRAMES, begin_sizing};
use crate::run::FIXED_SLOTS;
use crate::settings::{IO_AUTO, Key, Settings, Values, show_size};
use crate::sys::{Directory, limits, shm};
use crate::{Error, ErrorKind, IoMode, PAGE_SIZE, Result};

/// The most that a pool can grow to where the machine's memory is not known.
const FALLBACK_CEILING: u64 = 1 << 30;

/// What the settings come to on this machine.
#[derive(Debug)]
pub(super) struct Sizing {
    pub plan: shm::Plan,
    allowance: Allowance,
    /// Whether the kernel's cache is to make up for a pool that cannot grow.
    wants_cache: bool,
}

impl Sizing {
    /// For shared memory. A size that cannot be had is refused.
    pub fn shared(settings: &Settings) -> Result<Self> {
        let allowance = Allowance::at_start(true);
        let mut sizing = Self::within(settings, allowance.ceiling_bytes(), allowance)?;
        let shm::Plan {
            geometry, frames, ..
        } = &mut sizing.plan;
        sizing.allowance.check(*frames)?;
        let limit = limits::file_size();
        // Every row is in one file. Old versions and locks get a sixteenth of what that may be.
        let least = Geometry {
            old_versions: 1,
            locks: 1,
            ..*geometry
        };
        while (geometry.bytes_before_pages() - least.bytes_before_pages()) as u64 > limit / 16 {
            geometry.old_versions = geometry.old_versions.div_ceil(2);
            geometry.locks = geometry.locks.div_ceil(2);
        }
        while geometry.bytes() as u64 > limit && geometry.max_frames > *frames {
            geometry.max_frames = (geometry.max_frames / 8 * 7).max(*frames);
        }
        if geometry.bytes() as u64 > limit {
            let message = format!(
                "the store needs {} bytes of shared memory, and this process's limit on file \
                 size is {limit} bytes; raise it (ulimit -f), or lower pool_size",
                geometry.bytes()
            );
            return Err(Error::new(ErrorKind::SharedMemory, message));
        }
        Ok(sizing)
    }

    /// For a private run, whose pool has addresses to grow only if it is meant to.
    pub fn private(settings: &Settings) -> Result<Self> {
        let allowance = Allowance::at_start(false);
        let fixed = Some(settings.get(Key::PoolSize)).filter(|&bytes| bytes != 0);
        Self::within(settings, fixed.or(allowance.ceiling_bytes()), allowance)
    }

    fn within(settings: &Settings, ceiling: Option<u64>, allowance: Allowance) -> Result<Self> {
        let frames = match settings.size(Key::PoolSize) {
            0 => FIRST_FRAMES,
            bytes => bytes / PAGE_SIZE,
        };
        let ceiling = match settings.get(Key::MaxPoolSize) {
            // The program needs addresses too, and may open other stores.
            0 => (ceiling.unwrap_or(FALLBACK_CEILING)).min(limits::address_space() / 8),
            most if most < settings.get(Key::PoolSize) => {
                let message = format!(
                    "pool_size is more than max_pool_size, which is {}; change one of them",
                    show_size(most)
                );
                return Err(Error::new(ErrorKind::BadSetting, message));
            }
            most => most,
        };
        let geometry = Geometry {
            max_frames: (ceiling as usize / PAGE_SIZE).clamp(frames, 1 << 30),
            slots: FIXED_SLOTS + settings.size(Key::MaxBackends),
            relations: settings.size(Key::MaxRelations),
            wal_ring: settings.size(Key::WalBufferSize),
            old_versions: settings.size(Key::MaxVersionSize) / PAGE_SIZE,
            locks: settings.size(Key::MaxLocks),
        };
        let plan = shm::Plan {
            geometry,
            slots: FIXED_SLOTS,
            frames,
        };
        Ok(Self {
            plan,
            allowance,
            wants_cache: false,
        })
    }

    /// Chooses the kernel's cache if only `/dev/shm` is small, and if that is as safe in `dir` as
    /// direct I/O.
    pub fn for_store_in(self, dir: &Directory) -> Self {
        let wants_cache = self.allowance.is_cramped() && dir.reports_failed_write_backs();
        Self {
            wants_cache,
            ..self
        }
    }

    /// The settings, with a value for each that was left to the machine and is fixed for the run.
    pub fn fit(&self, asked: &Settings) -> Settings {
        let mut fitted = asked.clone();
        let most = self.plan.geometry.max_frames * PAGE_SIZE;
        fitted.put(Key::MaxPoolSize, most as u64);
        let versions = (self.plan.geometry.old_versions * PAGE_SIZE) as u64;
        fitted.put(Key::MaxVersionSize, versions);
        fitted.put(Key::MaxLocks, self.plan.geometry.locks as u64);
        if asked.get(Key::Io) == IO_AUTO {
            let is_cached = !asked.is_on(Key::PoolSize) && self.wants_cache;
            let mode = if is_cached {
                IoMode::Buffered
            } else {
                IoMode::Direct
            };
            fitted.put(Key::Io, mode as u64);
        }
        fitted
    }

    /// Gives the pool its first size, once the settings are in force.
    pub fn begin(&self, segment: &Segment) {
        begin_sizing(segment, &self.allowance);
    }
}

/// Reads the settings, and refuses them before a store is created for nothing.
pub(super) fn check_settings(path: &Path, opening: &Opening) -> Result<Settings> {
    let settings = Settings::resolve(path.is_dir().then_some(path), &opening.overrides)?;
    // Racing creators take their memory only once the control file exists.
    let is_new = || !path.join(control::NAME).exists();
    if opening.create
        && is_new()
        && Sizing::shared(&settings).is_err()
        && let Err(error) = {
            remove_orphaned_segments();
            Sizing::shared(&settings)
        }
        && is_new()
    {
        return Err(error);
    }
    Ok(settings)
}
