//! The thread that owns the consumer. It never stops polling, so a slow storage does not cost us our partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use replay_backends::Error;
use replay_backends::kafka::{Client, client_error};
use replay_model::ObjectType;

use super::member::Member;
use super::probe::{self, is_unfetchable};
use super::shared::{Assigned, Shared};
use crate::config::OnEof;
use crate::journal::{CHUNK_BYTES, Event, Item, Message};
use crate::kafka::{Partition, native_list, offsets_of};
use crate::lock;

const IDLE_POLL: Duration = Duration::from_millis(50);
/// While the engine is full, one poll this often keeps us in the group and serves rebalances.
const STALLED_POLL: Duration = Duration::from_millis(250);
/// A pause throws away what is fetched ahead, so a short stall is only waited out.
const PAUSE_AFTER: Duration = Duration::from_secs(20);
const GAP_CHECK: Duration = Duration::from_millis(500);
const RESTART_AFTER: Duration = Duration::from_secs(10);
const LAST_COMMIT: Duration = Duration::from_secs(6);
const LEAVE: Duration = Duration::from_secs(2);

pub(super) fn run(shared: &Shared, consumer: Arc<Client<BaseConsumer<Member>>>) -> Result<(), Error> {
    let mut poller = Poller {
        shared,
        consumer: &consumer,
        chunk: Vec::new(),
        chunk_bytes: 0,
        stalled_since: None,
        paused: BTreeSet::new(),
        paused_for: (0, false, Vec::new()),
        last_source: None,
        next_gap_check: Instant::now(),
        last_warning: None,
    };
    match poller.until_closing() {
        Ok(()) => {}
        Err(Stop::Failed(error)) => shared.send(Event::Failed(error)),
        Err(Stop::Unreadable(reason)) => {
            drop(shared.demand.wait(Duration::MAX, |demand| demand.wanted || demand.closing));
            shared.send(Event::Items(poller.chunk));
            shared.send(Event::Ended(Err(probe::locate(shared, &reason))));
        }
    }
    drop(shared.demand.wait(Duration::MAX, |demand| demand.closing));
    if !shared.commits.flush(LAST_COMMIT) {
        tracing::warn!("the last offsets could not be committed; some stored messages will be read again");
    }
    let assignment = std::mem::take(&mut *lock(&shared.assignment));
    shared.commits.forget(&assignment.values().map(|it| it.lease.clone()).collect::<Vec<_>>(), Duration::ZERO);
    // Dropping the consumer would do the same, with no deadline. The committer's handle keeps that from happening.
    let deadline = Instant::now() + LEAVE;
    if consumer.close_queue().is_ok() {
        while !consumer.closed() && Instant::now() < deadline {
            consumer.poll(Duration::from_millis(2));
        }
    }
    shared.send(Event::Closed);
    Ok(())
}

/// Why polling ends before the engine asks for that.
enum Stop {
    Failed(Error),
    /// librdkafka would go on after this message, and we would commit past it. What came before is still stored.
    Unreadable(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Poller<'a> {
    shared: &'a Shared,
    consumer: &'a BaseConsumer<Member>,
    /// Polled, and not yet handed over.
    chunk: Vec<Item>,
    chunk_bytes: usize,
    stalled_since: Option<Instant>,
    /// A pause outlives a revoke, so this remembers partitions that are no longer ours.
    paused: BTreeSet<Partition>,
    /// The generation, the stall and the held types that `paused` answers.
    paused_for: (u64, bool, Vec<ObjectType>),
    /// With its generation. Messages come in runs from one partition.
    last_source: Option<(u64, Arc<Assigned>)>,
    next_gap_check: Instant,
    last_warning: Option<Code>,
}

impl Poller<'_> {
    fn until_closing(&mut self) -> Result<(), Stop> {
        self.subscribe()?;
        loop {
            let patience = if self.chunk.is_empty() { Duration::ZERO } else { self.patience() };
            let mut demand = self.shared.demand.wait(patience, |demand| demand.wanted || demand.closing);
            if demand.closing {
                return Ok(());
            }
            if !self.chunk.is_empty() && std::mem::take(&mut demand.wanted) {
                self.shared.send(Event::Items(std::mem::take(&mut self.chunk)));
                (self.chunk_bytes, self.stalled_since) = (0, None);
            }
            let held_types = demand.held_types.clone();
            drop(demand);
            self.adjust_pauses(held_types).map_err(|error| client_error(&error).context("cannot pause partitions"))?;
            self.fill()?;
        }
    }

    fn subscribe(&self) -> Result<(), Error> {
        let topics: Vec<&str> = self.shared.subscription.topics.keys().map(String::as_str).collect();
        self.consumer.subscribe(&topics).map_err(|error| client_error(&error).context("cannot subscribe"))
    }

    /// How long to wait for the engine before the next poll.
    fn patience(&mut self) -> Duration {
        if self.chunk_bytes < CHUNK_BYTES {
            return IDLE_POLL;
        }
        self.stalled_since.get_or_insert_with(Instant::now);
        STALLED_POLL
    }

    /// Polls at least once, and on until the chunk is full or nothing more has arrived.
    fn fill(&mut self) -> Result<(), Stop> {
        let consumer = self.consumer;
        let mut timeout = if self.chunk.is_empty() { IDLE_POLL } else { Duration::ZERO };
        let (had, generation) = (self.chunk.len(), consumer.context().generation());
        while let Some(polled) = consumer.poll(std::mem::take(&mut timeout)) {
            match polled {
                Ok(message) => self.keep(&message),
                Err(error) => self.on_error(&error)?,
            }
            if self.chunk_bytes >= CHUNK_BYTES {
                break;
            }
        }
        let is_quiet = self.chunk.len() == had && consumer.context().generation() == generation;
        let is_reading = !self.paused_for.1 && self.paused_for.2.is_empty() && self.stalled_since.is_none();
        let mut idle_since = lock(&self.shared.idle_since);
        let was_idle = idle_since.is_some();
        *idle_since = (is_quiet && is_reading).then(|| idle_since.unwrap_or_else(Instant::now));
        drop(idle_since);
        if (is_quiet && is_reading && !was_idle) || Instant::now() >= self.next_gap_check {
            self.pass_gaps();
        }
        if self.shared.config.on_eof == OnEof::Restart && self.shared.idle_for() >= RESTART_AFTER {
            self.restart();
        }
        Ok(())
    }

    fn keep(&mut self, polled: &BorrowedMessage) {
        let (generation, topic, index) = (self.consumer.context().generation(), polled.topic(), polled.partition());
        let is_same = |(at, source): &(u64, Arc<Assigned>)| {
            *at == generation && source.partition.index == index && source.partition.topic == topic
        };
        if !self.last_source.as_ref().is_some_and(is_same) {
            let source = lock(&self.shared.assignment).get(&Partition { topic: topic.to_owned(), index }).cloned();
            self.last_source = source.map(|source| (generation, source));
        }
        let Some((_, source)) = &self.last_source else { return };
        source.advance_to(polled.offset() + 1);
        // A copy, as librdkafka's message would keep its whole fetch alive.
        let value = polled.payload().map(Bytes::copy_from_slice);
        let message =
            Message { lease: source.lease.clone(), offset: polled.offset(), object_type: source.object_type, value };
        self.chunk_bytes += message.weight();
        self.chunk.push(Item::Message(message));
    }

    fn on_error(&mut self, error: &KafkaError) -> Result<(), Stop> {
        let member = self.consumer.context();
        member.observer.check()?;
        if let Some((code, reason)) = self.consumer.client().fatal_error() {
            return Err(client_error(&KafkaError::Global(code)).context(reason).into());
        }
        let reason = member.observer.last_reason();
        match error.rdkafka_error_code() {
            Some(code) if code == Code::NotImplemented || (code == Code::BadMessage && reason.contains("CRC")) => {
                return Err(Stop::Unreadable(reason));
            }
            Some(code) if is_unfetchable(code) => self.shared.fetch_is_suspect.store(true, Ordering::Relaxed),
            // The error names no partition. Joining anew checks each one's offset against its log, and reports it.
            Some(Code::AutoOffsetReset | Code::LogTruncation) => {
                if reason.contains("truncation") {
                    tracing::error!("a log was cut back, and what was written in place of its tail may be missed");
                }
                tracing::warn!("a position is outside its log, so we join the group anew: {reason}");
                self.consumer.unsubscribe();
                self.subscribe()?;
            }
            // The monitor reports outages.
            Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut) => {}
            code if std::mem::replace(&mut self.last_warning, code) != code => tracing::warn!("Kafka: {reason}"),
            _ => {}
        }
        Ok(())
    }

    /// Tells the engine of offsets that hold no message for us: transaction markers, aborted and compacted records.
    fn pass_gaps(&mut self) {
        self.next_gap_check = Instant::now() + GAP_CHECK;
        let positions = self.consumer.position().and_then(|list| offsets_of(&list)).unwrap_or_default();
        for source in self.shared.assigned() {
            let until = source.empty_until.load(Ordering::Relaxed).max(*positions.get(&source.partition).unwrap_or(&0));
            if source.advance_to(until) {
                self.chunk.push(Item::Gap { lease: source.lease.clone(), until });
            }
        }
    }

    fn adjust_pauses(&mut self, held_types: Vec<ObjectType>) -> KafkaResult<()> {
        let is_stalled = self.stalled_since.is_some_and(|since| since.elapsed() > PAUSE_AFTER)
            || (self.stalled_since.is_some() && self.chunk_bytes > 16 * CHUNK_BYTES);
        let state = (self.consumer.context().generation(), is_stalled, held_types);
        if state == self.paused_for {
            return Ok(());
        }
        let assigned = self.shared.assigned();
        let (pause, run): (Vec<_>, Vec<_>) =
            assigned.iter().partition(|it| is_stalled || state.2.contains(&it.object_type));
        let resume: Vec<_> = run.into_iter().filter(|it| self.paused.remove(&it.partition)).collect();
        self.paused.extend(pause.iter().map(|it| it.partition.clone()));
        self.paused_for = state;
        if !pause.is_empty() {
            self.consumer.pause(&list_of(&pause)?)?;
        }
        if !resume.is_empty() {
            self.consumer.resume(&list_of(&resume)?)?;
        }
        Ok(())
    }

    /// `on_eof: restart`: reads again, under a new lease, each partition that has been read to its end.
    fn restart(&mut self) {
        *lock(&self.shared.idle_since) = None;
        let (cluster, assigned) = (&self.shared.cluster, self.shared.assigned());
        let partitions: Vec<Partition> = assigned.iter().map(|it| it.partition.clone()).collect();
        let (Ok(mut starts), Ok(ends), Ok(committed)) =
            (cluster.starts(&partitions), cluster.ends(&partitions), cluster.committed(&partitions))
        else {
            return;
        };
        starts.retain(|it, start| ends.get(it).is_some_and(|end| *start < *end && committed.get(it) >= Some(end)));
        let sought = native_list(starts.iter().map(|(partition, start)| (partition, Offset::Offset(*start))))
            .and_then(|list| self.consumer.seek_partitions(list, Duration::from_secs(10)));
        // A partition whose seek failed keeps its lease, and is tried again.
        let rewound = sought.iter().flat_map(TopicPartitionList::elements).filter(|it| it.error().is_ok());
        let rewound: Vec<Partition> = rewound.map(|element| Partition::from(&element)).collect();
        if !rewound.is_empty() {
            tracing::info!("reading {} partitions again from their start", rewound.len());
            self.shared.statsd.partitions_restarted(rewound.len());
            let member = self.consumer.context();
            member.give_up(&rewound, false);
            member.take(
                starts.into_iter().filter(|(it, _)| rewound.contains(it)).map(|(it, start)| (it, (start, false))),
            );
        }
    }
}

fn list_of(sources: &[&Arc<Assigned>]) -> KafkaResult<TopicPartitionList> {
    native_list(sources.iter().map(|source| (&source.partition, Offset::Invalid)))
}
