//! From a catalog to a zip.

use std::collections::BTreeSet;
use std::io::{Cursor, Write};
use std::path::Path;

use anyhow::Context;
use chrono::Utc;
use replay_common::AtomicFile;
use serde::Serialize;
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{
    Archive, ArtifactReference, ArtifactRule, ArtifactVersion, CONTENT, Content, GLOBAL_RULE, GlobalRule, MANIFEST,
    Manifest, RULE, TEXT, VERSION, unpack,
};
use crate::schemas::catalog::{COMPATIBILITY, Catalog, DISABLED, Reference, Schema, Subject, TYPES};
use crate::schemas::http::{escape, is_segment};
use crate::schemas::plan::Unique;

/// Apicurio 3 unpacks a zip onto its disk, where a name has at most 255 bytes.
const LONGEST_FOLDER: usize = 200;

/// The file appears whole or not at all, and only if an import can read it.
pub(crate) fn save(catalog: &Catalog, path: &Path) -> anyhow::Result<()> {
    if let Some((id, Schema { kind, .. })) = catalog.schemas.iter().find(|(_, it)| !TYPES.contains(&it.kind.as_str())) {
        anyhow::bail!("the schema {id} has the type {kind:?}, which no import takes; select fewer topics");
    }
    let zip = pack(catalog, &Archive::default(), Unique::Text)?;
    unpack(&zip).context("no import could read it; select fewer topics")?;
    let export = AtomicFile::create(path, "schemas")?;
    export.file().write_all(&zip)?;
    Ok(export.commit()?)
}

/// A zip that adds `catalog` to a registry that holds `held`, and finds a schema by the hash of what is `unique`.
pub(in crate::schemas) fn pack(catalog: &Catalog, held: &Archive, unique: Unique) -> anyhow::Result<Vec<u8>> {
    let mut packer = Packer { zip: ZipWriter::new(Cursor::new(Vec::new())), last_global_id: held.last_global_id };
    let time = Utc::now().format("%Y%m%dT%H%M%SZ");
    let manifest = Manifest { export_version: "1.0".into(), system_version: Some("2.3.1.Final".into()) };
    packer.json(format!("manifest-{time}{MANIFEST}"), &manifest)?;
    let mut hashes = BTreeSet::new();
    for (id, schema) in &catalog.schemas {
        let content = content(*id, schema, unique)?;
        let hash = &content.content_hash;
        // One text may have several ids, with different references.
        let stem = if hashes.insert(hash.clone()) { format!("content/{hash}") } else { format!("content/{hash}-{id}") };
        packer.json(format!("{stem}{CONTENT}"), &content)?;
        packer.entry(format!("{stem}{TEXT}"), schema.text.as_bytes())?;
    }
    for (name, subject) in &catalog.subjects {
        packer.subject(catalog, name, subject, held.catalog.subjects.get(name))?;
    }
    if catalog.compatibility.is_some() {
        let rule = GlobalRule { rule_type: COMPATIBILITY.into(), configuration: catalog.compatibility.clone() };
        packer.json(format!("rules/{COMPATIBILITY}{GLOBAL_RULE}"), &rule)?;
    }
    Ok(packer.zip.finish()?.into_inner())
}

fn content(id: u32, schema: &Schema, unique: Unique) -> anyhow::Result<Content> {
    let convert = |it: &Reference| ArtifactReference {
        group_id: None,
        artifact_id: it.subject.clone(),
        version: Some(it.version.to_string()),
        name: it.name.clone(),
    };
    let references: Vec<_> = schema.references.iter().map(convert).collect();
    let serialized_references = (!references.is_empty()).then(|| serde_json::to_string(&references)).transpose()?;
    let mut hash = Sha256::new_with_prefix(&schema.text);
    if let (Unique::TextAndReferences, Some(references)) = (unique, &serialized_references) {
        hash.update(references);
    }
    Ok(Content {
        content_id: id,
        content_hash: hex::encode(hash.finalize()),
        canonical_hash: None,
        artifact_type: Some(schema.kind.clone()),
        serialized_references,
    })
}

/// Only the entries say which subject they belong to, so any name will do that a disk takes.
fn folder(subject: &str) -> String {
    let name = Some(escape(subject)).filter(|name| is_segment(name) && name.len() <= LONGEST_FOLDER);
    format!("groups/default/artifacts/{}", name.unwrap_or_else(|| hex::encode(Sha256::digest(subject))))
}

struct Packer {
    zip: ZipWriter<Cursor<Vec<u8>>>,
    last_global_id: u64,
}

impl Packer {
    fn subject(&mut self, all: &Catalog, name: &str, subject: &Subject, held: Option<&Subject>) -> anyhow::Result<()> {
        let folder = folder(name);
        let versions = subject.versions.iter().chain(held.into_iter().flat_map(|held| &held.versions));
        let latest = versions.max_by_key(|(number, version)| (!version.deleted, **number)).map(|(number, _)| number);
        for (number, version) in &subject.versions {
            self.last_global_id = self.last_global_id.saturating_add(1);
            let entry = ArtifactVersion {
                global_id: self.last_global_id,
                content_id: version.id,
                group_id: None,
                artifact_id: name.to_owned(),
                version: number.to_string(),
                version_id: *number,
                artifact_type: Some(all.schema(version.id)?.kind.clone()),
                state: if version.deleted { DISABLED } else { "ENABLED" }.to_owned(),
                created_on: Utc::now().timestamp_millis(),
                is_latest: latest == Some(number),
            };
            self.json(format!("{folder}/versions/{number}{VERSION}"), &entry)?;
        }
        if subject.compatibility.is_some() {
            let rule = ArtifactRule {
                group_id: None,
                artifact_id: name.to_owned(),
                r#type: COMPATIBILITY.into(),
                configuration: subject.compatibility.clone(),
            };
            self.json(format!("{folder}/rules/{COMPATIBILITY}{RULE}"), &rule)?;
        }
        Ok(())
    }

    fn json(&mut self, name: String, value: &impl Serialize) -> anyhow::Result<()> {
        self.entry(name, &serde_json::to_vec(value)?)
    }

    fn entry(&mut self, name: String, bytes: &[u8]) -> anyhow::Result<()> {
        self.zip.start_file(name, SimpleFileOptions::default())?;
        Ok(self.zip.write_all(bytes)?)
    }
}
