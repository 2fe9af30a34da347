//! What is known of an object that is not stored. A server that cannot be asked keeps no other from answering.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::Vocabulary;
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::failures::Stored;
use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline};
use replay_engine::journal::{JournalConfig, JournalSource, KafkaConfig, Log};
use replay_kafka::{Cluster, Partition};
use replay_model::{Object, Value};
use replay_storage::{Entry, Pipeline};
use serde::Serialize;

use super::name::Name;
use crate::config::{Config, ReplayerConfig};
use crate::failures::{Filter, RecordName};
use crate::jobs::blocking;
use crate::jobs::journal_group::group_of;
use crate::jobs::runner::Runner;
use crate::redis_client::Redis;

const WORDS: Vocabulary = Vocabulary { done: "searched", ..Vocabulary::REPLAY };

#[derive(Default)]
pub(crate) struct Absence {
    /// Oldest first.
    pub records: Vec<Stored>,
    /// Why a layer would refuse it.
    pub refusal: Option<String>,
    /// Those that would hold its message.
    pub partitions: Vec<Progress>,
    /// `None` unless they were searched.
    pub messages: Option<Vec<FoundMessage>>,
    /// What could not be asked, and why.
    pub unknown: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Progress {
    pub topic: String,
    pub partition: i32,
    pub committed: Option<i64>,
    pub lag: u64,
    /// Messages that left the log unread.
    pub missed: u64,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FoundMessage {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub is_tombstone: bool,
    /// Whether the group has passed it.
    pub is_committed: bool,
}

impl Absence {
    pub(super) async fn of(name: &Name, config: &Config, pipeline: &Pipeline, searches: bool) -> anyhow::Result<Self> {
        let (mut absence, replayer) = (Self::default(), config.replayer()?);
        let records = records(name, &replayer).await;
        absence.records = absence.noting("the failure records", records);
        absence.refusal = absence.noting("the layers", refusal(name, pipeline).await);
        let journal = config.has("journal_client").then(|| config.journal(&[])).transpose()?;
        if let Some(journal @ JournalConfig { source: JournalSource::Kafka(kafka), .. }) = &journal {
            let wanted = TopicSelector::new(journal, kafka, &replayer.copies).of_all_types();
            absence.partitions = absence.noting("Kafka", partitions(name, kafka, &wanted, &replayer).await);
            if searches && !absence.partitions.is_empty() {
                let runner = Runner::start(WORDS, journal, &replayer, 2).await?;
                let scan = runner.scan(kafka, wanted, None, WhenOffline::LeaveOut).await?;
                absence.messages = Some(search(name, &runner, scan, &absence.partitions).await?);
            }
        }
        Ok(absence)
    }

    fn noting<T: Default>(&mut self, asked: &str, answer: anyhow::Result<T>) -> T {
        answer.map_err(|error| self.unknown.push(format!("{asked}: {error:#}"))).unwrap_or_default()
    }
}

async fn records(name: &Name, replayer: &ReplayerConfig) -> anyhow::Result<Vec<Stored>> {
    let Some(config) = &replayer.error_reporter else { anyhow::bail!("there is no `replayer.error_reporter`") };
    let (redis, names) = (Redis::new(config.clone()), vec![RecordName::Swhid(name.swhid)]);
    let filter = Filter { names, only_types: name.types(), ..Filter::default() };
    let (mut selection, mut records) = (filter.select(&redis), BTreeMap::new());
    while let Some(more) = selection.next().await? {
        records.extend(more.into_iter().map(|record| (record.key.text.clone(), record)));
    }
    Ok(records.into_values().collect())
}

async fn refusal(name: &Name, pipeline: &Pipeline) -> anyhow::Result<Option<String>> {
    let Some(origin) = name.origin.clone() else { return Ok(None) };
    let refusals = pipeline.wrap(pipeline.open_for_lookups()?)?.screen(&[Entry::new(origin.into())]).await?;
    Ok(refusals.first().map(|refusal| refusal.causes.join(": ")))
}

async fn partitions(
    name: &Name,
    kafka: &KafkaConfig,
    wanted: &TopicSelector,
    replayer: &ReplayerConfig,
) -> anyhow::Result<Vec<Progress>> {
    let (name, wanted, start_at, group) = (name.clone(), wanted.clone(), kafka.start_at, group_of(kafka, replayer)?);
    blocking(move || {
        let mut partitions = wanted.select(&group.ask(Cluster::topics)?)?.partitions;
        partitions.retain(|partition| wanted.type_of(&partition.topic).is_some_and(|it| name.types().contains(&it)));
        let ours =
            |all: &[Partition]| name.partition(all.len()).map_or_else(|| all.to_vec(), |at| vec![all[at].clone()]);
        let ours = Vec::from_iter(partitions.chunk_by(|one, next| one.topic == next.topic).flat_map(ours));
        anyhow::ensure!(!ours.is_empty(), "there is no topic of its type");
        let state = group.group_state(&ours)?;
        state.unavailable.check()?;
        let progress = state.positions.iter().map(|(at, position)| Progress {
            topic: at.topic.clone(),
            partition: at.index,
            committed: position.committed,
            lag: position.lag(start_at),
            missed: state.missed(at),
        });
        Ok(progress.collect())
    })
    .await
}

async fn search(
    name: &Name,
    runner: &Runner,
    scan: Arc<JournalScan>,
    within: &[Progress],
) -> anyhow::Result<Vec<FoundMessage>> {
    let progress_in = |at: &Partition| within.iter().find(|it| it.topic == at.topic && it.partition == at.index);
    let mut spans = scan.spans.clone();
    spans.retain(|partition, _| progress_in(partition).is_some());
    anyhow::ensure!(spans.len() == within.len(), "cannot search {}", scan.offline);
    let searcher = Arc::new(Searcher { name: name.clone(), found: Mutex::default(), tally: runner.tally.clone() });
    runner.run(scan.read(spans, Reading::Whole), searcher.clone()).await?;

    let found = std::mem::take(&mut *searcher.found.lock());
    // Until mid-2025 a content's key was its sha1.
    let old_keys = Vec::from_iter(found.iter().filter_map(|(.., it)| Some(Value::Bin(it.as_content()?.sha1.clone()))));
    let tombstones = scan.tombstones(|key| name.has_key(key) || old_keys.contains(key));
    let found_at = |at: Partition, offset, is_tombstone| {
        let is_committed = progress_in(&at).and_then(|it| it.committed).is_some_and(|committed| committed > offset);
        FoundMessage { topic: at.topic, partition: at.index, offset, is_tombstone, is_committed }
    };
    let messages = found.into_iter().map(|(at, offset, _)| found_at(at, offset, false));
    let mut all = Vec::from_iter(messages.chain(tombstones.into_iter().map(|(at, offset)| found_at(at, offset, true))));
    all.sort();
    Ok(all)
}

struct Searcher {
    name: Name,
    found: Mutex<Vec<(Partition, i64, Object)>>,
    tally: Arc<replay_common::Tally>,
}

#[async_trait]
impl Handler for Searcher {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        for message in &batch.messages {
            if let (Some(value), Log::Topic { partition, .. }) = (&message.value, &message.lease.log)
                && let Ok(object) = Object::decode(batch.object_type, value)
                && object.swhid() == Some(self.name.swhid)
            {
                self.found.lock().push((partition.clone(), message.offset, object));
            }
        }
        self.tally.row(batch.object_type.name()).wrote(batch.messages.len(), 0, std::time::Duration::ZERO);
        Ok(())
    }
}
