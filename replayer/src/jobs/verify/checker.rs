//! What `verify` does with a batch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use replay_common::{Error, Tally};
use replay_engine::batches::{Batch, Halt, Handler, RateLimiter};
use replay_engine::failures::{Failure, Kind};
use replay_engine::handler::{Decoded, Decoder};
use replay_engine::journal::kafka::JournalScan;
use replay_engine::journal::{Feed, Log, Message};
use replay_engine::takedowns::{held_back, owner};
use replay_kafka::{Partition, Spans};
use replay_model::{DateTime, Object, ObjectType, OriginVisit};
use replay_storage::{Entry, Reader, Storage};
use tokio::time::{Instant, sleep_until};

use super::deep::{Difference, Inspection, Inspector};
use super::report::{Finding, Report};
use crate::jobs::runner::Runner;
use crate::takedowns::{Gate, SERVER};

const CUT_DATE: &str = "the source keeps only milliseconds, so it may be stored with its whole date; \
    to add it anyway, copy this type with `replay`";

pub(super) fn cuts_dates(reader: &dyn Reader) -> bool {
    let date = DateTime::UNIX_EPOCH + Duration::from_micros(1);
    let visit = Object::from(OriginVisit { origin: "".into(), visit: None, date, visit_type: "".into() });
    reader.kept(visit.clone()) != visit
}

pub(super) enum Pass {
    /// Counts, and notes where objects are absent or differ.
    First,
    /// Lists and repairs those, unless the scan says that it was withdrawn.
    Second(Option<Arc<JournalScan>>),
    /// Does both, on a journal without tombstones.
    Only,
}

/// Where the first pass found objects absent or different. It does not grow with their number.
#[derive(Default)]
pub(super) struct Suspects {
    pub types: BTreeSet<ObjectType>,
    pub spans: Spans,
}

impl Suspects {
    fn add(&mut self, message: &Message) {
        self.types.insert(message.object_type);
        if let Log::Topic { partition, .. } = &message.lease.log {
            self.widen(partition.clone(), message.offset..message.offset + 1);
        }
    }

    fn widen(&mut self, partition: Partition, more: Range<i64>) {
        let span = self.spans.entry(partition).or_insert(more.clone());
        *span = span.start.min(more.start)..span.end.max(more.end);
    }
}

/// What is wrong in a batch, by the indexes of its messages.
struct Discrepancies {
    /// The objects that replay would store and the storage lacks, beside the messages that replay would refuse.
    absent: Decoded,
    different: Vec<(usize, Difference)>,
}

/// What may be repaired.
pub(super) struct Limits {
    pub repairs: bool,
    /// The date is part of a status's key. So one that seems missing may be stored with its whole date.
    pub source_cuts_dates: bool,
    pub gate: Option<Arc<Gate>>,
}

pub(super) struct Checker {
    pub repairs: bool,
    /// With `--deep`.
    pub inspector: Option<Arc<Inspector>>,
    source_cuts_dates: bool,
    gate: Option<Arc<Gate>>,
    decoder: Decoder,
    storage: Arc<dyn Storage>,
    tally: Arc<Tally>,
    report: Arc<Report>,
    suspects: Mutex<Suspects>,
    /// They are suspects unless other messages match every fingerprint.
    possible_suspects: Mutex<Suspects>,
    /// Not the engine's, which would count every message that is read.
    limiter: tokio::sync::Mutex<RateLimiter>,
}

impl Checker {
    pub(super) fn new(
        decoder: Decoder,
        storage: Arc<dyn Storage>,
        inspector: Option<Arc<Inspector>>,
        Limits { repairs, source_cuts_dates, gate }: Limits,
        runner: &Runner,
        report: Arc<Report>,
    ) -> Arc<Self> {
        let (tally, limiter) = (runner.tally.clone(), RateLimiter::new(runner.rate_limit.clone()).into());
        let (suspects, possible_suspects) = Default::default();
        Arc::new(Self {
            repairs,
            inspector,
            source_cuts_dates,
            gate,
            decoder,
            storage,
            tally,
            report,
            suspects,
            possible_suspects,
            limiter,
        })
    }

    pub(super) async fn run(self: &Arc<Self>, runner: &Runner, journal: Feed, pass: Pass) -> anyhow::Result<()> {
        runner.run(journal, Arc::new(PassHandler(self.clone(), pass))).await
    }

    pub(super) fn suspects(&self) -> Suspects {
        let [mut suspects, possible_suspects] =
            [&self.suspects, &self.possible_suspects].map(|it| std::mem::take(&mut *it.lock()));
        if self.inspector.as_ref().is_some_and(|inspector| inspector.has_unmatched()) {
            suspects.types.extend(possible_suspects.types);
            possible_suspects.spans.into_iter().for_each(|(partition, span)| suspects.widen(partition, span));
        }
        suspects
    }

    /// A later round is only about the fingerprints that did not fit in the first.
    fn is_first_round(&self) -> bool {
        self.inspector.as_ref().is_none_or(|inspector| inspector.is_first_round())
    }

    async fn discrepancies(&self, batch: &Batch) -> Result<Discrepancies, Error> {
        let mut decoded = self.decoder.batch(batch)?;
        let inspection = OptionFuture::from(self.inspector.as_ref().map(|it| it.inspect(&decoded.objects))).await;
        let Inspection { mut missing, different } = match inspection.transpose()?.flatten() {
            Some(inspection) => inspection,
            None => Inspection { missing: self.storage.missing(&decoded.objects).await?, different: Vec::new() },
        };
        missing.retain(|_| self.is_first_round());
        let different = different.into_iter().map(|(place, difference)| (decoded.indexes[place], difference)).collect();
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
        Ok(Discrepancies { absent, different })
    }

    fn count(&self, batch: &Batch, refused: &[(usize, Failure)], started: Instant) {
        let (row, checked) = (self.tally.row(batch.object_type.name()), batch.messages.len() - refused.len());
        row.wrote(checked, 0, started.elapsed());
        for (index, failure) in refused {
            let message = &batch.messages[*index];
            if message.lease.part().is_some() && matches!(failure.kind, Kind::WrongId | Kind::BrokenRow) {
                self.report.left_in_source(batch.object_type, failure);
            } else {
                tracing::debug!("replay would refuse {}: {failure}", message.place());
            }
            row.failed(failure.kind);
        }
        self.report.checked(batch.object_type, checked, refused.iter().map(|(_, failure)| failure.kind));
    }

    fn suspect(&self, batch: &Batch, Discrepancies { absent, different }: &Discrepancies) {
        absent.indexes.iter().for_each(|index| self.suspects.lock().add(&batch.messages[*index]));
        let Some(inspector) = &self.inspector else { return };
        for (index, difference) in different {
            if !difference.is_certain() {
                inspector.note(difference);
                self.possible_suspects.lock().add(&batch.messages[*index]);
            } else if inspector.is_first_round() {
                self.suspects.lock().add(&batch.messages[*index]);
            }
        }
    }

    async fn wait_for_turn(&self, object_type: ObjectType, objects: usize) {
        let mut limiter = self.limiter.lock().await;
        if let Some(free_at) = limiter.free_at(object_type) {
            sleep_until(free_at).await;
        }
        limiter.spend(object_type, objects, Instant::now());
    }

    async fn list_and_repair(
        &self,
        batch: &Batch,
        found: Discrepancies,
        scan: Option<&JournalScan>,
    ) -> anyhow::Result<()> {
        let is_withdrawn = |index: &usize| scan.is_some_and(|scan| scan.is_withdrawn(&batch.messages[*index]));
        let withdrawn: HashSet<usize> = (0..batch.messages.len()).filter(is_withdrawn).collect();
        self.handle_absent(batch, found.absent, &withdrawn).await?;
        self.handle_different(batch, found.different, &withdrawn).await
    }

    async fn handle_different(
        &self,
        batch: &Batch,
        mut damaged: Vec<(usize, Difference)>,
        withdrawn: &HashSet<usize>,
    ) -> anyhow::Result<()> {
        let Some(inspector) = &self.inspector else { return Ok(()) };
        damaged.retain(|(_, difference)| inspector.is_damage(difference));
        self.report
            .withdrawn(batch.object_type, damaged.extract_if(.., |(index, _)| withdrawn.contains(index)).count());
        let repairable = damaged.iter().filter(|(_, it)| self.repairs && it.obstacle.is_none());
        let wanted = Vec::from_iter(repairable.map(|(_, it)| it.wanted.clone()));
        if !wanted.is_empty() {
            self.wait_for_turn(batch.object_type, wanted.len()).await;
        }
        let mut causes = self.replace(inspector, &wanted).await?.into_iter();
        self.report.list(damaged.iter().map(|(index, difference)| Finding {
            object: &difference.wanted,
            message: &batch.messages[*index],
            difference: Some(difference),
            cause: difference.obstacle.map(String::from).or_else(|| causes.next().flatten()),
        }))
    }

    /// Gives why each was not replaced. Some backends would add an object that a removal has deleted meanwhile.
    async fn replace(&self, inspector: &Inspector, wanted: &[Entry]) -> Result<Vec<Option<String>>, Error> {
        let Some(gate) = self.gate.as_ref().filter(|_| !wanted.is_empty()) else {
            return inspector.repair(wanted).await;
        };
        let owners = Vec::from_iter(wanted.iter().map(|object| owner(object)));
        let write = self.tally.outages.retry(SERVER, || gate.begin(&owners)).await?;
        let allowed = (0..wanted.len()).filter(|index| !write.is_removed(*index)).map(|index| wanted[index].clone());
        let mut causes = gate.renewing(&write, inspector.repair(&Vec::from_iter(allowed))).await?.into_iter();
        self.tally.outages.retry(SERVER, || gate.end(&write, wanted)).await?;
        let cause =
            |index| if write.is_removed(index) { held_back(index).causes.pop() } else { causes.next().flatten() };
        Ok((0..wanted.len()).map(cause).collect())
    }

    async fn handle_absent(&self, batch: &Batch, absent: Decoded, withdrawn: &HashSet<usize>) -> anyhow::Result<()> {
        let count = absent.objects.len();
        let (indexes, objects) =
            absent.indexes.into_iter().zip(absent.objects).filter(|(index, _)| !withdrawn.contains(index)).unzip();
        let mut missing = Decoded { objects, indexes, failures: Vec::new() };
        self.report.withdrawn(batch.object_type, count - missing.objects.len());
        let obstacle =
            (self.source_cuts_dates && batch.object_type == ObjectType::OriginVisitStatus).then_some(CUT_DATE);
        if self.repairs && obstacle.is_none() && !missing.objects.is_empty() {
            self.wait_for_turn(batch.object_type, missing.objects.len()).await;
            missing.store(&*self.storage).await?;
        }
        let failures: BTreeMap<_, _> = missing.failures.into_iter().collect();
        self.report.list(missing.indexes.iter().zip(&missing.objects).map(|(index, object)| Finding {
            object,
            message: &batch.messages[*index],
            difference: None,
            cause: failures.get(index).map(Failure::to_string).or(obstacle.map(String::from)),
        }))
    }
}

struct PassHandler(Arc<Checker>, Pass);

#[async_trait]
impl Handler for PassHandler {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (Self(checker, pass), started) = (self, Instant::now());
        let found = checker.discrepancies(batch).await?;
        if !matches!(pass, Pass::Second(_)) && checker.is_first_round() {
            checker.count(batch, &found.absent.failures, started);
        }
        match pass {
            Pass::First => checker.suspect(batch, &found),
            Pass::Second(scan) => checker.list_and_repair(batch, found, scan.as_deref()).await?,
            Pass::Only => checker.list_and_repair(batch, found, None).await?,
        }
        Ok(())
    }
}
