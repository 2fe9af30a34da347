//! Lists the keys of a stretch of places, with the five `partition` routes.
//!
//! - On **Cassandra** a place is a token. Partitions of different sizes do not nest, and leave tokens out. So there is
//!   only one, and a list starts at its page token. A list of contents lacks that token if the next row has the status
//!   `absent`, so only an empty one is the end.
//! - On **PostgreSQL** a place is the start of the id, or of a content's `sha1`. Rows come in no order, so a partition
//!   is narrowed until it fits one reply.

use replay_common::Error;
use replay_model::{Int, ObjectType, Value};
use replay_storage::{Range, Stored};

use super::RemoteReader;
use super::reply::{self, RowKey, id_key, key_of};
use super::token::{place_of_token, token, token_of_place};
use crate::remote::wire::{self, Fields, text};

/// The server builds each object of a list, and allows itself only seconds for that.
const KEYS_PER_LIST: usize = 1000;
pub(super) const HASHES: [&str; 4] = ["sha1", "sha1_git", "sha256", "blake2s256"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backend {
    Postgresql,
    Cassandra,
}

/// All that is stored from some place on, up to `last`.
pub(super) struct Stretch {
    /// With their places, ascending.
    pub(super) keys: Vec<(u64, RowKey)>,
    /// What lies at `last`, if the server cannot list it.
    pub(super) unlisted: Option<Stored>,
    pub(super) last: u64,
    /// On PostgreSQL, there were two to the power of this many partitions.
    pub(super) depth: u32,
}

impl Stretch {
    /// The depth to try after it.
    pub(super) fn next_depth(&self) -> u32 {
        let ends_a_wider_partition = self.last.trailing_ones() > u64::BITS - self.depth;
        self.depth.saturating_sub((ends_a_wider_partition && self.keys.len() < KEYS_PER_LIST / 3).into())
    }
}

struct List {
    keys: Vec<RowKey>,
    next: Option<String>,
}

impl RemoteReader {
    /// Told by the form of a page token. `None` if that takes an object of this type, and there is none.
    pub(super) async fn backend(&self, object_type: ObjectType) -> Result<Option<Backend>, Error> {
        if let Some(backend) = self.backend.get() {
            return Ok(Some(*backend));
        }
        let mut next = self.list(object_type, (0, 0), None, 0).await?.map(|list| list.next);
        if object_type == ObjectType::Content && next == Ok(None) {
            next = self.list(object_type, (0, 0), None, 1).await?.map(|list| list.next);
        }
        let backend = match next {
            Ok(None) => return Ok(None),
            Ok(Some(next)) if next.len() < 40 => Backend::Cassandra,
            Ok(Some(_)) => Backend::Postgresql,
            // Only there does the server build the object that follows a page.
            Err(_) => return Ok(Some(Backend::Postgresql)),
        };
        Ok(Some(*self.backend.get_or_init(|| backend)))
    }

    pub(super) async fn stretch_of_ids(
        &self,
        object_type: ObjectType,
        first: u64,
        depth: u32,
    ) -> Result<Stretch, Error> {
        let (mut depth, mut limit) = (depth, KEYS_PER_LIST);
        loop {
            let last = first | u64::MAX.checked_shr(depth).unwrap_or(0);
            match self.list_ids(object_type, first, depth, limit).await? {
                Ok(List { keys, next: None }) => {
                    let mut keys = with_places(keys, "sha1", Range::place_of);
                    // A partition also holds the first id of the next.
                    keys.retain(|(place, _)| (first..=last).contains(place));
                    return Ok(Stretch { keys, unlisted: None, last, depth });
                }
                _ if depth < u64::BITS => depth += 1,
                Ok(_) => limit *= 2,
                Err(error) => {
                    // If it fails where no row can be expected, the fault is no row's.
                    self.list_ids(object_type, first ^ 2, depth, limit).await?.map_err(cannot_list)?;
                    let key = vec![("id_prefix", Value::Bin(first.to_be_bytes().to_vec().into()))];
                    return Ok(Stretch { keys: Vec::new(), unlisted: Some(reply::broken(&key, error)), last, depth });
                }
            }
        }
    }

    /// From `first` to the end of its partition.
    async fn list_ids(
        &self,
        object_type: ObjectType,
        first: u64,
        depth: u32,
        limit: usize,
    ) -> Result<Result<List, Error>, Error> {
        let index = first.checked_shr(u64::BITS - depth).unwrap_or(0);
        self.list(object_type, (index, depth), Some(format!("{first:016x}{:024}", 0)), limit).await
    }

    pub(super) async fn stretch_of_tokens(&self, object_type: ObjectType, first: u64) -> Result<Stretch, Error> {
        let (mut limit, mut failure) = (KEYS_PER_LIST, None);
        loop {
            let list = match self.list(object_type, (0, 0), Some(token_of_place(first).to_string()), limit).await? {
                Ok(list) => list,
                Err(error) if limit == 0 => return Err(cannot_list(error)),
                Err(error) => {
                    (limit, failure) = (limit / 2, Some(error));
                    continue;
                }
            };
            let next =
                list.next.map(|token| token.parse().map(place_of_token)).transpose().map_err(|_| other_tokens())?;
            let mut keys = with_places(list.keys, "sha256", |key| place_of_token(token(key)));
            if keys.iter().any(|(place, _)| !(first..=next.unwrap_or(u64::MAX)).contains(place))
                || next.is_some_and(|next| next < first)
            {
                return Err(other_tokens());
            }
            let Some(next) = next else {
                let last = keys.last().filter(|_| object_type == ObjectType::Content).map_or(u64::MAX, |key| key.0);
                return Ok(Stretch { keys, unlisted: None, last, depth: 0 });
            };
            // Contents that share a token may lie on both sides of the page's edge.
            keys.retain(|(place, _)| *place < next);
            match failure.take() {
                Some(error) if limit == 0 || next == first => {
                    let key = vec![("token", Value::Int(token_of_place(next).into()))];
                    return Ok(Stretch { keys, unlisted: Some(reply::broken(&key, error)), last: next, depth: 0 });
                }
                _ if next == first => limit *= 2,
                _ => return Ok(Stretch { keys, unlisted: None, last: next - 1, depth: 0 }),
            }
        }
    }

    async fn list(
        &self,
        object_type: ObjectType,
        (index, depth): (u64, u32),
        start: Option<String>,
        limit: usize,
    ) -> Result<Result<List, Error>, Error> {
        let lists_ids = matches!(object_type, ObjectType::Directory | ObjectType::Snapshot);
        let route = format!("{object_type}/partition{}", if lists_ids { "/id" } else { "" });
        let number = |number: u128| Value::Int(Int::from_magnitude(false, &number.to_be_bytes()));
        let arguments = wire::arguments([
            ("partition_id", number(index.into())),
            ("nb_partitions", number(1 << depth)),
            ("page_token", start.map_or(Value::Nil, text)),
            ("limit", number(limit as u128)),
        ]);
        let page = match self.judge(self.remote.client.call(&route, arguments).await).await? {
            Ok(page) => page,
            Err(error) => return Ok(Err(error)),
        };
        // Of an object only the key is of use: a content lacks its `ctime`, and a person may have a display name.
        let key = |item: &Value| match object_type {
            ObjectType::Content => Some(key_of(item, &HASHES)),
            _ => item.bytes().or_else(|| item.field("id").bytes()).map(id_key),
        };
        let keys = reply::results(&route, &page)?.iter().map(key).collect::<Option<_>>();
        let next = page.field("next_page_token").text().map(String::from);
        Ok(Ok(List { keys: keys.ok_or_else(|| reply::malformed(&route))?, next }))
    }
}

fn with_places(keys: Vec<RowKey>, content_hash: &str, place: impl Fn(&[u8]) -> u64) -> Vec<(u64, RowKey)> {
    let mut placed = Vec::from_iter(keys.into_iter().map(|key| {
        let hash = key.iter().find(|(name, _)| *name == "id" || *name == content_hash);
        (place(hash.and_then(|(_, hash)| hash.bytes()).unwrap_or_default()), key)
    }));
    placed.sort_by_key(|(place, _)| *place);
    placed
}

pub(super) fn cannot_list(error: Error) -> Error {
    super::unable(&format!("the RPC server fails to list its objects: {error}"))
}

fn other_tokens() -> Error {
    super::unable("the RPC server lists its objects neither by id nor by the tokens of Cassandra's Murmur3Partitioner")
}
