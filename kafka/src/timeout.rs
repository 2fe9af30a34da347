//! How long a question to the brokers may take. Pure.

use std::time::{Duration, Instant};

/// Short at first, as a dead broker or a refused login shows only when a call has timed out.
const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(16);
/// Small, so that a new leader is noticed soon after its election.
const STEP: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// Grows for brokers that are slow, and starts again once they have been quick for a while.
pub(super) struct Timeout {
    length: Duration,
    last_slow: Instant,
}

impl Timeout {
    pub(super) fn new(now: Instant) -> Self {
        Self { length: SHORTEST, last_slow: now }
    }

    pub(super) fn get(&self) -> Duration {
        self.length
    }

    pub(super) fn observe(&mut self, started: Instant, ended: Instant) {
        let took = ended - started;
        if took >= self.length.mul_f64(0.9) {
            self.length = (self.length + STEP).min(LONGEST);
        }
        if took >= SHORTEST / 2 {
            self.last_slow = ended;
        } else if ended.saturating_duration_since(self.last_slow) >= FORGET_AFTER {
            self.length = SHORTEST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_each_timeout_and_stays_while_calls_are_slow() {
        let start = Instant::now();
        let (mut timeout, at) = (Timeout::new(start), |seconds| start + Duration::from_secs(seconds));
        for (started, ended, expected) in [(0, 2, 3), (2, 5, 4), (6, 6, 4), (60, 62, 4), (70, 70, 4), (95, 95, 2)] {
            timeout.observe(at(started), at(ended));
            assert_eq!(timeout.get().as_secs(), expected, "at {ended} s");
        }
    }
}
