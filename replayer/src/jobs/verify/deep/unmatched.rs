//! The fingerprints of stored values that no message has matched yet. Pure.
//!
//! They may not fit in memory. So a round takes only those within a range of hashes, and leaves the others to later rounds.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::comparer::Fingerprint;

pub(super) struct Unmatched {
    fingerprints: HashSet<Fingerprint>,
    range: RangeInclusive<Fingerprint>,
    most: usize,
}

impl Unmatched {
    pub(super) fn new(most: usize) -> Self {
        Self { fingerprints: HashSet::new(), range: 0..=Fingerprint::MAX, most }
    }

    pub(super) fn add(&mut self, fingerprint: Fingerprint) {
        if self.range.contains(&fingerprint) {
            self.fingerprints.insert(fingerprint);
        }
        while self.fingerprints.len() > self.most {
            let range = *self.range.start()..=self.range.start().midpoint(*self.range.end());
            self.fingerprints.retain(|fingerprint| range.contains(fingerprint));
            self.range = range;
        }
    }

    pub(super) fn clear(&mut self, fingerprint: Fingerprint) {
        self.fingerprints.remove(&fingerprint);
    }

    pub(super) fn holds(&self, fingerprint: Fingerprint) -> bool {
        self.fingerprints.contains(&fingerprint)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fingerprints.is_empty()
    }

    pub(super) fn is_first_round(&self) -> bool {
        *self.range.start() == 0
    }

    /// False if this round left nothing out.
    pub(super) fn start_next_round(&mut self) -> bool {
        self.fingerprints.clear();
        self.range.end().checked_add(1).map(|first| self.range = first..=Fingerprint::MAX).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fingerprint_is_held_in_exactly_one_round() {
        let fingerprints =
            Vec::from_iter((0..100).map(|number| Fingerprint::MAX / 99 * number).chain([1, 2, Fingerprint::MAX]));
        let (mut unmatched, mut held) = (Unmatched::new(7), Vec::new());
        loop {
            fingerprints.iter().for_each(|fingerprint| unmatched.add(*fingerprint));
            assert!(unmatched.fingerprints.len() <= 7);
            held.extend(fingerprints.iter().filter(|fingerprint| unmatched.holds(**fingerprint)));
            if !unmatched.start_next_round() {
                break;
            }
        }
        assert_eq!(
            (held.len(), HashSet::<&Fingerprint>::from_iter(held).len()),
            (fingerprints.len(), fingerprints.len())
        );
    }
}
