//! Who states extrinsic metadata, and which tool fetched it.

use bytestring::ByteString;

use crate::Metadata;
use crate::error::Result;
use crate::msgpack::{AsMap, Encode, Field, RecordWriter, Unknown};
use crate::value::decode_metadata;

named_enum!(AuthorityType { DepositClient = "deposit_client", Forge = "forge", Registry = "registry" });

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataAuthority {
    pub authority_type: AuthorityType,
    pub url: ByteString,
    pub metadata: Option<Metadata>,
}

impl MetadataAuthority {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [authority_type, url, metadata] = record.record(["type", "url", "metadata"], Unknown::Refuse)?;
        Ok(Self {
            authority_type: AuthorityType::decode(&authority_type)?,
            url: url.text()?,
            metadata: metadata.optional(decode_metadata)?,
        })
    }
}

impl Encode for MetadataAuthority {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("type", &self.authority_type)
            .field("url", &self.url)
            .unless_nil("metadata", &self.metadata.as_deref().map(AsMap));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataFetcher {
    pub name: ByteString,
    pub version: ByteString,
    pub metadata: Option<Metadata>,
}

impl MetadataFetcher {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [name, version, metadata] = record.record(["name", "version", "metadata"], Unknown::Refuse)?;
        Ok(Self { name: name.text()?, version: version.text()?, metadata: metadata.optional(decode_metadata)? })
    }
}

impl Encode for MetadataFetcher {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("name", &self.name)
            .field("version", &self.version)
            .unless_nil("metadata", &self.metadata.as_deref().map(AsMap));
    }
}
