//! What the main job does with a batch: decode and check each message, store the objects, record the rest.

mod decoder;
mod known_mismatches;
mod samples;
mod tolerance;

use std::sync::Arc;

use async_trait::async_trait;
pub use decoder::Decoder;
pub use known_mismatches::KnownMismatches;
use parking_lot::Mutex;
use replay_common::{Error, Tally};
use replay_storage::{Entry, Storage, Tenacity};
pub use samples::{Sample, Samples};
use tokio::time::Instant;
use tolerance::Tolerance;

use crate::Statsd;
use crate::batches::{Batch, Halt, Handler};
use crate::failures::{Failure, Kind, Recorder};
use crate::journal::Message;
use crate::takedowns::Takedowns;

/// A batch's objects and failures, each with the index of its message. Tombstones are in neither.
#[derive(Default)]
pub struct Decoded {
    pub objects: Vec<Entry>,
    pub indexes: Vec<usize>,
    pub failures: Vec<(usize, Failure)>,
}

impl Decoded {
    /// Stores the objects. Those that are refused join the failures, which stay in the batch's order.
    pub async fn store(&mut self, storage: &dyn Storage) -> Result<(), Error> {
        for refusal in storage.add(&self.objects).await? {
            if let (Some(index), Some(object)) = (self.indexes.get(refusal.index), self.objects.get(refusal.index)) {
                self.failures.push((*index, Failure::of_refusal(refusal, object.clone())));
            }
        }
        self.failures.sort_by_key(|(index, _)| *index);
        self.failures.dedup_by_key(|(index, _)| *index);
        Ok(())
    }

    /// Takes out the failures of the objects that a person has removed, and gives their number.
    pub fn take_held_back(&mut self) -> usize {
        self.failures.extract_if(.., |(_, failure)| failure.kind == Kind::Removed).count()
    }

    /// Each object with its message, whether or not the storage took it.
    pub fn with_messages<'a>(&'a self, batch: &'a Batch) -> Vec<(&'a Message, &'a Entry)> {
        self.indexes.iter().map(|index| &batch.messages[*index]).zip(&self.objects).collect()
    }

    /// The objects that have not failed, each with the index of its message.
    fn good(&self) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        let has_failed = |index: &usize| self.failures.binary_search_by_key(index, |(failed, _)| *failed).is_ok();
        self.indexes.iter().copied().zip(&self.objects).filter(move |(index, _)| !has_failed(index))
    }
}

pub struct ReplayHandler {
    decoder: Decoder,
    storage: Arc<dyn Storage>,
    recorder: Recorder,
    tolerance: Mutex<Tolerance>,
    tally: Arc<Tally>,
    statsd: Arc<Statsd>,
    samples: Arc<Mutex<Samples>>,
    takedowns: Option<Arc<dyn Takedowns>>,
}

impl ReplayHandler {
    /// `storage` must wait out its own outages.
    pub fn new(
        decoder: Decoder,
        storage: Arc<dyn Storage>,
        recorder: Recorder,
        tenacity: Option<Tenacity>,
        tally: Arc<Tally>,
        statsd: Arc<Statsd>,
    ) -> Self {
        let tolerance = Mutex::new(Tolerance::new(tenacity));
        Self { decoder, storage, recorder, tolerance, tally, statsd, samples: Arc::default(), takedowns: None }
    }

    /// Notes each tombstone there before its offset may be committed.
    pub fn noting(self, takedowns: Option<Arc<dyn Takedowns>>) -> Self {
        Self { takedowns, ..self }
    }

    /// Also tells the failures whose objects a person has removed, as these are not to be recorded.
    async fn note_tombstones(&self, batch: &Batch, decoded: &mut Decoded) -> Result<(), Error> {
        for (message, withdrawn) in batch.messages.iter().filter_map(|it| Some((it, it.withdrawn()?))) {
            tracing::info!("the archive has withdrawn {withdrawn}, by the tombstone at {}", message.place());
        }
        let Some(takedowns) = &self.takedowns else { return Ok(()) };
        let failed = Vec::from_iter(decoded.failures.iter().map(|(index, _)| &batch.messages[*index]));
        for ((_, failure), is_removed) in decoded.failures.iter_mut().zip(takedowns.holds_back(&failed).await?) {
            if is_removed {
                failure.kind = Kind::Removed;
            }
        }
        takedowns.note(batch, &decoded.with_messages(batch)).await
    }

    /// Leaves a few of the objects that it stores in `samples`.
    pub fn sampling(self, samples: Arc<Mutex<Samples>>) -> Self {
        Self { samples, ..self }
    }
}

#[async_trait]
impl Handler for ReplayHandler {
    fn foresee(&self, batch: &Batch) {
        self.takedowns.as_ref().inspect(|takedowns| takedowns.foresee(batch));
    }

    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let _processing = self.statsd.processing();
        let mut decoded = self.decoder.batch(batch)?;
        let with_value = decoded.objects.len() + decoded.failures.len();
        let started = Instant::now();
        let result = decoded.store(&*self.storage).await;
        self.statsd.wrote(
            batch.object_type,
            with_value,
            decoded.objects.len(),
            result.is_ok().then(|| started.elapsed()),
        );
        result?;
        self.note_tombstones(batch, &mut decoded).await?;
        self.samples.lock().add(decoded.good().map(|(index, object)| (&batch.messages[index], object)), Instant::now());
        decoded.failures.iter().for_each(|(index, _)| batch.messages[*index].note_as_failed());

        let row = self.tally.row(batch.object_type.name());
        let bytes = batch.messages.iter().filter_map(|message| message.value.as_ref()).map(|value| value.len()).sum();
        row.wrote(with_value - decoded.failures.len(), bytes, started.elapsed());
        row.skipped(batch.messages.len() - with_value);
        row.held_back(decoded.take_held_back());

        let is_unexpected = |(_, failure): &&(usize, Failure)| !failure.kind.is_known();
        let unexpected: Vec<usize> = decoded.failures.iter().filter(is_unexpected).map(|(index, _)| *index).collect();
        let decision = self.tolerance.lock().decide(batch.messages.len(), &unexpected);
        let unrecorded = &unexpected[decision.to_record..];
        for (index, failure) in decoded.failures.iter().filter(|(index, _)| unrecorded.binary_search(index).is_err()) {
            self.recorder.record(&batch.messages[*index], failure).await?;
            row.failed(failure.kind);
        }
        let Some(first) = unexpected.first().filter(|_| decision.stop) else { return Ok(()) };
        let (error, commits_the_rest) = self.tolerance.lock().stop(&batch.messages[*first].place());
        let finished =
            (0..batch.messages.len()).filter(|index| commits_the_rest && unexpected.binary_search(index).is_err());
        Err(Halt { error: error.into(), finished: finished.collect() })
    }
}
