//! Tries what a config names, changing nothing.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use replay_common::text::{count, plural};
use replay_common::{Error, ErrorKind, Outages};
use replay_engine::journal::StorageConfig;
use replay_engine::journal::kafka::{Subscription, TopicSelector};
use replay_engine::journal::storage::StorageScan;
use replay_engine::journal::{JournalConfig, JournalSource, KafkaConfig};
use replay_engine::loss::{Certainty, Findings, LossCheck};
use replay_kafka::{Cluster, Group, GroupState, Partition, first_few};
use replay_storage::{Access, Pipeline};
use tokio::runtime::Handle;

use super::findings::{Finding, Verdict};
use crate::config::ReplayerConfig;
use crate::jobs::journal_group::group_of;
use crate::redis_client::Redis;

/// Just above the clients' own limits for connecting, whose errors say more.
const DEADLINE: Duration = Duration::from_secs(12);

/// The subject of the check for a lost storage.
pub(super) const LOSS: &str = "committed objects";

pub(super) async fn storage(config: &Pipeline) -> Vec<Finding> {
    let checks = config.checks().into_iter().map(async |(subject, check)| Finding::of(subject, in_time(check).await));
    futures::future::join_all(checks).await
}

pub(super) async fn redis(replayer: &ReplayerConfig) -> Finding {
    let Some(config) = &replayer.error_reporter else {
        return Finding::new("Redis", Verdict::Warning, "none is set, so the log is the only record of failures")
            .with_remedy("Set `replayer.error_reporter`.");
    };
    Finding::of("Redis", in_time(Redis::new(config.clone()).check()).await.map(|()| "records can be written"))
}

pub(super) async fn in_time<T, E: From<Error>>(check: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let silent = |_| Err(Error::new(ErrorKind::Outage, format!("no answer in {} s", DEADLINE.as_secs())).into());
    tokio::time::timeout(DEADLINE, check).await.unwrap_or_else(silent)
}

/// Blocks.
pub(super) fn journal(journal: &JournalConfig, replayer: &ReplayerConfig, losses: Option<LossCheck>) -> Vec<Finding> {
    match &journal.source {
        JournalSource::Stream(path) => vec![Finding::of("stream", stream(path))],
        JournalSource::Storage(config) => vec![Handle::current().block_on(source(journal, config))],
        JournalSource::Kafka(config) => {
            kafka(config, TopicSelector::new(journal, config, &replayer.copies), replayer, losses)
                .unwrap_or_else(|error| vec![Finding::of_error("brokers", &error)])
        }
    }
}

async fn source(journal: &JournalConfig, config: &StorageConfig) -> Finding {
    let reader = StorageScan::new(journal, config, DEADLINE, Outages::default()).and_then(|_| config.reader());
    match reader.map_err(anyhow::Error::downcast::<Error>) {
        Ok(reader) => Finding::of("source", in_time(reader.check(Access::Read)).await.map(|()| "it can be read")),
        Err(Ok(error)) => Finding::of_error("source", &error),
        Err(Err(mistake)) => Finding::new("config", Verdict::Problem, mistake),
    }
}

fn stream(path: &Path) -> Result<&'static str, Error> {
    // Opening a pipe would wait for its writer, and closing it would end that.
    if path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        return Ok("a pipe, which is not tried");
    }
    let read = File::open(path).and_then(|mut file| std::io::Read::read(&mut file, &mut [0]));
    let unreadable = |error| Error::setup(format!("{}: {error}", path.display()), "Check `journal_client.path`.");
    read.map(|_| "the file can be read").map_err(unreadable)
}

fn kafka(
    config: &KafkaConfig,
    wanted: TopicSelector,
    replayer: &ReplayerConfig,
    losses: Option<LossCheck>,
) -> Result<Vec<Finding>, Error> {
    let group = group_of(config, replayer)?;
    let listed = group.ask(Cluster::topics)?;
    let mut findings = vec![Finding::new("brokers", Verdict::Ok, config.properties.brokers())];
    match wanted.select(&listed) {
        Ok(subscription) => {
            let (topics, partitions) = (subscription.topics.len() as u64, subscription.partitions.len() as u64);
            let size = format!("{}, {}", plural(topics, "topic"), plural(partitions, "partition"));
            findings.push(Finding::new("topics", Verdict::Ok, size));
            findings.extend(stand_ins(&subscription));
            findings.extend(offsets(&group, &subscription, config, replayer));
            findings.extend(losses.and_then(|check| lost_objects(check.run(&group, &subscription))));
        }
        Err(_) if config.create_topics => {
            findings.push(Finding::new("topics", Verdict::Ok, "a worker will create those that are missing"));
        }
        Err(missing) => findings.push(Finding::new("topics", Verdict::Problem, missing)),
    }
    Ok(findings)
}

fn stand_ins(subscription: &Subscription) -> impl Iterator<Item = Finding> {
    subscription.topics.values().filter_map(|topic| topic.stands_in_for.as_ref()).map(|missing| {
        Finding::new("topics", Verdict::Warning, format!("there is no {missing}"))
            .with_remedy("A worker stops at the first anonymised object. Ask for access, or unset `privileged`.")
    })
}

fn offsets(
    group: &Group,
    subscription: &Subscription,
    config: &KafkaConfig,
    replayer: &ReplayerConfig,
) -> Vec<Finding> {
    let group_state = match group.group_state(&subscription.partitions) {
        Ok(group_state) => group_state,
        Err(error) => return vec![Finding::of_error("group", &error)],
    };
    let positions = &group_state.positions;
    let lag = count(positions.values().map(|it| it.lag(config.start_at)).sum());
    let mut findings = vec![Finding::new("group", Verdict::Ok, format!("{}, lag {lag}", group.name))];
    let outside = positions.values().filter(|it| it.is_beyond || it.missed() > 0).count() as u64;
    if outside > 0 {
        let detail = format!("the offset lies outside the log in {}", plural(outside, "partition"));
        let remedy = "A worker reads on from the log's start. `replay offsets show` lists the offsets.";
        findings.push(Finding::new("group", Verdict::Warning, detail).with_remedy(remedy));
    }
    findings.extend(group_state.unavailable.check().err().map(|error| Finding::of_error("partitions", &error)));
    findings.extend(past_losses(&group_state));
    let open: Vec<_> = positions.iter().filter(|(_, it)| it.committed.is_none()).map(|(it, _)| it.clone()).collect();
    if let Some(spout) = replayer.storm.as_ref().filter(|_| !open.is_empty()) {
        let starts = spout.read().and_then(|nodes| group.ask(|cluster| spout.starts(&nodes, cluster, &open)));
        let found =
            starts.map(|it| format!("a worker will take the offsets of {}", plural(it.len() as u64, "partition")));
        findings.push(Finding::of("storm", found));
    }
    findings
}

/// Nothing for a group that has not begun.
fn lost_objects(outcome: Result<Findings, Error>) -> Option<Finding> {
    let found = match outcome {
        Ok(found) => found,
        Err(error) => return Some(Finding::new(LOSS, Verdict::Warning, format!("not checked: {error}"))),
    };
    let Some(problem) = found.problem() else {
        return (found.objects > 0).then(|| Finding::new(LOSS, Verdict::Ok, found.all_clear()));
    };
    let verdict = if found.certainty() == Some(Certainty::Certain) { Verdict::Problem } else { Verdict::Warning };
    Some(Finding::new(LOSS, verdict, problem).with_remedy(Findings::REMEDY))
}

fn past_losses(group_state: &GroupState) -> Option<Finding> {
    let lossy: Vec<&Partition> =
        group_state.notes.iter().filter(|(_, it)| it.tells_of_loss()).map(|(it, _)| it).collect();
    let detail = format!("messages left the log unread, or it was truncated, in {}", first_few(lossy.iter()));
    let remedy = "Replay another copy of the journal, then run `replay offsets clear-losses`.";
    (!lossy.is_empty()).then(|| Finding::new("group", Verdict::Warning, detail).with_remedy(remedy))
}
