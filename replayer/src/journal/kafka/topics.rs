//! Which of a cluster's topics are read. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use replay_model::ObjectType;

use crate::config::{Affixes, JournalConfig, KafkaConfig};
use crate::exit::Usage;
use crate::journal::Topic;
use crate::kafka::Partition;

type Listing = BTreeMap<String, Vec<Partition>>;

/// What the config asks for.
pub(crate) struct Wanted {
    prefix: String,
    privileged: bool,
    /// Empty for every type that has a topic.
    types: Vec<ObjectType>,
    copies: Vec<Affixes>,
}

/// What the cluster has of it.
pub(crate) struct Subscription {
    /// By name.
    pub topics: BTreeMap<String, Arc<Topic>>,
    pub partitions: Vec<Partition>,
}

impl Wanted {
    pub(crate) fn new(journal: &JournalConfig, kafka: &KafkaConfig, copies: &[Affixes]) -> Self {
        let (prefix, types) = (kafka.prefix.clone(), journal.object_types.clone());
        Self { prefix, privileged: journal.privileged, types, copies: copies.to_vec() }
    }

    pub(crate) fn ordinary_names(&self) -> Vec<String> {
        let types = ObjectType::or_all(&self.types);
        self.copies.iter().flat_map(|copy| types.iter().map(|it| self.name(copy, "", it.name()))).collect()
    }

    pub(crate) fn select(&self, listed: &Listing) -> Result<Subscription, Usage> {
        let mut topics = BTreeMap::new();
        for copy in &self.copies {
            topics
                .extend(self.select_copy(copy, listed)?.into_iter().map(|topic| (topic.name.clone(), Arc::new(topic))));
        }
        for topic in topics.values() {
            if let Some(missing) = &topic.stands_in_for {
                tracing::warn!("`privileged` is set, but there is no topic {missing}: reading {} instead", topic.name);
            }
        }
        let foreign: Vec<&str> = listed.keys().map(String::as_str).filter(|name| self.is_foreign(name)).collect();
        if !foreign.is_empty() && self.types.is_empty() {
            tracing::info!("ignoring the topics that are no object type: {}", foreign.join(", "));
        }
        let partitions = topics.keys().filter_map(|name| listed.get(name)).flatten().cloned().collect();
        Ok(Subscription { topics, partitions })
    }

    fn select_copy(&self, copy: &Affixes, listed: &Listing) -> Result<Vec<Topic>, Usage> {
        let missing = |names: &[&str], key: &str| {
            let name = names.iter().map(|name| self.name(copy, "", name)).collect::<Vec<_>>().join(" or ");
            Usage(format!("the brokers list no topic {name}: check {key}, and that this user may read it"))
        };
        let topic_of = |object_type: ObjectType| {
            let (ordinary, privileged) =
                (self.name(copy, "", object_type.name()), self.name(copy, "_privileged", object_type.name()));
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
        let last_part = |copy: &Affixes| {
            let name = name.strip_prefix(&copy.prefix)?.strip_suffix(&copy.suffix)?.strip_prefix(&self.prefix)?;
            name.strip_prefix("_privileged").unwrap_or(name).strip_prefix('.')
        };
        let last_parts: Vec<&str> = self.copies.iter().filter_map(last_part).collect();
        !last_parts.is_empty() && last_parts.iter().all(|part| ObjectType::from_name(part).is_none())
    }

    fn name(&self, copy: &Affixes, privileged: &str, last_part: &str) -> String {
        format!("{}{}{privileged}.{last_part}{}", copy.prefix, self.prefix, copy.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ObjectType::{Origin, Release, Snapshot};

    const LISTED: &str =
        "j.origin j.revision j_privileged.revision j.release j.other far.j.origin j.origin.src jx.content";

    fn selected(privileged: bool, types: &[ObjectType], copies: &[(&str, &str)]) -> Result<String, String> {
        let copies = copies.iter().map(|&(prefix, suffix)| Affixes { prefix: prefix.into(), suffix: suffix.into() });
        let wanted = Wanted { prefix: "j".into(), privileged, types: types.to_vec(), copies: copies.collect() };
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
    fn a_missing_topic_is_named() {
        assert!(selected(false, &[Snapshot], &[("", "")]).unwrap_err().contains("no topic j.snapshot:"));
        assert!(selected(false, &[Release], &[("far.", "")]).unwrap_err().contains("no topic far.j.release:"));
        assert!(selected(false, &[], &[("near.", "")]).unwrap_err().contains("no topic near.j.<type>:"));
    }
}
