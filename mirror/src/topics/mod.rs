//! The thread that finds out which topics a link copies, makes the target ready for them, and measures the lag.

mod decision;
mod plan;
mod provision;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use decision::{TopicPair, Verdict};
pub(super) use plan::TopicPlan;
use replay_common::Error;
use replay_common::text::plural;
use replay_kafka::Partition;

use crate::copies::Copies;
use crate::running_link::{LISTING_INTERVAL, RunningLink};

const LAG_INTERVAL: Duration = Duration::from_secs(2);
/// Brokers learn of a change a moment after their controller has answered.
const SETTLING: Duration = Duration::from_millis(100);
const MOST_ROUNDS: usize = 10;

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let (mut backoff, mut problems) = (running.backoff(), BTreeSet::new());
    let mut listed: Option<(Instant, u64)> = None;
    while !running.is_stopped() {
        let reloads = running.reloads();
        if listed.is_none_or(|(at, reloads_then)| at.elapsed() >= LISTING_INTERVAL || reloads != reloads_then) {
            let Some((copies, found)) = running.unless_outage(&mut backoff, prepare(running, listed.is_none()))? else {
                measure_lag(running);
                continue;
            };
            running.report_new_problems("topic", &mut problems, found);
            publish(running, copies);
            listed = Some((Instant::now(), reloads));
        }
        measure_lag(running);
        running.sleep(LAG_INTERVAL, || running.reloads() != reloads);
    }
    Ok(())
}

/// After each change it looks again, as another link may have claimed the same name at the same time.
fn prepare(running: &RunningLink, is_first: bool) -> Result<(Copies, BTreeSet<String>), Error> {
    let link = running.link();
    let mut rounds = 0;
    loop {
        let plan = TopicPlan::take(&link, &running.sides, running.may_rename)?;
        let mut problems = BTreeSet::new();
        for (name, verdict) in &plan.verdicts {
            let Verdict::Blocked(obstacle) = verdict else { continue };
            let problem = format!("topic {name} is not copied: {}", obstacle.what);
            if is_first && obstacle.is_fatal {
                return Err(Error::setup(problem, obstacle.remedy));
            }
            problems.insert(format!("{problem}. {}", obstacle.remedy));
        }
        let provisioned = provision::provision(&running.sides, &plan, link.merge)?;
        rounds += 1;
        if !provisioned.changed || rounds == MOST_ROUNDS {
            problems.extend(provisioned.problems);
            let partition_pairs = plan.pairs().flat_map(TopicPair::ready_partition_pairs).collect();
            let (source_id, echoes_of) = (plan.source.id, link.merge.then_some(plan.target.id));
            return Ok((
                Copies { source_id, echoes_of, partition_pairs, largest_batch: provisioned.largest_batch },
                problems,
            ));
        }
        std::thread::sleep(SETTLING);
    }
}

fn publish(running: &RunningLink, copies: Copies) {
    let mut published = running.copies.lock();
    if published.as_deref() != Some(&copies) {
        let topics = copies.partition_pairs.iter().filter(|pair| pair.source.index == 0).count();
        tracing::info!("link {}: copying {}", running.name, plural(topics as u64, "topic"));
        *published = Some(Arc::new(copies));
    }
}

fn measure_lag(running: &RunningLink) {
    let positions = running.positions.lock().clone();
    let partitions: Vec<Partition> = positions.keys().cloned().collect();
    // The next listing tells whether this was an outage or a deleted topic.
    let Ok(ends) = running.sides.source.cluster.ends(&partitions) else { return };
    let lags = positions.iter().filter_map(|(partition, next)| u64::try_from(ends.get(partition)? - next).ok());
    running.tally.set_lag(&running.name, (!positions.is_empty()).then(|| lags.sum()));
}
