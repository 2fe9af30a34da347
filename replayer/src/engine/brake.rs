//! `replayer.rate_limit`: when a type may next be written, and how much of it. Pure.

use std::time::Duration;

use replay_model::ObjectType;
use tokio::time::Instant;

/// A braked batch holds this long's worth of objects, so that the storage's load is even.
const SLICE_SECONDS: f64 = 0.25;

/// Objects per second.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RateLimit {
    pub total: Option<f64>,
    pub per_type: [Option<f64>; ObjectType::ALL.len()],
}

#[derive(Default)]
pub(crate) struct Brake {
    limit: RateLimit,
    total_free_at: Option<Instant>,
    type_free_at: [Option<Instant>; ObjectType::ALL.len()],
}

impl Brake {
    pub(crate) fn new(limit: RateLimit) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn own_rate(&self, object_type: ObjectType) -> Option<f64> {
        self.limit.per_type[object_type as usize]
    }

    /// No batch of the type may start before this.
    pub(crate) fn free_at(&self, object_type: ObjectType) -> Option<Instant> {
        self.total_free_at.max(self.type_free_at[object_type as usize])
    }

    pub(super) fn largest_batch(&self, object_type: ObjectType) -> usize {
        let rates = [self.limit.total, self.own_rate(object_type)];
        rates.into_iter().flatten().map(|rate| (rate * SLICE_SECONDS).ceil() as usize).min().unwrap_or(usize::MAX)
    }

    pub(crate) fn spend(&mut self, object_type: ObjectType, objects: usize, now: Instant) {
        let paid_off = |rate: f64| now + Duration::from_secs_f64(objects as f64 / rate);
        self.total_free_at = self.limit.total.map(paid_off);
        self.type_free_at[object_type as usize] = self.own_rate(object_type).map(paid_off);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ObjectType::{Origin, Revision};

    #[test]
    fn a_type_obeys_the_stricter_of_its_own_limit_and_the_total() {
        let mut limit = RateLimit { total: Some(1000.0), ..RateLimit::default() };
        limit.per_type[Origin as usize] = Some(2.0);
        let (mut brake, now) = (Brake::new(limit), Instant::now());
        assert_eq!((brake.largest_batch(Origin), brake.largest_batch(Revision)), (1, 250));
        brake.spend(Origin, 1, now);
        assert_eq!(brake.free_at(Origin), Some(now + Duration::from_millis(500)));
        assert_eq!(brake.free_at(Revision), Some(now + Duration::from_millis(1)));
    }
}
