//! The main job: `replay -C FILE`.

use std::num::NonZeroU64;
use std::sync::Arc;

use futures::future::OptionFuture;
use replay_common::{Error, Usage, Vocabulary};
use replay_engine::failures::Recorder;
use replay_engine::handler::ReplayHandler;
use replay_engine::journal::JournalSource;
use replay_engine::journal::kafka::TopicSelector;
use replay_engine::loss::LossMonitor;
use replay_storage::{Access, Pipeline, Retrying, Storage};

use super::loss_check;
use super::takedowns::upkeep::Upkeep;
use super::worker::{Outcome, Worker, reporter_and_gate};
use crate::jobs::JobContext;
use crate::takedowns::Guard;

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

/// `None` if a signal came while it started.
pub(crate) async fn run(
    context: &JobContext,
    Options { stop_after, check, wait_for_topics }: Options,
) -> anyhow::Result<Option<Outcome>> {
    let config = context.source.load()?;
    anyhow::ensure!(
        !config.is_for_files(),
        Usage("this config has `objstorage_dst` and no `storage`: run `replay contents`".into())
    );
    let (storage_config, journal_config) = (config.storage()?, config.journal(&context.types)?);
    let replayer = config.replayer()?;
    let decoder = context.decoder(&journal_config, &replayer)?;

    let concurrency = replayer.concurrency(&storage_config);
    let worker =
        Worker::start(context, Vocabulary::REPLAY, &journal_config, &replayer, concurrency, stop_after).await?;
    let (tally, statsd) = (worker.reports.tally.clone(), worker.reports.statsd.clone());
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
        let upkeep = Upkeep::of_worker(
            gate.as_ref().filter(|_| storage_config.is_durable()),
            &config,
            &journal_config,
            &replayer,
        )
        .await?;
        // Only now: a worker that cannot write must not take partitions from those that can.
        let address = storage_config.address();
        let journal = worker.open_journal(journal_config, &address, &replayer, wait_for_topics, losses.as_deref());
        let first_check = async { Ok(OptionFuture::from(losses.as_ref().map(LossMonitor::at_start)).await) };
        anyhow::Ok((reporter, gate, upkeep, tokio::try_join!(journal, first_check)?.0))
    };
    let Some((reporter, gate, upkeep, journal)) = worker.engine.stop.run_until_cancelled(opening).await.transpose()?
    else {
        return Ok(None);
    };

    let recorder = Recorder { reporter, outages: tally.outages.clone() };
    let reader = if gate.is_some() { storage_config.open_reader()? } else { None };
    let storage = retrying(Guard::around(layers, gate.as_ref(), reader));
    let writer = ReplayHandler::new(decoder, storage, recorder, storage_config.tenacity, tally.clone(), statsd.clone())
        .noting(gate.map(|gate| gate as _));
    let writer = Arc::new(match &losses {
        Some(losses) => writer.sampling(losses.samples.clone()),
        None => writer,
    });
    let losses = losses.map(|losses| (losses, replayer.loss_check_interval));
    let outcome = worker.run(journal, writer, losses, upkeep).await;
    Ok(Some(Outcome { stdout_is_taken: storage_config.takes_standard_output(), ..outcome }))
}

async fn check_storage(storage: &dyn Storage, config: &Pipeline, check: StartCheck) -> Result<(), Error> {
    let access = match check {
        StartCheck::Nothing => return Ok(()),
        StartCheck::Rights(access) => access,
        StartCheck::AsConfigured => config.check.unwrap_or(Access::Write),
    };
    storage.check(access).await
}
