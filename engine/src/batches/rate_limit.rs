//! `replayer.rate_limit`: when a type may next be written, and how much of it. Pure.

use std::time::Duration;

use replay_common::settings::{ByteSize, ConfigError, FromSetting, Node, Section, Setting};
use replay_model::ObjectType;
use tokio::time::Instant;

/// Under a limit, a batch holds the objects of this many seconds, so that the storage's load is even.
const SLICE_SECONDS: f64 = 0.25;

/// Objects per second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateLimit {
    pub total: Option<f64>,
    /// Of files, which the engine never sees.
    pub bytes: Option<f64>,
    pub per_type: [Option<f64>; ObjectType::ALL.len()],
}

/// A number for all types together, or a map of types and `total` to numbers, with `bytes` beside them.
impl FromSetting for RateLimit {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut limit = Self::default();
        if !matches!(setting.node(), Node::Map(_)) {
            limit.total = Some(rate(setting)?);
            return Ok(limit);
        }
        let mut keys: Section = setting.read()?;
        limit.total = keys.optional("total")?.map(rate).transpose()?;
        limit.bytes = keys.optional("bytes")?.map(|ByteSize(bytes)| bytes.max(1) as f64);
        for object_type in ObjectType::ALL {
            limit.per_type[object_type as usize] = keys.optional(object_type.name())?.map(rate).transpose()?;
        }
        keys.finish().map(|()| limit)
    }
}

fn rate(setting: Setting) -> Result<f64, ConfigError> {
    let too_low = setting.error("expected objects per second, at least 0.001; remove the key for no limit");
    Some(setting.read()?).filter(|rate| *rate >= 0.001).ok_or(too_low)
}

#[derive(Default)]
pub struct RateLimiter {
    limit: RateLimit,
    exempt: &'static [ObjectType],
    total_free_at: Option<Instant>,
    type_free_at: [Option<Instant>; ObjectType::ALL.len()],
}

impl RateLimiter {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn exempting(self, exempt: &'static [ObjectType]) -> Self {
        Self { exempt, ..self }
    }

    fn applies_to(&self, object_type: ObjectType) -> bool {
        !self.exempt.contains(&object_type)
    }

    pub(super) fn own_rate(&self, object_type: ObjectType) -> Option<f64> {
        self.limit.per_type[object_type as usize].filter(|_| self.applies_to(object_type))
    }

    /// No batch of the type may start before this.
    pub fn free_at(&self, object_type: ObjectType) -> Option<Instant> {
        self.total_free_at.max(self.type_free_at[object_type as usize]).filter(|_| self.applies_to(object_type))
    }

    pub(super) fn largest_batch(&self, object_type: ObjectType) -> usize {
        let rates = [self.limit.total.filter(|_| self.applies_to(object_type)), self.own_rate(object_type)];
        rates.into_iter().flatten().map(|rate| (rate * SLICE_SECONDS).ceil() as usize).min().unwrap_or(usize::MAX)
    }

    pub fn spend(&mut self, object_type: ObjectType, objects: usize, now: Instant) {
        if !self.applies_to(object_type) {
            return;
        }
        let paid_off = |rate: f64| now + Duration::from_secs_f64(objects as f64 / rate);
        self.total_free_at = self.limit.total.map(paid_off);
        self.type_free_at[object_type as usize] = self.own_rate(object_type).map(paid_off);
    }
}

/// The same limit, for a writer that sends one object at a time.
pub struct Pacer {
    limiter: RateLimiter,
    /// How many objects of each type are paid for.
    allowances: [usize; ObjectType::ALL.len()],
}

impl Pacer {
    pub fn new(limit: RateLimit) -> Self {
        Self { limiter: RateLimiter::new(limit), allowances: Default::default() }
    }

    /// How long to wait before sending the next object.
    pub fn pause_before(&mut self, object_type: ObjectType, now: Instant) -> Duration {
        let (allowance, mut start) = (&mut self.allowances[object_type as usize], now);
        if *allowance == 0 {
            start = self.limiter.free_at(object_type).map_or(now, |at| at.max(now));
            *allowance = self.limiter.largest_batch(object_type);
            self.limiter.spend(object_type, *allowance, start);
        }
        *allowance -= 1;
        start - now
    }
}

#[cfg(test)]
mod tests {
    use ObjectType::{Origin, Revision};

    use super::*;

    #[test]
    fn a_type_obeys_the_stricter_of_its_own_limit_and_the_total() {
        let mut limit = RateLimit { total: Some(1000.0), ..RateLimit::default() };
        limit.per_type[Origin as usize] = Some(2.0);
        let (mut limiter, now) = (RateLimiter::new(limit), Instant::now());
        assert_eq!((limiter.largest_batch(Origin), limiter.largest_batch(Revision)), (1, 250));
        limiter.spend(Origin, 1, now);
        assert_eq!(limiter.free_at(Origin), Some(now + Duration::from_millis(500)));
        assert_eq!(limiter.free_at(Revision), Some(now + Duration::from_millis(1)));
    }

    #[test]
    fn an_exempt_type_is_left_to_a_pacer() {
        let (limit, start) = (RateLimit { total: Some(100.0), ..RateLimit::default() }, Instant::now());
        let mut limiter = RateLimiter::new(limit.clone()).exempting(&[Revision]);
        limiter.spend(Revision, 1000, start);
        assert_eq!((limiter.free_at(Origin), limiter.largest_batch(Revision)), (None, usize::MAX));

        for (limit, expected) in [(limit, 10), (RateLimit::default(), 0)] {
            let mut pacer = Pacer::new(limit);
            let end = (0..1001).fold(start, |now, _| now + pacer.pause_before(Revision, now));
            assert_eq!(end - start, Duration::from_secs(expected));
        }
    }
}
