//! Reads a catalog from a registry.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::apicurio::{self, Apicurio, Entry};
use super::catalog::{Catalog, Schema, Subject, Version};
use super::listing::{self, Listing, Use};
use super::registry::{Client, REQUESTS_AT_ONCE, WITH_DELETED};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    id: u32,
    version: Option<u32>,
    #[serde(flatten)]
    schema: Schema,
    metadata: Option<Value>,
    rule_set: Option<Value>,
}

/// A version with its number and its schema.
type Found = (u32, Version, Schema);

/// Whether the registry takes the name for that of a subject in another context, which has ids of its own.
pub(super) fn is_in_other_context(registry: &Client, subject: &str) -> bool {
    let has_contexts = !apicurio::is_behind(registry) && !registry.url().path().contains("/contexts/");
    has_contexts && subject.starts_with(":.")
}

/// The subjects that are `wanted`, and those they refer to.
pub(super) async fn catalog(registry: &Client, wanted: impl Fn(&str) -> bool) -> anyhow::Result<Catalog> {
    let Listing { names, apicurio } = listing::all_subjects(registry).await?;
    if apicurio.is_none() && apicurio::is_behind(registry) {
        tracing::warn!(
            "Apicurio's own API, under /apis/registry/, does not show the subjects of {}. Without it, soft-deleted \
             subjects and versions beyond the 500th may be missed",
            registry.url()
        );
    }
    let mut catalog = Catalog { compatibility: registry.level(&["config"]).await?, ..Catalog::default() };
    let (mut pending, mut others): (BTreeSet<String>, BTreeSet<String>) =
        names.into_iter().partition(|name| wanted(name));
    while !pending.is_empty() {
        let reads = std::mem::take(&mut pending).into_iter().map(|name| async {
            let read = subject(registry, apicurio.as_ref(), &name).await;
            read.with_context(|| format!("cannot read the subject `{name}`")).map(|read| (name, read))
        });
        let mut reads = stream::iter(reads).buffered(REQUESTS_AT_ONCE);
        while let Some(read) = reads.next().await {
            let (name, (compatibility, found)) = read?;
            let mut subject = Subject { compatibility, ..Subject::default() };
            for (number, version, schema) in found {
                pending.extend(schema.references.iter().filter_map(|it| others.take(&it.subject)));
                catalog.add_schema(version.id, schema)?;
                ensure!(subject.versions.insert(number, version).is_none(), "`{name}` has two versions {number}");
            }
            catalog.subjects.insert(name, subject);
        }
    }
    Ok(catalog)
}

/// Its compatibility level and its versions.
async fn subject(
    registry: &Client,
    apicurio: Option<&Apicurio>,
    name: &str,
) -> anyhow::Result<(Option<String>, Vec<Found>)> {
    ensure!(
        !is_in_other_context(registry, name),
        "it is in another context, whose ids are not the default context's. Narrow the link's `subjects`"
    );
    let Some(apicurio) = apicurio else {
        // Apicurio reports NONE for a subject that has no rule.
        let level = registry.level(&["config", name]).await?;
        let level = level.filter(|level| level != "NONE" || !apicurio::is_behind(registry));
        return Ok((level, listed_versions(registry, name).await?));
    };
    let entries = apicurio.versions(name).await?;
    let mut found = Vec::new();
    if let Ok(numbers) = entries.iter().map(|entry| entry.version.parse()).collect::<Result<Vec<u32>, _>>() {
        for (number, entry) in numbers.into_iter().zip(&entries) {
            found.push(apicurio_version(registry, apicurio, name, number, entry).await?);
        }
    } else {
        // Versions such as `1.0.0` have numbers only in Confluent's API.
        found = listed_versions(registry, name).await?;
        ensure!(
            found.len() == entries.len(),
            "not all its versions are named by numbers, and Confluent's API shows only {} of the {}",
            found.len(),
            entries.len()
        );
    }
    Ok((apicurio.level(name).await?, found))
}

async fn listed_versions(registry: &Client, name: &str) -> anyhow::Result<Vec<Found>> {
    let numbers = listing::numbers(registry, name, WITH_DELETED).await?;
    ensure!(!numbers.is_empty(), "the registry lists it, but none of its versions; let nothing write to it meanwhile");
    let live = BTreeSet::from_iter(listing::numbers(registry, name, &[]).await?);
    let mut found = Vec::new();
    for number in numbers {
        let path = ["subjects", name, "versions", &number.to_string()];
        let Registered { id, schema, metadata, rule_set, .. } = registry.get(&path, WITH_DELETED).await?;
        if metadata.or(rule_set).is_some() {
            tracing::warn!("version {number} of `{name}` has metadata or a rule set, which an export cannot hold");
        }
        found.push((number, Version { id, deleted: !live.contains(&number) }, schema));
    }
    Ok(found)
}

async fn apicurio_version(
    registry: &Client,
    apicurio: &Apicurio,
    name: &str,
    number: u32,
    entry: &Entry,
) -> anyhow::Result<Found> {
    let path = ["subjects", name, "versions", &number.to_string()];
    let (number, id, mut schema) = match registry.find(Method::GET, &path, WITH_DELETED, None).await? {
        // Apicurio 3 numbers versions by their order, whatever their names, and so do its references.
        Some(Registered { id, version, schema, .. }) => {
            (version.filter(|_| apicurio.is_3()).unwrap_or(number), id, schema)
        }
        None => {
            let id = id_of_deleted(registry, Use { subject: name.to_owned(), version: number }, entry).await?;
            (number, id, registry.get(&["schemas", "ids", &id.to_string()], &[]).await?)
        }
    };
    if apicurio.is_3() {
        schema.text = apicurio.text(entry.content_id).await?;
    }
    Ok((number, Version { id, deleted: entry.is_deleted() }, schema))
}

/// Apicurio serves a deleted version only by its id. That is the content's, or in the legacy id mode the global one.
async fn id_of_deleted(registry: &Client, version: Use, entry: &Entry) -> anyhow::Result<u32> {
    for id in [entry.content_id, entry.global_id] {
        if listing::is_used(registry, &id.to_string(), |other| *other == version).await? {
            return Ok(id.try_into()?);
        }
    }
    bail!("Apicurio has its version {}, but gives it no id over Confluent's API", version.version)
}
