//! What `verify` does with a batch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use replay_backends::{Entry, Error, Storage};
use replay_model::ObjectType;
use tokio::time::{Instant, sleep_until};

use super::report::{Finding, Report};
use crate::commands::job::Job;
use crate::engine::{Batch, Brake, Halt, Handler};
use crate::failures::Failure;
use crate::journal::kafka::{Spans, Survey};
use crate::journal::{Feed, Log, Message};
use crate::lock;
use crate::pipeline::{Judge, Judged};
use crate::telemetry::Tally;

pub(super) enum Pass {
    /// Counts, and notes where objects are absent.
    First,
    /// Lists and repairs what is absent, unless the survey says that it was withdrawn.
    Second(Option<Arc<Survey>>),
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
    judge: Judge,
    storage: Arc<dyn Storage>,
    tally: Arc<Tally>,
    report: Arc<Report>,
    suspects: Mutex<Suspects>,
    /// Not the engine's, which would count every message that is read.
    brake: tokio::sync::Mutex<Brake>,
}

impl Checker {
    pub(super) fn new(
        judge: Judge,
        storage: Arc<dyn Storage>,
        repairs: bool,
        job: &Job,
        report: Arc<Report>,
    ) -> Arc<Self> {
        let (tally, brake) = (job.tally.clone(), Brake::new(job.rate_limit.clone()).into());
        Arc::new(Self { repairs, judge, storage, tally, report, suspects: Mutex::default(), brake })
    }

    pub(super) async fn run(self: &Arc<Self>, job: &Job, journal: Feed, pass: Pass) -> anyhow::Result<()> {
        job.run(journal, Arc::new((self.clone(), pass))).await
    }

    pub(super) fn suspects(&self) -> Suspects {
        std::mem::take(&mut *lock(&self.suspects))
    }

    /// The objects that replay would store and the storage lacks, beside the messages that replay would refuse.
    async fn absent(&self, batch: &Batch) -> Result<Judged, Error> {
        let mut judged = self.judge.batch(batch)?;
        let missing = self.storage.missing(&judged.objects).await?;
        let objects: Vec<Entry> = missing.iter().map(|place| judged.objects[*place].clone()).collect();
        let refusals = if objects.is_empty() { Vec::new() } else { self.storage.screen(&objects).await? };
        let mut refusals: BTreeMap<_, _> = refusals.into_iter().map(|refusal| (refusal.index, refusal)).collect();
        let mut absent = Judged { failures: std::mem::take(&mut judged.failures), ..Judged::default() };
        for (rank, (place, object)) in missing.into_iter().zip(objects).enumerate() {
            match refusals.remove(&rank) {
                Some(refusal) => absent.failures.push((judged.indexes[place], Failure::of_refusal(refusal, object))),
                None => {
                    absent.objects.push(object);
                    absent.indexes.push(judged.indexes[place]);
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
        let (mut suspects, offset) = (lock(&self.suspects), message.offset);
        suspects.types.insert(message.object_type);
        if let Log::Topic { partition, .. } = &message.lease.log {
            let span = suspects.spans.entry(partition.clone()).or_insert(offset..offset + 1);
            *span = span.start.min(offset)..span.end.max(offset + 1);
        }
    }

    async fn wait_for_turn(&self, object_type: ObjectType, objects: usize) {
        let mut brake = self.brake.lock().await;
        if let Some(free_at) = brake.free_at(object_type) {
            sleep_until(free_at).await;
        }
        brake.spend(object_type, objects, Instant::now());
    }

    async fn settle(&self, batch: &Batch, absent: Judged, survey: Option<&Survey>) -> anyhow::Result<()> {
        let is_withdrawn = |index: &usize| survey.is_some_and(|survey| survey.is_withdrawn(&batch.messages[*index]));
        let withdrawn: HashSet<usize> = (0..batch.messages.len()).filter(is_withdrawn).collect();
        let count = absent.objects.len();
        let (indexes, objects) =
            absent.indexes.into_iter().zip(absent.objects).filter(|(index, _)| !withdrawn.contains(index)).unzip();
        let mut missing = Judged { objects, indexes, failures: Vec::new() };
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

#[async_trait]
impl Handler for (Arc<Checker>, Pass) {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let ((checker, pass), started) = (self, Instant::now());
        let absent = checker.absent(batch).await?;
        if !matches!(pass, Pass::Second(_)) {
            checker.count(batch, &absent.failures, started);
        }
        match pass {
            Pass::First => absent.indexes.iter().for_each(|index| checker.suspect(&batch.messages[*index])),
            Pass::Second(survey) => checker.settle(batch, absent, survey.as_deref()).await?,
            Pass::Only => checker.settle(batch, absent, None).await?,
        }
        Ok(())
    }
}
