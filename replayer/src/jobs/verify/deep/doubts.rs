//! The claims that no message has borne out yet. Pure.
//!
//! They may not fit in memory. So a round takes only those within a range of hashes, and leaves the others to later rounds.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::judge::Claim;

pub(super) struct Doubts {
    claims: HashSet<Claim>,
    range: RangeInclusive<Claim>,
    most: usize,
}

impl Doubts {
    pub(super) fn new(most: usize) -> Self {
        Self { claims: HashSet::new(), range: 0..=Claim::MAX, most }
    }

    pub(super) fn add(&mut self, claim: Claim) {
        if self.range.contains(&claim) {
            self.claims.insert(claim);
        }
        while self.claims.len() > self.most {
            let range = *self.range.start()..=self.range.start().midpoint(*self.range.end());
            self.claims.retain(|claim| range.contains(claim));
            self.range = range;
        }
    }

    pub(super) fn clear(&mut self, claim: Claim) {
        self.claims.remove(&claim);
    }

    pub(super) fn holds(&self, claim: Claim) -> bool {
        self.claims.contains(&claim)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    pub(super) fn is_first_round(&self) -> bool {
        *self.range.start() == 0
    }

    /// False if this round left nothing out.
    pub(super) fn start_next_round(&mut self) -> bool {
        self.claims.clear();
        self.range.end().checked_add(1).map(|first| self.range = first..=Claim::MAX).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_claim_is_held_in_exactly_one_round() {
        let claims = Vec::from_iter((0..100).map(|number| Claim::MAX / 99 * number).chain([1, 2, Claim::MAX]));
        let (mut doubts, mut held) = (Doubts::new(7), Vec::new());
        loop {
            claims.iter().for_each(|claim| doubts.add(*claim));
            assert!(doubts.claims.len() <= 7);
            held.extend(claims.iter().filter(|claim| doubts.holds(**claim)));
            if !doubts.start_next_round() {
                break;
            }
        }
        assert_eq!((held.len(), HashSet::<&Claim>::from_iter(held).len()), (claims.len(), claims.len()));
    }
}
