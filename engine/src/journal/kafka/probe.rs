//! Fetches one partition at an offset. The group's consumer cannot tell: its errors and EOF events name no topic.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_common::Error;
use replay_kafka::errors::ErrorClass;
use replay_kafka::{Partition, client_error, native_list, standalone_consumer};

use super::shared::Shared;
use crate::journal::KafkaConfig;

const TIMEOUT: Duration = Duration::from_secs(10);
const REMEDY: &str = "If it is large, raise `message.max.bytes` (or `receive.message.max.bytes`, if the config sets \
                      that). If it is corrupt, have the log repaired, or move the group past it with `replay offsets`.";

#[derive(PartialEq, Eq)]
pub(super) enum ProbeResult {
    /// No message from there to the end of the log.
    Nothing,
    Unfetchable(Code),
    /// A message, or no answer.
    Other,
}

pub(super) fn unfetchable(partition: &Partition, offset: i64, code: Code) -> Error {
    Error::setup(format!("{partition}, offset {offset}: this message can never be fetched: {code}"), REMEDY)
}

/// Finds the partition of an error that the consumer has just returned.
pub(super) fn locate(shared: &Shared, reason: &str) -> Error {
    let mut assigned = shared.assigned();
    assigned.retain(|it| !shared.problems.is_unavailable(&it.partition));
    let located = assigned.into_iter().find_map(|it| match find(shared, &it.partition, it.next()) {
        Ok(ProbeResult::Unfetchable(code)) => Some(unfetchable(&it.partition, it.next(), code)),
        _ => None,
    });
    located.unwrap_or_else(|| Error::setup(reason, REMEDY).context("Kafka sent a message that cannot be read"))
}

/// Trusts only two equal answers. A newly elected leader may report EOF too early, but refuses to give its end offset
/// until it has caught up, so that is asked for in between.
pub(super) fn find(shared: &Shared, partition: &Partition, offset: i64) -> Result<ProbeResult, Error> {
    let first = look(&shared.config, partition, offset)?;
    if first == ProbeResult::Other {
        return Ok(first);
    }
    if !shared.cluster.available_ends(std::slice::from_ref(partition))?.unavailable.is_empty() {
        return Ok(ProbeResult::Other);
    }
    Ok(if look(&shared.config, partition, offset)? == first { first } else { ProbeResult::Other })
}

/// Each look has a consumer of its own, so that no late event of another partition can be taken for its answer.
/// librdkafka also tells a repeated error only now and then.
fn look(config: &KafkaConfig, partition: &Partition, offset: i64) -> Result<ProbeResult, Error> {
    let mut properties = config.properties.clone();
    properties.set("enable.partition.eof", true);
    properties.set("queued.min.messages", 1);
    properties.set("fetch.wait.max.ms", 10);
    // A follower's log may end before the leader's.
    properties.remove("client.rack");
    let consumer = standalone_consumer(&properties, &config.group_id)?;
    native_list([(partition, Offset::Offset(offset))])
        .and_then(|list| consumer.assign(&list))
        .map_err(|error| client_error(&error))?;
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(_) | Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => break,
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(ProbeResult::Nothing),
            Some(Err(KafkaError::MessageConsumption(code))) if ErrorClass::of(code).is_unreadable() => {
                return Ok(ProbeResult::Unfetchable(code));
            }
            _ => {}
        }
    }
    Ok(ProbeResult::Other)
}
