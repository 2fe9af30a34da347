//! What a registry or an export holds. Pure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::http::is_segment;

/// The type of a schema that names none.
pub(super) const AVRO: &str = "AVRO";
/// Apicurio has other types of artifact too, which are no subjects.
pub(super) const TYPES: [&str; 3] = [AVRO, "JSON", "PROTOBUF"];
/// Apicurio's name for the rule that holds a compatibility level.
pub(super) const COMPATIBILITY: &str = "COMPATIBILITY";
/// Apicurio's state for a version that is soft-deleted.
pub(super) const DISABLED: &str = "DISABLED";
/// Apicurio's state for a version that is not published yet.
pub(super) const DRAFT: &str = "DRAFT";
const LEVELS: [&str; 7] =
    ["NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Catalog {
    /// By id.
    pub(super) schemas: BTreeMap<u32, Schema>,
    pub(super) subjects: BTreeMap<String, Subject>,
    /// For the subjects that have no rule of their own.
    pub(super) compatibility: Option<String>,
}

/// Serialises as Confluent's API has it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Schema {
    #[serde(rename = "schemaType", default = "avro")]
    pub kind: String,
    #[serde(rename = "schema")]
    pub text: String,
    #[serde(default, deserialize_with = "none_if_null")]
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Subject {
    /// By number.
    pub versions: BTreeMap<u32, Version>,
    pub compatibility: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub id: u32,
    /// It is no longer listed, but old records still need its id.
    pub deleted: bool,
}

fn avro() -> String {
    AVRO.to_owned()
}

fn none_if_null<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Reference>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

impl Schema {
    /// Whether the two differ at most in the layout of their JSON and the order of their references.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let json = |schema: &Self| serde_json::from_str::<Value>(&schema.text).ok();
        let same_text = self.text == other.text || json(self).is_some_and(|ours| Some(ours) == json(other));
        same_text && self.refers_as(other)
    }

    pub(super) fn refers_as(&self, other: &Self) -> bool {
        BTreeSet::from_iter(&self.references) == BTreeSet::from_iter(&other.references)
    }
}

impl Catalog {
    pub(crate) fn subject_count(&self) -> usize {
        self.subjects.len()
    }

    pub(crate) fn version_count(&self) -> usize {
        self.versions().count()
    }

    /// Each version, with its subject and its number.
    pub(super) fn versions(&self) -> impl Iterator<Item = (&str, u32, Version)> {
        self.subjects.iter().flat_map(|(name, subject)| {
            subject.versions.iter().map(move |(number, version)| (name.as_str(), *number, *version))
        })
    }

    pub(super) fn version(&self, subject: &str, number: u32) -> Option<Version> {
        self.subjects.get(subject)?.versions.get(&number).copied()
    }

    pub(super) fn schema(&self, id: u32) -> anyhow::Result<&Schema> {
        self.schemas.get(&id).with_context(|| format!("the schema with id {id} is missing"))
    }

    pub(super) fn add_schema(&mut self, id: u32, schema: Schema) -> anyhow::Result<()> {
        if let Some(earlier) = self.schemas.get(&id) {
            ensure!(earlier.is_like(&schema), "two different schemas have the id {id}");
        }
        self.schemas.insert(id, schema);
        Ok(())
    }

    /// The subjects to which `rename` gives a name, under that name, and those they refer to, under their own.
    pub(super) fn select(&self, rename: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let new_name = |name: &str| rename(name).unwrap_or_else(|| name.to_owned());
        let mut pending: Vec<&String> = self.subjects.keys().filter(|name| rename(name).is_some()).collect();
        let mut seen: BTreeSet<&String> = pending.iter().copied().collect();
        let mut selected = Self { compatibility: self.compatibility.clone(), ..Self::default() };
        while let Some((name, subject)) = pending.pop().and_then(|name| self.subjects.get_key_value(name)) {
            ensure!(is_segment(name), "the subject `{name}` cannot be put into a URL");
            for (number, version) in &subject.versions {
                let schema = self.schema(version.id).with_context(|| format!("version {number} of `{name}`"))?;
                let mut renamed = schema.clone();
                for (Reference { subject: other, version, .. }, new) in
                    schema.references.iter().zip(&mut renamed.references)
                {
                    if self.version(other, *version).is_none() {
                        bail!(
                            "version {number} of `{name}` refers to version {version} of `{other}`, which is missing"
                        );
                    }
                    if seen.insert(other) {
                        pending.push(other);
                    }
                    new.subject = new_name(other);
                }
                selected.schemas.insert(version.id, renamed);
            }
            if selected.subjects.insert(new_name(name), subject.clone()).is_some() {
                bail!("two subjects would be called `{}`; change the link's transform", new_name(name));
            }
        }
        let rules = selected.subjects.values().map(|subject| &subject.compatibility).chain([&self.compatibility]);
        if let Some(level) = rules.flatten().find(|level| !LEVELS.contains(&level.as_str())) {
            bail!("`{level}` is no compatibility level");
        }
        Ok(selected)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each line is `SUBJECT VERSION ID TEXT`, then the subjects whose version 1 it refers to.
    pub(crate) fn catalog(lines: &[&str]) -> Catalog {
        let mut catalog = Catalog::default();
        for line in lines {
            let words: Vec<&str> = line.split(' ').collect();
            let id = words[2].parse().unwrap();
            let refer = |subject: &&str| Reference { name: "n".into(), subject: (*subject).into(), version: 1 };
            let references = words[4..].iter().map(refer).collect();
            catalog.schemas.insert(id, Schema { kind: avro(), text: words[3].into(), references });
            let subject = catalog.subjects.entry(words[0].into()).or_default();
            subject.versions.insert(words[1].parse().unwrap(), Version { id, deleted: false });
        }
        catalog
    }

    fn select(lines: &[&str]) -> anyhow::Result<Catalog> {
        catalog(lines).select(|name| name.strip_prefix("old-").map(|rest| format!("new-{rest}")))
    }

    #[test]
    fn references_come_along() {
        let selected = select(&["old-a 1 1 A old-b c", "old-b 1 2 B", "c 1 3 C d", "d 1 4 D", "e 1 5 E"]);
        assert_eq!(selected.unwrap(), catalog(&["new-a 1 1 A new-b c", "new-b 1 2 B", "c 1 3 C d", "d 1 4 D"]));
    }

    #[test]
    fn what_cannot_be_imported_is_named() {
        for (lines, problem) in [
            (&["old-a 1 1 A b"][..], "version 1 of `b`, which is missing"),
            (&["old-a 1 1 A new-a", "new-a 1 2 B"][..], "two subjects would be called `new-a`"),
            (&["old-a 1 1 A ..", ".. 1 2 B"][..], "`..` cannot be put into a URL"),
        ] {
            let error = select(lines).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
