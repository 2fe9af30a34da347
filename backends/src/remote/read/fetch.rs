//! Contents, directories, revisions, releases and snapshots, by their keys.

use bytes::Bytes;
use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use replay_common::Error;
use replay_model::{ObjectType, Value};
use replay_storage::Stored;
use rmp::encode::{write_array_len, write_map_len};

use super::reply::{self, RowKey};
use super::{CALLS_AT_ONCE, RemoteReader, undecoded};
use crate::remote::errors::Failure;
use crate::remote::wire::{self, Fields, text};

/// The server allows some of its reads only a second.
const IDS_PER_CALL: usize = 100;
const PARTS_PER_CALL: i64 = 10_000;

/// An answer for each of some keys, in their order.
pub(super) type Fetch<'a> = BoxFuture<'a, Result<Vec<Option<Stored>>, Error>>;

pub(super) async fn all(fetches: Vec<Fetch<'_>>) -> Result<Vec<Option<Stored>>, Error> {
    stream::iter(fetches).buffered(CALLS_AT_ONCE).try_concat().await
}

impl RemoteReader {
    /// Each is sent only once it is polled, so a page that is full need not ask for the rest.
    pub(super) async fn fetches<'a>(
        &'a self,
        object_type: ObjectType,
        keys: &'a [RowKey],
    ) -> Result<Vec<Fetch<'a>>, Error> {
        Ok(match object_type {
            ObjectType::Content => keys.iter().map(|key| self.alone(key, self.content(key))).collect(),
            ObjectType::Snapshot => keys.iter().map(|key| self.alone(key, self.snapshot(key))).collect(),
            ObjectType::Directory => {
                let manifests = self.raw_manifests(keys).await?;
                let raw_manifest = |key| id(key).bytes().and_then(|id| manifests.get(id)).cloned();
                keys.iter().map(|key| self.alone(key, self.directory(key, raw_manifest(key)))).collect()
            }
            _ => keys.chunks(IDS_PER_CALL).map(|keys| self.with_persons(object_type, keys).boxed()).collect(),
        })
    }

    fn alone<'a>(
        &'a self,
        key: &'a RowKey,
        fetch: impl Future<Output = Result<Option<Stored>, Failure>> + Send + 'a,
    ) -> Fetch<'a> {
        async move { Ok(vec![self.judge(fetch.await).await?.unwrap_or_else(|error| Some(reply::broken(key, error)))]) }
            .boxed()
    }

    /// No other route gives the `ctime`.
    async fn content(&self, key: &RowKey) -> Result<Option<Stored>, Failure> {
        let found = self.remote.list("content/present", wire::arguments([("content", wire::map(key.clone()))])).await?;
        let found = found.iter().find(|found| key.iter().all(|(name, hash)| found.field(name) == hash));
        Ok(found.map(|found| reply::object(ObjectType::Content, found, key)))
    }

    /// Halves a question down to the row that the server cannot read.
    async fn with_persons(&self, object_type: ObjectType, keys: &[RowKey]) -> Result<Vec<Option<Stored>>, Error> {
        let route = object_type.name();
        let argument = if object_type == ObjectType::Revision { "revision_ids" } else { "releases" };
        let (mut stored, mut questions) = (Vec::new(), vec![keys]);
        while let Some(keys) = questions.pop() {
            let arguments = wire::arguments([(argument, ids(keys)), ("ignore_displayname", Value::Bool(true))]);
            match (self.judge(self.remote.list(route, arguments).await).await?, keys) {
                (Ok(found), _) if found.len() != keys.len() => return Err(reply::malformed(route)),
                (Ok(found), _) => stored.extend(
                    (found.iter().zip(keys))
                        .map(|(found, key)| (*found != Value::Nil).then(|| reply::object(object_type, found, key))),
                ),
                (Err(error), [key]) => stored.push(Some(reply::broken(key, error))),
                (Err(_), _) => questions.extend([&keys[keys.len() / 2..], &keys[..keys.len() / 2]]),
            }
        }
        Ok(stored)
    }

    async fn raw_manifests(&self, keys: &[RowKey]) -> Result<HashMap<Bytes, Bytes>, Error> {
        const ROUTE: &str = "directory/get_raw_manifest";
        let mut manifests = HashMap::default();
        for keys in keys.chunks(IDS_PER_CALL) {
            let found = self.remote.client.call(ROUTE, wire::arguments([("directory_ids", ids(keys))])).await;
            let found = self.judge(found).await?.map_err(super::partitions::cannot_list)?;
            let Value::Map(found) = found else { return Err(reply::malformed(ROUTE)) };
            for pair in found {
                if let (Value::Bin(id), Value::Bin(manifest)) = pair {
                    manifests.insert(id, manifest);
                }
            }
        }
        Ok(manifests)
    }

    async fn directory(&self, key: &RowKey, raw_manifest: Option<Bytes>) -> Result<Option<Stored>, Failure> {
        const ROUTE: &str = "directory/get_entries";
        let (mut entries, mut count, mut next) = (Vec::new(), 0, Value::Nil);
        loop {
            let arguments =
                [("directory_id", id(key).clone()), ("page_token", next), ("limit", Value::Int(PARTS_PER_CALL.into()))];
            let page = self.remote.client.call_undecoded(ROUTE, wire::arguments(arguments)).await?;
            if Value::decode(&page.slice(..page.len().min(1)), 0) == Ok(Value::Nil) {
                return Ok(None);
            }
            next = append_entries(&page, &mut entries, &mut count).ok_or_else(|| reply::malformed(ROUTE))?;
            if next == Value::Nil {
                break;
            }
        }
        let mut message = Vec::with_capacity(entries.len() + 64);
        // Writing to a `Vec` cannot fail.
        let _ = write_map_len(&mut message, 3);
        let raw_manifest = raw_manifest.map_or(Value::Nil, Value::Bin);
        for part in [&text("id"), id(key), &text("raw_manifest"), &raw_manifest, &text("entries")] {
            part.encode(&mut message);
        }
        let _ = write_array_len(&mut message, count);
        message.append(&mut entries);
        Ok(Some(reply::decoded(ObjectType::Directory, message, key)))
    }

    async fn snapshot(&self, key: &RowKey) -> Result<Option<Stored>, Failure> {
        const ROUTE: &str = "snapshot/get_branches";
        let (mut branches, mut next) = (Vec::new(), Value::Bin(Bytes::new()));
        while next != Value::Nil {
            let count = Value::Int(PARTS_PER_CALL.into());
            let arguments = [("snapshot_id", id(key).clone()), ("branches_from", next), ("branches_count", count)];
            let page = self.remote.client.call(ROUTE, wire::arguments(arguments)).await?;
            match page.field("branches") {
                Value::Map(some) => branches.extend(some.iter().map(|(name, to)| (name.clone(), reply::opened(to)))),
                _ if page == Value::Nil => return Ok(None),
                _ => return Err(reply::malformed(ROUTE).into()),
            }
            next = page.field("next_branch").clone();
        }
        let mut message = Vec::new();
        wire::map([("id", id(key).clone()), ("branches", Value::Map(branches))]).encode(&mut message);
        Ok(Some(reply::decoded(ObjectType::Snapshot, message, key)))
    }
}

/// Gives the next page's token.
fn append_entries(page: &Bytes, entries: &mut Vec<u8>, count: &mut u32) -> Option<Value> {
    let page = undecoded::field(page, "d")?;
    for entry in undecoded::items(&undecoded::field(&page, "results")?)? {
        reply::opened(&Value::decode(&entry, 2).ok()?).encode(entries);
        *count += 1;
    }
    Value::decode(&undecoded::field(&page, "next_page_token")?, 0).ok()
}

fn id(key: &RowKey) -> &Value {
    key.first().map_or(&Value::Nil, |(_, id)| id)
}

fn ids(keys: &[RowKey]) -> Value {
    Value::Array(keys.iter().map(id).cloned().collect())
}
