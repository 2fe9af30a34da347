//! What a tombstone's key names. Pure.

use std::fmt;

use bytes::Bytes;
use replay_model::{ObjectType, Sha1, Swhid, SwhidKind, Value};

use super::owner::{owner_in, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Withdrawn {
    /// With the URL of an origin.
    Object(Swhid, Option<String>),
    /// Until mid-2025 a content's key was its SHA-1, which gives no SWHID.
    Content(Sha1),
    /// A visit, a status or an extid, which goes with its origin or its target.
    Part(String),
    /// The key names nothing that can be looked up.
    Unknown(String),
}

impl Withdrawn {
    pub fn of_key(object_type: ObjectType, key: &[u8]) -> Self {
        let known = Value::decode(&Bytes::copy_from_slice(key), 1).ok().and_then(|key| Self::read(object_type, &key));
        known.unwrap_or_else(|| {
            Self::Unknown(format!("{object_type} with the key {:?}", hex::encode(&key[..key.len().min(256)])))
        })
    }

    fn read(object_type: ObjectType, key: &Value) -> Option<Self> {
        Some(match (object_type, key) {
            (ObjectType::OriginVisit | ObjectType::OriginVisitStatus, _) => {
                Self::Part(format!("{object_type} of {} at {}", text(key, "origin")?, text(key, "date")?))
            }
            (ObjectType::ExtId, Value::Bin(id)) => Self::Part(format!("extid {}", hex::encode(id))),
            (ObjectType::Content, Value::Bin(sha1)) => Self::Content(sha1[..].try_into().ok()?),
            (ObjectType::SkippedContent, Value::Bin(_)) => return None,
            (_, Value::Bin(id)) => Self::Object(Swhid::new(SwhidKind::of(object_type)?, id)?, None),
            _ => Self::Object(owner_in(object_type, key)?, text(key, "url").map(str::to_owned)),
        })
    }
}

impl fmt::Display for Withdrawn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(swhid, None) => write!(f, "{swhid}"),
            Self::Object(swhid, Some(url)) => write!(f, "{swhid} ({url})"),
            Self::Content(sha1) => write!(f, "the content with the SHA-1 {}", hex::encode(sha1)),
            Self::Part(words) | Self::Unknown(words) => f.write_str(words),
        }
    }
}

#[cfg(test)]
mod tests {
    use replay_storage::behaviour::objects::batch;

    use super::*;
    use crate::journal::owner::owner;

    #[test]
    fn the_key_of_each_object_names_it() {
        for object in ObjectType::ALL.into_iter().flat_map(|object_type| batch(object_type, "keys", 0..3)) {
            let withdrawn = Withdrawn::of_key(object.object_type(), &object.kafka_key());
            match (owner(&object), SwhidKind::of(object.object_type())) {
                (Some(swhid), Some(_)) => {
                    assert_eq!(withdrawn, Withdrawn::Object(swhid, object.origin_url().map(ToString::to_string)));
                }
                (Some(_), None) => assert!(matches!(withdrawn, Withdrawn::Part(_)), "{withdrawn}"),
                (None, _) => assert!(matches!(withdrawn, Withdrawn::Unknown(_)), "{withdrawn}"),
            }
        }
    }

    #[test]
    fn an_old_key_gives_a_sha1_and_a_bad_one_nothing() {
        let old = [&[0xc4, 20][..], &[1; 20]].concat();
        assert_eq!(Withdrawn::of_key(ObjectType::Content, &old), Withdrawn::Content([1; 20]));
        for key in [&b""[..], b"\xc1", b"\xc4\x01a", b"\x80"] {
            assert!(ObjectType::ALL.iter().all(|it| !matches!(Withdrawn::of_key(*it, key), Withdrawn::Object(..))));
        }
    }
}
