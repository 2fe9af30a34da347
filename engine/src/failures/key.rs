//! What a key in Redis says of its record, and whether it is a record's at all. Pure.

use chrono::{DateTime, Utc};
use replay_model::{ObjectType, Swhid, SwhidKind};
use replay_storage::objstorage::{FileId, Hash};

use super::file::KEY_PREFIX;

/// Stands for the object type in the records of `replay contents`.
pub(super) const FILE: &str = "file";

/// `TIME/TYPE[:ID]`, as we and `swh storage replay` write it, or that program's old `SWHID` or `TYPE:ID`.
/// For a file it is `blob:HASHES`, or `TIME/file` if the message does not name its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordKey {
    pub text: String,
    /// An old key has none, and its value is the raw message instead of YAML.
    pub time: Option<DateTime<Utc>>,
    pub object_type: ObjectType,
    /// In hex.
    pub id: Option<String>,
    /// The record is about a content's file, and not about its row.
    pub is_of_a_file: bool,
    /// Given by a `blob:` key. The time of such a record is in its value.
    pub file: Option<FileId>,
}

impl RecordKey {
    /// `None` for the keys of other programs.
    pub fn parse(key: &[u8]) -> Option<Self> {
        let text = str::from_utf8(key).ok()?;
        let of_object = |time, (object_type, id)| Self {
            text: text.to_owned(),
            time,
            object_type,
            id,
            is_of_a_file: false,
            file: None,
        };
        let of_file = |time, file: Option<FileId>| {
            let id = file.as_ref().and_then(|file| file.get(Hash::Sha1Git).map(hex::encode));
            Self { is_of_a_file: true, file, ..of_object(time, (ObjectType::Content, id)) }
        };
        if let Some(hashes) = text.strip_prefix(KEY_PREFIX) {
            return Some(of_file(None, Some(FileId::parse(hashes)?)));
        }
        let Some((time, subject)) = text.split_once('/') else { return Some(of_object(None, old(text)?)) };
        let time = Some(DateTime::parse_from_rfc3339(time).ok()?.to_utc());
        Some(if subject == FILE { of_file(time, None) } else { of_object(time, typed(subject)?) })
    }

    /// That of its object type, or `file`.
    pub fn type_name(&self) -> &'static str {
        if self.is_of_a_file { FILE } else { self.object_type.name() }
    }
}

type Subject = (ObjectType, Option<String>);

/// `TYPE`, `TYPE:HEX` or `TYPE:uuid:UUID`.
fn typed(text: &str) -> Option<Subject> {
    let (name, id) = text.split_once(':').unwrap_or((text, ""));
    let is_hex = |text: &str| text.len().is_multiple_of(2) && text.bytes().all(|it| b"0123456789abcdef".contains(&it));
    let id = match id.strip_prefix("uuid:") {
        Some(uuid) if uuid.split('-').all(is_hex) && uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => None,
        None if is_hex(id) => (!id.is_empty()).then(|| id.to_owned()),
        _ => return None,
    };
    Some((ObjectType::from_name(name)?, id))
}

/// Without a time there is little to tell a record's key by, so only a whole id or a UUID will do.
fn old(text: &str) -> Option<Subject> {
    match Swhid::parse(text) {
        // A content has no id that could be wrong.
        Some(Swhid { kind: SwhidKind::Content, .. }) => None,
        Some(swhid) => Some((ObjectType::from_name(swhid.kind.name())?, Some(hex::encode(swhid.id)))),
        None => typed(text).filter(|(_, id)| id.as_ref().map_or(text.contains(":uuid:"), |id| id.len() == 40)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_key_is_known_and_no_other() {
        let (id, uuid) = ("ab".repeat(20), "uuid:8225a7b1-2720-49a0-99ad-0bdc59e96413");
        let parsed = |key: &str| RecordKey::parse(key.as_bytes()).map(|it| (it.time.is_some(), it.object_type, it.id));
        for (key, is_timed, object_type, has_id) in [
            (format!("2026-12-25T17:14:10.612069+00:00/origin:{id}"), true, ObjectType::Origin, true),
            (format!("2026-12-25T17:14:10+00:00/origin_visit:{uuid}"), true, ObjectType::OriginVisit, false),
            ("2026-12-25T17:14:10+00:00/content".into(), true, ObjectType::Content, false),
            ("2026-12-25T17:14:10+00:00/file".into(), true, ObjectType::Content, false),
            ("2026-12-25T17:14:10+00:00/release:".into(), true, ObjectType::Release, false),
            (format!("swh:1:emd:{id}"), false, ObjectType::RawExtrinsicMetadata, true),
            (format!("extid:{id}"), false, ObjectType::ExtId, true),
            (format!("origin:{uuid}"), false, ObjectType::Origin, false),
        ] {
            assert_eq!(parsed(&key), Some((is_timed, object_type, has_id.then(|| id.clone()))), "{key}");
        }
        let timed = ["user", "origin:xyz", "origin:uuid:12"].map(|rest| format!("2026-12-25T17:14:10+00:00/{rest}"));
        let untimed = ["", "file", "origin", "origin:12", "jobs/origin", &format!("swh:1:cnt:{id}")].map(str::to_owned);
        for key in timed.iter().chain(&untimed) {
            assert_eq!(parsed(key), None, "{key}");
        }
    }
}
