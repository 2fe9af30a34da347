//! The thread that owns a scan's consumer.
//!
//! It reads one topic at a time, as a partition's EOF event does not name its topic.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use replay_common::{Error, ErrorKind};
use replay_kafka::errors::ErrorClass;
use replay_kafka::{
    Observer, Offsets, Partition, Spans, client_error, fetch_metadata, native_list, standalone_consumer,
};
use tokio::sync::mpsc::Sender;

use super::tombstones::MessagePosition;
use super::{JournalScan, Reading};
use crate::journal::kafka::refresher::Brokers;
use crate::journal::{CHUNK_BYTES, Event, Item, Lease, Log, Message, Start, Topic};

const POLL: Duration = Duration::from_millis(50);
/// After this long without a message, the brokers are asked whether they are there.
const SILENCE: Duration = Duration::from_secs(3);
const SEEK: Duration = Duration::from_secs(30);

/// What is left to read of a partition.
struct Cursor {
    partition: Partition,
    lease: Arc<Lease>,
    left: Range<i64>,
    /// The position of the last EOF event. A second one there is trusted.
    ended_at: Option<i64>,
}

/// Those of one topic, by the partition's number.
type Cursors = BTreeMap<i32, Cursor>;

pub(super) fn run(scan: &JournalScan, spans: Spans, reading: Reading, sender: &Sender<Event>) -> Result<(), Error> {
    let mut topics: BTreeMap<_, (Arc<Topic>, Cursors)> = BTreeMap::new();
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for (partition, left) in spans.into_iter().filter(|(_, span)| !span.is_empty()) {
        let Some(topic) = scan.subscription.topics.get(&partition.topic) else { continue };
        let lease = Lease::new(Log::Topic { partition: partition.clone(), topic: topic.clone() });
        starts.push(Start { lease: lease.clone(), offset: left.start, commit: false });
        ends.push((lease.clone(), left.end));
        let (_, cursors) = topics.entry((topic.object_type, &topic.name)).or_insert((topic.clone(), Cursors::new()));
        cursors.insert(partition.index, Cursor { partition, lease, left, ended_at: None });
    }
    let mut properties = scan.properties.clone();
    properties.set("enable.partition.eof", true);
    // A fetch that waits at the end of one topic would hold up the next.
    properties.set("fetch.wait.max.ms", 5);
    // A follower's log may end before the leader's.
    properties.remove("client.rack");
    let consumer = standalone_consumer(&properties, &scan.group)?;
    let mut reader = Reader { scan, consumer: &consumer, reading, sender, chunk: Vec::new(), polled_bytes: 0 };
    reader.send(Event::Assigned(starts))?;
    reader.send(Event::Ends(ends))?;
    for (topic, cursors) in topics.into_values() {
        reader.read_topic(&topic, cursors).map_err(|error| error.context(format!("reading {}", topic.name)))?;
    }
    reader.send(Event::Ended(Ok(())))
}

struct Reader<'a> {
    scan: &'a JournalScan,
    consumer: &'a BaseConsumer<Observer>,
    reading: Reading,
    sender: &'a Sender<Event>,
    chunk: Vec<Item>,
    /// Since the last chunk.
    polled_bytes: usize,
}

impl Reader<'_> {
    fn read_topic(&mut self, topic: &Topic, mut cursors: Cursors) -> Result<(), Error> {
        let consumer = self.consumer;
        // Else librdkafka looks for the leaders only at its next tick. A failure shows in what follows.
        fetch_metadata(consumer, Some(&topic.name), SILENCE).ok();
        self.assign(&cursors)?;
        let (mut silent_since, mut brokers) = (None, Brokers::default());
        while !cursors.is_empty() {
            match consumer.poll(POLL) {
                Some(Ok(polled)) => {
                    silent_since = None;
                    let Some(cursor) = cursors.get_mut(&polled.partition()) else { continue };
                    if polled.topic() == topic.name && polled.offset() >= cursor.left.start {
                        self.advance(topic, cursor, &polled)?;
                    }
                    if cursor.left.is_empty() {
                        self.finish(cursors.remove(&polled.partition()))?;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(index))) => self.on_early_end(index, &mut cursors)?,
                Some(Err(error)) => self.on_error(&error, &mut cursors)?,
                None => {
                    self.flush()?;
                    if silent_since.get_or_insert_with(Instant::now).elapsed() > SILENCE {
                        consumer.context().check()?;
                        self.log_starts(&cursors)?;
                        brokers.refresh(consumer, &topic.name);
                        silent_since = None;
                    }
                }
            }
        }
        self.flush()
    }

    fn assign(&self, cursors: &Cursors) -> Result<(), Error> {
        let starts = cursors.values().map(|cursor| (&cursor.partition, Offset::Offset(cursor.left.start)));
        native_list(starts).and_then(|list| self.consumer.assign(&list)).map_err(|error| client_error(&error))
    }

    fn advance(&mut self, topic: &Topic, cursor: &mut Cursor, polled: &BorrowedMessage) -> Result<(), Error> {
        let (offset, object_type, lease) = (polled.offset(), topic.object_type, &cursor.lease);
        cursor.left.start = offset + 1;
        if offset >= cursor.left.end {
            return Ok(());
        }
        let place = || MessagePosition { partition: &cursor.partition, offset, time: polled.timestamp().to_millis() };
        let (tombstones, key) = (&self.scan.tombstones, polled.key());
        match (polled.payload(), self.reading) {
            (None, Reading::MarkingWithdrawn) => {}
            (None, Reading::Tombstones | Reading::Whole) => tombstones.lock().note(object_type, key, &place()),
            (Some(_), Reading::Tombstones) => tombstones.lock().note_write(object_type, key, &place()),
            (_, reading) => {
                let message = Message::of_kafka(lease.clone(), object_type, polled);
                match (&message.value, reading) {
                    (_, Reading::Whole) => tombstones.lock().note_write(object_type, key, &place()),
                    (Some(value), Reading::MarkingWithdrawn)
                        if tombstones.lock().withdraw(object_type, key, value, &place()) =>
                    {
                        self.scan.withdrawn.lock().insert((lease.id, offset));
                    }
                    _ => {}
                }
                self.chunk.push(Item::Message(message));
            }
        }
        self.polled_bytes += polled.payload_len() + size_of::<Item>();
        if self.polled_bytes >= CHUNK_BYTES {
            self.chunk.push(Item::Gap { lease: lease.clone(), until: offset + 1 });
            self.flush()?;
        }
        Ok(())
    }

    /// An EOF before the span's end: the rest may be transaction markers, aborted or compacted. But a new leader may
    /// also report EOF too early. It gives no end offset until it has caught up, so we wait for that and fetch again.
    fn on_early_end(&mut self, index: i32, cursors: &mut Cursors) -> Result<(), Error> {
        let Some(Cursor { partition, left, ended_at, .. }) = cursors.get_mut(&index) else { return Ok(()) };
        if ended_at.replace(left.start) == Some(left.start) {
            return self.finish(cursors.remove(&index));
        }
        let JournalScan { cluster, outages, .. } = self.scan;
        cluster.retry_while(outages, || !self.sender.is_closed(), |it| it.ends(std::slice::from_ref(partition)))?;
        let sought = self.consumer.seek(&partition.topic, index, Offset::Offset(left.start), SEEK);
        sought.map_err(|error| client_error(&error))
    }

    fn finish(&mut self, cursor: Option<Cursor>) -> Result<(), Error> {
        let Some(Cursor { partition, lease, left, .. }) = cursor else { return Ok(()) };
        self.chunk.push(Item::Gap { lease, until: left.end });
        // A pause also drops what is already fetched, so nothing more is heard of this partition.
        let paused = native_list([(&partition, Offset::Invalid)]).and_then(|list| self.consumer.pause(&list));
        paused.map_err(|error| client_error(&error))
    }

    fn on_error(&mut self, error: &KafkaError, cursors: &mut Cursors) -> Result<(), Error> {
        self.consumer.context().check()?;
        let explained = self.consumer.context().explain(error);
        let fatal = |remedy: &str| Err(Error::setup(explained.to_string(), remedy));
        match ErrorClass::of_error(error) {
            ErrorClass::OutsideLog
                if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) && self.pass_deleted(cursors)? =>
            {
                Ok(())
            }
            ErrorClass::OutsideLog | ErrorClass::UnknownTopic => {
                fatal("The topic was truncated or deleted meanwhile. Run the command again.")
            }
            // librdkafka would pass over such a message, or try it for ever.
            class if class.is_unreadable() => {
                fatal("Raise `receive.message.max.bytes` for a large message; else have the log repaired.")
            }
            _ if explained.kind() == ErrorKind::Setup || self.consumer.client().fatal_error().is_some() => {
                Err(explained)
            }
            _ => Ok(()),
        }
    }

    /// Goes on after what the topic's retention has deleted meanwhile. Returns false if a log has become shorter.
    ///
    /// Each partition reports its own error. The first call moves them all, so later ones find nothing to do.
    fn pass_deleted(&mut self, cursors: &mut Cursors) -> Result<bool, Error> {
        for (partition, start) in self.log_starts(cursors)? {
            let Some(Cursor { left, .. }) = cursors.get_mut(&partition.index) else { continue };
            if left.start < start {
                tracing::warn!("{partition}: the messages before offset {start} were deleted before we read them");
                if matches!(self.reading, Reading::MarkingWithdrawn | Reading::Everything) && !left.is_empty() {
                    self.scan.expired.lock().push((partition, left.start..start.min(left.end)));
                }
                left.start = start;
            }
        }
        let ends = self.scan.present_ends()?;
        let is_in_log = |cursor: &Cursor| ends.get(&cursor.partition).is_some_and(|end| cursor.left.start <= *end);
        self.assign(cursors).and(Ok(cursors.values().all(is_in_log)))
    }

    /// Waits out an outage, and says so.
    fn log_starts(&self, cursors: &Cursors) -> Result<Offsets, Error> {
        let partitions: Vec<Partition> = cursors.values().map(|cursor| cursor.partition.clone()).collect();
        self.scan.cluster.retry_while(&self.scan.outages, || !self.sender.is_closed(), |it| it.starts(&partitions))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.polled_bytes = 0;
        let chunk = std::mem::take(&mut self.chunk);
        if chunk.is_empty() { Ok(()) } else { self.send(Event::Items(chunk)) }
    }

    fn send(&self, event: Event) -> Result<(), Error> {
        self.sender.blocking_send(event).map_err(|_| Error::new(ErrorKind::Setup, "the engine has stopped"))
    }
}
