//! A stretch of copying that lasts until the assignment changes or anything fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_backends::Error;
use replay_backends::kafka::{Client, Observer, client_error};

use super::member::Assignment;
use super::refusals::{Care, Refusals, Refused};
use super::resume::{self, Start};
use super::writer::Writer;
use crate::kafka::{Offsets, Partition, native_list, offsets_of, outsider};
use crate::lock;
use crate::mirror::job::Job;
use crate::mirror::topics::{Copies, Lane};
use crate::mirror::{outage, stamp};

const TRANSACTION_LENGTH: Duration = Duration::from_millis(500);
/// How often an idle shift makes sure of its commits.
const IDLE_CHECK: Duration = Duration::from_secs(3);

pub(super) struct Shift<'a> {
    pub assignment: Arc<Assignment>,
    job: &'a Job,
    reader: Client<BaseConsumer<Observer>>,
    copying: Copying<'a>,
    /// What the group must hold for our partitions.
    commits: Offsets,
    checked: Instant,
}

/// All that changes with a record.
struct Copying<'a> {
    job: &'a Job,
    copies: &'a Copies,
    writer: Writer<'a>,
    /// By the source's topic and partition.
    cursors: BTreeMap<String, BTreeMap<i32, Cursor>>,
    uncommitted: Counts,
}

struct Cursor {
    lane: Lane,
    /// Every record of the source before it is committed, in the open transaction, or dropped on purpose.
    next: i64,
    state: State,
    /// Whether the open transaction has records for it.
    is_written: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Moving,
    /// At a record that the target refuses, or at [`resume::DIVERGED`].
    Stopped,
    /// `next` is no position to commit.
    NeverStarted,
}

#[derive(Default)]
struct Counts {
    records: usize,
    bytes: usize,
    echoes: usize,
}

impl<'a> Shift<'a> {
    pub(super) fn start(
        job: &'a Job,
        copies: &'a Copies,
        assignment: Arc<Assignment>,
        id: &str,
    ) -> Result<Self, Error> {
        let (source, target, lanes) = (&job.sides.source, &job.sides.target, &assignment.lanes);
        let writer = Writer::open(target, id, copies.largest_batch, job.memory_limit / 2)?;
        let commits = stored_commits(job, lanes)?;
        let starts = resume::starts(job, &copies.source_id, lanes, &commits)?;

        let moving = lanes.iter().zip(&starts).filter(|(_, start)| start.problem.is_none());
        let reader = outsider(&source.properties, &source.group)?;
        native_list(moving.map(|(lane, start)| (&lane.source, Offset::Offset(start.offset))))
            .and_then(|list| reader.assign(&list))
            .map_err(|error| client_error(&error))?;
        let mut cursors = BTreeMap::<String, BTreeMap<i32, Cursor>>::new();
        for (lane, Start { offset, problem }) in lanes.iter().zip(starts) {
            problem.iter().for_each(|it| job.complain("position", &format!("{} is stopped: {it}", lane.source)));
            let state = match problem {
                None => State::Moving,
                Some(_) if offset == resume::DIVERGED => State::Stopped,
                Some(_) => State::NeverStarted,
            };
            let cursor = Cursor { lane: lane.clone(), next: offset, state, is_written: false };
            cursors.entry(lane.source.topic.clone()).or_default().insert(lane.source.index, cursor);
        }
        tracing::info!("link {}: assigned {} of {} partitions", job.name, lanes.len(), copies.lanes.len());
        *lock(&job.owned) = lanes.as_slice().into();
        let copying = Copying { job, copies, writer, cursors, uncommitted: Counts::default() };
        Ok(Self { assignment, job, reader, copying, commits, checked: Instant::now() })
    }

    /// Copies for a moment and commits. No transaction is open after a success.
    pub(super) fn turn(&mut self, refusals: &Refusals) -> Result<(), Error> {
        let end = Instant::now() + TRANSACTION_LENGTH;
        let mut unreadable = None;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            match self.reader.poll(left) {
                Some(Ok(record)) => self.copying.take(&record, &self.reader, refusals)?,
                Some(Err(error)) if breaks_the_order(&error) => {
                    unreadable = Some(self.reader.context().explain(&error));
                    break;
                }
                // librdkafka connects again by itself, and the listing of topics reports the outage.
                Some(Err(_)) => {}
                None => break,
            }
        }
        self.commit()?;
        unreadable.map_or_else(|| self.reader.context().check(), Err).map_err(|it| self.job.sides.source.located(it))
    }

    pub(super) fn has_stopped_lanes(&self) -> bool {
        self.copying.all().any(|cursor| cursor.state != State::Moving)
    }

    pub(super) fn abandon(mut self) -> Refused {
        self.copying.writer.abandon()
    }

    fn commit(&mut self) -> Result<(), Error> {
        // The reader's position also passes the markers and aborted records that end a log.
        let read = self.reader.position().and_then(|list| offsets_of(&list)).map_err(|error| client_error(&error))?;
        let mut moved = Offsets::new();
        for cursor in self.copying.cursors.values_mut().flat_map(BTreeMap::values_mut) {
            if let (State::Moving, Some(&position)) = (cursor.state, read.get(&cursor.lane.source)) {
                cursor.next = cursor.next.max(position);
            }
            let is_new =
                cursor.state != State::NeverStarted && self.commits.get(&cursor.lane.target) != Some(&cursor.next);
            if std::mem::take(&mut cursor.is_written) || is_new {
                moved.insert(cursor.lane.target.clone(), cursor.next);
            }
        }
        let started = Instant::now();
        if !moved.is_empty() || self.checked.elapsed() >= IDLE_CHECK {
            // Deleting a copy drops its commits. What is made in its place must not be filled from the middle.
            if stored_commits(self.job, &self.assignment.lanes)? != self.commits {
                return Err(outage("the commits have changed: a copy was deleted, or another worker has taken over"));
            }
            self.checked = started;
        }
        if !moved.is_empty() {
            self.copying.writer.commit(&moved, &self.assignment.generation)?;
            self.commits.extend(moved);
            let (Counts { records, bytes, echoes }, row) =
                (std::mem::take(&mut self.copying.uncommitted), self.job.tally.row(&self.job.name));
            row.wrote(records, bytes, started.elapsed());
            row.skipped(echoes);
        }
        // Nothing of a source that was made anew is copied, so all of it is lag.
        let copied = |cursor: &Cursor| if cursor.next == resume::DIVERGED { 0 } else { cursor.next };
        *lock(&self.job.positions) = self.copying.all().map(|it| (it.lane.source.clone(), copied(it))).collect();
        Ok(())
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        *lock(&self.job.owned) = Arc::default();
    }
}

impl Copying<'_> {
    fn take(
        &mut self,
        record: &BorrowedMessage<'_>,
        reader: &BaseConsumer<Observer>,
        refusals: &Refusals,
    ) -> Result<(), Error> {
        let offset = record.offset();
        let cursor = self.cursors.get_mut(record.topic()).and_then(|topic| topic.get_mut(&record.partition()));
        let Some(cursor) = cursor.filter(|it| it.state == State::Moving && offset >= it.next) else { return Ok(()) };
        if self.copies.echoes_of.as_ref().is_some_and(|target_id| stamp::has_been_on(record, target_id)) {
            self.uncommitted.echoes += 1;
            cursor.next = offset + 1;
            return Ok(());
        }
        let Lane { source, target, .. } = &cursor.lane;
        let care = refusals.care_for(target, offset);
        match care {
            Care::None => {}
            Care::SendAlone => self.writer.flush()?,
            Care::Stop(code) => {
                let remedy = "Change that topic's settings, such as `max.message.bytes`, and send SIGHUP.";
                let refusal = format!("{} refuses the record at offset {offset}: {code}", target.topic);
                self.job.complain("refused", &format!("{source} is stopped: {refusal}. {remedy}"));
                (cursor.next, cursor.state) = (offset, State::Stopped);
                let paused = native_list([(source, Offset::Invalid)]).and_then(|list| reader.pause(&list));
                return paused.map_err(|error| client_error(&error));
            }
        }
        self.uncommitted.bytes += self.writer.send(record, target, &self.copies.source_id)?;
        self.uncommitted.records += 1;
        (cursor.next, cursor.is_written) = (offset + 1, true);
        if care == Care::SendAlone { self.writer.flush() } else { Ok(()) }
    }

    fn all(&self) -> impl Iterator<Item = &Cursor> {
        self.cursors.values().flat_map(BTreeMap::values)
    }
}

fn stored_commits(job: &Job, lanes: &[Lane]) -> Result<Offsets, Error> {
    let partitions: Vec<Partition> = lanes.iter().map(|lane| lane.target.clone()).collect();
    job.sides.target.cluster.committed(&partitions).map_err(|error| error.context("reading the link's commits"))
}

/// After these, librdkafka has left the log, or may go on past records that it could not read.
fn breaks_the_order(error: &KafkaError) -> bool {
    use Code::{AutoOffsetReset, BadCompression, BadMessage, InvalidMessage, NotImplemented, OffsetOutOfRange};
    matches!(
        error,
        KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(
                AutoOffsetReset | OffsetOutOfRange | BadCompression | BadMessage | InvalidMessage | NotImplemented
            )
    )
}
