//! In which fields two objects differ.

use bytes::Bytes;

use crate::{Object, Value};

impl Object {
    /// With its entries or branches in the order of their names. Their order is no part of an object.
    #[must_use]
    pub fn in_name_order(mut self) -> Self {
        match &mut self {
            Self::Directory(directory) => directory.entries.sort_by_name(),
            Self::Snapshot(snapshot) => snapshot.branches.sort_by(|one, other| one.0.cmp(&other.0)),
            _ => {}
        }
        self
    }

    /// The fields in which two objects of one type differ, as the journal names them: `message`, `author.email`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let named = |fields: &[(&str, bool)]| {
            fields.iter().filter(|(_, differs)| *differs).map(|(name, _)| (*name).to_owned()).collect()
        };
        match (self, other) {
            _ if self == other => Vec::new(),
            // These two may be too large for a `Value`.
            (Self::Directory(one), Self::Directory(other)) => named(&[
                ("entries", one.entries != other.entries),
                ("id", one.id != other.id),
                ("raw_manifest", one.raw_manifest != other.raw_manifest),
            ]),
            (Self::Snapshot(one), Self::Snapshot(other)) => {
                named(&[("branches", one.branches != other.branches), ("id", one.id != other.id)])
            }
            _ => {
                let mut fields = Vec::new();
                differences("", &value_of(self), &value_of(other), &mut fields);
                fields
            }
        }
    }
}

/// One that is too large for that stays its bytes.
fn value_of(object: &Object) -> Value {
    let mut encoded = Vec::new();
    object.encode_for_journal(&mut encoded);
    let encoded = Bytes::from(encoded);
    Value::decode(&encoded, Value::MAX_DEPTH).unwrap_or(Value::Bin(encoded))
}

fn differences(path: &str, one: &Value, other: &Value, fields: &mut Vec<String>) {
    let encoded = |value: &Value| {
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        bytes
    };
    match (one, other) {
        // The keys of `metadata` are data.
        (Value::Map(one), Value::Map(other)) if !path.ends_with("metadata") => {
            let only_in_other = other.iter().filter(|(key, _)| field(one, key).is_none());
            for (key, _) in one.iter().chain(only_in_other) {
                let Value::Str(name) = key else { continue };
                let [one, other] = [one, other].map(|map| field(map, key).unwrap_or(&Value::Nil));
                differences(format!("{path}.{name}").trim_start_matches('.'), one, other, fields);
            }
        }
        // As bytes, a NaN equals itself.
        _ if encoded(one) == encoded(other) => {}
        _ => fields.push(if path.is_empty() { "object" } else { path }.to_owned()),
    }
}

fn field<'a>(map: &'a [(Value, Value)], key: &Value) -> Option<&'a Value> {
    map.iter().find(|(name, _)| name == key).map(|(_, value)| value)
}
