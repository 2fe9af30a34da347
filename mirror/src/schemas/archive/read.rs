//! From a zip to a catalog. Nothing is unpacked onto the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::from_slice;
use zip::ZipArchive;

use super::{
    ARTIFACT, Archive, Artifact, ArtifactReference, ArtifactRule, ArtifactVersion, CONTENT, Content, GLOBAL_RULE,
    GlobalRule, LARGEST, MANIFEST, Manifest, RULE, TEXT, VERSION,
};
use crate::schemas::catalog::{AVRO, COMPATIBILITY, Catalog, DISABLED, DRAFT, Reference, Schema, TYPES, Version};

/// The type of each artifact, by its group and its id.
type Types = BTreeMap<(Option<String>, String), String>;
type Entries = BTreeMap<String, Vec<u8>>;

pub(crate) fn load(path: &Path) -> anyhow::Result<Catalog> {
    let mut zip = Vec::new();
    File::open(path)?.take(LARGEST as u64 + 1).read_to_end(&mut zip)?;
    ensure!(zip.len() <= LARGEST, "it is larger than {} MiB", LARGEST >> 20);
    Ok(unpack(&zip)?.catalog)
}

pub(in crate::schemas) fn unpack(zip: &[u8]) -> anyhow::Result<Archive> {
    let entries = entries(zip)?;
    ensure!(
        entries.keys().any(|name| name.ends_with(MANIFEST) || name.ends_with(VERSION)),
        "this zip is no export of schemas; make one with `replay schemas export`"
    );
    let (mut archive, mut types) = (Archive::default(), Types::new());
    // Later kinds refer to earlier ones.
    for kind in [MANIFEST, CONTENT, ARTIFACT, VERSION, RULE, GLOBAL_RULE] {
        for (name, json) in &entries {
            let Some(stem) = name.strip_suffix(kind) else { continue };
            let added = match kind {
                MANIFEST => check_manifest(json),
                CONTENT => archive.add_content(json, entries.get(&format!("{stem}{TEXT}"))),
                ARTIFACT => add_type(&mut types, json),
                VERSION => archive.add_version(json, &types),
                RULE => archive.add_rule(json),
                _ => archive.add_global_rule(json),
            };
            added.with_context(|| format!("the entry `{name}`"))?;
        }
    }
    Ok(archive)
}

/// Counts what really comes out, as the sizes that a zip declares may lie.
fn entries(zip: &[u8]) -> anyhow::Result<Entries> {
    let mut zip = ZipArchive::new(Cursor::new(zip)).context("it is no zip file, or was cut off")?;
    let (mut entries, mut room) = (Entries::new(), LARGEST);
    for index in 0..zip.len() {
        let entry = zip.by_index(index)?;
        let name = entry.name()?.into_owned();
        let mut bytes = Vec::new();
        entry.take(room as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("the entry `{name}`"))?;
        room = room.checked_sub(bytes.len()).with_context(|| format!("it unpacks to over {} MiB", LARGEST >> 20))?;
        // macOS adds a metadata file for each file when it zips a folder.
        if !name.starts_with("__MACOSX/") {
            entries.insert(name, bytes);
        }
    }
    Ok(entries)
}

fn check_manifest(json: &[u8]) -> anyhow::Result<()> {
    let Manifest { export_version, .. } = from_slice(json)?;
    ensure!(
        matches!(export_version.split('.').next(), Some("1" | "3")),
        "the export version is {export_version}, not 1 or 3; make the file with `replay schemas export`"
    );
    Ok(())
}

fn add_type(types: &mut Types, json: &[u8]) -> anyhow::Result<()> {
    let Artifact { group_id, artifact_id, artifact_type } = from_slice(json)?;
    types.insert((group_id, artifact_id), artifact_type);
    Ok(())
}

/// Only the artifacts of the default group are subjects.
fn is_subject(group: Option<&str>) -> bool {
    matches!(group, None | Some("default"))
}

impl Archive {
    fn add_content(&mut self, json: &[u8], text: Option<&Vec<u8>>) -> anyhow::Result<()> {
        let content: Content = from_slice(json)?;
        // An artifact may be in any encoding. Apicurio reads it in the same way when it serves Confluent's API.
        let text = String::from_utf8_lossy(text.context("the entry with its text is missing")?).into_owned();
        let references: Vec<ArtifactReference> =
            serde_json::from_str(content.serialized_references.as_deref().unwrap_or("[]"))?;
        let references = references.into_iter().map(|it| {
            // There is no version 0, so a reference that Confluent's API cannot express is found missing if needed.
            let version = it.version.filter(|_| is_subject(it.group_id.as_deref())).and_then(|it| it.parse().ok());
            Reference { name: it.name, subject: it.artifact_id, version: version.unwrap_or(0) }
        });
        self.catalog
            .add_schema(content.content_id, Schema { kind: AVRO.into(), text, references: references.collect() })
    }

    fn add_version(&mut self, json: &[u8], types: &Types) -> anyhow::Result<()> {
        let entry: ArtifactVersion = from_slice(json)?;
        let id = entry.content_id;
        self.last_global_id = self.last_global_id.max(entry.global_id);
        let kind =
            entry.artifact_type.or_else(|| types.get(&(entry.group_id.clone(), entry.artifact_id.clone())).cloned());
        let kind = kind.context("the entry with its artifact's type is missing")?;
        if is_subject(entry.group_id.as_deref()) && TYPES.contains(&kind.as_str()) && entry.state != DRAFT {
            // Apicurio leaves the type out of a content's own entry. A content that is missing matters only if selected.
            if let Some(schema) = self.catalog.schemas.get_mut(&id) {
                schema.kind = kind;
            }
            let number = entry.version.parse().unwrap_or(entry.version_id);
            let versions = &mut self.catalog.subjects.entry(entry.artifact_id).or_default().versions;
            let earlier = versions.insert(number, Version { id, deleted: entry.state == DISABLED });
            ensure!(earlier.is_none(), "its subject has another version {number}");
        } else if is_subject(entry.group_id.as_deref()) && entry.state != DRAFT {
            tracing::warn!("{:?} is left out, as its type {kind:?} is no schema's", entry.artifact_id);
        }
        Ok(())
    }

    fn add_rule(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let rule: ArtifactRule = from_slice(json)?;
        if rule.r#type == COMPATIBILITY
            && is_subject(rule.group_id.as_deref())
            && let Some(subject) = self.catalog.subjects.get_mut(&rule.artifact_id)
        {
            subject.compatibility = rule.configuration;
        }
        Ok(())
    }

    fn add_global_rule(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let rule: GlobalRule = from_slice(json)?;
        if rule.rule_type == COMPATIBILITY {
            self.catalog.compatibility = rule.configuration;
        }
        Ok(())
    }
}
