//! What the keyspace keeps of an object.

use bytes::Bytes;
use replay_model::{DateTime, ExtId, Object, Origin, RawExtrinsicMetadata};

use crate::cassandra::layout::NO_HASH;
use crate::cassandra::row::milliseconds;

pub(super) fn kept(mut object: Object) -> Object {
    match &mut object {
        Object::Origin(it) => it.id = Bytes::copy_from_slice(&Origin::id_of(&it.url)),
        Object::OriginVisit(it) => it.date = cut(it.date),
        Object::OriginVisitStatus(it) => it.date = cut(it.date),
        Object::Content(it) => (it.data, it.ctime) = (None, it.ctime.map(cut)),
        Object::SkippedContent(it) => {
            for hash in [&mut it.sha1, &mut it.sha1_git, &mut it.sha256, &mut it.blake2s256] {
                *hash = known_hash(hash.take());
            }
            it.ctime = None;
        }
        Object::Directory(_) | Object::Revision(_) | Object::Snapshot(_) => {}
        Object::Release(it) => it.metadata = None,
        Object::MetadataAuthority(it) => it.metadata = None,
        Object::MetadataFetcher(it) => it.metadata = None,
        Object::RawExtrinsicMetadata(it) => {
            (it.authority.metadata, it.fetcher.metadata) = (None, None);
            it.discovery_date = cut(it.discovery_date);
            drop_blank_context(it);
        }
        Object::ExtId(it) => *it = without_payload(it.clone()),
    }
    object
}

fn cut(time: DateTime) -> DateTime {
    DateTime::from_timestamp_millis(milliseconds(time)).unwrap_or(time)
}

pub(super) fn known_hash(hash: Option<Bytes>) -> Option<Bytes> {
    hash.filter(|hash| !hash.is_empty() && hash != NO_HASH)
}

/// With the id that it then has.
pub(super) fn without_payload(extid: ExtId) -> ExtId {
    let extid = ExtId { payload_type: None, payload: None, ..extid };
    let id = Object::from(extid.clone()).computed_id().ok().flatten();
    ExtId { id: id.map_or_else(Bytes::new, |id| Bytes::copy_from_slice(&id)), ..extid }
}

/// swh.storage writes an absent context as empty, or as visit 0. So an empty origin or path stays only where the id
/// shows that the object had one.
pub(super) fn drop_blank_context(it: &mut RawExtrinsicMetadata) {
    it.visit.take_if(|visit| visit.to_i64() == Some(0));
    let (origin, path) = (it.origin.take_if(|url| url.is_empty()), it.path.take_if(|path| path.is_empty()));
    if origin.is_none() && path.is_none() {
        return;
    }
    let choices = [(None, None), (None, path.clone()), (origin.clone(), None), (origin, path)];
    let mut candidates = choices.into_iter().map(|(origin, path)| RawExtrinsicMetadata {
        origin: it.origin.clone().or(origin),
        path: it.path.clone().or(path),
        ..it.clone()
    });
    let has_its_id =
        |it: &RawExtrinsicMetadata| matches!(Object::from(it.clone()).computed_id(), Ok(Some(id)) if it.id[..] == id);
    if let Some(proven) = candidates.find(has_its_id) {
        *it = proven;
    }
}
