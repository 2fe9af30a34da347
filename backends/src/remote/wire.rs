//! The bodies of requests, and the parts of replies.
//!
//! The results of `rmp`'s writers are dropped, as writing to a `Vec` cannot fail.

use bytes::Bytes;
use replay_model::{ByteString, Content, Object, ObjectType, Reference, Value};
use rmp::decode::read_map_len;
use rmp::encode::{write_array_len, write_map_len};

/// How objects of one type are added.
pub(super) struct Endpoint {
    pub(super) route: &'static str,
    argument: &'static str,
    class: &'static str,
}

impl Endpoint {
    pub(super) fn of(object_type: ObjectType) -> Self {
        let (route, argument, class) = match object_type {
            ObjectType::Origin => ("origin/add_multi", "origins", "Origin"),
            ObjectType::OriginVisit => ("origin/visit/add", "visits", "OriginVisit"),
            ObjectType::OriginVisitStatus => ("origin/visit_status/add", "visit_statuses", "OriginVisitStatus"),
            ObjectType::Content => ("content/add_metadata", "content", "Content"),
            ObjectType::SkippedContent => ("content/skipped/add", "content", "SkippedContent"),
            ObjectType::Directory => ("directory/add", "directories", "Directory"),
            ObjectType::Revision => ("revision/add", "revisions", "Revision"),
            ObjectType::Release => ("release/add", "releases", "Release"),
            ObjectType::Snapshot => ("snapshot/add", "snapshots", "Snapshot"),
            ObjectType::MetadataAuthority => ("metadata_authority/add", "authorities", "MetadataAuthority"),
            ObjectType::MetadataFetcher => ("metadata_fetcher/add", "fetchers", "MetadataFetcher"),
            ObjectType::RawExtrinsicMetadata => ("raw_extrinsic_metadata/add", "metadata", "RawExtrinsicMetadata"),
            ObjectType::ExtId => ("extid/add", "ids", "ExtID"),
        };
        Self { route, argument, class }
    }

    /// Each object goes as its journal message with one more field, its Python class.
    pub(super) fn body(&self, objects: &[&Object]) -> Vec<u8> {
        let mut class_field = Vec::new();
        text("__type__").encode(&mut class_field);
        text(self.class).encode(&mut class_field);
        let mut message = Vec::new();
        list_of_envelopes(self.argument, "model", objects, |object, body| {
            message.clear();
            object.encode_for_journal(&mut message);
            let mut fields = message.as_slice();
            let count = read_map_len(&mut fields).unwrap_or_default();
            let _ = write_map_len(body, count + 1);
            body.extend_from_slice(fields);
            body.extend_from_slice(&class_field);
        })
    }
}

pub(super) fn references(edges: &[Reference]) -> Vec<u8> {
    list_of_envelopes("references", "object_reference", edges, |edge, body| {
        Value::Array(vec![text(edge.source.to_string()), text(edge.target.to_string())]).encode(body);
    })
}

/// `{argument: [{b"swhtype": tag, b"d": item}, ...]}`, written without building it first.
fn list_of_envelopes<T>(argument: &str, tag: &str, items: &[T], mut write: impl FnMut(&T, &mut Vec<u8>)) -> Vec<u8> {
    let mut opening = Vec::new();
    let _ = write_map_len(&mut opening, 2);
    for part in [binary(b"swhtype"), text(tag), binary(b"d")] {
        part.encode(&mut opening);
    }
    let mut body = Vec::new();
    let _ = write_map_len(&mut body, 1);
    text(argument).encode(&mut body);
    let _ = write_array_len(&mut body, items.len() as u32);
    for item in items {
        body.extend_from_slice(&opening);
        write(item, &mut body);
    }
    body
}

pub(crate) fn arguments<'a>(named: impl IntoIterator<Item = (&'a str, Value)>) -> Vec<u8> {
    let mut body = Vec::new();
    map(named).encode(&mut body);
    body
}

pub(crate) fn map<'a>(named: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(named.into_iter().map(|(name, value)| (text(name), value)).collect())
}

pub(super) fn model_enum(class: &str, value: &str) -> Value {
    let payload = map([("value", text(value)), ("__type__", text(class))]);
    Value::Map(vec![(binary(b"swhtype"), text("model_enum")), (binary(b"d"), payload)])
}

pub(super) fn text(text: impl Into<ByteString>) -> Value {
    Value::Str(text.into())
}

fn binary(bytes: &'static [u8]) -> Value {
    Value::Bin(Bytes::from_static(bytes))
}

pub(super) fn hashes(content: &Content) -> [(&'static str, &Bytes); 4] {
    let Content { sha1, sha1_git, sha256, blake2s256, .. } = content;
    [("sha1", sha1), ("sha1_git", sha1_git), ("sha256", sha256), ("blake2s256", blake2s256)]
}

/// Reads a reply. What is absent or of another type reads as nil, empty or `None`.
pub(crate) trait Fields {
    /// A field of a map, or of the map inside an envelope.
    fn field(&self, name: &str) -> &Value;
    fn items(&self) -> &[Value];
    fn text(&self) -> Option<&str>;
    fn bytes(&self) -> Option<&[u8]>;
    fn number(&self) -> Option<i64>;
}

impl Fields for Value {
    fn field(&self, name: &str) -> &Value {
        let Value::Map(entries) = self else { return &Value::Nil };
        let found = entries.iter().find_map(|(key, value)| match key {
            Value::Str(key) if key == name => Some(value),
            Value::Bin(key) if key == "d" => Some(value.field(name)),
            _ => None,
        });
        found.unwrap_or(&Value::Nil)
    }

    fn items(&self) -> &[Value] {
        if let Value::Array(items) = self { items } else { &[] }
    }

    fn text(&self) -> Option<&str> {
        if let Value::Str(text) = self { Some(text) } else { None }
    }

    fn bytes(&self) -> Option<&[u8]> {
        if let Value::Bin(bytes) = self { Some(bytes) } else { None }
    }

    fn number(&self) -> Option<i64> {
        if let Value::Int(number) = self { number.to_i64() } else { None }
    }
}
