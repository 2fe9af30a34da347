//! Which records a command is about.

use chrono::{DateTime, Utc};
use replay_common::Error;
use replay_engine::failures::{RecordKey, Stored};
use replay_model::{Object, ObjectType, Swhid};

use super::scan::Scan;
use crate::redis_client::Redis;

/// Records may be large, so few are fetched at a time.
const FETCHED_TOGETHER: usize = 100;

/// An empty list lets every record pass.
#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub names: Vec<RecordName>,
    pub kinds: Vec<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub only_types: Vec<ObjectType>,
    pub subjects: Subjects,
}

/// The records of files are those of another job, which may share the database.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Subjects {
    #[default]
    Objects,
    Files,
    Both,
}

impl Subjects {
    pub(crate) fn include(self, key: &RecordKey) -> bool {
        self != if key.is_of_a_file { Self::Objects } else { Self::Files }
    }
}

#[derive(Clone)]
pub(crate) enum RecordName {
    Swhid(Swhid),
    Key(String),
    Time(DateTime<Utc>),
    IdStart(String),
}

impl RecordName {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let is_id = text.len() >= 4 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        (Swhid::parse(text).map(Self::Swhid))
            .or_else(|| RecordKey::parse(text.as_bytes()).map(|key| Self::Key(key.text)))
            .or_else(|| is_id.then(|| Self::IdStart(text.to_ascii_lowercase())))
            .or_else(|| text.parse().ok().map(Self::Time))
            .ok_or("expected a record's key or time, a SWHID, or at least four digits of an id")
    }

    fn names(&self, key: &RecordKey) -> bool {
        match self {
            Self::Swhid(swhid) => swhid.kind.name() == key.object_type.name() && key.id == Some(hex::encode(swhid.id)),
            Self::Key(text) => key.text == *text,
            Self::Time(time) => key.time == Some(*time),
            Self::IdStart(start) => key.id.as_ref().is_some_and(|id| id.starts_with(start)),
        }
    }

    /// The keys of contents, and of what the `tenacious` of `swh storage replay` dropped, have no id. A file's has no time.
    fn needs_value(&self, key: &RecordKey) -> bool {
        match self {
            Self::Time(_) => key.file.is_some(),
            Self::Swhid(_) | Self::IdStart(_) => key.id.is_none(),
            Self::Key(_) => false,
        }
    }

    fn names_object(&self, object: &Object) -> bool {
        match self {
            Self::Swhid(swhid) => object.swhid().as_ref() == Some(swhid),
            Self::IdStart(start) => object.swhid().is_some_and(|swhid| hex::encode(swhid.id).starts_with(start)),
            Self::Key(_) | Self::Time(_) => false,
        }
    }
}

impl Filter {
    /// By its key alone, which for a file has no time.
    fn passes(&self, key: &RecordKey) -> bool {
        self.subjects.include(key)
            && (self.only_types.is_empty() || self.only_types.contains(&key.object_type))
            && (self.names.is_empty() || self.names.iter().any(|name| name.names(key) || name.needs_value(key)))
            && (key.file.is_some() || self.passes_time(key))
    }

    /// A record without a time passes no filter on time.
    fn passes_time(&self, key: &RecordKey) -> bool {
        self.since.is_none_or(|since| key.time.is_some_and(|time| time >= since))
            && self.until.is_none_or(|until| key.time.is_some_and(|time| time < until))
    }

    fn passes_name(&self, record: &Stored) -> bool {
        let object = || Object::decode(record.key.object_type, &record.message().ok()?).ok();
        self.names.is_empty()
            || self.names.iter().any(|name| name.names(&record.key))
            || object().is_some_and(|object| self.names.iter().any(|name| name.names_object(&object)))
    }

    fn passes_kind(&self, record: &Stored) -> bool {
        self.kinds.is_empty() || {
            let kind = record.explanation().kind;
            self.kinds.iter().any(|wanted| wanted.replace(['_', '-'], "").eq_ignore_ascii_case(&kind.replace('_', "")))
        }
    }

    pub(crate) fn select<'a>(&'a self, redis: &'a Redis) -> Selection<'a> {
        Selection { filter: self, redis, scan: redis.scan(), keys: Vec::new() }
    }
}

/// The records that pass a filter, in no order.
pub(crate) struct Selection<'a> {
    filter: &'a Filter,
    redis: &'a Redis,
    scan: Scan<'a>,
    /// Scanned, and not yet fetched.
    keys: Vec<RecordKey>,
}

impl Selection<'_> {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Stored>>, Error> {
        while self.keys.is_empty() {
            let Some(keys) = self.scan.next().await? else { return Ok(None) };
            self.keys.extend(keys.into_iter().filter(|key| self.filter.passes(key)));
        }
        let keys = self.keys.split_off(self.keys.len().saturating_sub(FETCHED_TOGETHER));
        let mut records = self.redis.fetch(keys).await?;
        records.retain(|record| {
            self.filter.passes_time(&record.key) && self.filter.passes_name(record) && self.filter.passes_kind(record)
        });
        Ok(Some(records))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_several_names() {
        let id = "ab".repeat(20);
        let key = RecordKey::parse(format!("2026-01-02T03:04:05.000006+00:00/release:{id}").as_bytes()).unwrap();
        let names = |text: &str| RecordName::parse(text).map(|name| name.names(&key));
        for text in [key.text.as_str(), &format!("swh:1:rel:{id}"), "2026-01-02T03:04:05.000006Z", "ABAB"] {
            assert_eq!(names(text), Ok(true), "{text}");
        }
        for text in ["2026-01-02T03:04:05Z", "baba", &format!("swh:1:rev:{id}")] {
            assert_eq!(names(text), Ok(false), "{text}");
        }
        assert!(names("").is_err() && names("release").is_err());
    }
}
