//! What `verify` does with a batch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::{Error, Tally};
use replay_engine::batches::{Batch, Halt, Handler, RateLimiter};
use replay_engine::failures::Failure;
use replay_engine::handler::{Decoded, Decoder};
use replay_engine::journal::kafka::JournalScan;
use replay_engine::journal::{Feed, Log, Message};
use replay_kafka::Spans;
use replay_model::ObjectType;
use replay_storage::{Entry, Storage};
use tokio::time::{Instant, sleep_until};

use super::report::{Finding, Report};
use crate::jobs::runner::Runner;

pub(super) enum Pass {
    /// Counts, and notes where objects are absent.
    First,
    /// Lists and repairs what is absent, unless the scan says that it was withdrawn.
    Second(Option<Arc<JournalScan>>),
    /// Does both, on a journal without tombstones.
    Only,
}

/// Where the first pass found objects absent. It does not grow with their number.
#[derive(Default)]
pub(super) struct Suspects {
    pub types: BTreeSet<ObjectType>,
    pub spans: Spans,
}

pub(super) struct Checker {
    pub repairs: bool,
    decoder: Decoder,
    storage: Arc<dyn Storage>,
    tally: Arc<Tally>,
    report: Arc<Report>,
    suspects: Mutex<Suspects>,
    /// Not the engine's, which would count every message that is read.
    limiter: tokio::sync::Mutex<RateLimiter>,
}

impl Checker {
    pub(super) fn new(
        decoder: Decoder,
        storage: Arc<dyn Storage>,
        repairs: bool,
        runner: &Runner,
        report: Arc<Report>,
    ) -> Arc<Self> {
        let (tally, limiter) = (runner.tally.clone(), RateLimiter::new(runner.rate_limit.clone()).into());
        Arc::new(Self { repairs, decoder, storage, tally, report, suspects: Mutex::default(), limiter })
    }

    pub(super) async fn run(self: &Arc<Self>, runner: &Runner, journal: Feed, pass: Pass) -> anyhow::Result<()> {
        runner.run(journal, Arc::new(PassHandler(self.clone(), pass))).await
    }

    pub(super) fn suspects(&self) -> Suspects {
        std::mem::take(&mut *self.suspects.lock())
    }

    /// The objects that replay would store and the storage lacks, beside the messages that replay would refuse.
    async fn absent(&self, batch: &Batch) -> Result<Decoded, Error> {
        let mut decoded = self.decoder.batch(batch)?;
        let missing = self.storage.missing(&decoded.objects).await?;
        let objects: Vec<Entry> = missing.iter().map(|place| decoded.objects[*place].clone()).collect();
        let refusals = if objects.is_empty() { Vec::new() } else { self.storage.screen(&objects).await? };
        let mut refusals: BTreeMap<_, _> = refusals.into_iter().map(|refusal| (refusal.index, refusal)).collect();
        let mut absent = Decoded { failures: std::mem::take(&mut decoded.failures), ..Decoded::default() };
        for (rank, (place, object)) in missing.into_iter().zip(objects).enumerate() {
            match refusals.remove(&rank) {
                Some(refusal) => absent.failures.push((decoded.indexes[place], Failure::of_refusal(refusal, object))),
                None => {
                    absent.objects.push(object);
                    absent.indexes.push(decoded.indexes[place]);
                }
            }
        }
        Ok(absent)
    }

    fn count(&self, batch: &Batch, refused: &[(usize, Failure)], started: Instant) {
        let (row, checked) = (self.tally.row(batch.object_type.name()), batch.messages.len() - refused.len());
        row.wrote(checked, 0, started.elapsed());
        for (index, failure) in refused {
            tracing::debug!("replay would refuse {}: {failure}", batch.messages[*index].place());
            row.failed(failure.kind);
        }
        self.report.checked(batch.object_type, checked, refused.iter().map(|(_, failure)| failure.kind));
    }

    fn suspect(&self, message: &Message) {
        let (mut suspects, offset) = (self.suspects.lock(), message.offset);
        suspects.types.insert(message.object_type);
        if let Log::Topic { partition, .. } = &message.lease.log {
            let span = suspects.spans.entry(partition.clone()).or_insert(offset..offset + 1);
            *span = span.start.min(offset)..span.end.max(offset + 1);
        }
    }

    async fn wait_for_turn(&self, object_type: ObjectType, objects: usize) {
        let mut limiter = self.limiter.lock().await;
        if let Some(free_at) = limiter.free_at(object_type) {
            sleep_until(free_at).await;
        }
        limiter.spend(object_type, objects, Instant::now());
    }

    async fn settle(&self, batch: &Batch, absent: Decoded, scan: Option<&JournalScan>) -> anyhow::Result<()> {
        let is_withdrawn = |index: &usize| scan.is_some_and(|scan| scan.is_withdrawn(&batch.messages[*index]));
        let withdrawn: HashSet<usize> = (0..batch.messages.len()).filter(is_withdrawn).collect();
        let count = absent.objects.len();
        let (indexes, objects) =
            absent.indexes.into_iter().zip(absent.objects).filter(|(index, _)| !withdrawn.contains(index)).unzip();
        let mut missing = Decoded { objects, indexes, failures: Vec::new() };
        self.report.withdrawn(batch.object_type, count - missing.objects.len());
        if self.repairs && !missing.objects.is_empty() {
            self.wait_for_turn(batch.object_type, missing.objects.len()).await;
            missing.store(&*self.storage).await?;
        }
        let failures: BTreeMap<_, _> = missing.failures.into_iter().collect();
        self.report.missing(missing.indexes.iter().zip(&missing.objects).map(|(index, object)| Finding {
            object,
            message: &batch.messages[*index],
            failure: failures.get(index),
        }))
    }
}

struct PassHandler(Arc<Checker>, Pass);

#[async_trait]
impl Handler for PassHandler {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (Self(checker, pass), started) = (self, Instant::now());
        let absent = checker.absent(batch).await?;
        if !matches!(pass, Pass::Second(_)) {
            checker.count(batch, &absent.failures, started);
        }
        match pass {
            Pass::First => absent.indexes.iter().for_each(|index| checker.suspect(&batch.messages[*index])),
            Pass::Second(scan) => checker.settle(batch, absent, scan.as_deref()).await?,
            Pass::Only => checker.settle(batch, absent, None).await?,
        }
        Ok(())
    }
}
