//! Whole lists, from registries that cut theirs into pages or cut them short.

use std::collections::{BTreeSet, HashSet};

use anyhow::ensure;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::apicurio::{self, Apicurio};
use super::registry::{Client, WITH_DELETED};

/// Where Apicurio ends its list of subjects, unless it is set up otherwise.
const APICURIO_CAP: usize = 1000;

pub(super) struct Listing {
    pub names: BTreeSet<String>,
    /// Apicurio's own API, if it knows the subjects by these names.
    pub apicurio: Option<Apicurio>,
}

/// A version that has some id.
#[derive(Deserialize, PartialEq, Eq)]
pub(super) struct Use {
    pub subject: String,
    pub version: u32,
}

struct Pages {
    items: Vec<Value>,
    /// The registry ignored the offset, so it either gave all or cannot give more.
    repeats: bool,
}

/// The list that starts with the page `first`.
pub(super) async fn complete(
    registry: &Client,
    path: &[&str],
    query: &[(&str, &str)],
    first: Vec<Value>,
) -> anyhow::Result<Vec<Value>> {
    Ok(pages(registry, path, query, first).await?.items)
}

async fn pages(registry: &Client, path: &[&str], query: &[(&str, &str)], first: Vec<Value>) -> anyhow::Result<Pages> {
    let (mut items, mut seen, mut page) = (Vec::new(), HashSet::new(), first);
    loop {
        let (known, repeats) = (items.len(), !page.is_empty());
        items.extend(page.into_iter().filter(|item| seen.insert(item.to_string())));
        if items.len() == known {
            return Ok(Pages { items, repeats });
        }
        let offset = items.len().to_string();
        page = registry
            .find(Method::GET, path, &[query, &[("offset", &offset)]].concat(), None)
            .await?
            .unwrap_or_default();
    }
}

/// Every subject that `query` asks for. `first` is the registry's answer to `/subjects` with it.
pub(super) async fn subjects(registry: &Client, query: &[(&str, &str)], first: Vec<String>) -> anyhow::Result<Listing> {
    if let Some(apicurio) = Apicurio::find(registry).await? {
        let all = apicurio.subjects().await?;
        // Set up to join groups and artifacts into one name, it lists other subjects than the default group's.
        if first.is_empty() || first.iter().any(|name| all.contains_key(name)) {
            let wanted = all.into_iter().filter(|(_, is_live)| is_asked_for(query, *is_live)).map(|(name, _)| name);
            let names = wanted.chain(first).collect();
            return Ok(Listing { names, apicurio: Some(apicurio) });
        }
    }
    let Pages { items, repeats } =
        pages(registry, &["subjects"], query, first.into_iter().map(Value::from).collect()).await?;
    ensure!(
        !repeats || items.len() != APICURIO_CAP,
        "the registry lists exactly {APICURIO_CAP} subjects and has no further page, which is how Apicurio cuts its list \
         short. Give a `registry` URL with /apis/ccompat/ in it and /apis/registry/ beside it, or raise Apicurio's \
         `ccompat.max-subjects`"
    );
    Ok(Listing { names: serde_json::from_value(items.into())?, apicurio: None })
}

fn is_asked_for(query: &[(&str, &str)], is_live: bool) -> bool {
    let is_set = |flag: &str| query.iter().any(|(key, value)| *key == flag && value.eq_ignore_ascii_case("true"));
    if is_set("deletedOnly") { !is_live } else { is_live || is_set("deleted") }
}

/// With the soft-deleted ones.
pub(super) async fn all_subjects(registry: &Client) -> anyhow::Result<Listing> {
    subjects(registry, WITH_DELETED, registry.get(&["subjects"], WITH_DELETED).await?).await
}

/// The numbers of a subject's versions. There are none if the registry does not find the subject.
pub(super) async fn numbers(registry: &Client, subject: &str, query: &[(&str, &str)]) -> anyhow::Result<Vec<u32>> {
    let path = ["subjects", subject, "versions"];
    let first = registry.find(Method::GET, &path, query, None).await?.unwrap_or_default();
    Ok(serde_json::from_value(complete(registry, &path, query, first).await?.into())?)
}

/// Whether a version that has this id passes the test, be it deleted or not.
pub(super) async fn is_used(registry: &Client, id: &str, test: impl Fn(&Use) -> bool) -> anyhow::Result<bool> {
    let path = ["schemas", "ids", id, "versions"];
    let newer = apicurio::newer_api(registry);
    for api in [Some(registry), newer.as_ref()].into_iter().flatten() {
        let first = api.find(Method::GET, &path, WITH_DELETED, None).await?.unwrap_or_default();
        let uses: Vec<Use> = serde_json::from_value(complete(api, &path, WITH_DELETED, first).await?.into())?;
        if uses.iter().any(&test) {
            return Ok(true);
        }
    }
    Ok(false)
}
