//! Asks Kafka, Redis and the storage for a [`Report`].

use std::sync::{Arc, Mutex};

use futures::future::OptionFuture;

use super::failures::FailureCounter;
use super::report::Report;
use super::storage::StorageChecker;
use crate::commands::blocking;
use crate::commands::journal_group::JournalGroup;
use crate::config::{JournalConfig, ReplayerConfig};
use crate::failures::Redis;
use crate::journal::kafka::{Following, Subscription};
use crate::kafka::Cluster;
use crate::lock;

pub(super) struct Gatherer {
    kafka: Arc<(JournalGroup, Mutex<Following>)>,
    failures: Option<FailureCounter>,
    storage: Arc<Mutex<Option<StorageChecker>>>,
}

impl Gatherer {
    pub(super) async fn open(
        journal: &JournalConfig,
        replayer: &ReplayerConfig,
        storage: Option<StorageChecker>,
    ) -> anyhow::Result<Self> {
        let group = JournalGroup::open(journal, replayer)?;
        let kafka = blocking(move || group.following().map(|topics| (group, Mutex::new(topics)))).await?;
        let counter = |config| FailureCounter::new(Redis::new(config), journal.object_types.clone());
        Ok(Self {
            kafka: Arc::new(kafka),
            failures: replayer.error_reporter.clone().map(counter),
            storage: Arc::new(Mutex::new(storage)),
        })
    }

    pub(super) async fn gather(&mut self) -> anyhow::Result<Report> {
        let (kafka, storage) = (self.kafka.clone(), self.storage.clone());
        let report = blocking(move || {
            let subscription = subscription(&kafka.0, &kafka.1)?;
            let storage = lock(&storage).as_mut().map(|it| it.report(&kafka.0.group, &subscription));
            Ok(Report { storage, ..ask_kafka(&kafka.0, &subscription)? })
        });
        let failures = OptionFuture::from(self.failures.as_mut().map(FailureCounter::count));
        let (report, failures) = tokio::join!(report, failures);
        Ok(Report { failures, ..report? })
    }
}

/// A watch takes in the topics and partitions that are made while it runs.
fn subscription(journal: &JournalGroup, topics: &Mutex<Following>) -> anyhow::Result<Arc<Subscription>> {
    let mut topics = lock(topics);
    topics.update(journal.group.ask(Cluster::topics)?);
    Ok(topics.subscription.clone())
}

fn ask_kafka(journal: &JournalGroup, subscription: &Subscription) -> anyhow::Result<Report> {
    let JournalGroup { group, start_at, .. } = journal;
    let standing = group.standing(&subscription.partitions)?;
    let row_of = |topic: &str| subscription.topics.get(topic).map(|it| it.object_type.name());
    let positions = standing.positions.iter().filter_map(|(it, position)| Some((row_of(&it.topic)?, *position)));
    Ok(Report::new(&group.name, positions, *start_at, group.members()).with_trouble(&standing, row_of))
}
