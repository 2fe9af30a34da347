//! Finds the partitions' leaders and asks each of them, so that one broker or partition does not fail a whole question.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{ClientContext, Offset};

use crate::errors::ErrorClass;
use crate::{Answers, Observer, Offsets, Partition, Reason, native_list, offsets_of};

const SHORT_TRY: Duration = Duration::from_secs(1);
const SHORT_TRIES: usize = 2;
const GROUP_LIST_TIMEOUT: Duration = Duration::from_millis(300);

/// The metadata of one topic or of all, which the client also takes as its own.
///
/// librdkafka sends this question to the broker that it wrote to last, so a frozen broker would get every one of them
/// until `socket.timeout.ms`. A request for the list of groups goes to all the brokers, and gives the others their turn.
pub fn fetch_metadata<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: Option<&str>,
    timeout: Duration,
) -> KafkaResult<Metadata> {
    for _ in 0..SHORT_TRIES {
        match client.fetch_metadata(topic, SHORT_TRY) {
            Err(error) if error.rdkafka_error_code() == Some(Code::OperationTimedOut) => {
                client.fetch_group_list(Some(""), GROUP_LIST_TIMEOUT).ok();
            }
            Err(_) => break,
            Ok(metadata) => return Ok(metadata),
        }
    }
    client.fetch_metadata(topic, timeout)
}

/// A broker that has just answered. Else an admin request goes to whichever one the cluster names, reachable or not.
pub(super) fn answering_broker<C: ClientContext>(client: &Client<C>, topic: Option<&str>) -> Option<i32> {
    // The first answer may come over a bootstrap connection, which has no id.
    (0..SHORT_TRIES)
        .find_map(|_| Some(client.fetch_metadata(topic, SHORT_TRY).ok()?.orig_broker_id()).filter(|id| *id >= 0))
}

/// Asks the leaders that the client knows of, and fails if any one partition does.
pub(super) fn ask_together(
    client: &BaseConsumer<Observer>,
    partitions: &[Partition],
    at: Offset,
    timeout: Duration,
) -> KafkaResult<Offsets> {
    let list = native_list(partitions.iter().map(|partition| (partition, at)))?;
    offsets_of(&client.offsets_for_times(list, timeout)?)
}

/// Asks the leaders of `metadata`, all at once and each apart from the others.
pub(super) fn ask_each(
    client: &BaseConsumer<Observer>,
    metadata: &Metadata,
    partitions: &[Partition],
    at: Offset,
    timeout: Duration,
) -> Answers<i64> {
    let topics: BTreeMap<&str, &MetadataTopic> = metadata.topics().iter().map(|it| (it.name(), it)).collect();
    let (mut answers, mut led) = (Answers::default(), BTreeMap::<i32, Vec<Partition>>::new());
    for partition in partitions {
        match leader(topics.get(partition.topic.as_str()).copied(), partition.index) {
            Ok(broker) => led.entry(broker).or_default().push(partition.clone()),
            Err(reason) => drop(answers.unavailable.0.insert(partition.clone(), reason)),
        }
    }
    let query = &OffsetQuery { client, at, timeout, deadline: Instant::now() + timeout };
    std::thread::scope(|scope| {
        let threads: Vec<_> = led.iter().map(|(broker, its)| scope.spawn(|| query.ask(*broker, its))).collect();
        let joined = threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.fold(answers, Answers::merge)
    })
}

fn leader(topic: Option<&MetadataTopic>, index: i32) -> Result<i32, Reason> {
    let topic = topic.ok_or(Reason::NotListed)?;
    match (topic.partitions().iter().find(|it| it.id() == index), topic.error().map(Code::from)) {
        (Some(partition), None) if partition.leader() >= 0 => Ok(partition.leader()),
        (Some(_), None) | (_, Some(Code::LeaderNotAvailable)) => Err(Reason::NoLeader),
        (None, None) | (_, Some(Code::UnknownTopicOrPartition)) => Err(Reason::NotListed),
        (_, Some(code)) => Err(Reason::Refused(code)),
    }
}

struct OffsetQuery<'a> {
    client: &'a BaseConsumer<Observer>,
    at: Offset,
    timeout: Duration,
    /// No halving starts after this.
    deadline: Instant,
}

impl OffsetQuery<'_> {
    /// librdkafka does not say which partition a broker has refused, so the list is halved down to it.
    fn ask(&self, broker: i32, partitions: &[Partition]) -> Answers<i64> {
        let code = match ask_together(self.client, partitions, self.at, self.timeout) {
            Ok(found) => return found.into(),
            Err(error) => error.rdkafka_error_code().unwrap_or(Code::Unknown),
        };
        if ErrorClass::of(code) == ErrorClass::Unreachable {
            return Answers::none(partitions, Reason::SilentLeader(broker));
        }
        if partitions.len() == 1 || Instant::now() >= self.deadline {
            return Answers::none(partitions, Reason::Refused(code));
        }
        let (first, second) = partitions.split_at(partitions.len() / 2);
        self.ask(broker, first).merge(self.ask(broker, second))
    }
}
