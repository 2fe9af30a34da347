//! Which of a cluster's topics are read. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use replay_common::Usage;
use replay_kafka::{Affixes, Listing, Partition, TopicNames};
use replay_model::ObjectType;

use crate::journal::{JournalConfig, KafkaConfig, Topic};

/// The topics that the config asks for.
#[derive(Clone)]
pub struct TopicSelector {
    prefix: String,
    privileged: bool,
    /// Empty for every type that has a topic.
    types: Vec<ObjectType>,
    copies: Vec<Affixes>,
    /// Clones share it.
    has_logged: Arc<AtomicBool>,
}

/// Those of the wanted topics that the cluster has.
#[derive(PartialEq, Eq)]
pub struct Subscription {
    /// By name.
    pub topics: BTreeMap<String, Arc<Topic>>,
    pub partitions: Vec<Partition>,
    /// The topics whose partitions are known. librdkafka does not join a group while it is subscribed to any other.
    pub answering: Vec<String>,
}

/// The subscription of a job that runs while topics come and go. It never shrinks: a topic that is gone must be
/// reported, and a privileged one must not be replaced by the anonymised one.
pub struct GrowingSubscription {
    wanted: TopicSelector,
    seen: Listing,
    /// The first partition of each of our topics that was gone or could not answer in the last listing.
    pub silent: Vec<Partition>,
    pub subscription: Arc<Subscription>,
}

impl GrowingSubscription {
    pub fn new(wanted: TopicSelector, listed: Listing) -> Result<Self, Usage> {
        let subscription = Arc::new(wanted.select(&listed)?);
        Ok(Self { silent: silent(&subscription, &listed), subscription, wanted, seen: listed })
    }

    /// Takes in new topics and partitions. Returns whether there were any.
    pub fn update(&mut self, listed: Listing) -> bool {
        self.seen.extend(listed.clone().into_iter().filter(|(_, partitions)| !partitions.is_empty()));
        let changed = self.wanted.select_quietly(&self.seen).ok().filter(|it| *it != *self.subscription);
        let has_changed = changed.map(|subscription| self.subscription = Arc::new(subscription)).is_some();
        self.silent = silent(&self.subscription, &listed);
        has_changed
    }
}

fn silent(subscription: &Subscription, listed: &Listing) -> Vec<Partition> {
    let silent = subscription.topics.keys().filter(|name| listed.get(*name).is_none_or(Vec::is_empty));
    silent.map(|name| Partition { topic: name.clone(), index: 0 }).collect()
}

impl TopicSelector {
    pub fn new(journal: &JournalConfig, kafka: &KafkaConfig, copies: &[Affixes]) -> Self {
        let (prefix, types) = (kafka.prefix.clone(), journal.object_types.clone());
        Self { prefix, privileged: journal.privileged, types, copies: copies.to_vec(), has_logged: Arc::default() }
    }

    /// The same topics, for every type that has one.
    #[must_use]
    pub fn of_all_types(&self) -> Self {
        Self { types: Vec::new(), ..self.clone() }
    }

    /// That of a topic of the journal, whether or not it is read.
    pub fn type_of(&self, topic: &str) -> Option<ObjectType> {
        let names = Vec::from_iter(self.copies.iter().map(|copy| self.names(copy)));
        let has = |name| names.iter().any(|names| names.ordinary(name) == topic || names.privileged(name) == topic);
        ObjectType::ALL.into_iter().find(|object_type| has(object_type.name()))
    }

    pub(crate) fn ordinary_names(&self) -> Vec<String> {
        let types = ObjectType::or_all(&self.types);
        self.copies.iter().flat_map(|copy| types.iter().map(|it| self.names(copy).ordinary(it.name()))).collect()
    }

    /// Also logs what is remarkable about the first choice.
    pub fn select(&self, listed: &Listing) -> Result<Subscription, Usage> {
        let subscription = self.select_quietly(listed)?;
        if self.has_logged.swap(true, Ordering::Relaxed) {
            return Ok(subscription);
        }
        for topic in subscription.topics.values() {
            if let Some(missing) = &topic.stands_in_for {
                tracing::warn!("`privileged` is set, but there is no topic {missing}: reading {} instead", topic.name);
            }
        }
        let foreign: Vec<&str> = listed.keys().map(String::as_str).filter(|name| self.is_foreign(name)).collect();
        if !foreign.is_empty() && self.types.is_empty() {
            tracing::info!("ignoring the topics that are no object type: {}", foreign.join(", "));
        }
        Ok(subscription)
    }

    pub(crate) fn select_quietly(&self, listed: &Listing) -> Result<Subscription, Usage> {
        let mut topics = BTreeMap::new();
        for copy in &self.copies {
            topics
                .extend(self.select_copy(copy, listed)?.into_iter().map(|topic| (topic.name.clone(), Arc::new(topic))));
        }
        // An unavailable topic is listed without partitions. Assume partition 0, so that it does not count as read.
        let partitions_of = |name: &String| match listed.get(name) {
            Some(partitions) if !partitions.is_empty() => partitions.clone(),
            _ => vec![Partition { topic: name.clone(), index: 0 }],
        };
        let partitions = topics.keys().flat_map(partitions_of).collect();
        let answering =
            topics.keys().filter(|it| listed.get(*it).is_some_and(|its| !its.is_empty())).cloned().collect();
        Ok(Subscription { topics, partitions, answering })
    }

    fn select_copy(&self, copy: &Affixes, listed: &Listing) -> Result<Vec<Topic>, Usage> {
        let missing = |names: &[&str], key: &str| {
            let name = names.iter().map(|name| self.names(copy).ordinary(name)).collect::<Vec<_>>().join(" or ");
            Usage(format!("the brokers list no topic {name}: check {key}, and that this user may read it"))
        };
        let topic_of = |object_type: ObjectType| {
            let (ordinary, privileged) =
                (self.names(copy).ordinary(object_type.name()), self.names(copy).privileged(object_type.name()));
            if self.privileged && listed.contains_key(&privileged) {
                return Some(Topic { name: privileged, object_type, stands_in_for: None });
            }
            let stands_in_for = (self.privileged && object_type.has_persons()).then_some(privileged);
            listed.contains_key(&ordinary).then_some(Topic { name: ordinary, object_type, stands_in_for })
        };
        let all: Vec<Topic> = ObjectType::ALL.into_iter().filter_map(topic_of).collect();
        if all.is_empty() {
            let copies = if *copy == Affixes::default() { "" } else { " and `replayer.copies`" };
            return Err(missing(&["<type>"], &format!("`journal_client.prefix`{copies}")));
        }
        if self.types.is_empty() {
            return Ok(all);
        }
        let absent: Vec<&str> = self.types.iter().filter(|it| topic_of(**it).is_none()).map(|it| it.name()).collect();
        if !absent.is_empty() {
            return Err(missing(&absent, "`object_types` or -t"));
        }
        Ok(self.types.iter().copied().filter_map(topic_of).collect())
    }

    /// Whether a topic is under the prefix, and yet of no object type.
    fn is_foreign(&self, name: &str) -> bool {
        let last_parts: Vec<&str> = self.copies.iter().filter_map(|copy| self.names(copy).type_in(name)).collect();
        !last_parts.is_empty() && last_parts.iter().all(|part| ObjectType::from_name(part).is_none())
    }

    fn names(&self, copy: &Affixes) -> TopicNames {
        copy.around(&self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use ObjectType::{Origin, Release, Snapshot};

    use super::*;

    const LISTED: &str =
        "j.origin j.revision j_privileged.revision j.release j.other far.j.origin j.origin.src jx.content";

    fn selected(privileged: bool, types: &[ObjectType], copies: &[(&str, &str)]) -> Result<String, String> {
        let copies = copies.iter().map(|&(prefix, suffix)| Affixes { prefix: prefix.into(), suffix: suffix.into() });
        let wanted = TopicSelector {
            prefix: "j".into(),
            privileged,
            types: types.to_vec(),
            copies: copies.collect(),
            has_logged: Arc::default(),
        };
        let listed = LISTED.split(' ').map(|name| (name.to_owned(), Vec::new())).collect();
        let topics = wanted.select(&listed).map_err(|error| error.0)?.topics.into_values();
        let shown = topics.map(|topic| topic.name.clone() + topic.stands_in_for.as_ref().map_or("", |_| "!"));
        Ok(shown.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_type_gets_one_topic_per_copy() {
        let plain = [("", "")];
        assert_eq!(selected(false, &[], &plain).unwrap(), "j.origin j.release j.revision");
        assert_eq!(selected(true, &[], &plain).unwrap(), "j.origin j.release! j_privileged.revision");
        let copies = [("", ""), ("far.", ""), ("", ".src")];
        assert_eq!(selected(true, &[Origin], &copies).unwrap(), "far.j.origin j.origin j.origin.src");
    }

    #[test]
    fn a_subscription_grows_and_never_falls_back_to_anonymised_objects() {
        let wanted = TopicSelector {
            prefix: "j".into(),
            privileged: true,
            types: vec![],
            copies: vec![Affixes::default()],
            has_logged: Arc::default(),
        };
        let listing = |names: &str| -> Listing {
            let first = |name: &str| vec![Partition { topic: name.into(), index: 0 }];
            names.split(' ').map(|name| (name.to_owned(), first(name))).collect()
        };
        let mut following = GrowingSubscription::new(wanted, listing("j.release")).unwrap();
        for (listed, has_changed, expected) in [
            ("j.release j.other", false, "j.release"),
            ("j.release j_privileged.release j.origin", true, "j.origin j_privileged.release"),
            ("j.release", false, "j.origin j_privileged.release"),
        ] {
            assert_eq!(following.update(listing(listed)), has_changed);
            assert_eq!(Vec::from_iter(following.subscription.topics.keys().cloned()).join(" "), expected);
        }
    }

    #[test]
    fn a_missing_topic_is_named() {
        assert!(selected(false, &[Snapshot], &[("", "")]).unwrap_err().contains("no topic j.snapshot:"));
        assert!(selected(false, &[Release], &[("far.", "")]).unwrap_err().contains("no topic far.j.release:"));
        assert!(selected(false, &[], &[("near.", "")]).unwrap_err().contains("no topic near.j.<type>:"));
    }
}
