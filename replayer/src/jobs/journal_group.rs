//! The config's consumer group and its topics, for the commands that look at them from outside.

use replay_common::{Error, Usage};
use replay_engine::journal::kafka::{GrowingSubscription, Subscription, TopicSelector, consumer_properties};
use replay_engine::journal::{JournalConfig, JournalSource, KafkaConfig};
use replay_kafka::{Cluster, Group, GroupState, StartAt};

use crate::config::ReplayerConfig;

pub(crate) struct JournalGroup {
    pub group: Group,
    pub start_at: StartAt,
    wanted: TopicSelector,
}

impl JournalGroup {
    pub(crate) fn open(journal: &JournalConfig, replayer: &ReplayerConfig) -> anyhow::Result<Self> {
        let JournalSource::Kafka(kafka) = &journal.source else {
            let why = "this command needs a `journal_client` with `cls: kafka`: a stream file or a storage has no group or offsets";
            return Err(Usage(why.into()).into());
        };
        let wanted = TopicSelector::new(journal, kafka, &replayer.copies);
        Ok(Self { group: group_of(kafka, replayer)?, start_at: kafka.start_at, wanted })
    }

    /// The topics that a worker would read. Blocks.
    pub(crate) fn subscription(&self) -> anyhow::Result<Subscription> {
        Ok(self.wanted.select(&self.group.ask(Cluster::topics)?)?)
    }

    /// Where the group stands in those topics. Blocks.
    pub(crate) fn state(&self) -> anyhow::Result<GroupState> {
        Ok(self.group.group_state(&self.subscription()?.partitions)?)
    }

    /// The same, and in every other topic that it has a commit for. The cluster need not hold a journal. Blocks.
    pub(crate) fn state_in_any_topic(&self) -> anyhow::Result<GroupState> {
        let mut listed = self.group.ask(Cluster::topics)?;
        let journal = self.wanted.select(&listed).map(|it| it.partitions);
        let commits = self.group.commits(&Vec::from_iter(listed.values().flatten().cloned()))?.found;
        listed.retain(|_, partitions| partitions.iter().any(|it| commits.contains_key(it)));
        let mut partitions = if listed.is_empty() { journal? } else { journal.unwrap_or_default() };
        partitions.extend(listed.into_values().flatten());
        partitions.sort_unstable();
        partitions.dedup();
        Ok(self.group.group_state(&partitions)?)
    }

    /// The topics, for a command that goes on. Blocks.
    pub(super) fn following(&self) -> anyhow::Result<GrowingSubscription> {
        Ok(GrowingSubscription::new(self.wanted.clone(), self.group.ask(Cluster::topics)?)?)
    }
}

/// With a worker's settings, so that what works for the one works for the other.
pub(super) fn group_of(kafka: &KafkaConfig, replayer: &ReplayerConfig) -> Result<Group, Error> {
    Group::new(&consumer_properties(kafka, replayer.memory_limit, None), &kafka.group_id)
}
