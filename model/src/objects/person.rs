use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::GitDate;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Person {
    pub fullname: Bytes,
    pub name: Option<Bytes>,
    pub email: Option<Bytes>,
}

impl Person {
    /// With the SHA-256 of its `fullname` in the place of that, and nothing else.
    #[must_use]
    pub fn anonymised(&self) -> Self {
        Self { fullname: Bytes::copy_from_slice(&Sha256::digest(&self.fullname)), name: None, email: None }
    }

    /// Whether it is nothing but a `fullname` as long as a SHA-256.
    pub(crate) fn looks_anonymised(&self) -> bool {
        self.fullname.len() == 32 && self.name.is_none() && self.email.is_none()
    }

    /// Whether its `fullname` may be a SHA-256. Fewer than one of those in ten billion is printable text.
    pub fn may_be_a_hash(&self) -> bool {
        self.fullname.len() == 32 && !str::from_utf8(&self.fullname).is_ok_and(|text| !text.contains(char::is_control))
    }

    pub(super) fn decode(record: &Field<'_>) -> Result<Self> {
        if record.is_blank() {
            return Err(record.broken("expected a person or nil, found an empty value"));
        }
        let [fullname, name, email] = record.record(["fullname", "name", "email"], Unknown::Refuse)?;
        if fullname.token.is_some() {
            return Ok(Self {
                fullname: fullname.bytes()?,
                name: name.optional(Field::bytes)?,
                email: email.optional(Field::bytes)?,
            });
        }
        let (name, email) = (name.nullable(Field::bytes)?, email.nullable(Field::bytes)?);
        let parts = [name.as_deref().map(<[u8]>::to_vec), email.as_deref().map(|email| [b"<", email, b">"].concat())];
        Ok(Self { fullname: parts.into_iter().flatten().collect::<Vec<_>>().join(&b' ').into(), name, email })
    }

    /// Reads the date of what `person` did, which cannot stand without that person.
    pub(super) fn decode_with_date(person: Option<Self>, date: &Field<'_>) -> Result<(Option<Self>, Option<GitDate>)> {
        match (person, date.optional(GitDate::decode)?) {
            (None, Some(_)) => Err(date.broken("there is a date but no person")),
            signature => Ok(signature),
        }
    }

    pub(super) fn write_header(&self, key: &str, date: Option<&GitDate>, manifest: &mut Manifest) {
        manifest.raw(key).raw(" ").indented(&self.fullname);
        if let Some(date) = date {
            date.write(manifest.raw(" "));
        }
        manifest.raw("\n");
    }
}

impl Encode for Person {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("fullname", &self.fullname).field("name", &self.name).field("email", &self.email);
    }
}
