//! One try at copying one file. Whoever calls decides whether and when there is another.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::{Compression, FileId};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::budget::{Budget, LARGEST_WHOLE};
use crate::conversion::Fault;
use crate::digests::{File, Flaw};
use crate::observer::Operation;
use crate::pacer::Pacer;
use crate::store::{Condition, Store};
use crate::stores::Stores;
use crate::throttle::Slot;

/// A larger one takes so long that it gives its places in the windows back. The budget allows few of these.
const LARGEST_IN_WINDOW: u64 = 32 << 20;

pub struct Copier {
    pub source: Stores,
    pub destination: Stores,
    budget: Budget,
    pacer: Arc<Pacer>,
}

/// The destinations that a file is written to.
pub enum Targets {
    /// Those that lack it, unless a read-only one has it.
    Lacking,
    /// All that can be written, without asking them.
    All,
    /// These. It may replace what they have.
    These { stores: Vec<Arc<Store>>, replaces: bool },
}

/// Asked just before a file is written.
#[async_trait]
pub trait Permit: Send + Sync {
    /// `None` if the file must not be stored. Else what it gives is kept until the write has ended.
    async fn admit(&self, id: &FileId) -> Result<Option<Arc<dyn Send + Sync>>, Error>;
}

#[derive(Debug)]
pub enum Outcome {
    Copied {
        reading: Duration,
        writing: Duration,
    },
    /// The destination has it.
    Present,
    HeldBack,
    /// Each source has answered that it lacks the file.
    NotFound,
    /// No source has it right, and this is what the first has.
    Flawed(Flaw),
    Failed(Setback),
}

#[derive(Debug)]
pub struct Setback {
    pub operation: Operation,
    /// Never a set-up error.
    pub error: Error,
    /// How many such requests that object storage has answered so far. While it grows, the server is not at fault.
    pub successes: u64,
}

/// Why a try ends early.
enum Stop {
    Setup(Error),
    With(Outcome),
}

fn failed(store: &Store, operation: Operation) -> impl Fn(Error) -> Stop {
    move |error| match error.context(&store.server) {
        error if error.kind() == ErrorKind::Setup => Stop::Setup(error),
        error => {
            Stop::With(Outcome::Failed(Setback { operation, error, successes: store.throttle(operation).successes() }))
        }
    }
}

fn concluded(outcome: Result<Outcome, Stop>) -> Result<Outcome, Error> {
    match outcome {
        Ok(outcome) | Err(Stop::With(outcome)) => Ok(outcome),
        Err(Stop::Setup(error)) => Err(error),
    }
}

fn good<T>(condition: Condition<T>) -> Result<T, Stop> {
    match condition {
        Condition::Good(it) => Ok(it),
        Condition::Absent => Err(Stop::With(Outcome::NotFound)),
        Condition::Flawed(flaw) => Err(Stop::With(Outcome::Flawed(flaw))),
    }
}

/// How much one source's answer counts. A source that could not answer may have the file, and so outweighs the others.
/// `None` if no other source need be asked.
fn weight_of(outcome: &Outcome) -> Option<u8> {
    match outcome {
        Outcome::NotFound => Some(0),
        Outcome::Flawed(_) => Some(1),
        Outcome::Failed(Setback { operation: Operation::Read, error, .. }) => {
            Some(if error.kind() == ErrorKind::Outage { 3 } else { 2 })
        }
        _ => None,
    }
}

/// One try's file, and where it goes.
struct Job<'a> {
    file: &'a File,
    targets: Vec<Arc<Store>>,
    replaces: bool,
    permit: Option<&'a dyn Permit>,
}

impl Job<'_> {
    async fn admitted(&self) -> Result<Option<Arc<dyn Send + Sync>>, Stop> {
        let Some(permit) = self.permit else { return Ok(None) };
        permit.admit(&self.file.id).await.map_err(Stop::Setup)?.ok_or(Stop::With(Outcome::HeldBack)).map(Some)
    }
}

impl Copier {
    /// `memory` bounds the files in flight. `rate` is in bytes a second, before compression.
    pub fn new(source: Stores, destination: Stores, memory: usize, rate: watch::Receiver<Option<f64>>) -> Self {
        Self { source, destination, budget: Budget::new(memory), pacer: Arc::new(Pacer::new(rate)) }
    }

    /// Fails only with a set-up error.
    pub async fn copy(&self, file: &File, targets: &Targets, permit: Option<&dyn Permit>) -> Result<Outcome, Error> {
        let copy = async {
            let job = Job {
                file,
                targets: self.chosen(&file.id, targets).await?,
                replaces: matches!(targets, Targets::These { replaces: true, .. }),
                permit,
            };
            if job.targets.is_empty() {
                return Ok(Outcome::Present);
            }
            let compressions = self.source.0.iter().chain(&job.targets).map(|store| store.compression());
            let _room = self.budget.room_for(file.length, compressions).await;
            self.try_each_source(&job, file.length <= LARGEST_WHOLE).await
        };
        concluded(copy.await)
    }

    /// The length of a file of which only the hashes are known, or what became of the try.
    pub async fn measure(&self, id: &FileId) -> Result<Result<u64, Outcome>, Error> {
        let mut verdict = Outcome::NotFound;
        for source in &self.source.0 {
            match source.examine(id, None).await.map_err(failed(source, Operation::Read)).and_then(good) {
                Ok(length) => return Ok(Ok(length)),
                Err(stop) => verdict = std::cmp::max_by_key(concluded(Err(stop))?, verdict, weight_of),
            }
        }
        Ok(Err(verdict))
    }

    /// Whether the destination has it, or what became of the try.
    pub async fn is_present(&self, id: &FileId) -> Result<Outcome, Error> {
        let lacking = self.chosen(id, &Targets::Lacking).await;
        concluded(lacking.map(|lacking| if lacking.is_empty() { Outcome::Present } else { Outcome::NotFound }))
    }

    /// Reads what the destination has under the file's name. It is present only if each copy there is this file.
    pub async fn confirm_present(&self, id: &FileId, length: Option<u64>) -> Result<Outcome, Error> {
        let confirm = async {
            for store in &self.destination.0 {
                let failed = failed(store, Operation::Read);
                if let Condition::Flawed(flaw) = store.examine(id, length).await.map_err(&failed)? {
                    return Err(failed(Error::new(ErrorKind::Refused, format!("a file has this name, but {flaw}"))));
                }
            }
            Ok(Outcome::Present)
        };
        concluded(confirm.await)
    }

    async fn chosen(&self, id: &FileId, targets: &Targets) -> Result<Vec<Arc<Store>>, Stop> {
        let mut chosen = Vec::new();
        for store in &self.destination.0 {
            let is_lacking = match targets {
                Targets::These { stores, .. } => return Ok(stores.clone()),
                Targets::All => true,
                Targets::Lacking => !store.contains(id).await.map_err(failed(store, Operation::Lookup))?,
            };
            match (is_lacking, store.is_read_only) {
                (true, false) => chosen.push(store.clone()),
                (false, true) => return Ok(Vec::new()),
                _ => {}
            }
        }
        Ok(chosen)
    }

    async fn try_each_source(&self, job: &Job<'_>, is_small: bool) -> Result<Outcome, Stop> {
        let mut verdict = Outcome::NotFound;
        for source in &self.source.0 {
            let throttle = source.throttle(Operation::Read);
            let outcome = match if self.source.0.len() == 1 {
                Some(throttle.enter().await)
            } else {
                throttle.enter_unless_down().await
            } {
                Some(slot) if is_small => self.copy_whole(job, source, slot).await,
                Some(slot) => self.copy_stream(job, source, slot).await,
                None => Err(failed(source, Operation::Read)(Error::new(ErrorKind::Outage, "it is down"))),
            };
            let outcome = concluded(outcome).map_err(Stop::Setup)?;
            if weight_of(&outcome).is_none() {
                return Ok(outcome);
            }
            verdict = std::cmp::max_by_key(outcome, verdict, weight_of);
        }
        Ok(verdict)
    }

    /// It is checked before any of it is written.
    async fn copy_whole(&self, job: &Job<'_>, source: &Store, slot: Slot) -> Result<Outcome, Stop> {
        let Job { file, targets, replaces, .. } = job;
        let (compression, since) = (targets.first().map_or(Compression::None, |it| it.compression()), slot.since);
        let mut bytes = Vec::new();
        let read = source
            .read_through(slot, (&file.id, Some(file.length)), compression, |chunk| bytes.extend_from_slice(&chunk));
        good(read.await.map_err(failed(source, Operation::Read))?)?;
        let (bytes, reading, mut writing) = (bytes::Bytes::from(bytes), since.elapsed(), Duration::ZERO);
        // Only now, as a file that the source lacks costs nothing.
        self.pacer.spend(file.length).await;
        for target in targets {
            let slot = target.throttle(Operation::Write).enter().await;
            let (_admitted, since) = (job.admitted().await?, Instant::now());
            target
                .write_whole(slot, file, (bytes.clone(), compression), *replaces)
                .await
                .map_err(failed(target, Operation::Write))?;
            writing += since.elapsed();
        }
        Ok(Outcome::Copied { reading, writing })
    }

    /// It is read once for each destination, and written as it comes.
    async fn copy_stream(&self, job: &Job<'_>, source: &Arc<Store>, first_slot: Slot) -> Result<Outcome, Stop> {
        let (Job { file, targets, replaces, .. }, mut first_slot, since) = (job, Some(first_slot), Instant::now());
        let stop_of = |fault| match fault {
            Fault::Server(error) => failed(source, Operation::Read)(error),
            Fault::Flaw(flaw) => Stop::With(Outcome::Flawed(flaw)),
        };
        for target in targets {
            let mut slot = match first_slot.take() {
                Some(slot) => slot,
                None => source.throttle(Operation::Read).enter().await,
            };
            let mut writing = target.throttle(Operation::Write).enter().await;
            if file.length > LARGEST_IN_WINDOW {
                [&mut slot, &mut writing].into_iter().for_each(Slot::release);
            }
            let _admitted = job.admitted().await?;
            slot.since = Instant::now();
            let reading =
                source.read(slot, &file.id, Some(file.length), target.compression()).await.map_err(stop_of)?;
            let reading = reading.ok_or(Stop::With(Outcome::NotFound))?;

            // The destination gives back its own error, whatever the chunks failed with.
            let fault = Arc::new(Mutex::new(None));
            let shared = (source.clone(), self.pacer.clone(), fault.clone());
            let chunks = stream::try_unfold((reading, shared), |(mut reading, shared)| async move {
                let ((source, pacer, fault), before) = (&shared, reading.conversion.length());
                match reading.conversion.next().await {
                    Ok(Some(chunk)) => {
                        pacer.spend(reading.conversion.length() - before).await;
                        Ok(Some((chunk, (reading, shared))))
                    }
                    end => {
                        source.end_reading(&reading, end.as_ref().err());
                        *fault.lock() = end.clone().err();
                        Ok(end.map(|_| None)?)
                    }
                }
            });
            let written = target.write_stream(writing, file, chunks.boxed(), *replaces).await;
            fault.lock().take().map_or(Ok(()), |fault| Err(stop_of(fault)))?;
            written.map_err(failed(target, Operation::Write))?;
        }
        Ok(Outcome::Copied { reading: since.elapsed(), writing: since.elapsed() })
    }
}
