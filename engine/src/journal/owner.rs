//! The SWHID whose removal takes an object along. Pure.

use bytes::Bytes;
use replay_model::{Object, ObjectType, Origin, Swhid, SwhidKind, Value};

/// Its own SWHID, or that of its origin or its target. Authorities and fetchers have none.
pub fn owner(object: &Object) -> Option<Swhid> {
    match (object, object.origin_url()) {
        (_, Some(url)) => Some(of_url(url)),
        (Object::ExtId(extid), _) => Some(extid.target),
        _ => object.swhid(),
    }
}

/// The same for a message, even one that makes no object.
pub fn owner_of_message(object_type: ObjectType, message: &Bytes) -> Option<Swhid> {
    match Object::decode(object_type, message) {
        Ok(object) => owner(&object),
        Err(_) => owner_in(object_type, &Value::decode(message, Value::MAX_DEPTH).ok()?),
    }
}

/// By the one field of a message or a key that tells.
pub(super) fn owner_in(object_type: ObjectType, record: &Value) -> Option<Swhid> {
    match object_type {
        ObjectType::Origin => text(record, "url").map(of_url),
        ObjectType::OriginVisit | ObjectType::OriginVisitStatus => text(record, "origin").map(of_url),
        ObjectType::ExtId => Swhid::parse(text(record, "target")?),
        _ => {
            let kind = SwhidKind::of(object_type)?;
            let Value::Bin(hash) = field(record, if kind == SwhidKind::Content { "sha1_git" } else { "id" })? else {
                return None;
            };
            Swhid::new(kind, hash)
        }
    }
}

fn of_url(url: &str) -> Swhid {
    Swhid { kind: SwhidKind::Origin, id: Origin::id_of(url) }
}

pub(crate) fn field<'a>(record: &'a Value, wanted: &str) -> Option<&'a Value> {
    let Value::Map(fields) = record else { return None };
    fields.iter().find(|(name, _)| matches!(name, Value::Str(name) if name == wanted)).map(|(_, value)| value)
}

pub(crate) fn text<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    if let Value::Str(text) = field(record, name)? { Some(text) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_makes_no_object_has_an_owner_all_the_same() {
        let target = format!("swh:1:rev:{}", "07".repeat(20));
        let (hash, url) = (Value::Bin(vec![7; 20].into()), Value::Str("u".into()));
        for (object_type, name, value, expected) in [
            (ObjectType::Revision, "id", hash.clone(), Swhid::parse(&target)),
            (ObjectType::SkippedContent, "sha1_git", hash.clone(), Swhid::new(SwhidKind::Content, &[7; 20])),
            (ObjectType::OriginVisitStatus, "origin", url.clone(), Some(of_url("u"))),
            (ObjectType::ExtId, "target", Value::Str(target.as_str().into()), Swhid::parse(&target)),
            (ObjectType::Revision, "id", url.clone(), None),
            (ObjectType::MetadataAuthority, "url", url, None),
        ] {
            let mut message = Vec::new();
            Value::Map(vec![(Value::Str(name.into()), value)]).encode(&mut message);
            assert_eq!(owner_of_message(object_type, &message.into()), expected, "{object_type}");
        }
    }
}
