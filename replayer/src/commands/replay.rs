//! The main job: `replay -C FILE`.

use std::io::Write;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use replay_backends::{Access, Error, ErrorKind, Persistent, Storage, StorageConfig};
use tokio::sync::watch;

use super::{blocking, loss_check};
use crate::cli::{CheckConfig, Common};
use crate::config::{JournalConfig, JournalSource, KafkaConfig, ReplayerConfig};
use crate::engine::{Ending, Engine, RateLimit};
use crate::failures::{Recorder, Redis, Reporter};
use crate::journal::kafka::{KafkaJournal, Wanted};
use crate::journal::{Journal, stream};
use crate::loss::Watch;
use crate::pipeline::{Judge, KnownMismatches, Writer};
use crate::signals;
use crate::telemetry::{self, Reporting, Statsd, Tally, Vocabulary};

/// Redis is needed only when something fails, so a slow one does not hold up the start.
const REDIS_CHECK: Duration = Duration::from_secs(2);

pub(super) async fn run(
    common: &Common,
    stop_after: Option<u64>,
    check: Option<CheckConfig>,
    wait_for_topics: bool,
) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let (storage_config, journal_config) = (config.storage()?, config.journal(&common.types)?);
    let replayer = config.replayer()?;
    let judge = judge(common, &journal_config, &replayer)?;

    let stop = signals::stop_token()?;
    let tally = Tally::new(Vocabulary::REPLAY);
    let reporting = Reporting::start(&tally, replayer.http).await?;
    let statsd = Arc::new(Statsd::from_environment(match &journal_config.source {
        JournalSource::Kafka(kafka) => &kafka.group_id,
        JournalSource::Stream(_) => "stream",
    }));
    let engine = Engine {
        batch_size: journal_config.batch_size,
        concurrency: replayer.concurrency(&storage_config),
        memory_limit: replayer.memory_limit,
        stop_after: stop_after.and_then(NonZeroU64::new).or(journal_config.stop_after_objects),
        rate_limit: reloaded_rate_limit(common, replayer.rate_limit.clone())?,
        stop: stop.clone(),
        tally: tally.clone(),
    };
    tracing::info!("writing to {}", storage_config.describe().join(" > "));
    let layers = storage_config.open()?;
    let losses = match &journal_config.source {
        JournalSource::Kafka(kafka) if storage_config.is_durable() && !replayer.loss_check_interval.is_zero() => {
            let check = loss_check::on(layers.clone(), judge.clone(), kafka, &replayer);
            let wanted = Wanted::new(&journal_config, kafka, &replayer.copies);
            Some(Watch::new(check, kafka.group_id.clone(), wanted, tally.outages.clone()))
        }
        _ => None,
    };
    let storage = Arc::new(Persistent::new(layers, replayer.deadlines, tally.outages.clone()));
    let opening = async {
        let checked = check_storage(&*storage, &storage_config, check);
        let ((), reporter) = tokio::try_join!(checked, reporter(&replayer))?;
        // Only now: a worker that cannot write must not take partitions from those that can.
        let journal = open_journal(journal_config, &replayer, wait_for_topics, &tally, &statsd, losses.as_deref());
        let first_check = async { Ok(OptionFuture::from(losses.as_ref().map(Watch::at_start)).await) };
        anyhow::Ok((reporter, tokio::try_join!(journal, first_check)?.0))
    };
    let Some((reporter, mut journal)) = stop.run_until_cancelled(opening).await.transpose()? else { return Ok(()) };

    let recorder = Recorder { reporter, outages: tally.outages.clone() };
    let writer = Writer::new(judge, storage, recorder, storage_config.tenacity, tally.clone(), statsd.clone());
    telemetry::ready();
    statsd.started();
    let ending = match losses {
        Some(losses) => {
            let writer = Arc::new(writer.sampling(losses.samples.clone()));
            let run = async |journal: &mut dyn Journal| engine.run(journal, writer).await;
            losses.during(&mut *journal, run, replayer.loss_check_interval).await
        }
        None => engine.run(&mut *journal, Arc::new(writer)).await,
    };
    statsd.stopped();
    drop(reporting);

    let mut out: Box<dyn Write> =
        if storage_config.takes_standard_output() { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) };
    let printed = writeln!(out, "{}", tally.summary());
    if ending? == Ending::Finished {
        printed.and(writeln!(out, "Done."))?;
    }
    Ok(())
}

pub(super) fn judge(common: &Common, journal: &JournalConfig, replayer: &ReplayerConfig) -> anyhow::Result<Judge> {
    let check_ids = replayer.validate.unwrap_or(journal.privileged);
    let list = common.known_mismatched_hashes.as_deref().filter(|_| check_ids);
    let known_mismatches = list.map(KnownMismatches::load).transpose()?.unwrap_or_default();
    Ok(Judge { check_ids, privileged: journal.privileged, known_mismatches })
}

fn reloaded_rate_limit(common: &Common, first: RateLimit) -> std::io::Result<watch::Receiver<RateLimit>> {
    let (sender, receiver) = watch::channel(first);
    let source = common.source.clone();
    signals::on_hangup(move || {
        sender.send_replace(source.load()?.replayer()?.rate_limit);
        tracing::info!("read `replayer.rate_limit` again");
        Ok(())
    })?;
    Ok(receiver)
}

async fn check_storage(storage: &dyn Storage, config: &StorageConfig, flag: Option<CheckConfig>) -> Result<(), Error> {
    let access = match flag {
        Some(CheckConfig::No) => return Ok(()),
        Some(CheckConfig::Read) => Access::Read,
        Some(CheckConfig::Write) => Access::Write,
        None => config.check.unwrap_or(Access::Write),
    };
    storage.check(access).await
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

async fn open_journal(
    config: JournalConfig,
    replayer: &ReplayerConfig,
    wait_for_topics: bool,
    tally: &Arc<Tally>,
    statsd: &Arc<Statsd>,
    losses: Option<&Watch>,
) -> anyhow::Result<Box<dyn Journal>> {
    match &config.source {
        JournalSource::Stream(path) => Ok(Box::new(stream::open(path, &config.object_types)?)),
        JournalSource::Kafka(kafka) => {
            let wanted = Wanted::new(&config, kafka, &replayer.copies);
            let kafka = KafkaConfig { storm: replayer.storm.clone(), ..kafka.clone() };
            let (memory_limit, tally, statsd) = (replayer.memory_limit, tally.clone(), statsd.clone());
            let open = move || KafkaJournal::open(kafka, &wanted, wait_for_topics, memory_limit, tally, statsd);
            let journal = blocking(open).await?;
            losses.inspect(|losses| journal.note(losses.last_check.subscribe()));
            Ok(Box::new(journal))
        }
    }
}
