//! Asks Kafka, Redis and the storage for a [`Report`].

use std::sync::Arc;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use replay_engine::journal::kafka::{GrowingSubscription, Subscription};
use replay_kafka::Cluster;
use replay_storage::fill::FillTarget;

use super::failures::FailureCounter;
use super::fill::FillReport;
use super::report::Report;
use super::storage::StorageChecker;
use super::takedowns::TakedownCounter;
use crate::config::Config;
use crate::jobs::{JobContext, JournalGroup, blocking, errors, loss_check};
use crate::redis_client::Redis;

pub(crate) struct Gatherer {
    kafka: Arc<(JournalGroup, Mutex<GrowingSubscription>)>,
    failures: Option<FailureCounter>,
    storage: Arc<Mutex<Option<StorageChecker>>>,
    fill: Option<Arc<dyn FillTarget>>,
    takedowns: Option<TakedownCounter>,
}

impl Gatherer {
    pub(crate) async fn open(context: &JobContext, config: &Config) -> anyhow::Result<Self> {
        let storage = loss_check::of_config(context, config).transpose().map(StorageChecker::new);
        let (journal, replayer) = (&config.journal(&context.types)?, &config.replayer()?);
        let group = JournalGroup::open(journal, replayer)?;
        let kafka = blocking(move || group.following().map(|topics| (group, Mutex::new(topics)))).await?;
        let counter =
            |redis| FailureCounter::new(Redis::new(redis), journal.object_types.clone(), errors::subjects_of(config));
        Ok(Self {
            kafka: Arc::new(kafka),
            failures: replayer.error_reporter.clone().map(counter),
            storage: Arc::new(Mutex::new(storage)),
            fill: config.fill_target(),
            takedowns: TakedownCounter::new(config, journal, replayer),
        })
    }

    pub(crate) async fn gather(&mut self) -> anyhow::Result<Report> {
        let (kafka, storage) = (self.kafka.clone(), self.storage.clone());
        let report = blocking(move || {
            let subscription = subscription(&kafka.0, &kafka.1)?;
            let storage = storage.lock().as_mut().map(|it| it.report(&kafka.0.group, &subscription));
            Ok(Report { storage, ..ask_kafka(&kafka.0, &subscription)? })
        });
        let failures = OptionFuture::from(self.failures.as_mut().map(FailureCounter::count));
        let fill = OptionFuture::from(self.fill.as_deref().map(FillReport::of));
        let takedowns = OptionFuture::from(self.takedowns.as_mut().map(TakedownCounter::count));
        let (report, failures, fill, takedowns) = tokio::join!(report, failures, fill, takedowns);
        let report = report?;
        let fill = fill.transpose().unwrap_or_else(|error| {
            if report.storage.as_ref().is_none_or(|storage| storage.error.is_none()) {
                tracing::warn!("cannot tell whether a fill is under way: {error}");
            }
            None
        });
        Ok(Report { failures, fill: fill.flatten(), takedowns, ..report })
    }
}

/// `--watch` picks up the topics and partitions that are made while it runs.
fn subscription(journal: &JournalGroup, topics: &Mutex<GrowingSubscription>) -> anyhow::Result<Arc<Subscription>> {
    let mut topics = topics.lock();
    topics.update(journal.group.ask(Cluster::topics)?);
    Ok(topics.subscription.clone())
}

fn ask_kafka(journal: &JournalGroup, subscription: &Subscription) -> anyhow::Result<Report> {
    let JournalGroup { group, start_at, .. } = journal;
    let group_state = group.group_state(&subscription.partitions)?;
    let row_of = |topic: &str| subscription.topics.get(topic).map(|it| it.object_type.name());
    let positions = group_state.positions.iter().filter_map(|(it, position)| Some((row_of(&it.topic)?, *position)));
    Ok(Report::new(&group.name, positions, *start_at, group.members()).with_trouble(&group_state, row_of))
}
