//! Counts the failure records in Redis, as far as a moment allows.

use std::time::{Duration, Instant};

use replay_common::Error;
use replay_model::ObjectType;

use super::report::Failures;
use crate::failures::Subjects;
use crate::redis_client::Redis;

const DEADLINE: Duration = Duration::from_secs(2);
/// `--watch` waits this many times as long as a count took before the next, to spare a large database.
const REST: u32 = 10;

pub(super) struct FailureCounter {
    redis: Redis,
    /// Empty for all.
    types: Vec<ObjectType>,
    subjects: Subjects,
    last: Failures,
    next_at: Instant,
}

impl FailureCounter {
    pub(super) fn new(redis: Redis, types: Vec<ObjectType>, subjects: Subjects) -> Self {
        Self { redis, types, subjects, last: Failures::default(), next_at: Instant::now() }
    }

    /// A Redis that is down is part of the answer: the lag is still worth showing.
    pub(super) async fn count(&mut self) -> Failures {
        let started = Instant::now();
        if started >= self.next_at {
            let mut failures = Failures::default();
            match tokio::time::timeout(DEADLINE, self.scan(&mut failures)).await {
                Ok(Ok(())) => failures.complete = true,
                Ok(Err(error)) => failures.error = Some(error.to_string()),
                Err(_) if failures.total == 0 => failures.error = Some("Redis did not answer in time".into()),
                Err(_) => {}
            }
            (self.last, self.next_at) = (failures, Instant::now() + started.elapsed() * REST);
        }
        self.last.clone()
    }

    async fn scan(&self, failures: &mut Failures) -> Result<(), Error> {
        let mut scan = self.redis.scan();
        while let Some(keys) = scan.next().await? {
            for key in keys
                .iter()
                .filter(|key| self.subjects.include(key))
                .filter(|key| self.types.is_empty() || self.types.contains(&key.object_type))
            {
                failures.total += 1;
                *failures.types.entry(key.type_name().to_owned()).or_default() += 1;
            }
        }
        Ok(())
    }
}
