//! `replay contents verify`: is each file in the destination, and with `--deep`, is it right?

mod checker;

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use checker::Checker;
use chrono::{DateTime, Utc};
use replay_common::text::plural;
use replay_common::{Usage, Vocabulary};
use replay_contents::Stores;
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::journal::kafka::{Reading, TopicSelector, WhenOffline};
use replay_engine::journal::{self, JournalSource};
use replay_model::ObjectType;
use replay_storage::Access;
use serde::Serialize;

use super::selection::Selection;
use super::setup::{BATCHES, Sections};
use crate::jobs::JobContext;
use crate::jobs::runner::{Runner, is_chosen, until_stopped};
use crate::takedowns::FileGuard;

const WORDS: Vocabulary = Vocabulary { items: "files", done: "checked", skipped: "skipped", ..Vocabulary::REPLAY };

pub(crate) struct Options {
    pub deep: bool,
    pub repair: bool,
    pub since: Option<DateTime<Utc>>,
    /// Empty for all.
    pub partitions: Vec<RangeInclusive<i32>>,
    pub selection: Selection,
    pub requests: usize,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub checked: u64,
    pub missing: u64,
    pub corrupt: u64,
    pub repaired: u64,
    /// Hidden or excluded.
    pub skipped: u64,
    pub withdrawn: u64,
    pub removed: u64,
    /// Messages that name no file.
    pub refused: u64,
    /// Offsets that left the log before they were read.
    pub expired: u64,
}

impl Counts {
    pub(crate) fn check(&self, has_repaired: bool) -> anyhow::Result<()> {
        let advice = if has_repaired { "the list says why" } else { "run again with --repair" };
        let left = self.missing + self.corrupt - self.repaired;
        anyhow::ensure!(left == 0, "{} missing or corrupt: {advice}", plural(left, "file"));
        anyhow::ensure!(self.expired == 0, "{} left the log before they were read", plural(self.expired, "message"));
        Ok(())
    }
}

#[derive(Serialize)]
pub(crate) struct Listed {
    /// Its content's SWHID, or else its hashes.
    pub id: String,
    pub hashes: String,
    pub place: String,
    /// What is wrong with it, unless it is missing.
    pub problem: Option<String>,
    pub repaired: bool,
    /// Why it could not be repaired.
    pub cause: Option<String>,
}

/// Takes each missing or corrupt file as it is found.
pub(crate) type Listing = Arc<dyn Fn(&Listed) -> std::io::Result<()> + Send + Sync>;

pub(crate) async fn run(context: &JobContext, options: Options, list: Listing) -> anyhow::Result<Counts> {
    let config = context.source.load()?;
    let (journal, replayer) = (config.journal(&[ObjectType::Content])?, config.replayer()?);
    let is_narrowed = options.since.is_some() || !options.partitions.is_empty();
    let has_times = matches!(journal.source, JournalSource::Kafka(_));
    anyhow::ensure!(
        has_times || !is_narrowed,
        Usage("only Kafka has times and partitions: leave out --since and --partitions".into())
    );
    let runner = Runner::start(WORDS, &journal, &replayer, replayer.concurrency_or(BATCHES)).await?;
    let (tally, limits) = (runner.tally.clone(), replayer.limits(options.requests, &runner.tally.outages));
    let copier = options
        .repair
        .then(|| anyhow::Ok(Sections::read(&config)?.open_for_command(&replayer, &limits)?))
        .transpose()?;
    let destination = match &copier {
        Some(copier) => Stores(copier.destination.0.clone()),
        None => Stores::open(&config.file_destination()?, "destination", &limits, None)?,
    };
    until_stopped("the files are not verified", async {
        destination.wait_for_all(if options.repair { Access::Write } else { Access::Read }).await?;
        let guard = replayer.gate(&tally.outages).await?.map(FileGuard::new);
        let (feed, scan) = match &journal.source {
            JournalSource::Stream(path) => (journal::stream::open(path, &journal.object_types)?, None),
            JournalSource::Storage(source) => {
                let scan = runner.source(&journal, source).await?;
                (scan.read(scan.estimated_parts().await?).0, None)
            }
            JournalSource::Kafka(kafka) => {
                let wanted = TopicSelector::new(&journal, kafka, &replayer.copies);
                let scan = runner.scan(kafka, wanted, options.since, WhenOffline::Wait).await?;
                tracing::info!("reading the journal twice: for its tombstones, then for its files");
                runner.run(scan.read(scan.spans.clone(), Reading::Tombstones), Arc::new(Nothing)).await?;
                let mut ours = scan.spans.clone();
                ours.retain(|it, _| is_chosen(it, &options.partitions));
                anyhow::ensure!(!ours.is_empty(), Usage("the topic has none of the --partitions".into()));
                (scan.read(ours, Reading::MarkingWithdrawn), Some(scan))
            }
        };
        let state = Default::default();
        let checker = Arc::new(Checker { options, replayer, destination, copier, guard, scan, tally, list, state });
        runner.write(feed, checker.clone()).await?;
        if let Some(guard) = &checker.guard {
            guard.close().await;
        }
        Ok(Counts { expired: checker.scan.as_ref().map_or(0, |scan| scan.expired()), ..checker.state.lock().counts })
    })
    .await
}

/// For the reading that passes no message on.
struct Nothing;

#[async_trait]
impl Handler for Nothing {
    async fn handle(&self, _: &Batch) -> Result<(), Halt> {
        Ok(())
    }
}
