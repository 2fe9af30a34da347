//! Asks what one partition holds at an offset. The group's consumer cannot say: its errors and its ends of log name no topic.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_backends::Error;
use replay_backends::kafka::client_error;

use super::shared::Shared;
use crate::config::KafkaConfig;
use crate::kafka::{Partition, native_list, outsider};

const TIMEOUT: Duration = Duration::from_secs(10);
const REMEDY: &str = "If it is large, raise `message.max.bytes` (or `receive.message.max.bytes`, if the config sets \
                      that). If it is corrupt, have the log repaired, or move the group past it with `replay offsets`.";

#[derive(PartialEq, Eq)]
pub(super) enum Finding {
    /// No message from there to the end of the log.
    Nothing,
    Unfetchable(Code),
    /// A message, or no answer.
    Other,
}

/// Whether a fetch that fails so will fail again for ever.
pub(super) fn is_unfetchable(code: Code) -> bool {
    use Code::{BadCompression, BadMessage, InvalidMessage, MessageSizeTooLarge, NotImplemented};
    matches!(code, BadMessage | BadCompression | MessageSizeTooLarge | InvalidMessage | NotImplemented)
}

pub(super) fn unfetchable(partition: &Partition, offset: i64, code: Code) -> Error {
    Error::setup(format!("{partition}, offset {offset}: this message can never be fetched: {code}"), REMEDY)
}

/// Finds the partition of an error that the consumer has just returned.
pub(super) fn locate(shared: &Shared, reason: &str) -> Error {
    let mut assigned = shared.assigned();
    assigned.retain(|it| !shared.tally.trouble.is_unavailable(&it.partition));
    let located = assigned.into_iter().find_map(|it| match find(shared, &it.partition, it.next()) {
        Ok(Finding::Unfetchable(code)) => Some(unfetchable(&it.partition, it.next(), code)),
        _ => None,
    });
    located.unwrap_or_else(|| Error::setup(reason, REMEDY).context("Kafka sent a message that cannot be read"))
}

/// Believes only what two looks agree on. A leader that was just elected may show its log shorter than it is, but
/// tells no end until it has caught up.
pub(super) fn find(shared: &Shared, partition: &Partition, offset: i64) -> Result<Finding, Error> {
    let first = look(&shared.config, partition, offset)?;
    if first == Finding::Other {
        return Ok(first);
    }
    if !shared.cluster.available_ends(std::slice::from_ref(partition))?.unavailable.is_empty() {
        return Ok(Finding::Other);
    }
    Ok(if look(&shared.config, partition, offset)? == first { first } else { Finding::Other })
}

/// Each look has a consumer of its own, so that no late event of another partition can be taken for its answer.
/// librdkafka also tells a repeated error only now and then.
fn look(config: &KafkaConfig, partition: &Partition, offset: i64) -> Result<Finding, Error> {
    let mut properties = config.properties.clone();
    properties.set("enable.partition.eof", true);
    properties.set("queued.min.messages", 1);
    properties.set("fetch.wait.max.ms", 10);
    // A follower's log may end before the leader's.
    properties.remove("client.rack");
    let consumer = outsider(&properties, &config.group_id)?;
    native_list([(partition, Offset::Offset(offset))])
        .and_then(|list| consumer.assign(&list))
        .map_err(|error| client_error(&error))?;
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(_) | Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => break,
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Finding::Nothing),
            Some(Err(KafkaError::MessageConsumption(code))) if is_unfetchable(code) => {
                return Ok(Finding::Unfetchable(code));
            }
            _ => {}
        }
    }
    Ok(Finding::Other)
}
