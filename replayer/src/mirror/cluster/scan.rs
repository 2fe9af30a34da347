//! Reads short stretches of a log.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_backends::Error;
use replay_backends::kafka::Observer;

use super::{Side, settings};
use crate::kafka::{Partition, native_list, outsider};
use crate::lock;
use crate::mirror::claims::{self, Claims};

const LONGEST_SILENCE: Duration = Duration::from_secs(20);

impl Side {
    /// Shows `visit` the committed records among `offsets`, which must not reach into an open transaction.
    pub(in crate::mirror) fn scan(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut kept = lock(&self.scanner);
        let scanner = kept.take().map_or_else(|| outsider(&settings::scanner(&self.properties), &self.group), Ok)?;
        // One that failed is not kept: its idea of the topic may be out of date.
        read(&scanner, partition, offsets, visit)
            .map_err(|error| self.located(scanner.context().explain(&error).context(partition.to_string())))?;
        *kept = Some(scanner);
        Ok(())
    }

    /// Of a cluster that has the topic of claims.
    pub(in crate::mirror) fn claims(&self) -> Result<Claims, Error> {
        let log = [Partition { topic: claims::TOPIC.to_owned(), index: 0 }];
        let mut claims = Claims::default();
        self.scan(&log[0], self.extents(&log)?.remove(0), |record| {
            claims.apply(record.key().unwrap_or_default(), record.payload());
            ControlFlow::Continue(())
        })?;
        Ok(claims)
    }

    /// The offsets that a `read_committed` reader finds in each log.
    pub(in crate::mirror) fn extents(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Error> {
        let (starts, ends) = (self.cluster.starts(partitions)?, self.cluster.ends(partitions)?);
        let extent = |partition| match (starts.get(partition), ends.get(partition)) {
            (Some(&start), Some(&end)) => Ok(start..end),
            _ => Err(self.located(crate::mirror::outage(format!("{partition}: the end of its log is not known")))),
        };
        partitions.iter().map(extent).collect()
    }
}

fn read(
    scanner: &BaseConsumer<Observer>,
    partition: &Partition,
    offsets: Range<i64>,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
) -> KafkaResult<()> {
    // Errors from the time when it was idle.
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
