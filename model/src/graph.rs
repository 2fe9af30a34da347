//! Objects as the nodes of a graph.

use crate::error::Result;
use crate::{BranchTargetType, DecodeError, EntryType, Object, Origin, ReleaseTargetType, Swhid, SwhidKind};

/// An edge of the object graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub source: Swhid,
    pub target: Swhid,
}

impl Object {
    /// `None` if its type has none, or its id does not have 20 bytes.
    pub fn swhid(&self) -> Option<Swhid> {
        let (kind, id) = match self {
            Self::Origin(origin) => (SwhidKind::Origin, &origin.id),
            Self::Content(content) => (SwhidKind::Content, &content.sha1_git),
            Self::SkippedContent(content) => (SwhidKind::Content, content.sha1_git.as_ref()?),
            Self::Directory(directory) => (SwhidKind::Directory, &directory.id),
            Self::Revision(revision) => (SwhidKind::Revision, &revision.id),
            Self::Release(release) => (SwhidKind::Release, &release.id),
            Self::Snapshot(snapshot) => (SwhidKind::Snapshot, &snapshot.id),
            Self::RawExtrinsicMetadata(metadata) => (SwhidKind::RawExtrinsicMetadata, &metadata.id),
            _ => return None,
        };
        Swhid::new(kind, id)
    }

    /// Appends the edges that start at this object. Fails, appending none, if one of its ends is no 20-byte id.
    pub fn references(&self, edges: &mut Vec<Reference>) -> Result<()> {
        let source = match self {
            Self::OriginVisitStatus(status) => Swhid::new(SwhidKind::Origin, &Origin::id_of(&status.origin)),
            _ => self.swhid(),
        };
        let start = edges.len();
        let outcome = self.each_target(|kind, id| {
            edges.push(Reference { source: source?, target: Swhid::new(kind, id)? });
            Some(())
        });
        outcome.ok_or_else(|| {
            edges.truncate(start);
            DecodeError::BrokenRule("its id, or an id that it points to, does not have 20 bytes".into())
        })
    }

    fn each_target(&self, mut visit: impl FnMut(SwhidKind, &[u8]) -> Option<()>) -> Option<()> {
        match self {
            Self::Directory(directory) => {
                directory.entries.iter().try_for_each(|entry| visit(entry_kind(entry.entry_type), entry.target))
            }
            Self::Revision(revision) => {
                visit(SwhidKind::Directory, &revision.directory)?;
                revision.real_parents().try_for_each(|parent| visit(SwhidKind::Revision, parent))
            }
            Self::Release(release) => {
                release.target.iter().try_for_each(|target| visit(release_kind(release.target_type), target))
            }
            Self::Snapshot(snapshot) => snapshot
                .branches
                .iter()
                .filter_map(|(_, branch)| branch.as_ref())
                .filter_map(|branch| Some((branch_kind(branch.target_type)?, &branch.target)))
                .try_for_each(|(kind, target)| visit(kind, target)),
            Self::OriginVisitStatus(status) => {
                status.snapshot.iter().try_for_each(|snapshot| visit(SwhidKind::Snapshot, snapshot))
            }
            _ => Some(()),
        }
    }
}

fn entry_kind(entry_type: EntryType) -> SwhidKind {
    match entry_type {
        EntryType::File => SwhidKind::Content,
        EntryType::Dir => SwhidKind::Directory,
        EntryType::Rev => SwhidKind::Revision,
    }
}

fn release_kind(target_type: ReleaseTargetType) -> SwhidKind {
    match target_type {
        ReleaseTargetType::Content => SwhidKind::Content,
        ReleaseTargetType::Directory => SwhidKind::Directory,
        ReleaseTargetType::Revision => SwhidKind::Revision,
        ReleaseTargetType::Release => SwhidKind::Release,
        ReleaseTargetType::Snapshot => SwhidKind::Snapshot,
    }
}

fn branch_kind(target_type: BranchTargetType) -> Option<SwhidKind> {
    match target_type {
        BranchTargetType::Content => Some(SwhidKind::Content),
        BranchTargetType::Directory => Some(SwhidKind::Directory),
        BranchTargetType::Revision => Some(SwhidKind::Revision),
        BranchTargetType::Release => Some(SwhidKind::Release),
        BranchTargetType::Snapshot => Some(SwhidKind::Snapshot),
        BranchTargetType::Alias => None,
    }
}
