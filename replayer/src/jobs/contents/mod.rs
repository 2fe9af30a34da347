//! `replay contents`: copies the file of each content from `objstorage` to `objstorage_dst`.
//!
//! The [`handler`] takes the engine's batches. [`selection`] says which files are wanted, and [`tries`] what follows each
//! try at one.

mod evidence;
mod handler;
mod metrics;
pub(super) mod retry;
mod selection;
mod setup;
mod stall_report;
mod tries;
pub(crate) mod verify;
mod wanted;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use handler::{FileHandler, Files};
use metrics::Metrics;
use replay_common::{Usage, Vocabulary};
use replay_engine::failures::Recorder;
use replay_storage::Access;
pub(crate) use selection::Selection;
pub(super) use setup::BATCHES;
pub(crate) use setup::REQUESTS;
use setup::Sections;

use super::JobContext;
use super::takedowns::upkeep::Upkeep;
use super::worker::{Outcome, Worker, reporter_and_gate};
use crate::redis_client::Redis;
use crate::takedowns::FileGuard;

const WORDS: Vocabulary = Vocabulary { items: "files", done: "copied", skipped: "skipped", ..Vocabulary::REPLAY };

pub(crate) struct Options {
    /// Replaces the config's.
    pub stop_after: Option<NonZeroU64>,
    pub selection: Selection,
    pub checks_destination: bool,
    /// The most that an object storage has in flight, of each kind.
    pub requests: usize,
    pub stall_report: Option<PathBuf>,
    pub wait_for_topics: bool,
}

/// `None` if a signal came while it started.
pub(crate) async fn run(context: &JobContext, options: Options) -> anyhow::Result<Option<Outcome>> {
    let config = context.source.load()?;
    let sections = Sections::read(&config)?;
    let shared = "this config also has a `storage`, whose workers would take partitions of the same `group_id` and copy no \
        files: give `replay contents` a file without that section, and a group of its own";
    anyhow::ensure!(config.is_for_files(), Usage(shared.into()));
    let (journal, replayer) = (config.journal(&[])?, config.replayer()?);
    let worker =
        Worker::start(context, WORDS, &journal, &replayer, replayer.concurrency_or(BATCHES), options.stop_after)
            .await?;
    let (tally, statsd) = (worker.reports.tally.clone(), worker.reports.statsd.clone());
    let _stall_report = options.stall_report.map(|path| stall_report::keep(path, tally.clone())).transpose()?;

    tracing::info!("copying from {} to {}", sections.source, sections.destination);
    let (limits, rate) = (replayer.limits(options.requests, &tally.outages), worker.engine.rate_limit.clone());
    let copier = sections.open(&replayer, &limits, rate, Some(&statsd))?;
    let opening = async {
        let servers =
            async { tokio::try_join!(copier.source.wait_for_any(), copier.destination.wait_for_all(Access::Write)) };
        let (_, (reporter, gate)) = tokio::try_join!(servers, reporter_and_gate(&replayer, &tally.outages))?;
        let upkeep = Upkeep::of_worker(gate.as_ref(), &config, &journal, &replayer).await?;
        // Only now: a worker that cannot copy must not take partitions from those that can.
        let address = sections.destination.to_string();
        let journal = worker.open_journal(journal, &address, &replayer, options.wait_for_topics, None).await?;
        anyhow::Ok((reporter, gate, upkeep, journal))
    };
    let Some((reporter, gate, upkeep, journal)) = worker.engine.stop.run_until_cancelled(opening).await.transpose()?
    else {
        return Ok(None);
    };

    let files = Arc::new(Files {
        copier,
        guard: gate.map(FileGuard::new),
        evidence: Default::default(),
        selection: options.selection,
        checks_destination: options.checks_destination,
        records: replayer.error_reporter.clone().map(Redis::new),
        recorder: Recorder { reporter, outages: tally.outages.clone() },
        unnamed_in_a_row: 0.into(),
        metrics: Metrics::new(statsd, tally),
        replayer,
    });
    let outcome = worker.run(journal, Arc::new(FileHandler::new(files.clone())), None, upkeep).await;
    if let Some(guard) = &files.guard {
        guard.close().await;
    }
    Ok(Some(Outcome { summary: outcome.summary + &files.metrics.summary(), ..outcome }))
}
