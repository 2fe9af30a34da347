//! What the two long-running jobs share, `replay` and `replay contents`: signals, telemetry, the journal and the engine.

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use replay_common::{Error, ErrorKind, Outages, Tally, Vocabulary};
use replay_engine::Statsd;
use replay_engine::batches::{Ending, Engine, Handler, RateLimit};
use replay_engine::failures::Reporter;
use replay_engine::journal::kafka::{KafkaJournal, PartitionProblems, Reports, TopicSelector};
use replay_engine::journal::storage::{Checkpoint, StorageScan};
use replay_engine::journal::{Journal, JournalConfig, JournalSource, KafkaConfig, Lease, stream};
use replay_engine::loss::LossMonitor;
use replay_storage::Page;
use tokio::sync::watch;

use super::takedowns::upkeep::Upkeep;
use super::{JobContext, blocking};
use crate::config::ReplayerConfig;
use crate::redis_client::Redis;
use crate::signals;
use crate::takedowns::{Gate, GuardedReporter};
use crate::telemetry::{self, Reporting};

/// Redis is needed only when something fails, so a slow one does not hold up the start.
const REDIS_CHECK: Duration = Duration::from_secs(2);

pub(crate) struct Outcome {
    pub summary: String,
    pub stdout_is_taken: bool,
    pub ending: anyhow::Result<Ending>,
}

pub(super) struct Worker {
    pub engine: Engine,
    pub reports: Reports,
    reporting: Reporting,
}

/// With its checkpoint, if it has one, and the leases whose commits that keeps.
type OpenJournal = (Box<dyn Journal>, Option<(Checkpoint, Vec<Arc<Lease>>)>);

impl Worker {
    /// `stop_after` replaces the config's.
    pub(super) async fn start(
        context: &JobContext,
        words: Vocabulary,
        journal: &JournalConfig,
        replayer: &ReplayerConfig,
        concurrency: usize,
        stop_after: Option<NonZeroU64>,
    ) -> anyhow::Result<Self> {
        let (stop, tally) = (signals::stop_token()?, Tally::new(words));
        let reporting = Reporting::start(&tally, replayer.http).await?;
        let statsd = Arc::new(Statsd::from_environment(match &journal.source {
            JournalSource::Kafka(kafka) => &kafka.group_id,
            JournalSource::Stream(_) => "stream",
            JournalSource::Storage(_) => "storage",
        }));
        let engine = Engine {
            batch_size: journal.batch_size,
            concurrency,
            memory_limit: replayer.memory_limit,
            stop_after: stop_after.or(journal.stop_after_objects),
            rate_limit: reloaded_rate_limit(context, replayer.rate_limit.clone())?,
            staged_types: &[],
            stop,
            tally: tally.clone(),
        };
        Ok(Self { engine, reports: Reports { tally, statsd, problems: PartitionProblems::new() }, reporting })
    }

    /// `target` is the address of what is written to.
    pub(super) async fn open_journal(
        &self,
        config: JournalConfig,
        target: &str,
        replayer: &ReplayerConfig,
        wait_for_topics: bool,
        losses: Option<&LossMonitor>,
    ) -> anyhow::Result<OpenJournal> {
        match &config.source {
            JournalSource::Stream(path) => Ok((Box::new(stream::open(path, &config.object_types)?), None)),
            JournalSource::Storage(source) => {
                let scan =
                    StorageScan::new(&config, source, replayer.deadlines.call, self.reports.tally.outages.clone())?;
                tracing::info!("reading {}", scan.identity);
                let open = |path: &Path| Checkpoint::open(path, &scan.identity, target);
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
                let (memory_limit, reports) = (replayer.memory_limit, self.reports.clone());
                let open = move || KafkaJournal::open(kafka, &wanted, wait_for_topics, memory_limit, reports);
                let journal = blocking(open).await?;
                losses.inspect(|losses| journal.note(losses.last_check.subscribe()));
                Ok((Box::new(journal), None))
            }
        }
    }

    /// `losses` comes with the time between its checks.
    pub(super) async fn run(
        self,
        (mut journal, checkpoint): OpenJournal,
        handler: Arc<dyn Handler>,
        losses: Option<(Arc<LossMonitor>, Duration)>,
        upkeep: Option<Upkeep>,
    ) -> Outcome {
        let Self { engine, reports: Reports { tally, statsd, problems }, reporting } = self;
        if checkpoint.is_some() && engine.stop_after.is_some_and(|count| count.get() < Page::OBJECTS as u64) {
            tracing::warn!(
                "the checkpoint moves by pages of up to {} objects, so this run may not move it",
                Page::OBJECTS
            );
        }
        telemetry::ready();
        statsd.started();
        let run = async |journal: &mut dyn Journal| engine.run(journal, handler).await;
        let work = async {
            match (losses, checkpoint) {
                (Some((losses, interval)), _) => losses.during(&mut *journal, run, interval).await,
                (_, Some((checkpoint, leases))) => checkpoint.during(&leases, run(&mut *journal)).await,
                (None, None) => run(&mut *journal).await,
            }
        };
        let ending = tokio::select! {
            ending = work => ending,
            Some(never) = OptionFuture::from(upkeep.as_ref().map(Upkeep::run)) => match never {},
        };
        statsd.stopped();
        drop(reporting);
        Outcome { summary: tally.summary() + &problems.summary(), stdout_is_taken: false, ending }
    }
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
