use crate::error::{Result, quoted};
use crate::msgpack::{Encode, Field, Token};
use crate::{ObjectType, Sha1};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SwhidKind {
    Content,
    Directory,
    Revision,
    Release,
    Snapshot,
    Origin,
    RawExtrinsicMetadata,
}

impl SwhidKind {
    const ALL: [Self; 7] = [
        Self::Content,
        Self::Directory,
        Self::Revision,
        Self::Release,
        Self::Snapshot,
        Self::Origin,
        Self::RawExtrinsicMetadata,
    ];

    /// Such as `cnt`.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Content => "cnt",
            Self::Directory => "dir",
            Self::Revision => "rev",
            Self::Release => "rel",
            Self::Snapshot => "snp",
            Self::Origin => "ori",
            Self::RawExtrinsicMetadata => "emd",
        }
    }

    /// Such as `content`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Directory => "directory",
            Self::Revision => "revision",
            Self::Release => "release",
            Self::Snapshot => "snapshot",
            Self::Origin => "origin",
            Self::RawExtrinsicMetadata => "raw_extrinsic_metadata",
        }
    }

    /// Those of the objects that such a SWHID names. A content's may name skipped contents too.
    pub fn object_types(self) -> &'static [ObjectType] {
        match self {
            Self::Content => &[ObjectType::Content, ObjectType::SkippedContent],
            Self::Directory => &[ObjectType::Directory],
            Self::Revision => &[ObjectType::Revision],
            Self::Release => &[ObjectType::Release],
            Self::Snapshot => &[ObjectType::Snapshot],
            Self::Origin => &[ObjectType::Origin],
            Self::RawExtrinsicMetadata => &[ObjectType::RawExtrinsicMetadata],
        }
    }

    /// The kind that names objects of this type, if any does.
    pub fn of(object_type: ObjectType) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.object_types().contains(&object_type))
    }

    /// The others are only allowed in an extended SWHID.
    pub fn is_core(self) -> bool {
        !matches!(self, Self::Origin | Self::RawExtrinsicMetadata)
    }
}

/// A core or extended SWHID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Swhid {
    pub kind: SwhidKind,
    pub id: Sha1,
}

impl Swhid {
    pub fn parse(text: &str) -> Option<Self> {
        let (tag, digits) = text.strip_prefix("swh:1:")?.split_once(':')?;
        let kind = SwhidKind::ALL.into_iter().find(|kind| kind.tag() == tag)?;
        let mut id = Sha1::default();
        hex::decode_to_slice(digits, &mut id).ok()?;
        (!digits.bytes().any(|digit| digit.is_ascii_uppercase())).then_some(Self { kind, id })
    }

    /// `None` unless the id has 20 bytes.
    pub fn new(kind: SwhidKind, id: &[u8]) -> Option<Self> {
        Some(Self { kind, id: id.try_into().ok()? })
    }

    pub(crate) fn decode_extended(field: &Field<'_>) -> Result<Self> {
        match field.required()? {
            Token::Str(text) => {
                Self::parse(text).ok_or_else(|| field.malformed(format_args!("{} is no SWHID", quoted(text))))
            }
            token => Err(field.malformed(format_args!("expected a SWHID, found {}", token.kind()))),
        }
    }

    pub(crate) fn decode_core(field: &Field<'_>) -> Result<Self> {
        let swhid = Self::decode_extended(field)?;
        if swhid.kind.is_core() { Ok(swhid) } else { Err(field.malformed(format_args!("{swhid} is no core SWHID"))) }
    }
}

impl Encode for Swhid {
    fn encode(&self, out: &mut Vec<u8>) {
        self.to_string().encode(out);
    }
}

impl std::fmt::Display for Swhid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "swh:1:{}:{}", self.kind.tag(), hex::encode(self.id))
    }
}
