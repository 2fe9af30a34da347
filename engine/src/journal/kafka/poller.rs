//! The thread that owns the consumer. It never stops polling, so a slow storage does not cost us our partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use replay_common::{Backoff, Error};
use replay_kafka::errors::{ErrorClass, skips_the_message};
use replay_kafka::{Fingerprint, Offsets, Partition, client_error};
use replay_model::ObjectType;

use super::assigned::{Admission, Assigned};
use super::member::{GroupConsumer, Member};
use super::pauses::Pauses;
use super::shared::Shared;
use super::{Subscription, probe, rewind};
use crate::journal::{CHUNK_BYTES, Event, Item, Message, OnEof};

const IDLE_POLL: Duration = Duration::from_millis(50);
/// While the engine is full, one poll this often keeps us in the group and serves rebalances.
const STALLED_POLL: Duration = Duration::from_millis(250);
/// A pause throws away what is fetched ahead, so a short stall is only waited out.
const PAUSE_AFTER: Duration = Duration::from_secs(20);
const GAP_CHECK: Duration = Duration::from_millis(500);
const RESTART_AFTER: Duration = Duration::from_secs(10);
const LAST_COMMIT: Duration = Duration::from_secs(6);
const LEAVE: Duration = Duration::from_secs(2);
/// With no error for this long, the member has joined the group, even if it got no partition.
const JOINED_AFTER: Duration = Duration::from_secs(10);

pub(super) fn run(shared: &Shared, mut consumer: Arc<GroupConsumer>) -> Result<(), Error> {
    let mut joining = shared.tally.outages.backoff("Kafka");
    loop {
        let mut poller = Poller::new(shared, &consumer);
        match poller.until_closing(&mut joining) {
            Ok(()) => {}
            Err(Stop::Failed(error)) => shared.send(Event::Failed(error)),
            Err(Stop::Unreadable(reason)) => poller.end(probe::locate(shared, &reason)),
            Err(Stop::InstanceIdTaken) => {
                let id = shared.config.properties.get("group.instance.id").unwrap_or_default();
                let pause = joining.failed(&format_args!(
                    "the instance id {id} is taken until its last session ends. If that does not happen, another \
                     worker has the same `KAFKA_GROUP_INSTANCE_ID`"
                ));
                if shared.sleep(pause) {
                    consumer = consumer.context().successor()?;
                    continue;
                }
            }
        }
        close(shared, &consumer);
        return Ok(());
    }
}

/// Waits until the engine asks to close, then sends the last commits and leaves the group.
fn close(shared: &Shared, consumer: &BaseConsumer<Member>) {
    drop(shared.requests.wait(Duration::MAX, |requests| requests.closing));
    if !shared.commits.flush(LAST_COMMIT) {
        tracing::warn!("the last offsets could not be committed; some stored messages will be read again");
    }
    shared.problems.set_uncommitted(shared.commits.overdue(Duration::ZERO).0);
    let assignment = std::mem::take(&mut *shared.assignment.lock());
    shared.commits.forget(&assignment.values().map(|it| it.lease.clone()).collect::<Vec<_>>(), Duration::ZERO);
    // Dropping the consumer would do the same, with no deadline.
    let deadline = Instant::now() + LEAVE;
    if consumer.close_queue().is_ok() {
        while !consumer.closed() && Instant::now() < deadline {
            consumer.poll(Duration::from_millis(2));
        }
    }
    shared.send(Event::Closed);
}

/// Why polling ends before the engine asks for that.
enum Stop {
    Failed(Error),
    /// librdkafka would skip an unreadable message, and we would commit past it. Earlier ones are still stored.
    Unreadable(String),
    /// Under `group.protocol: consumer`, a static member that was killed keeps its id until its session times out.
    /// librdkafka takes the refusal as final, so the next attempt needs a new consumer.
    InstanceIdTaken,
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
    pauses: Pauses,
    /// The last message's partition and generation, to save a lookup: messages come in runs from one partition.
    last_source: Option<(u64, Arc<Assigned>)>,
    next_gap_check: Instant,
    last_warning: Option<Code>,
    /// `None` until we subscribe, and while we leave the group in order to join it again.
    subscribed: Option<Arc<Subscription>>,
    /// Some partition's log is not the one that was read before.
    has_replaced_logs: bool,
    /// The engine has been told that nothing more will come.
    has_ended: bool,
}

impl<'a> Poller<'a> {
    fn new(shared: &'a Shared, consumer: &'a BaseConsumer<Member>) -> Self {
        Self {
            shared,
            consumer,
            chunk: Vec::new(),
            chunk_bytes: 0,
            stalled_since: None,
            pauses: Pauses::default(),
            last_source: None,
            next_gap_check: Instant::now(),
            last_warning: None,
            subscribed: None,
            has_replaced_logs: false,
            has_ended: false,
        }
    }

    fn until_closing(&mut self, joining: &mut Backoff) -> Result<(), Stop> {
        let (started, mut has_joined) = (Instant::now(), false);
        loop {
            let longest_wait = if self.chunk.is_empty() { Duration::ZERO } else { self.longest_wait() };
            let is_open = !self.has_ended;
            let mut requests = self.shared.requests.wait(longest_wait, |it| (it.wanted && is_open) || it.closing);
            if requests.closing {
                return Ok(());
            }
            if is_open && !self.chunk.is_empty() && std::mem::take(&mut requests.wanted) {
                self.hand_over();
            }
            let (held_types, end) = (requests.held_types.clone(), requests.end.take());
            self.subscribed.take_if(|_| std::mem::take(&mut requests.rejoin));
            drop(requests);
            if let Some(error) = end {
                self.end(error);
            }
            self.subscribe().map_err(|error| self.explain(&error, "cannot subscribe"))?;
            self.adjust_pauses(held_types).map_err(|error| self.explain(&error, "cannot pause partitions"))?;
            self.fill()?;
            if !has_joined && (self.consumer.context().generation() > 0 || started.elapsed() > JOINED_AFTER) {
                has_joined = true;
                joining.succeeded();
            }
        }
    }

    fn hand_over(&mut self) {
        self.shared.send(Event::Items(std::mem::take(&mut self.chunk)));
        (self.chunk_bytes, self.stalled_since) = (0, None);
    }

    /// Ends the journal after what has been polled. That is stored first, as the operator may next skip the bad message.
    fn end(&mut self, error: Error) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.hand_over();
            self.shared.send(Event::Ended(Err(error)));
        }
    }

    /// Brings the consumer's subscription a step closer to the one that is wanted.
    fn subscribe(&mut self) -> KafkaResult<()> {
        // During a rebalance librdkafka puts off leaving, and forgets about it if we subscribe meanwhile. So we subscribe
        // only once every partition is gone.
        if self.subscribed.is_none() && self.consumer.assignment()?.count() > 0 {
            self.consumer.unsubscribe();
            return Ok(());
        }
        let wanted = self.shared.subscription();
        let is_new =
            self.subscribed.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &wanted) && it.answering != wanted.answering);
        if is_new && !wanted.answering.is_empty() {
            self.consumer.subscribe(&wanted.answering.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        self.subscribed = Some(wanted);
        Ok(())
    }

    fn explain(&self, error: &KafkaError, context: &str) -> Stop {
        self.fatal_error().unwrap_or_else(|| client_error(error).context(context).into())
    }

    fn fatal_error(&self) -> Option<Stop> {
        let (code, reason) = self.consumer.client().fatal_error()?;
        if code != Code::UnreleasedInstanceId {
            return Some(client_error(&KafkaError::Global(code)).context(reason).into());
        }
        self.consumer.context().give_up_all(true);
        Some(Stop::InstanceIdTaken)
    }

    /// How long to wait for the engine before the next poll.
    fn longest_wait(&mut self) -> Duration {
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
        let is_reading = self.pauses.is_empty() && self.stalled_since.is_none();
        let mut idle_since = self.shared.idle_since.lock();
        let was_idle = idle_since.is_some();
        *idle_since = (is_quiet && is_reading).then(|| idle_since.unwrap_or_else(Instant::now));
        drop(idle_since);
        if (is_quiet && is_reading && !was_idle) || Instant::now() >= self.next_gap_check {
            self.pass_gaps();
        }
        if self.has_replaced_logs {
            self.has_replaced_logs = !rewind::replaced_logs(self.shared, consumer);
        }
        if self.shared.config.on_eof == OnEof::Restart && self.shared.idle_for() >= RESTART_AFTER {
            *self.shared.idle_since.lock() = None;
            rewind::finished_logs(self.shared, consumer);
        }
        Ok(())
    }

    fn keep(&mut self, polled: &BorrowedMessage) {
        let (generation, topic, index) = (self.consumer.context().generation(), polled.topic(), polled.partition());
        let is_same = |(at, source): &(u64, Arc<Assigned>)| {
            *at == generation && source.partition.index == index && source.partition.topic == topic
        };
        if !self.last_source.as_ref().is_some_and(is_same) {
            let source = self.shared.assignment.lock().get(&Partition { topic: topic.to_owned(), index }).cloned();
            self.last_source = source.map(|source| (generation, source));
        }
        let Some((_, source)) = &self.last_source else { return };
        match source.admit(Fingerprint::of(polled)) {
            Admission::New => {}
            Admission::Known => return,
            Admission::Replaced => return self.has_replaced_logs = true,
        }
        let message = Message::of_kafka(source.lease.clone(), source.object_type, polled);
        self.chunk_bytes += message.weight();
        self.chunk.push(Item::Message(message));
    }

    fn on_error(&mut self, error: &KafkaError) -> Result<(), Stop> {
        let member = self.consumer.context();
        member.observer.check()?;
        if let Some(stop) = self.fatal_error() {
            return Err(stop);
        }
        let reason = member.observer.last_reason();
        let code = error.rdkafka_error_code();
        match ErrorClass::of_error(error) {
            // It may be the message before the commit, which is stored and is fetched only to recognise the log. If
            // it is another, the error comes again.
            class if class.is_unreadable() && member.planner.stop_checking_logs(self.shared) => {
                // librdkafka skips the message after some such errors, so drop the leases and rejoin.
                member.give_up_all(false);
                self.subscribed = None;
            }
            _ if code.is_some_and(|code| skips_the_message(code, &reason)) => {
                return Err(Stop::Unreadable(reason));
            }
            class if class.is_unreadable() => self.shared.fetch_is_suspect.store(true, Ordering::Relaxed),
            // The error names no partition. Joining again checks each one's offset against its log, and reports it.
            ErrorClass::OutsideLog => {
                if reason.contains("truncation") {
                    tracing::error!("a log was truncated, and its tail is lost: {reason}");
                }
                tracing::warn!("a position is outside its log, so we join the group again: {reason}");
                self.subscribed = None;
            }
            // The monitor reports outages.
            ErrorClass::Unreachable => {}
            _ if std::mem::replace(&mut self.last_warning, code) != code => tracing::warn!("Kafka: {reason}"),
            _ => {}
        }
        Ok(())
    }

    /// Tells the engine of offsets that hold no message for us: transaction markers, aborted and compacted records.
    fn pass_gaps(&mut self) {
        self.next_gap_check = Instant::now() + GAP_CHECK;
        let list = self.consumer.position().unwrap_or_default();
        let position = |it: &TopicPartitionListElem| Some((Partition::from(it), it.offset().to_raw()?));
        let positions: Offsets = list.elements().iter().filter_map(position).collect();
        for source in self.shared.assigned() {
            if source.replaced_at().is_some() {
                self.has_replaced_logs = true;
                continue;
            }
            let until = source.empty_until.load(Ordering::Relaxed).max(*positions.get(&source.partition).unwrap_or(&0));
            if source.advance_to(until) {
                self.chunk.push(Item::Gap { lease: source.lease.clone(), until });
            }
        }
    }

    fn adjust_pauses(&mut self, held_types: Vec<ObjectType>) -> KafkaResult<()> {
        let is_stalled = self.stalled_since.is_some_and(|since| since.elapsed() > PAUSE_AFTER)
            || (self.stalled_since.is_some() && self.chunk_bytes > 16 * CHUNK_BYTES);
        self.pauses.adjust(self.shared, self.consumer, is_stalled, held_types)
    }
}
