use bytes::Bytes;
use bytestring::ByteString;

use super::none_of;
use crate::date::DateText;
use crate::error::{Result, quoted};
use crate::msgpack::{Encode, Field, RecordWriter, Token, Unknown};
use crate::{DateTime, Int};

named_enum!(ContentStatus { Visible = "visible", Hidden = "hidden" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub sha1: Bytes,
    pub sha1_git: Bytes,
    pub sha256: Bytes,
    pub blake2s256: Bytes,
    pub length: Int,
    pub status: ContentStatus,
    pub data: Option<Bytes>,
    pub ctime: Option<DateTime>,
}

impl Content {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [sha1, sha1_git, sha256, blake2s256, length, status, data, ctime] = record.record(
            ["sha1", "sha1_git", "sha256", "blake2s256", "length", "status", "data", "ctime"],
            Unknown::Refuse,
        )?;
        Ok(Self {
            sha1: sha1.bytes()?,
            sha1_git: sha1_git.bytes()?,
            sha256: sha256.bytes()?,
            blake2s256: blake2s256.bytes()?,
            length: length.int_from(0)?,
            status: status.or(ContentStatus::Visible, ContentStatus::decode)?,
            data: data.optional(Field::bytes)?,
            ctime: ctime.optional(datetime_or_text)?,
        })
    }
}

fn datetime_or_text(field: &Field<'_>) -> Result<DateTime> {
    let Some(Token::Str(text)) = field.token else { return field.datetime() };
    match DateText::parse(text) {
        Some(DateText::Instant(instant)) => Ok(instant.to_utc()),
        _ => Err(field.broken(format_args!("{} is no ISO 8601 date with an offset", quoted(text)))),
    }
}

impl Encode for Content {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("sha1", &self.sha1)
            .field("sha1_git", &self.sha1_git)
            .field("sha256", &self.sha256)
            .field("blake2s256", &self.blake2s256)
            .field("length", &self.length)
            .field("status", &self.status)
            .unless_nil("data", &self.data)
            .unless_nil("ctime", &self.ctime);
    }
}

/// Its status is always `absent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedContent {
    pub sha1: Option<Bytes>,
    pub sha1_git: Option<Bytes>,
    pub sha256: Option<Bytes>,
    pub blake2s256: Option<Bytes>,
    pub length: Int,
    pub reason: ByteString,
    pub origin: Option<ByteString>,
    pub ctime: Option<DateTime>,
}

impl SkippedContent {
    pub const STATUS: &str = "absent";

    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let names =
            ["sha1", "sha1_git", "sha256", "blake2s256", "length", "status", "reason", "origin", "ctime", "data"];
        let [sha1, sha1_git, sha256, blake2s256, length, status, reason, origin, ctime, data] =
            record.record(names, Unknown::Refuse)?;
        data.optional(|data| Err::<(), _>(data.broken("a skipped content has none")))?;
        if status.str()? != Self::STATUS {
            return Err(none_of(&status, status.str()?, &[Self::STATUS]));
        }
        Ok(Self {
            sha1: sha1.nullable(Field::bytes)?,
            sha1_git: sha1_git.nullable(Field::bytes)?,
            sha256: sha256.nullable(Field::bytes)?,
            blake2s256: blake2s256.nullable(Field::bytes)?,
            length: length.int_from(-1)?,
            reason: reason.optional(Field::text)?.ok_or_else(|| reason.broken("a skipped content needs one"))?,
            origin: origin.optional(Field::text)?,
            ctime: ctime.optional(Field::datetime)?,
        })
    }
}

impl Encode for SkippedContent {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("sha1", &self.sha1)
            .field("sha1_git", &self.sha1_git)
            .field("sha256", &self.sha256)
            .field("blake2s256", &self.blake2s256)
            .field("length", &self.length)
            .field("status", Self::STATUS)
            .field("reason", &self.reason)
            .unless_nil("origin", &self.origin)
            .unless_nil("ctime", &self.ctime);
    }
}
