//! A session of copying: one consumer and one producer, which last until the assignment changes or anything fails.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use replay_common::{Error, ErrorKind};
use replay_kafka::errors::ErrorClass;
use replay_kafka::{
    Client, Observer, Partition, client_error, first_few, native_list, offsets_of, standalone_consumer,
};

use super::backlog::Backlog;
use super::cursors::{Counts, Cursor, Cursors};
use super::member::Assignment;
use super::producer::TransactionalProducer;
use super::rejections::{Rejected, Rejections};
use super::resume;
use crate::copies::{Copies, PartitionPair};
use crate::progress::{self, Cause, Progress, Stop};
use crate::running_link::RunningLink;
use crate::{outage, stamp};

const TRANSACTION_LENGTH: Duration = Duration::from_millis(500);
/// How often an idle session checks that the group's commits have not changed under it.
const IDLE_CHECK: Duration = Duration::from_secs(3);
/// How often the partitions that were unavailable are asked again.
const AVAILABILITY_CHECK: Duration = Duration::from_secs(5);

pub(super) struct Session<'a> {
    pub assignment: Arc<Assignment>,
    running: &'a RunningLink,
    reader: Client<BaseConsumer<Observer>>,
    cursors: Cursors<'a>,
    /// What the group must hold for our partitions.
    commits: BTreeMap<Partition, Progress>,
    checked: Instant,
    asked_for_unavailable: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn start(
        running: &'a RunningLink,
        copies: &'a Copies,
        assignment: Arc<Assignment>,
        id: &Cell<u64>,
        rejections: &Rejections,
    ) -> Result<Self, Error> {
        let (source, target, pairs) = (&running.sides.source, &running.sides.target, &assignment.partition_pairs);
        let name = format!("{}.{:016x}", target.group, id.get());
        let producer = TransactionalProducer::open(target, &name, copies.largest_batch)
            .inspect_err(|_| id.set(fastrand::u64(..)))?;
        let commits = progress::stored(target, pairs)?;
        let cursor = |(pair, mut progress): (&PartitionPair, Progress)| {
            let mut is_moving = progress.note.stop.as_ref().is_none_or(|stop| stop.cause.is_tried_again());
            if let Some(stop) =
                rejections.unreadable.get(&pair.source).filter(|it| is_moving && it.offset == progress.next)
            {
                (progress.note.stop, is_moving) = (Some(stop.clone()), false);
            }
            Cursor { pair: pair.clone(), progress, is_moving, is_written: false }
        };
        let starts = resume::starts(running, &copies.source_id, pairs, &commits)?;
        let cursors = Cursors::new(running, copies, producer, pairs.iter().zip(starts).map(cursor).collect());
        if cursors.all().all(Cursor::is_unavailable) {
            publish(running, &cursors);
            return Err(outage(first_few(stops(&cursors).iter().map(|(it, stop)| format!("{it}: {}", stop.detail)))));
        }

        let reader = standalone_consumer(&source.properties, &source.group)?;
        let moving = cursors.all().filter(|it| it.is_moving);
        native_list(moving.map(|it| (&it.pair.source, Offset::Offset(it.progress.next))))
            .and_then(|list| reader.assign(&list))
            .map_err(|error| client_error(&error))?;
        // Else librdkafka looks for the leaders only at its next tick.
        replay_kafka::fetch_metadata(&reader, None, TRANSACTION_LENGTH).ok();
        tracing::info!(
            "link {}: assigned {} of {} partitions",
            running.name,
            pairs.len(),
            copies.partition_pairs.len()
        );
        let now = Instant::now();
        Ok(Self { assignment, running, reader, cursors, commits, checked: now, asked_for_unavailable: now })
    }

    /// Copies for a moment and commits. No transaction is open after a success.
    pub(super) fn turn(&mut self, rejections: &mut Rejections) -> Result<(), Error> {
        let broken = self.copy_until(Instant::now() + TRANSACTION_LENGTH, rejections)?;
        self.commit()?;
        if broken.as_ref().is_some_and(|error| ErrorClass::of_error(error).is_unreadable()) {
            rejections.unreadable.extend(self.find_unreadable()?);
        }
        let observer = self.reader.context();
        let outcome = broken.map_or_else(|| observer.check(), |error| Err(observer.explain(&error)));
        outcome.map_err(|error| self.running.sides.source.located(error))
    }

    /// Sends all that it reads. It ends early at an error that [`breaks_the_order`], which it returns.
    fn copy_until(&mut self, end: Instant, rejections: &mut Rejections) -> Result<Option<KafkaError>, Error> {
        let Self { reader, cursors, running, .. } = self;
        let (mut backlog, mut broken, mut is_over) = (Backlog::new(), None, false);
        while !is_over || backlog.bytes() > 0 {
            while !is_over && backlog.bytes() < running.memory_limit / 3 {
                match reader.poll(Duration::ZERO).or_else(|| reader.poll(end.checked_duration_since(Instant::now())?)) {
                    Some(Ok(record)) => {
                        let size = stamp::size_with_stamp(&record);
                        backlog.push((record.topic_ptr(), record.partition()), record, size);
                    }
                    Some(Err(error)) if breaks_the_order(&error) => (broken, is_over) = (Some(error), true),
                    // librdkafka connects again by itself, and the listing of topics reports the outage.
                    Some(Err(_)) => {}
                    None => is_over = true,
                }
            }
            backlog.round(cursors.producer.batch_size, |record| cursors.take(&record, reader, rejections))?;
            cursors.producer.flush()?;
            is_over |= Instant::now() >= end;
        }
        Ok(broken)
    }

    /// Of the partitions that are not moving, by the source's partition.
    pub(super) fn stops(&self) -> Vec<(&Partition, &Stop)> {
        stops(&self.cursors)
    }

    /// Whether a partition that could not answer can now, so that a new session would copy it.
    pub(super) fn has_regained_a_partition(&mut self) -> bool {
        if self.asked_for_unavailable.elapsed() < AVAILABILITY_CHECK {
            return false;
        }
        let pairs: Vec<_> = self.cursors.all().filter(|it| it.is_unavailable()).map(|it| it.pair.clone()).collect();
        let is_back = || {
            let (sides, sources) = (&self.running.sides, Vec::from_iter(pairs.iter().map(|it| it.source.clone())));
            let (ends, unwritable) = (sides.source.cluster.available_ends(&sources)?, sides.target.unwritable(&pairs)?);
            Ok::<_, Error>(ends.found.keys().any(|partition| !unwritable.contains_key(partition)))
        };
        let is_back = !pairs.is_empty() && is_back().unwrap_or(false);
        self.asked_for_unavailable = Instant::now();
        is_back
    }

    pub(super) fn abandon(mut self) -> Rejected {
        self.cursors.producer.abandon()
    }

    fn commit(&mut self) -> Result<(), Error> {
        // The reader's position also passes the markers and aborted records that end a log.
        let read = self.reader.position().and_then(|list| offsets_of(&list)).map_err(|error| client_error(&error))?;
        let mut moved = BTreeMap::new();
        for cursor in self.cursors.all_mut().filter(|it| !it.is_unavailable()) {
            if let Some(&position) = read.get(&cursor.pair.source).filter(|_| cursor.is_moving) {
                cursor.advance(position);
            }
            if std::mem::take(&mut cursor.is_written) || self.commits.get(&cursor.pair.target) != Some(&cursor.progress)
            {
                moved.insert(cursor.pair.target.clone(), cursor.progress.clone());
            }
        }
        let (running, started) = (self.running, Instant::now());
        if !moved.is_empty() || self.checked.elapsed() >= IDLE_CHECK {
            // Deleting a target topic drops its commits. If it is recreated, copying must not go on from the middle.
            if progress::stored(&running.sides.target, &self.assignment.partition_pairs)? != self.commits {
                return Err(outage("the commits have changed: a copy was deleted, or another worker has taken over"));
            }
            self.checked = started;
        }
        if !moved.is_empty() {
            self.cursors.producer.commit(&moved, &self.assignment.generation)?;
            self.commits.extend(moved);
            let Counts { records, bytes, echoes } = std::mem::take(&mut self.cursors.uncommitted);
            let row = running.tally.row(&running.name);
            row.wrote(records, bytes, started.elapsed());
            row.skipped(echoes);
        }
        publish(running, &self.cursors);
        let mut owned = running.owned.lock();
        if owned.is_empty() {
            *owned = self.assignment.partition_pairs.as_slice().into();
        }
        Ok(())
    }

    /// The error of a fetch does not name its partition, so each one's next record is fetched apart from the others.
    fn find_unreadable(&self) -> Result<BTreeMap<Partition, Stop>, Error> {
        let source = &self.running.sides.source;
        let moving: Vec<&Cursor> = self.cursors.all().filter(|it| it.is_moving).collect();
        let ends =
            source.cluster.available_ends(&Vec::from_iter(moving.iter().map(|it| it.pair.source.clone())))?.found;
        let unreadable = moving.into_iter().filter_map(|cursor| {
            self.running.beat();
            let (partition, offset) = (&cursor.pair.source, cursor.progress.next);
            let error =
                source.scanner.scan(partition, offset..*ends.get(partition)?, |_| ControlFlow::Break(())).err()?;
            let detail = format!("the batch at offset {offset} cannot be read: {}", error.causes().last()?);
            let stop = Stop { offset, cause: Cause::Unreadable, detail };
            (error.kind() == ErrorKind::Refused).then(|| (partition.clone(), stop))
        });
        Ok(unreadable.collect())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.running.owned.lock() = Arc::default();
    }
}

fn stops<'a>(cursors: &'a Cursors<'_>) -> Vec<(&'a Partition, &'a Stop)> {
    let stopped = cursors.all().filter(|it| !it.is_moving);
    stopped.filter_map(|it| Some((&it.pair.source, it.progress.note.stop.as_ref()?))).collect()
}

/// No transaction may be open.
fn publish(running: &RunningLink, cursors: &Cursors<'_>) {
    *running.positions.lock() = cursors.all().map(|it| (it.pair.source.clone(), it.progress.clone())).collect();
}

/// After these, librdkafka has left the log, cannot go on in it, or may go on past records that it could not read.
fn breaks_the_order(error: &KafkaError) -> bool {
    let class = ErrorClass::of_error(error);
    matches!(error, KafkaError::MessageConsumptionFatal(_)) || class == ErrorClass::OutsideLog || class.is_unreadable()
}
