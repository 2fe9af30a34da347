//! Gives each copy its claim, and then its topic, partitions and settings.

use rdkafka::error::RDKafkaErrorCode as Code;
use replay_common::Error;
use replay_kafka::{Admin, TopicSettings};

use super::decision::{TopicPair, View};
use super::plan::TopicPlan;
use super::settings;
use crate::claims::{self, Claim};
use crate::cluster::Sides;
use crate::outage;

/// A claim whose topic is still missing after this long is left over from a deleted topic.
const ABANDONED_AFTER_MS: i64 = 60_000;
pub(crate) const CREATE_BY_HAND: &str = "Create that topic, or add its partitions, by hand.";

#[derive(Default)]
pub(super) struct Provisioned {
    /// Whether the plan is out of date now.
    pub changed: bool,
    pub problems: Vec<String>,
}

/// What the target says to a copy that is still to be made.
pub(crate) struct Creation {
    /// Those of its settings that the target takes.
    accepted: TopicSettings,
    pub rejected: Vec<String>,
    /// Why it cannot be made even without settings.
    pub refusal: Option<String>,
}

pub(super) fn provision(sides: &Sides, plan: &TopicPlan, merge: bool) -> Result<Provisioned, Error> {
    let mut provisioned = Provisioned::default();
    // A topic is listed without partitions while it is being made or deleted.
    let is_listed = |pair: &&TopicPair| pair.source_partitions > 0 && pair.target_partitions != Some(0);
    let pairs: Vec<&TopicPair> = plan.pairs().filter(is_listed).filter(|pair| !pair.is_finishing()).collect();
    if pairs.is_empty() {
        return Ok(provisioned);
    }
    let (admin, now) = (sides.target.admin()?, chrono::Utc::now().timestamp_millis());
    let mut writes = Vec::new();
    for pair in &pairs {
        let mut claim = claim_for(pair, &plan.target, merge, now);
        provisioned.follow(&admin, pair, &mut claim)?;
        let abandoned = |it: &&Claim| !pair.copy_exists() && is_abandoned(it, now) && it.key() != claim.key();
        writes.extend(plan.target.claims.on(&pair.target).into_iter().filter(abandoned).map(|it| (it.key(), None)));
        if pair.claim.as_ref() != Some(&claim) {
            provisioned.changed |= pair.claim.is_none();
            writes.push((claim.key(), Some(claim)));
        }
    }
    if !writes.is_empty() {
        create_claims_topic(&admin, &plan.target)?;
        sides.target.write_claims(&writes)?;
    }
    for pair in pairs {
        provisioned.make_room(&admin, pair)?;
    }
    Ok(provisioned)
}

impl Provisioned {
    /// Changes the copy's settings. The claim gets a setting only once the copy is seen to follow it.
    fn follow(&mut self, admin: &Admin, pair: &TopicPair, claim: &mut Claim) -> Result<(), Error> {
        // A merged topic has no single source to follow.
        let (Some(original), Some(copy), false) = (&pair.original, &pair.copy, pair.is_merged) else { return Ok(()) };
        let followed = settings::followed(original, copy, &claim.settings);
        if followed != copy.settings {
            let would_alter = |settings: &TopicSettings| admin.would_alter(&pair.target, settings);
            let mut kept = copy.settings.clone();
            kept.retain(|name, _| followed.contains_key(name));
            let accepted = accepted_part(&followed, kept, would_alter)?;
            self.changed |= accepted != copy.settings && admin.alter(&pair.target, &accepted)?.is_ok();
        }
        let is_pending = |name: &String| followed.get(name) != copy.settings.get(name);
        claim.settings.retain(|name, _| is_pending(name));
        claim.settings.extend(settings::wanted(original, Some(copy)).into_iter().filter(|(name, _)| !is_pending(name)));
        Ok(())
    }

    fn make_room(&mut self, admin: &Admin, pair: &TopicPair) -> Result<(), Error> {
        let (topic, partitions) = (&pair.target, pair.source_partitions);
        let answer = match pair.target_partitions {
            None => admin
                .create(&[topic], partitions as i32, Admin::BROKERS_DEFAULT, &try_creating(admin, pair)?.accepted)?
                .map_err(|(_, code)| code),
            Some(existing) if existing < partitions => admin.grow(topic, partitions)?,
            Some(_) => return Ok(()),
        };
        match answer {
            Ok(()) => self.changed = true,
            Err(code) => self.problems.push(format!("{}. {CREATE_BY_HAND}", refusal(pair, code))),
        }
        Ok(())
    }
}

/// It creates nothing.
pub(crate) fn try_creating(admin: &Admin, pair: &TopicPair) -> Result<Creation, Error> {
    let wanted = pair.original.as_ref().map(|original| settings::wanted(original, None)).unwrap_or_default();
    let would_create = |it: &TopicSettings| admin.would_create(&pair.target, pair.source_partitions as i32, it);
    let accepted = accepted_part(&wanted, TopicSettings::new(), would_create)?;
    let answer = if accepted.is_empty() { would_create(&accepted)? } else { Ok(()) };
    let rejected = wanted.into_keys().filter(|name| answer.is_ok() && !accepted.contains_key(name)).collect();
    Ok(Creation { accepted, rejected, refusal: answer.err().map(|code| refusal(pair, code)) })
}

fn refusal(TopicPair { source, target, source_partitions, .. }: &TopicPair, code: Code) -> String {
    format!(
        "topic {source} is not copied in full: the target refuses to create {target} with {source_partitions} partitions: {code}"
    )
}

/// The brokers refuse all settings for the sake of one, and librdkafka does not tell which. So each is added to `base`
/// in turn. There are two passes, as a setting may need a later one.
fn accepted_part(
    wanted: &TopicSettings,
    mut base: TopicSettings,
    try_out: impl Fn(&TopicSettings) -> Result<Result<(), Code>, Error>,
) -> Result<TopicSettings, Error> {
    match try_out(wanted)? {
        Ok(()) => return Ok(wanted.clone()),
        Err(Code::InvalidConfig | Code::PolicyViolation | Code::InvalidRequest) => {}
        Err(_) => return Ok(base),
    }
    for (name, value) in wanted.iter().chain(wanted) {
        let mut tried = base.clone();
        if tried.insert(name.clone(), value.clone()).as_ref() != Some(value) && try_out(&tried)?.is_ok() {
            base = tried;
        }
    }
    Ok(base)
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
    let mut claim = kept.unwrap_or_else(|| Claim { claimed_at: now, ..Claim::default() });
    if !pair.copy_exists() {
        claim = Claim { claimed_at: claim.claimed_at, ..Claim::default() };
    } else if pair.claim.is_none() {
        let filled = target.filled.get(&pair.target).cloned();
        claim.since = filled.or(pair.way_back.as_ref().map(|it| it.since.clone())).unwrap_or_default();
        (claim.turn, claim.from) = pair.way_back.as_ref().map(|it| (it.turn, it.from.clone())).unwrap_or_default();
    }
    let (topic, source_topic, route) = (pair.target.clone(), pair.source.clone(), pair.route.clone());
    Claim { topic, source_topic, route, merge, ..claim }.versioned()
}

fn is_abandoned(claim: &Claim, now: i64) -> bool {
    now.saturating_sub(claim.claimed_at) > ABANDONED_AFTER_MS
}
