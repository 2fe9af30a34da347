//! Sends offsets to the group, one request at a time, so that they arrive in order and a failure is seen.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use replay_common::{Error, ErrorKind};
use replay_kafka::errors::may_be_partial_commit;
use replay_kafka::{Partition, client_error};

use super::commits::Pending;
use super::member::{CurrentConsumer, Member};
use super::shared::Shared;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Runs until the process ends.
pub(super) fn run(shared: &Shared, current: &CurrentConsumer) -> Result<(), Error> {
    let mut with_notes = true;
    loop {
        let mut sent = shared.commits.start_sending();

        let consumer = current.get().ok_or_else(|| super::bug("there is a commit, and no consumer"))?;
        let Err(error) = send(&consumer, &sent, with_notes) else {
            shared.commits.answered(&sent, None);
            shared.commits.end_sending();
            continue;
        };
        shared.commits.end_sending();
        let (code, error) = (error.rdkafka_error_code(), client_error(&error).context("cannot commit offsets"));
        if error.kind() == ErrorKind::Setup {
            return Err(error);
        }
        if code == Some(Code::OffsetMetadataTooLarge) && std::mem::take(&mut with_notes) {
            tracing::warn!(
                "the brokers' `offset.metadata.max.bytes` leaves no room for a commit's note, so `status` will not \
                 remember missed messages or lost objects, and a log that was replaced may go unnoticed"
            );
        }
        // Usual during a rebalance. The monitor warns if it lasts.
        tracing::debug!("{error}");
        let accepted = if code.is_some_and(may_be_partial_commit) { accepted(shared, &mut sent) } else { &[] };
        shared.commits.answered(accepted, Some(error));
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Fails if any one partition does, without saying which.
fn send(consumer: &BaseConsumer<Member>, commits: &[Pending], with_notes: bool) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for Pending { source, commit, .. } in commits {
        let mut element = list.add_partition(&source.partition.topic, source.partition.index);
        element.set_offset(Offset::Offset(commit.offset))?;
        if with_notes {
            element.set_metadata(commit.metadata());
        }
    }
    consumer.commit(&list, CommitMode::Sync)
}

/// The offsets of a failed commit that the brokers stored all the same, found by reading them back.
fn accepted<'a>(shared: &Shared, sent: &'a mut Vec<Pending>) -> &'a [Pending] {
    let partitions: Vec<Partition> = sent.iter().map(|it| it.source.partition.clone()).collect();
    let commits = shared.cluster.available_commits(&partitions).unwrap_or_default().found;
    sent.retain(|it| commits.get(&it.source.partition).is_some_and(|commit| commit.offset == it.commit.offset));
    sent
}
