//! Taking and giving up partitions. librdkafka calls this inside a poll, on the poller's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use replay_common::Error;
use replay_kafka::{Client, Observer, Partition, client_error, native_list};

use super::assigned::Assigned;
use super::planner::{Planner, Plans};
use super::shared::Shared;
use super::start::PartitionStart;
use crate::journal::{Event, Lease, Log, Start};

/// How long a last commit may hold up the group.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub(super) type GroupConsumer = Client<BaseConsumer<Member>>;

/// The poller's consumer, for the other threads. Its [`Member`] holds this too, and that cycle keeps the last consumer
/// from being dropped, which could block for ever.
#[derive(Clone, Default)]
pub(super) struct CurrentConsumer(Arc<Mutex<Option<Arc<GroupConsumer>>>>);

impl CurrentConsumer {
    pub(super) fn get(&self) -> Option<Arc<GroupConsumer>> {
        self.0.lock().clone()
    }
}

pub(super) struct Member {
    shared: Arc<Shared>,
    current: CurrentConsumer,
    pub observer: Observer,
    /// Rises whenever the assignment changes.
    generation: AtomicU64,
    pub planner: Planner,
}

impl Member {
    /// Makes the group's consumer, which has not subscribed yet.
    pub(super) fn new_consumer(shared: &Arc<Shared>, current: &CurrentConsumer) -> Result<Arc<GroupConsumer>, Error> {
        let (observer, generation, planner) = (Observer::default(), AtomicU64::new(0), Planner::new(shared));
        let member = Self { shared: shared.clone(), current: current.clone(), observer, generation, planner };
        let consumer = Client::new(&shared.config.properties, member)?;
        Ok(current.0.lock().insert(Arc::new(consumer)).clone())
    }

    pub(super) fn successor(&self) -> Result<Arc<GroupConsumer>, Error> {
        Self::new_consumer(&self.shared, &self.current)
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Tells the engine of new partitions, before any of their messages.
    pub(super) fn take(&self, partition_starts: impl IntoIterator<Item = PartitionStart>) {
        let subscription = self.shared.subscription();
        let mut assignment = self.shared.assignment.lock();
        let starts = partition_starts.into_iter().filter_map(|partition_start| {
            let (partition, (offset, commit)) = (partition_start.partition.clone(), partition_start.plan.offset());
            let topic = subscription.topics.get(&partition.topic)?;
            let lease = Lease::new(Log::Topic { partition: partition.clone(), topic: topic.clone() });
            let source = Assigned::new(&partition_start, lease.clone(), topic.object_type);
            self.planner.report(&self.shared, &partition_start);
            self.shared.commits.open(source.clone());
            assignment.insert(partition, source);
            Some(Start { lease, offset, commit })
        });
        self.shared.send(Event::Assigned(starts.collect()));
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns when the engine has let go of the partitions, and their last offsets are committed or never will be.
    pub(super) fn give_up(&self, partitions: &[Partition], lost: bool) {
        let mut assignment = self.shared.assignment.lock();
        let leases: Vec<_> = partitions.iter().filter_map(|it| Some(assignment.remove(it)?.lease.clone())).collect();
        drop(assignment);
        self.shared.deferred.lock().retain(|it| !partitions.contains(it));
        self.generation.fetch_add(1, Ordering::Relaxed);
        if leases.is_empty() {
            return;
        }
        if lost {
            tracing::warn!("lost {} partitions to the group; their last messages will be read again", leases.len());
        }
        self.shared.requests.lock().released = false;
        self.shared.send(Event::Revoked { leases: leases.clone(), lost });
        drop(self.shared.requests.wait(Duration::MAX, |requests| requests.released || requests.closing));
        if !lost {
            self.shared.commits.flush(LAST_COMMIT);
        }
        self.shared.commits.forget(&leases, LAST_COMMIT);
    }

    pub(super) fn give_up_all(&self, lost: bool) {
        let partitions: Vec<Partition> = self.shared.assignment.lock().keys().cloned().collect();
        self.give_up(&partitions, lost);
    }

    fn assign(&self, consumer: &BaseConsumer<Self>, partitions: &[Partition]) -> Result<(), Error> {
        let shared = &self.shared;
        let plan = |_: &_| self.planner.plan(shared, partitions);
        let Plans { partition_starts, deferred, ends } =
            shared.cluster.retry_while(&shared.tally.outages, || !shared.is_closing(), plan)?;
        // A deferred partition's messages are dropped, as it has no lease.
        let offsets = partition_starts.iter().map(|it| (&it.partition, it.first_fetch()));
        native_list(offsets.chain(deferred.iter().map(|it| (it, Offset::End))))
            .and_then(|list| {
                if is_incremental(consumer) { consumer.incremental_assign(&list) } else { consumer.assign(&list) }
            })
            .map_err(|error| client_error(&error).context("cannot take the assigned partitions"))?;
        self.take(partition_starts);
        shared.deferred.lock().extend(deferred);
        let assigned = shared.assigned();
        shared.send(Event::Ends(
            assigned.iter().filter_map(|it| Some((it.lease.clone(), *ends.get(&it.partition)?))).collect(),
        ));
        let count = assigned.len() + shared.deferred.lock().len();
        tracing::info!("assigned {count} of {} partitions", shared.subscription().partitions.len().max(count));
        Ok(())
    }
}

fn is_incremental(consumer: &BaseConsumer<Member>) -> bool {
    matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

impl ConsumerContext for Member {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions: Vec<Partition> = list.elements().iter().map(Partition::from).collect();
        let result = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.assign(consumer, &partitions).inspect_err(|_| {
                // Until the rebalance gets some assignment, librdkafka cannot even close.
                let nothing = TopicPartitionList::new();
                if is_incremental(consumer) {
                    consumer.incremental_assign(&nothing)
                } else {
                    consumer.assign(&nothing)
                }
                .ok();
            })
        } else {
            self.give_up(&partitions, consumer.assignment_lost());
            let result =
                if is_incremental(consumer) { consumer.incremental_unassign(list) } else { consumer.unassign() };
            result.map_err(|error| client_error(&error).context("cannot give up the revoked partitions"))
        };
        if let Err(error) = result {
            self.shared.send(Event::Failed(error));
        }
    }
}

replay_kafka::observed_context!(Member);
