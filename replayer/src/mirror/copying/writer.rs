//! The transactional producer. After any error it can only be abandoned.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{Message, Offset};
use replay_backends::Error;
use replay_backends::kafka::{Client, Observer};

use super::refusals::{Refusal, Refused, is_refusal};
use crate::kafka::{Offsets, Partition, native_list};
use crate::lock;
use crate::mirror::cluster::{Side, settings};
use crate::mirror::{outage, stamp};

/// Short, as the brokers abort a transaction by themselves in the end.
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);
const FLUSH_LOOK: Duration = Duration::from_millis(1);
/// About what librdkafka keeps with each queued record.
const RECORD_OVERHEAD: usize = 512;

pub(super) struct Writer<'a> {
    producer: Client<ThreadedProducer<Listener>>,
    target: &'a Side,
    /// The transaction's.
    timeout: Duration,
    is_open: bool,
    /// Sent since the queue was last empty.
    queued_bytes: usize,
    queue_limit: usize,
}

#[derive(Default)]
struct Listener {
    observer: Observer,
    refused: Mutex<Refused>,
}

impl<'a> Writer<'a> {
    /// Returns once any earlier transaction of this id is committed or aborted, and its producer is fenced.
    pub(super) fn open(target: &'a Side, id: &str, largest_batch: u64, queue_limit: usize) -> Result<Self, Error> {
        let properties = settings::transactional(&target.given, id, largest_batch);
        let timeout = Duration::from_millis(properties.number("transaction.timeout.ms").unwrap_or_default());
        let producer = Client::new(&properties, Listener::default())?;
        let writer = Self { producer, target, timeout, is_open: false, queued_bytes: 0, queue_limit };
        writer.explained(writer.producer.init_transactions(timeout))?;
        Ok(writer)
    }

    /// Returns the size of the record's key and value.
    pub(super) fn send(
        &mut self,
        record: &BorrowedMessage<'_>,
        to: &Partition,
        source_id: &str,
    ) -> Result<usize, Error> {
        self.begin()?;
        let copy = BaseRecord {
            topic: &to.topic,
            partition: Some(to.index),
            key: record.key(),
            payload: record.payload(),
            // To librdkafka 0 means now, so the first millisecond of 1970 becomes the second.
            timestamp: Some(record.timestamp().to_millis().map_or(-1, |millis| if millis == 0 { 1 } else { millis })),
            headers: Some(stamp::added_to(record, source_id)),
            delivery_opaque: record.offset() as usize,
        };
        self.explained(self.producer.send(copy).map_err(|(error, _)| error))?;
        let size = record.key_len() + record.payload_len();
        self.queued_bytes += size + RECORD_OVERHEAD;
        if self.queued_bytes >= self.queue_limit {
            self.flush()?;
        }
        Ok(size)
    }

    /// Waits until every record is answered. The crate's own wait takes steps of 100 ms.
    pub(super) fn flush(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + self.timeout;
        while let Err(error) = self.producer.flush(Duration::ZERO) {
            // After a refusal librdkafka sends no more, and what is queued would wait for its timeout.
            if let Some((partition, refusal)) = lock(&self.producer.context().refused).first_key_value() {
                return Err(self.target.located(outage(format!("{partition} refuses records: {}", refusal.code))));
            }
            if Instant::now() >= deadline {
                return self.explained(Err(error));
            }
            std::thread::sleep(FLUSH_LOOK);
        }
        self.queued_bytes = 0;
        Ok(())
    }

    /// `offsets` must cover every partition that was written to: only they make the brokers check the generation.
    pub(super) fn commit(&mut self, offsets: &Offsets, generation: &ConsumerGroupMetadata) -> Result<(), Error> {
        self.begin()?;
        self.flush()?;
        let committed = native_list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))
            .and_then(|list| self.producer.send_offsets_to_transaction(&list, generation, self.timeout))
            .and_then(|()| self.producer.commit_transaction(self.timeout));
        self.explained(committed)?;
        self.is_open = false;
        Ok(())
    }

    /// Tries to abort, so that readers are not held up, and tells what the brokers refused.
    pub(super) fn abandon(&mut self) -> Refused {
        if std::mem::take(&mut self.is_open)
            && let Err(error) = self.producer.abort_transaction(ABORT_TIMEOUT)
        {
            tracing::debug!("cannot abort the transaction: {error}");
        }
        std::mem::take(&mut lock(&self.producer.context().refused))
    }

    fn begin(&mut self) -> Result<(), Error> {
        if !self.is_open {
            self.explained(self.producer.begin_transaction())?;
            self.is_open = true;
        }
        Ok(())
    }

    fn explained(&self, result: KafkaResult<()>) -> Result<(), Error> {
        result.map_err(|error| {
            let sorted = self.producer.context().observer.explain(&error);
            self.target.located(if let KafkaError::Transaction(why) = error {
                sorted.context(why.string())
            } else {
                sorted
            })
        })
    }
}

impl ProducerContext for Listener {
    /// The record's offset on the source.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, offset: usize) {
        let Err((error, record)) = result else { return };
        let Some(code) = error.rdkafka_error_code().filter(|code| is_refusal(*code)) else { return };
        let (partition, offset) =
            (Partition { topic: record.topic().to_owned(), index: record.partition() }, offset as i64);
        let offsets = offset..=offset;
        lock(&self.refused).entry(partition).and_modify(|it| it.widen(&offsets)).or_insert(Refusal { offsets, code });
    }
}

replay_backends::observed_context!(Listener);
