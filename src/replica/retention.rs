//! Which bases are past the retention, by a clock that may have jumped ahead.
//!
//! To a replicator that was not running, a jump looks like a pause between two bases. So the longest
//! such interval does not count towards an age, unless a steady clock has seen it pass.

use std::time::Duration;

/// What is known of a base's age.
#[derive(Clone, Copy, Debug)]
pub(super) struct Age {
    /// When it was made, by the time of day.
    pub made: Duration,
    /// For how long this process has known it, by a steady clock.
    pub known_for: Duration,
}

/// The place of the base that the oldest moment to retain needs, if any is that old. `bases` are in the
/// order in which they were made.
pub(super) fn oldest_needed(bases: &[Age], now: Duration, retain: Duration) -> Option<usize> {
    let (mut next, mut longest) = (now, Duration::ZERO);
    (0..bases.len()).rev().find(|&index| {
        let Age { made, known_for } = bases[index];
        (next, longest) = (made, longest.max(next.saturating_sub(made)));
        let is_old = now.saturating_sub(made).saturating_sub(longest) >= retain;
        // After a step back, the clock may have been behind, and later have jumped twice.
        let follows_step = || bases[..index].last().is_some_and(|it| it.made > made);
        known_for >= retain || is_old && !follows_step()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn needed(days: &[u32], now: u32, days_running: u32) -> Option<usize> {
        let age = |&day: &u32| Age {
            made: day * DAY,
            known_for: days_running * DAY,
        };
        oldest_needed(&Vec::from_iter(days.iter().map(age)), now * DAY, 3 * DAY)
    }

    #[test]
    fn a_replicator_that_has_just_started_keeps_one_base_more() {
        assert_eq!(needed(&[97, 98, 99], 100, 0), None);
        assert_eq!(needed(&[94, 95, 96, 97, 98, 99], 100, 0), Some(2));
        assert_eq!(needed(&[10, 40, 70, 100], 100, 0), Some(1));
    }

    #[test]
    fn one_that_runs_on_needs_no_later_base() {
        assert_eq!(needed(&[10, 11], 100, 2), None);
        assert_eq!(needed(&[10, 11], 100, 3), Some(1));
    }

    #[test]
    fn a_wrong_clock_hastens_nothing() {
        assert_eq!(needed(&[98, 99, 100], 5000, 0), None);
        assert_eq!(needed(&[98, 99, 5000], 5000, 0), None);
        assert_eq!(needed(&[98, 99, 5000, 5001], 5001, 0), None);
        assert_eq!(needed(&[98, 99, 5000, 99, 9000], 9000, 0), None);
        assert_eq!(needed(&[98, 99, 0, 99, 5000], 5000, 0), None);
    }

    #[test]
    fn nor_does_it_stop_removal_for_good() {
        assert_eq!(needed(&[90, 5000, 92, 94, 97, 100], 100, 0), Some(3));
        assert_eq!(needed(&[90, 0, 92, 94, 97, 100], 100, 0), Some(3));
    }
}
