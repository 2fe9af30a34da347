//! The transactional producer. After any error it can only be abandoned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{Message, Offset, TopicPartitionList};
use replay_common::Error;
use replay_kafka::errors::ErrorClass;
use replay_kafka::{Client, Observer, Partition, RawCommit, flush};

use super::rejections::{Rejected, Rejection};
use crate::cluster::{Side, settings};
use crate::progress::Progress;
use crate::{outage, stamp};

/// Short, as the brokers abort a transaction by themselves in the end.
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECTING: Duration = Duration::from_secs(1);
const FLUSH_LOOK: Duration = Duration::from_millis(100);

pub(super) struct TransactionalProducer<'a> {
    producer: Arc<Client<ThreadedProducer<Callbacks>>>,
    target: &'a Side,
    /// `transaction.timeout.ms`.
    timeout: Duration,
    is_open: bool,
    pub batch_size: usize,
}

#[cfg_attr(test, derive(Default))]
pub(super) struct Callbacks {
    observer: Observer,
    rejected: Mutex<Rejected>,
}

impl<'a> TransactionalProducer<'a> {
    /// Returns once any earlier transaction of this id is committed or aborted, and its producer is fenced.
    pub(super) fn open(target: &'a Side, id: &str, largest_batch: u64) -> Result<Self, Error> {
        let properties = settings::transactional(&target.given, id, largest_batch);
        let timeout = Duration::from_millis(properties.number("transaction.timeout.ms").unwrap_or_default());
        let batch_size = properties.number("batch.size").unwrap_or_default() as usize;
        let producer = Client::new(&properties, Callbacks { observer: Observer::quiet(), rejected: Mutex::default() })?;
        let producer = Self { producer: Arc::new(producer), target, timeout, is_open: false, batch_size };
        // Without a connection, librdkafka would look for the coordinator only at its next tick.
        producer.producer.client().fetch_metadata(None, CONNECTING).ok();
        producer.explained(producer.producer.init_transactions(timeout))?;
        Ok(producer)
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
        Ok(record.key_len() + record.payload_len())
    }

    /// Waits until every record is answered.
    pub(super) fn flush(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + self.timeout;
        while !flush(&self.producer, FLUSH_LOOK) {
            // After a refusal librdkafka sends no more, and what is queued would wait for its timeout.
            if let Some((partition, rejection)) = self.producer.context().rejected.lock().first_key_value() {
                return Err(self.target.located(outage(format!("{partition} refuses records: {}", rejection.code))));
            }
            if Instant::now() >= deadline {
                return self.explained(Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut)));
            }
        }
        Ok(())
    }

    /// `offsets` must cover every partition that was written to: only they make the brokers check the generation.
    pub(super) fn commit(
        &mut self,
        offsets: &BTreeMap<Partition, Progress>,
        generation: &Arc<ConsumerGroupMetadata>,
    ) -> Result<(), Error> {
        self.begin()?;
        self.flush()?;
        let mut list = TopicPartitionList::new();
        for (partition, progress) in offsets {
            let (RawCommit { offset, metadata }, index) = (progress.to_commit(), partition.index);
            let mut element = list.add_partition(&partition.topic, index);
            element.set_metadata(metadata);
            self.explained(element.set_offset(Offset::Offset(offset)))?;
        }
        let committed = super::offsets::send(&self.producer, list, generation, self.timeout)
            .and_then(|()| self.producer.commit_transaction(self.timeout));
        self.explained(committed)?;
        self.is_open = false;
        Ok(())
    }

    /// Tries to abort, so that readers are not held up, and tells what the brokers refused.
    pub(super) fn abandon(&mut self) -> Rejected {
        if std::mem::take(&mut self.is_open)
            && let Err(error) = self.producer.abort_transaction(ABORT_TIMEOUT)
        {
            tracing::debug!("cannot abort the transaction: {error}");
        }
        std::mem::take(&mut self.producer.context().rejected.lock())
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
            let explained_error = self.producer.context().observer.explain(&error);
            self.target.located(if let KafkaError::Transaction(why) = error {
                explained_error.context(why.string())
            } else {
                explained_error
            })
        })
    }
}

impl ProducerContext for Callbacks {
    /// The record's offset on the source.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, offset: usize) {
        let Err((error, record)) = result else { return };
        let Some(code) = error.rdkafka_error_code().filter(|code| ErrorClass::of(*code).is_rejection()) else { return };
        let (partition, offset) =
            (Partition { topic: record.topic().to_owned(), index: record.partition() }, offset as i64);
        let offsets = offset..=offset;
        self.rejected
            .lock()
            .entry(partition)
            .and_modify(|it| it.widen(&offsets))
            .or_insert(Rejection { offsets, code });
    }
}

replay_kafka::observed_context!(Callbacks);
