//! A record read back from Redis, whichever program wrote it. Pure.

use bytes::Bytes;
use replay_model::Value;

use super::{FileRecord, Kind, RecordKey, yaml};
use crate::journal::FileMessage;

/// The kind of a record that gives no cause.
const UNKNOWN: &str = "Unknown";
/// The kind of a value that is no record, under a key that is a record's.
const UNREADABLE: &str = "Unreadable";

pub struct Stored {
    pub key: RecordKey,
    pub value: Bytes,
}

/// Why a record was made.
#[derive(Debug, PartialEq, Eq)]
pub struct Explanation {
    /// One of our [`Kind`]s, or the class of a Python exception.
    pub kind: String,
    pub exc: Vec<String>,
}

impl Stored {
    pub fn new(key: RecordKey, value: Bytes) -> Self {
        let mut stored = Self { key, value };
        stored.key.time = stored.key.time.or_else(|| stored.of_file()?.time);
        stored
    }

    pub fn of_file(&self) -> Option<FileRecord> {
        self.key.file.as_ref().map(|id| FileRecord::decode(id, &self.value))
    }

    /// Quick even for a large record, as `exc` comes first.
    pub fn explanation(&self) -> Explanation {
        let only = |kind: &str| Explanation { kind: kind.to_owned(), exc: Vec::new() };
        if let Some(record) = self.of_file() {
            let (kind, last) = (record.kind().to_owned(), format!("{}: {}", record.kind(), record.cause));
            return Explanation { kind, exc: record.place.into_iter().chain([last]).collect() };
        }
        if self.key.time.is_none() {
            return if self.key.text.starts_with("swh:") { only(&Kind::WrongId.to_string()) } else { only(UNKNOWN) };
        }
        let lines = match self.fields(Some("exc")).map(|mut fields| fields.pop().filter(|(name, _)| name == "exc")) {
            Err(problem) => return Explanation { exc: vec![problem], ..only(UNREADABLE) },
            Ok(None) => return only(UNKNOWN),
            // `swh storage replay` records a wrong id without an exception.
            Ok(Some((_, Value::Nil))) => return only(&Kind::WrongId.to_string()),
            Ok(Some((_, Value::Array(lines)))) => lines,
            Ok(Some((_, line))) => vec![line],
        };
        let text = |line| if let Value::Str(line) = line { Some(line.to_string()) } else { None };
        let exc: Vec<String> = lines.into_iter().filter_map(text).collect();
        let kind = exc.iter().rev().find_map(|line| class(line)).unwrap_or(UNKNOWN).to_owned();
        Explanation { kind, exc }
    }

    /// The message that failed. A record that has only the object gives that, encoded.
    pub fn message(&self) -> Result<Bytes, String> {
        if let Some(FileRecord { id, length, .. }) = self.of_file() {
            return Ok(FileMessage { id, length, status: None }.encode());
        }
        if self.key.time.is_none() {
            return Ok(self.value.clone());
        }
        let fields = self.fields(Some("kafka_message"))?;
        let field = |wanted: &str| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        match (field("kafka_message"), field("obj")) {
            (Some(Value::Bin(message)), _) => Ok(message.clone()),
            (_, Some(obj)) => {
                let mut message = Vec::new();
                obj.encode(&mut message);
                Ok(message.into())
            }
            _ => Err("it has neither `kafka_message` nor `obj`".into()),
        }
    }

    fn fields(&self, last: Option<&str>) -> Result<replay_model::Metadata, String> {
        yaml::fields(str::from_utf8(&self.value).map_err(|_| "it is no text")?, last)
    }
}

/// The class in a traceback's line `module.Class: message`.
fn class(line: &str) -> Option<&str> {
    let name = line.split([':', '\n']).next()?.rsplit('.').next()?;
    let is_name = (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_name && !line.starts_with(' ')).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_gives_its_kind_and_its_message() {
        let (timed, swhid) = ("2026-01-01T00:00:00+00:00/origin", format!("swh:1:ori:{}", "1".repeat(40)));
        for (key, value, kind, message) in [
            (timed, "exc: ['file f, byte 0', 'Poison: a.b: c']\nkafka_message: !!binary YQ==", "Poison", Some("a")),
            (timed, "exc: null\nkafka_message: !!binary |\n  YQ==\nobj: 98", "WrongId", Some("a")),
            (timed, "exc: [Traceback, \"swh.exc.Down: no\\n\", '  a note']\nobj: 98", "Down", Some("b")),
            (timed, "obj: 98", "Unknown", Some("b")),
            (timed, "{}", "Unknown", None),
            (timed, "text", "Unreadable", None),
            (swhid.as_str(), "raw", "WrongId", Some("raw")),
        ] {
            let stored = Stored { key: RecordKey::parse(key.as_bytes()).unwrap(), value: value.into() };
            assert_eq!((&*stored.explanation().kind, stored.message().ok()), (kind, message.map(Bytes::from)));
        }
    }
}
