//! The record of a file that was not copied. Pure. `docs/contents.md` describes the format.
//!
//! It is that of `swh objstorage replay` with more fields, so that no program takes it for the record of a content's row.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use replay_model::Value;
use replay_storage::objstorage::FileId;

use crate::journal::owner::{field, text};

pub(super) const KEY_PREFIX: &str = "blob:";
const VERSION: i64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct FileRecord {
    pub id: FileId,
    /// By the name that `swh objstorage replay` gives it, such as `get_object`.
    pub operation: String,
    pub cause: String,
    pub tries: u32,
    /// That program's records have none of the others.
    pub kind: Option<String>,
    pub length: Option<u64>,
    pub place: Option<String>,
    pub time: Option<DateTime<Utc>>,
}

impl FileRecord {
    pub fn key(&self) -> String {
        format!("{KEY_PREFIX}{}", self.id)
    }

    pub fn encode(&self) -> Vec<u8> {
        let (text, number) = (|text: &str| Value::Str(text.into()), |number: i64| Value::Int(number.into()));
        let fields = [
            ("obj_id", Some(text(&self.id.to_string()))),
            ("operation", Some(text(&self.operation))),
            ("exc", Some(text(&self.cause))),
            ("retries", Some(number(self.tries.into()))),
            ("version", Some(number(VERSION))),
            ("kind", self.kind.as_deref().map(text)),
            ("length", self.length.map(|length| number(length.cast_signed()))),
            ("place", self.place.as_deref().map(text)),
            ("time", self.time.map(|time| text(&time.to_rfc3339_opts(chrono::SecondsFormat::Micros, false)))),
        ];
        let mut value = Vec::new();
        Value::Map(fields.into_iter().filter_map(|(name, value)| Some((text(name), value?))).collect())
            .encode(&mut value);
        value
    }

    /// The key names the file, so any value makes a record.
    pub(super) fn decode(id: &FileId, value: &Bytes) -> Self {
        let fields = Value::decode(value, 2).unwrap_or(Value::Nil);
        let text = |name| text(&fields, name).map(str::to_owned);
        let number = |name| if let Value::Int(number) = field(&fields, name)? { number.to_i64() } else { None };
        Self {
            id: id.clone(),
            operation: text("operation").unwrap_or_default(),
            cause: text("exc").unwrap_or_default(),
            tries: number("retries").and_then(|tries| tries.try_into().ok()).unwrap_or(0),
            kind: text("kind"),
            length: number("length").and_then(|length| length.try_into().ok()),
            place: text("place"),
            time: text("time").and_then(|time| time.parse().ok()),
        }
    }

    pub(super) fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or(match &*self.operation {
            "obj_in_objstorage" => "LookupFailed",
            "get_object" => "ReadFailed",
            "check_hashes" => "HashMismatch",
            "put_object" => "WriteFailed",
            _ => "Unreadable",
        })
    }
}
