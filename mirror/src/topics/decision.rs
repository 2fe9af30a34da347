//! Whether a topic is copied: loops, changed names, cut-overs, and topics that are in the way. Pure.

use std::collections::BTreeMap;

use replay_common::text::plural;
use replay_kafka::{Described, Partition, TopicDetails, Unavailable};

use crate::claims::{Claim, Claims, CutOver};
use crate::copies::PartitionPair;
use crate::{Link, Skip};

const OTHER_NAME: &str = "Choose another `topic_name_transform`, or `exclude` the topic.";
const IN_THE_WAY: &str = "Delete that topic, choose another `topic_name_transform`, or set `merge: true` to share it.";

/// What is known of one cluster.
#[derive(Default)]
pub(crate) struct View {
    pub id: String,
    /// With the number of their partitions.
    pub topics: BTreeMap<String, usize>,
    pub claims: Claims,
    /// These two are of the topics that the link selects, or would name.
    pub details: BTreeMap<String, TopicDetails>,
    pub settings: BTreeMap<String, Described>,
    /// The ends of the topics that hold records: copies without the link's claim, and sources after a cut-over.
    pub filled: BTreeMap<String, Vec<i64>>,
    /// Those of them that cannot tell, and why.
    pub silent: BTreeMap<String, String>,
}

impl View {
    pub(crate) fn topic_id(&self, topic: &str) -> Option<String> {
        self.details.get(topic)?.id.clone()
    }

    pub(crate) fn is_copy_from(&self, topic: &str, source_id: &str) -> bool {
        self.claims.on(topic).iter().any(|claim| claim.source_id() == source_id)
    }

    /// The cut-over that ended a link from that cluster into `topic`, unless the topic was deleted since.
    fn cut_over(&self, topic: &str, source_id: &str) -> Option<(&Claim, &CutOver)> {
        self.claims.withdrawn(topic, source_id).filter(|(_, it)| self.still_has(topic, it.topic_id.as_ref()))
    }

    /// False too if the topic was recreated since it had this id.
    fn still_has(&self, topic: &str, id: Option<&String>) -> bool {
        self.topics.contains_key(topic) && id.zip(self.topic_id(topic)).is_none_or(|(then, now)| *then == now)
    }

    /// How many offsets the topic has past `ends`.
    fn gained(&self, topic: &str, ends: &[i64]) -> i64 {
        let now = self.filled.get(topic).into_iter().flatten().enumerate();
        now.map(|(index, end)| end.saturating_sub(ends.get(index).copied().unwrap_or(0)).max(0)).sum()
    }
}

pub(crate) enum Verdict {
    Copy(Box<TopicPair>),
    /// Its claim is withdrawn.
    Finished(Box<TopicPair>),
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
    pub source_partitions: usize,
    /// `None` until the copy exists.
    pub(super) target_partitions: Option<usize>,
    /// The route that its claim should have.
    pub(super) route: Vec<String>,
    /// This source's claim on the target topic, as it is stored.
    pub claim: Option<Claim>,
    /// Until it has its claim, if the source was the target's copy.
    pub(super) way_back: Option<WayBack>,
    source_topic_id: Option<String>,
    /// The settings of the two, if the brokers tell.
    pub original: Option<Described>,
    pub copy: Option<Described>,
}

/// The fields of a claim that follow from a cut-over.
pub(super) struct WayBack {
    pub turn: u32,
    pub from: Vec<i64>,
    pub since: Vec<i64>,
}

impl TopicPair {
    pub(crate) fn copy_exists(&self) -> bool {
        self.target_partitions.is_some()
    }

    pub(crate) fn is_finishing(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.finishing)
    }

    /// One for each partition of the source.
    pub(crate) fn partition_pairs(&self) -> impl Iterator<Item = PartitionPair> {
        let (turn, from, since) = match (self.claim.as_ref().filter(|_| self.copy_exists()), &self.way_back) {
            (Some(Claim { turn, from, since, .. }), _) | (None, Some(WayBack { turn, from, since })) => {
                (*turn, &from[..], &since[..])
            }
            (None, None) => (0, &[][..], &[][..]),
        };
        (0..self.source_partitions).map(move |index| PartitionPair {
            source: Partition { topic: self.source.clone(), index: index as i32 },
            target: Partition { topic: self.target.clone(), index: index as i32 },
            is_merged: self.is_merged,
            since: since.get(index).copied().unwrap_or(0),
            from: from.get(index).copied().unwrap_or(0),
            turn,
            source_topic_id: self.source_topic_id.clone(),
            min_in_sync: self.copy.as_ref().and_then(|it| it.number("min.insync.replicas")).unwrap_or(1) as usize,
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

    let pair = |claim: Option<&Claim>, way_back| {
        Box::new(TopicPair {
            source: name.to_owned(),
            target: copy.clone(),
            is_merged: link.merge || (exists && claims.iter().any(|claim| claim.merge)),
            source_partitions: source.topics.get(name).copied().unwrap_or(0),
            target_partitions: target.topics.get(&copy).copied(),
            route: route(&upstream, &source.id),
            claim: claim.cloned(),
            way_back,
            source_topic_id: source.topic_id(name),
            original: source.settings.get(name).cloned(),
            copy: target.settings.get(&copy).cloned(),
        })
    };

    // Of the cut-overs in the two directions, the later one counts.
    let arrival = source.cut_over(name, &target.id).filter(|(it, cut_over)| {
        it.source_topic == copy && own.is_none() && target.still_has(&copy, cut_over.source_topic_id.as_ref())
    });
    let ended = target.cut_over(&copy, &source.id).filter(|(it, _)| it.source_topic == name);
    if let Some((claim, cut_over)) = ended.filter(|(ours, _)| arrival.is_none_or(|(its, _)| its.turn <= ours.turn)) {
        let gained = source.gained(name, &cut_over.source_ends);
        // After a cut-over, only the way back may write to the source.
        if gained == 0 || source.is_copy_from(name, &target.id) {
            return Verdict::Finished(pair(Some(claim), None));
        }
        return blocked(
            format!("its link is finished, and it has gained {} since", plural(gained.unsigned_abs(), "offset")),
            "Move its producers to the target, and send those records again there.",
        );
    }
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
    let conflict = || target_conflict(link, name, &copy, own, arrival.map(|(_, it)| it), target).filter(|_| exists);
    conflict().or_else(|| missing_right(name, &copy, source, target)).unwrap_or_else(|| {
        let way_back = arrival.map(|(claim, CutOver { ends, source_ends, .. })| WayBack {
            turn: claim.turn.saturating_add(1),
            from: ends.clone(),
            since: source_ends.clone(),
        });
        Verdict::Copy(pair(own, way_back))
    })
}

fn route(upstream: &[&Claim], source_id: &String) -> Vec<String> {
    let mut route: Vec<String> = Vec::new();
    for id in upstream.iter().flat_map(|claim| &claim.route).filter(|id| *id != source_id).chain([source_id]) {
        if !route.contains(id) {
            route.push(id.clone());
        }
    }
    route
}

fn missing_right(name: &str, copy: &str, source: &View, target: &View) -> Option<Verdict> {
    let details = source.details.get(name);
    if details.is_some_and(|it| !it.may_read) {
        return Some(blocked("this user may not read it".into(), "Grant Read on it, or `exclude` it."));
    }
    if target.details.get(copy).is_some_and(|it| !it.may_read || !it.may_write) {
        return Some(blocked(
            format!("this user may not read and write {copy}"),
            "Grant Read and Write on that topic.",
        ));
    }
    // With the target's defaults, the copy of a compacted topic would lose its old records.
    let is_unknown = details.is_some() && !source.settings.contains_key(name) && !target.topics.contains_key(copy);
    let remedy = "Grant DescribeConfigs on it, or create its copy by hand.";
    is_unknown.then(|| blocked("the source does not tell its settings".into(), remedy))
}

fn earlier_copy<'a>(name: &str, source: &View, target: &'a View) -> Option<&'a str> {
    let is_ours =
        |claim: &&Claim| claim.cut_over.is_none() && claim.source_topic == name && claim.source_id() == source.id;
    target.claims.all().filter(is_ours).map(|it| it.topic.as_str()).find(|it| target.topics.contains_key(*it))
}

/// Why the link may not write into `copy`, which exists.
fn target_conflict(
    link: &Link,
    name: &str,
    copy: &str,
    own: Option<&Claim>,
    arrival: Option<&CutOver>,
    target: &View,
) -> Option<Verdict> {
    let is_copy_of = |claim: &Claim| {
        format!("{copy} on the target is the copy of {} from the cluster {}", claim.source_topic, claim.source_id())
    };
    // Stamps name a cluster and no topic, so two topics of one cluster cannot even be merged.
    if let Some(own) = own.filter(|own| own.source_topic != name) {
        return Some(blocked(is_copy_of(own), OTHER_NAME));
    }
    if let Some(why) = target.silent.get(copy).filter(|_| own.is_none()) {
        return Some(blocked(format!("the target cannot tell what {copy} holds: {why}"), Unavailable::REMEDY));
    }
    if link.merge {
        return None;
    }
    let mut earlier = target.claims.on(copy).into_iter().take_while(|claim| Some(*claim) != own);
    if let Some(rival) = earlier.find(|claim| own.is_none() || !claim.merge) {
        return Some(blocked(is_copy_of(rival), IN_THE_WAY));
    }
    if let Some(cut_over) = arrival {
        let what = format!("{copy} on the target was written to after the cut-over");
        let remedy =
            "Stop its producers there. Then set `merge: true` to keep those records, which translates no groups.";
        return (target.gained(copy, &cut_over.source_ends) > 0).then(|| blocked(what, remedy));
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

    /// Words are `topic`, `topic!` with a record for each mark, or claims in their order: `topic<source topic<route`, `+` if merged.
    /// A digit after the route is the claim's turn, and `$` says that it was withdrawn when both logs ended at 1.
    fn view(id: &str, words: &str) -> View {
        let mut view = View { id: id.into(), ..View::default() };
        for (index, word) in words.split_whitespace().enumerate() {
            if let [topic, source_topic, route] = word.trim_end_matches(['+', '$']).split('<').collect::<Vec<_>>()[..] {
                let claim = Claim {
                    version: VERSION,
                    topic: topic.into(),
                    source_topic: source_topic.into(),
                    route: route.matches(char::is_alphabetic).map(String::from).collect(),
                    turn: route.trim_matches(char::is_alphabetic).parse().unwrap_or(0),
                    cut_over: word.ends_with('$').then(|| CutOver {
                        source_ends: vec![1],
                        ends: vec![1],
                        ..CutOver::default()
                    }),
                    merge: word.ends_with('+'),
                    claimed_at: index as i64,
                    ..Claim::default()
                };
                view.claims.apply(claim.key().as_bytes(), Some(&serde_json::to_vec(&claim).unwrap()));
            } else {
                view.topics.insert(word.trim_end_matches('!').into(), 1);
                let end = word.matches('!').count() as i64;
                view.filled.extend((end > 0).then(|| (word.trim_end_matches('!').into(), vec![end])));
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
            (same, "t!", "t! t<t<A$", "finished"),
            (same, "t!!", "t! t<t<A$", "its link is finished, and it has gained 1"),
            (same, "t!! t<t<B1", "t! t<t<A$", "finished"),
            (same, "", "t<t<A$", "t by A"),
            (same, "t<t<B$", "t!", "t by A from 1 in turn 1"),
            (same, "t<t<B$", "t!!", "t on the target was written to after the cut-over"),
            (merge, "t<t<B$", "t!!", "merged t by A from 1"),
            (same, "t<u<B$", "t!", "t on the target holds records"),
            (same, "t<t<B1$", "t! t<t<A$", "t by A from 1 in turn 2"),
            (same, "t<t<B$", "t! t<t<A1$", "finished"),
        ] {
            let link = link(&format!("topics: t, {keys}")).unwrap();
            let found = match decide(&link, "t", &view("A", &format!("t {source}")), &view("B", target), false) {
                Verdict::Copy(it) => {
                    let PartitionPair { from, turn, .. } = it.partition_pairs().next().unwrap();
                    let merged = if it.is_merged { "merged " } else { "" };
                    format!("{merged}{} by {} from {from} in turn {turn}", it.target, it.route.concat())
                }
                Verdict::Finished(_) => "finished".into(),
                Verdict::Skipped(why) | Verdict::Blocked(Obstacle { what: why, .. }) => why,
            };
            assert!(found.starts_with(expected), "{keys} | {source} | {target}: {found}");
        }
    }
}
