//! Reads short stretches of a log, one after another.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_common::Error;

use crate::{Client, Observer, Partition, Properties, native_list, standalone_consumer};

const LONGEST_SILENCE: Duration = Duration::from_secs(20);

pub struct Scanner {
    properties: Properties,
    group: String,
    /// Kept between scans, unless one fails: its view of the topic may then be out of date.
    consumer: Mutex<Option<Client<BaseConsumer<Observer>>>>,
}

impl Scanner {
    /// `group` is never joined, but librdkafka needs one.
    pub fn new(consumer: &Properties, group: &str) -> Self {
        Self { properties: for_scans(consumer), group: group.to_owned(), consumer: Mutex::default() }
    }

    /// Shows `visit` the records among `offsets`, which must not reach into an open transaction.
    pub fn scan(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut kept = self.consumer.lock();
        let consumer = kept.take().map_or_else(|| standalone_consumer(&self.properties, &self.group), Ok)?;
        read(&consumer, partition, offsets, visit).map_err(|error| {
            let error = consumer.context().explain(&error).context(partition.to_string());
            error.context(format!("brokers {}", self.properties.brokers()))
        })?;
        *kept = Some(consumer);
        Ok(())
    }
}

/// Reads a few records here and there, so it fetches little ahead and never waits at the end of a log.
fn for_scans(consumer: &Properties) -> Properties {
    let mut properties = consumer.clone();
    // A follower's log may end before the records that are looked for.
    properties.remove("client.rack");
    properties.remove("fetch.message.max.bytes");
    properties.set("max.partition.fetch.bytes", 64 << 10);
    properties.set("queued.min.messages", 1);
    properties.set("fetch.wait.max.ms", 10);
    properties.set("enable.partition.eof", true);
    properties
}

fn read(
    scanner: &BaseConsumer<Observer>,
    partition: &Partition,
    offsets: Range<i64>,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
) -> KafkaResult<()> {
    // Discard the errors that queued up while it was idle.
    scanner.context().drain(|wait| scanner.poll(wait));
    scanner.assign(&native_list([(partition, Offset::Offset(offsets.start))])?)?;
    loop {
        match scanner.poll(LONGEST_SILENCE) {
            Some(Ok(record)) if record.offset() >= offsets.end => break,
            Some(Ok(record)) => {
                if visit(&record).is_break() || record.offset() + 1 == offsets.end {
                    break;
                }
            }
            Some(Err(KafkaError::PartitionEOF(_))) => break,
            Some(Err(error)) => return Err(error),
            None => return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)),
        }
    }
    scanner.unassign()
}
