//! The config's consumer group and its topics, for the commands that look at them from outside.

use replay_backends::Error;

use crate::config::{JournalConfig, JournalSource, KafkaConfig, ReplayerConfig, StartAt};
use crate::exit::Usage;
use crate::journal::kafka::{Following, Subscription, Wanted, consumer_properties};
use crate::kafka::{Cluster, Group};

pub(super) struct JournalGroup {
    pub group: Group,
    pub start_at: StartAt,
    wanted: Wanted,
}

impl JournalGroup {
    pub(super) fn open(journal: &JournalConfig, replayer: &ReplayerConfig) -> anyhow::Result<Self> {
        let JournalSource::Kafka(kafka) = &journal.source else {
            let why = "this command needs a `journal_client` with `cls: kafka`: a stream file has no group or offsets";
            return Err(Usage(why.into()).into());
        };
        let wanted = Wanted::new(journal, kafka, &replayer.copies);
        Ok(Self { group: group_of(kafka, replayer)?, start_at: kafka.start_at, wanted })
    }

    /// The topics that a worker would read. Blocks.
    pub(super) fn subscription(&self) -> anyhow::Result<Subscription> {
        Ok(self.wanted.select(&self.group.ask(Cluster::topics)?)?)
    }

    /// The same, for a command that goes on. Blocks.
    pub(super) fn following(&self) -> anyhow::Result<Following> {
        Ok(Following::new(self.wanted.clone(), self.group.ask(Cluster::topics)?)?)
    }
}

/// With a worker's settings, so that what works for the one works for the other.
pub(super) fn group_of(kafka: &KafkaConfig, replayer: &ReplayerConfig) -> Result<Group, Error> {
    Group::new(&consumer_properties(kafka, replayer.memory_limit, None), &kafka.group_id)
}
