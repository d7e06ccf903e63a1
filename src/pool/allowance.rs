//! How large a pool the machine allows.

use shmem_layout::{Geometry, Segment};

use crate::settings::show_size;
use crate::sys::memory::{Source, Supply, supplies};
use crate::{Error, ErrorKind, PAGE_SIZE, Result};

/// The most that is kept free beside a pool, for the rest of its segment, its processes and other stores.
const MARGIN_MAX: u64 = 64 << 20;

/// The memory that there is now, and how much of it a pool has.
#[derive(Clone, Debug)]
pub(crate) struct Allowance {
    supplies: Vec<Supply>,
    held: u64,
}

impl Allowance {
    /// For a pool that has yet to be made.
    pub fn at_start(is_shared: bool) -> Self {
        Self {
            supplies: supplies(is_shared),
            held: 0,
        }
    }

    pub fn of(segment: &Segment) -> Self {
        Self {
            supplies: supplies(segment.memory().is_shared()),
            held: (segment.pool().frames() * PAGE_SIZE) as u64,
        }
    }

    /// The most that a pool could ever have. A cgroup's limit can be raised, so it does not count.
    pub fn ceiling_bytes(&self) -> Option<u64> {
        let lasting = self
            .supplies
            .iter()
            .filter(|it| it.source != Source::Cgroup);
        lasting.map(|supply| supply.total).min()
    }

    /// The frames that a pool may have if it sizes itself: `percent` of what is free or its own. So
    /// each pool leaves some, however many there are, and gives way as others take more.
    pub fn frames(&self, percent: u64) -> usize {
        let bytes = self.supplies.iter().map(|it| self.share_of(it, percent));
        bytes.min().unwrap_or(u64::MAX) as usize / PAGE_SIZE
    }

    fn share_of(&self, supply: &Supply, percent: u64) -> u64 {
        // Other stores must still be able to start, and `/dev/shm` has no cache that could give way.
        let margin = match supply.source {
            Source::DevShm => MARGIN_MAX.min(supply.total / 4),
            Source::Machine | Source::Cgroup => 0,
        };
        (supply.available + self.held).saturating_sub(margin) / 100 * percent
    }

    /// Whether `/dev/shm` alone keeps the pool to a small part of the memory that there is.
    pub fn is_cramped(&self) -> bool {
        let (shm, memory): (Vec<&Supply>, _) =
            (self.supplies.iter()).partition(|it| it.source == Source::DevShm);
        let least = |supplies: Vec<&Supply>| supplies.iter().map(|it| it.available).min();
        (least(shm).zip(least(memory))).is_some_and(|(shm, memory)| shm <= memory / 4)
    }

    /// Fails unless a pool of `frames` can be had. Past a limit on memory the kernel would not
    /// refuse, but kill.
    pub fn check(&self, frames: usize) -> Result<()> {
        let needed = Geometry::pool_bytes(frames).saturating_sub(self.held);
        let margin = |supply: &Supply| match supply.source {
            Source::DevShm => 0,
            Source::Machine | Source::Cgroup => MARGIN_MAX.min(supply.total / 8),
        };
        let is_short = |supply: &&Supply| needed + margin(supply) > supply.available;
        let Some(supply) = self.supplies.iter().rfind(is_short) else {
            return Ok(());
        };
        let free = supply.available.saturating_sub(margin(supply));
        let cause = match supply.source {
            Source::Machine => format!("the machine has {free} bytes to spare; lower pool_size"),
            Source::Cgroup => format!(
                "the memory limit of this process's cgroup, {} bytes, leaves {free}; \
                 lower pool_size, or raise that limit",
                supply.total
            ),
            Source::DevShm => format!(
                "/dev/shm has {free} bytes free; \
                 lower pool_size, or enlarge /dev/shm (in Docker, with --shm-size)"
            ),
        };
        let size = show_size((frames * PAGE_SIZE) as u64);
        let more = if self.held > 0 { " more" } else { "" };
        let message = format!("a pool of {size} needs {needed}{more} bytes of memory, and {cause}");
        Err(Error::new(ErrorKind::SharedMemory, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn allowance(held: u64, supplies: &[(Source, u64, u64)]) -> Allowance {
        let supply = |&(source, total, available): &(_, u64, u64)| Supply {
            source,
            total: total * MIB,
            available: available * MIB,
        };
        Allowance {
            supplies: supplies.iter().map(supply).collect(),
            held: held * MIB,
        }
    }

    fn mib(frames: usize) -> u64 {
        ((frames * PAGE_SIZE) as u64).div_ceil(MIB)
    }

    #[test]
    fn pools_that_each_take_their_share_leave_one_share_free() {
        let mut pools = [0; 7];
        for turn in 0..100 {
            let free = 8000 - pools.iter().sum::<u64>();
            let pool = &mut pools[turn % 7];
            *pool = mib(allowance(*pool, &[(Source::Machine, 8000, free)]).frames(50));
        }
        assert!(
            pools.iter().all(|pool| pool.abs_diff(1000) < 10),
            "{pools:?}"
        );
    }

    #[test]
    fn the_tightest_limit_decides_and_is_named() {
        let machine = (Source::Machine, 8000, 6000);
        let limited = allowance(20, &[machine, (Source::Cgroup, 100, 60)]);
        assert_eq!(mib(limited.frames(50)), 40);
        assert!(limited.check(7168).is_ok());
        assert!(
            limited
                .check(10240)
                .unwrap_err()
                .to_string()
                .contains("cgroup")
        );

        let docker = allowance(0, &[machine, (Source::DevShm, 64, 64)]);
        assert_eq!(mib(docker.frames(50)), 24);
        assert!(
            docker
                .check(8192)
                .unwrap_err()
                .to_string()
                .contains("--shm-size")
        );
    }

    #[test]
    fn the_kernels_cache_is_for_where_only_dev_shm_is_small() {
        let is_cramped = |memory, shm| {
            allowance(
                0,
                &[(Source::Cgroup, memory, memory), (Source::DevShm, shm, shm)],
            )
            .is_cramped()
        };
        assert!(is_cramped(8000, 64));
        assert!(!is_cramped(8000, 4000));
        assert!(!is_cramped(100, 64));
    }
}
