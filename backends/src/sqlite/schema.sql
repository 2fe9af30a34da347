-- Version 1. A released version never changes: add a migration and raise `VERSION` instead.
--
-- Instants are UTC text, `YYYY-MM-DD HH:MM:SS.ffffff`. Free-form metadata is msgpack.
-- A column without a type holds an integer, as text if it needs more than 64 bits.

CREATE TABLE origin (
    url TEXT NOT NULL PRIMARY KEY,
    id BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE origin_visit (
    origin TEXT NOT NULL,
    visit NOT NULL,
    date TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (origin, visit)
) WITHOUT ROWID;

CREATE TABLE origin_visit_status (
    origin TEXT NOT NULL,
    visit NOT NULL,
    date TEXT NOT NULL,
    status TEXT NOT NULL,
    snapshot BLOB,
    type TEXT NOT NULL,
    PRIMARY KEY (origin, visit, date)
) WITHOUT ROWID;

CREATE TABLE content (
    sha1_git BLOB NOT NULL,
    sha1 BLOB NOT NULL,
    sha256 BLOB NOT NULL,
    blake2s256 BLOB NOT NULL,
    length NOT NULL,
    status TEXT NOT NULL,
    ctime TEXT,
    data BLOB,
    PRIMARY KEY (sha1_git, sha1, sha256, blake2s256)
) WITHOUT ROWID;

CREATE TABLE skipped_content (
    sha1_git BLOB,
    sha1 BLOB,
    sha256 BLOB,
    blake2s256 BLOB,
    length NOT NULL,
    status TEXT NOT NULL,
    ctime TEXT,
    reason TEXT NOT NULL,
    origin TEXT
);

-- A plain unique index would take two nulls for different hashes.
CREATE UNIQUE INDEX skipped_content_key
ON skipped_content (ifnull(sha1_git, 0), ifnull(sha1, 0), ifnull(sha256, 0), ifnull(blake2s256, 0));

CREATE TABLE directory (
    id BLOB NOT NULL PRIMARY KEY,
    raw_manifest BLOB
) WITHOUT ROWID;

CREATE TABLE directory_entry (
    directory_id BLOB NOT NULL,
    position INTEGER NOT NULL,
    name BLOB NOT NULL,
    type TEXT NOT NULL,
    target BLOB NOT NULL,
    perms NOT NULL,
    PRIMARY KEY (directory_id, position)
) WITHOUT ROWID;

CREATE TABLE revision (
    id BLOB NOT NULL PRIMARY KEY,
    type TEXT NOT NULL,
    directory BLOB NOT NULL,
    synthetic INTEGER NOT NULL,
    message BLOB,
    raw_manifest BLOB,
    author_fullname BLOB,
    author_name BLOB,
    author_email BLOB,
    date_seconds INTEGER,
    date_microseconds INTEGER,
    date_offset BLOB,
    committer_fullname BLOB,
    committer_name BLOB,
    committer_email BLOB,
    committer_date_seconds INTEGER,
    committer_date_microseconds INTEGER,
    committer_date_offset BLOB
);

CREATE TABLE revision_parent (
    revision_id BLOB NOT NULL,
    position INTEGER NOT NULL,
    parent_id BLOB NOT NULL,
    PRIMARY KEY (revision_id, position)
) WITHOUT ROWID;

CREATE TABLE revision_header (
    revision_id BLOB NOT NULL,
    position INTEGER NOT NULL,
    name BLOB NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (revision_id, position)
);

CREATE TABLE release (
    id BLOB NOT NULL PRIMARY KEY,
    name BLOB NOT NULL,
    target_type TEXT NOT NULL,
    target BLOB,
    synthetic INTEGER NOT NULL,
    message BLOB,
    metadata BLOB,
    raw_manifest BLOB,
    author_fullname BLOB,
    author_name BLOB,
    author_email BLOB,
    date_seconds INTEGER,
    date_microseconds INTEGER,
    date_offset BLOB
);

CREATE TABLE snapshot (
    id BLOB NOT NULL PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE snapshot_branch (
    snapshot_id BLOB NOT NULL,
    position INTEGER NOT NULL,
    name BLOB NOT NULL,
    target_type TEXT,
    target BLOB,
    PRIMARY KEY (snapshot_id, position)
) WITHOUT ROWID;

CREATE TABLE metadata_authority (
    type TEXT NOT NULL,
    url TEXT NOT NULL,
    metadata BLOB,
    PRIMARY KEY (type, url)
);

CREATE TABLE metadata_fetcher (
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    metadata BLOB,
    PRIMARY KEY (name, version)
);

CREATE TABLE raw_extrinsic_metadata (
    id BLOB NOT NULL PRIMARY KEY,
    target TEXT NOT NULL,
    discovery_date TEXT NOT NULL,
    format TEXT NOT NULL,
    origin TEXT,
    visit,
    snapshot TEXT,
    release TEXT,
    revision TEXT,
    directory TEXT,
    path BLOB,
    metadata BLOB NOT NULL,
    authority_type TEXT NOT NULL,
    authority_url TEXT NOT NULL,
    authority_metadata BLOB,
    fetcher_name TEXT NOT NULL,
    fetcher_version TEXT NOT NULL,
    fetcher_metadata BLOB
);

CREATE TABLE extid (
    id BLOB NOT NULL PRIMARY KEY,
    extid_type TEXT NOT NULL,
    extid BLOB NOT NULL,
    extid_version NOT NULL,
    target TEXT NOT NULL,
    payload_type TEXT,
    payload BLOB
) WITHOUT ROWID;

CREATE TABLE object_reference (
    target_type TEXT NOT NULL,
    target BLOB NOT NULL,
    source_type TEXT NOT NULL,
    source BLOB NOT NULL,
    PRIMARY KEY (target, target_type, source, source_type)
) WITHOUT ROWID;
