//! Runs the engine to the end of a journal, for the jobs that commit nothing.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use replay_common::{Error, Tally, Usage, Vocabulary};
use replay_engine::batches::{Engine, Handler, RateLimit};
use replay_engine::journal::kafka::{JournalScan, TopicSelector, WhenOffline};
use replay_engine::journal::storage::StorageScan;
use replay_engine::journal::{Feed, JournalConfig, JournalSource, KafkaConfig, StorageConfig};
use replay_kafka::Partition;
use replay_model::ObjectType;
use replay_storage::{Ability, Access, Deadlines, Pipeline, Reader, Retrying, RetryingReader, Storage};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::blocking;
use crate::config::ReplayerConfig;
use crate::signals;
use crate::takedowns::{Gate, Guard};
use crate::telemetry::Reporting;

/// Shows its progress for as long as it is kept.
pub(super) struct Runner {
    pub tally: Arc<Tally>,
    concurrency: usize,
    pub rate_limit: RateLimit,
    /// Reading a storage is a load on it, and so is limited too.
    limits_reading: bool,
    batch_size: Option<NonZeroUsize>,
    memory_limit: usize,
    deadlines: Deadlines,
    _reporting: Reporting,
}

impl Runner {
    pub(super) async fn start(
        words: Vocabulary,
        journal: &JournalConfig,
        replayer: &ReplayerConfig,
        concurrency: usize,
    ) -> Result<Self, Error> {
        let tally = Tally::new(words);
        Ok(Self {
            // The config's HTTP address belongs to the worker that may be running beside us.
            _reporting: Reporting::start(&tally, None).await?,
            tally,
            concurrency,
            batch_size: journal.batch_size,
            memory_limit: replayer.memory_limit,
            rate_limit: replayer.rate_limit.clone(),
            limits_reading: matches!(journal.source, JournalSource::Storage(_)),
            deadlines: replayer.deadlines,
        })
    }

    /// Opens and checks it. It may refuse an object even while no other succeeds, as that stays recorded or missing.
    pub(super) async fn storage(
        &self,
        config: &Pipeline,
        access: Access,
        gate: Option<&Arc<Gate>>,
    ) -> anyhow::Result<Arc<dyn Storage>> {
        let taken = "this command prints to standard output: give the `journal_writer` a file as its `output_stream`";
        anyhow::ensure!(access == Access::Read || !config.takes_standard_output(), Usage(taken.into()));
        let layers = Guard::around(config.open()?, gate, if gate.is_some() { config.open_reader()? } else { None });
        let storage = Retrying::new(layers, self.deadlines, self.tally.outages.clone()).without_evidence();
        storage.check(access).await?;
        Ok(Arc::new(storage))
    }

    /// Opens and checks the backend's reader. `purpose` names what needs it.
    pub(super) async fn reader(
        &self,
        config: &Pipeline,
        access: Access,
        purpose: &str,
    ) -> anyhow::Result<Arc<dyn Reader>> {
        let (inner, outages) = (reader_of(config, purpose)?, self.tally.outages.clone());
        let reader = RetryingReader { inner, server: "the storage", deadline: self.deadlines.call, outages };
        let can_replace = ObjectType::ALL.into_iter().any(|it| reader.lacks(Ability::Replace, it).is_none());
        reader.check(if can_replace { access } else { Access::Read }).await?;
        Ok(Arc::new(reader))
    }

    /// Opens and checks a storage that is read as the journal.
    pub(super) async fn source(
        &self,
        journal: &JournalConfig,
        config: &StorageConfig,
    ) -> anyhow::Result<Arc<StorageScan>> {
        let scan = StorageScan::new(journal, config, self.deadlines.call, self.tally.outages.clone())?;
        Ok(scan.check().await.and(Ok(scan))?)
    }

    /// Opens the topics, to read them from outside the group.
    pub(super) async fn scan(
        &self,
        kafka: &KafkaConfig,
        wanted: TopicSelector,
        since: Option<DateTime<Utc>>,
        when_offline: WhenOffline,
    ) -> anyhow::Result<Arc<JournalScan>> {
        let (kafka, memory_limit, outages) = (kafka.clone(), self.memory_limit, self.tally.outages.clone());
        blocking(move || JournalScan::open(&kafka, &wanted, since, when_offline, memory_limit, outages)).await
    }

    pub(super) async fn run(&self, journal: Feed, handler: Arc<dyn Handler>) -> anyhow::Result<()> {
        let limit = if self.limits_reading { self.rate_limit.clone() } else { RateLimit::default() };
        self.run_at(limit, journal, handler).await
    }

    /// The same within `replayer.rate_limit`, for a handler that writes to the storage.
    pub(super) async fn write(&self, journal: Feed, handler: Arc<dyn Handler>) -> anyhow::Result<()> {
        self.run_at(self.rate_limit.clone(), journal, handler).await
    }

    async fn run_at(&self, limit: RateLimit, mut journal: Feed, handler: Arc<dyn Handler>) -> anyhow::Result<()> {
        let (_unchanging, rate_limit) = watch::channel(limit);
        let engine = Engine {
            batch_size: self.batch_size,
            concurrency: self.concurrency,
            memory_limit: self.memory_limit,
            stop_after: None,
            rate_limit,
            staged_types: &[],
            stop: CancellationToken::new(),
            tally: self.tally.clone(),
        };
        engine.run(&mut journal, handler).await.map(drop)
    }
}

/// Whether `--partitions` names it. With none given, all are chosen.
pub(super) fn is_chosen(partition: &Partition, chosen: &[RangeInclusive<i32>]) -> bool {
    chosen.is_empty() || chosen.iter().any(|range| range.contains(&partition.index))
}

/// It does not wait out outages.
pub(super) fn reader_of(config: &Pipeline, purpose: &str) -> anyhow::Result<Arc<dyn Reader>> {
    let backend = config.describe().pop().unwrap_or_default();
    Ok(config
        .open_reader()?
        .ok_or_else(|| Usage(format!("{purpose} needs a storage that gives its objects back, unlike {backend}")))?)
}

/// A signal drops the work at once, as there is nothing to commit. That is an error: the work is not done.
pub(super) async fn until_stopped<T>(
    consequence: &str,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        stopped = signals::stopped() => {
            stopped?;
            anyhow::bail!("stopped before the end: {consequence}")
        }
        outcome = work => outcome,
    }
}
