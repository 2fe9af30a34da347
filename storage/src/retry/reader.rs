//! The waiting that [`Retrying`](super::Retrying) does, for a [`Reader`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use replay_common::{Error, ErrorKind, Outages};
use replay_model::{Object, ObjectType, Sha1, Swhid};

use crate::reader::{Ability, BrokenRow, Page, Range, Reader, Stored};
use crate::storage::{Access, Entry, Reason, Refusal};

/// Its calls fail only with set-up errors. It is internal.
#[doc(hidden)]
pub struct RetryingReader {
    pub inner: Arc<dyn Reader>,
    /// Its name in an outage.
    pub server: &'static str,
    /// For one try.
    pub deadline: Duration,
    pub outages: Outages,
}

impl RetryingReader {
    /// The inner error is a refusal, which waiting would not mend.
    async fn unless_refused<T, F>(&self, call: impl Fn() -> F) -> Result<Result<T, Error>, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.outages.retry_unless_refused(self.server, || self.outages.within(self.server, self.deadline, call())).await
    }
}

fn unreadable(error: Error) -> Error {
    Error::setup(error.to_string(), "The database needs its administrator: see the server's log.")
}

#[async_trait]
impl Reader for RetryingReader {
    async fn check(&self, access: Access) -> Result<(), Error> {
        self.outages
            .retry(self.server, || self.outages.within(self.server, self.deadline, self.inner.check(access)))
            .await
    }

    /// Halves a batch that is refused, down to the rows at fault.
    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        let stored = match self.unless_refused(|| self.inner.get(batch)).await? {
            Ok(stored) => stored,
            Err(error) if batch.len() <= 1 => vec![Some(Err(BrokenRow::new("object", error.to_string(), Vec::new())))],
            Err(_) => {
                let (first, second) = batch.split_at(batch.len() / 2);
                self.get(first).await?.into_iter().chain(self.get(second).await?).collect()
            }
        };
        let short = || Error::new(ErrorKind::Setup, "the backend's `get` did not answer for each object");
        (stored.len() == batch.len()).then_some(stored).ok_or_else(short)
    }

    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error> {
        self.unless_refused(|| self.inner.find(swhid)).await?.map_err(unreadable)
    }

    async fn holds(&self, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
        self.unless_refused(|| self.inner.holds(swhids)).await?.map_err(unreadable)
    }

    async fn find_by_sha1(&self, sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        self.unless_refused(|| self.inner.find_by_sha1(sha1)).await?.map_err(unreadable)
    }

    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let place = |error: Error| error.context(format!("{object_type} from {}", after.unwrap_or("the start")));
        let attempt = || async { self.inner.scan(object_type, range, after).await.map_err(place) };
        self.unless_refused(attempt).await?.map_err(unreadable)
    }

    /// Halves a batch that is refused, down to the objects at fault.
    async fn replace(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        match self.unless_refused(|| self.inner.replace(batch)).await? {
            Ok(refusals) => Ok(refusals),
            Err(error) if batch.len() <= 1 => Ok(vec![Refusal::new(0, Reason::Unacceptable, error.to_string())]),
            Err(_) => {
                let (first, second) = batch.split_at(batch.len() / 2);
                let moved = |refusal: Refusal| Refusal { index: refusal.index + first.len(), ..refusal };
                let refusals = self.replace(first).await?.into_iter();
                Ok(refusals.chain(self.replace(second).await?.into_iter().map(moved)).collect())
            }
        }
    }

    fn kept(&self, object: Object) -> Object {
        self.inner.kept(object)
    }

    fn shares_persons(&self) -> bool {
        self.inner.shares_persons()
    }

    fn lacks(&self, ability: Ability, object_type: ObjectType) -> Option<&'static str> {
        self.inner.lacks(ability, object_type)
    }
}
