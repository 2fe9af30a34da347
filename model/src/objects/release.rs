use bytes::Bytes;

use super::{GitDate, Person, decode_raw_manifest, stated_id};
use crate::error::Result;
use crate::manifest::{git_id, sha1};
use crate::msgpack::{AsMap, Encode, Field, RecordWriter, Unknown};
use crate::value::decode_metadata;
use crate::{DecodeError, Metadata, Sha1};

const FIELDS: [&str; 10] =
    ["name", "message", "target", "target_type", "synthetic", "author", "date", "id", "metadata", "raw_manifest"];

named_enum!(ReleaseTargetType { Content = "content", Directory = "directory", Revision = "revision", Release = "release", Snapshot = "snapshot" });

impl ReleaseTargetType {
    fn git_name(self) -> &'static str {
        match self {
            Self::Content => "blob",
            Self::Directory => "tree",
            Self::Revision => "commit",
            Self::Release => "tag",
            Self::Snapshot => "refs",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub name: Bytes,
    pub message: Option<Bytes>,
    pub target: Option<Bytes>,
    pub target_type: ReleaseTargetType,
    pub synthetic: bool,
    pub author: Option<Person>,
    pub date: Option<GitDate>,
    pub id: Bytes,
    pub metadata: Option<Metadata>,
    pub raw_manifest: Option<Bytes>,
}

impl Release {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [name, message, target, target_type, synthetic, author, date, id, metadata, raw_manifest] =
            record.record(FIELDS, Unknown::Refuse)?;
        let (author, date) = Person::decode_with_date(author.optional(Person::decode)?, &date)?;
        Ok(Self {
            name: name.bytes()?,
            message: message.nullable(Field::bytes)?,
            target: target.nullable(Field::bytes)?,
            target_type: ReleaseTargetType::decode(&target_type)?,
            synthetic: synthetic.bool()?,
            author,
            date,
            id: stated_id(&id)?,
            metadata: metadata.optional(decode_metadata)?,
            raw_manifest: decode_raw_manifest(&raw_manifest)?,
        })
    }

    pub(crate) fn computed_id(&self) -> Result<Sha1> {
        if let Some(manifest) = &self.raw_manifest {
            return Ok(sha1(manifest));
        }
        let Some(target) = &self.target else {
            return Err(DecodeError::Malformed("target: without it or a raw_manifest, a release has no id".into()));
        };
        Ok(git_id("tag", |manifest| {
            manifest.hex_header("object", target).header("type", self.target_type.git_name()).header("tag", &self.name);
            if let Some(author) = &self.author {
                author.write_header("tagger", self.date.as_ref(), manifest);
            }
            manifest.message(self.message.as_ref());
        }))
    }
}

impl Encode for Release {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("name", &self.name)
            .field("message", &self.message)
            .field("target", &self.target)
            .field("target_type", &self.target_type)
            .field("synthetic", &self.synthetic)
            .field("author", &self.author)
            .field("date", &self.date)
            .field("id", &self.id)
            .unless_nil("metadata", &self.metadata.as_deref().map(AsMap))
            .unless_nil("raw_manifest", &self.raw_manifest);
    }
}
