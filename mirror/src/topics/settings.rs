//! Which settings a copy should have, and how it differs from its source. Pure.

use std::collections::BTreeSet;
use std::fmt;

use replay_kafka::{Described, TopicSettings};
use serde::Serialize;

/// They describe the cluster.
const NOT_FOLLOWED: [&str; 4] = [
    "follower.replication.throttled.replicas",
    "leader.replication.throttled.replicas",
    "min.insync.replicas",
    "unclean.leader.election.enable",
];
const POLICY: &str = "cleanup.policy";
/// With less of these than its source, a copy drops or refuses records. They and the policy are carried over even as
/// Kafka's defaults, since the target may have others.
const LIMITS: [&str; 6] =
    ["delete.retention.ms", "max.message.bytes", FUTURE, "min.compaction.lag.ms", "retention.bytes", "retention.ms"];
const RETENTIONS: [&str; 4] = ["delete.retention.ms", "min.compaction.lag.ms", "retention.bytes", "retention.ms"];
const FUTURE: &str = "message.timestamp.after.max.ms";
const TIMESTAMP_TYPE: &str = "message.timestamp.type";
const KEEPS_TIMESTAMPS: &str = "CreateTime";
/// These would change or refuse the timestamps of old records, so a copy gets its source's only when the link ends.
const AT_THE_END: [&str; 3] =
    [TIMESTAMP_TYPE, "message.timestamp.before.max.ms", "message.timestamp.difference.max.ms"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SettingDifference {
    /// The source's name for it.
    pub topic: String,
    pub setting: String,
    /// `None` where the brokers do not know the setting.
    pub source: Option<String>,
    pub copy: Option<String>,
    /// Whether the copy may lose, refuse or change records by it.
    pub affects_records: bool,
}

impl fmt::Display for SettingDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [source, copy] = [&self.source, &self.copy].map(|value| value.as_deref().unwrap_or("unknown"));
        let risk = if self.affects_records { ", so the copy may lose, refuse or change records" } else { "" };
        write!(f, "topic {}: `{}` is {source} on the source and {copy} on the copy{risk}", self.topic, self.setting)
    }
}

/// `copy` is `None` before it is made.
pub(super) fn wanted(original: &Described, copy: Option<&Described>) -> TopicSettings {
    let mut wanted = original.effective.clone();
    wanted.retain(|name, _| {
        let is_set = original.settings.contains_key(name) || original.from_brokers.contains(name);
        let name = name.as_str();
        (is_set || name == POLICY || LIMITS.contains(&name))
            && !NOT_FOLLOWED.contains(&name)
            && !AT_THE_END.contains(&name)
    });
    wanted.insert(TIMESTAMP_TYPE.to_owned(), KEEPS_TIMESTAMPS.to_owned());
    for name in AT_THE_END.into_iter().chain([FUTURE]) {
        if copy.is_some_and(|copy| copy.effective.contains_key(name)) {
            wanted.entry(name.to_owned()).or_insert_with(|| i64::MAX.to_string());
        }
    }
    wanted
}

/// What the copy should have set on it. `before` is what it has followed so far: a value that an operator has set on
/// the copy stays until the source changes that same one.
pub(super) fn followed(original: &Described, copy: &Described, before: &TopicSettings) -> TopicSettings {
    let wanted = wanted(original, Some(copy));
    let mut settings = copy.settings.clone();
    settings.retain(|name, _| wanted.contains_key(name) || !before.contains_key(name));
    for (name, value) in wanted {
        let is_news = match before.get(&name) {
            Some(before) => *before != value,
            None => original.settings.contains_key(&name) || AT_THE_END.contains(&name.as_str()),
        };
        let has_changed = before.get(&name).is_some_and(|before| *before != value);
        if !has_changed && would_drop_records(&name, original, copy) {
            continue;
        }
        if copy.effective.get(&name).is_some_and(|it| *it != value) && (is_news || !copy.settings.contains_key(&name)) {
            settings.insert(name, value);
        }
    }
    settings
}

/// Whether the copy might lose records that it keeps now, if it took this setting from its source. A topic that is older
/// than its link takes such a value only when someone changes it on the source.
fn would_drop_records(name: &str, original: &Described, copy: &Described) -> bool {
    let gains = |policy| has_policy(original, policy) && !has_policy(copy, policy);
    match name {
        // Compaction by the source's brokers is taken over, as the copy's own retention drops more.
        POLICY => gains("delete") || (gains("compact") && original.settings.contains_key(POLICY)),
        name => RETENTIONS.contains(&name) && limit(original, name) < limit(copy, name),
    }
}

/// A negative number is no limit.
fn limit(topic: &Described, name: &str) -> Option<i64> {
    topic.number(name).map(|number| if number < 0 { i64::MAX } else { number })
}

/// What the copy should have set on it once producers write to it.
pub(crate) fn at_the_end(original: &Described, copy: &Described) -> TopicSettings {
    let mut settings = copy.settings.clone();
    for name in AT_THE_END {
        if let Some(value) =
            original.effective.get(name).filter(|it| copy.effective.get(name).is_some_and(|own| own != *it))
        {
            settings.insert(name.to_owned(), value.clone());
        }
    }
    settings
}

pub(super) fn differences(topic: &str, original: &Described, copy: &Described) -> Vec<SettingDifference> {
    let wanted = wanted(original, Some(copy));
    let names = wanted.keys().chain(copy.settings.keys()).filter(|name| !NOT_FOLLOWED.contains(&name.as_str()));
    let difference = |name: &String| {
        let (source, found) = (original.effective.get(name), copy.effective.get(name));
        if found == wanted.get(name).or(source) {
            return None;
        }
        let affects_records = match name.as_str() {
            POLICY => policies(source) != policies(found),
            name if LIMITS.contains(&name) => {
                limit(copy, name).is_some_and(|it| it < limit(original, name).unwrap_or(i64::MAX))
            }
            name => AT_THE_END.contains(&name),
        };
        let (topic, setting) = (topic.to_owned(), name.clone());
        Some(SettingDifference { topic, setting, source: source.cloned(), copy: found.cloned(), affects_records })
    };
    BTreeSet::from_iter(names).into_iter().filter_map(difference).collect()
}

fn policies(value: Option<&String>) -> BTreeSet<&str> {
    value.into_iter().flat_map(|it| it.split(',')).map(str::trim).collect()
}

/// Whether the topic's `cleanup.policy` names this one.
pub(crate) fn has_policy(topic: &Described, policy: &str) -> bool {
    policies(topic.effective.get(POLICY)).contains(policy)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name=value` is set on the topic, `name:value` on the brokers, and `name~value` is Kafka's default.
    fn described(words: &str) -> Described {
        let mut described = Described::default();
        for word in words.split_whitespace().chain(["message.timestamp.type~CreateTime"]) {
            let (name, value) = word.split_once(['=', ':', '~']).unwrap();
            described.effective.entry(name.into()).or_insert(value.into());
            described.settings.extend(word.contains('=').then(|| (name.into(), value.into())));
            described.from_brokers.extend(word.contains(':').then(|| name.into()));
        }
        described
    }

    #[test]
    fn the_copy_follows_what_is_in_effect_and_keeps_what_an_operator_set() {
        for (original, copy, before, expected) in [
            ("retention.ms:-1", "retention.ms~7", "", "retention.ms=-1"),
            ("retention.ms~7", "retention.ms:1", "", "retention.ms=7"),
            ("retention.ms:-1", "retention.ms=7", "", "retention.ms=7"),
            ("retention.ms~7", "retention.ms:-1", "", ""),
            ("retention.ms~7", "retention.ms:-1", "retention.ms=7", ""),
            ("retention.ms=7", "retention.ms=90", "", "retention.ms=90"),
            ("retention.ms=7", "retention.ms=90", "retention.ms=90", "retention.ms=7"),
            ("cleanup.policy~delete", "cleanup.policy:compact", "", ""),
            ("cleanup.policy=compact", "cleanup.policy~delete", "", ""),
            ("cleanup.policy:compact", "cleanup.policy~delete", "", "cleanup.policy=compact"),
            ("a=1", "a~2", "a=1", "a=1"),
            ("a=1", "a=9", "a=1", "a=9"),
            ("a=2", "a=9", "a=1", "a=2"),
            ("a=2", "a=9", "", "a=2"),
            ("a~0", "a=1 b=9", "a=1", "b=9"),
            ("a~0 unknown=1 min.insync.replicas=2", "a:5 min.insync.replicas~1", "", ""),
            ("", "message.timestamp.type:LogAppendTime", "", "message.timestamp.type=CreateTime"),
            ("", "message.timestamp.before.max.ms:5", "", "message.timestamp.before.max.ms=9223372036854775807"),
        ] {
            let found = followed(&described(original), &described(copy), &described(before).settings);
            assert_eq!(found, described(expected).settings, "{original} | {copy} | {before}");
        }
    }

    #[test]
    fn a_difference_affects_records_only_if_the_copy_keeps_less() {
        for (original, copy, expected) in [
            ("retention.ms:-1", "retention.ms=7", Some(true)),
            ("retention.ms:7", "retention.ms=-1", Some(false)),
            ("cleanup.policy=compact", "cleanup.policy~delete", Some(true)),
            ("message.format.version=3.0", "", Some(false)),
            ("segment.ms~7", "segment.ms=1", Some(false)),
            ("segment.ms~7", "segment.ms:1", None),
            ("message.timestamp.type=LogAppendTime", "", None),
            ("", "message.timestamp.type=LogAppendTime", Some(true)),
        ] {
            let found = differences("t", &described(original), &described(copy));
            assert_eq!(
                Vec::from_iter(found.iter().map(|it| it.affects_records)),
                Vec::from_iter(expected),
                "{original}"
            );
        }
    }
}
