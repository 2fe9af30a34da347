//! Runs a fill to its end. After an outage it starts again from what the database holds, as a new process would.

use std::convert::Infallible;
use std::time::Duration;

use replay_common::{Backoff, Error, ErrorKind};
use replay_storage::fill::{Fill, Phase, Resources};

use super::bookmark::Bookmark;
use super::loader::Loader;
use super::setup::{Setup, another_fill, warn_of_little_memory};

const PUBLISH_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
pub(super) const SERVER: &str = "the storage";

pub(super) struct Attempts<'a> {
    pub setup: &'a Setup,
    pub loader: Loader<'a>,
    pub resources: &'a Resources,
    pub ignores_estimate: bool,
}

/// How far this process has come.
enum Reached {
    Lock,
    Begun,
    /// All was done, but the answer to the last commit may have been lost.
    End(Bookmark),
}

/// A try may cost the server hours of work, and leave dead rows behind.
fn pause_after(failed_tries: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failed_tries) - 1).min(LONGEST_PAUSE)
}

impl Attempts<'_> {
    pub(super) async fn run(&self, first: Box<dyn Fill>) -> anyhow::Result<Bookmark> {
        let (mut first, mut reached) = (Some(first), Reached::Lock);
        let mut backoff = self.loader.tally.outages.backoff(SERVER);
        loop {
            let error = match self.attempt(first.take(), &mut reached, &mut backoff).await {
                Err(error) if error.downcast_ref::<Error>().is_some_and(|it| it.kind() != ErrorKind::Setup) => error,
                outcome => return outcome,
            };
            let meter = &self.loader.tracker.meter;
            if meter.get().phase != Phase::Starting {
                self.loader.tracker.note_failure();
                tracing::warn!(
                    "the fill failed while {}, and will try that again: {error:#}",
                    meter.get().phase.name()
                );
            }
            meter.set(Phase::Starting, "", 0.0);
            tokio::time::sleep(backoff.failed(&format!("{error:#}"))).await;
        }
    }

    async fn attempt(
        &self,
        locked: Option<Box<dyn Fill>>,
        reached: &mut Reached,
        backoff: &mut Backoff,
    ) -> anyhow::Result<Bookmark> {
        let fill = match locked {
            Some(fill) => fill,
            None => self.lock_again().await?,
        };
        let mut bookmark = match (self.setup.bookmark_of(&*fill)?, &*reached) {
            (Some(bookmark), _) => bookmark,
            (None, Reached::End(bookmark)) => return Ok(bookmark.clone()),
            (None, Reached::Begun) => {
                let remedy = "If it was aborted or the database was replaced, run the command again to start over.";
                return Err(Error::setup("the database no longer has this fill", remedy).into());
            }
            (None, _) => self.begin(&*fill).await?,
        };
        *reached = Reached::Begun;
        std::mem::replace(backoff, self.loader.tally.outages.backoff(SERVER)).succeeded();
        self.loader.tracker.note(&bookmark);
        tokio::select! {
            outcome = self.work(&*fill, &mut bookmark) => outcome?,
            failed = self.keep_publishing(&*fill) => match failed? {},
        }
        *reached = Reached::End(bookmark.clone());
        fill.finish().await?;
        Ok(bookmark)
    }

    /// The server may not know yet that our last connection is gone, so a lock that is taken is waited for.
    async fn lock_again(&self) -> Result<Box<dyn Fill>, Error> {
        let fill = self.setup.target.open(self.resources, &self.loader.tracker.meter).await?;
        fill.ok_or_else(|| another_fill().into_outage())
    }

    async fn begin(&self, fill: &dyn Fill) -> anyhow::Result<Bookmark> {
        let (estimate, bookmark) = self.setup.estimate(fill).await?;
        warn_of_little_memory(&estimate.space, self.resources);
        if !self.ignores_estimate {
            estimate.check()?;
        }
        fill.begin(bookmark.text()?).await?;
        Ok(bookmark)
    }

    async fn work(&self, fill: &dyn Fill, bookmark: &mut Bookmark) -> anyhow::Result<()> {
        // Under the lock, so that `status` does not take the fill for stopped.
        tokio::time::sleep(pause_after(self.loader.tracker.progress().failed_tries)).await;
        if !bookmark.is_loaded {
            self.loader.load(fill, &*self.setup.source, bookmark).await?;
        }
        fill.build_indexes().await?;
        self.loader.tracker.meter.set(Phase::Committing, "", 1.0);
        self.setup.source.commit(bookmark).await
    }

    async fn keep_publishing(&self, fill: &dyn Fill) -> anyhow::Result<Infallible> {
        loop {
            let report = serde_json::to_string(&self.loader.tracker.progress())?;
            self.loader.tally.outages.watch(SERVER, fill.publish(report)).await?;
            tokio::time::sleep(PUBLISH_INTERVAL).await;
        }
    }
}
