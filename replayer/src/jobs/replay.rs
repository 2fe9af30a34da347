//! The main job: `replay -C FILE`.

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use replay_common::{Error, ErrorKind, Outages, Tally, Vocabulary};
use replay_engine::Statsd;
use replay_engine::batches::{Ending, Engine, RateLimit};
use replay_engine::failures::{Recorder, Reporter};
use replay_engine::handler::ReplayHandler;
use replay_engine::journal::kafka::{KafkaJournal, PartitionProblems, Reports, TopicSelector};
use replay_engine::journal::storage::{Checkpoint, StorageScan};
use replay_engine::journal::{Journal, JournalConfig, JournalSource, KafkaConfig, Lease, stream};
use replay_engine::loss::LossMonitor;
use replay_storage::{Access, Page, Pipeline, Retrying, Storage};
use tokio::sync::watch;

use super::takedowns::upkeep::Upkeep;
use super::{blocking, loss_check};
use crate::config::ReplayerConfig;
use crate::jobs::JobContext;
use crate::redis_client::Redis;
use crate::signals;
use crate::takedowns::{Gate, Guard, GuardedReporter};
use crate::telemetry::{self, Reporting};

/// Redis is needed only when something fails, so a slow one does not hold up the start.
const REDIS_CHECK: Duration = Duration::from_secs(2);

pub(crate) struct Options {
    /// Replaces the config's.
    pub stop_after: Option<NonZeroU64>,
    pub check: StartCheck,
    pub wait_for_topics: bool,
}

/// What is asked of the storage at start.
#[derive(Clone, Copy)]
pub(crate) enum StartCheck {
    AsConfigured,
    Nothing,
    Rights(Access),
}

pub(crate) struct Outcome {
    pub summary: String,
    pub stdout_is_taken: bool,
    pub ending: anyhow::Result<Ending>,
}

/// `None` if a signal came while it started.
pub(crate) async fn run(
    context: &JobContext,
    Options { stop_after, check, wait_for_topics }: Options,
) -> anyhow::Result<Option<Outcome>> {
    let config = context.source.load()?;
    let (storage_config, journal_config) = (config.storage()?, config.journal(&context.types)?);
    let replayer = config.replayer()?;
    let decoder = context.decoder(&journal_config, &replayer)?;

    let stop = signals::stop_token()?;
    let tally = Tally::new(Vocabulary::REPLAY);
    let reporting = Reporting::start(&tally, replayer.http).await?;
    let statsd = Arc::new(Statsd::from_environment(match &journal_config.source {
        JournalSource::Kafka(kafka) => &kafka.group_id,
        JournalSource::Stream(_) => "stream",
        JournalSource::Storage(_) => "storage",
    }));
    let problems = PartitionProblems::new();
    let engine = Engine {
        batch_size: journal_config.batch_size,
        concurrency: replayer.concurrency(&storage_config),
        memory_limit: replayer.memory_limit,
        stop_after: stop_after.or(journal_config.stop_after_objects),
        rate_limit: reloaded_rate_limit(context, replayer.rate_limit.clone())?,
        staged_types: &[],
        stop: stop.clone(),
        tally: tally.clone(),
    };
    tracing::info!("writing to {}", storage_config.describe().join(" > "));
    let layers = storage_config.open()?;
    let losses = match &journal_config.source {
        JournalSource::Kafka(kafka) if storage_config.is_durable() && !replayer.loss_check_interval.is_zero() => {
            let check = loss_check::on(layers.clone(), decoder.clone(), kafka, &replayer);
            let wanted = TopicSelector::new(&journal_config, kafka, &replayer.copies);
            Some(LossMonitor::new(check, kafka.group_id.clone(), wanted, tally.outages.clone()))
        }
        _ => None,
    };
    let retrying = |storage| Arc::new(Retrying::new(storage, replayer.deadlines, tally.outages.clone()));
    let opening = async {
        let storage = retrying(layers.clone());
        let checked = check_storage(&*storage, &storage_config, check);
        let ((), (reporter, gate)) = tokio::try_join!(checked, reporter_and_gate(&replayer, &tally.outages))?;
        let counted = gate.as_ref().filter(|_| storage_config.is_durable());
        let upkeep =
            counted.map(|it| Upkeep::new(&it.register, &storage_config, &journal_config, &replayer)).transpose()?;
        OptionFuture::from(upkeep.as_ref().map(Upkeep::read_notifications)).await;
        // Only now: a worker that cannot write must not take partitions from those that can.
        let reports = Reports { tally: tally.clone(), statsd: statsd.clone(), problems: problems.clone() };
        let journal =
            open_journal(journal_config, &storage_config, &replayer, wait_for_topics, reports, losses.as_deref());
        let first_check = async { Ok(OptionFuture::from(losses.as_ref().map(LossMonitor::at_start)).await) };
        anyhow::Ok((reporter, gate, upkeep, tokio::try_join!(journal, first_check)?.0))
    };
    let Some((reporter, gate, upkeep, (mut journal, checkpoint))) =
        stop.run_until_cancelled(opening).await.transpose()?
    else {
        return Ok(None);
    };

    if checkpoint.is_some() && engine.stop_after.is_some_and(|count| count.get() < Page::OBJECTS as u64) {
        tracing::warn!("the checkpoint moves by pages of up to {} objects, so this run may not move it", Page::OBJECTS);
    }
    let recorder = Recorder { reporter, outages: tally.outages.clone() };
    let reader = if gate.is_some() { storage_config.open_reader()? } else { None };
    let storage = retrying(Guard::around(layers, gate.as_ref(), reader));
    let writer = ReplayHandler::new(decoder, storage, recorder, storage_config.tenacity, tally.clone(), statsd.clone())
        .noting(gate.map(|gate| gate as _));
    telemetry::ready();
    statsd.started();
    let work = async {
        match (losses, checkpoint) {
            (Some(losses), _) => {
                let writer = Arc::new(writer.sampling(losses.samples.clone()));
                let run = async |journal: &mut dyn Journal| engine.run(journal, writer).await;
                losses.during(&mut *journal, run, replayer.loss_check_interval).await
            }
            (_, Some((checkpoint, leases))) => {
                checkpoint.during(&leases, engine.run(&mut *journal, Arc::new(writer))).await
            }
            (None, None) => engine.run(&mut *journal, Arc::new(writer)).await,
        }
    };
    let ending = tokio::select! {
        ending = work => ending,
        Some(never) = OptionFuture::from(upkeep.as_ref().map(Upkeep::run)) => match never {},
    };
    statsd.stopped();
    drop(reporting);

    let summary = tally.summary() + &problems.summary();
    Ok(Some(Outcome { summary, stdout_is_taken: storage_config.takes_standard_output(), ending }))
}

pub(super) fn reloaded_rate_limit(
    context: &JobContext,
    first: RateLimit,
) -> std::io::Result<watch::Receiver<RateLimit>> {
    let (sender, receiver) = watch::channel(first);
    let source = context.source.clone();
    signals::on_hangup(move || {
        sender.send_replace(source.load()?.replayer()?.rate_limit);
        tracing::info!("read `replayer.rate_limit` again");
        Ok(())
    })?;
    Ok(receiver)
}

async fn check_storage(storage: &dyn Storage, config: &Pipeline, check: StartCheck) -> Result<(), Error> {
    let access = match check {
        StartCheck::Nothing => return Ok(()),
        StartCheck::Rights(access) => access,
        StartCheck::AsConfigured => config.check.unwrap_or(Access::Write),
    };
    storage.check(access).await
}

/// With a takedown register, the reporter keeps no record of a removed object.
pub(super) async fn reporter_and_gate(
    replayer: &ReplayerConfig,
    outages: &Outages,
) -> Result<(Option<Arc<dyn Reporter>>, Option<Arc<Gate>>), Error> {
    Ok(match tokio::try_join!(reporter(replayer), replayer.gate(outages))? {
        (Some(inner), Some(gate)) => (Some(Arc::new(GuardedReporter { gate: gate.clone(), inner })), Some(gate)),
        either => either,
    })
}

async fn reporter(replayer: &ReplayerConfig) -> Result<Option<Arc<dyn Reporter>>, Error> {
    let Some(config) = &replayer.error_reporter else {
        tracing::warn!("there is no `replayer.error_reporter`, so this log is the only record of failures");
        return Ok(None);
    };
    let redis = Redis::new(config.clone());
    match tokio::time::timeout(REDIS_CHECK, redis.check()).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) if error.kind() == ErrorKind::Setup => return Err(error),
        Ok(Err(error)) => tracing::warn!("{error}; a failure will wait for it"),
        Err(_) => tracing::warn!("Redis at {config} does not answer; a failure will wait for it"),
    }
    Ok(Some(Arc::new(redis)))
}

/// A checkpoint, and the leases whose commits it keeps.
type Checkpointed = Option<(Checkpoint, Vec<Arc<Lease>>)>;

async fn open_journal(
    config: JournalConfig,
    target: &Pipeline,
    replayer: &ReplayerConfig,
    wait_for_topics: bool,
    reports: Reports,
    losses: Option<&LossMonitor>,
) -> anyhow::Result<(Box<dyn Journal>, Checkpointed)> {
    match &config.source {
        JournalSource::Stream(path) => Ok((Box::new(stream::open(path, &config.object_types)?), None)),
        JournalSource::Storage(source) => {
            let scan = StorageScan::new(&config, source, replayer.deadlines.call, reports.tally.outages.clone())?;
            tracing::info!("reading {}", scan.identity);
            let open = |path: &Path| Checkpoint::open(path, &scan.identity, &target.address());
            let checkpoint = source.checkpoint.as_deref().map(open).transpose()?;
            scan.check().await?;
            let (feed, leases) = scan.read(match checkpoint.as_ref().and_then(Checkpoint::parts) {
                Some(parts) => parts,
                None => scan.estimated_parts().await?,
            });
            Ok((Box::new(feed), checkpoint.map(|checkpoint| (checkpoint, leases))))
        }
        JournalSource::Kafka(kafka) => {
            let wanted = TopicSelector::new(&config, kafka, &replayer.copies);
            let kafka = KafkaConfig { storm: replayer.storm.clone(), ..kafka.clone() };
            let memory_limit = replayer.memory_limit;
            let open = move || KafkaJournal::open(kafka, &wanted, wait_for_topics, memory_limit, reports);
            let journal = blocking(open).await?;
            losses.inspect(|losses| journal.note(losses.last_check.subscribe()));
            Ok((Box::new(journal), None))
        }
    }
}
