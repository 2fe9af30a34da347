//! Asks what one partition holds at an offset. The group's consumer cannot say: its errors and its ends of log name no topic.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_backends::Error;
use replay_backends::kafka::client_error;

use crate::config::KafkaConfig;
use crate::kafka::{Partition, native_list, outsider};

const TIMEOUT: Duration = Duration::from_secs(10);
const REPEATS_TO_BELIEVE: usize = 3;

pub(super) enum Finding {
    /// No message from there to the end of the log.
    Nothing,
    Unfetchable(Code),
    /// A message, or no answer.
    Other,
}

/// Whether a fetch that fails so will fail again for ever. librdkafka retries it all the same.
pub(super) fn is_unfetchable(code: Code) -> bool {
    matches!(code, Code::BadMessage | Code::BadCompression | Code::MessageSizeTooLarge | Code::InvalidMessage)
}

/// Each look has a consumer of its own, so that no late event of another partition can be taken for its answer.
pub(super) fn look(config: &KafkaConfig, partition: &Partition, offset: i64) -> Result<Finding, Error> {
    let mut properties = config.properties.clone();
    properties.set("enable.partition.eof", true);
    properties.set("queued.min.messages", 1);
    properties.set("fetch.wait.max.ms", 10);
    let consumer = outsider(&properties, &config.group_id)?;
    native_list([(partition, Offset::Offset(offset))])
        .and_then(|list| consumer.assign(&list))
        .map_err(|error| client_error(&error))?;
    let (deadline, mut repeats) = (Instant::now() + TIMEOUT, 0);
    while Instant::now() < deadline {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(_)) => break,
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Finding::Nothing),
            Some(Err(KafkaError::MessageConsumption(code))) if is_unfetchable(code) => {
                repeats += 1;
                if repeats == REPEATS_TO_BELIEVE {
                    return Ok(Finding::Unfetchable(code));
                }
            }
            _ => {}
        }
    }
    Ok(Finding::Other)
}
