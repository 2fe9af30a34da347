use bytes::Bytes;
use bytestring::ByteString;

use crate::error::Result;
use crate::manifest::{decimal, git_id};
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};
use crate::{Int, Sha1, Swhid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtId {
    pub extid_type: ByteString,
    pub extid: Bytes,
    pub target: Swhid,
    pub extid_version: Int,
    pub payload_type: Option<ByteString>,
    pub payload: Option<Bytes>,
    pub id: Bytes,
}

impl ExtId {
    /// The id in the message is never read, so it is always computed.
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [extid_type, extid, target, extid_version, payload_type, payload] = record
            .record(["extid_type", "extid", "target", "extid_version", "payload_type", "payload"], Unknown::Ignore)?;
        let object = Self {
            extid_type: ascii(&extid_type)?,
            extid: extid.bytes()?,
            target: Swhid::decode_core(&target)?,
            extid_version: extid_version.or(0.into(), Field::int)?,
            payload_type: payload_type.optional(ascii)?,
            payload: payload.optional(Field::bytes)?,
            id: Bytes::new(),
        };
        if object.payload.is_some() != object.payload_type.is_some() {
            return Err(payload.broken("it and payload_type are both set or both nil"));
        }
        Ok(object)
    }

    pub(crate) fn computed_id(&self) -> Result<Sha1> {
        let version = Some(decimal("extid_version", &self.extid_version)?).filter(|version| version != "0");
        Ok(git_id("extid", |manifest| {
            manifest
                .header("extid_type", &self.extid_type)
                .optional_header("extid_version", version.as_ref())
                .header("extid", &self.extid)
                .header("target", self.target.to_string())
                .optional_header("payload_type", self.payload_type.as_ref())
                .optional_header("payload", self.payload.as_ref());
        }))
    }
}

fn ascii(field: &Field<'_>) -> Result<ByteString> {
    if field.str()?.is_ascii() { field.text() } else { Err(field.broken("must be ASCII")) }
}

impl Encode for ExtId {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("extid_type", &self.extid_type)
            .field("extid", &self.extid)
            .field("target", &self.target)
            .field("extid_version", &self.extid_version)
            .field("payload_type", &self.payload_type)
            .field("payload", &self.payload)
            .field("id", &self.id);
    }
}
