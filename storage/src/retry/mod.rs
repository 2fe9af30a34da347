//! The layer that is always there, outermost: it waits out outages, and halves a failing batch down to the object at fault.

mod bisection;
mod reader;
mod streak;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bisection::Bisection;
use parking_lot::Mutex;
use replay_common::retry::retry;
use replay_common::{Backoff, Error, ErrorKind, Outages};
use replay_model::{ObjectType, Reference};
use tokio::time::{sleep, timeout};

pub use self::reader::RetryingReader;
use crate::batch::picked;
use crate::{Access, Entry, Refusal, Storage};

const SERVER: &str = "the storage";

/// How long [`Retrying`] gives a call, and an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlines {
    /// A call that takes longer is dropped, and counts as a suspect failure.
    pub call: Duration,
    /// How long an object must keep failing, while others succeed, before it is refused.
    pub poison_after: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { call: Duration::from_secs(300), poison_after: Duration::from_secs(600) }
    }
}

/// A storage whose calls take as long as they must, and fail only with [`ErrorKind::Setup`].
pub struct Retrying {
    inner: Arc<dyn Storage>,
    deadlines: Deadlines,
    outages: Outages,
    evidence: Mutex<HashMap<ObjectType, Evidence>>,
    needs_evidence: bool,
}

/// What is known of the storage's health for one type.
#[derive(Default)]
struct Evidence {
    /// Calls that wrote something new while a batch was being bisected.
    successes: u64,
    /// Each bisection holds a clone, so the count of references says whether one goes on.
    bisections: Arc<()>,
}

/// A call that succeeded.
struct Written {
    refusals: Vec<Refusal>,
    /// The indexes of the objects that were not stored before. Known only while a bisection goes on.
    new: Vec<usize>,
}

impl Retrying {
    /// Reports its waiting to `outages`.
    pub fn new(inner: Arc<dyn Storage>, deadlines: Deadlines, outages: Outages) -> Self {
        Self { inner, deadlines, outages, evidence: Mutex::default(), needs_evidence: true }
    }

    /// Refuses an object that keeps failing even while no other succeeds. For a caller that keeps what is refused.
    pub fn without_evidence(self) -> Self {
        Self { needs_evidence: false, ..self }
    }

    /// Every call to the storage goes through here.
    async fn timed<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Option<Result<T, Error>> {
        self.outages.watch(SERVER, timeout(self.deadlines.call, call)).await.ok()
    }

    fn timeout_error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, format!("no answer within {:?}", self.deadlines.call))
    }

    /// Repeats a call for as long as it fails with one of the `waited` kinds.
    async fn retry_on<T, F>(
        &self,
        backoff: &mut Backoff,
        waited: &[ErrorKind],
        call: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt =
            || async { self.timed(call()).await.unwrap_or_else(|| Err(self.timeout_error(ErrorKind::Suspect))) };
        let answer =
            retry(|error: &Error| waited.contains(&error.kind()).then(|| backoff.failed(error)), attempt).await;
        if answer.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Refused) {
            backoff.progressed();
        }
        answer
    }

    /// For calls that no object can be blamed for.
    async fn retry_until_answered<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut backoff = self.outages.backoff(SERVER);
        let answer = self.retry_on(&mut backoff, &[ErrorKind::Outage, ErrorKind::Suspect], call).await;
        answer.inspect(|_| backoff.succeeded())
    }

    /// One write of a batch of `object_type`, through outages.
    async fn write(&self, backoff: &mut Backoff, batch: &[Entry], object_type: ObjectType) -> Result<Written, Error> {
        // Adding what is stored takes only a read, and so says nothing of a storage whose writes all hang.
        let mut new = Vec::new();
        if self.evidence(object_type, |evidence| Arc::strong_count(&evidence.bisections) > 1) {
            new = self.known_missing(batch).await;
        }
        let refusals = self.retry_on(backoff, &[ErrorKind::Outage], || self.inner.add(batch)).await?;
        new.retain(|index| refusals.iter().all(|refusal| refusal.index != *index));
        self.evidence(object_type, |evidence| evidence.successes += u64::from(!new.is_empty()));
        Ok(Written { refusals, new })
    }

    /// One lookup. If it fails, no object is known to be missing.
    async fn known_missing(&self, batch: &[Entry]) -> Vec<usize> {
        self.timed(self.inner.missing(batch)).await.and_then(Result::ok).unwrap_or_default()
    }

    fn evidence<T>(&self, object_type: ObjectType, look: impl FnOnce(&mut Evidence) -> T) -> T {
        look(self.evidence.lock().entry(object_type).or_default())
    }
}

#[async_trait]
impl Storage for Retrying {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let Some(object_type) = batch.first().map(|entry| entry.object_type()) else { return Ok(Vec::new()) };
        let mut backoff = self.outages.backoff(SERVER);
        let refusals = match self.write(&mut backoff, batch, object_type).await {
            Ok(written) => written.refusals,
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            Err(error) => Bisection::new(self, &mut backoff, batch, object_type).run(&error).await?,
        };
        backoff.succeeded();
        Ok(refusals)
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let mut backoff = self.outages.backoff(SERVER);
        let mut missing = Vec::new();
        let mut parts = VecDeque::from([(0..batch.len()).collect::<Vec<_>>()]);
        while let Some(part) = parts.pop_front() {
            let entries = picked(batch, &part);
            match self.retry_on(&mut backoff, &[ErrorKind::Outage], || self.inner.missing(&entries)).await {
                Ok(indexes) => missing.extend(indexes.into_iter().filter_map(|index| part.get(index))),
                Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
                Err(error) if error.kind() == ErrorKind::Refused && part.len() == 1 => missing.extend(part),
                Err(error) => {
                    if error.kind() == ErrorKind::Suspect {
                        sleep(backoff.failed(&error)).await;
                    }
                    parts.extend(halves(part));
                }
            }
        }
        backoff.succeeded();
        missing.sort_unstable();
        Ok(missing)
    }

    async fn screen(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.retry_until_answered(|| self.inner.screen(batch)).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.retry_until_answered(|| self.inner.add_references(edges)).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.retry_until_answered(|| self.inner.check(access)).await
    }

    async fn check_servers_of(&self, object: &Entry) -> Result<(), Error> {
        self.retry_until_answered(|| self.inner.check_servers_of(object)).await
    }
}

/// A lone index stays as it is.
fn halves(mut indexes: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    let second = indexes.split_off(indexes.len() / 2);
    [indexes, second].into_iter().filter(|half| !half.is_empty())
}
