//! Reads stretches of a log, one after another.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_common::{Error, ErrorKind};

use crate::errors::ErrorClass;
use crate::{Client, Observer, Partition, Properties, leaders, native_list, offsets_of, standalone_consumer};

const LONGEST_SILENCE: Duration = Duration::from_secs(20);

pub struct Scanner {
    properties: Properties,
    group: String,
    /// Kept between scans, unless one fails: its view of the topic may then be out of date.
    consumer: Mutex<Option<Client<BaseConsumer<Observer>>>>,
}

/// The records of one stretch.
pub struct Scan<'a> {
    consumer: &'a BaseConsumer<Observer>,
    brokers: &'a str,
    partition: &'a Partition,
    next: Cell<i64>,
    end: i64,
}

impl Scanner {
    /// For a few records here and there, so it fetches little ahead. `group` is never joined, but librdkafka needs one.
    pub fn new(consumer: &Properties, group: &str) -> Self {
        let mut scanner = Self::for_whole_logs(consumer, group);
        scanner.properties.remove("fetch.message.max.bytes");
        scanner.properties.set("max.partition.fetch.bytes", 64 << 10);
        scanner.properties.set("queued.min.messages", 1);
        scanner
    }

    pub fn for_whole_logs(consumer: &Properties, group: &str) -> Self {
        let mut properties = consumer.clone();
        // A follower's log may end before the records that are looked for.
        properties.remove("client.rack");
        properties.set("fetch.wait.max.ms", 10);
        properties.set("enable.partition.eof", true);
        Self { properties, group: group.to_owned(), consumer: Mutex::default() }
    }

    /// Shows `visit` the records among `offsets`. See [`Self::read`].
    pub fn scan(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.read(partition, offsets, |scan| {
            while scan.next()?.is_some_and(|record| visit(&record).is_continue()) {}
            Ok(())
        })
    }

    /// Lets `read` take the records among `offsets`, which must not reach into an open transaction. A batch that cannot
    /// be decoded is an error of the kind `Refused`.
    pub fn read<T>(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        read: impl FnOnce(&Scan<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut kept = self.consumer.lock();
        let consumer = kept.take().map_or_else(|| standalone_consumer(&self.properties, &self.group), Ok)?;
        let (brokers, next) = (self.properties.brokers(), offsets.start.into());
        let scan = Scan { consumer: &consumer, brokers, partition, next, end: offsets.end };
        // Discard the errors that queued up while it was idle.
        consumer.context().drain(|wait| consumer.poll(wait));
        if !offsets.is_empty() {
            let start = native_list([(partition, Offset::Offset(offsets.start))]);
            scan.explained(start.and_then(|list| consumer.assign(&list)))?;
        }
        let outcome = read(&scan)?;
        scan.explained(consumer.unassign())?;
        *kept = Some(consumer);
        Ok(outcome)
    }
}

impl<'a> Scan<'a> {
    pub fn next(&self) -> Result<Option<BorrowedMessage<'a>>, Error> {
        self.explained(self.fetch())
    }

    fn fetch(&self) -> KafkaResult<Option<BorrowedMessage<'a>>> {
        let (mut is_end_checked, mut deadline) = (false, None);
        while self.next.get() < self.end {
            match self.consumer.poll(LONGEST_SILENCE) {
                Some(Ok(record)) => {
                    self.next.set(record.offset() + 1);
                    return Ok(Some(record).filter(|it| it.offset() < self.end));
                }
                Some(Err(KafkaError::PartitionEOF(_))) if is_end_checked || self.is_past_the_end()? => {
                    self.next.set(self.end);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => is_end_checked = self.check_end().map(|()| true)?,
                // This may be about any broker, and librdkafka connects again by itself.
                Some(Err(error))
                    if ErrorClass::of_error(&error) == ErrorClass::Unreachable
                        && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + LONGEST_SILENCE / 4) => {}
                Some(Err(error)) => return Err(error),
                None => return Err(KafkaError::MessageConsumption(Code::OperationTimedOut)),
            }
        }
        Ok(None)
    }

    /// Transaction markers move the position, and are no records.
    fn is_past_the_end(&self) -> KafkaResult<bool> {
        Ok(offsets_of(&self.consumer.position()?)?.get(self.partition).is_some_and(|at| *at >= self.end))
    }

    /// A new leader may report the end of its log too early. It gives no end offset until it has caught up, so we ask
    /// for that, and fetch again.
    fn check_end(&self) -> KafkaResult<()> {
        let partition = self.partition;
        let ends = leaders::ask_together(self.consumer, std::slice::from_ref(partition), Offset::End, LONGEST_SILENCE)?;
        if ends.get(partition).is_none_or(|end| *end < self.end) {
            return Err(KafkaError::MessageConsumption(Code::OffsetNotAvailable));
        }
        self.consumer.seek(&partition.topic, partition.index, Offset::Offset(self.next.get()), LONGEST_SILENCE)
    }

    fn explained<T>(&self, result: KafkaResult<T>) -> Result<T, Error> {
        result.map_err(|error| {
            let explained = match error.rdkafka_error_code().filter(|code| ErrorClass::of(*code).is_unreadable()) {
                Some(code) => Error::new(ErrorKind::Refused, code.to_string())
                    .context(format!("the batch at offset {} cannot be read", self.next.get())),
                None => self.consumer.context().explain(&error),
            };
            explained.context(self.partition.to_string()).context(format!("brokers {}", self.brokers))
        })
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;

    #[test]
    fn a_log_that_ends_before_the_stretch_does_is_not_taken_for_read() {
        let (brokers, mut properties) = (MockCluster::new(1).unwrap(), Properties::default());
        brokers.create_topic("t", 1, 1).unwrap();
        properties.set_brokers(&brokers.bootstrap_servers());
        let producer: BaseProducer = properties.client_config().create().unwrap();
        (0..3).for_each(|_| producer.send(BaseRecord::<(), _>::to("t").payload("v")).map_err(|it| it.0).unwrap());
        producer.flush(LONGEST_SILENCE).unwrap();

        let (scanner, partition) = (Scanner::new(&properties, "g"), Partition { topic: "t".into(), index: 0 });
        let count = |offsets| {
            let mut count = 0;
            let visit = |_: &BorrowedMessage<'_>| {
                count += 1;
                ControlFlow::Continue(())
            };
            scanner.scan(&partition, offsets, visit).map_err(|error| error.kind()).map(|()| count)
        };
        assert_eq!([count(0..3), count(1..2), count(0..5)], [Ok(3), Ok(1), Err(ErrorKind::Outage)]);
    }
}
