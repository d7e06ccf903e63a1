//! Which bases are past the retention, by a clock that may be wrong for a while.

use std::time::{Duration, Instant};

use crate::sys;

/// The clock has jumped if it is this far ahead of the time that has passed.
const JUMP: Duration = Duration::from_secs(60);
/// How long a jump ahead must stand before anything is removed because of it.
const BELIEVED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The time of day, which does not follow a jump ahead until that has stood for long.
#[derive(Debug)]
pub(super) struct WaryClock {
    /// The last reading that was believed, and when it was taken.
    believed: (Duration, Instant),
    jumped: Option<Instant>,
}

fn time_of_day() -> Duration {
    Duration::from_nanos(sys::unix_ns())
}

impl WaryClock {
    /// One that has last read `time_ns`, just now. Zero stands for no reading.
    pub fn after(time_ns: u64) -> Self {
        let last = (time_ns > 0).then(|| Duration::from_nanos(time_ns));
        Self {
            believed: (last.unwrap_or_else(time_of_day), Instant::now()),
            jumped: None,
        }
    }

    /// The time since 1970.
    pub fn now(&mut self) -> Duration {
        self.weigh(time_of_day(), Instant::now())
    }

    fn weigh(&mut self, reading: Duration, now: Instant) -> Duration {
        let expected = self.believed.0 + (now - self.believed.1);
        if reading > expected + JUMP && now - *self.jumped.get_or_insert(now) < BELIEVED_AFTER {
            return expected;
        }
        (self.believed, self.jumped) = ((reading, now), None);
        reading
    }
}

/// The place of the base that the oldest moment to retain needs, if any is that old. `times` are those
/// of the bases, in the order in which they were made.
pub(super) fn oldest_needed(
    times: impl Iterator<Item = Duration>,
    now: Duration,
    retain: Duration,
) -> Option<usize> {
    let (mut latest, mut needed) = (Duration::ZERO, None);
    for (index, time) in times.enumerate() {
        // A time that is yet to come, or is before that of an earlier base, says nothing of its age.
        if (latest..=now).contains(&time) {
            latest = time;
            needed = (now - time >= retain).then_some(index).or(needed);
        }
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    #[test]
    fn a_jump_ahead_is_believed_only_once_it_has_stood() {
        let mut clock = WaryClock::after(0);
        let ((time, start), hour) = (clock.believed, DAY / 24);
        let mut read = |passed, error| clock.weigh(time + passed + error, start + passed) - time;
        assert_eq!(read(hour, 1000 * DAY), hour);
        assert_eq!(read(2 * hour, Duration::ZERO), 2 * hour);
        assert_eq!(read(2 * DAY, 30 * DAY), 2 * DAY);
        assert_eq!(read(3 * DAY - hour, 30 * DAY), 3 * DAY - hour);
        assert_eq!(read(3 * DAY, 30 * DAY), 33 * DAY);
    }

    #[test]
    fn a_base_with_a_wrong_time_neither_hastens_nor_stops_removal() {
        let needed =
            |days: &[u32]| oldest_needed(days.iter().map(|&it| it * DAY), 100 * DAY, 7 * DAY);
        assert_eq!(needed(&[94, 99]), None);
        assert_eq!(needed(&[91, 92, 93, 94]), Some(2));
        assert_eq!(needed(&[92, 0, 99]), Some(0));
        assert_eq!(needed(&[90, 5000, 92, 99]), Some(2));
    }
}
