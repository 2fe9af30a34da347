//! What the main job does with a batch: decode and judge each message, store the objects, record the rest.

mod judge;
mod known_mismatches;
mod samples;
mod tolerance;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use replay_backends::{Entry, Error, Storage, Tenacity};
use tokio::time::Instant;

use crate::engine::{Batch, Halt, Handler};
use crate::failures::{Failure, Recorder};
use crate::lock;
use crate::telemetry::{Statsd, Tally};
use tolerance::Tolerance;

pub(crate) use judge::Judge;
pub(crate) use known_mismatches::KnownMismatches;
pub(crate) use samples::{Sample, Samples};

/// A batch's objects and failures, each with the index of its message. Tombstones are in neither.
#[derive(Default)]
pub(crate) struct Judged {
    pub objects: Vec<Entry>,
    pub indexes: Vec<usize>,
    pub failures: Vec<(usize, Failure)>,
}

impl Judged {
    /// Stores the objects. Those that are refused join the failures, which stay in the batch's order.
    pub(crate) async fn store(&mut self, storage: &dyn Storage) -> Result<(), Error> {
        for refusal in storage.add(&self.objects).await? {
            if let (Some(index), Some(object)) = (self.indexes.get(refusal.index), self.objects.get(refusal.index)) {
                self.failures.push((*index, Failure::of_refusal(refusal, object.clone())));
            }
        }
        self.failures.sort_by_key(|(index, _)| *index);
        self.failures.dedup_by_key(|(index, _)| *index);
        Ok(())
    }

    /// The objects that have not failed, each with the index of its message.
    fn good(&self) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        let has_failed = |index: &usize| self.failures.binary_search_by_key(index, |(failed, _)| *failed).is_ok();
        self.indexes.iter().copied().zip(&self.objects).filter(move |(index, _)| !has_failed(index))
    }
}

pub(crate) struct Writer {
    judge: Judge,
    storage: Arc<dyn Storage>,
    recorder: Recorder,
    tolerance: Mutex<Tolerance>,
    tally: Arc<Tally>,
    statsd: Arc<Statsd>,
    samples: Arc<Mutex<Samples>>,
}

impl Writer {
    /// `storage` must wait out its own outages.
    pub(crate) fn new(
        judge: Judge,
        storage: Arc<dyn Storage>,
        recorder: Recorder,
        tenacity: Option<Tenacity>,
        tally: Arc<Tally>,
        statsd: Arc<Statsd>,
    ) -> Self {
        let tolerance = Mutex::new(Tolerance::new(tenacity));
        Self { judge, storage, recorder, tolerance, tally, statsd, samples: Arc::default() }
    }

    /// Leaves a few of the objects that it stores in `samples`.
    pub(crate) fn sampling(self, samples: Arc<Mutex<Samples>>) -> Self {
        Self { samples, ..self }
    }
}

#[async_trait]
impl Handler for Writer {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let _processing = self.statsd.processing();
        let mut judged = self.judge.batch(batch)?;
        let with_value = judged.objects.len() + judged.failures.len();
        let started = Instant::now();
        let result = judged.store(&*self.storage).await;
        self.statsd.wrote(
            batch.object_type,
            with_value,
            judged.objects.len(),
            result.is_ok().then(|| started.elapsed()),
        );
        result?;
        lock(&self.samples).add(judged.good().map(|(index, object)| (&batch.messages[index], object)), Instant::now());
        judged.failures.iter().for_each(|(index, _)| batch.messages[*index].note_as_failed());

        let row = self.tally.row(batch.object_type.name());
        let bytes = batch.messages.iter().filter_map(|message| message.value.as_ref()).map(|value| value.len()).sum();
        row.wrote(with_value - judged.failures.len(), bytes, started.elapsed());
        row.skipped(batch.messages.len() - with_value);

        let is_unexpected = |(_, failure): &&(usize, Failure)| !failure.kind.is_known();
        let unexpected: Vec<usize> = judged.failures.iter().filter(is_unexpected).map(|(index, _)| *index).collect();
        let ruling = lock(&self.tolerance).rule(batch.messages.len(), &unexpected);
        let unrecorded = &unexpected[ruling.to_record..];
        for (index, failure) in judged.failures.iter().filter(|(index, _)| unrecorded.binary_search(index).is_err()) {
            self.recorder.record(&batch.messages[*index], failure).await?;
            row.failed(failure.kind);
        }
        let Some(first) = unexpected.first().filter(|_| ruling.stop) else { return Ok(()) };
        let (error, commits_the_rest) = lock(&self.tolerance).stop(&batch.messages[*first].place());
        let finished =
            (0..batch.messages.len()).filter(|index| commits_the_rest && unexpected.binary_search(index).is_err());
        Err(Halt { error: error.into(), finished: finished.collect() })
    }
}
