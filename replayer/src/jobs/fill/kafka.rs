//! Kafka as the journal of a fill. It is read from outside the group, which gets its offsets at the very end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use replay_common::text::plural;
use replay_common::{Error, Outages};
use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline, consumer_properties};
use replay_engine::journal::{Feed, JournalConfig, KafkaConfig};
use replay_kafka::{Cluster, Fingerprint, Group, Note, Partition, Spans, read_fingerprints};

use super::bookmark::{Bookmark, LogMark};
use super::source::{Expired, Plan, Source, type_names};
use crate::config::ReplayerConfig;
use crate::jobs::journal_group::group_of;
use crate::jobs::{blocking, offsets};

#[derive(Clone)]
pub(super) struct KafkaSource {
    config: KafkaConfig,
    replayer: ReplayerConfig,
    wanted: TopicSelector,
    outages: Outages,
    identity: String,
}

impl KafkaSource {
    pub(super) fn new(
        journal: &JournalConfig,
        config: &KafkaConfig,
        replayer: &ReplayerConfig,
        outages: Outages,
    ) -> Self {
        let (types, privileged) = (type_names(&journal.object_types), if journal.privileged { "" } else { "not " });
        let identity =
            format!("{types} of {}, {privileged}privileged, for the group {}", config.prefix, config.group_id);
        let wanted = TopicSelector::new(journal, config, &replayer.copies);
        Self { config: config.clone(), replayer: replayer.clone(), wanted, outages, identity }
    }

    /// Blocks, as do the others here.
    fn scan(&self) -> anyhow::Result<Arc<JournalScan>> {
        let Self { config, wanted, replayer, outages, .. } = self;
        JournalScan::open(config, wanted, None, WhenOffline::Wait, replayer.memory_limit, outages.clone())
    }

    /// The last message of each span. It goes into the commit, so a worker notices a log that was recreated meanwhile.
    fn last_messages(
        &self,
        spans: impl Iterator<Item = (Partition, Range<i64>)>,
    ) -> Result<BTreeMap<Partition, Fingerprint>, Error> {
        // The very last offset may be a transaction's marker.
        let ends: Spans = spans.map(|(partition, span)| (partition, span.start.max(span.end - 2)..span.end)).collect();
        let properties = consumer_properties(&self.config, self.replayer.memory_limit, None);
        read_fingerprints(&properties, &self.config.group_id, ends)
    }

    fn plan_now(&self, is_new: bool) -> anyhow::Result<Plan> {
        // Unlike the scan, this gives up on brokers that do not answer.
        let group = group_of(&self.config, &self.replayer)?;
        let partitions = self.wanted.select(&group.ask(Cluster::topics)?)?.partitions;
        if is_new {
            check_is_unused(&group, &partitions)?;
        }
        let scan = self.scan()?;
        let last = self.last_messages(scan.spans.clone().into_iter())?;
        let note = |partition| Note { last: last.get(partition).copied(), ..Note::default() };
        Ok(Plan {
            logs: scan.spans.iter().map(|(it, span)| LogMark::new(it.clone(), span.clone(), note(it))).collect(),
            messages: scan
                .spans
                .iter()
                .filter_map(|(it, span)| Some((scan.type_of(it)?, span.end.abs_diff(span.start))))
                .collect(),
        })
    }

    /// Starts over with each log that is no longer the one that the fill began on.
    fn read_now(&self, mut bookmark: Bookmark) -> anyhow::Result<(Bookmark, Feed, Arc<JournalScan>)> {
        let scan = self.scan()?;
        let mut now = Spans::new();
        for partition in bookmark.logs.iter().map(LogMark::partition) {
            let Some(span) = scan.spans.get(&partition) else {
                let remedy = "Bring it back, or the right to read it, and run the command again. Else `replay fill --abort` starts over.";
                return Err(Error::setup(format!("{partition} is no longer in the journal"), remedy).into());
            };
            now.insert(partition, span.clone());
        }
        let still_there = bookmark.logs.iter().filter_map(|log| {
            let (partition, last) = (log.partition(), log.commit().note.last?);
            now[&partition].contains(&last.offset).then_some((partition, last.offset..last.offset + 1))
        });
        let found = self.last_messages(still_there)?;
        for log in &mut bookmark.logs {
            let (partition, note) = (log.partition(), log.commit().note);
            let span = now[&partition].clone();
            if span.end < log.end || found.get(&partition).is_some_and(|found| note.last != Some(*found)) {
                tracing::error!("{partition} was truncated or recreated during the fill: reading it from its start");
                let last = self.last_messages([(partition.clone(), span.clone())].into_iter())?.remove(&partition);
                *log = LogMark::new(partition, span, Note { truncations: note.truncations + 1, last, ..note });
            }
        }
        let feed = scan.read(
            bookmark.logs.iter().map(|log| (log.partition(), log.position..log.end)).collect(),
            Reading::Everything,
        );
        Ok((bookmark, feed, scan))
    }
}

fn check_is_unused(group: &Group, partitions: &[Partition]) -> Result<(), Error> {
    let name = &group.name;
    if let Some(members) = group.members().filter(|members| !members.is_empty()) {
        let problem = format!("the group {name} has {}", plural(members.len() as u64, "member"));
        return Err(Error::setup(problem, "Stop its workers until the fill has ended, or give it a new `group_id`."));
    }
    let Some((partition, commit)) = group.commits(partitions)?.whole()?.pop_first() else { return Ok(()) };
    Err(Error::setup(
        format!("the group {name} has commits, such as offset {} of {partition}", commit.offset),
        "They belong to another storage, and a fill would replace them. Give this archive a new `group_id`.",
    ))
}

#[async_trait]
impl Source for KafkaSource {
    fn identity(&self) -> &str {
        &self.identity
    }

    async fn plan(&self, is_new: bool) -> anyhow::Result<Plan> {
        let source = self.clone();
        blocking(move || source.plan_now(is_new)).await
    }

    async fn read(&self, bookmark: &mut Bookmark) -> anyhow::Result<(Feed, Expired)> {
        let (source, before) = (self.clone(), bookmark.clone());
        let (checked, feed, scan) = blocking(move || source.read_now(before)).await?;
        *bookmark = checked;
        Ok((feed, Box::new(move || scan.expired_spans())))
    }

    async fn commit(&self, bookmark: &Bookmark) -> anyhow::Result<()> {
        let group = group_of(&self.config, &self.replayer)?;
        let commits = bookmark.logs.iter().map(|log| (log.partition(), log.commit())).collect();
        blocking(move || Ok(offsets::commit(group, commits)?)).await
    }
}
