//! The tables that we write, and the statements on them.

/// A table's columns, in the order in which a [`Row`](super::row::Row) holds them.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) partition_key: &'static [&'static str],
    pub(super) clustering_key: &'static [&'static str],
    pub(super) values: &'static [&'static str],
}

macro_rules! tables {
    ($($constant:ident = $name:literal ($($partition:ident),+; $($clustering:ident),*) $($value:ident),*;)*) => {
        $(pub(super) static $constant: Table = Table {
            name: $name,
            partition_key: &[$(stringify!($partition)),+],
            clustering_key: &[$(stringify!($clustering)),*],
            values: &[$(stringify!($value)),*],
        };)*
        pub(super) static ALL: &[&Table] = &[$(&$constant),*];
    };
}

// CONSTANT = "name" (partition key; clustering key) other columns;
tables! {
    CONTENT = "content" (sha256; sha1, sha1_git, blake2s256) length, status, ctime;
    CONTENT_BY_SHA1 = "content_by_sha1" (sha1; target_token);
    CONTENT_BY_SHA1_GIT = "content_by_sha1_git" (sha1_git; target_token);
    CONTENT_BY_SHA256 = "content_by_sha256" (sha256; target_token);
    CONTENT_BY_BLAKE2S256 = "content_by_blake2s256" (blake2s256; target_token);
    SKIPPED = "skipped_content" (sha1, sha1_git, sha256, blake2s256;) length, status, ctime, reason, origin;
    SKIPPED_BY_SHA1 = "skipped_content_by_sha1" (sha1; target_token);
    SKIPPED_BY_SHA1_GIT = "skipped_content_by_sha1_git" (sha1_git; target_token);
    SKIPPED_BY_SHA256 = "skipped_content_by_sha256" (sha256; target_token);
    SKIPPED_BY_BLAKE2S256 = "skipped_content_by_blake2s256" (blake2s256; target_token);
    DIRECTORY = "directory" (id;) raw_manifest;
    DIRECTORY_ENTRY = "directory_entry" (directory_id; name) type, target, perms;
    REVISION = "revision" (id;)
        type, directory, message, author, date, committer, committer_date, synthetic, extra_headers, raw_manifest;
    REVISION_PARENT = "revision_parent" (id; parent_rank) parent_id;
    RELEASE = "release" (id;) name, target_type, target, message, author, date, synthetic, raw_manifest;
    SNAPSHOT = "snapshot" (id;);
    SNAPSHOT_BRANCH = "snapshot_branch" (snapshot_id; name) target_type, target;
    ORIGIN = "origin" (sha1;) url, next_visit_id;
    VISIT = "origin_visit" (origin; visit) date, type;
    STATUS = "origin_visit_status" (origin; visit, date) type, status, snapshot;
    AUTHORITY = "metadata_authority" (url; type);
    FETCHER = "metadata_fetcher" (name; version);
    METADATA = "raw_extrinsic_metadata" (target; authority_type, authority_url, discovery_date, id)
        type, fetcher_name, fetcher_version, format, metadata, origin, visit, snapshot, release, revision, directory, path;
    METADATA_BY_ID = "raw_extrinsic_metadata_by_id" (id;) target, authority_type, authority_url;
    EXTID = "extid" (extid_type, extid; extid_version, target_type, target);
    EXTID_BY_TARGET = "extid_by_target" (target_type, target; target_token);
}

/// The shape of the weekly tables of edges.
pub(super) static REFERENCES: Table = Table {
    name: "object_references",
    partition_key: &["target_type", "target"],
    clustering_key: &["source_type", "source"],
    values: &[],
};

impl Table {
    pub(super) fn key_columns(&self) -> impl Iterator<Item = &'static str> {
        self.partition_key.iter().chain(self.clustering_key).copied()
    }

    pub(super) fn key_len(&self) -> usize {
        self.partition_key.len() + self.clustering_key.len()
    }

    /// Whether a partition is a hash with about one row, so that one read can ask for many.
    pub(super) fn is_read_in_groups(&self) -> bool {
        [&CONTENT, &DIRECTORY, &REVISION, &RELEASE, &SNAPSHOT, &ORIGIN].contains(&self)
    }

    /// The table of its objects' entries, parents or branches, which has the same partition key.
    pub(super) fn parts(&self) -> Option<&'static Table> {
        let pairs = [(&DIRECTORY, &DIRECTORY_ENTRY), (&REVISION, &REVISION_PARENT), (&SNAPSHOT, &SNAPSHOT_BRANCH)];
        pairs.into_iter().find(|(table, _)| *table == self).map(|it| it.1)
    }

    /// Whether a row may have megabytes.
    pub(super) fn has_large_rows(&self) -> bool {
        [&DIRECTORY, &REVISION, &RELEASE, &METADATA].contains(&self)
    }

    /// The one column besides the key that writers need to know.
    pub(super) fn detail(&self) -> Option<&'static str> {
        [(&ORIGIN, "next_visit_id"), (&VISIT, "type")].into_iter().find(|(table, _)| *table == self).map(|it| it.1)
    }

    pub(super) fn insert(&self, qualified_name: &str) -> String {
        let columns: Vec<&str> = self.key_columns().chain(self.values.iter().copied()).collect();
        format!(
            "INSERT INTO {qualified_name} ({}) VALUES ({})",
            columns.join(", "),
            vec!["?"; columns.len()].join(", ")
        )
    }

    /// Takes a list of partition keys if the table is read in groups, else one whole key.
    ///
    /// It asks for every column. Read repair copies only those asked for, and would leave a replica a row with only a key.
    pub(super) fn select(&self, qualified_name: &str) -> String {
        let others = self.values.iter().copied().filter(|column| Some(*column) != self.detail());
        let columns: Vec<&str> = self.key_columns().chain(self.detail()).chain(others).collect();
        let conditions: Vec<String> = match self.is_read_in_groups() {
            true => self.partition_key.iter().map(|column| format!("{column} IN ?")).collect(),
            false => self.key_columns().map(|column| format!("{column} = ?")).collect(),
        };
        format!("SELECT {} FROM {qualified_name} WHERE {}", columns.join(", "), conditions.join(" AND "))
    }
}

/// `keyspace.table`, quoted.
pub(super) fn qualified(keyspace: &str, table: &str) -> String {
    [keyspace, table].map(|name| format!("\"{}\"", name.replace('"', "\"\""))).join(".")
}
