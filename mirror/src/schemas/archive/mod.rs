//! The exchange file: Apicurio's zip, export version 1. Apicurio 3's version 3 is read too.
//! An entry's kind is the end of its name.

mod read;
mod write;

pub(super) use read::{load, unpack};
use serde::{Deserialize, Serialize};
pub(super) use write::{pack, save};

use super::catalog::Catalog;

/// In bytes, both packed and unpacked.
pub(super) const LARGEST: usize = 256 << 20;

const MANIFEST: &str = ".Manifest.json";
const CONTENT: &str = ".Content.json";
const TEXT: &str = ".Content.data";
const ARTIFACT: &str = ".Artifact.json";
const VERSION: &str = ".ArtifactVersion.json";
const RULE: &str = ".ArtifactRule.json";
const GLOBAL_RULE: &str = ".GlobalRule.json";

#[derive(Clone, Debug, Default)]
pub(super) struct Archive {
    pub catalog: Catalog,
    /// Apicurio also gives each version a registry-wide id, and drops an imported one whose id is taken.
    pub last_global_id: u64,
}

impl Archive {
    /// Takes in the versions of a catalog that was packed for this registry and sent to it.
    pub(super) fn note(&mut self, sent: Catalog) {
        self.last_global_id = self.last_global_id.saturating_add(sent.version_count() as u64);
        for (name, subject) in sent.subjects {
            self.catalog.subjects.entry(name).or_default().versions.extend(subject.versions);
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    export_version: String,
    /// The release of Apicurio that wrote it. Apicurio 3 goes by this to read the entries.
    system_version: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    /// The id that records carry.
    content_id: u32,
    content_hash: String,
    canonical_hash: Option<String>,
    artifact_type: Option<String>,
    /// The JSON of a list of `ArtifactReference`.
    serialized_references: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactReference {
    group_id: Option<String>,
    artifact_id: String,
    version: Option<String>,
    name: String,
}

/// Only in version 3, whose versions have no type.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Artifact {
    group_id: Option<String>,
    artifact_id: String,
    artifact_type: String,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactVersion {
    global_id: u64,
    content_id: u32,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
    #[serde(alias = "versionOrder")]
    version_id: u32,
    artifact_type: Option<String>,
    state: String,
    created_on: i64,
    #[serde(default)]
    is_latest: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactRule {
    group_id: Option<String>,
    artifact_id: String,
    r#type: String,
    configuration: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct GlobalRule {
    rule_type: String,
    configuration: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schemas::catalog::tests::catalog;
    use crate::schemas::plan::Unique;

    fn sample() -> Catalog {
        let mut sample = catalog(&["a 1 5 A ../é", "a 3 6 B", "b 1 7 A", "../é 1 2 C"]);
        sample.compatibility = Some("FULL".into());
        sample.schemas.get_mut(&6).unwrap().kind = "PROTOBUF".into();
        let subject = sample.subjects.get_mut("a").unwrap();
        subject.compatibility = Some("NONE".into());
        subject.versions.get_mut(&3).unwrap().deleted = true;
        sample
    }

    #[test]
    fn a_catalog_comes_back_as_it_was() {
        let held = Archive { last_global_id: 10, ..Archive::default() };
        let Archive { catalog, last_global_id } = unpack(&pack(&sample(), &held, Unique::Text).unwrap()).unwrap();
        assert_eq!((catalog, last_global_id), (sample(), 14));
    }

    #[test]
    fn no_part_of_a_file_passes_for_the_whole() {
        let zip = pack(&sample(), &Archive::default(), Unique::Text).unwrap();
        for length in (0..zip.len() - 2).rev().step_by(13) {
            assert!(unpack(&zip[..length]).is_err(), "{length}");
        }
    }
}
