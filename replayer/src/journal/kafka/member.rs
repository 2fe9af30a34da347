//! Taking and giving up partitions. librdkafka calls this inside a poll, on the poller's thread.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use replay_backends::kafka::{Observer, client_error};
use replay_backends::{Error, ErrorKind};

use super::shared::{Assigned, Shared};
use super::start::{self, Bounds, Plan};
use crate::journal::{Event, Lease, Log, Start};
use crate::kafka::{Cluster, Offsets, Partition, native_list};
use crate::lock;

/// How long a last commit may hold up the group.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub(super) struct Member {
    shared: Arc<Shared>,
    pub observer: Observer,
    /// Rises whenever the assignment changes.
    generation: AtomicU64,
    /// Where we began the logs that had no commit, so that we notice if they age out before their first.
    first_starts: Mutex<Offsets>,
}

impl Member {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, observer: Observer::default(), generation: AtomicU64::new(0), first_starts: Mutex::default() }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Tells the engine of new partitions, before any of their messages.
    pub(super) fn take(&self, starts: impl IntoIterator<Item = (Partition, (i64, bool))>) {
        let mut assignment = lock(&self.shared.assignment);
        let starts = starts.into_iter().filter_map(|(partition, (offset, commit))| {
            let topic = self.shared.subscription.topics.get(&partition.topic)?;
            let lease = Lease::new(Log::Topic { partition: partition.clone(), topic: topic.clone() });
            assignment.insert(partition.clone(), Assigned::new(partition, lease.clone(), topic.object_type, offset));
            Some(Start { lease, offset, commit })
        });
        self.shared.send(Event::Assigned(starts.collect()));
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns when the engine has let go of the partitions, and their last offsets are committed or never will be.
    pub(super) fn give_up(&self, partitions: &[Partition], lost: bool) {
        let mut assignment = lock(&self.shared.assignment);
        let leases: Vec<_> = partitions.iter().filter_map(|it| Some(assignment.remove(it)?.lease.clone())).collect();
        drop(assignment);
        self.generation.fetch_add(1, Ordering::Relaxed);
        if leases.is_empty() {
            return;
        }
        if lost {
            tracing::warn!("lost {} partitions to the group; their last messages will be read again", leases.len());
        }
        self.shared.demand.lock().released = false;
        self.shared.send(Event::Revoked { leases: leases.clone(), lost });
        drop(self.shared.demand.wait(Duration::MAX, |demand| demand.released || demand.closing));
        if !lost {
            self.shared.commits.flush(LAST_COMMIT);
        }
        self.shared.commits.forget(&leases, LAST_COMMIT);
    }

    fn assign(&self, consumer: &BaseConsumer<Self>, partitions: &[Partition]) -> Result<(), Error> {
        let shared = &self.shared;
        let planned =
            shared.cluster.insist_while(&shared.outages, || !shared.is_closing(), |it| self.plan(it, partitions));
        let (mut plans, ends) = planned?;
        for (partition, plan) in partitions.iter().zip(&mut plans) {
            if let Plan::First(start) = *plan {
                let earlier = lock(&self.first_starts).insert(partition.clone(), start).filter(|it| *it < start);
                *plan = earlier.map_or(*plan, |committed| Plan::AgedOut { committed, start });
            }
        }
        let native =
            |plan: &Plan| if *plan == Plan::Beginning { Offset::Beginning } else { Offset::Offset(plan.offset().0) };
        native_list(partitions.iter().zip(plans.iter().map(native)))
            .and_then(|list| {
                if is_incremental(consumer) { consumer.incremental_assign(&list) } else { consumer.assign(&list) }
            })
            .map_err(|error| client_error(&error).context("cannot take the assigned partitions"))?;
        partitions.iter().zip(&plans).for_each(|(partition, plan)| report(partition, *plan));
        self.take(partitions.iter().cloned().zip(plans.into_iter().map(Plan::offset)));
        let assigned = shared.assigned();
        shared.send(Event::Ends(
            assigned.iter().filter_map(|it| Some((it.lease.clone(), *ends.get(&it.partition)?))).collect(),
        ));
        tracing::info!("assigned {} of {} partitions", assigned.len(), shared.subscription.partitions.len());
        Ok(())
    }

    /// A plan for each partition, and the ends that are known.
    fn plan(&self, cluster: &Cluster, partitions: &[Partition]) -> Result<(Vec<Plan>, Offsets), Error> {
        let committed = cluster.committed(partitions)?;
        let logs = cluster.starts(partitions).and_then(|starts| {
            let ends = cluster.ends(partitions)?;
            Ok((cluster.beyond_the_log(&committed, &ends)?, starts, ends))
        });
        // One partition without a leader need not hold up the others. A start outside its log shows at the first fetch.
        let (beyond, starts, ends) = match &logs {
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error.clone()),
            logs => logs.clone().unwrap_or_default(),
        };
        let adopted = self.adopt(cluster, partitions, &committed)?;
        let plan = |it: &Partition| {
            if let Some(&offset) = adopted.get(it) {
                return Some(Plan::Adopted(offset));
            }
            let bounds = starts.get(it).zip(ends.get(it));
            let bounds = bounds.map(|(&start, &end)| Bounds { start, end, commit_is_beyond: beyond.contains(it) });
            start::plan(committed.get(it).copied(), bounds, self.shared.config.start_at)
        };
        let unknown = || logs.err().unwrap_or(Error::new(ErrorKind::Outage, "the end of a log is not known"));
        Ok((partitions.iter().map(plan).collect::<Option<_>>().ok_or_else(unknown)?, ends))
    }

    /// Storm's offsets for the partitions without a commit, if the config asks for that.
    fn adopt(&self, cluster: &Cluster, partitions: &[Partition], committed: &Offsets) -> Result<Offsets, Error> {
        let Some(spout) = &self.shared.config.storm else { return Ok(Offsets::new()) };
        let open: Vec<Partition> = partitions.iter().filter(|it| !committed.contains_key(it)).cloned().collect();
        spout.adopt(cluster, &open, &self.shared.outages, || !self.shared.is_closing())
    }
}

fn is_incremental(consumer: &BaseConsumer<Member>) -> bool {
    matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

fn report(partition: &Partition, plan: Plan) {
    match plan {
        Plan::AgedOut { committed, start } => tracing::error!(
            "{partition}: {} messages were missed: the group's offset {committed} has aged out of the log, which now \
             starts at {start}. Going on from there; the missed objects must come from another copy of the journal",
            start - committed
        ),
        Plan::Beyond { committed, start } => tracing::error!(
            "{partition}: the committed offset {committed} is past the end of the log, which was truncated or made \
             anew. Reading it again from {start}"
        ),
        _ => {}
    }
}

impl ConsumerContext for Member {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions: Vec<Partition> = list.elements().iter().map(Partition::from).collect();
        let result = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.assign(consumer, &partitions).inspect_err(|_| {
                // librdkafka waits for an answer, even to close.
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

replay_backends::observed_context!(Member);
