use crate::Sha1;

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
    /// Such as `cnt`.
    pub fn tag(self) -> &'static str {
        todo!()
    }

    /// Such as `content`.
    pub fn name(self) -> &'static str {
        todo!()
    }
}

/// A core or extended SWHID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Swhid {
    pub kind: SwhidKind,
    pub id: Sha1,
}

impl Swhid {
    pub fn parse(_text: &str) -> Option<Self> {
        todo!()
    }
}

impl std::fmt::Display for Swhid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "swh:1:{}:{}", self.kind.tag(), hex::encode(self.id))
    }
}

/// An edge of the object graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub source: Swhid,
    pub target: Swhid,
}
