//! Valid objects that every backend can hold. Each seed gives other keys, so cases can share a storage.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use replay_model::*;

use crate::Entry;

/// An object of the type for each number. Another `case` gives other objects.
pub fn batch(object_type: ObjectType, case: &str, numbers: Range<usize>) -> Vec<Entry> {
    numbers.map(|number| entry(object(object_type, &format!("{case}/{object_type}/{number}")))).collect()
}

pub(crate) fn entry(object: impl Into<Object>) -> Entry {
    Arc::new(object.into().with_id().unwrap())
}

pub(crate) fn hash(seed: &str, len: usize) -> Bytes {
    Origin::id_of(seed).into_iter().cycle().take(len).collect()
}

pub(crate) fn url(seed: &str) -> ByteString {
    format!("https://example.org/{seed}").into()
}

pub(crate) fn date(seconds: i64) -> DateTime {
    DateTime::from_timestamp(1_700_000_000 + seconds, 0).unwrap()
}

pub(crate) fn visit(seed: &str) -> OriginVisit {
    OriginVisit { origin: url(seed), date: date(0), visit_type: "git".into(), visit: Some(1.into()) }
}

pub(crate) fn status(seed: &str) -> OriginVisitStatus {
    let (snapshot, visit_type) = (Some(hash(seed, 20)), Some("git".into()));
    OriginVisitStatus {
        origin: url(seed),
        visit: 1.into(),
        date: date(1),
        status: VisitState::Full,
        snapshot,
        visit_type,
    }
}

pub(crate) fn content(seed: &str) -> Content {
    let [sha1, sha1_git, sha256, blake2s256] = [20, 20, 32, 32].map(|len| hash(seed, len));
    let (length, status) = (7.into(), ContentStatus::Visible);
    Content { sha1, sha1_git, sha256, blake2s256, length, status, data: None, ctime: Some(date(0)) }
}

/// Its first entry is its own, and the others are in every directory.
pub(crate) fn directory(seed: &str, len: usize) -> Directory {
    let kinds = [(EntryType::File, 0o100644), (EntryType::Dir, 0o40000), (EntryType::Rev, 0o160000)];
    let names: Vec<String> =
        [hex::encode(seed)].into_iter().chain((1..len).map(|number| format!("n{number}"))).collect();
    let entries = names.iter().zip(kinds.into_iter().cycle()).map(|(name, (entry_type, perms))| DirectoryEntry {
        name: name.as_bytes(),
        entry_type,
        target: &[7; 20],
        perms: perms.into(),
    });
    Directory { entries: entries.collect(), id: Bytes::new(), raw_manifest: None }
}

fn authority(seed: &str) -> MetadataAuthority {
    MetadataAuthority { authority_type: AuthorityType::Forge, url: url(seed), metadata: None }
}

fn fetcher(seed: &str) -> MetadataFetcher {
    MetadataFetcher { name: seed.into(), version: "1.0".into(), metadata: None }
}

fn object(object_type: ObjectType, seed: &str) -> Object {
    let (id, own) = (Bytes::new(), hash(seed, 20));
    let target = Swhid::new(SwhidKind::Revision, &own).unwrap();
    let author = Some(Person { fullname: "Ada <ada@example.org>".into(), name: Some("Ada".into()), email: None });
    let git_date = Some(GitDate { seconds: 1_700_000_000, microseconds: 0, offset_bytes: "+0100".into() });
    match object_type {
        ObjectType::Origin => Origin { url: url(seed), id }.into(),
        ObjectType::OriginVisit => visit(seed).into(),
        ObjectType::OriginVisitStatus => status(seed).into(),
        ObjectType::Content => content(seed).into(),
        ObjectType::SkippedContent => SkippedContent {
            sha1: None,
            sha1_git: Some(own),
            sha256: Some(hash(seed, 32)),
            blake2s256: None,
            length: (-1).into(),
            reason: "too large".into(),
            origin: None,
            ctime: Some(date(0)),
        }
        .into(),
        ObjectType::Directory => directory(seed, 4).into(),
        ObjectType::Revision => Revision {
            message: Some("Start\n".into()),
            committer: author.clone(),
            author,
            date: git_date.clone(),
            committer_date: git_date,
            revision_type: RevisionType::Git,
            directory: own,
            synthetic: false,
            parents: vec![hash("first", 20), hash("second", 20)],
            id,
            extra_headers: vec![("encoding".into(), "UTF-8".into())],
            raw_manifest: None,
        }
        .into(),
        ObjectType::Release => Release {
            name: "v1".into(),
            message: None,
            target: Some(own),
            target_type: ReleaseTargetType::Revision,
            synthetic: false,
            author,
            date: git_date,
            id,
            metadata: None,
            raw_manifest: None,
        }
        .into(),
        ObjectType::Snapshot => {
            let main = Branch { target: own, target_type: BranchTargetType::Revision };
            let alias = Branch { target: "main".into(), target_type: BranchTargetType::Alias };
            Snapshot {
                branches: vec![("main".into(), Some(main)), ("HEAD".into(), Some(alias)), ("gone".into(), None)],
                id,
            }
            .into()
        }
        ObjectType::MetadataAuthority => authority(seed).into(),
        ObjectType::MetadataFetcher => fetcher(seed).into(),
        ObjectType::RawExtrinsicMetadata => RawExtrinsicMetadata {
            target,
            discovery_date: date(0),
            authority: authority(seed),
            fetcher: fetcher(seed),
            format: "json".into(),
            metadata: "{}".into(),
            id,
            origin: Some(url(seed)),
            visit: Some(1.into()),
            snapshot: None,
            release: None,
            revision: None,
            directory: None,
            path: None,
        }
        .into(),
        ObjectType::ExtId => ExtId {
            extid_type: "hg-nodeid".into(),
            extid: own,
            target,
            extid_version: 0.into(),
            payload_type: None,
            payload: None,
            id,
        }
        .into(),
    }
}

/// Odd objects that the model allows, by name.
pub(crate) fn vectors() -> Vec<(String, Entry)> {
    let lines = include_str!("vectors.jsonl");
    let valid = lines.lines().filter_map(|line| {
        let vector: serde_json::Value = serde_json::from_str(line).unwrap();
        let message = hex::decode(vector["canonical_hex"].as_str()?).unwrap();
        let object = Object::decode(ObjectType::from_name(vector["object_type"].as_str()?)?, &message.into()).ok()?;
        Some((vector["name"].as_str()?.to_owned(), Arc::new(object)))
    });
    valid.collect()
}
