//! What each record does to its partition, in the open transaction.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_common::Error;
use replay_kafka::{Observer, client_error, native_list};

use super::producer::TransactionalProducer;
use super::rejections::{Handling, Rejections};
use super::size_limit;
use crate::copies::{Copies, PartitionPair};
use crate::progress::{Cause, LastRecord, Progress, Stop};
use crate::running_link::RunningLink;
use crate::{outage, stamp};

pub(super) struct Cursors<'a> {
    running: &'a RunningLink,
    copies: &'a Copies,
    pub producer: TransactionalProducer<'a>,
    /// By the source's topic and partition.
    by_topic: BTreeMap<String, BTreeMap<i32, Cursor>>,
    pub uncommitted: Counts,
}

pub(super) struct Cursor {
    pub pair: PartitionPair,
    /// With the open transaction. While a refused or unreadable record is tried again, its stop stays in the note.
    pub progress: Progress,
    pub is_moving: bool,
    /// Whether the open transaction has records for it.
    pub is_written: bool,
}

#[derive(Default)]
pub(super) struct Counts {
    pub records: usize,
    pub bytes: usize,
    pub echoes: usize,
}

impl Cursor {
    pub(super) fn is_unavailable(&self) -> bool {
        self.progress.note.stop.as_ref().is_some_and(|stop| stop.cause == Cause::Unavailable)
    }

    pub(super) fn advance(&mut self, to: i64) {
        self.progress.next = self.progress.next.max(to);
        self.progress.note.stop.take_if(|stop| stop.offset < to);
    }
}

impl<'a> Cursors<'a> {
    pub(super) fn new(
        running: &'a RunningLink,
        copies: &'a Copies,
        producer: TransactionalProducer<'a>,
        cursors: Vec<Cursor>,
    ) -> Self {
        let mut by_topic = BTreeMap::<String, BTreeMap<i32, Cursor>>::new();
        for cursor in cursors {
            by_topic.entry(cursor.pair.source.topic.clone()).or_default().insert(cursor.pair.source.index, cursor);
        }
        Self { running, copies, producer, by_topic, uncommitted: Counts::default() }
    }

    pub(super) fn take(
        &mut self,
        record: &BorrowedMessage<'_>,
        reader: &BaseConsumer<Observer>,
        rejections: &mut Rejections,
    ) -> Result<(), Error> {
        let offset = record.offset();
        let cursor = self.by_topic.get_mut(record.topic()).and_then(|topic| topic.get_mut(&record.partition()));
        let Some(cursor) = cursor.filter(|it| it.is_moving && offset >= it.progress.next) else { return Ok(()) };
        let PartitionPair { source, target, .. } = &cursor.pair;
        let is_echo = self.copies.echoes_of.as_ref().is_some_and(|target_id| stamp::has_been_on(record, target_id));
        match rejections.handling_of(target, offset) {
            _ if is_echo => self.uncommitted.echoes += 1,
            Handling::Stop(code) => {
                let cause = Cause::of(code);
                if cause == Cause::TooLarge && size_limit::raise(self.running, &cursor.pair, record)? {
                    rejections.forget(target);
                    return Err(outage(format!("{} takes larger records now", target.topic)));
                }
                let paused = native_list([(source, Offset::Invalid)]).and_then(|list| reader.pause(&list));
                let detail = format!("{} refuses the record at offset {offset}: {code}", target.topic);
                (cursor.progress.next, cursor.is_moving) = (offset, false);
                cursor.progress.note.stop = Some(Stop { offset, cause, detail });
                return paused.map_err(|error| client_error(&error));
            }
            handling => {
                let is_alone = handling == Handling::SendAlone;
                if is_alone {
                    self.producer.flush()?;
                }
                self.uncommitted.bytes += self.producer.send(record, target, &self.copies.source_id)?;
                self.uncommitted.records += 1;
                cursor.is_written = true;
                if is_alone {
                    self.producer.flush()?;
                }
            }
        }
        cursor.advance(offset + 1);
        cursor.progress.note.last = Some(LastRecord::of(record));
        Ok(())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Cursor> {
        self.by_topic.values().flat_map(BTreeMap::values)
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.by_topic.values_mut().flat_map(BTreeMap::values_mut)
    }
}
