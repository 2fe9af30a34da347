use bytes::Bytes;

use crate::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Origin(Origin),
    OriginVisit(OriginVisit),
    OriginVisitStatus(OriginVisitStatus),
    Content(Content),
    SkippedContent(SkippedContent),
    Directory(Directory),
    Revision(Box<Revision>),
    Release(Box<Release>),
    Snapshot(Snapshot),
    MetadataAuthority(MetadataAuthority),
    MetadataFetcher(MetadataFetcher),
    RawExtrinsicMetadata(Box<RawExtrinsicMetadata>),
    ExtId(ExtId),
}

/// What tells stored objects of one type apart: two objects with one key are one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Bytes);

macro_rules! accessors {
    ($($method:ident: $variant:ident),*) => {
        impl Object {
            pub fn object_type(&self) -> ObjectType {
                match self { $(Self::$variant(_) => ObjectType::$variant),* }
            }
            $(pub fn $method(&self) -> Option<&$variant> {
                match self {
                    Self::$variant(object) => Some(object),
                    _ => None,
                }
            })*
        }
        $(impl From<$variant> for Object {
            fn from(object: $variant) -> Self {
                Self::$variant(object.into())
            }
        })*
    };
}

accessors!(
    as_origin: Origin, as_origin_visit: OriginVisit, as_origin_visit_status: OriginVisitStatus, as_content: Content,
    as_skipped_content: SkippedContent, as_directory: Directory, as_revision: Revision, as_release: Release,
    as_snapshot: Snapshot, as_metadata_authority: MetadataAuthority, as_metadata_fetcher: MetadataFetcher,
    as_raw_extrinsic_metadata: RawExtrinsicMetadata, as_extid: ExtId
);

impl Object {
    /// Builds the object of a message, without checking its id.
    pub fn decode(_object_type: ObjectType, _message: &Bytes) -> Result<Self, DecodeError> {
        todo!()
    }

    /// Appends the canonical encoding, as the journal's writers give it.
    pub fn encode(&self, _out: &mut Vec<u8>) {
        todo!()
    }

    /// The id that the object carries, for the seven hashed types.
    pub fn id(&self) -> Option<&Bytes> {
        todo!()
    }

    /// The id that the object should carry; `None` for the types that are not hashed.
    pub fn computed_id(&self) -> Result<Option<Sha1>, DecodeError> {
        todo!()
    }

    /// Whether it has a person, each is only a 32-byte `fullname`, and its id does not match.
    pub fn is_anonymised(&self) -> bool {
        todo!()
    }

    /// A revision or release with its persons hashed; `None` for other types.
    pub fn anonymised(&self) -> Option<Self> {
        todo!()
    }

    pub fn key(&self) -> Key {
        todo!()
    }

    /// The key of its Kafka message, in msgpack.
    pub fn kafka_key(&self) -> Vec<u8> {
        todo!()
    }

    pub fn swhid(&self) -> Option<Swhid> {
        todo!()
    }

    /// Appends the edges that start at this object. Fails if one of its ends is no 20-byte id.
    pub fn references(&self, _edges: &mut Vec<Reference>) -> Result<(), DecodeError> {
        todo!()
    }
}
