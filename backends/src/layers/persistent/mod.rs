//! The layer that is always there, outermost: it waits out outages, and halves a failing batch down to the object at fault.

mod suspicion;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use replay_model::{Object, ObjectType, Reference};
use tokio::time::{Instant, sleep};

use crate::{Access, Entry, Error, ErrorKind, Outages, Patience, Reason, Refusal, Storage};
use suspicion::Suspicion;

const SERVER: &str = "the storage";

/// When more objects than this keep failing together, the storage is the likelier culprit.
const FEW_SUSPECTS: usize = 8;

/// How long [`Persistent`] gives a call, and an object.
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
pub struct Persistent {
    inner: Arc<dyn Storage>,
    deadlines: Deadlines,
    outages: Outages,
    evidence: Mutex<HashMap<ObjectType, Evidence>>,
}

/// What is known of the storage's health for one type.
#[derive(Default)]
struct Evidence {
    successes: u64,
    /// The calls that are hunting for a culprit, each of which wants to hear of an object that was stored meanwhile.
    hunts: Vec<Weak<Witness>>,
}

/// An object that was stored while a hunt went on. Once the journal runs dry, writing it again is the only
/// way left to see the storage work between a suspect's failures.
type Witness = Mutex<Option<Entry>>;

/// Some objects of a batch, by index, that are yet to be stored.
struct Part {
    indexes: Vec<usize>,
    suspicion: Option<Suspicion>,
}

impl From<Vec<usize>> for Part {
    fn from(indexes: Vec<usize>) -> Self {
        Self { indexes, suspicion: None }
    }
}

impl Persistent {
    pub fn new(inner: Arc<dyn Storage>, deadlines: Deadlines, outages: Outages) -> Self {
        Self { inner, deadlines, outages, evidence: Mutex::default() }
    }

    /// Repeats a call for as long as it fails with one of the `waited` kinds.
    async fn waiting<T, F>(
        &self,
        patience: &mut Patience,
        waited: &[ErrorKind],
        call: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            let late = |_| Error::new(ErrorKind::Suspect, format!("no answer within {:?}", self.deadlines.call));
            match tokio::time::timeout(self.deadlines.call, call()).await.map_err(late).flatten() {
                Err(error) if waited.contains(&error.kind()) => sleep(patience.failed(&error)).await,
                Err(error) if error.kind() != ErrorKind::Refused => return Err(error),
                answer => {
                    patience.succeeded();
                    return answer;
                }
            }
        }
    }

    /// For calls that no object can be blamed for.
    async fn insisting<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.waiting(&mut self.outages.patience(SERVER), &[ErrorKind::Outage, ErrorKind::Suspect], call).await
    }

    async fn write(&self, patience: &mut Patience, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let refusals = self.waiting(patience, &[ErrorKind::Outage], || self.inner.add(batch)).await?;
        let stored = (0..batch.len()).find(|index| refusals.iter().all(|refusal| refusal.index != *index));
        if let Some(stored) = stored.map(|index| &batch[index]) {
            let mut evidence = lock(&self.evidence);
            let evidence = evidence.entry(stored.object_type()).or_default();
            evidence.successes += 1;
            evidence
                .hunts
                .retain(|hunt| hunt.upgrade().map(|witness| lock(&witness).replace(stored.clone())).is_some());
        }
        Ok(refusals)
    }

    fn successes(&self, object_type: ObjectType) -> u64 {
        lock(&self.evidence).get(&object_type).map_or(0, |evidence| evidence.successes)
    }

    /// Stores what can be stored of a batch that failed as a whole.
    async fn hunt(
        &self,
        patience: &mut Patience,
        batch: &[Entry],
        object_type: ObjectType,
    ) -> Result<Vec<Refusal>, Error> {
        let witness = Arc::new(Witness::default());
        lock(&self.evidence).entry(object_type).or_default().hunts.push(Arc::downgrade(&witness));
        let mut refusals = Vec::new();
        for round in rounds(batch) {
            // Breadth first, so that a suspect's neighbours are stored while it waits.
            let mut parts: VecDeque<Part> = halves(round).map(Part::from).collect();
            while let Some(mut part) = parts.pop_front() {
                let lacks_evidence = part.suspicion.is_some_and(|it| !it.would_count(self.successes(object_type)));
                if lacks_evidence && parts.len() < FEW_SUSPECTS && parts.iter().all(|it| it.suspicion.is_some()) {
                    self.call_witness(&witness).await?;
                }
                let successes_before = self.successes(object_type);
                let error = match self.write(patience, &picked(batch, &part.indexes)).await {
                    Ok(refused) => {
                        refusals.extend(refused.into_iter().filter_map(|refusal| {
                            Some(Refusal { index: *part.indexes.get(refusal.index)?, ..refusal })
                        }));
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
                    Err(error) => error,
                };
                let refusal = |index, reason| Refusal { index, reason, causes: error.causes().to_vec() };
                let (now, successes) = (Instant::now(), self.successes(object_type));
                match (part.indexes.as_slice(), error.kind()) {
                    (&[index], ErrorKind::Refused) => refusals.push(refusal(index, Reason::Unacceptable)),
                    (&[index], _) => {
                        let suspicion = part.suspicion.get_or_insert(Suspicion::new(now, successes));
                        if suspicion.fail(successes_before..=successes, now, self.deadlines.poison_after) {
                            refusals.push(refusal(index, Reason::Poison));
                            continue;
                        }
                        parts.push_back(part);
                    }
                    _ => parts.extend(halves(part.indexes).map(Part::from)),
                }
                if error.kind() == ErrorKind::Suspect {
                    sleep(patience.failed(&error)).await;
                }
            }
        }
        refusals.sort_by_key(|refusal| refusal.index);
        Ok(refusals)
    }

    async fn call_witness(&self, witness: &Witness) -> Result<(), Error> {
        let Some(entry) = lock(witness).clone() else { return Ok(()) };
        // Not through `write`: this must neither end the suspect's back-off nor become another hunt's witness.
        match tokio::time::timeout(self.deadlines.call, self.inner.add(std::slice::from_ref(&entry))).await {
            Ok(Ok(_)) => lock(&self.evidence).entry(entry.object_type()).or_default().successes += 1,
            Ok(Err(error)) if error.kind() == ErrorKind::Setup => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Storage for Persistent {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let Some(object_type) = batch.first().map(|entry| entry.object_type()) else { return Ok(Vec::new()) };
        let mut patience = self.outages.patience(SERVER);
        match self.write(&mut patience, batch).await {
            Err(error) if error.kind() != ErrorKind::Setup => {
                if error.kind() == ErrorKind::Suspect {
                    sleep(patience.failed(&error)).await;
                }
                self.hunt(&mut patience, batch, object_type).await
            }
            result => result,
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let mut patience = self.outages.patience(SERVER);
        let mut missing = Vec::new();
        let mut parts = VecDeque::from([(0..batch.len()).collect::<Vec<_>>()]);
        while let Some(part) = parts.pop_front() {
            let entries = picked(batch, &part);
            match self.waiting(&mut patience, &[ErrorKind::Outage], || self.inner.missing(&entries)).await {
                Ok(indexes) => missing.extend(indexes.into_iter().filter_map(|index| part.get(index))),
                Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
                Err(error) if error.kind() == ErrorKind::Refused && part.len() == 1 => missing.extend(part),
                Err(error) => {
                    if error.kind() == ErrorKind::Suspect {
                        sleep(patience.failed(&error)).await;
                    }
                    parts.extend(halves(part));
                }
            }
        }
        missing.sort_unstable();
        Ok(missing)
    }

    async fn screen(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.insisting(|| self.inner.screen(batch)).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.insisting(|| self.inner.add_references(edges)).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.insisting(|| self.inner.check(access)).await
    }
}

/// Cuts a batch into runs without a repeated key. Halves of a run may land in any order without changing which
/// of two objects with one key is kept.
fn rounds(batch: &[Arc<Object>]) -> Vec<Vec<usize>> {
    let mut seen = HashMap::new();
    let mut rounds: Vec<Vec<usize>> = Vec::new();
    for (index, entry) in batch.iter().enumerate() {
        let round = *seen.entry(entry.key()).and_modify(|round| *round += 1).or_insert(0);
        match rounds.get_mut(round) {
            Some(indexes) => indexes.push(index),
            None => rounds.push(vec![index]),
        }
    }
    rounds
}

/// A lone index stays as it is.
fn halves(mut indexes: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    let second = indexes.split_off(indexes.len() / 2);
    [indexes, second].into_iter().filter(|half| !half.is_empty())
}

fn picked(batch: &[Entry], indexes: &[usize]) -> Vec<Entry> {
    indexes.iter().map(|index| batch[*index].clone()).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
