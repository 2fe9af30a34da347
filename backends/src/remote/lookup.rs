//! Asks the server what it holds.

use std::ops::Range;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use replay_common::{Error, ErrorKind};
use replay_model::{ByteString, DateTime, Object, ObjectType, OriginVisitStatus, SkippedContent, Value};
use replay_storage::Entry;

use super::Remote;
use super::errors::Failure;
use super::wire::{self, Fields, text};

const LOOKUPS_AT_ONCE: usize = 4;
/// The server allows some of its reads only a second.
const OBJECTS_PER_LOOKUP: usize = 500;
/// A page size that holds everything, and still fits Cassandra's `LIMIT` when the server adds one.
const WHOLE_PAGE: i64 = 1 << 30;

/// Whether each object of a question is stored; `None` if the reply cannot tell them apart.
type Answer = Option<Vec<bool>>;
/// Likewise, with each object as the server gives it, or nil.
type Found = Option<Vec<Value>>;

pub(super) fn objects_per_lookup(object_type: ObjectType) -> usize {
    match object_type {
        // The server has no call for several of these.
        ObjectType::OriginVisit
        | ObjectType::OriginVisitStatus
        | ObjectType::MetadataAuthority
        | ObjectType::MetadataFetcher => 1,
        _ => OBJECTS_PER_LOOKUP,
    }
}

impl Remote {
    pub(super) async fn find_missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let step = batch.first().map_or(1, |object| objects_per_lookup(object.object_type()));
        stream::iter((0..batch.len()).step_by(step))
            .map(|start| self.missing_in(batch, start..batch.len().min(start + step)))
            .buffered(LOOKUPS_AT_ONCE)
            .try_concat()
            .await
    }

    /// Halves a question until the server can answer it. An object that it cannot even be asked about is missing.
    async fn missing_in(&self, batch: &[Entry], range: Range<usize>) -> Result<Vec<usize>, Error> {
        let mut missing = Vec::new();
        let mut questions = vec![range];
        while let Some(range) = questions.pop() {
            match self.answered(self.ask(&batch[range.clone()]).boxed().await).await?.flatten() {
                Some(stored) => missing.extend(range.zip(stored).filter(|(_, stored)| !stored).map(|(index, _)| index)),
                None if range.len() == 1 => missing.push(range.start),
                None => {
                    let middle = range.start.midpoint(range.end);
                    questions.extend([middle..range.end, range.start..middle]);
                }
            }
        }
        Ok(missing)
    }

    /// `None` if the server refuses a value in the question.
    async fn answered<T>(&self, reply: Result<T, Failure>) -> Result<Option<T>, Error> {
        match reply {
            Ok(reply) => Ok(Some(reply)),
            Err(failure) if failure.kind() == ErrorKind::Refused => {
                self.rule_out_the_server(&failure).await.map(|()| None)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn ask(&self, objects: &[Entry]) -> Result<Answer, Failure> {
        let Some(first) = objects.first() else { return Ok(Some(Vec::new())) };
        match &**first {
            Object::Content(_) => self.ask_contents(objects).await,
            Object::SkippedContent(_) => self.ask_skipped(objects).await,
            Object::Directory(_) => self.ask_ids("directory/missing", "directories", objects).await,
            Object::Revision(_) => self.ask_ids("revision/missing", "revisions", objects).await,
            Object::Release(_) => self.ask_ids("release/missing", "releases", objects).await,
            Object::Snapshot(_) => self.ask_ids("snapshot/missing", "snapshots", objects).await,
            _ => Ok(self.read_back(objects).await?.map(|found| found.iter().map(|it| *it != Value::Nil).collect())),
        }
    }

    /// For the types that have no `missing` route. It takes at most [`objects_per_lookup`].
    pub(super) async fn read_back(&self, objects: &[Entry]) -> Result<Found, Failure> {
        let Some(first) = objects.first() else { return Ok(Some(Vec::new())) };
        let alone = match &**first {
            Object::Origin(_) => return self.read_origins(objects).await,
            Object::RawExtrinsicMetadata(_) => return self.read_metadata(objects).await,
            Object::ExtId(_) => return self.read_extids(objects).await,
            Object::OriginVisit(visit) => {
                self.stored_visit(&visit.origin, visit.number().and_then(|number| number.to_i64())).await?
            }
            Object::OriginVisitStatus(status) => self.stored_status(status).await?,
            Object::MetadataAuthority(authority) => {
                let kind = wire::model_enum("MetadataAuthorityType", authority.authority_type.name());
                let key = wire::arguments([("type", kind), ("url", text(authority.url.clone()))]);
                self.client.call("metadata_authority/get", key).await?
            }
            Object::MetadataFetcher(fetcher) => {
                let key = [("name", text(fetcher.name.clone())), ("version", text(fetcher.version.clone()))];
                self.client.call("metadata_fetcher/get", wire::arguments(key)).await?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![alone]))
    }

    async fn ask_ids(&self, route: &str, argument: &str, objects: &[Entry]) -> Result<Answer, Failure> {
        let reply = self.list(route, wire::arguments([(argument, id_list(objects))])).await?;
        let missing: HashSet<&[u8]> = reply.iter().filter_map(Fields::bytes).collect();
        Ok(Some(ids(objects).map(|id| !missing.contains(&**id)).collect()))
    }

    async fn read_origins(&self, objects: &[Entry]) -> Result<Found, Failure> {
        let urls: Vec<&ByteString> = objects.iter().filter_map(|object| object.origin_url()).collect();
        let stored = self.stored_origins(urls.clone()).await?;
        let origin = |url: &ByteString| wire::map([("url", text(url.clone()))]);
        Ok(Some(urls.into_iter().map(|url| if stored.contains(url) { origin(url) } else { Value::Nil }).collect()))
    }

    async fn ask_contents(&self, objects: &[Entry]) -> Result<Answer, Failure> {
        let contents: Vec<_> = objects.iter().filter_map(|object| object.as_content()).collect();
        // The reply names a content by one hash, which must then be its own.
        let mut by_sha256 = HashMap::default();
        let mut keys = Vec::new();
        for content in &contents {
            let hashes = wire::hashes(content);
            match by_sha256.insert(&content.sha256, hashes) {
                None => keys.push(wire::map(hashes.map(|(name, hash)| (name, Value::Bin(hash.clone()))))),
                Some(other) if other != hashes => return Ok(None),
                Some(_) => {}
            }
        }
        let arguments = wire::arguments([("contents", Value::Array(keys)), ("key_hash", text("sha256"))]);
        let reply = self.list("content/missing", arguments).await?;
        let missing: HashSet<&[u8]> = reply.iter().filter_map(Fields::bytes).collect();
        Ok(Some(contents.iter().map(|content| !missing.contains(&*content.sha256)).collect()))
    }

    async fn ask_skipped(&self, objects: &[Entry]) -> Result<Answer, Failure> {
        const NAMES: [&str; 4] = ["sha1", "sha1_git", "sha256", "blake2s256"];
        let keys: Vec<[&Option<Bytes>; 4]> = (objects.iter().filter_map(|object| object.as_skipped_content()))
            .map(|SkippedContent { sha1, sha1_git, sha256, blake2s256, .. }| [sha1, sha1_git, sha256, blake2s256])
            .collect();
        let values = keys.iter().map(|key| key.map(|hash| hash.clone().map_or(Value::Nil, Value::Bin)));
        let maps = values.map(|values| wire::map(NAMES.into_iter().zip(values))).collect();
        let reply = self.list("content/skipped/missing", wire::arguments([("contents", Value::Array(maps))])).await?;
        // A PostgreSQL server leaves out the hashes that are nil or empty.
        let missing: HashSet<[&[u8]; 4]> =
            reply.iter().map(|key| NAMES.map(|name| key.field(name).bytes().unwrap_or_default())).collect();
        Ok(Some(
            keys.iter().map(|key| !missing.contains(&key.map(|hash| hash.as_deref().unwrap_or_default()))).collect(),
        ))
    }

    async fn read_metadata(&self, objects: &[Entry]) -> Result<Found, Failure> {
        let reply =
            self.list("raw_extrinsic_metadata/get_by_ids", wire::arguments([("ids", id_list(objects))])).await?;
        if objects.len() == 1 {
            return Ok(Some(vec![or_nil(reply.first())]));
        }
        // The server computes the ids afresh, and gets another where it has dropped a field.
        let asked: HashSet<&[u8]> = ids(objects).map(|id| &**id).collect();
        let stored: HashMap<&[u8], &Value> =
            reply.iter().filter_map(|found| Some((found.field("id").bytes()?, found))).collect();
        let found = || ids(objects).map(|id| or_nil(stored.get(&id[..]).copied())).collect();
        Ok(stored.keys().all(|id| asked.contains(id)).then(found))
    }

    async fn read_extids(&self, objects: &[Entry]) -> Result<Found, Failure> {
        let extids: Vec<_> = objects.iter().filter_map(|object| object.as_extid()).collect();
        let mut by_type = HashMap::<_, Vec<_>>::default();
        for extid in &extids {
            by_type.entry(&extid.extid_type).or_default().push(Value::Bin(extid.extid.clone()));
        }
        let mut found = Vec::new();
        for (extid_type, ids) in by_type {
            let arguments = wire::arguments([("id_type", text(extid_type.clone())), ("ids", Value::Array(ids))]);
            found.extend(self.list("extid/from_extid", arguments).await?);
        }
        let stored: HashMap<_, _> = (found.iter())
            .filter_map(|found| {
                let (kind, id) = (found.field("extid_type").text()?, found.field("extid").bytes()?);
                let version = found.field("extid_version").number().or(Some(0));
                Some(((kind, id, version, found.field("target").text()?.to_owned()), found))
            })
            .collect();
        let keys =
            extids.iter().map(|id| (&*id.extid_type, &*id.extid, id.extid_version.to_i64(), id.target.to_string()));
        Ok(Some(keys.map(|key| or_nil(stored.get(&key).copied())).collect()))
    }

    async fn stored_status(&self, status: &OriginVisitStatus) -> Result<Value, Failure> {
        let page = [
            ("origin", text(status.origin.clone())),
            ("visit", Value::Int(status.visit.clone())),
            ("limit", Value::Int(WHOLE_PAGE.into())),
        ];
        let page = self.client.call("origin/visit_status/get", wire::arguments(page)).await?;
        // A Cassandra server keeps milliseconds.
        let dates = [Some(status.date), DateTime::from_timestamp_millis(status.date.timestamp_micros() / 1000)];
        let dated = |date| page.field("results").items().iter().find(|it| *it.field("date") == Value::DateTime(date));
        Ok(or_nil(dates.into_iter().flatten().find_map(dated)))
    }

    /// The type of the stored visit that `status` belongs to.
    pub(super) async fn visit_type(&self, status: &OriginVisitStatus) -> Result<Option<ByteString>, Error> {
        let found = self.stored_visit(&status.origin, status.visit.to_i64()).await;
        Ok(self.answered(found).await?.and_then(|visit| visit.field("type").text().map(ByteString::from)))
    }

    /// Reads a page of visits, as `origin/visit/getby` misses those that have no status.
    async fn stored_visit(&self, url: &ByteString, visit: Option<i64>) -> Result<Value, Failure> {
        // A page starts after its token, except that PostgreSQL reads 0 as no token.
        let (after, limit) = match visit {
            None => return Ok(Value::Nil),
            Some(number @ 2..) => (text((number - 1).to_string()), 1),
            Some(_) => (Value::Nil, WHOLE_PAGE),
        };
        let page = [("origin", text(url.clone())), ("page_token", after), ("limit", Value::Int(limit.into()))];
        let page = self.client.call("origin/visit/get", wire::arguments(page)).await?;
        let stored = page.field("results").items().iter().find(|stored| stored.field("visit").number() == visit);
        Ok(or_nil(stored))
    }

    pub(super) async fn stored_origins(
        &self,
        urls: impl IntoIterator<Item = &ByteString>,
    ) -> Result<HashSet<ByteString>, Failure> {
        let urls = Value::Array(urls.into_iter().cloned().map(Value::Str).collect());
        let reply = self.list("origin/get", wire::arguments([("origins", urls)])).await?;
        Ok(reply.iter().filter_map(|origin| origin.field("url").text()).map(ByteString::from).collect())
    }

    /// Anything but a list is an error, lest it be read as "nothing is missing".
    pub(super) async fn list(&self, route: &str, arguments: Vec<u8>) -> Result<Vec<Value>, Failure> {
        match self.client.call(route, arguments).await? {
            Value::Array(items) => Ok(items),
            _ => {
                Err(Error::new(ErrorKind::Suspect, format!("the reply to {}{route} is no list", self.client.url()))
                    .into())
            }
        }
    }
}

fn or_nil(found: Option<&Value>) -> Value {
    found.cloned().unwrap_or(Value::Nil)
}

fn ids(objects: &[Entry]) -> impl Iterator<Item = &Bytes> {
    objects.iter().filter_map(|object| object.id())
}

fn id_list(objects: &[Entry]) -> Value {
    Value::Array(ids(objects).cloned().map(Value::Bin).collect())
}
