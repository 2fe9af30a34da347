//! What the model allows but the schema cannot hold, as far as that can be told without asking the server.
//!
//! Whether a name fits into an index depends on how well it compresses, so only the server can say.

use replay_model::{
    Content, Directory, Int, MetadataAuthority, MetadataFetcher, Object, OriginVisit, OriginVisitStatus,
    RawExtrinsicMetadata, Revision, SkippedContent,
};

type Verdict = Result<(), String>;

/// Says why the object cannot be stored, if it cannot.
pub(super) fn check(object: &Object) -> Verdict {
    match object {
        Object::Origin(origin) => text("url", &origin.url),
        Object::OriginVisit(visit) => check_visit(visit),
        Object::OriginVisitStatus(status) => check_status(status),
        Object::Content(content) => check_content(content),
        Object::SkippedContent(content) => check_skipped_content(content),
        Object::Directory(directory) => check_directory(directory),
        Object::Revision(revision) => check_revision(revision),
        Object::Release(release) => {
            hash("id", &release.id, 20)?;
            release.target.iter().try_for_each(|target| hash("target", target, 20))
        }
        Object::Snapshot(snapshot) => hash("id", &snapshot.id, 20),
        Object::MetadataAuthority(authority) => check_authority(authority),
        Object::MetadataFetcher(fetcher) => check_fetcher(fetcher),
        Object::RawExtrinsicMetadata(metadata) => check_metadata(metadata),
        Object::ExtId(extid) => {
            text("extid_type", &extid.extid_type)?;
            bigint("extid_version", &extid.extid_version)
        }
    }
}

fn check_visit(visit: &OriginVisit) -> Verdict {
    text("origin", &visit.origin)?;
    text("type", &visit.visit_type)?;
    bigint("visit", visit.required_number()?)
}

fn check_status(status: &OriginVisitStatus) -> Verdict {
    text("origin", &status.origin)?;
    bigint("visit", &status.visit)?;
    status.visit_type.iter().try_for_each(|visit_type| text("type", visit_type))?;
    status.snapshot.iter().try_for_each(|snapshot| hash("snapshot", snapshot, 20))
}

fn check_content(content: &Content) -> Verdict {
    let Content { sha1, sha1_git, sha256, blake2s256, .. } = content;
    content_hashes([sha1, sha1_git, sha256, blake2s256].map(Some))?;
    content.ctime.ok_or("the content has no `ctime`, which PostgreSQL's schema requires")?;
    bigint("length", &content.length)
}

fn check_skipped_content(content: &SkippedContent) -> Verdict {
    let SkippedContent { sha1, sha1_git, sha256, blake2s256, .. } = content;
    content_hashes([sha1, sha1_git, sha256, blake2s256].map(Option::as_ref))?;
    text("reason", &content.reason)?;
    bigint("length", &content.length)
}

fn check_directory(directory: &Directory) -> Verdict {
    hash("id", &directory.id, 20)?;
    directory.entries.iter().enumerate().try_for_each(|(index, entry)| {
        let perms = permissions(&entry.perms).ok_or("`perms` is beyond PostgreSQL's 32-bit integers");
        let verdict = hash("target", entry.target, 20).and_then(|()| Ok(perms.map(drop)?));
        verdict.map_err(|problem| format!("entry {index}: {problem}"))
    })
}

fn check_revision(revision: &Revision) -> Verdict {
    hash("id", &revision.id, 20)?;
    hash("directory", &revision.directory, 20)?;
    revision.parents.iter().try_for_each(|parent| hash("parents", parent, 20))
}

fn check_authority(authority: &MetadataAuthority) -> Verdict {
    text("url", &authority.url)
}

fn check_fetcher(fetcher: &MetadataFetcher) -> Verdict {
    text("name", &fetcher.name)?;
    text("version", &fetcher.version)
}

fn check_metadata(metadata: &RawExtrinsicMetadata) -> Verdict {
    hash("id", &metadata.id, 20)?;
    check_authority(&metadata.authority)?;
    check_fetcher(&metadata.fetcher)?;
    text("format", &metadata.format)?;
    metadata.origin.iter().try_for_each(|origin| text("origin", origin))?;
    metadata.visit.iter().try_for_each(|visit| bigint("visit", visit))
}

pub(super) fn permissions(perms: &Int) -> Option<i32> {
    perms.to_i64()?.try_into().ok()
}

fn content_hashes(hashes: [Option<&bytes::Bytes>; 4]) -> Verdict {
    let columns = [("sha1", 20), ("sha1_git", 20), ("sha256", 32), ("blake2s256", 32)];
    columns
        .into_iter()
        .zip(hashes)
        .try_for_each(|((field, size), value)| value.map_or(Ok(()), |v| hash(field, v, size)))
}

fn hash(field: &str, value: &[u8], size: usize) -> Verdict {
    match value.len() == size {
        true => Ok(()),
        false => Err(format!("`{field}` has a hash of {} bytes, where PostgreSQL's schema takes {size}", value.len())),
    }
}

fn text(field: &str, value: &str) -> Verdict {
    match value.contains('\0') {
        true => Err(format!("`{field}` holds a NUL character, which PostgreSQL's text cannot")),
        false => Ok(()),
    }
}

fn bigint(field: &str, value: &Int) -> Verdict {
    value.to_i64().map(drop).ok_or_else(|| format!("`{field}` is beyond PostgreSQL's 64-bit integers"))
}
