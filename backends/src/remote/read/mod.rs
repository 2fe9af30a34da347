//! Gives objects back, as far as the server's routes allow. It does not say which backend stands behind it.

mod fetch;
mod get;
mod kept;
mod origins;
mod partitions;
mod reply;
mod scan;
mod token;
mod undecoded;

use std::sync::OnceLock;

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};
use replay_model::{Object, ObjectType, Sha1, Swhid};
use replay_storage::{Ability, Access, Entry, Page, Range, Reader, Refusal, Storage, Stored};

use super::Remote;
use super::errors::{self, Failure};

const CALLS_AT_ONCE: usize = 4;
const NO_REPLACE: &str = "the RPC server cannot replace an object";
/// What the server's model raises for a row, besides the classes that also refuse a written object.
const BAD_ROW: &[&str] = &["AssertionError", "KeyError", "ValidationError"];

pub(super) struct RemoteReader {
    remote: Remote,
    backend: OnceLock<partitions::Backend>,
    /// On PostgreSQL, about the highest serial number of an origin.
    last_serial: OnceLock<u64>,
}

impl RemoteReader {
    pub(super) fn new(remote: Remote) -> Self {
        Self { remote, backend: OnceLock::new(), last_serial: OnceLock::new() }
    }

    /// The inner error is a failure that one row, or one value in the question, would cause each time.
    async fn judge<T>(&self, reply: Result<T, Failure>) -> Result<Result<T, Error>, Error> {
        let failure = match reply {
            Ok(reply) => return Ok(Ok(reply)),
            Err(failure) => failure,
        };
        match failure.class() {
            Some(errors::MASKED) => Err(errors::masked()),
            class if failure.kind() == ErrorKind::Refused || class.is_some_and(|class| BAD_ROW.contains(&class)) => {
                self.remote.check(Access::Read).await?;
                Ok(Err(failure.into()))
            }
            _ => Err(failure.into()),
        }
    }
}

fn unable(reason: &str) -> Error {
    Error::setup(reason, "Name the database behind the server instead, with `cls: postgresql` or `cls: cassandra`.")
}

#[async_trait]
impl Reader for RemoteReader {
    async fn check(&self, access: Access) -> Result<(), Error> {
        if access == Access::Write { Err(unable(NO_REPLACE)) } else { self.remote.check(access).await }
    }

    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        self.get_batch(batch).await
    }

    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error> {
        self.find_swhid(swhid).await
    }

    async fn find_by_sha1(&self, sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        self.contents_with(ObjectType::Content, "sha1", &sha1).await.map(Some)
    }

    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error> {
        match (self.lacks(Ability::Scan, object_type), object_type) {
            (Some(reason), _) => Err(unable(reason).context(format!("cannot list {object_type}"))),
            (None, ObjectType::Origin) => self.scan_origins(range, after).await,
            (None, ObjectType::OriginVisit) => self.scan_visits(range, after).await,
            (None, _) => self.scan_partitions(object_type, range, after).await,
        }
    }

    async fn replace(&self, _: &[Entry]) -> Result<Vec<Refusal>, Error> {
        Err(unable(NO_REPLACE))
    }

    fn kept(&self, object: Object) -> Object {
        kept::kept(object)
    }

    fn shares_persons(&self) -> bool {
        true
    }

    fn lacks(&self, ability: Ability, object_type: ObjectType) -> Option<&'static str> {
        use ObjectType::*;
        match (ability, object_type) {
            (Ability::Replace, _) => Some(NO_REPLACE),
            (Ability::Scan, OriginVisitStatus) => Some("the RPC server cannot list a status whose visit is absent"),
            (Ability::Scan, SkippedContent | MetadataAuthority | MetadataFetcher | RawExtrinsicMetadata | ExtId) => {
                Some("the RPC server has no route that lists them")
            }
            _ => None,
        }
    }
}
