//! `replay verify`: is every object of the journal in the storage, and with [`deep`], is it right?
//!
//! The first of the [`passes`] looks up every object, and is the only one if all is well. Otherwise the spans where
//! something was wrong are read again, now that the tombstones are known, to list and repair.

mod checker;
mod deep;
mod passes;
mod report;
mod withdrawn;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use checker::{Checker, Limits, cuts_dates};
use chrono::{DateTime, Utc};
use deep::Inspector;
use passes::{Journal, Topics, is_rereadable};
use replay_common::{Usage, Vocabulary};
use replay_engine::journal::kafka::{TopicSelector, WhenOffline};
use replay_engine::journal::{JournalConfig, JournalSource, KafkaConfig};
use replay_kafka::Unavailable;
use replay_storage::Access;
use report::Report;

use super::runner::{Runner, is_chosen, until_stopped};
use crate::config::ReplayerConfig;
use crate::jobs::JobContext;

const WORDS: Vocabulary = Vocabulary { done: "checked", ..Vocabulary::REPLAY };

pub(crate) use report::{Counts, Listed, Listing, Outcome};

pub(crate) struct Options {
    pub deep: bool,
    pub repair: bool,
    pub since: Option<DateTime<Utc>>,
    /// Of each topic. Empty for all.
    pub partitions: Vec<RangeInclusive<i32>>,
}

pub(crate) async fn run(context: &JobContext, options: Options, list: Arc<dyn Listing>) -> anyhow::Result<Outcome> {
    let config = context.source.load()?;
    let (pipeline, journal, replayer) = (config.storage()?, config.journal(&context.types)?, config.replayer()?);
    let decoder = context.decoder(&journal, &replayer)?;
    options.check(&journal.source)?;
    let runner = Runner::start(WORDS, &journal, &replayer, replayer.concurrency(&pipeline)).await?;
    let report = Arc::new(Report::new(options.deep, options.repair, list));
    until_stopped("the journal is not verified", async {
        let access = if options.repair { Access::Write } else { Access::Read };
        let reader = if options.deep { Some(runner.reader(&pipeline, access, "--deep").await?) } else { None };
        let gate = replayer.gate(&runner.tally.outages).await?;
        let storage = runner.storage(&pipeline, access, gate.as_ref()).await?;
        let (source, offline) = match &journal.source {
            JournalSource::Stream(path) => {
                (Journal::Stream { path: path.clone(), types: journal.object_types.clone() }, Unavailable::default())
            }
            JournalSource::Storage(config) => {
                (Journal::Storage(runner.source(&journal, config).await?), Unavailable::default())
            }
            JournalSource::Kafka(kafka) => open_topics(&journal, kafka, &replayer, &options, &runner).await?,
        };
        let of_source = if let Journal::Storage(scan) = &source { Some(scan.reader.clone()) } else { None };
        let source_cuts_dates =
            of_source.as_deref().is_some_and(cuts_dates) && !pipeline.open_reader()?.as_deref().is_some_and(cuts_dates);
        let inspector = reader.map(|it| Arc::new(Inspector::new(it, of_source, decoder.clone())));
        let checker = Checker::new(
            decoder,
            storage,
            inspector.clone(),
            Limits { repairs: options.repair, source_cuts_dates, gate },
            &runner,
            report.clone(),
        );
        source.verify(&runner, &checker).await?;
        let still_stored = match &source {
            Journal::Topics(topics) => withdrawn::still_stored(&topics.scan, &runner, &pipeline).await?,
            _ => Some(BTreeMap::new()),
        };
        report.still_stored(still_stored);
        Ok(report.conclude(source.expired(), offline, inspector.map(|it| it.uncompared()).unwrap_or_default()))
    })
    .await
}

impl Options {
    fn check(&self, source: &JournalSource) -> Result<(), Usage> {
        let is_narrowed = self.since.is_some() || !self.partitions.is_empty();
        Err(Usage(
            match source {
                JournalSource::Stream(_) if is_narrowed => {
                    "a stream file has no times or partitions: leave out --since and --partitions"
                }
                JournalSource::Storage(_) if is_narrowed => {
                    "a storage has no times or partitions: split the work with `share`"
                }
                JournalSource::Stream(path) if self.deep && !is_rereadable(path) && (path == "-" || path.exists()) => {
                    "--deep may read its journal again, so `path` must be a file, and not a pipe"
                }
                _ => return Ok(()),
            }
            .into(),
        ))
    }
}

/// Also returns the chosen partitions that are left out, as they have no leader.
async fn open_topics(
    journal: &JournalConfig,
    kafka: &KafkaConfig,
    replayer: &ReplayerConfig,
    options: &Options,
    runner: &Runner,
) -> anyhow::Result<(Journal, Unavailable)> {
    let wanted = TopicSelector::new(journal, kafka, &replayer.copies);
    let when_offline = if options.repair { WhenOffline::Wait } else { WhenOffline::LeaveOut };
    let all_types = wanted.of_all_types();
    let scan = runner.scan(kafka, wanted, options.since, when_offline).await?;
    let (mut ours, mut offline) = (scan.spans.clone(), scan.offline.clone());
    ours.retain(|it, _| is_chosen(it, &options.partitions));
    offline.0.retain(|it, _| is_chosen(it, &options.partitions));
    if ours.is_empty() {
        offline.check()?;
        return Err(Usage("no topic has any of the --partitions".into()).into());
    }
    Ok((Journal::Topics(Topics { scan, ours, kafka: kafka.clone().into(), all_types, when_offline }), offline))
}
