//! The thread that finds out which topics a link copies, makes the target ready for them, and measures the lag.

mod plan;
mod provision;
mod survey;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use replay_backends::Error;

use super::job::{Job, LISTING_INTERVAL};
use crate::kafka::Partition;
use crate::lock;
use crate::telemetry::text::plural;

pub(super) use plan::{Pair, Verdict};
pub(super) use survey::Survey;

const LAG_INTERVAL: Duration = Duration::from_secs(2);
/// Brokers learn of a change a moment after their controller has answered.
const SETTLING: Duration = Duration::from_millis(100);
const MOST_ROUNDS: usize = 10;

/// The topics that are ready to be copied.
#[derive(PartialEq, Eq)]
pub(super) struct Copies {
    pub source_id: String,
    /// The target's id, on a link that drops the records which have been there.
    pub echoes_of: Option<String>,
    pub lanes: Vec<Lane>,
    /// The least `max.message.bytes` among them.
    pub largest_batch: u64,
}

/// A partition and its copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lane {
    pub source: Partition,
    pub target: Partition,
    /// Whether records from elsewhere belong in the target too.
    pub is_merged: bool,
    /// No record of ours lies before this offset of the target.
    pub since: i64,
}

pub(super) fn run(job: &Job) -> Result<(), Error> {
    let (mut patience, mut problems) = (job.patience(), BTreeSet::new());
    let mut listed: Option<(Instant, u64)> = None;
    while !job.is_stopped() {
        let reloads = job.reloads();
        if listed.is_none_or(|(at, reloads_then)| at.elapsed() >= LISTING_INTERVAL || reloads != reloads_then) {
            let Some((copies, found)) = job.bear(&mut patience, prepare(job, listed.is_none()))? else {
                measure_lag(job);
                continue;
            };
            job.complain_of_new("topic", &mut problems, found);
            publish(job, copies);
            listed = Some((Instant::now(), reloads));
        }
        measure_lag(job);
        job.sleep(LAG_INTERVAL, || job.reloads() != reloads);
    }
    Ok(())
}

/// After each change it looks again, as another link may have claimed the same name at the same time.
fn prepare(job: &Job, is_first: bool) -> Result<(Copies, BTreeSet<String>), Error> {
    let link = job.link();
    let mut rounds = 0;
    loop {
        let survey = Survey::take(&link, &job.sides, job.may_rename)?;
        let mut problems = BTreeSet::new();
        for (name, verdict) in &survey.verdicts {
            let Verdict::Blocked(obstacle) = verdict else { continue };
            let problem = format!("topic {name} is not copied: {}", obstacle.what);
            if is_first && obstacle.is_fatal {
                return Err(Error::setup(problem, obstacle.remedy));
            }
            problems.insert(format!("{problem}. {}", obstacle.remedy));
        }
        let provided = provision::provide(&job.sides, &survey, link.merge)?;
        rounds += 1;
        if !provided.changed || rounds == MOST_ROUNDS {
            problems.extend(provided.problems);
            let lanes = survey.pairs().flat_map(Pair::ready_lanes).collect();
            let (source_id, echoes_of) = (survey.source.id, link.merge.then_some(survey.target.id));
            return Ok((Copies { source_id, echoes_of, lanes, largest_batch: provided.largest_batch }, problems));
        }
        std::thread::sleep(SETTLING);
    }
}

fn publish(job: &Job, copies: Copies) {
    let mut published = lock(&job.copies);
    if published.as_deref() != Some(&copies) {
        let topics = copies.lanes.iter().filter(|lane| lane.source.index == 0).count();
        tracing::info!("link {}: copying {}", job.name, plural(topics as u64, "topic"));
        *published = Some(Arc::new(copies));
    }
}

fn measure_lag(job: &Job) {
    let positions = lock(&job.positions).clone();
    let partitions: Vec<Partition> = positions.keys().cloned().collect();
    // The next listing tells whether this was an outage or a deleted topic.
    let Ok(ends) = job.sides.source.cluster.ends(&partitions) else { return };
    let lags = positions.iter().filter_map(|(partition, next)| u64::try_from(ends.get(partition)? - next).ok());
    job.tally.set_lag(&job.name, (!positions.is_empty()).then(|| lags.sum()));
}
