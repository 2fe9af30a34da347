//! `replay verify`: is every object of the journal in the storage?
//!
//! The first pass looks up every object, and is the only one if none is absent. Otherwise the stretches where something
//! was absent are read again, now that the tombstones are known, to list and repair.

mod checker;
mod report;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use checker::{Checker, Pass};
use chrono::{DateTime, Utc};
use replay_common::{Usage, Vocabulary};
use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline};
use replay_engine::journal::{JournalSource, stream};
use replay_kafka::{Partition, Spans, Unavailable};
use replay_model::ObjectType;
use replay_storage::Access;
use report::Report;

use super::blocking;
use super::runner::{Runner, until_stopped};
use crate::jobs::JobContext;

const WORDS: Vocabulary = Vocabulary { done: "checked", ..Vocabulary::REPLAY };

pub(crate) use report::{Missing, MissingList, Outcome};

pub(crate) struct Options {
    pub repair: bool,
    pub since: Option<DateTime<Utc>>,
    /// Of each topic. Empty for all.
    pub partitions: Vec<RangeInclusive<i32>>,
}

pub(crate) async fn run(context: &JobContext, options: Options, list: Arc<dyn MissingList>) -> anyhow::Result<Outcome> {
    let config = context.source.load()?;
    let (storage, journal, replayer) = (config.storage()?, config.journal(&context.types)?, config.replayer()?);
    let decoder = context.decoder(&journal, &replayer)?;
    let is_narrowed = options.since.is_some() || !options.partitions.is_empty();
    if is_narrowed && matches!(journal.source, JournalSource::Stream(_)) {
        return Err(Usage("a stream file has no times or partitions: leave out --since and --partitions".into()).into());
    }
    let runner = Runner::start(WORDS, &journal, &replayer, replayer.concurrency(&storage)).await?;
    let report = Arc::new(Report::new(options.repair, list));
    let mut offline = Unavailable::default();
    let expired = until_stopped("the journal is not verified", async {
        let storage = runner.storage(&storage, if options.repair { Access::Write } else { Access::Read }).await?;
        let checker = Checker::new(decoder, storage, options.repair, &runner, report.clone());
        match &journal.source {
            JournalSource::Stream(path) => {
                verify_stream(&runner, &checker, path, &journal.object_types).await.and(Ok(0))
            }
            JournalSource::Kafka(kafka) => {
                let (wanted, kafka) = (TopicSelector::new(&journal, kafka, &replayer.copies), kafka.clone());
                let (since, memory_limit, outages) =
                    (options.since, replayer.memory_limit, runner.tally.outages.clone());
                let when_offline = if options.repair { WhenOffline::Wait } else { WhenOffline::LeaveOut };
                let scan =
                    blocking(move || JournalScan::open(&kafka, &wanted, since, when_offline, memory_limit, outages))
                        .await?;
                offline.clone_from(&scan.offline);
                offline.0.retain(|it, _| is_chosen(it, &options.partitions));
                if scan.spans.keys().all(|it| !is_chosen(it, &options.partitions)) {
                    offline.check()?;
                }
                verify_topics(&runner, &checker, scan, &options.partitions).await
            }
        }
    })
    .await?;
    Ok(report.conclude(expired, offline))
}

fn is_chosen(partition: &Partition, chosen: &[RangeInclusive<i32>]) -> bool {
    chosen.is_empty() || chosen.iter().any(|range| range.contains(&partition.index))
}

/// Storing a visit stores its origin, and so on. Types are repaired in this order, so that each is counted as found.
fn stage(object_type: ObjectType) -> usize {
    match object_type {
        ObjectType::OriginVisit | ObjectType::RawExtrinsicMetadata => 1,
        ObjectType::OriginVisitStatus => 2,
        _ => 0,
    }
}

fn in_stages(mut types: Vec<ObjectType>) -> Vec<Vec<ObjectType>> {
    types.sort_by_key(|it| stage(*it));
    types.chunk_by(|a, b| stage(*a) == stage(*b)).map(<[_]>::to_vec).collect()
}

async fn verify_stream(
    runner: &Runner,
    checker: &Arc<Checker>,
    path: &Path,
    types: &[ObjectType],
) -> anyhow::Result<()> {
    let is_rereadable = path != Path::new("-") && path.is_file();
    if !(checker.repairs && is_rereadable) {
        return checker.run(runner, stream::open(path, types)?, Pass::Only).await;
    }
    checker.run(runner, stream::open(path, types)?, Pass::First).await?;
    for types in in_stages(checker.suspects().types.into_iter().collect()) {
        checker.run(runner, stream::open(path, &types)?, Pass::Second(None)).await?;
    }
    Ok(())
}

/// Returns how many offsets, among which objects were absent, left the log before they could be listed.
async fn verify_topics(
    runner: &Runner,
    checker: &Arc<Checker>,
    scan: Arc<JournalScan>,
    partitions: &[RangeInclusive<i32>],
) -> anyhow::Result<u64> {
    let mut ours = scan.spans.clone();
    ours.retain(|it, _| is_chosen(it, partitions));
    anyhow::ensure!(!ours.is_empty(), Usage("no topic has any of the --partitions".into()));
    checker.run(runner, scan.read(ours.clone(), Reading::Whole), Pass::First).await?;
    let suspects = checker.suspects();
    for types in in_stages(suspects.types.into_iter().collect()) {
        let is_of_stage = |partition: &Partition| scan.type_of(partition).is_some_and(|it| types.contains(&it));

        // A tombstone may have come while we read, and one whose key is spelt otherwise may be in any partition.
        let asked = scan.clone();
        let mut unread = Spans::new();
        for (partition, end) in blocking(move || Ok(asked.present_ends()?)).await? {
            let start = ours.get(&partition).map(|read| read.end).or(scan.spans.get(&partition).map(|all| all.start));
            unread.extend(
                start.filter(|start| is_of_stage(&partition) && *start < end).map(|start| (partition, start..end)),
            );
        }
        if !unread.is_empty() {
            checker.run(runner, scan.read(unread, Reading::Tombstones), Pass::First).await?;
        }

        let mut spans = suspects.spans.clone();
        spans.retain(|partition, _| is_of_stage(partition));
        checker.run(runner, scan.read(spans, Reading::MarkingWithdrawn), Pass::Second(Some(scan.clone()))).await?;
    }
    Ok(scan.expired())
}
