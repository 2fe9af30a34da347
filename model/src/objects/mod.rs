//! The records of the 13 types. Hashes and ids have no fixed length: a backend refuses what it cannot hold.

use bytes::Bytes;
use bytestring::ByteString;

use crate::{DateTime, GitDate, Int, Metadata, Sha1, Swhid};

macro_rules! named_enum {
    ($name:ident { $($variant:ident = $text:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant),* }

        impl $name {
            /// As the journal spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }
    };
}

named_enum!(VisitState { Created = "created", Ongoing = "ongoing", Full = "full", Partial = "partial", NotFound = "not_found", Failed = "failed" });
named_enum!(ContentStatus { Visible = "visible", Hidden = "hidden" });
named_enum!(EntryType { File = "file", Dir = "dir", Rev = "rev" });
named_enum!(RevisionType { Git = "git", Tar = "tar", Dsc = "dsc", Svn = "svn", Hg = "hg", Cvs = "cvs", Bzr = "bzr" });
named_enum!(ReleaseTargetType { Content = "content", Directory = "directory", Revision = "revision", Release = "release", Snapshot = "snapshot" });
named_enum!(BranchTargetType { Content = "content", Directory = "directory", Revision = "revision", Release = "release", Snapshot = "snapshot", Alias = "alias" });
named_enum!(AuthorityType { DepositClient = "deposit_client", Forge = "forge", Registry = "registry" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub url: ByteString,
    pub id: Bytes,
}

impl Origin {
    /// The origin that a visit or status implies. Fails if the URL is too long for one.
    pub fn from_url(_url: ByteString) -> Result<Self, crate::DecodeError> {
        todo!()
    }

    pub fn id_of(_url: &str) -> Sha1 {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginVisit {
    pub origin: ByteString,
    pub date: DateTime,
    pub visit_type: ByteString,
    pub visit: Option<Int>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginVisitStatus {
    pub origin: ByteString,
    pub visit: Int,
    pub date: DateTime,
    pub status: VisitState,
    pub snapshot: Option<Bytes>,
    pub visit_type: Option<ByteString>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub sha1: Bytes,
    pub sha1_git: Bytes,
    pub sha256: Bytes,
    pub blake2s256: Bytes,
    pub length: Int,
    pub status: ContentStatus,
    pub data: Option<Bytes>,
    pub ctime: Option<DateTime>,
}

/// Its status is always `absent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedContent {
    pub sha1: Option<Bytes>,
    pub sha1_git: Option<Bytes>,
    pub sha256: Option<Bytes>,
    pub blake2s256: Option<Bytes>,
    pub length: Int,
    pub reason: ByteString,
    pub origin: Option<ByteString>,
    pub ctime: Option<DateTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    pub entries: Entries,
    pub id: Bytes,
    pub raw_manifest: Option<Bytes>,
}

/// A directory's entries in wire order, held as ranges of one buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entries {}

impl Entries {
    pub fn len(&self) -> usize {
        todo!()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = DirectoryEntry<'_>> + Clone + Send {
        std::iter::empty()
    }
}

impl<'a> FromIterator<DirectoryEntry<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = DirectoryEntry<'a>>>(_entries: I) -> Self {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DirectoryEntry<'a> {
    pub name: &'a [u8],
    pub entry_type: EntryType,
    pub target: &'a [u8],
    pub perms: Int,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Person {
    pub fullname: Bytes,
    pub name: Option<Bytes>,
    pub email: Option<Bytes>,
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// In wire order, each name once. `None` is a dangling branch.
    pub branches: Vec<(Bytes, Option<Branch>)>,
    pub id: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub target: Bytes,
    pub target_type: BranchTargetType,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataAuthority {
    pub authority_type: AuthorityType,
    pub url: ByteString,
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataFetcher {
    pub name: ByteString,
    pub version: ByteString,
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RawExtrinsicMetadata {
    pub target: Swhid,
    pub discovery_date: DateTime,
    pub authority: MetadataAuthority,
    pub fetcher: MetadataFetcher,
    pub format: ByteString,
    pub metadata: Bytes,
    pub id: Bytes,
    pub origin: Option<ByteString>,
    pub visit: Option<Int>,
    pub snapshot: Option<Swhid>,
    pub release: Option<Swhid>,
    pub revision: Option<Swhid>,
    pub directory: Option<Swhid>,
    pub path: Option<Bytes>,
}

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
