//! What identifies an object: in a storage, and in Kafka.

use bytes::Bytes;

use crate::date::key_text;
use crate::msgpack::{Encode, RecordWriter};
use crate::{Object, OriginVisitStatus};

/// What tells stored objects of one type apart: two objects with one key are one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Bytes);

impl Key {
    /// For a backend to store. They are the same in every release.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy that does not keep its object's message alive.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

impl OriginVisitStatus {
    /// The key of the visit that this is a status of.
    pub fn visit_key(&self) -> Key {
        Key(joined(&[&self.origin, &self.visit]))
    }
}

impl Object {
    /// An origin's URL; a visit's origin and number; a status's origin, visit and date; else as in Kafka.
    pub fn key(&self) -> Key {
        Key(match (self, self.id()) {
            (Self::Origin(origin), _) => origin.url.as_bytes().clone(),
            (_, Some(id)) => id.clone(),
            (Self::OriginVisit(visit), _) if visit.number().is_some() => joined(&[&visit.origin, &visit.visit]),
            (Self::OriginVisitStatus(status), _) => joined(&[&status.origin, &status.visit, &status.date]),
            _ => self.kafka_key().into(),
        })
    }

    /// The key of its Kafka message, in msgpack. A date in it is in UTC.
    pub fn kafka_key(&self) -> Vec<u8> {
        if let Some(id) = self.id().filter(|_| self.as_origin().is_none()) {
            return id.encoded();
        }
        let mut key = Vec::with_capacity(160);
        let record = &mut RecordWriter::new(&mut key);
        match self {
            Self::Origin(origin) => record.field("url", &origin.url),
            Self::OriginVisit(visit) => record.field("date", &*key_text(&visit.date)).field("origin", &visit.origin),
            Self::OriginVisitStatus(status) => record
                .field("date", &*key_text(&status.date))
                .field("origin", &status.origin)
                .field("visit", &*status.visit.to_string()),
            Self::Content(it) => hashes(record, [&it.blake2s256, &it.sha1, &it.sha1_git, &it.sha256]),
            Self::SkippedContent(it) => hashes(record, [&it.blake2s256, &it.sha1, &it.sha1_git, &it.sha256]),
            Self::MetadataAuthority(authority) => {
                record.field("type", &authority.authority_type).field("url", &authority.url)
            }
            Self::MetadataFetcher(fetcher) => record.field("name", &fetcher.name).field("version", &fetcher.version),
            _ => record,
        };
        key
    }
}

fn hashes<'a, 'b>(record: &'a mut RecordWriter<'b>, hashes: [&impl Encode; 4]) -> &'a mut RecordWriter<'b> {
    ["blake2s256", "sha1", "sha1_git", "sha256"]
        .into_iter()
        .zip(hashes)
        .fold(record, |record, (name, hash)| record.field(name, hash))
}

fn joined(parts: &[&dyn Encode]) -> Bytes {
    let mut key = Vec::with_capacity(96);
    parts.iter().for_each(|part| part.encode(&mut key));
    key.into()
}
