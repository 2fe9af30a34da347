//! Which partitions librdkafka is told not to fetch.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use replay_kafka::{Partition, native_list};
use replay_model::ObjectType;

use super::assigned::Assigned;
use super::member::Member;
use super::shared::Shared;

#[derive(Default)]
pub(super) struct Pauses {
    /// A pause outlives a revoke, so this remembers partitions that are no longer ours.
    paused: BTreeSet<Partition>,
    /// The last one applied, so that an equal one costs nothing.
    request: PauseRequest,
}

#[derive(Default, PartialEq, Eq)]
struct PauseRequest {
    generation: u64,
    all: bool,
    types: Vec<ObjectType>,
}

impl Pauses {
    pub(super) fn is_empty(&self) -> bool {
        !self.request.all && self.request.types.is_empty()
    }

    /// Pauses `all` our partitions or those of `types`, and resumes the others.
    pub(super) fn adjust(
        &mut self,
        shared: &Shared,
        consumer: &BaseConsumer<Member>,
        all: bool,
        types: Vec<ObjectType>,
    ) -> KafkaResult<()> {
        let request = PauseRequest { generation: consumer.context().generation(), all, types };
        if request == self.request {
            return Ok(());
        }
        let assigned = shared.assigned();
        let (pause, run): (Vec<_>, Vec<_>) =
            assigned.iter().partition(|it| all || request.types.contains(&it.object_type));
        let resume: Vec<_> = run.into_iter().filter(|it| self.paused.remove(&it.partition)).collect();
        self.paused.extend(pause.iter().map(|it| it.partition.clone()));
        self.request = request;
        if !pause.is_empty() {
            consumer.pause(&list_of(&pause)?)?;
        }
        if !resume.is_empty() {
            consumer.resume(&list_of(&resume)?)?;
        }
        Ok(())
    }
}

fn list_of(sources: &[&Arc<Assigned>]) -> KafkaResult<TopicPartitionList> {
    native_list(sources.iter().map(|source| (&source.partition, Offset::Invalid)))
}
