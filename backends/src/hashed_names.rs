//! Notices objects that come with their persons' names, but were stored anonymised by an earlier replay.

use std::sync::atomic::{AtomicBool, Ordering};

use replay_model::{Object, Person};

/// For a backend that keeps the first of two objects with one id. It warns once.
#[derive(Default)]
pub(crate) struct HashedNames {
    has_warned: AtomicBool,
}

impl HashedNames {
    /// Whether the stored form of this object is worth a look.
    pub(crate) fn concerns(&self, object: &Object) -> bool {
        first_person(object).is_some() && !object.looks_anonymised() && !self.has_warned.load(Ordering::Relaxed)
    }

    /// `stored` is the stored `fullname` of the object's author, or else of its committer.
    pub(crate) fn compare(&self, object: &Object, stored: &[u8]) {
        if is_hash_of(object, stored) && !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "{} {} is stored anonymised, by a replay without `privileged`. A replay replaces no stored object, so \
                 its names stay hashes, as do those of all that was stored that way. To get the names, run \
                 `replay verify --deep --repair` with `privileged: true`. That needs the database itself as the \
                 storage, not an RPC server",
                object.object_type(),
                object.id().map(hex::encode).unwrap_or_default()
            );
        }
    }
}

fn is_hash_of(object: &Object, stored: &[u8]) -> bool {
    stored.len() == 32 && object.anonymised().as_ref().and_then(first_person).is_some_and(|it| it.fullname == stored)
}

fn first_person(object: &Object) -> Option<&Person> {
    match object {
        Object::Revision(revision) => revision.author.as_ref().or(revision.committer.as_ref()),
        Object::Release(release) => release.author.as_ref(),
        _ => None,
    }
}
