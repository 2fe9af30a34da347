//! Reads partitions again from their start, under new leases. Runs on the poller's thread, and blocks.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use replay_kafka::{Partition, native_list};

use super::assigned::Assigned;
use super::member::Member;
use super::shared::Shared;
use super::start::{PartitionStart, Plan};

const SEEK: Duration = Duration::from_secs(10);

/// `on_eof: restart`: each partition that has been read to its end.
pub(super) fn finished_logs(shared: &Shared, consumer: &BaseConsumer<Member>) {
    let (cluster, assigned) = (&shared.cluster, shared.assigned());
    let partitions: Vec<Partition> = assigned.iter().map(|it| it.partition.clone()).collect();
    let (Ok(starts), Ok(ends), Ok(commits)) = (
        cluster.available_starts(&partitions),
        cluster.available_ends(&partitions),
        cluster.available_commits(&partitions),
    ) else {
        return;
    };
    let plan = |source: &Arc<Assigned>| {
        let (start, end) = (*starts.found.get(&source.partition)?, *ends.found.get(&source.partition)?);
        let is_read = start < end && commits.found.get(&source.partition)?.offset >= end;
        is_read.then(|| (source.clone(), Plan::First(start)))
    };
    let count = rewind(consumer, assigned.iter().filter_map(plan).collect());
    if count > 0 {
        tracing::info!("reading {count} partitions again from their start");
        shared.statsd.partitions_restarted(count);
    }
}

/// Each partition whose log is not the one that its commit belongs to. Returns false if one must be tried again.
pub(super) fn replaced_logs(shared: &Shared, consumer: &BaseConsumer<Member>) -> bool {
    let mut replaced = shared.assigned();
    replaced.retain(|it| it.replaced_at().is_some());
    let partitions: Vec<Partition> = replaced.iter().map(|it| it.partition.clone()).collect();
    let starts = shared.cluster.available_starts(&partitions).unwrap_or_default().found;
    let plan = |source: &Arc<Assigned>| {
        Some((source.clone(), Plan::Replaced { at: source.replaced_at()?, start: *starts.get(&source.partition)? }))
    };
    rewind(consumer, replaced.iter().filter_map(plan).collect()) == replaced.len()
}

/// Returns how many were rewound. A partition whose seek fails keeps its lease.
fn rewind(consumer: &BaseConsumer<Member>, mut plans: Vec<(Arc<Assigned>, Plan)>) -> usize {
    let sought = native_list(plans.iter().map(|(it, plan)| (&it.partition, Offset::Offset(plan.offset().0))))
        .and_then(|list| consumer.seek_partitions(list, SEEK));
    let rewound = sought.iter().flat_map(TopicPartitionList::elements).filter(|it| it.error().is_ok());
    let rewound: Vec<Partition> = rewound.map(|element| Partition::from(&element)).collect();
    if rewound.is_empty() {
        return 0;
    }
    plans.retain(|(it, _)| rewound.contains(&it.partition));
    let member = consumer.context();
    member.give_up(&rewound, false);
    member.take(plans.iter().map(|(it, plan)| PartitionStart {
        partition: it.partition.clone(),
        plan: *plan,
        note: plan.note(it.counts),
        coverage: plan.coverage(it.lease.coverage.lock().clone(), it.next()),
        is_checked: false,
    }));
    rewound.len()
}
