//! Reads a few messages from each of many partitions, from outside the group. Blocks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use replay_common::Error;

use crate::{
    Fingerprint, Partition, Properties, Spans, client_error, fetch_metadata, native_list, offsets_of,
    standalone_consumer,
};

const POLL: Duration = Duration::from_millis(20);
/// The partitions that have sent nothing after so long are given up.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Record {
    pub offset: i64,
    /// In milliseconds.
    pub time: Option<i64>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

impl Record {
    pub fn fingerprint(&self) -> Fingerprint {
        let length = self.value.as_ref().map_or(0, Bytes::len);
        Fingerprint { offset: self.offset, time: self.time.unwrap_or(-1), length }
    }
}

/// Up to `most` of the `wanted` messages of each span, which must lie within its log. A partition that cannot be read
/// that far is left out.
pub fn read_excerpts(
    properties: &Properties,
    group: &str,
    mut spans: Spans,
    most: usize,
    wanted: impl Fn(&BorrowedMessage) -> bool,
) -> Result<BTreeMap<Partition, Vec<Record>>, Error> {
    let mut excerpts: BTreeMap<_, Vec<Record>> = spans.keys().map(|it| (it.clone(), Vec::new())).collect();
    spans.retain(|_, span| !span.is_empty());
    if spans.is_empty() {
        return Ok(excerpts);
    }
    let consumer = standalone_consumer(&for_excerpts(properties), group)?;
    let starts = native_list(spans.iter().map(|(partition, span)| (partition, Offset::Offset(span.start))));
    starts.and_then(|list| consumer.assign(&list)).map_err(|error| client_error(&error))?;
    // Else librdkafka looks for the leaders only at its next tick. A failure shows as silence.
    fetch_metadata(&consumer, None, SILENCE).ok();

    let mut last_heard = Instant::now();
    while !spans.is_empty() && last_heard.elapsed() < SILENCE {
        let finished: Vec<Partition> = match consumer.poll(POLL) {
            Some(Ok(message)) => {
                let partition = Partition { topic: message.topic().to_owned(), index: message.partition() };
                let (Some(span), Some(records)) = (spans.get(&partition), excerpts.get_mut(&partition)) else {
                    continue;
                };
                last_heard = Instant::now();
                records.extend((span.contains(&message.offset()) && wanted(&message)).then(|| record(&message)));
                Vec::from_iter((message.offset() + 1 >= span.end || records.len() >= most).then_some(partition))
            }
            // The last offsets may be those of transaction markers, which only move the position.
            None => {
                let positions = consumer.position().and_then(|list| offsets_of(&list)).unwrap_or_default();
                let is_past = |(partition, at): &(Partition, i64)| spans.get(partition).is_some_and(|it| *at >= it.end);
                positions.into_iter().filter(is_past).map(|(partition, _)| partition).collect()
            }
            Some(Err(_)) => consumer.context().check().map(|()| Vec::new())?,
        };
        for partition in finished {
            spans.remove(&partition);
            native_list([(&partition, Offset::Invalid)]).and_then(|list| consumer.pause(&list)).ok();
        }
    }
    excerpts.retain(|partition, _| !spans.contains_key(partition));
    Ok(excerpts)
}

/// Of the last message of each span that has one and can be read. No message is kept.
pub fn read_fingerprints(
    properties: &Properties,
    group: &str,
    spans: Spans,
) -> Result<BTreeMap<Partition, Fingerprint>, Error> {
    let found = RefCell::new(BTreeMap::new());
    read_excerpts(properties, group, spans, usize::MAX, |message| {
        let partition = Partition { topic: message.topic().to_owned(), index: message.partition() };
        found.borrow_mut().insert(partition, Fingerprint::of(message));
        false
    })?;
    Ok(found.into_inner())
}

fn for_excerpts(properties: &Properties) -> Properties {
    let mut properties = properties.clone();
    properties.set("queued.min.messages", 100);
    properties.set("fetch.wait.max.ms", 5);
    properties.remove("max.partition.fetch.bytes");
    properties.set("fetch.message.max.bytes", 64 << 10);
    // A follower's log may end before the leader's.
    properties.remove("client.rack");
    properties
}

fn record(message: &BorrowedMessage) -> Record {
    Record {
        offset: message.offset(),
        time: message.timestamp().to_millis(),
        key: message.key().map(Bytes::copy_from_slice),
        value: message.payload().map(Bytes::copy_from_slice),
    }
}
