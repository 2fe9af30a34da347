//! Gives each copy its claim, and then its topic, partitions and settings.

use replay_common::Error;
use replay_kafka::{Admin, Described, TopicSettings};

use super::decision::{TopicPair, View};
use super::plan::TopicPlan;
use crate::claims::{self, Claim};
use crate::cluster::Sides;
use crate::outage;

/// Topic settings that are not copied: they describe the cluster, or would change or refuse the records' timestamps.
const NOT_FOLLOWED: [&str; 7] = [
    "follower.replication.throttled.replicas",
    "leader.replication.throttled.replicas",
    "message.timestamp.before.max.ms",
    "message.timestamp.difference.max.ms",
    "message.timestamp.type",
    "min.insync.replicas",
    "unclean.leader.election.enable",
];
/// A claim whose topic is still missing after this long is left over from a deleted topic.
const ABANDONED_AFTER_MS: i64 = 60_000;
/// Kafka's default.
const USUAL_LARGEST_BATCH: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Provisioned {
    /// Whether the plan is out of date now.
    pub changed: bool,
    pub problems: Vec<String>,
    pub largest_batch: u64,
}

pub(super) fn provision(sides: &Sides, plan: &TopicPlan, merge: bool) -> Result<Provisioned, Error> {
    let mut provisioned = Provisioned::default();
    // A topic is listed without partitions while it is being made or deleted.
    let pairs: Vec<&TopicPair> =
        plan.pairs().filter(|pair| pair.source_partitions > 0 && pair.target_partitions != Some(0)).collect();
    if pairs.is_empty() {
        return Ok(provisioned);
    }
    let originals =
        Admin::new(&sides.source.properties)?.describe(&pairs.iter().map(|it| &*it.source).collect::<Vec<_>>())?;
    // With the target's defaults, the copy of a compacted topic would lose its old records.
    let (pairs, unknown): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|pair| pair.copy_exists() || originals.contains_key(&pair.source));
    provisioned.problems.extend(unknown.iter().map(|pair| {
        let remedy = format!("Grant DescribeConfigs on it, or make {} by hand.", pair.target);
        format!("topic {} is not copied: the source does not tell its settings. {remedy}", pair.source)
    }));
    if pairs.is_empty() {
        return Ok(provisioned);
    }
    let admin = Admin::new(&sides.target.properties)?;
    let copies = admin.describe(&pairs.iter().map(|it| &*it.target).collect::<Vec<_>>())?;
    provisioned.largest_batch = copies.values().filter_map(|it| it.largest_batch).min().unwrap_or(USUAL_LARGEST_BATCH);

    let now = chrono::Utc::now().timestamp_millis();
    let (mut claims, mut writes) = (Vec::new(), Vec::new());
    for pair in &pairs {
        let mut claim = claim_for(pair, &plan.target, merge, now);
        if let Some(original) = originals.get(&pair.source) {
            provisioned.follow(&admin, pair, original, copies.get(&pair.target), &mut claim)?;
        }
        let abandoned = |it: &&Claim| !pair.copy_exists() && is_abandoned(it, now) && it.key() != claim.key();
        writes.extend(plan.target.claims.on(&pair.target).into_iter().filter(abandoned).map(|it| (it.key(), None)));
        if pair.claim.as_ref() != Some(&claim) {
            writes.push((claim.key(), Some(claim.clone())));
        }
        claims.push(claim);
    }
    if !writes.is_empty() {
        create_claims_topic(&admin, &plan.target)?;
        sides.target.write_claims(&writes)?;
        provisioned.changed = true;
    }
    for (pair, claim) in pairs.into_iter().zip(claims) {
        provisioned.make_room(&admin, pair, &claim)?;
    }
    Ok(provisioned)
}

impl Provisioned {
    /// Brings the source's settings into the claim, once the copy has them or if it is still to be made.
    fn follow(
        &mut self,
        admin: &Admin,
        pair: &TopicPair,
        original: &Described,
        copy: Option<&Described>,
        claim: &mut Claim,
    ) -> Result<(), Error> {
        let mut wanted = original.settings.clone();
        wanted.retain(|name, _| !NOT_FOLLOWED.contains(&name.as_str()));
        if pair.copy_exists() {
            // A merged topic has no single source to follow.
            let Some(copy) = copy.filter(|_| !pair.is_merged) else { return Ok(()) };
            let settings = with_changes(&copy.settings, &claim.settings, &wanted);
            if settings != copy.settings
                && let Err(code) = admin.alter(&pair.target, &settings)?
            {
                self.problems
                    .push(format!("{} lacks the settings of its source: {code}. Set them by hand.", pair.target));
                return Ok(());
            }
        }
        claim.settings = wanted;
        Ok(())
    }

    fn make_room(&mut self, admin: &Admin, pair: &TopicPair, claim: &Claim) -> Result<(), Error> {
        let (topic, partitions) = (&pair.target, pair.source_partitions);
        let answer = match pair.target_partitions {
            None => admin
                .create(&[topic], partitions as i32, Admin::BROKERS_DEFAULT, &claim.settings)?
                .map_err(|(_, code)| code),
            Some(existing) if existing < partitions => admin.grow(topic, partitions)?,
            Some(_) => return Ok(()),
        };
        match answer {
            Ok(()) => self.changed = true,
            Err(code) => self.problems.push(format!(
                "topic {} is not copied in full: the target refuses to make {topic} with {partitions} partitions: \
                 {code}. Make it so by hand.",
                pair.source
            )),
        }
        Ok(())
    }
}

fn create_claims_topic(admin: &Admin, target: &View) -> Result<(), Error> {
    if target.topics.contains_key(claims::TOPIC) {
        return Ok(());
    }
    let compacted = TopicSettings::from([("cleanup.policy".into(), "compact".into())]);
    admin.create(&[claims::TOPIC], 1, Admin::BROKERS_DEFAULT, &compacted)?.map_err(|(_, code)| {
        outage(format!(
            "cannot create {} on the target: {code}; create it with one partition and `cleanup.policy=compact`",
            claims::TOPIC
        ))
    })
}

fn claim_for(pair: &TopicPair, target: &View, merge: bool, now: i64) -> Claim {
    let kept = pair.claim.clone().filter(|claim| pair.copy_exists() || !is_abandoned(claim, now));
    let kept = kept.unwrap_or_else(|| Claim { claimed_at: now, ..Claim::default() });
    let since = match pair.claim {
        _ if !pair.copy_exists() => Vec::new(),
        Some(_) => kept.since.clone(),
        None => target.filled.get(&pair.target).cloned().unwrap_or_default(),
    };
    let (topic, source_topic, route) = (pair.target.clone(), pair.source.clone(), pair.route.clone());
    Claim { version: claims::VERSION, topic, source_topic, route, merge, since, ..kept }
}

fn is_abandoned(claim: &Claim, now: i64) -> bool {
    now.saturating_sub(claim.claimed_at) > ABANDONED_AFTER_MS
}

/// Applies what has changed on the source, so that what an operator has set on the copy stays.
fn with_changes(copy: &TopicSettings, before: &TopicSettings, now: &TopicSettings) -> TopicSettings {
    let mut settings = copy.clone();
    settings.retain(|name, _| now.contains_key(name) || !before.contains_key(name));
    let changed = now.iter().filter(|(name, value)| before.get(*name) != Some(value));
    settings.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_changed_on_the_source_changes_on_the_copy() {
        let of = |text: &str| text.split(' ').map(|it| (it[..1].to_owned(), it[1..].to_owned())).collect();
        assert_eq!(with_changes(&of("a9 b1 c1 d9"), &of("a1 b1 c1"), &of("a1 b2 e1")), of("a9 b2 d9 e1"));
    }
}
