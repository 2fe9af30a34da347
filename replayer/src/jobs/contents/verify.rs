//! `replay contents verify`: is each file in the destination, and with `--deep`, is it right?

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use replay_common::text::plural;
use replay_common::{Error, Tally, Usage, Vocabulary};
use replay_contents::{Condition, Copier, File, Flaw, Operation, Outcome, Permit, Setback, Store, Stores, Targets};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline};
use replay_engine::journal::{self, JournalSource, Message};
use replay_engine::takedowns::Takedowns;
use replay_model::ObjectType;
use replay_storage::Access;
use replay_storage::objstorage::FileId;
use serde::Serialize;
use tokio::time::Instant;

use super::handler::wanted_by;
use super::selection::Selection;
use super::setup::{BATCHES, Sections};
use super::tries::{Done, until_verdict};
use crate::config::ReplayerConfig;
use crate::jobs::runner::{Runner, until_stopped};
use crate::jobs::{JobContext, blocking};
use crate::takedowns::FileGuard;

const WORDS: Vocabulary = Vocabulary { items: "files", done: "checked", skipped: "skipped", ..Vocabulary::REPLAY };
const FILES_AT_ONCE: usize = 128;
/// A file may be in the journal several times. Up to this many are remembered, to be reported once.
const MOST_REMEMBERED: usize = 200_000;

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
                let (wanted, kafka) = (TopicSelector::new(&journal, kafka, &replayer.copies), kafka.clone());
                let (since, memory_limit, outages) = (options.since, replayer.memory_limit, tally.outages.clone());
                let scan = blocking(move || {
                    JournalScan::open(&kafka, &wanted, since, WhenOffline::Wait, memory_limit, outages)
                })
                .await?;
                tracing::info!("reading the journal twice: for its tombstones, then for its files");
                runner.run(scan.read(scan.spans.clone(), Reading::Tombstones), Arc::new(Nothing)).await?;
                let mut ours = scan.spans.clone();
                ours.retain(|it, _| {
                    options.partitions.is_empty() || options.partitions.iter().any(|range| range.contains(&it.index))
                });
                anyhow::ensure!(!ours.is_empty(), Usage("the topic has none of the --partitions".into()));
                (scan.read(ours, Reading::MarkingWithdrawn), Some(scan))
            }
        };
        let state = Mutex::default();
        let checker = Arc::new(Checker { options, replayer, destination, copier, guard, scan, tally, list, state });
        runner.write(feed, Arc::new(Checking(checker.clone()))).await?;
        if let Some(guard) = &checker.guard {
            guard.close().await;
        }
        Ok(Counts { expired: checker.scan.as_ref().map_or(0, |scan| scan.expired()), ..checker.state.lock().0 })
    })
    .await
}

struct Checker {
    options: Options,
    replayer: ReplayerConfig,
    destination: Stores,
    /// With `--repair`.
    copier: Option<Copier>,
    guard: Option<FileGuard>,
    scan: Option<Arc<JournalScan>>,
    tally: Arc<Tally>,
    list: Listing,
    /// With the files that were listed.
    state: Mutex<(Counts, HashSet<FileId>)>,
}

/// What is wrong with a file, and where.
#[derive(Default)]
struct Amiss {
    stores: Vec<Arc<Store>>,
    /// `None` if it is only absent.
    problem: Option<String>,
    /// Another content's file has its name, and must not be replaced.
    is_collision: bool,
}

impl Checker {
    async fn check(&self, message: &Message, is_removed: bool) -> anyhow::Result<()> {
        let count = |of: fn(&mut Counts) -> &mut u64| *of(&mut self.state.lock().0) += 1;
        let is_withdrawn = self.scan.as_ref().is_some_and(|scan| scan.is_withdrawn(message));
        let passed_over: fn(&mut Counts) -> &mut u64 = match message.value.as_ref().map(wanted_by) {
            _ if is_removed => |it| &mut it.removed,
            _ if is_withdrawn => |it| &mut it.withdrawn,
            Some(Ok(Ok(file))) if !self.options.selection.excludes(&file)? => {
                count(|it| &mut it.checked);
                return self.settle(message, &file, self.amiss(&file).await?).await;
            }
            Some(Err(_)) => |it| &mut it.refused,
            _ => |it| &mut it.skipped,
        };
        count(passed_over);
        Ok(())
    }

    /// A read-only member stands in for the others if it has the file, and is not expected to.
    async fn amiss(&self, file: &File) -> Result<Amiss, Error> {
        let (mut amiss, is_writable) = (Amiss::default(), self.destination.0.iter().any(|it| !it.is_read_only));
        for store in &self.destination.0 {
            match self.condition(store, file).await? {
                Condition::Good(()) if store.is_read_only && amiss.problem.is_none() => return Ok(Amiss::default()),
                Condition::Good(()) => continue,
                _ if store.is_read_only && is_writable => continue,
                Condition::Absent => {}
                Condition::Flawed(flaw) => {
                    (amiss.is_collision, amiss.problem) =
                        (amiss.is_collision || flaw.is_collision(), Some(flaw.to_string()))
                }
            }
            amiss.stores.push(store.clone());
        }
        Ok(amiss)
    }

    /// A file that cannot be read, though it is tried for a long time and its server answers, is corrupt.
    async fn condition(&self, store: &Store, File { id, length }: &File) -> Result<Condition<()>, Error> {
        let found = Mutex::new(Condition::Absent);
        let attempt = || async {
            let answer = match self.options.deep {
                true => store.examine(id, Some(*length)).await.map(|condition| condition.map(drop)),
                false => store
                    .contains(id)
                    .await
                    .map(|is_there| if is_there { Condition::Good(()) } else { Condition::Absent }),
            };
            match answer {
                Ok(condition) => *found.lock() = condition,
                Err(error) if error.kind() == replay_common::ErrorKind::Setup => return Err(error),
                Err(error) => return Ok(Outcome::Failed(Setback { operation: Operation::Read, error, successes: 0 })),
            }
            Ok(Outcome::Present)
        };
        while let Err(problem) = until_verdict(self.replayer.deadlines.poison_after, attempt).await? {
            if store.contains(&FileId::nobodys()).await.is_ok() {
                return Ok(Condition::Flawed(Flaw::Corrupt(problem.cause)));
            }
        }
        Ok(found.into_inner())
    }

    async fn settle(&self, message: &Message, file: &File, amiss: Amiss) -> anyhow::Result<()> {
        if amiss.stores.is_empty() || !self.is_first_time(&file.id) {
            return Ok(());
        }
        let targets = Targets::These { stores: amiss.stores, replaces: amiss.problem.is_some() };
        let permit = self.guard.as_ref().map(|it| it as &dyn Permit);
        let cause = match &self.copier {
            None => None,
            Some(_) if amiss.is_collision => {
                Some("another file has its name; this object storage needs another `primary_hash`".into())
            }
            Some(copier) => {
                match until_verdict(self.replayer.deadlines.poison_after, || copier.copy(file, &targets, permit))
                    .await?
                {
                    Ok(Done::HeldBack) => Some("a takedown has removed it".into()),
                    Ok(_) => None,
                    Err(problem) => Some(problem.to_string()),
                }
            }
        };
        let (repaired, hashes) = (self.copier.is_some() && cause.is_none(), file.id.to_string());
        let counts = &mut self.state.lock().0;
        *if amiss.problem.is_some() { &mut counts.corrupt } else { &mut counts.missing } += 1;
        counts.repaired += u64::from(repaired);
        let id = file.id.swhid().map_or_else(|| hashes.clone(), |swhid| swhid.to_string());
        let listed =
            (self.list)(&Listed { id, hashes, place: message.place(), problem: amiss.problem, repaired, cause });
        // A repair goes on if its list cannot be printed. Any other run fails, lest the files seem complete.
        anyhow::ensure!(
            listed.is_ok() || self.copier.is_some(),
            "files are missing or corrupt, and their list can be written no further"
        );
        Ok(())
    }

    fn is_first_time(&self, id: &FileId) -> bool {
        let listed = &mut self.state.lock().1;
        if listed.len() < MOST_REMEMBERED { listed.insert(id.clone()) } else { !listed.contains(id) }
    }
}

struct Checking(Arc<Checker>);

#[async_trait]
impl Handler for Checking {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (Self(checker), started) = (self, Instant::now());
        let removed = match &checker.guard {
            Some(guard) => guard.gate.holds_back(&Vec::from_iter(&batch.messages)).await?,
            None => vec![false; batch.messages.len()],
        };
        let checks = Vec::from_iter(
            batch.messages.iter().zip(removed).map(|(message, is_removed)| checker.check(message, is_removed)),
        );
        stream::iter(checks).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        checker.tally.row(batch.object_type.name()).wrote(batch.messages.len(), 0, started.elapsed());
        Ok(())
    }
}

/// For the reading that passes no message on.
struct Nothing;

#[async_trait]
impl Handler for Nothing {
    async fn handle(&self, _: &Batch) -> Result<(), Halt> {
        Ok(())
    }
}
