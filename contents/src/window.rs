//! How many requests of one kind an object storage is sent at once. Pure.
//!
//! As in TCP, it doubles until it meets trouble, halves on each sign of that, and then grows by one. A *round* is as many
//! answers as the window is wide. Answers that take far longer than in the best round mean that requests only queue up.

use std::time::Duration;

const FIRST: usize = 16;
/// Slow answers alone never narrow it further.
const NARROW: usize = 8;
/// A difference this small says nothing.
const NOISE: Duration = Duration::from_millis(10);

pub(crate) struct Window {
    width: usize,
    widest: usize,
    /// Up to here it doubles.
    threshold: usize,
    has_succeeded: bool,
    /// The mean of the best round.
    best: Option<Duration>,
    round: Round,
}

#[derive(Default)]
struct Round {
    answers: u32,
    time: Duration,
    /// Whether more could have been sent. Else a wider window would not have been used.
    was_full: bool,
}

impl Window {
    pub(crate) fn new(widest: usize) -> Self {
        Self {
            width: FIRST.min(widest),
            widest,
            threshold: widest,
            has_succeeded: true,
            best: None,
            round: Round::default(),
        }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn answered(&mut self, latency: Duration, is_full: bool) {
        self.has_succeeded = true;
        let Round { answers, time, was_full } = &mut self.round;
        (*answers, *time, *was_full) = (*answers + 1, *time + latency, *was_full || is_full);
        if (*answers as usize) < self.width {
            return;
        }
        let Round { answers, time, was_full } = std::mem::take(&mut self.round);
        let mean = time / answers;
        // Nothing queues in a narrow window, so it measures the distance again, which may have changed.
        let best = *self.best.insert(self.best.filter(|_| self.width > NARROW).map_or(mean, |best| best.min(mean)));
        if mean > 4 * best + NOISE {
            self.width = (self.width - self.width / 8).max(NARROW);
            self.threshold = self.width;
        } else if was_full && mean < 2 * best + NOISE {
            let wider = if self.width < self.threshold { self.threshold.min(2 * self.width) } else { self.width + 1 };
            self.width = wider.min(self.widest);
        }
    }

    /// Once for all the requests that were in flight together.
    pub(crate) fn failed(&mut self) {
        (self.width, self.round) = (self.width.div_ceil(2), Round::default());
        // A long outage says no more of the right width than its first failure did.
        if std::mem::take(&mut self.has_succeeded) {
            self.threshold = self.width;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths, round by round, with a server that far away, which works on so many at once and queues the others.
    fn widths(window: &mut Window, distance: u64, capacity: usize, rounds: usize) -> Vec<usize> {
        let round = |_| {
            let latency = Duration::from_millis(distance).mul_f64((window.width() as f64 / capacity as f64).max(1.0));
            (0..window.width()).for_each(|_| window.answered(latency, true));
            window.width()
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn it_fills_a_long_link_and_spares_a_small_server() {
        assert_eq!(widths(&mut Window::new(256), 30, 1000, 5), [32, 64, 128, 256, 256]);
        assert_eq!(widths(&mut Window::new(256), 30, 4, 500).last(), Some(&64));
        assert_eq!(widths(&mut Window::new(3), 30, 1000, 2), [3, 3]);
    }

    #[test]
    fn it_narrows_when_the_server_slows_down_and_learns_a_new_distance() {
        let mut window = Window::new(256);
        widths(&mut window, 30, 1000, 9);
        assert!(widths(&mut window, 30, 16, 50).last().is_some_and(|width| (32..=70).contains(width)));
        assert_eq!(widths(&mut window, 300, 1000, 400).last(), Some(&256));
    }

    #[test]
    fn after_an_outage_it_doubles_to_half_its_width_and_then_creeps() {
        let mut window = Window::new(64);
        widths(&mut window, 30, 1000, 3);
        (0..20).for_each(|_| window.failed());
        assert_eq!(widths(&mut window, 30, 1000, 7), [2, 4, 8, 16, 32, 33, 34]);
    }

    #[test]
    fn it_does_not_grow_while_it_is_not_used() {
        let mut window = Window::new(256);
        (0..1000).for_each(|_| window.answered(Duration::from_millis(30), false));
        assert_eq!(window.width(), FIRST);
    }
}
