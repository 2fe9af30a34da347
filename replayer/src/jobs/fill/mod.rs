//! `replay fill`: the first copy of a journal into an empty archive.
//!
//! The [`loader`] takes the journal from its [`source`], a [`file`], [`kafka`] or a [`storage`], to the backend, which keeps a
//! [`bookmark`] with each window. Then come the indexes and the group's offsets. [`attempts`] sees that through outages.

mod attempts;
mod bookmark;
mod file;
mod kafka;
mod loader;
mod progress;
mod setup;
mod source;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use attempts::{Attempts, SERVER};
use loader::Loader;
pub(crate) use progress::Progress;
use progress::Tracker;
use replay_common::{Error, Outages, Tally, Usage, Vocabulary};
use replay_engine::Statsd;
use replay_storage::Access;
use replay_storage::fill::{Meter, Resources};
pub(crate) use setup::Estimate;
use setup::Setup;

use super::runner::until_stopped;
use super::worker::{reloaded_rate_limit, reporter_and_gate};
use crate::jobs::JobContext;
use crate::telemetry::{self, Reporting};

/// For the requests that cancel our statements to reach the server, before the process ends.
const CANCELLING: Duration = Duration::from_millis(300);

pub(crate) struct Outcome {
    /// Of this process alone.
    pub summary: String,
    /// Of the whole fill.
    pub progress: Progress,
}

pub(crate) async fn run(
    context: &JobContext,
    resources: &Resources,
    ignores_estimate: bool,
) -> anyhow::Result<Outcome> {
    let (tally, tracker) = (Tally::new(Vocabulary::REPLAY), Tracker::default());
    let setup = &Setup::read(context, &tally.outages)?;
    let Setup { pipeline, journal, replayer, target, .. } = setup;
    let decoder = context.decoder(journal, replayer)?;
    let rate_limit = reloaded_rate_limit(context, replayer.rate_limit.clone())?;
    tracing::info!("filling {}", pipeline.describe().join(" > "));
    let work = async {
        // First, or a second fill would be told only that its HTTP address is taken.
        let fill = tally.outages.retry(SERVER, || setup::lock(&**target, resources, &tracker.meter)).await?;
        let _reporting = Reporting::start(&tally, replayer.http).await?;
        let layers = pipeline.wrap(fill.storage())?;
        tally.outages.retry(SERVER, || layers.check(Access::Write)).await?;
        let (reporter, gate) = reporter_and_gate(replayer, &tally.outages).await?;
        let loader = Loader {
            pipeline,
            replayer,
            batch_size: journal.batch_size,
            decoder,
            reporter,
            gate,
            rate_limit,
            statsd: Arc::new(Statsd::from_environment("fill")),
            tally: tally.clone(),
            tracker: &tracker,
            halvings: 0.into(),
        };
        telemetry::ready();
        let attempts = Attempts { setup, loader, resources, ignores_estimate };
        tokio::select! {
            outcome = attempts.run(fill) => outcome,
            never = tracker.show(&tally) => match never {},
        }
    };
    match until_stopped("the same command goes on with the fill", work).await {
        Ok(bookmark) => {
            tracker.note(&bookmark);
            Ok(Outcome { summary: tally.summary(), progress: tracker.progress() })
        }
        Err(error) => {
            tokio::time::sleep(CANCELLING).await;
            Err(error)
        }
    }
}

/// Checks all that a fill checks but the space, and changes nothing.
pub(crate) async fn estimate(context: &JobContext, resources: &Resources) -> anyhow::Result<Estimate> {
    let setup = Setup::read(context, &Outages::default())?;
    let fill = setup::lock(&*setup.target, resources, &Meter::default()).await?;
    let (estimate, _) = setup.estimate(&*fill).await?;
    setup::warn_of_little_memory(&estimate.space, resources);
    Ok(estimate)
}

pub(crate) async fn abort(context: &JobContext, resources: &Resources, is_confirmed: bool) -> anyhow::Result<()> {
    let (pipeline, target) = setup::target_of(&context.source.load()?)?;
    let (fill, archive) = (setup::lock(&*target, resources, &Meter::default()).await?, pipeline.describe().pop());
    let archive = archive.unwrap_or_default();
    if fill.bookmark().is_none() {
        let remedy = "Only a fill that has not ended can be aborted. Nothing was changed.";
        return Err(Error::setup(format!("there is no unfinished fill in {archive}"), remedy).into());
    }
    anyhow::ensure!(is_confirmed, Usage(format!("this would delete every object in {archive}: add --yes")));
    until_stopped("the fill may still be there", async { Ok(fill.abort().await?) }).await
}
