//! Ends a link.
//!
//! Workers may still run, so it takes two steps. First each claim says `finishing`, and the workers leave the link's
//! group. Nothing can be copied after that, so the logs' ends hold, and go into the withdrawn claims. If the source has
//! moved in between, the claims are put back.

use std::ops::Range;
use std::time::{Duration, Instant};

use replay_common::{Error, ErrorKind};
use replay_kafka::{Offsets, Partition, first_few};

use crate::access;
use crate::claims::{Claim, CutOver};
use crate::copies::PartitionPair;
use crate::groups::{Groups, end_of_copied};
use crate::inspection::{Inspection, Inspector};
use crate::topics::{TopicPair, at_the_end};
use crate::wait::{check_can_end, what_is_left};

/// A worker lists its topics every 10 s, and a dead one is a member until its session times out.
const WORKERS_LEAVE_WITHIN: Duration = Duration::from_secs(90);
const LOOK: Duration = Duration::from_millis(200);

pub struct Finished {
    /// The source's names and the target's.
    pub topics: Vec<(String, String)>,
    pub rules_added: usize,
}

/// The source must not grow for `quiet`. With `dry_run` it writes nothing. It may be run again after any failure. Blocks.
pub fn finish(inspector: &Inspector, quiet: Duration, dry_run: bool) -> Result<Finished, Error> {
    let mut inspection = inspector.inspect(false)?;
    let names = |pair: &TopicPair| (pair.source.clone(), pair.target.clone());
    let topics: Vec<_> = inspection.plan.pairs().chain(inspection.plan.finished()).map(names).collect();
    if inspection.plan.pairs().next().is_some() {
        let ended = check_is_done(inspector, &inspection, None).and_then(|ends| {
            std::thread::sleep(quiet);
            check_is_done(inspector, &inspector.inspect(false)?, Some(&ends))?;
            if dry_run { Ok(()) } else { withdraw_claims(inspector, &inspection, &ends) }
        });
        if let Err(error) = ended {
            if !dry_run && let Err(error) = go_on_copying(inspector) {
                tracing::error!("the link may stay paused until `mirror finish` is run again: {error}");
            }
            return Err(error);
        }
        inspection = inspector.inspect(false)?;
    }
    // First, so that a stray record in one topic does not keep producers from the others.
    let rules_added = open_to_producers(inspector, &inspection, dry_run)?;
    if let Some(problem) = inspection.blocked_topics().into_iter().next() {
        return Err(problem.into());
    }
    if topics.is_empty() {
        return Err(Error::setup("the link copies no topic", "`mirror --dry-run` says why each is skipped."));
    }
    Ok(Finished { topics, rules_added })
}

/// Returns the source's ends, which must be those of `before`.
fn check_is_done(inspector: &Inspector, inspection: &Inspection, before: Option<&Offsets>) -> Result<Offsets, Error> {
    let (pairs, groups) = (inspection.partition_pairs(), inspector.groups(inspection)?);
    check_can_end(inspection, &groups, false)?;
    inspector.access_among(&pairs, &groups)?;
    let partitions: Vec<Partition> = pairs.into_iter().map(|pair| pair.source).collect();
    let ends = inspector.with_retries(|| inspector.sides.source.cluster.written_ends(&partitions))?;
    // A log that ends past what readers see has an open transaction.
    let grows = |(partition, end): &(&Partition, &i64)| {
        inspection.positions.get(*partition).is_some_and(|it| it.end != **end)
            || before.is_some_and(|ends| ends.get(*partition) != Some(end))
    };
    let growing: Vec<&Partition> = ends.iter().filter(grows).map(|(partition, _)| partition).collect();
    if !growing.is_empty() {
        let problem = format!("the source still grows: {}", first_few(growing.iter()));
        return Err(Error::setup(problem, "Stop its producers, and run `mirror wait`."));
    }
    match what_is_left(inspection, &ends, &groups) {
        Some(left) => {
            Err(Error::setup(left, "Stop the source's producers, and run `mirror wait` while the link runs."))
        }
        None => Ok(ends),
    }
}

fn withdraw_claims(inspector: &Inspector, inspection: &Inspection, source_ends: &Offsets) -> Result<(), Error> {
    write_claims(inspector, inspection.plan.pairs(), |_, claim| Ok(Claim { finishing: true, ..claim }))?;
    let deadline = Instant::now() + WORKERS_LEAVE_WITHIN;
    while inspector.group.members().is_none_or(|members| !members.is_empty()) {
        if Instant::now() >= deadline {
            let problem = format!("workers are still in the group {}", inspector.group.name);
            return Err(Error::setup(problem, "Stop them, or give `finish` a config that selects all their topics."));
        }
        std::thread::sleep(LOOK);
    }
    let inspection = inspector.inspect(false)?;
    check_is_done(inspector, &inspection, Some(source_ends))?;
    write_claims(inspector, inspection.plan.pairs(), |pair, claim| {
        let pairs: Vec<PartitionPair> = pair.partition_pairs().collect();
        let copies: Vec<Partition> = pairs.iter().map(|it| it.target.clone()).collect();
        let extents = inspector.with_retries(|| inspector.sides.target.settled_extents(&copies))?;
        let end = |(pair, extent): (&PartitionPair, Range<i64>)| match pair.is_merged {
            true => Ok(extent.end),
            false => inspector.with_retries(|| end_of_copied(&inspector.sides, pair, extent.clone())),
        };
        let cut_over = CutOver {
            source_ends: pairs.iter().filter_map(|it| source_ends.get(&it.source).copied()).collect(),
            ends: pairs.iter().zip(extents).map(end).collect::<Result<_, _>>()?,
            topic_id: inspection.plan.target.topic_id(&pair.target),
            source_topic_id: inspection.plan.source.topic_id(&pair.source),
        };
        Ok(Claim { finishing: false, cut_over: Some(cut_over), ..claim })
    })
}

fn go_on_copying(inspector: &Inspector) -> Result<(), Error> {
    let claims = inspector.with_retries(|| inspector.sides.target.claims_if_any())?;
    let source_id = inspector.sides.source.id()?;
    let is_ours =
        |it: &&Claim| it.source_id() == source_id && inspector.link.topics.on_target(&it.source_topic).is_ok();
    let paused = claims.all().filter(|it| it.finishing).filter(is_ours);
    store(inspector, paused.map(|it| Claim { finishing: false, ..it.clone() }).collect())
}

fn write_claims<'a>(
    inspector: &Inspector,
    pairs: impl Iterator<Item = &'a TopicPair>,
    change: impl Fn(&TopicPair, Claim) -> Result<Claim, Error>,
) -> Result<(), Error> {
    store(inspector, pairs.filter_map(|pair| Some(change(pair, pair.claim.clone()?))).collect::<Result<_, _>>()?)
}

fn store(inspector: &Inspector, claims: Vec<Claim>) -> Result<(), Error> {
    let writes: Vec<_> = claims.into_iter().map(|claim| (claim.key(), Some(claim.versioned()))).collect();
    if writes.is_empty() { Ok(()) } else { inspector.with_retries(|| inspector.sides.target.write_claims(&writes)) }
}

/// Gives the copies the settings and the access rules that were held back. Returns the number of rules.
fn open_to_producers(inspector: &Inspector, inspection: &Inspection, dry_run: bool) -> Result<usize, Error> {
    let ended = || inspection.plan.finished().chain(inspection.plan.pairs().filter(|_| dry_run));
    let admin = inspector.sides.target.admin()?;
    // Once the way back runs, the source has a copy's settings itself.
    let is_returning = |pair: &TopicPair| inspection.plan.source.is_copy_from(&pair.source, &inspection.plan.target.id);
    for pair in ended().filter(|pair| !dry_run && !pair.is_merged && !is_returning(pair)) {
        let Some((original, copy)) = pair.original.as_ref().zip(pair.copy.as_ref()) else { continue };
        let settings = at_the_end(original, copy);
        if settings != copy.settings
            && let Err(code) = inspector.with_retries(|| admin.alter(&pair.target, &settings))?
        {
            tracing::warn!(
                "{} lacks its source's `message.timestamp` settings: {code}. Set them by hand.",
                pair.target
            );
        }
    }
    if !inspector.link.acls {
        return Ok(0);
    }
    let pairs: Vec<PartitionPair> = ended().flat_map(TopicPair::partition_pairs).collect();
    let groups = inspector.groups_among(&pairs, &[], &Groups::default())?;
    let mut plan = inspector.access_among(&pairs, &groups)?;
    plan.missing.append(&mut plan.held_back);
    if !dry_run && !plan.missing.is_empty() {
        inspector.with_retries(|| access::add(&inspector.sides, &plan.missing))?;
        // Brokers learn of a rule a moment after their controller has answered.
        inspector.with_retries(|| {
            match access::AccessPlan::take(&inspector.sides, &pairs, &[], None)?.held_back.first() {
                Some(rule) => {
                    Err(Error::new(ErrorKind::Outage, format!("the target does not show the rule yet: {rule}")))
                }
                None => Ok(()),
            }
        })?;
    }
    Ok(plan.missing.len())
}
