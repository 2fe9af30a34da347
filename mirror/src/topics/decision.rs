//! Whether a topic is copied: loops, changed names, and topics that are in the way. Pure.

use std::collections::BTreeMap;

use replay_kafka::Partition;

use crate::claims::{Claim, Claims};
use crate::copies::PartitionPair;
use crate::{Link, Skip};

const OTHER_NAME: &str = "Choose another `topic_name_transform`, or `exclude` the topic.";
const IN_THE_WAY: &str = "Delete that topic, choose another `topic_name_transform`, or set `merge: true` to share it.";

/// What is known of one cluster.
#[derive(Default)]
pub(super) struct View {
    pub id: String,
    /// With the number of their partitions.
    pub topics: BTreeMap<String, usize>,
    pub claims: Claims,
    /// The ends of the topics that a link wants, and that hold records without its claim.
    pub filled: BTreeMap<String, Vec<i64>>,
}

pub(crate) enum Verdict {
    Copy(Box<TopicPair>),
    /// On purpose, and why.
    Skipped(String),
    Blocked(Obstacle),
}

pub(crate) struct Obstacle {
    pub what: String,
    pub remedy: &'static str,
    /// Whether a worker refuses to start.
    pub is_fatal: bool,
}

/// A topic and its copy.
pub(crate) struct TopicPair {
    pub source: String,
    pub target: String,
    pub is_merged: bool,
    pub(super) source_partitions: usize,
    /// `None` until the copy exists.
    pub(super) target_partitions: Option<usize>,
    /// The route that its claim should have.
    pub(super) route: Vec<String>,
    /// This source's claim on the target topic, as it is stored.
    pub(super) claim: Option<Claim>,
}

impl TopicPair {
    pub(super) fn copy_exists(&self) -> bool {
        self.target_partitions.is_some()
    }

    /// One for each partition of the source.
    pub(crate) fn partition_pairs(&self) -> impl Iterator<Item = PartitionPair> {
        (0..self.source_partitions).map(|index| PartitionPair {
            source: Partition { topic: self.source.clone(), index: index as i32 },
            target: Partition { topic: self.target.clone(), index: index as i32 },
            is_merged: self.is_merged,
            since: self.claim.as_ref().and_then(|claim| claim.since.get(index).copied()).unwrap_or(0),
        })
    }

    /// Those whose target exists and is claimed.
    pub(crate) fn ready_partition_pairs(&self) -> impl Iterator<Item = PartitionPair> {
        self.partition_pairs().take(self.claim.as_ref().and(self.target_partitions).unwrap_or(0))
    }
}

pub(super) fn decide(link: &Link, name: &str, source: &View, target: &View, may_rename: bool) -> Verdict {
    let copy = match link.topics.on_target(name) {
        Ok(copy) => copy,
        Err(illegal @ Skip::Illegal { .. }) => return blocked(illegal.to_string(), OTHER_NAME),
        Err(skip) => return Verdict::Skipped(skip.to_string()),
    };
    if source.id == target.id && copy == name {
        return blocked("it would be its own copy, as both aliases name one cluster".into(), OTHER_NAME);
    }
    if source.claims.has_unreadable(name) || target.claims.has_unreadable(&copy) {
        return blocked(format!("this release cannot read a claim on it or on {copy}"), "Upgrade `replay`.");
    }
    let (upstream, claims) = (source.claims.on(name), target.claims.on(&copy));
    let exists = target.topics.contains_key(&copy);
    let own = claims.iter().copied().find(|claim| claim.source_id() == source.id);

    for returning in upstream.iter().filter(|claim| claim.route.contains(&target.id)) {
        match (exists, link.merge, returning.merge) {
            (true, true, true) => {}
            (true, false, false) if own.is_none() => return came_from_the_target(),
            (true, ..) => return blocked("it is written at both ends".into(), "Set `merge: true` on both links."),
            (false, ..) => return came_from_the_target(),
        }
    }
    if own.is_none()
        && !may_rename
        && let Some(earlier) = earlier_copy(name, source, target)
    {
        let what = format!("its copy is {earlier}, but the transform now gives {copy}");
        let remedy = "Restore `topic_name_transform`, or run `mirror --rename` to start a new copy under the new name.";
        return Verdict::Blocked(Obstacle { what, remedy, is_fatal: true });
    }
    if exists && let Some(obstacle) = target_conflict(link, name, &copy, own, target) {
        return obstacle;
    }

    let mut route: Vec<String> = Vec::new();
    for id in upstream.iter().flat_map(|claim| &claim.route).filter(|id| **id != source.id).chain([&source.id]) {
        if !route.contains(id) {
            route.push(id.clone());
        }
    }
    Verdict::Copy(Box::new(TopicPair {
        source: name.to_owned(),
        is_merged: link.merge || (exists && claims.iter().any(|claim| claim.merge)),
        source_partitions: source.topics.get(name).copied().unwrap_or(0),
        target_partitions: target.topics.get(&copy).copied(),
        target: copy,
        route,
        claim: own.cloned(),
    }))
}

fn earlier_copy<'a>(name: &str, source: &View, target: &'a View) -> Option<&'a str> {
    let is_ours = |claim: &&Claim| claim.source_topic == name && claim.source_id() == source.id;
    target.claims.all().filter(is_ours).map(|it| it.topic.as_str()).find(|it| target.topics.contains_key(*it))
}

/// Why the link may not write into `copy`, which exists.
fn target_conflict(link: &Link, name: &str, copy: &str, own: Option<&Claim>, target: &View) -> Option<Verdict> {
    let is_copy_of = |claim: &Claim| {
        format!("{copy} on the target is the copy of {} from the cluster {}", claim.source_topic, claim.source_id())
    };
    // Stamps name a cluster and no topic, so two topics of one cluster cannot even be merged.
    if let Some(own) = own.filter(|own| own.source_topic != name) {
        return Some(blocked(is_copy_of(own), OTHER_NAME));
    }
    if link.merge {
        return None;
    }
    let mut earlier = target.claims.on(copy).into_iter().take_while(|claim| Some(*claim) != own);
    if let Some(rival) = earlier.find(|claim| own.is_none() || !claim.merge) {
        return Some(blocked(is_copy_of(rival), IN_THE_WAY));
    }
    let is_foreign = own.is_none() && target.filled.contains_key(copy);
    is_foreign.then(|| blocked(format!("{copy} on the target holds records and is not its copy"), IN_THE_WAY))
}

fn came_from_the_target() -> Verdict {
    Verdict::Skipped("came from the target".into())
}

fn blocked(what: String, remedy: &'static str) -> Verdict {
    Verdict::Blocked(Obstacle { what, remedy, is_fatal: false })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::VERSION;
    use crate::config::tests::link;

    /// Words are `topic`, `topic!` with records, or claims in their order: `topic<source topic<route`, `+` if merged.
    fn view(id: &str, words: &str) -> View {
        let mut view = View { id: id.into(), ..View::default() };
        for (index, word) in words.split_whitespace().enumerate() {
            if let [topic, source_topic, route] = word.trim_end_matches('+').split('<').collect::<Vec<_>>()[..] {
                let claim = Claim {
                    version: VERSION,
                    topic: topic.into(),
                    source_topic: source_topic.into(),
                    route: route.chars().map(String::from).collect(),
                    merge: word.ends_with('+'),
                    claimed_at: index as i64,
                    ..Claim::default()
                };
                view.claims.apply(claim.key().as_bytes(), Some(&serde_json::to_vec(&claim).unwrap()));
            } else {
                view.topics.insert(word.trim_end_matches('!').into(), 1);
                view.filled.extend(word.strip_suffix('!').map(|name| (name.into(), vec![1])));
            }
        }
        view
    }

    #[test]
    fn a_topic_goes_where_it_has_not_been_and_overwrites_nothing() {
        let (same, merge) = ("topic_name_transform: {type: none}", "merge: true, topic_name_transform: {type: none}");
        for (keys, source, target, expected) in [
            ("", "", "", "t.old by A"),
            ("", "t<x<DC", "t.old", "t.old by DCA"),
            ("", "t<x<B", "", "came from the target"),
            ("", "t<x<BC", "", "came from the target"),
            (same, "t<t<B", "t!", "came from the target"),
            (same, "t<t<B", "t t<t<A", "it is written at both ends"),
            (same, "t<t<B+", "t!", "it is written at both ends"),
            (merge, "t<t<B", "t!", "it is written at both ends"),
            (merge, "t<t<AB+", "t!", "merged t by BA"),
            ("merge: true", "t<t<B+", "t!", "came from the target"),
            (same, "", "t!", "t on the target holds records"),
            (same, "", "t! t<t<A", "t by A"),
            (same, "", "t t<t<C", "t on the target is the copy of t from the cluster C"),
            (same, "", "t<t<C", "t by A"),
            (same, "", "t t<t<C t<t<A", "t on the target is the copy of t from the cluster C"),
            (same, "", "t t<t<A t<t<C", "t by A"),
            (same, "", "t t<t<A t<t<C+", "merged t by A"),
            (merge, "", "t t<u<A+", "t on the target is the copy of u"),
            (same, "", "t.old t.old<t<A", "its copy is t.old, but"),
            (same, "", "t.old<t<A", "t by A"),
            (same, "", "t.old t.old<t<A t t<t<A", "t by A"),
        ] {
            let link = link(&format!("topics: t, {keys}")).unwrap();
            let found = match decide(&link, "t", &view("A", &format!("t {source}")), &view("B", target), false) {
                Verdict::Copy(it) => {
                    format!("{}{} by {}", if it.is_merged { "merged " } else { "" }, it.target, it.route.concat())
                }
                Verdict::Skipped(why) | Verdict::Blocked(Obstacle { what: why, .. }) => why,
            };
            assert!(found.starts_with(expected), "{keys} | {source} | {target}: {found}");
        }
    }
}
