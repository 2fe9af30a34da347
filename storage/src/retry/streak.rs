//! When an object that keeps failing is itself to blame.

use std::time::Duration;

use tokio::time::Instant;

const FAILURES_TO_BLAME: u32 = 5;

/// The failures of one lone object. One counts only if a write of its type has succeeded since the last that counted.
///
/// `successes` is always the running total of such writes.
#[derive(Clone, Copy, Debug)]
pub(super) struct FailureStreak {
    last_failure: Instant,
    /// The time between the counted failures, in all.
    failing_for: Duration,
    failures: u32,
    successes_at_last_failure: u64,
}

impl FailureStreak {
    pub(super) fn new(now: Instant, successes: u64) -> Self {
        Self { last_failure: now, failing_for: Duration::ZERO, failures: 1, successes_at_last_failure: successes }
    }

    /// Whether an attempt that starts now would count, because the storage has been seen to work since the last failure.
    pub(super) fn would_count(&self, successes: u64) -> bool {
        successes > self.successes_at_last_failure
    }

    /// Notes a failed attempt, and returns whether the object is poison.
    pub(super) fn fail(
        &mut self,
        successes: std::ops::RangeInclusive<u64>,
        now: Instant,
        poison_after: Duration,
    ) -> bool {
        if !self.would_count(*successes.start()) {
            return false;
        }
        self.failures = self.failures.saturating_add(1);
        self.successes_at_last_failure = *successes.end();
        // One long outage between a few chance failures must not make up the time.
        let interval = now - std::mem::replace(&mut self.last_failure, now);
        self.failing_for += interval.min(poison_after / (FAILURES_TO_BLAME - 1) + Duration::from_nanos(1));
        self.failures >= FAILURES_TO_BLAME && self.failing_for >= poison_after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first attempt that convicts, each given as the successes at its start and end, and its second.
    fn convicted_at(attempts: &[(u64, u64, u64)]) -> Option<usize> {
        let start = Instant::now();
        let mut streak = FailureStreak::new(start, 0);
        attempts.iter().position(|&(before, after, second)| {
            streak.fail(before..=after, start + Duration::from_secs(second), Duration::from_secs(600))
        })
    }

    #[test]
    fn conviction_needs_five_strikes_the_time_and_successes_between() {
        assert_eq!(convicted_at(&[(1, 1, 200), (2, 2, 400), (3, 3, 600), (4, 4, 800)]), Some(3));
        assert_eq!(convicted_at(&[(1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4), (5, 5, 600)]), None);
        let steady: Vec<_> = (1..100).map(|n| (n, n, n * 10)).collect();
        assert_eq!(convicted_at(&steady), Some(59));
        assert_eq!(convicted_at(&[(0, 0, 600); 50]), None);
    }

    #[test]
    fn an_attempt_that_began_in_an_outage_does_not_count_when_the_outage_ends() {
        assert_eq!(convicted_at(&[(1, 1, 200), (2, 2, 400), (3, 3, 600), (3, 9, 900)]), None);
    }
}
