//! Objects by their key, or by their SWHID.

use bytes::Bytes;
use futures::FutureExt;
use replay_common::{Error, ErrorKind};
use replay_model::{Object, ObjectType, SkippedContent, Swhid, SwhidKind, Value};
use replay_storage::{Entry, Stored};

use super::RemoteReader;
use super::fetch::{self, Fetch};
use super::kept::{findable_hash, kept};
use super::partitions::HASHES;
use super::reply::{self, RowKey, id_key, key_of};
use crate::remote::lookup::objects_per_lookup;
use crate::remote::wire::{self, text};

impl RemoteReader {
    pub(super) async fn get_batch(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        use ObjectType::*;
        let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
        if !matches!(object_type, Content | SkippedContent | Directory | Revision | Release | Snapshot) {
            let questions = batch.chunks(objects_per_lookup(object_type));
            return fetch::all(questions.map(|objects| self.look_up(object_type, objects).boxed()).collect()).await;
        }
        let missing = self.remote.find_missing(batch).await?;
        let present = Vec::from_iter((0..batch.len()).filter(|index| missing.binary_search(index).is_err()));
        let keys = Vec::from_iter(present.iter().map(|&index| row_key(&batch[index])));
        let fetches: Vec<Fetch<'_>> = if object_type == SkippedContent {
            let contents = present.iter().filter_map(|&index| batch[index].as_skipped_content());
            contents.zip(&keys).map(|(content, key)| self.skipped_content(content, key).boxed()).collect()
        } else {
            self.fetches(object_type, &keys).await?
        };
        let mut stored = vec![None; batch.len()];
        for ((&index, key), found) in present.iter().zip(&keys).zip(fetch::all(fetches).await?) {
            stored[index] = Some(found.unwrap_or_else(|| reply::withheld(key)));
        }
        Ok(stored)
    }

    /// For the types that the server has no `missing` route for, this asks what `missing` does, and halves alike.
    async fn look_up(&self, object_type: ObjectType, objects: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        let (mut stored, mut questions) = (Vec::new(), vec![objects]);
        while let Some(objects) = questions.pop() {
            match (self.judge(self.remote.read_back(objects).boxed().await).await?, objects) {
                (Ok(Some(found)), _) => stored.extend(found.iter().zip(objects).map(|(found, object)| {
                    (*found != Value::Nil).then(|| reply::object(object_type, found, &row_key(object)))
                })),
                (Err(error), [object]) if error.kind() != ErrorKind::Refused => {
                    stored.push(Some(reply::broken(&row_key(object), error)));
                }
                (_, [_]) => stored.push(None),
                _ => questions.extend([&objects[objects.len() / 2..], &objects[..objects.len() / 2]]),
            }
        }
        Ok(stored)
    }

    async fn skipped_content(&self, content: &SkippedContent, key: &RowKey) -> Result<Vec<Option<Stored>>, Error> {
        // Nothing is known of it but that it is there.
        let Some((name, hash)) = findable_hash(content) else {
            return Ok(vec![Some(Ok(kept(content.clone().into())))]);
        };
        let found = self.contents_with(ObjectType::SkippedContent, name, hash).await?;
        let matching = |hashes: usize| {
            found.iter().find(|found| {
                let other = found.as_ref().map_or_else(|row| row.key.clone(), row_key);
                other.get(..hashes) == key.get(..hashes)
            })
        };
        let unreadable = found.iter().find(|found| found.as_ref().is_err_and(|row| row.key.len() == 1));
        // On PostgreSQL the last hash is no part of the key.
        Ok(vec![matching(4).or_else(|| matching(3)).or(unreadable).cloned()])
    }

    pub(super) async fn contents_with(
        &self,
        object_type: ObjectType,
        name: &'static str,
        hash: &[u8],
    ) -> Result<Vec<Stored>, Error> {
        let route = if object_type == ObjectType::Content { "content/present" } else { "content/skipped/find" };
        let key = vec![(name, Value::Bin(Bytes::copy_from_slice(hash)))];
        let found = self.remote.list(route, wire::arguments([("content", wire::map(key.clone()))])).await;
        Ok(match self.judge(found).await? {
            Ok(found) => found.iter().map(|found| reply::object(object_type, found, &key_of(found, &HASHES))).collect(),
            Err(error) => vec![reply::broken(&key, error)],
        })
    }

    pub(super) async fn find_swhid(&self, Swhid { kind, id }: Swhid) -> Result<Vec<Stored>, Error> {
        let object_type = match kind {
            SwhidKind::Content => {
                let mut found = self.contents_with(ObjectType::Content, "sha1_git", &id).await?;
                found.extend(self.contents_with(ObjectType::SkippedContent, "sha1_git", &id).await?);
                return Ok(found);
            }
            SwhidKind::Origin => return self.with_id(ObjectType::Origin, "origin/get_sha1", "sha1s", &id).await,
            SwhidKind::RawExtrinsicMetadata => {
                let route = "raw_extrinsic_metadata/get_by_ids";
                return self.with_id(ObjectType::RawExtrinsicMetadata, route, "ids", &id).await;
            }
            SwhidKind::Directory => ObjectType::Directory,
            SwhidKind::Revision => ObjectType::Revision,
            SwhidKind::Release => ObjectType::Release,
            SwhidKind::Snapshot => ObjectType::Snapshot,
        };
        let keys = [id_key(&id)];
        let found = fetch::all(self.fetches(object_type, &keys).await?).await?.pop().flatten();
        // On PostgreSQL the server returns the empty snapshot even if it was never stored.
        if let Some(Ok(object @ Object::Snapshot(snapshot))) = &found
            && snapshot.branches.is_empty()
            && !self.remote.find_missing(&[object.clone().into()]).await?.is_empty()
        {
            return Ok(Vec::new());
        }
        Ok(Vec::from_iter(found))
    }

    async fn with_id(
        &self,
        object_type: ObjectType,
        route: &str,
        argument: &str,
        id: &[u8],
    ) -> Result<Vec<Stored>, Error> {
        let (key, ids) = (id_key(id), Value::Array(vec![Value::Bin(Bytes::copy_from_slice(id))]));
        Ok(match self.judge(self.remote.list(route, wire::arguments([(argument, ids)])).await).await? {
            Ok(found) => (found.iter().filter(|found| **found != Value::Nil))
                .map(|found| match object_type {
                    ObjectType::Origin => reply::object(object_type, &wire::map(key_of(found, &["url"])), &key),
                    _ => reply::object(object_type, found, &key),
                })
                .collect(),
            Err(error) => vec![reply::broken(&key, error)],
        })
    }
}

fn row_key(object: &Object) -> RowKey {
    let hash = |hash: &Option<Bytes>| hash.clone().map_or(Value::Nil, Value::Bin);
    match object {
        Object::Origin(it) => vec![("url", text(it.url.clone()))],
        Object::OriginVisit(it) => {
            vec![("origin", text(it.origin.clone())), ("visit", it.visit.clone().map_or(Value::Nil, Value::Int))]
        }
        Object::OriginVisitStatus(it) => {
            let (origin, visit) = (text(it.origin.clone()), Value::Int(it.visit.clone()));
            vec![("origin", origin), ("visit", visit), ("date", Value::DateTime(it.date))]
        }
        Object::Content(it) => wire::hashes(it).map(|(name, hash)| (name, Value::Bin(hash.clone()))).into(),
        Object::SkippedContent(it) => {
            HASHES.into_iter().zip([&it.sha1, &it.sha1_git, &it.sha256, &it.blake2s256].map(hash)).collect()
        }
        Object::MetadataAuthority(it) => vec![("type", text(it.authority_type.name())), ("url", text(it.url.clone()))],
        Object::MetadataFetcher(it) => vec![("name", text(it.name.clone())), ("version", text(it.version.clone()))],
        _ => vec![("id", hash(&object.id().cloned()))],
    }
}
