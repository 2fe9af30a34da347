//! What `replay contents` does with a batch: one try at each file. One that needs another is put off, and holds up no other.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use futures::future::OptionFuture;
use metrics::gauge;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind};
use replay_contents::{Copier, File, Operation, Outcome, Permit, Targets};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::failures::{Failure, FileRecord, Recorder};
use replay_engine::journal::{Lease, Message};
use replay_engine::takedowns::Takedowns;
use replay_model::{DecodeError, Object, ObjectType};
use replay_storage::Entry;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::evidence::Evidence;
use super::metrics::{Metrics, operation_name};
use super::selection::Selection;
use super::tries::{Done, Kind, Next, Policy, Problem, Tries};
use super::wanted::Wanted;
use crate::config::ReplayerConfig;
use crate::redis_client::Redis;
use crate::takedowns::FileGuard;

/// Of one batch. More would only wait for their turn, in memory.
const FILES_AT_ONCE: usize = 512;
const PAUSE_WITHOUT_EVIDENCE: Duration = Duration::from_secs(10);
/// With more, the journal's format has changed, and going on would only fill Redis.
const MOST_UNNAMED_IN_A_ROW: u32 = 100;
const ROW: &str = "content";

pub(super) struct Files {
    pub copier: Copier,
    pub guard: Option<FileGuard>,
    pub evidence: Evidence,
    pub selection: Selection,
    pub checks_destination: bool,
    pub records: Option<Redis>,
    /// For a message that names no file.
    pub recorder: Recorder,
    pub unnamed_in_a_row: AtomicU32,
    pub metrics: Metrics,
    pub replayer: ReplayerConfig,
}

/// What became of a message, for the tally.
enum Handled {
    Copied,
    Skipped,
    HeldBack,
    Recorded,
    PutOff(Tries, Duration),
}

struct Waiting {
    lease: Weak<Lease>,
    tries: Tries,
    pause: Duration,
}

pub(super) struct FileHandler {
    files: Arc<Files>,
    /// By the lease and the offset of its message.
    waiting: Mutex<HashMap<(u64, i64), Waiting>>,
}

impl Files {
    async fn handle(&self, message: &Message, tries: Option<Tries>, is_removed: bool) -> Result<Handled, Error> {
        let Some(value) = &message.value else { return Ok(Handled::Skipped) };
        let passed = |decision, status: Option<&str>| {
            self.metrics.decided(decision, status);
            Ok(Handled::Skipped)
        };
        let file = match Wanted::by(value).inspect(|_| self.unnamed_in_a_row.store(0, Ordering::Relaxed)) {
            _ if is_removed => return Ok(self.held_back()),
            Ok(Wanted::Nothing(status)) => return passed("skipped", Some(&status)),
            Ok(Wanted::File(file)) if self.selection.excludes(&file)? => return passed("excluded", None),
            Ok(Wanted::File(file)) => file,
            Err(error) => return self.record_unnamed(message, error).await,
        };
        let mut tries = tries.unwrap_or_else(|| Tries::new(self.policy_for(message), Instant::now()));
        let targets = if self.checks_destination { Targets::Lacking } else { Targets::All };
        let tried_at = Instant::now();
        let mut outcome = self.copier.copy(&file, &targets, self.guard.as_ref().map(|it| it as &dyn Permit)).await?;
        match &outcome {
            Outcome::NotFound => self.metrics.request_failed(Operation::Read, "ObjNotFoundError"),
            Outcome::Failed(it) => self.metrics.request_failed(it.operation, &format!("{:?}", it.error.kind())),
            _ => {}
        }
        // What the destination has needs neither waiting nor a record.
        if !self.checks_destination
            && let Some(decision) = lacking_in_source(&outcome)
        {
            match self.copier.is_present(&file.id).await? {
                Outcome::Present => return passed(decision, Some("found_in_dst")),
                failed @ Outcome::Failed(_) => outcome = failed,
                _ => {}
            }
        }
        if matches!(&outcome, Outcome::Failed(it) if (it.operation, it.error.kind()) == (Operation::Read, ErrorKind::Suspect))
        {
            self.evidence.probe_now_and_then(&self.copier).await?;
        }
        let blames_source = matches!(outcome, Outcome::NotFound | Outcome::Flawed(_));
        match tries.next(outcome, Instant::now()) {
            Next::Again(pause) => Ok(Handled::PutOff(tries, pause)),
            Next::Verdict(Ok(done)) => Ok(self.count(&file, done, tries.count)),
            Next::Verdict(Err(_)) if blames_source && !self.evidence.allows_blame(&self.copier, tried_at).await? => {
                Ok(Handled::PutOff(tries, PAUSE_WITHOUT_EVIDENCE))
            }
            Next::Verdict(Err(problem)) => self.record(message, file, problem, tries.count).await,
        }
    }

    /// The source lags the journal, so an old message's file has had its time already.
    fn policy_for(&self, message: &Message) -> Policy {
        let age = message.time.and_then(|time| u64::try_from(Utc::now().timestamp_millis().saturating_sub(time)).ok());
        let not_found_after = self.replayer.not_found_after.saturating_sub(Duration::from_millis(age.unwrap_or(0)));
        Policy { not_found_after, poison_after: self.replayer.deadlines.poison_after, needs_evidence: true }
    }

    fn held_back(&self) -> Handled {
        self.metrics.decided("removed", None);
        Handled::HeldBack
    }

    fn count(&self, file: &File, done: Done, attempt: u32) -> Handled {
        if self.checks_destination {
            self.metrics.succeeded(Operation::Lookup, 1);
        }
        match done {
            Done::HeldBack => self.held_back(),
            Done::Present => {
                self.evidence.found_in_destination(file);
                self.metrics.decided("in_dst", None);
                Handled::Skipped
            }
            Done::Copied { reading, writing } => {
                tracing::debug!("copied {}", file.id);
                self.evidence.copied(file);
                [Operation::Read, Operation::Write].into_iter().for_each(|it| self.metrics.succeeded(it, attempt));
                self.metrics.copied(file.length, reading, writing);
                self.metrics.decided("copied", None);
                Handled::Copied
            }
        }
    }

    async fn record(
        &self,
        message: &Message,
        File { id, length }: File,
        problem: Problem,
        tries: u32,
    ) -> Result<Handled, Error> {
        // A takedown may have removed it since its batch began.
        let admitted = OptionFuture::from(self.guard.as_ref().map(|guard| guard.admit(&id))).await.transpose()?;
        if let Some(None) = admitted {
            return Ok(self.held_back());
        }
        tracing::error!("the file {id} at {} was not copied: {problem}", message.place());
        let Problem { kind, operation, cause } = problem;
        if let Some(redis) = &self.records {
            let operation =
                if kind == Kind::HashMismatch { "check_hashes" } else { operation_name(operation) }.to_owned();
            let (kind, place, time) = (Some(format!("{kind:?}")), Some(message.place()), Some(Utc::now()));
            let record = FileRecord { id, operation, cause, tries, kind, length: Some(length), place, time };
            let (key, value) = (record.key(), record.encode());
            self.recorder.outages.retry("Redis", || redis.put_unless_taken(&key, &value)).await?;
        }
        self.metrics.tally.row(ROW).failed(format_args!("{kind:?}"));
        self.metrics.decided(decision_of(kind), None);
        Ok(Handled::Recorded)
    }

    async fn record_unnamed(&self, message: &Message, error: DecodeError) -> Result<Handled, Error> {
        let failure = Failure::of_decoding(error, None);
        if self.unnamed_in_a_row.fetch_add(1, Ordering::Relaxed) >= MOST_UNNAMED_IN_A_ROW {
            let problem = format!(
                "over {MOST_UNNAMED_IN_A_ROW} messages in a row name no file, the last at {}: {failure}",
                message.place()
            );
            let remedy =
                "If the journal's format has changed, upgrade replay. To skip them, use `replay offsets reset`.";
            return Err(Error::setup(problem, remedy));
        }
        self.recorder.record_unnamed_file(message, &failure).await?;
        self.metrics.decided("failed", None);
        self.metrics.tally.row(ROW).failed(failure.kind);
        Ok(Handled::Recorded)
    }
}

fn decision_of(kind: Kind) -> &'static str {
    match kind {
        Kind::NotFound => "not_found",
        Kind::LengthMismatch => "length_mismatch",
        Kind::HashMismatch => "hash_mismatch",
        Kind::Corrupt | Kind::Refused | Kind::Poison => "failed",
    }
}

/// Its decision, if the source has no file of the right length.
fn lacking_in_source(outcome: &Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::NotFound => Some(decision_of(Kind::NotFound)),
        Outcome::Flawed(replay_contents::Flaw::Length { .. }) => Some(decision_of(Kind::LengthMismatch)),
        _ => None,
    }
}

impl FileHandler {
    pub(super) fn new(files: Arc<Files>) -> Self {
        Self { files, waiting: Mutex::default() }
    }

    async fn try_each(&self, batch: &Batch, removed: &[bool]) -> anyhow::Result<Vec<(usize, Handled)>> {
        let (mut tasks, mut results, mut messages) = (JoinSet::new(), Vec::new(), batch.messages.iter().enumerate());
        loop {
            for (index, message) in messages.by_ref().take(FILES_AT_ONCE - tasks.len()) {
                let tries = self.waiting.lock().get(&(message.lease.id, message.offset)).map(|it| it.tries.clone());
                let (files, message, is_removed) =
                    (self.files.clone(), message.clone(), removed.get(index) == Some(&true));
                tasks.spawn(
                    async move { files.handle(&message, tries, is_removed).await.map(|handled| (index, handled)) },
                );
            }
            match tasks.join_next().await {
                Some(result) => results.push(result??),
                None => return Ok(results),
            }
        }
    }

    /// Tells the takedown register of the batch's tombstones, and of the files that it knows.
    async fn note(&self, guard: &FileGuard, batch: &Batch) -> Result<(), Error> {
        let decode =
            |message: &Message| Some(Entry::new(Object::decode(ObjectType::Content, message.value.as_ref()?).ok()?));
        let contents = Vec::from_iter(batch.messages.iter().filter_map(|message| Some((message, decode(message)?))));
        guard.gate.learn_changes().await?;
        guard.gate.note(batch, &Vec::from_iter(contents.iter().map(|(message, content)| (*message, content)))).await
    }
}

#[async_trait]
impl Handler for FileHandler {
    fn foresee(&self, batch: &Batch) {
        self.files.guard.as_ref().inspect(|guard| guard.gate.foresee(batch));
    }

    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (Metrics { statsd, tally, .. }, started) = (&self.files.metrics, Instant::now());
        let _processing = statsd.processing();
        let results = match &self.files.guard {
            Some(guard) => {
                let results =
                    self.try_each(batch, &guard.gate.holds_back(&Vec::from_iter(&batch.messages)).await?).await?;
                self.note(guard, batch).await.and(Ok(results))?
            }
            None => self.try_each(batch, &[]).await?,
        };

        let (row, mut waiting) = (tally.row(ROW), self.waiting.lock());
        let (mut copied, mut decided, mut bytes) = (0, 0, 0);
        for (index, handled) in results {
            let Message { lease, offset, value, .. } = &batch.messages[index];
            match handled {
                Handled::PutOff(tries, pause) => {
                    waiting.insert((lease.id, *offset), Waiting { lease: Arc::downgrade(lease), tries, pause });
                    continue;
                }
                Handled::Copied => copied += 1,
                Handled::Skipped => row.skipped(1),
                Handled::HeldBack => row.held_back(1),
                Handled::Recorded => {}
            }
            waiting.remove(&(lease.id, *offset));
            decided += usize::from(value.is_some());
            bytes += value.as_ref().map_or(0, |value| value.len());
        }
        waiting.retain(|_, it| it.lease.strong_count() > 0);
        gauge!("replay_files_waiting").set(waiting.len() as f64);
        row.wrote(copied, bytes, started.elapsed());
        statsd.handled(decided);
        statsd.flush();
        Ok(())
    }

    fn put_off(&self, message: &Message) -> Option<Duration> {
        self.waiting.lock().get(&(message.lease.id, message.offset)).map(|waiting| waiting.pause)
    }
}
