//! Stores what can be stored of a batch that failed as a whole, by halving it down to the objects at fault.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use replay_model::ObjectType;
use tokio::time::{Instant, sleep, timeout};

use super::suspicion::Suspicion;
use super::{Persistent, Written, halves};
use crate::batch::picked;
use crate::{Entry, Error, ErrorKind, Patience, Reason, Refusal};

/// When more objects than this keep failing together, the storage is the likelier culprit.
const FEW_SUSPECTS: usize = 8;

pub(super) struct Hunt<'a> {
    storage: &'a Persistent,
    patience: Patience,
    batch: &'a [Entry],
    object_type: ObjectType,
    refusals: Vec<Refusal>,
    /// The objects that this hunt has newly stored.
    witnesses: Vec<usize>,
    /// How often a witness was stored again. That is weak evidence, so no other hunt hears of it.
    testimonies: u64,
    /// Held from the first suspect failure on: only those need evidence.
    registration: Option<Arc<()>>,
}

/// Some objects of the batch, by index, that are yet to be stored.
struct Part {
    indexes: Vec<usize>,
    suspicion: Option<Suspicion>,
}

impl From<Vec<usize>> for Part {
    fn from(indexes: Vec<usize>) -> Self {
        Self { indexes, suspicion: None }
    }
}

impl<'a> Hunt<'a> {
    pub(super) fn new(
        storage: &'a Persistent,
        patience: Patience,
        batch: &'a [Entry],
        object_type: ObjectType,
    ) -> Self {
        let (refusals, witnesses) = (Vec::new(), Vec::new());
        Self { storage, patience, batch, object_type, refusals, witnesses, testimonies: 0, registration: None }
    }

    pub(super) async fn run(mut self, first_error: &Error) -> Result<Vec<Refusal>, Error> {
        self.back_off(first_error).await;
        for round in rounds(self.batch) {
            // Breadth first, so that a suspect's neighbours are stored while it waits.
            let mut parts: VecDeque<Part> = halves(round).map(Part::from).collect();
            while let Some(part) = parts.pop_front() {
                let lacks_evidence = part.suspicion.is_some_and(|it| !it.would_count(self.successes()));
                if lacks_evidence && !self.storage.needs_evidence {
                    self.testimonies += 1;
                } else if lacks_evidence && parts.iter().all(|it| it.suspicion.is_some()) {
                    self.call_witness(parts.len() + 1).await?;
                }
                parts.extend(self.attempt(part).await?);
            }
        }
        self.refusals.sort_by_key(|refusal| refusal.index);
        Ok(self.refusals)
    }

    /// Returns what is left of the part.
    async fn attempt(&mut self, mut part: Part) -> Result<Vec<Part>, Error> {
        let (successes_before, entries) = (self.successes(), picked(self.batch, &part.indexes));
        let mut error = match self.storage.write(&mut self.patience, &entries, self.object_type).await {
            Ok(Written { refusals, new }) => {
                let in_batch = |index: usize| part.indexes.get(index).copied();
                self.witnesses.extend(new.into_iter().filter_map(in_batch));
                self.refusals
                    .extend(refusals.into_iter().filter_map(|it| Some(Refusal { index: in_batch(it.index)?, ..it })));
                return Ok(Vec::new());
            }
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            Err(error) => error,
        };
        let left = if let [index] = part.indexes[..] {
            if let Some(reason) = self.verdict(&mut part, &error, successes_before) {
                self.refusals.push(Refusal { index, reason, causes: error.causes().to_vec() });
                return Ok(Vec::new());
            }
            let name =
                self.batch[index].swhid().map_or_else(|| format!("one {}", self.object_type), |it| it.to_string());
            error = error.context(format!("writing {name} alone"));
            vec![part]
        } else {
            halves(part.indexes).map(Part::from).collect()
        };
        self.back_off(&error).await;
        Ok(left)
    }

    /// Whether a lone object that has just failed is to blame.
    fn verdict(&self, part: &mut Part, error: &Error, successes_before: u64) -> Option<Reason> {
        if error.kind() == ErrorKind::Refused {
            return Some(Reason::Unacceptable);
        }
        let (now, successes) = (Instant::now(), self.successes());
        let suspicion = part.suspicion.get_or_insert(Suspicion::new(now, successes));
        suspicion.fail(successes_before..=successes, now, self.storage.deadlines.poison_after).then_some(Reason::Poison)
    }

    async fn back_off(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Suspect {
            self.registration = Some(self.storage.evidence(self.object_type, |evidence| evidence.hunts.clone()));
            sleep(self.patience.failed(error)).await;
        }
    }

    fn successes(&self) -> u64 {
        self.storage.evidence(self.object_type, |evidence| evidence.successes) + self.testimonies
    }

    /// Once the journal runs dry, storing a neighbour again is the only way left to see the storage work between a
    /// suspect's failures. It may take only a read, so it counts only if most of the batch went in without the suspects.
    async fn call_witness(&mut self, suspects: usize) -> Result<(), Error> {
        let are_outnumbered = suspects <= FEW_SUSPECTS && suspects < self.witnesses.len();
        let Some(&witness) = self.witnesses.last().filter(|_| are_outnumbered) else { return Ok(()) };
        match timeout(self.storage.deadlines.call, self.storage.inner.add(&self.batch[witness..=witness])).await {
            Ok(Ok(_)) => self.testimonies += 1,
            Ok(Err(error)) if error.kind() == ErrorKind::Setup => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

/// Cuts a batch into runs without a repeated key. Halves of a run may land in any order without changing which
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
