//! Where messages come from, and the requests and events that every source exchanges with the engine.

pub(crate) mod config;
mod feed;
mod file_message;
pub mod kafka;
pub(crate) mod owner;
pub mod storage;
mod storage_config;
pub mod stream;
mod windows;
pub(crate) mod withdrawn;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
pub use config::{JournalConfig, JournalSource, KafkaConfig, OnEof};
pub use feed::Feed;
pub use file_message::FileMessage;
use parking_lot::Mutex;
use replay_common::Error;
use replay_kafka::{Coverage, Partition};
use replay_model::ObjectType;
use storage::PartLog;
pub use storage_config::{Share, StorageConfig};
pub use windows::Windows;
use withdrawn::Withdrawn;

/// A journal hands over about this much at a time, or one larger message.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;

/// What a message costs in memory beside its bytes: its bookkeeping and its decoded object.
const MESSAGE_OVERHEAD: usize = 512;

/// A source of messages. It sends [`Event::Items`] only when asked to or just before it ends, and other events whenever
/// they happen.
#[async_trait]
pub trait Journal: Send {
    /// Never blocks.
    fn request(&mut self, request: Request);

    /// Must be safe to drop and call again.
    async fn next(&mut self) -> Event;
}

pub enum Request {
    /// Send one [`Event::Items`].
    Read,
    /// From now on, avoid sending these types, if that can be done without holding up the others.
    Hold(Vec<ObjectType>),
    /// Everything before these offsets is stored or recorded.
    Commit(Vec<(Arc<Lease>, i64)>),
    /// Answers [`Event::Revoked`], after the last commit for those leases.
    Released,
    /// Send the commits, leave the group, and answer [`Event::Closed`].
    Close,
}

pub enum Event {
    Assigned(Vec<Start>),
    Items(Vec<Item>),
    /// The journal waits for [`Request::Released`]. If the leases are `lost`, someone else may have them already.
    Revoked {
        leases: Vec<Arc<Lease>>,
        lost: bool,
    },
    /// Where the logs end now.
    Ends(Vec<(Arc<Lease>, i64)>),
    /// Nothing more will come. What came is still to be handled, even if the journal ends with an error.
    Ended(Result<(), Error>),
    /// The run must stop now.
    Failed(Error),
    Closed,
}

pub struct Start {
    pub lease: Arc<Lease>,
    pub offset: i64,
    /// Whether the offset must be committed even if no message follows.
    pub commit: bool,
}

pub enum Item {
    Message(Message),
    /// The log has no further message before this offset.
    Gap {
        lease: Arc<Lease>,
        until: i64,
    },
}

#[derive(Clone)]
pub struct Message {
    pub lease: Arc<Lease>,
    pub offset: i64,
    pub object_type: ObjectType,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// Kept only for a tombstone, of which it is all that there is.
    pub key: Option<Box<[u8]>>,
    /// Kafka's, in milliseconds.
    pub time: Option<i64>,
}

impl Message {
    pub fn new(lease: Arc<Lease>, offset: i64, object_type: ObjectType, value: Option<Bytes>) -> Self {
        Self { lease, offset, object_type, value, key: None, time: None }
    }

    /// A copy, as librdkafka's message would keep its whole fetch alive.
    fn of_kafka(lease: Arc<Lease>, object_type: ObjectType, polled: &impl rdkafka::Message) -> Self {
        let value = polled.payload().map(Bytes::copy_from_slice);
        let (key, time) = (polled.key().filter(|_| value.is_none()).map(Box::from), polled.timestamp().to_millis());
        Self { lease, offset: polled.offset(), object_type, value, key, time }
    }

    /// What it withdraws, if it is a tombstone.
    pub fn withdrawn(&self) -> Option<Withdrawn> {
        self.value.is_none().then(|| Withdrawn::of_key(self.object_type, self.key.as_deref().unwrap_or_default()))
    }

    /// What it counts against the memory budget.
    pub(crate) fn weight(&self) -> usize {
        self.value.as_deref().or(self.key.as_deref()).map_or(0, <[u8]>::len) + MESSAGE_OVERHEAD
    }

    /// Lists it as failed in the commit's metadata, so that the loss check does not expect it in the storage.
    pub(crate) fn note_as_failed(&self) {
        if self.lease.topic().is_some() {
            self.lease.coverage.lock().fail(self.offset);
        }
    }

    /// Where a person can find it.
    pub fn place(&self) -> String {
        match &self.lease.log {
            Log::Topic { partition, .. } => format!("{partition}, offset {}", self.offset),
            Log::File(name) => format!("file {name}, byte {}", self.offset),
            Log::Records => format!("record {}", self.offset),
            Log::Storage(_) => "the source storage".to_owned(),
        }
    }
}

pub(crate) type LeaseId = u64;

/// One log, for as long as it is ours. A partition that comes back is a new lease, so late results of the old one
/// cannot move its offset.
pub struct Lease {
    pub id: LeaseId,
    pub log: Log,
    /// Which of its messages were stored, for the commits' metadata. Only used for a topic.
    pub coverage: Mutex<Coverage>,
}

pub enum Log {
    Topic {
        partition: Partition,
        topic: Arc<Topic>,
    },
    /// Its offsets are bytes.
    File(String),
    /// The failure records, numbered as they are found.
    Records,
    /// A part of a storage.
    Storage(PartLog),
}

/// A Kafka topic of the journal.
#[derive(Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub object_type: ObjectType,
    /// The privileged topic that was asked for, if this one is read because that is missing.
    pub stands_in_for: Option<String>,
}

impl Lease {
    pub fn new(log: Log) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), log, coverage: Mutex::default() })
    }

    pub fn topic(&self) -> Option<&Topic> {
        match &self.log {
            Log::Topic { topic, .. } => Some(topic),
            Log::File(_) | Log::Records | Log::Storage(_) => None,
        }
    }

    pub fn part(&self) -> Option<&PartLog> {
        if let Log::Storage(part) = &self.log { Some(part) } else { None }
    }

    /// That of all its messages, if they have one.
    pub(crate) fn object_type(&self) -> Option<ObjectType> {
        self.topic().map(|topic| topic.object_type).or(self.part().map(|part| part.object_type))
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease {}", self.id)
    }
}
