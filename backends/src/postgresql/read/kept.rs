//! What the schema has no column for.

use bytes::Bytes;
use replay_model::{Object, Origin};

pub(super) fn kept(mut object: Object) -> Object {
    match &mut object {
        Object::Origin(origin) => origin.id = Bytes::copy_from_slice(&Origin::id_of(&origin.url)),
        Object::Content(content) => content.data = None,
        // One is stored only if its origin was there first, and the other is the time of writing.
        Object::SkippedContent(content) => (content.origin, content.ctime) = (None, None),
        Object::Release(release) => release.metadata = None,
        Object::MetadataAuthority(authority) => authority.metadata = None,
        Object::MetadataFetcher(fetcher) => fetcher.metadata = None,
        Object::RawExtrinsicMetadata(it) => (it.authority.metadata, it.fetcher.metadata) = (None, None),
        Object::ExtId(extid) => {
            (extid.payload_type, extid.payload, extid.id) = (None, None, Bytes::new());
            return object.clone().with_id().unwrap_or(object);
        }
        Object::OriginVisit(_)
        | Object::OriginVisitStatus(_)
        | Object::Directory(_)
        | Object::Revision(_)
        | Object::Snapshot(_) => {}
    }
    object
}
