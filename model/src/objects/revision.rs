use bytes::Bytes;

use super::{GitDate, Person, decode_raw_manifest, stated_id};
use crate::Sha1;
use crate::error::Result;
use crate::manifest::{git_id, sha1};
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};

const FIELDS: [&str; 13] = [
    "message",
    "author",
    "committer",
    "date",
    "committer_date",
    "type",
    "directory",
    "synthetic",
    "metadata",
    "parents",
    "id",
    "extra_headers",
    "raw_manifest",
];

named_enum!(RevisionType { Git = "git", Tar = "tar", Dsc = "dsc", Svn = "svn", Hg = "hg", Cvs = "cvs", Bzr = "bzr" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub message: Option<Bytes>,
    pub author: Option<Person>,
    pub committer: Option<Person>,
    pub date: Option<GitDate>,
    pub committer_date: Option<GitDate>,
    pub revision_type: RevisionType,
    pub directory: Bytes,
    pub synthetic: bool,
    pub parents: Vec<Bytes>,
    pub id: Bytes,
    pub extra_headers: Vec<(Bytes, Bytes)>,
    pub raw_manifest: Option<Bytes>,
}

impl Revision {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [
            message,
            author,
            committer,
            date,
            committer_date,
            revision_type,
            directory,
            synthetic,
            metadata,
            parents,
            id,
            extra_headers,
            raw_manifest,
        ] = record.record(FIELDS, Unknown::Refuse)?;
        date.required()?;
        committer_date.required()?;
        let (author, date) = Person::decode_with_date(author.nullable(Person::decode)?, &date)?;
        let (committer, committer_date) =
            Person::decode_with_date(committer.nullable(Person::decode)?, &committer_date)?;
        let extra_headers = extra_headers.or(Vec::new(), decode_headers)?;
        Ok(Self {
            message: message.nullable(Field::bytes)?,
            author,
            committer,
            date,
            committer_date,
            revision_type: RevisionType::decode(&revision_type)?,
            directory: directory.bytes()?,
            synthetic: synthetic.bool()?,
            parents: parents.array(Field::bytes)?,
            id: stated_id(&id)?,
            extra_headers: if extra_headers.is_empty() { headers_in_metadata(&metadata) } else { extra_headers },
            raw_manifest: decode_raw_manifest(&raw_manifest)?,
        })
    }

    /// The parents that count: an empty one is neither hashed nor an edge.
    pub(crate) fn real_parents(&self) -> impl Iterator<Item = &Bytes> {
        self.parents.iter().filter(|parent| !parent.is_empty())
    }

    pub(crate) fn computed_id(&self) -> Sha1 {
        if let Some(manifest) = &self.raw_manifest {
            return sha1(manifest);
        }
        git_id("commit", |manifest| {
            manifest.hex_header("tree", &self.directory);
            for parent in self.real_parents() {
                manifest.hex_header("parent", parent);
            }
            if let Some(author) = &self.author {
                author.write_header("author", self.date.as_ref(), manifest);
            }
            if let Some(committer) = &self.committer {
                committer.write_header("committer", self.committer_date.as_ref(), manifest);
            }
            for (key, value) in &self.extra_headers {
                manifest.header(key, value);
            }
            manifest.message(self.message.as_ref());
        })
    }
}

fn decode_headers(field: &Field<'_>) -> Result<Vec<(Bytes, Bytes)>> {
    field.array(|header| {
        if header.array_len()? != 2 {
            return Err(header.broken("a header is a key and a value"));
        }
        let key = Field::at(header.content, header.name())?;
        Ok((key.bytes()?, Field::at(key.end()?, header.name())?.bytes()?))
    })
}

/// Old messages hold the headers in `metadata`. All else in there is dropped, whatever its shape.
fn headers_in_metadata(metadata: &Field<'_>) -> Vec<(Bytes, Bytes)> {
    let headers = metadata.optional(|metadata| {
        let [headers] = metadata.record(["extra_headers"], Unknown::Ignore)?;
        decode_headers(&headers)
    });
    headers.ok().flatten().unwrap_or_default()
}

impl Encode for Revision {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("message", &self.message)
            .field("author", &self.author)
            .field("committer", &self.committer)
            .field("date", &self.date)
            .field("committer_date", &self.committer_date)
            .field("type", &self.revision_type)
            .field("directory", &self.directory)
            .field("synthetic", &self.synthetic)
            .field("metadata", &())
            .field("parents", &self.parents)
            .field("id", &self.id)
            .field("extra_headers", &self.extra_headers)
            .unless_nil("raw_manifest", &self.raw_manifest);
    }
}
