//! Apicurio's own API. It shows what its imitation of Confluent's leaves out, and only it can import.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::{COMPATIBILITY, DISABLED, DRAFT, TYPES};
use super::registry::Client;

const CONFLUENT_API: &str = "/apis/ccompat/";
/// Large, since entries that sort alike may change places between two pages.
const PAGE: &str = "1000000";

pub(super) struct Apicurio {
    api: Client,
    /// Such as `2.6.13.Final`.
    pub release: String,
}

/// An artifact or a version in a list. The aliases are Apicurio 2's names.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    #[serde(alias = "id")]
    artifact_id: Option<String>,
    #[serde(alias = "type")]
    artifact_type: String,
    state: Option<String>,
    /// A name, which need not be a number.
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub content_id: u64,
    #[serde(default)]
    pub global_id: u64,
}

#[derive(Deserialize)]
struct Page {
    count: usize,
    #[serde(alias = "artifacts", alias = "versions")]
    entries: Vec<Entry>,
}

impl Entry {
    pub(super) fn is_deleted(&self) -> bool {
        self.state.as_deref() == Some(DISABLED)
    }

    fn is_schema(&self) -> bool {
        TYPES.contains(&self.artifact_type.as_str()) && self.state.as_deref() != Some(DRAFT)
    }
}

/// Whether the URL is one where Apicurio serves Confluent's API.
pub(super) fn is_behind(registry: &Client) -> bool {
    registry.url().path().contains(CONFLUENT_API)
}

/// Another of Apicurio's APIs, such as `registry/v2`.
fn beside(registry: &Client, api: &str) -> Option<Client> {
    let (root, _) = registry.url().path().rsplit_once(CONFLUENT_API)?;
    Some(registry.at(&format!("{root}/apis/{api}")))
}

/// `ccompat/v7`, if the URL is that of `v6`, which knows nothing of deleted subjects. Apicurio 2.3 has none.
pub(super) fn newer_api(registry: &Client) -> Option<Client> {
    beside(registry, "ccompat/v7").filter(|_| registry.url().path().trim_end_matches('/').ends_with("/v6"))
}

fn numbers(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

impl Apicurio {
    /// `None` for another kind of registry, and behind a gateway that lets only Confluent's API through.
    pub(super) async fn find(registry: &Client) -> anyhow::Result<Option<Self>> {
        for name in ["registry/v2", "registry/v3"] {
            let Some(api) = beside(registry, name) else { break };
            let info = api.probe(&["system", "info"]).await?;
            let Some(release) = info.get("version").and_then(Value::as_str) else { continue };
            let mut found = Self { api, release: release.to_owned() };
            // Apicurio 3 keeps only a part of the older API.
            if found.is_3() {
                found.api = beside(registry, "registry/v3").unwrap_or(found.api);
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    pub(super) fn is_3(&self) -> bool {
        numbers(&self.release) >= vec![3]
    }

    /// Whether one text with other references is another schema.
    pub(super) fn tells_references_apart(&self) -> bool {
        numbers(&self.release) >= vec![2, 4, 2]
    }

    /// Every subject, and whether it is live, as against soft-deleted. Apicurio 2 goes by its last version.
    pub(super) async fn subjects(&self) -> anyhow::Result<BTreeMap<String, bool>> {
        // In Apicurio 3, only a version has a state.
        let entries = if self.is_3() {
            self.list(&["search", "versions"], &[("groupId", "default")]).await?
        } else {
            self.list(&["groups", "default", "artifacts"], &[]).await?
        };
        let mut subjects = BTreeMap::new();
        for entry in entries {
            let is_live = !entry.is_deleted();
            *subjects.entry(entry.artifact_id.context("Apicurio lists an artifact without an id")?).or_default() |=
                is_live;
        }
        Ok(subjects)
    }

    pub(super) async fn versions(&self, subject: &str) -> anyhow::Result<Vec<Entry>> {
        let mut entries = self.list(&["groups", "default", "artifacts", subject, "versions"], &[]).await?;
        // Apicurio 3 takes a `*` in the name for a wildcard.
        entries.retain(|entry| entry.artifact_id.as_deref().is_none_or(|name| name == subject));
        Ok(entries)
    }

    async fn list(&self, path: &[&str], filter: &[(&str, &str)]) -> anyhow::Result<Vec<Entry>> {
        let mut found = BTreeMap::new();
        loop {
            let (known, offset) = (found.len(), found.len().to_string());
            let query = [filter, &[("limit", PAGE), ("offset", &offset)]].concat();
            let Page { count, entries } = self.api.get(path, &query).await?;
            found.extend(entries.into_iter().map(|entry| ((entry.artifact_id.clone(), entry.global_id), entry)));
            if found.len() >= count {
                return Ok(found.into_values().filter(Entry::is_schema).collect());
            }
            ensure!(
                found.len() > known,
                "Apicurio counts {count} entries in /{}, but lists {known}; try again while nothing writes to it",
                path.join("/")
            );
        }
    }

    /// The text as it was registered. Over Confluent's API, Apicurio 3 gives its own rendering.
    pub(super) async fn text(&self, content_id: u64) -> anyhow::Result<String> {
        let bytes = self.api.download(&["ids", "contentIds", &content_id.to_string()]).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The subject's own compatibility level. Over Confluent's API, `NONE` also stands for having none.
    pub(super) async fn level(&self, subject: &str) -> anyhow::Result<Option<String>> {
        self.api.text_field(&["groups", "default", "artifacts", subject, "rules", COMPATIBILITY], "config").await
    }

    /// For a subject that has a level. Over Confluent's API, `NONE` would delete it and let the global one rule.
    pub(super) async fn replace_level(&self, subject: &str, level: &str) -> anyhow::Result<()> {
        let path = ["groups", "default", "artifacts", subject, "rules", COMPATIBILITY];
        let body = json!({"config": level}).to_string().into_bytes();
        self.api.upload(Method::PUT, &path, &[], "application/json", body).await
    }

    /// All that the registry holds, as a zip.
    pub(super) async fn export(&self) -> anyhow::Result<Vec<u8>> {
        self.api.download(&["admin", "export"]).await
    }

    /// Apicurio reports success whatever it made of the zip.
    pub(super) async fn import(&self, zip: Vec<u8>) -> anyhow::Result<()> {
        let query = [("requireEmptyRegistry", "false")];
        self.api.upload(Method::POST, &["admin", "import"], &query, "application/zip", zip).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_as_numbers() {
        assert_eq!(numbers("2.6.13.Final"), [2, 6, 13]);
        assert_eq!(numbers("3.1.0-SNAPSHOT"), [3, 1, 0]);
        assert!(numbers("2.10.0.Final") > numbers("2.4.2.Final"));
    }
}
