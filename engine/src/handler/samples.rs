//! A few of the objects that this worker has stored since its last loss check. Pure.
//!
//! A failover to an asynchronous standby loses only the last writes before it, and the commits soon move past those.
//! So the last batch before each pause in the writing gives a sample.

use std::collections::VecDeque;
use std::time::Duration;

use replay_kafka::Partition;
use replay_storage::Entry;
use tokio::time::Instant;

use crate::journal::{Log, Message};

const PAUSE: Duration = Duration::from_millis(500);
/// Without any pause, samples are this far apart.
const SPACING: Duration = Duration::from_secs(5);
/// More than one, as an object that was already stored long before would survive the failover.
const OBJECTS_PER_BATCH: usize = 2;
const LARGEST_MESSAGE: usize = 8 << 10;
const MOST_OBJECTS: usize = 1024;

#[derive(Clone)]
pub struct Sample {
    pub partition: Partition,
    pub offset: i64,
    pub object: Entry,
}

#[derive(Default)]
pub struct Samples {
    kept: VecDeque<Sample>,
    kept_at: Option<Instant>,
    latest: Option<(Instant, Vec<Sample>)>,
}

impl Samples {
    /// Notes a batch that was just stored.
    pub(super) fn add<'a>(&mut self, stored: impl DoubleEndedIterator<Item = (&'a Message, &'a Entry)>, now: Instant) {
        let small = stored.rev().filter(|(message, _)| message.weight() <= LARGEST_MESSAGE);
        let samples = small.filter_map(|(Message { lease, offset, .. }, object)| match &lease.log {
            Log::Topic { partition, .. } => {
                Some(Sample { partition: partition.clone(), offset: *offset, object: object.clone() })
            }
            Log::File(_) | Log::Records | Log::Storage(_) => None,
        });
        let samples: Vec<Sample> = samples.take(OBJECTS_PER_BATCH).collect();
        if samples.is_empty() {
            return;
        }
        if let Some((then, earlier)) = self.latest.replace((now, samples))
            && (now - then >= PAUSE || self.kept_at.is_none_or(|at| then - at >= SPACING))
        {
            self.kept.extend(earlier);
            self.kept.drain(..self.kept.len().saturating_sub(MOST_OBJECTS));
            self.kept_at = Some(then);
        }
    }

    /// Drains the samples. The latest batch's are also kept, as it may yet be the last before a failover.
    pub fn take(&mut self) -> Vec<Sample> {
        self.kept.drain(..).chain(self.latest.iter().flat_map(|(_, latest)| latest.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use replay_model::{ObjectType, Origin};

    use super::*;
    use crate::journal::{Lease, Topic};

    /// The offsets that are sampled, of one message at each of these milliseconds.
    fn sampled(times: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let topic = Arc::new(Topic { name: "t".into(), object_type: ObjectType::Origin, stands_in_for: None });
        let lease = Lease::new(Log::Topic { partition: Partition { topic: "t".into(), index: 0 }, topic });
        let object: Entry = Arc::new(Origin::from_url("u".into()).unwrap().into());
        let (mut samples, start) = (Samples::default(), Instant::now());
        for offset in times {
            let message = Message::new(lease.clone(), offset, ObjectType::Origin, None);
            samples.add([(&message, &object)].into_iter(), start + Duration::from_millis(offset.unsigned_abs()));
        }
        samples.take().iter().map(|sample| sample.offset).collect()
    }

    #[test]
    fn the_last_batch_before_a_pause_is_kept_and_few_others() {
        let times = (0..7000).chain(8000..9000).step_by(100);
        assert_eq!(sampled(times), [0, 5000, 6900, 8900]);
    }

    #[test]
    fn their_number_is_bounded() {
        assert_eq!(sampled((0..5000).map(|second| second * 1000)).len(), MOST_OBJECTS + 1);
    }
}
