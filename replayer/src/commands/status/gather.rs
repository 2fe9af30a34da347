//! Asks Kafka and Redis for a [`Report`].

use std::sync::Arc;

use futures::future::OptionFuture;

use super::failures::FailureCounter;
use super::report::Report;
use crate::commands::blocking;
use crate::commands::journal_group::JournalGroup;
use crate::config::{JournalConfig, ReplayerConfig};
use crate::failures::Redis;
use crate::journal::kafka::Subscription;

pub(super) struct Gatherer {
    kafka: Arc<(JournalGroup, Subscription)>,
    failures: Option<FailureCounter>,
}

impl Gatherer {
    pub(super) async fn open(journal: &JournalConfig, replayer: &ReplayerConfig) -> anyhow::Result<Self> {
        let group = JournalGroup::open(journal, replayer)?;
        let kafka = blocking(move || group.subscription().map(|subscription| (group, subscription))).await?;
        let counter = |config| FailureCounter::new(Redis::new(config), journal.object_types.clone());
        Ok(Self { kafka: Arc::new(kafka), failures: replayer.error_reporter.clone().map(counter) })
    }

    pub(super) async fn gather(&mut self) -> anyhow::Result<Report> {
        let kafka = self.kafka.clone();
        let failures = OptionFuture::from(self.failures.as_mut().map(FailureCounter::count));
        let (report, failures) = tokio::join!(blocking(move || ask_kafka(&kafka.0, &kafka.1)), failures);
        Ok(Report { failures, ..report? })
    }
}

fn ask_kafka(journal: &JournalGroup, subscription: &Subscription) -> anyhow::Result<Report> {
    let JournalGroup { group, start_at, .. } = journal;
    let positions = group.positions(&subscription.partitions)?.into_iter().filter_map(|(partition, position)| {
        Some((subscription.topics.get(&partition.topic)?.object_type.name(), position))
    });
    Ok(Report::new(&group.name, positions, *start_at, group.members()))
}
