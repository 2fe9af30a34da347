//! Replies as objects. Inside its envelope, an object has the form of its journal message.

use bytes::Bytes;
use replay_common::{Error, ErrorKind};
use replay_model::{Object, ObjectType, Value};
use replay_storage::{BrokenRow, Stored};

use super::kept::without_false_names;
use crate::remote::wire::Fields;

/// As in a [`BrokenRow`].
pub(super) type RowKey = Vec<(&'static str, Value)>;

pub(super) fn id_key(id: &[u8]) -> RowKey {
    vec![("id", Value::Bin(Bytes::copy_from_slice(id)))]
}

/// These fields of a reply's object.
pub(super) fn key_of(found: &Value, names: &[&'static str]) -> RowKey {
    names.iter().map(|&name| (name, found.field(name).clone())).collect()
}

/// What an envelope holds, without its Python class. Any other value stays as it is.
pub(super) fn opened(envelope: &Value) -> Value {
    let Value::Map(parts) = envelope else { return envelope.clone() };
    match parts.iter().find(|(key, _)| key.bytes() == Some(b"d")) {
        Some((_, Value::Map(fields))) => {
            Value::Map(fields.iter().filter(|(name, _)| name.text() != Some("__type__")).cloned().collect())
        }
        _ => envelope.clone(),
    }
}

pub(super) fn object(object_type: ObjectType, found: &Value, key: &RowKey) -> Stored {
    let mut message = Vec::new();
    opened(found).encode(&mut message);
    decoded(object_type, message, key)
}

pub(super) fn decoded(object_type: ObjectType, message: Vec<u8>, key: &RowKey) -> Stored {
    let mut object = Object::decode(object_type, &message.into()).map_err(|error| {
        let text = error.to_string();
        let (field, problem) = text.split_once(": ").unwrap_or(("object", &text));
        BrokenRow::new(field, problem, key.clone())
    })?;
    without_false_names(&mut object);
    Ok(object)
}

/// The server does not say which field is at fault.
pub(super) fn broken(key: &RowKey, problem: impl std::fmt::Display) -> Stored {
    Err(BrokenRow::new("object", problem.to_string(), key.clone()))
}

pub(super) fn withheld(key: &RowKey) -> Stored {
    broken(key, "the RPC server counts it as stored, but does not return it")
}

/// The results of a page. Anything else is an error, lest it be read as the end of a list.
pub(super) fn results<'a>(route: &str, page: &'a Value) -> Result<&'a [Value], Error> {
    if let Value::Array(results) = page.field("results") { Ok(results) } else { Err(malformed(route)) }
}

pub(super) fn malformed(route: &str) -> Error {
    Error::new(ErrorKind::Setup, format!("the RPC server's reply to {route} has an unknown form"))
        .with_remedy("Check that `url` is the RPC server of swh.storage 4.")
}
