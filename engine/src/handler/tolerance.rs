//! How many unexpected failures a worker puts up with, over all types. Pure.

use std::collections::VecDeque;

use replay_common::Error;
use replay_storage::Tenacity;

pub(super) struct Tolerance {
    /// Without one, the first failure is too many.
    tenacity: Option<Tenacity>,
    messages: u64,
    /// The ranks, among all messages, of the failures in the window.
    failures: VecDeque<u64>,
    spent: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decision {
    /// How many of the batch's unexpected failures to record. The others will be met again after a restart.
    pub to_record: usize,
    pub stop: bool,
}

impl Tolerance {
    pub(super) fn new(tenacity: Option<Tenacity>) -> Self {
        Self { tenacity, messages: 0, failures: VecDeque::new(), spent: false }
    }

    /// `unexpected` holds ascending indexes into a batch of `messages`.
    pub(super) fn decide(&mut self, messages: usize, unexpected: &[usize]) -> Decision {
        let Tenacity { errors, window_size } = self.tenacity.unwrap_or(Tenacity { errors: 0, window_size: 1 });
        let mut to_record = 0;
        while let Some(index) = unexpected.get(to_record).filter(|_| !self.spent) {
            let rank = self.messages + *index as u64;
            while self.failures.pop_front_if(|earlier| rank - *earlier >= window_size).is_some() {}
            self.failures.push_back(rank);
            self.spent = self.failures.len() as u64 > errors;
            to_record += 1;
        }
        self.messages += messages as u64;
        Decision { to_record, stop: self.spent && !unexpected.is_empty() }
    }

    /// Why the worker stops, and whether the batch's other messages may be committed.
    pub(super) fn stop(&self, place: &str) -> (Error, bool) {
        let Some(Tenacity { errors, window_size }) = self.tenacity else {
            let remedy = "A restart meets this message again. Mend the cause, or add a `tenacious` step to `storage` to \
                          record such messages and go on.";
            return (Error::setup(format!("stopping at an unexpected failure: {place}"), remedy), true);
        };
        let problem = format!("stopping: more than {errors} of the last {window_size} objects failed, as at {place}");
        let remedy = "A restart meets these messages again. Read their failures above and mend the cause, or raise the \
                      `error_rate_limit` of `tenacious`.";
        (Error::setup(problem, remedy), false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(to_record: usize, stop: bool) -> Decision {
        Decision { to_record, stop }
    }

    #[test]
    fn without_tenacious_only_the_first_failure_is_recorded() {
        let mut tolerance = Tolerance::new(None);
        assert_eq!(tolerance.decide(9, &[]), decision(0, false));
        assert_eq!(tolerance.decide(9, &[2, 5]), decision(1, true));
        assert_eq!(tolerance.decide(9, &[0]), decision(0, true));
        assert_eq!(tolerance.decide(9, &[]), decision(0, false));
    }

    #[test]
    fn the_window_slides_over_batches() {
        let mut tolerance = Tolerance::new(Some(Tenacity { errors: 2, window_size: 10 }));
        assert_eq!(tolerance.decide(8, &[0, 7]), decision(2, false));
        assert_eq!(tolerance.decide(4, &[2]), decision(1, false));
        assert_eq!(tolerance.decide(9, &[4, 5]), decision(1, true));
    }
}
