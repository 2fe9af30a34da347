//! Writes a catalog into a registry: compare, write, read back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::archive::{self, Archive};
use super::catalog::{Catalog, Schema};
use super::plan::{self, Plan, Unique};
use super::registry::{Client, REQUESTS_AT_ONCE, WITH_DELETED};

const IMPORT: &str = "IMPORT";

/// An import that has been compared with its target, and fits.
pub(super) struct Import<'a> {
    target: &'a Client,
    wanted: &'a Catalog,
    held: Archive,
    pub plan: Plan,
}

impl<'a> Import<'a> {
    /// Only reads. Each clash is logged, and any is an error.
    pub(crate) async fn compare(target: &'a Client, wanted: &'a Catalog) -> anyhow::Result<Self> {
        let (held, unique) = if target.is_apicurio() {
            (read_apicurio(target).await?, Unique::Text)
        } else {
            (read_confluent(target, wanted).await?, Unique::TextAndReferences)
        };
        let clashes = plan::clashes(wanted, &held.catalog, unique);
        for clash in &clashes {
            tracing::error!("{clash}");
        }
        if !clashes.is_empty() {
            bail!(
                "{} of the versions clash with the target. Import into an empty registry, or `exclude` their topics",
                clashes.len()
            );
        }
        Ok(Self { target, wanted, plan: Plan::new(wanted, &held.catalog)?, held })
    }

    pub(super) async fn run(&self) -> anyhow::Result<()> {
        self.write().await.context("the import stopped midway; run it again to finish")?;
        self.read_back().await.context("the import was written, but does not read back")
    }

    async fn write(&self) -> anyhow::Result<()> {
        if let Some(level) = &self.plan.global_rule {
            self.set_level(&["config"], level).await?;
        }
        if self.target.is_apicurio() {
            self.upload().await?;
        } else {
            self.post_in_import_mode().await?;
        }
        for (subject, level) in &self.plan.rules {
            self.set_level(&["config", subject], level).await?;
        }
        Ok(())
    }

    async fn set_level(&self, path: &[&str], level: &str) -> anyhow::Result<()> {
        // Apicurio takes NONE as an order to delete the rule that the zip has just brought.
        if self.target.is_apicurio() && self.target.level(path).await?.as_deref() == Some(level) {
            return Ok(());
        }
        self.change(Method::PUT, path, &[], Some(&json!({"compatibility": level}))).await
    }

    async fn upload(&self) -> anyhow::Result<()> {
        let mut missing = Catalog::default();
        for (name, number) in &self.plan.versions {
            let Some(version) = self.wanted.version(name, *number) else { continue };
            missing.subjects.entry(name.clone()).or_default().versions.insert(*number, version);
            missing.schemas.insert(version.id, self.wanted.schema(version.id)?.clone());
        }
        for (name, level) in &self.plan.rules {
            missing.subjects.entry(name.clone()).or_default().compatibility = Some(level.clone());
        }
        if missing.subjects.is_empty() {
            return Ok(());
        }
        self.target.upload(archive::pack(&missing, &self.held)?).await
    }

    /// Afterwards no subject is left in that mode, not even by an earlier run that was killed.
    async fn post_in_import_mode(&self) -> anyhow::Result<()> {
        let mut modes = BTreeMap::new();
        for name in self.wanted.subjects.keys() {
            modes.insert(name, self.target.text_field(&["mode", name], "mode").await?);
        }
        let mut touched = BTreeSet::new();
        let mut result = self.post(&mut touched).await;
        for (name, mode) in modes {
            let path = ["mode", name];
            let restored = match (mode.as_deref(), touched.contains(name)) {
                (Some(IMPORT), _) | (None, true) => {
                    self.target.find::<Value>(Method::DELETE, &path, &[], None).await.map(drop)
                }
                (Some(mode), true) => self.change(Method::PUT, &path, &[], Some(&json!({"mode": mode}))).await,
                (_, false) => Ok(()),
            };
            result = result.and(restored);
        }
        result
    }

    async fn post(&self, touched: &mut BTreeSet<String>) -> anyhow::Result<()> {
        let mut deleted = Vec::new();
        for (name, number) in &self.plan.versions {
            let Some(version) = self.wanted.version(name, *number) else { continue };
            if touched.insert(name.clone()) {
                // Without `force`, only an empty subject may enter IMPORT mode. This one was checked for clashes.
                let force = self.held.catalog.subjects.contains_key(name).to_string();
                self.change(Method::PUT, &["mode", name], &[("force", &force)], Some(&json!({"mode": IMPORT}))).await?;
            }
            let Schema { kind, text, references } = self.wanted.schema(version.id)?;
            let body = json!({
                "id": version.id, "version": number, "schemaType": kind, "schema": text, "references": references,
            });
            self.change(Method::POST, &["subjects", name, "versions"], &[], Some(&body)).await?;
            if version.deleted {
                deleted.push((name, number.to_string()));
            }
        }
        // Backwards, as a version cannot go while another refers to it.
        for (name, number) in deleted.iter().rev() {
            self.change(Method::DELETE, &["subjects", name, "versions", number], &[], None).await?;
        }
        Ok(())
    }

    async fn change(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<()> {
        self.target.call::<Value>(method, path, query, body).await.map(drop)
    }

    /// Nothing may be left to do, and each id must give its schema to a client.
    async fn read_back(&self) -> anyhow::Result<()> {
        let Import { plan, held, .. } = Import::compare(self.target, self.wanted).await?;
        if let Some((name, number)) = plan.versions.first() {
            bail!("the target dropped {} of the versions, such as version {number} of `{name}`", plan.versions.len());
        }
        // Apicurio keeps no rule for NONE where there was another.
        if let Some((name, level)) = plan.rules.iter().find(|(_, it)| *it != "NONE" || !self.target.is_apicurio()) {
            bail!("`{name}` did not get the compatibility level {level}");
        }
        let checks = self.wanted.schemas.iter().map(|(id, schema)| self.check_id(*id, schema, &held.catalog));
        stream::iter(checks).buffered(REQUESTS_AT_ONCE).try_collect::<()>().await
    }

    async fn check_id(&self, id: u32, schema: &Schema, held: &Catalog) -> anyhow::Result<()> {
        let served: Schema = self.target.get(&["schemas", "ids", &id.to_string()], &[]).await?;
        if served.is_like(schema) {
            return Ok(());
        }
        let subject = held.versions().find(|(_, _, version)| version.id == id).map_or("", |(name, _, _)| name);
        ensure!(
            !self.target.is_apicurio() && looks_up_as(self.target, subject, schema, id).await?,
            "the id {id} of `{subject}` gives another schema; on Apicurio, switch the legacy id mode off"
        );
        Ok(())
    }
}

/// Its own export also shows the ids that other groups of artifacts have taken.
async fn read_apicurio(target: &Client) -> anyhow::Result<Archive> {
    let mut held = archive::unpack(&target.download().await?).context("the target's own export")?;
    held.catalog.compatibility = target.level(&["config"]).await?;
    Ok(held)
}

/// Confluent's registry normalises a schema's text. Where it finds ours under the same id, ours replaces its own.
async fn read_confluent(target: &Client, wanted: &Catalog) -> anyhow::Result<Archive> {
    let mut catalog = target.catalog(|_| true).await?;
    let users: BTreeMap<u32, String> = catalog.versions().map(|(name, _, it)| (it.id, name.to_owned())).collect();
    for (id, ours) in &wanted.schemas {
        if let (Some(theirs), Some(subject)) = (catalog.schemas.get_mut(id), users.get(id))
            && !theirs.is_like(ours)
            && looks_up_as(target, subject, ours, *id).await?
        {
            theirs.clone_from(ours);
        }
    }
    Ok(Archive { catalog, last_global_id: 0 })
}

async fn looks_up_as(target: &Client, subject: &str, schema: &Schema, id: u32) -> anyhow::Result<bool> {
    let body = serde_json::to_value(schema)?;
    // An error means no: the registry refuses a schema whose references it lacks, so it cannot hold that one.
    let found = target.call::<Value>(Method::POST, &["subjects", subject], WITH_DELETED, Some(&body)).await;
    Ok(found.is_ok_and(|found| found.get("id").and_then(Value::as_u64) == Some(id.into())))
}
