//! What the compacted topic `__replay_mirror` says about the copies on its cluster. Pure.
//!
//! Every later release must read these records. A new field needs a default; a new meaning needs a new version.

use std::collections::BTreeMap;

use replay_kafka::TopicSettings;
use serde::{Deserialize, Serialize};

pub(super) const TOPIC: &str = "__replay_mirror";
pub(super) const VERSION: u32 = 1;
/// Of a claim that tells of a cut-over. The first release would copy across one, so it must not read these.
const WITH_CUT_OVER: u32 = 2;

/// One source's right to write into one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub version: u32,
    pub topic: String,
    pub source_topic: String,
    /// The ids of the clusters that the records came through. The last is the source's.
    pub route: Vec<String>,
    #[serde(default)]
    pub merge: bool,
    /// Unix milliseconds. Of two links that claim a new topic at once, the earlier keeps it.
    #[serde(default)]
    pub claimed_at: i64,
    /// Where each partition ended before the claim, if the topic held records.
    #[serde(default)]
    pub since: Vec<i64>,
    /// The source's settings, as far as the copy was last seen to follow them.
    #[serde(default)]
    pub settings: TopicSettings,
    /// How many cut-overs the topic has been through before this link. The way back has 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: u32,
    /// On the way back, where each partition of the source ended at the cut-over. The target has what lies before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Vec<i64>,
    /// `finish` has told the workers to let go of the topic, and is not done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finishing: bool,
    /// Set once the claim is withdrawn. It then gives no right to write, and stays for the way back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_over: Option<CutOver>,
}

/// The two logs held the same records up to these offsets, by partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CutOver {
    pub source_ends: Vec<i64>,
    pub ends: Vec<i64>,
    /// The copy's id. The offsets say nothing of a later topic of its name.
    pub topic_id: Option<String>,
    /// The same for the source's.
    #[serde(default)]
    pub source_topic_id: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Claim {
    /// With the lowest version that says all it means.
    pub(super) fn versioned(self) -> Self {
        let is_plain = self.turn == 0 && !self.finishing && self.cut_over.is_none();
        Self { version: if is_plain { VERSION } else { WITH_CUT_OVER }, ..self }
    }

    pub(super) fn source_id(&self) -> &str {
        self.route.last().map_or("", String::as_str)
    }

    pub(super) fn key(&self) -> String {
        format!("{}:{}", self.topic, self.source_id())
    }
}

/// By key. `None` is a claim that this release cannot read.
#[derive(Debug, Default)]
pub(super) struct Claims(BTreeMap<String, Option<Claim>>);

impl Claims {
    /// Takes the next record of the topic.
    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) {
        let key = String::from_utf8_lossy(key).into_owned();
        let Some(value) = value else { return drop(self.0.remove(&key)) };
        let claim = serde_json::from_slice(value)
            .ok()
            .filter(|it: &Claim| (VERSION..=WITH_CUT_OVER).contains(&it.version) && it.key() == key);
        self.0.insert(key, claim);
    }

    /// Those in force, the earliest first.
    pub(super) fn on(&self, topic: &str) -> Vec<&Claim> {
        let mut claims: Vec<&Claim> = self.entries(topic).flatten().filter(|it| it.cut_over.is_none()).collect();
        claims.sort_by_key(|claim| claim.claimed_at);
        claims
    }

    pub(super) fn withdrawn(&self, topic: &str, source_id: &str) -> Option<(&Claim, &CutOver)> {
        let claim = self.0.get(&format!("{topic}:{source_id}"))?.as_ref()?;
        Some((claim, claim.cut_over.as_ref()?))
    }

    pub(super) fn has_unreadable(&self, topic: &str) -> bool {
        self.entries(topic).any(Option::is_none)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Claim> {
        self.0.values().flatten()
    }

    fn entries(&self, topic: &str) -> impl Iterator<Item = &Option<Claim>> + use<'_> {
        // Every key that starts with `topic:`, as `;` is the character after `:`.
        self.0.range(format!("{topic}:")..format!("{topic};")).map(|(_, claim)| claim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release writes it. Never edit this text.
    const FIRST: &str = r#"{"version":1,"topic":"t.a","source_topic":"t","route":["Z","A"],"merge":true,"claimed_at":5,"since":[3,0],"settings":{"cleanup.policy":"compact"}}"#;

    #[test]
    fn the_first_releases_claim_is_read_and_written_alike() {
        let mut claims = Claims::default();
        claims.apply(b"t.a:A", Some(FIRST.as_bytes()));
        assert_eq!(serde_json::to_string(claims.on("t.a")[0]).unwrap(), FIRST);
        assert!(claims.on("t").is_empty());
        claims.apply(b"t.a:A", None);
        assert!(claims.on("t.a").is_empty());
    }

    #[test]
    fn a_withdrawn_claim_gives_no_right_and_has_a_version_of_its_own() {
        let first: Claim = serde_json::from_str(FIRST).unwrap();
        assert_eq!(first.clone().versioned().version, 1);
        let withdrawn = Claim { cut_over: Some(CutOver::default()), ..first }.versioned();
        let mut claims = Claims::default();
        claims.apply(b"t.a:A", Some(&serde_json::to_vec(&withdrawn).unwrap()));
        assert!(claims.on("t.a").is_empty());
        assert_eq!(claims.withdrawn("t.a", "A").map(|(claim, _)| claim.version), Some(2));
    }

    #[test]
    fn a_new_field_is_ignored_and_a_new_version_is_not_guessed_at() {
        for (value, is_readable) in [
            (r#"{"version":1,"topic":"t","source_topic":"s","route":["A"],"later":0}"#, true),
            (r#"{"version":3,"topic":"t","source_topic":"s","route":["A"]}"#, false),
            (r#"{"version":1,"topic":"t","source_topic":"s","route":[]}"#, false),
            ("not JSON", false),
        ] {
            let mut claims = Claims::default();
            claims.apply(b"t:A", Some(value.as_bytes()));
            assert_eq!((claims.on("t").len() == 1, claims.has_unreadable("t")), (is_readable, !is_readable), "{value}");
        }
    }
}
