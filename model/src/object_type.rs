use std::fmt;

/// The type of an object, which is also the last part of its topic's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectType {
    Origin,
    OriginVisit,
    OriginVisitStatus,
    Content,
    SkippedContent,
    Directory,
    Revision,
    Release,
    Snapshot,
    MetadataAuthority,
    MetadataFetcher,
    RawExtrinsicMetadata,
    ExtId,
}

impl ObjectType {
    /// In declaration order, so that `object_type as usize` indexes an array of this length.
    pub const ALL: [Self; 13] = [
        Self::Origin,
        Self::OriginVisit,
        Self::OriginVisitStatus,
        Self::Content,
        Self::SkippedContent,
        Self::Directory,
        Self::Revision,
        Self::Release,
        Self::Snapshot,
        Self::MetadataAuthority,
        Self::MetadataFetcher,
        Self::RawExtrinsicMetadata,
        Self::ExtId,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Origin => "origin",
            Self::OriginVisit => "origin_visit",
            Self::OriginVisitStatus => "origin_visit_status",
            Self::Content => "content",
            Self::SkippedContent => "skipped_content",
            Self::Directory => "directory",
            Self::Revision => "revision",
            Self::Release => "release",
            Self::Snapshot => "snapshot",
            Self::MetadataAuthority => "metadata_authority",
            Self::MetadataFetcher => "metadata_fetcher",
            Self::RawExtrinsicMetadata => "raw_extrinsic_metadata",
            Self::ExtId => "extid",
        }
    }

    /// Whether its objects name people, and so have a privileged topic.
    pub fn has_persons(self) -> bool {
        matches!(self, Self::Revision | Self::Release)
    }

    /// `types`, or all if there are none.
    pub fn or_all(types: &[Self]) -> &[Self] {
        if types.is_empty() { &Self::ALL } else { types }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|object_type| object_type.name() == name)
    }
}

impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
