//! Writes a catalog into a registry: compare, write, read back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::apicurio::{self, Apicurio};
use super::archive::{self, Archive};
use super::batches::{MOST_VERSIONS, batches};
use super::catalog::{Catalog, Schema, Subject};
use super::plan::{self, Plan, Unique};
use super::reading::{self, is_in_other_context};
use super::registry::{Client, REQUESTS_AT_ONCE, WITH_DELETED};

const IMPORT: &str = "IMPORT";

/// An import that has been compared with its target, and fits.
pub(super) struct Import<'a> {
    target: &'a Client,
    apicurio: Option<Apicurio>,
    wanted: &'a Catalog,
    held: Archive,
    pub plan: Plan,
}

impl<'a> Import<'a> {
    /// Only reads. Each clash is logged, and any is an error.
    pub(crate) async fn compare(target: &'a Client, wanted: &'a Catalog) -> anyhow::Result<Self> {
        target.check().await?;
        let apicurio = Apicurio::find(target).await?;
        ensure!(
            apicurio.is_some() || !apicurio::is_behind(target),
            "only Apicurio's own API can import, and it does not answer under /apis/registry/ beside {}",
            target.url()
        );
        if let Some(name) = wanted.subjects.keys().find(|name| is_in_other_context(target, name)) {
            bail!("the target would put `{name}` into another context, where its ids mean other schemas");
        }
        let mut held = match &apicurio {
            Some(apicurio) => read_apicurio(target, apicurio).await?,
            None => read_confluent(target).await?,
        };
        adopt_spellings(target, &mut held.catalog, wanted).await?;
        check_room(wanted, &held.catalog, apicurio.as_ref())?;
        Ok(Self { target, apicurio, wanted, plan: Plan::new(wanted, &held.catalog)?, held })
    }

    pub(super) async fn run(&self) -> anyhow::Result<()> {
        self.write().await.context("the import stopped midway; run it again to finish")?;
        self.read_back().await.context("the import was written, but does not read back")
    }

    async fn write(&self) -> anyhow::Result<()> {
        if let Some(level) = &self.plan.global_rule {
            self.set_level(&["config"], level).await?;
        }
        if let Some(apicurio) = &self.apicurio {
            return self.upload(apicurio).await;
        }
        self.post_in_import_mode().await?;
        for (subject, level) in &self.plan.rules {
            self.set_level(&["config", subject], level).await?;
        }
        Ok(())
    }

    async fn set_level(&self, path: &[&str], level: &str) -> anyhow::Result<()> {
        self.change(Method::PUT, path, &[], Some(&json!({"compatibility": level}))).await
    }

    async fn upload(&self, apicurio: &Apicurio) -> anyhow::Result<()> {
        let mut held = self.held.clone();
        for batch in batches(self.wanted, &self.plan.versions)? {
            apicurio.import(archive::pack(&batch, &held, unique(Some(apicurio)))?).await?;
            held.note(batch);
        }
        // A zip adds a rule, but replaces none.
        let mut added = Vec::new();
        for (name, level) in &self.plan.rules {
            if held.catalog.subjects.get(name).is_some_and(|it| it.compatibility.is_some()) {
                apicurio.replace_level(name, level).await?;
            } else {
                added.push((name.clone(), Subject { compatibility: Some(level.clone()), ..Subject::default() }));
            }
        }
        for subjects in added.chunks(MOST_VERSIONS) {
            let rules = Catalog { subjects: subjects.iter().cloned().collect(), ..Catalog::default() };
            apicurio.import(archive::pack(&rules, &held, unique(Some(apicurio)))?).await?;
        }
        Ok(())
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
        if let Some((name, level)) = plan.rules.first_key_value() {
            bail!("`{name}` did not get the compatibility level {level}");
        }
        let checks = self.wanted.schemas.iter().map(|(id, schema)| self.check_id(*id, schema, &held.catalog));
        stream::iter(checks).buffered(REQUESTS_AT_ONCE).try_collect::<()>().await
    }

    async fn check_id(&self, id: u32, schema: &Schema, held: &Catalog) -> anyhow::Result<()> {
        let path = ["schemas", "ids", &id.to_string()];
        let served: Option<Schema> = self.target.find(Method::GET, &path, &[], None).await?;
        if served.as_ref().is_some_and(|it| it.is_like(schema)) {
            return Ok(());
        }
        let subject = held.versions().find(|(_, _, version)| version.id == id).map_or("", |(name, _, _)| name);
        ensure!(
            served.is_some_and(|it| it.refers_as(schema)) && looks_up_as(self.target, subject, schema, id).await?,
            "the id {id} of `{subject}` does not give its schema; on Apicurio, switch the legacy id mode off"
        );
        Ok(())
    }
}

fn unique(apicurio: Option<&Apicurio>) -> Unique {
    if apicurio.is_none_or(Apicurio::tells_references_apart) { Unique::TextAndReferences } else { Unique::Text }
}

fn check_room(wanted: &Catalog, held: &Catalog, apicurio: Option<&Apicurio>) -> anyhow::Result<()> {
    let refuse = |problems: Vec<String>, cause: &str| {
        for problem in &problems {
            tracing::error!("{problem}");
        }
        ensure!(problems.is_empty(), "{} of the versions {cause}, or `exclude` their topics", problems.len());
        Ok(())
    };
    // Twins that the target already holds have shown that they fit.
    let mut new = wanted.clone();
    new.schemas.retain(|id, _| !held.schemas.contains_key(id));
    refuse(
        plan::twins(&new, Unique::TextAndReferences),
        "repeat a schema of the file under another id, and the target gives a schema only one. Keep the source's \
         registry for their readers",
    )?;
    if let Some(release) = apicurio.map(|it| &it.release) {
        let cause = format!(
            "repeat a text of the file with other references, which Apicurio {release} cannot tell apart. Import \
             into 2.4.2 or later"
        );
        refuse(plan::twins(&new, unique(apicurio)), &cause)?;
    }
    if apicurio.is_some_and(Apicurio::is_3) {
        refuse(
            plan::out_of_order(wanted, held),
            "would wrongly become the latest, as Apicurio 3 goes by the order of arrival. Import into an empty registry",
        )?;
    }
    refuse(plan::clashes(wanted, held, unique(apicurio)), "clash with the target. Import into an empty registry")
}

/// Its own export also shows the ids that other groups of artifacts have taken.
async fn read_apicurio(target: &Client, apicurio: &Apicurio) -> anyhow::Result<Archive> {
    let mut held = archive::unpack(&apicurio.export().await?).context("the target's own export")?;
    held.catalog.compatibility = target.level(&["config"]).await?;
    Ok(held)
}

async fn read_confluent(target: &Client) -> anyhow::Result<Archive> {
    let catalog = reading::catalog(target, |name| !is_in_other_context(target, name)).await?;
    Ok(Archive { catalog, last_global_id: 0 })
}

/// A registry may normalise a schema's text. Where it finds ours under the same id, ours replaces its own in `held`.
async fn adopt_spellings(target: &Client, held: &mut Catalog, wanted: &Catalog) -> anyhow::Result<()> {
    let users: BTreeMap<u32, String> = held.versions().map(|(name, _, it)| (it.id, name.to_owned())).collect();
    for (id, ours) in &wanted.schemas {
        if let (Some(theirs), Some(subject)) = (held.schemas.get_mut(id), users.get(id))
            && !theirs.is_like(ours)
            && theirs.refers_as(ours)
            && looks_up_as(target, subject, ours, *id).await?
        {
            theirs.clone_from(ours);
        }
    }
    Ok(())
}

async fn looks_up_as(target: &Client, subject: &str, schema: &Schema, id: u32) -> anyhow::Result<bool> {
    let body = serde_json::to_value(schema)?;
    // An error means no: the registry refuses a schema whose references it lacks, so it cannot hold that one.
    let found = target.call::<Value>(Method::POST, &["subjects", subject], WITH_DELETED, Some(&body)).await;
    Ok(found.is_ok_and(|found| found.get("id").and_then(Value::as_u64) == Some(id.into())))
}
