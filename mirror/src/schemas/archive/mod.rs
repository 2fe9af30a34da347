//! The exchange file: Apicurio's zip, export version 1. An entry's kind is the end of its name.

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
const VERSION: &str = ".ArtifactVersion.json";
const RULE: &str = ".ArtifactRule.json";
const GLOBAL_RULE: &str = ".GlobalRule.json";

const COMPATIBILITY: &str = "COMPATIBILITY";
/// The state that stands for a soft deletion.
const DISABLED: &str = "DISABLED";

#[derive(Debug, Default)]
pub(super) struct Archive {
    pub catalog: Catalog,
    /// Apicurio also gives each version a registry-wide id, and drops an imported one whose id is taken.
    pub last_global_id: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    export_version: String,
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

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactVersion {
    global_id: u64,
    content_id: u32,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
    version_id: u32,
    artifact_type: String,
    state: String,
    created_on: i64,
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
        let Archive { catalog, last_global_id } = unpack(&pack(&sample(), &held).unwrap()).unwrap();
        assert_eq!((catalog, last_global_id), (sample(), 14));
    }

    #[test]
    fn no_part_of_a_file_passes_for_the_whole() {
        let zip = pack(&sample(), &Archive::default()).unwrap();
        for length in (0..zip.len() - 2).rev().step_by(13) {
            assert!(unpack(&zip[..length]).is_err(), "{length}");
        }
    }
}
