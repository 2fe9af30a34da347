//! Stores what can be stored of a batch that failed as a whole, by halving it down to the objects at fault.
//!
//! A timeout does not say whether the object or the storage is at fault. An object is blamed only when all of this holds:
//!
//! 1. It has failed alone for long enough, and the storage answered for others in between ([`FailureStreak`]).
//! 2. The servers that it needs answered after each of those failures.
//! 3. Just before its last failure, the storage wrote a new object. One of the batch, the canary, is kept back for this.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use replay_common::{Backoff, Error, ErrorKind};
use replay_model::ObjectType;
use tokio::time::{Instant, sleep};

use super::streak::FailureStreak;
use super::{Retrying, Written, halves};
use crate::batch::picked;
use crate::{Entry, Reason, Refusal};

/// When more objects than this keep failing together, the storage is the likelier culprit.
const FEW_SUSPECTS: usize = 8;

pub(super) struct Bisection<'a> {
    storage: &'a Retrying,
    backoff: &'a mut Backoff,
    batch: &'a [Entry],
    object_type: ObjectType,
    refusals: Vec<Refusal>,
    /// The objects of this batch that the storage did not have before.
    newly_stored: Vec<usize>,
    /// How often one of those was stored again as a probe. That is weak evidence, so it counts for this batch only.
    probe_successes: u64,
    /// A new object that is written last, to show that the storage can still write.
    canary: Option<usize>,
    /// Taken at the first suspect failure. While it is held, all calls for this type count their writes of new objects.
    registration: Option<Arc<()>>,
}

/// Some objects of the batch, by index, that are yet to be stored.
struct Part {
    indexes: Vec<usize>,
    streak: Option<FailureStreak>,
    /// Whether its streak is long enough, so that it is blamed once it fails just after a new object was written.
    awaits_a_write: bool,
    /// How many new writes had succeeded at its last failure.
    writes_at_failure: u64,
}

impl From<Vec<usize>> for Part {
    fn from(indexes: Vec<usize>) -> Self {
        Self { indexes, streak: None, awaits_a_write: false, writes_at_failure: 0 }
    }
}

impl<'a> Bisection<'a> {
    pub(super) fn new(
        storage: &'a Retrying,
        backoff: &'a mut Backoff,
        batch: &'a [Entry],
        object_type: ObjectType,
    ) -> Self {
        let (refusals, newly_stored) = (Vec::new(), Vec::new());
        Self {
            storage,
            backoff,
            batch,
            object_type,
            refusals,
            newly_stored,
            probe_successes: 0,
            canary: None,
            registration: None,
        }
    }

    pub(super) async fn run(mut self, first_error: &Error) -> Result<Vec<Refusal>, Error> {
        self.back_off(first_error).await;
        for round in rounds(self.batch) {
            // Breadth first, so that a suspect's neighbours are stored while it waits.
            let mut parts = VecDeque::from(self.split(round, first_error).await);
            while let Some(part) = self.next(&mut parts) {
                let lacks_evidence = part.streak.is_some_and(|it| !it.would_count(self.successes()));
                if lacks_evidence && !self.storage.needs_evidence {
                    self.probe_successes += 1;
                } else if lacks_evidence && parts.iter().all(|it| it.streak.is_some()) {
                    self.probe_with_stored_object(parts.len() + 1).await?;
                }
                parts.extend(self.attempt(part).await?);
            }
        }
        self.refusals.sort_by_key(|refusal| refusal.index);
        Ok(self.refusals)
    }

    fn next(&mut self, parts: &mut VecDeque<Part>) -> Option<Part> {
        let canary = self.canary.take_if(|_| parts.iter().all(|part| part.awaits_a_write));
        canary.map(|index| vec![index].into()).or_else(|| parts.pop_front())
    }

    /// Halves objects that failed together. After a suspect failure, one of them is kept back as the canary.
    async fn split(&mut self, mut indexes: Vec<usize>, error: &Error) -> Vec<Part> {
        let needs_a_canary = error.kind() == ErrorKind::Suspect && self.storage.needs_evidence && self.canary.is_none();
        if needs_a_canary && indexes.len() > 1 {
            let new = self.storage.known_missing(&picked(self.batch, &indexes)).await;
            // The smallest is the least likely to be at fault.
            let new = new.into_iter().filter_map(|place| indexes.get(place).copied());
            self.canary = new.min_by_key(|index| encoded_len(&self.batch[*index]));
            indexes.retain(|index| Some(*index) != self.canary);
        }
        halves(indexes).map(Part::from).collect()
    }

    /// Returns what is left of the part.
    async fn attempt(&mut self, mut part: Part) -> Result<Vec<Part>, Error> {
        let (successes_before, entries) = (self.successes(), picked(self.batch, &part.indexes));
        let follows_a_write = self.writes() > part.writes_at_failure || !self.storage.needs_evidence;
        let mut error = match self.storage.write(self.backoff, &entries, self.object_type).await {
            Ok(Written { refusals, new }) => {
                let in_batch = |index: usize| part.indexes.get(index).copied();
                self.newly_stored.extend(new.into_iter().filter_map(in_batch));
                self.refusals
                    .extend(refusals.into_iter().filter_map(|it| Some(Refusal { index: in_batch(it.index)?, ..it })));
                return Ok(Vec::new());
            }
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            Err(error) => error,
        };
        let [index] = part.indexes[..] else {
            self.back_off(&error).await;
            return Ok(self.split(part.indexes, &error).await);
        };
        let verdict = if error.kind() == ErrorKind::Refused {
            Some(Reason::Unacceptable)
        } else if let Some(server_fault) = self.server_fault(index, &error).await? {
            (part, error) = (part.indexes.into(), server_fault);
            None
        } else {
            (self.count_failure(&mut part, successes_before) && follows_a_write).then_some(Reason::Poison)
        };
        if let Some(reason) = verdict {
            self.refusals.push(Refusal { index, reason, causes: error.causes().to_vec() });
            return Ok(Vec::new());
        }
        let name = self.batch[index].swhid().map_or_else(|| format!("one {}", self.object_type), |it| it.to_string());
        self.back_off(&error.context(format!("writing {name} alone"))).await;
        Ok(vec![part])
    }

    /// What shows that a server, and not the lone object, is the cause of its failure.
    async fn server_fault(&self, index: usize, error: &Error) -> Result<Option<Error>, Error> {
        if !error.may_blame_an_object() {
            return Ok(Some(error.clone()));
        }
        let (inner, object) = (&self.storage.inner, &self.batch[index]);
        let probe = async {
            inner.check_servers_of(object).await?;
            // Where the servers are hidden, as behind `remote`, a lookup still goes to those of the object.
            match inner.missing(std::slice::from_ref(object)).await {
                Err(error) if !error.may_blame_an_object() => Err(error),
                _ => Ok(()),
            }
        };
        match self.storage.timed(probe).await.unwrap_or_else(|| Err(self.storage.timeout_error(ErrorKind::Outage))) {
            Err(error) if error.kind() == ErrorKind::Setup => Err(error),
            outcome => Ok(outcome.err()),
        }
    }

    /// Notes a failure of a lone object, and returns whether it has failed for long enough.
    fn count_failure(&self, part: &mut Part, successes_before: u64) -> bool {
        let (now, successes) = (Instant::now(), self.successes());
        let streak = part.streak.get_or_insert(FailureStreak::new(now, successes));
        part.awaits_a_write |= streak.fail(successes_before..=successes, now, self.storage.deadlines.poison_after);
        part.writes_at_failure = self.writes();
        part.awaits_a_write
    }

    async fn back_off(&mut self, error: &Error) {
        if error.kind() != ErrorKind::Refused {
            self.registration = Some(self.storage.evidence(self.object_type, |evidence| evidence.bisections.clone()));
            sleep(self.backoff.failed(error)).await;
        }
    }

    fn writes(&self) -> u64 {
        self.storage.evidence(self.object_type, |evidence| evidence.successes)
    }

    fn successes(&self) -> u64 {
        self.writes() + self.probe_successes
    }

    /// Stores an object again, to see the storage answer between a suspect's failures when the journal brings nothing new.
    /// The storage may answer that from a read alone, so it is done only if the suspects are a minority of the batch.
    async fn probe_with_stored_object(&mut self, suspects: usize) -> Result<(), Error> {
        let are_outnumbered =
            suspects <= FEW_SUSPECTS && suspects < self.newly_stored.len() + usize::from(self.canary.is_some());
        let Some(&stored) = self.newly_stored.last().filter(|_| are_outnumbered) else { return Ok(()) };
        match self.storage.timed(self.storage.inner.add(&self.batch[stored..=stored])).await {
            Some(Ok(_)) => self.probe_successes += 1,
            Some(Err(error)) if error.kind() == ErrorKind::Setup => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

fn encoded_len(object: &Entry) -> usize {
    let mut value = Vec::new();
    object.encode_for_journal(&mut value);
    value.len()
}

/// Cuts a batch into runs without a repeated key. Halves of a run may be stored in any order without changing which
/// of two objects with one key is kept.
pub(super) fn rounds(batch: &[Entry]) -> Vec<Vec<usize>> {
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
