//! Finds where in a partition a loss begins. Pure.

use std::ops::Range;

use super::evidence::Answer;

/// How many messages each step asks about.
pub(super) const MESSAGES_PER_STEP: usize = 16;

pub(super) struct Bisection {
    /// The stretches that the group has read, before the one that is searched.
    earlier: Vec<Range<i64>>,
    stretch_start: i64,
    left: Range<i64>,
    /// The first offset known to be lost, and the start of its stretch.
    first_lost: (i64, i64),
}

impl Bisection {
    /// The last of the ascending `stretches` ends with a message that is lost.
    pub(super) fn new(mut stretches: Vec<Range<i64>>) -> Option<Self> {
        let Range { start, end } = stretches.pop()?;
        Some(Self { earlier: stretches, stretch_start: start, left: start..end - 1, first_lost: (end - 1, start) })
    }

    /// The offsets whose first messages to ask about next. `None` at the end.
    pub(super) fn next(&mut self) -> Option<Range<i64>> {
        while self.left.is_empty() {
            if self.left.start > self.stretch_start {
                return None;
            }
            self.left = self.earlier.pop()?;
            self.stretch_start = self.left.start;
        }
        Some(self.left.start.midpoint(self.left.end)..self.left.end)
    }

    /// Up to a quarter may be absent as ordinary failures. More mean a loss, as the stored ones may be duplicates.
    pub(super) fn learn(&mut self, asked: &Range<i64>, answers: &[Answer]) {
        let (stored, absent): (Vec<&Answer>, Vec<_>) = answers.iter().partition(|answer| answer.is_stored);
        match stored.last() {
            Some(last) if absent.len() * 4 <= answers.len() => self.left.start = last.offset + 1,
            _ => {
                self.left.end = absent.first().map_or(asked.start, |first| first.offset);
                self.first_lost = (self.left.end, self.stretch_start);
            }
        }
    }

    /// The margin never reaches into what was skipped on purpose.
    pub(super) fn before_the_loss(&self, margin: i64) -> i64 {
        let (offset, stretch_start) = self.first_lost;
        offset.saturating_sub(margin).max(stretch_start)
    }
}

#[cfg(test)]
mod tests {
    use replay_kafka::Expectation;

    use super::*;

    /// With every `spacing`th offset a message. Returns the result with a margin of 10, and the number of steps.
    fn search(stretches: &[Range<i64>], spacing: i64, is_stored: impl Fn(i64) -> bool) -> (i64, usize) {
        let (mut bisection, mut steps) = (Bisection::new(stretches.to_vec()).unwrap(), 0);
        while let Some(asked) = bisection.next() {
            let offsets = asked.clone().filter(|offset| offset % spacing == 0).take(MESSAGES_PER_STEP);
            let answer = |offset| Answer { offset, expectation: Expectation::Stored, is_stored: is_stored(offset) };
            bisection.learn(&asked, &Vec::from_iter(offsets.map(answer)));
            steps += 1;
        }
        (bisection.before_the_loss(10), steps)
    }

    #[test]
    fn the_beginning_is_found_despite_failures_duplicates_and_gaps() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (start, spacing) = (rng.i64(0..1000), rng.i64(1..4));
            let end = start + rng.i64(1..1 << 34);
            let lost = if rng.u8(..5) == 0 { start } else { rng.i64(start..end) };
            let is_odd = |offset: i64| offset % 101 == 0;
            let (found, steps) = search(&vec![start..end; 1], spacing, |offset| (offset < lost) != is_odd(offset));
            assert!((lost - 10 - 16 * spacing..=lost).contains(&found) && found >= start, "{found} for {lost}");
            assert!(steps < 60, "{steps}");
        }
    }

    #[test]
    fn a_skip_is_read_again_only_if_the_loss_begins_before_it() {
        for (lost, expected) in [(9500, 9490), (9005, 9000), (9000, 9000), (999, 989), (500, 490), (0, 100)] {
            assert_eq!(search(&[100..1000, 9000..9900], 1, |offset| offset < lost).0, expected, "{lost}");
        }
    }
}
