//! A session of copying: one consumer and one producer, which last until the assignment changes or anything fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use replay_common::Error;
use replay_kafka::errors::ErrorClass;
use replay_kafka::{Client, Observer, Offsets, Partition, client_error, native_list, offsets_of, standalone_consumer};

use super::member::Assignment;
use super::producer::TransactionalProducer;
use super::rejections::{Handling, Rejected, Rejections};
use super::resume::{self, Start};
use crate::copies::{Copies, PartitionPair};
use crate::running_link::RunningLink;
use crate::{outage, stamp};

const TRANSACTION_LENGTH: Duration = Duration::from_millis(500);
/// How often an idle session checks that the group's commits have not changed under it.
const IDLE_CHECK: Duration = Duration::from_secs(3);

pub(super) struct Session<'a> {
    pub assignment: Arc<Assignment>,
    running: &'a RunningLink,
    reader: Client<BaseConsumer<Observer>>,
    copying: Copying<'a>,
    /// What the group must hold for our partitions.
    commits: Offsets,
    checked: Instant,
}

/// The state that each copied record changes.
struct Copying<'a> {
    running: &'a RunningLink,
    copies: &'a Copies,
    producer: TransactionalProducer<'a>,
    /// By the source's topic and partition.
    cursors: BTreeMap<String, BTreeMap<i32, Cursor>>,
    uncommitted: Counts,
}

struct Cursor {
    pair: PartitionPair,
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

impl<'a> Session<'a> {
    pub(super) fn start(
        running: &'a RunningLink,
        copies: &'a Copies,
        assignment: Arc<Assignment>,
        id: &str,
    ) -> Result<Self, Error> {
        let (source, target, partition_pairs) =
            (&running.sides.source, &running.sides.target, &assignment.partition_pairs);
        let producer = TransactionalProducer::open(target, id, copies.largest_batch, running.memory_limit / 2)?;
        let commits = stored_commits(running, partition_pairs)?;
        let starts = resume::starts(running, &copies.source_id, partition_pairs, &commits)?;

        let moving = partition_pairs.iter().zip(&starts).filter(|(_, start)| start.problem.is_none());
        let reader = standalone_consumer(&source.properties, &source.group)?;
        native_list(moving.map(|(pair, start)| (&pair.source, Offset::Offset(start.offset))))
            .and_then(|list| reader.assign(&list))
            .map_err(|error| client_error(&error))?;
        let mut cursors = BTreeMap::<String, BTreeMap<i32, Cursor>>::new();
        for (pair, Start { offset, problem }) in partition_pairs.iter().zip(starts) {
            problem
                .iter()
                .for_each(|it| running.report_problem("position", &format!("{} is stopped: {it}", pair.source)));
            let state = match problem {
                None => State::Moving,
                Some(_) if offset == resume::DIVERGED => State::Stopped,
                Some(_) => State::NeverStarted,
            };
            let cursor = Cursor { pair: pair.clone(), next: offset, state, is_written: false };
            cursors.entry(pair.source.topic.clone()).or_default().insert(pair.source.index, cursor);
        }
        tracing::info!(
            "link {}: assigned {} of {} partitions",
            running.name,
            partition_pairs.len(),
            copies.partition_pairs.len()
        );
        *running.owned.lock() = partition_pairs.as_slice().into();
        let copying = Copying { running, copies, producer, cursors, uncommitted: Counts::default() };
        Ok(Self { assignment, running, reader, copying, commits, checked: Instant::now() })
    }

    /// Copies for a moment and commits. No transaction is open after a success.
    pub(super) fn turn(&mut self, rejections: &Rejections) -> Result<(), Error> {
        let end = Instant::now() + TRANSACTION_LENGTH;
        let mut unreadable = None;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            match self.reader.poll(left) {
                Some(Ok(record)) => self.copying.take(&record, &self.reader, rejections)?,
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
        unreadable
            .map_or_else(|| self.reader.context().check(), Err)
            .map_err(|it| self.running.sides.source.located(it))
    }

    pub(super) fn has_stopped_partitions(&self) -> bool {
        self.copying.all().any(|cursor| cursor.state != State::Moving)
    }

    pub(super) fn abandon(mut self) -> Rejected {
        self.copying.producer.abandon()
    }

    fn commit(&mut self) -> Result<(), Error> {
        // The reader's position also passes the markers and aborted records that end a log.
        let read = self.reader.position().and_then(|list| offsets_of(&list)).map_err(|error| client_error(&error))?;
        let mut moved = Offsets::new();
        for cursor in self.copying.cursors.values_mut().flat_map(BTreeMap::values_mut) {
            if let (State::Moving, Some(&position)) = (cursor.state, read.get(&cursor.pair.source)) {
                cursor.next = cursor.next.max(position);
            }
            let is_new =
                cursor.state != State::NeverStarted && self.commits.get(&cursor.pair.target) != Some(&cursor.next);
            if std::mem::take(&mut cursor.is_written) || is_new {
                moved.insert(cursor.pair.target.clone(), cursor.next);
            }
        }
        let started = Instant::now();
        if !moved.is_empty() || self.checked.elapsed() >= IDLE_CHECK {
            // Deleting a target topic drops its commits. If it is recreated, copying must not go on from the middle.
            if stored_commits(self.running, &self.assignment.partition_pairs)? != self.commits {
                return Err(outage("the commits have changed: a copy was deleted, or another worker has taken over"));
            }
            self.checked = started;
        }
        if !moved.is_empty() {
            self.copying.producer.commit(&moved, &self.assignment.generation)?;
            self.commits.extend(moved);
            let (Counts { records, bytes, echoes }, row) =
                (std::mem::take(&mut self.copying.uncommitted), self.running.tally.row(&self.running.name));
            row.wrote(records, bytes, started.elapsed());
            row.skipped(echoes);
        }
        // Nothing of a source that was made anew is copied, so all of it is lag.
        let copied = |cursor: &Cursor| if cursor.next == resume::DIVERGED { 0 } else { cursor.next };
        *self.running.positions.lock() = self.copying.all().map(|it| (it.pair.source.clone(), copied(it))).collect();
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.running.owned.lock() = Arc::default();
    }
}

impl Copying<'_> {
    fn take(
        &mut self,
        record: &BorrowedMessage<'_>,
        reader: &BaseConsumer<Observer>,
        rejections: &Rejections,
    ) -> Result<(), Error> {
        let offset = record.offset();
        let cursor = self.cursors.get_mut(record.topic()).and_then(|topic| topic.get_mut(&record.partition()));
        let Some(cursor) = cursor.filter(|it| it.state == State::Moving && offset >= it.next) else { return Ok(()) };
        if self.copies.echoes_of.as_ref().is_some_and(|target_id| stamp::has_been_on(record, target_id)) {
            self.uncommitted.echoes += 1;
            cursor.next = offset + 1;
            return Ok(());
        }
        let PartitionPair { source, target, .. } = &cursor.pair;
        let handling = rejections.handling_of(target, offset);
        match handling {
            Handling::None => {}
            Handling::SendAlone => self.producer.flush()?,
            Handling::Stop(code) => {
                let remedy = "Change that topic's settings, such as `max.message.bytes`, and send SIGHUP.";
                let rejection = format!("{} refuses the record at offset {offset}: {code}", target.topic);
                self.running.report_problem("refused", &format!("{source} is stopped: {rejection}. {remedy}"));
                (cursor.next, cursor.state) = (offset, State::Stopped);
                let paused = native_list([(source, Offset::Invalid)]).and_then(|list| reader.pause(&list));
                return paused.map_err(|error| client_error(&error));
            }
        }
        self.uncommitted.bytes += self.producer.send(record, target, &self.copies.source_id)?;
        self.uncommitted.records += 1;
        (cursor.next, cursor.is_written) = (offset + 1, true);
        if handling == Handling::SendAlone { self.producer.flush() } else { Ok(()) }
    }

    fn all(&self) -> impl Iterator<Item = &Cursor> {
        self.cursors.values().flat_map(BTreeMap::values)
    }
}

fn stored_commits(running: &RunningLink, partition_pairs: &[PartitionPair]) -> Result<Offsets, Error> {
    let partitions: Vec<Partition> = partition_pairs.iter().map(|pair| pair.target.clone()).collect();
    running.sides.target.cluster.committed(&partitions).map_err(|error| error.context("reading the link's commits"))
}

/// After these, librdkafka has left the log, or may go on past records that it could not read.
fn breaks_the_order(error: &KafkaError) -> bool {
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(ErrorClass::of_error(error), ErrorClass::OutsideLog | ErrorClass::Corrupt)
}
