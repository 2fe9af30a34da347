//! `replay verify`: is every object of the journal in the storage?
//!
//! One reading asks the storage for everything, and that is all on a whole mirror. Otherwise the stretches where
//! something was absent are read again, now that the tombstones are known, to list and repair.

mod checker;
mod report;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use clap::Args;
use replay_backends::Access;
use replay_model::ObjectType;

use super::blocking;
use super::job::{Job, until_stopped};
use super::replay::judge;
use crate::cli::Common;
use crate::config::JournalSource;
use crate::exit::Usage;
use crate::journal::kafka::{Reading, Spans, Survey, Wanted, WhenOffline};
use crate::journal::stream;
use crate::kafka::{Partition, Unavailable};
use crate::telemetry::Vocabulary;
use checker::{Checker, Pass};
use report::Report;

const WORDS: Vocabulary = Vocabulary { done: "checked", ..Vocabulary::REPLAY };

#[derive(Args)]
pub(crate) struct Options {
    /// Store what is missing
    #[arg(long)]
    repair: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Only the messages from this time on: 2026-01-31, 2026-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time)]
    since: Option<DateTime<Utc>>,

    /// Only these partitions of each topic, such as 0-63,128
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = partition_range)]
    partitions: Vec<RangeInclusive<i32>>,
}

fn partition_range(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a partition's number, or a range such as 0-63")
}

pub(super) async fn run(common: &Common, options: Options) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let (storage, journal, replayer) = (config.storage()?, config.journal(&common.types)?, config.replayer()?);
    let judge = judge(common, &journal, &replayer)?;
    let is_narrowed = options.since.is_some() || !options.partitions.is_empty();
    if is_narrowed && matches!(journal.source, JournalSource::Stream(_)) {
        return Err(Usage("a stream file has no times or partitions: leave out --since and --partitions".into()).into());
    }
    let job = Job::start(WORDS, &journal, &replayer, replayer.concurrency(&storage)).await?;
    let report = Arc::new(Report::new(options.json, options.repair));
    let mut offline = Unavailable::default();
    let expired = until_stopped("the journal is not verified", async {
        let storage = job.storage(&storage, if options.repair { Access::Write } else { Access::Read }).await?;
        let checker = Checker::new(judge, storage, options.repair, &job, report.clone());
        match &journal.source {
            JournalSource::Stream(path) => verify_stream(&job, &checker, path, &journal.object_types).await.and(Ok(0)),
            JournalSource::Kafka(kafka) => {
                let (wanted, kafka) = (Wanted::new(&journal, kafka, &replayer.copies), kafka.clone());
                let (since, memory_limit, outages) = (options.since, replayer.memory_limit, job.tally.outages.clone());
                let when_offline = if options.repair { WhenOffline::Wait } else { WhenOffline::LeaveOut };
                let survey =
                    blocking(move || Survey::open(&kafka, &wanted, since, when_offline, memory_limit, outages)).await?;
                offline.clone_from(&survey.offline);
                offline.0.retain(|it, _| is_chosen(it, &options.partitions));
                if survey.spans.keys().all(|it| !is_chosen(it, &options.partitions)) {
                    offline.check()?;
                }
                verify_topics(&job, &checker, survey, &options.partitions).await
            }
        }
    })
    .await?;
    drop(job);
    report.conclude(expired, &offline)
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

async fn verify_stream(job: &Job, checker: &Arc<Checker>, path: &Path, types: &[ObjectType]) -> anyhow::Result<()> {
    let is_rereadable = path != Path::new("-") && path.is_file();
    if !(checker.repairs && is_rereadable) {
        return checker.run(job, stream::open(path, types)?, Pass::Only).await;
    }
    checker.run(job, stream::open(path, types)?, Pass::First).await?;
    for types in in_stages(checker.suspects().types.into_iter().collect()) {
        checker.run(job, stream::open(path, &types)?, Pass::Second(None)).await?;
    }
    Ok(())
}

/// Returns how many offsets, among which objects were absent, left the log before they could be listed.
async fn verify_topics(
    job: &Job,
    checker: &Arc<Checker>,
    survey: Arc<Survey>,
    partitions: &[RangeInclusive<i32>],
) -> anyhow::Result<u64> {
    let mut ours = survey.spans.clone();
    ours.retain(|it, _| is_chosen(it, partitions));
    anyhow::ensure!(!ours.is_empty(), Usage("no topic has any of the --partitions".into()));
    checker.run(job, survey.read(ours.clone(), Reading::Whole), Pass::First).await?;
    let suspects = checker.suspects();
    for types in in_stages(suspects.types.into_iter().collect()) {
        let is_of_stage = |partition: &Partition| survey.type_of(partition).is_some_and(|it| types.contains(&it));

        // A tombstone may have come while we read, and one whose key is spelt otherwise may be in any partition.
        let asked = survey.clone();
        let mut unread = Spans::new();
        for (partition, end) in blocking(move || Ok(asked.present_ends()?)).await? {
            let start = ours.get(&partition).map(|read| read.end).or(survey.spans.get(&partition).map(|all| all.start));
            unread.extend(
                start.filter(|start| is_of_stage(&partition) && *start < end).map(|start| (partition, start..end)),
            );
        }
        if !unread.is_empty() {
            checker.run(job, survey.read(unread, Reading::Tombstones), Pass::First).await?;
        }

        let mut spans = suspects.spans.clone();
        spans.retain(|partition, _| is_of_stage(partition));
        checker.run(job, survey.read(spans, Reading::Sifted), Pass::Second(Some(survey.clone()))).await?;
    }
    Ok(survey.expired())
}
