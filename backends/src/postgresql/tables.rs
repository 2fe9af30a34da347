//! The tables of swh.storage's schema that we write, and the columns that we fill.

/// In the order in which every transaction writes them, so that two writers do not wait for each other in a circle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Table {
    Origin,
    Visit,
    VisitStatus,
    Content,
    SkippedContent,
    DirEntry,
    FileEntry,
    RevEntry,
    Directory,
    Person,
    Revision,
    Parent,
    Release,
    Branch,
    /// The rows of `snapshot_branch` without a target, which have a unique index of their own.
    DanglingBranch,
    Snapshot,
    SnapshotBranch,
    Authority,
    Fetcher,
    Metadata,
    ExtId,
    Reference,
}

/// A column's name, and how its values travel.
pub(super) type Column = (&'static str, Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bytes,
    Text,
    /// The enum type of this name.
    Label(&'static str),
    Bool,
    Int2,
    Int4,
    Int8,
    Time,
    /// `bigint[]`.
    Ids,
    /// `bytea[][]`.
    Pairs,
}

pub(super) struct Shape {
    pub(super) name: &'static str,
    /// The columns that tell rows apart. A row holds these first.
    pub(super) key: &'static [Column],
    pub(super) rest: &'static [Column],
    /// The serial column by which other tables point here.
    pub(super) id: Option<&'static str>,
}

impl Shape {
    const fn new(name: &'static str, key: &'static [Column], rest: &'static [Column]) -> Self {
        Self { name, key, rest, id: None }
    }

    const fn with_id(self, id: &'static str) -> Self {
        Self { id: Some(id), ..self }
    }

    /// In the order of a row's fields. The id, if wanted and if there is one, is last.
    pub(super) fn columns(&self, with_id: bool) -> impl Iterator<Item = Column> + use<> {
        let id = self.id.filter(|_| with_id).map(|id| (id, Kind::Int8));
        self.key.iter().chain(self.rest).copied().chain(id)
    }
}

impl Table {
    /// Those that every replay needs: `object_references` serves one layer only.
    pub(super) const NEEDED: [Self; 20] = {
        use Table::*;
        [
            Origin,
            Visit,
            VisitStatus,
            Content,
            SkippedContent,
            DirEntry,
            FileEntry,
            RevEntry,
            Directory,
            Person,
            Revision,
            Parent,
            Release,
            Branch,
            Snapshot,
            SnapshotBranch,
            Authority,
            Fetcher,
            Metadata,
            ExtId,
        ]
    };

    /// The table whose rows are part of this one's, and the column here that its first column points at.
    pub(super) fn parts(self) -> Option<(Self, &'static str)> {
        match self {
            Self::Revision => Some((Self::Parent, "id")),
            Self::Snapshot => Some((Self::SnapshotBranch, "object_id")),
            _ => None,
        }
    }

    /// Whether each transaction checks every cached id of this table against its row. Takedowns delete origins, and a
    /// batch has so few authorities and fetchers that checking is cheap.
    pub(super) fn has_each_id_checked(self) -> bool {
        matches!(self, Self::Origin | Self::Authority | Self::Fetcher)
    }

    /// Whether rows are looked up before they are written, and are seldom written by two batches at once.
    pub(super) fn suits_copy(self) -> bool {
        use Table::*;
        !matches!(self, Origin | Visit | VisitStatus | SkippedContent | Authority | Fetcher | Reference)
    }

    #[rustfmt::skip]
    pub(super) const fn shape(self) -> Shape {
        use Kind::*;
        const ID: &[Column] = &[("id", Bytes)];
        const ENTRY: &[Column] = &[("target", Bytes), ("name", Bytes), ("perms", Int4)];
        match self {
            Self::Origin => Shape::new("origin", &[("url", Text)], &[]).with_id("id"),
            Self::Visit => Shape::new(
                "origin_visit",
                &[("origin", Int8), ("visit", Int8)],
                &[("date", Time), ("type", Text)],
            ),
            Self::VisitStatus => Shape::new(
                "origin_visit_status",
                &[("origin", Int8), ("visit", Int8), ("date", Time)],
                &[("type", Text), ("status", Label("origin_visit_state")), ("snapshot", Bytes)],
            ),
            Self::Content => Shape::new(
                "content",
                &[("sha256", Bytes), ("sha1", Bytes), ("sha1_git", Bytes), ("blake2s256", Bytes)],
                &[("length", Int8), ("status", Label("content_status")), ("ctime", Time)],
            ),
            Self::SkippedContent => Shape::new(
                "skipped_content",
                &[("sha1", Bytes), ("sha1_git", Bytes), ("sha256", Bytes)],
                &[("blake2s256", Bytes), ("length", Int8), ("reason", Text), ("origin", Int8)],
            ),
            Self::DirEntry => Shape::new("directory_entry_dir", ENTRY, &[]).with_id("id"),
            Self::FileEntry => Shape::new("directory_entry_file", ENTRY, &[]).with_id("id"),
            Self::RevEntry => Shape::new("directory_entry_rev", ENTRY, &[]).with_id("id"),
            Self::Directory => Shape::new("directory", ID, &[
                ("dir_entries", Ids), ("file_entries", Ids), ("rev_entries", Ids), ("raw_manifest", Bytes),
            ]),
            Self::Person => Shape::new("person", &[("fullname", Bytes)], &[("name", Bytes), ("email", Bytes)])
                .with_id("id"),
            Self::Revision => Shape::new("revision", ID, &[
                ("type", Label("revision_type")), ("directory", Bytes), ("message", Bytes), ("synthetic", Bool),
                ("extra_headers", Pairs), ("raw_manifest", Bytes),
                ("author", Int8), ("date", Time), ("date_offset", Int2),
                ("date_neg_utc_offset", Bool), ("date_offset_bytes", Bytes),
                ("committer", Int8), ("committer_date", Time), ("committer_date_offset", Int2),
                ("committer_date_neg_utc_offset", Bool), ("committer_date_offset_bytes", Bytes),
            ]),
            Self::Parent => Shape::new(
                "revision_history",
                &[("id", Bytes), ("parent_rank", Int4)],
                &[("parent_id", Bytes)],
            ),
            Self::Release => Shape::new("release", ID, &[
                ("name", Bytes), ("target", Bytes), ("target_type", Label("object_type")), ("comment", Bytes),
                ("synthetic", Bool), ("raw_manifest", Bytes),
                ("author", Int8), ("date", Time), ("date_offset", Int2),
                ("date_neg_utc_offset", Bool), ("date_offset_bytes", Bytes),
            ]),
            Self::Branch => Shape::new(
                "snapshot_branch",
                &[("target_type", Label("snapshot_target")), ("target", Bytes), ("name", Bytes)],
                &[],
            ).with_id("object_id"),
            Self::DanglingBranch => Shape::new("snapshot_branch", &[("name", Bytes)], &[]).with_id("object_id"),
            Self::Snapshot => Shape::new("snapshot", ID, &[]).with_id("object_id"),
            Self::SnapshotBranch => Shape::new("snapshot_branches", &[("snapshot_id", Int8), ("branch_id", Int8)], &[]),
            Self::Authority => Shape::new("metadata_authority", &[("type", Text), ("url", Text)], &[]).with_id("id"),
            Self::Fetcher => Shape::new("metadata_fetcher", &[("name", Text), ("version", Text)], &[]).with_id("id"),
            Self::Metadata => Shape::new("raw_extrinsic_metadata", ID, &[
                ("type", Text), ("target", Text), ("authority_id", Int8), ("fetcher_id", Int8),
                ("discovery_date", Time), ("format", Text), ("metadata", Bytes),
                ("origin", Text), ("visit", Int8), ("snapshot", Text), ("release", Text), ("revision", Text),
                ("path", Bytes), ("directory", Text),
            ]),
            Self::ExtId => Shape::new("extid", &[
                ("extid_type", Text), ("extid", Bytes), ("extid_version", Int8),
                ("target_type", Label("object_type")), ("target", Bytes),
            ], &[]),
            Self::Reference => Shape::new("object_references", &[
                ("target_type", Label("extended_object_type")), ("target", Bytes),
                ("source_type", Label("extended_object_type")), ("source", Bytes),
            ], &[]),
        }
    }
}
