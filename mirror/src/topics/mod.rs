//! The thread that finds out which topics a link copies, makes the target ready for them, and measures the lag.

mod decision;
mod plan;
mod provision;
mod settings;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub(super) use decision::{TopicPair, Verdict};
pub(super) use plan::TopicPlan;
pub(super) use provision::{CREATE_BY_HAND, try_creating};
use replay_common::Error;
use replay_common::text::plural;
use replay_kafka::{Partition, Unavailable};
pub use settings::SettingDifference;
pub(super) use settings::{at_the_end, has_policy};

use crate::copies::Copies;
use crate::gauges::{PARTITION_STOPPED, SETTING_DIFFERS};
use crate::progress::{Cause, Note, Progress};
use crate::running_link::{LISTING_INTERVAL, RunningLink};

/// Kafka's default.
const USUAL_LARGEST_BATCH: i64 = 1 << 20;
const LAG_INTERVAL: Duration = Duration::from_secs(2);
/// Brokers learn of a change a moment after their controller has answered.
const SETTLING: Duration = Duration::from_millis(30);
const MOST_ROUNDS: usize = 20;

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let (mut backoff, mut problems) = (running.backoff(), BTreeSet::new());
    let (mut differences, mut unavailable) = (Vec::new(), Unavailable::default());
    let mut listed: Option<(Instant, u64)> = None;
    let is_wanted = || running.listings.load(Ordering::Relaxed) < running.listings_wanted.load(Ordering::Relaxed);
    while !running.is_stopped() {
        let reloads = running.reloads();
        if is_wanted()
            || listed.is_none_or(|(at, reloads_then)| at.elapsed() >= LISTING_INTERVAL || reloads != reloads_then)
        {
            let prepared = running.unless_outage(&mut backoff, prepare(running, listed.is_none()))?;
            let Some((plan, found)) = prepared else {
                measure(running, &mut unavailable);
                continue;
            };
            running.report_new_problems("topic", &mut problems, found);
            report_differences(running, &mut differences, plan.differences());
            publish(running, &plan);
            listed = Some((Instant::now(), reloads));
        }
        measure(running, &mut unavailable);
        running.sleep(LAG_INTERVAL, || is_wanted() || running.reloads() != reloads);
    }
    Ok(())
}

/// After each change it looks again, as another link may have claimed the same name at the same time.
fn prepare(running: &RunningLink, is_first: bool) -> Result<(TopicPlan, BTreeSet<String>), Error> {
    if is_first {
        running.sides.target.check_fencing()?;
    }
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
            return Ok((plan, problems));
        }
        std::thread::sleep(SETTLING);
    }
}

fn publish(running: &RunningLink, plan: &TopicPlan) {
    let pairs = || plan.pairs().filter(|pair| !pair.is_finishing());
    let largest_batch = pairs()
        .flat_map(|pair| ["max.message.bytes", "segment.bytes"].map(|name| pair.copy.as_ref()?.number(name)))
        .flatten()
        .min();
    let copies = Copies {
        source_id: plan.source.id.clone(),
        echoes_of: running.link().merge.then(|| plan.target.id.clone()),
        partition_pairs: pairs().flat_map(TopicPair::ready_partition_pairs).collect(),
        largest_batch: largest_batch.unwrap_or(USUAL_LARGEST_BATCH).unsigned_abs(),
    };
    let finishing = plan.pairs().count() - pairs().count();
    running.gauges.set_problems("finishing", finishing);
    let mut published = running.copies.lock();
    if published.as_deref() != Some(&copies) {
        let topics = copies.partition_pairs.iter().filter(|pair| pair.source.index == 0).count();
        let ended = match finishing + plan.finished().count() {
            0 => String::new(),
            count => format!("; `mirror finish` has ended it for {count}"),
        };
        tracing::info!("link {}: copying {}{ended}", running.name, plural(topics as u64, "topic"));
        *published = Some(Arc::new(copies));
    }
    running.listings.fetch_add(1, Ordering::Relaxed);
}

fn report_differences(running: &RunningLink, known: &mut Vec<SettingDifference>, found: Vec<SettingDifference>) {
    found.iter().filter(|it| !known.contains(it)).for_each(|it| tracing::warn!("link {}: {it}", running.name));
    let labels = |it: &SettingDifference| {
        let affects_records = it.affects_records.to_string();
        vec![("topic", it.topic.clone()), ("setting", it.setting.clone()), ("affects_records", affects_records)]
    };
    running.gauges.raise_only(SETTING_DIFFERS, found.iter().map(labels));
    *known = found;
}

/// Brings the lag and the stops of this worker's partitions into the metrics. `unavailable` are those of the last look.
fn measure(running: &RunningLink, unavailable: &mut Unavailable) {
    let positions = running.positions.lock().clone();
    let partitions: Vec<Partition> = positions.keys().cloned().collect();
    // The next listing tells whether this was an outage or a deleted topic.
    let Ok(ends) = running.sides.source.cluster.available_ends(&partitions) else { return };
    let lags =
        positions.iter().filter_map(|(partition, it)| u64::try_from(ends.found.get(partition)? - it.copied()).ok());
    running.tally.set_lag(&running.name, (!positions.is_empty()).then(|| lags.sum()));

    if ends.unavailable.0.keys().any(|partition| !unavailable.contains(partition)) {
        tracing::warn!("link {}: the source cannot deliver {}", running.name, ends.unavailable);
    }
    unavailable.clone_from(&ends.unavailable);

    let stopped = |(partition, progress): (&Partition, &Progress)| {
        let unavailable = ends.unavailable.contains(partition).then_some(Cause::Unavailable);
        let cause = progress.note.stop.as_ref().map(|stop| stop.cause).or(unavailable)?;
        Some(vec![
            ("topic", partition.topic.clone()),
            ("partition", partition.index.to_string()),
            ("cause", cause.name()),
        ])
    };
    running.gauges.raise_only(PARTITION_STOPPED, positions.iter().filter_map(stopped));
    let sum = |of: fn(&Note) -> u32| positions.values().map(|it| u64::from(of(&it.note))).sum();
    running.gauges.set_losses(sum(|note| note.missed), sum(|note| note.truncations));
}
