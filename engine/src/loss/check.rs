//! Reads messages from Kafka, and asks the storage for their objects. Its calls block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;
use replay_common::{Error, ErrorKind};
use replay_kafka::{
    Commit, Commits, Expectation, Group, Partition, Positions, Properties, Record, Spans, StartAt, read_excerpts,
};
use replay_model::ObjectType;
use replay_storage::{Entry, Storage};
use tokio::runtime::Handle;

use super::Certainty::Certain;
use super::evidence::{Answer, first_loss};
use super::{Findings, Loss};
use crate::handler::Decoder;
use crate::journal::kafka::{MessagePosition, Subscription, Tombstones};
use crate::takedowns::Removals;

/// A loss strikes every partition that was being written, so a few of each topic show it.
const PARTITIONS_PER_TOPIC: usize = 4;
/// Together with [`LARGEST_MESSAGE`], this bounds the memory.
const PARTITIONS_AT_ONCE: usize = 64;
const LARGEST_MESSAGE: usize = 256 << 10;
/// How far past an absent object its tombstone is looked for.
const TOMBSTONE_REACH: i64 = 5000;
const STORAGE_DEADLINE: Duration = Duration::from_secs(10);

pub struct LossCheck {
    /// It must not wait out outages. `None` once the worker has ended.
    pub storage: Mutex<Option<Arc<dyn Storage>>>,
    pub decoder: Decoder,
    pub removals: Option<Arc<dyn Removals>>,
    /// The librdkafka properties of a worker's consumer.
    pub properties: Properties,
    pub start_at: StartAt,
    pub runtime: Handle,
}

/// One run of a check, on logs whose bounds are known.
pub(super) struct CheckRun<'a> {
    check: &'a LossCheck,
    group: &'a Group,
    subscription: &'a Subscription,
    commits: &'a Commits,
    pub positions: Positions,
}

/// A message with a good object.
struct Question {
    partition: Partition,
    record: Record,
    object: Entry,
    expectation: Expectation,
}

pub(super) type Answers = BTreeMap<Partition, Vec<Answer>>;

impl LossCheck {
    /// Samples the partitions, at the group's present commits.
    pub fn run(&self, group: &Group, topics: &Subscription) -> Result<Findings, Error> {
        self.sample(group, topics, &group.commits(&topics.partitions)?.found)
    }

    /// Asks about each of these partitions.
    pub fn run_on_all(&self, group: &Group, topics: &Subscription, commits: &Commits) -> Result<Findings, Error> {
        self.check_run(group, topics, commits)?.findings()
    }

    pub(super) fn sample(&self, group: &Group, topics: &Subscription, commits: &Commits) -> Result<Findings, Error> {
        let findings = self.run_on_all(group, topics, &chosen(commits, &mut fastrand::Rng::new()))?;
        if findings.sampled == 0 && findings.losses.is_empty() {
            findings.check_all_were_read()?;
        }
        Ok(findings)
    }

    pub(super) fn check_run<'a>(
        &'a self,
        group: &'a Group,
        subscription: &'a Subscription,
        commits: &'a Commits,
    ) -> Result<CheckRun<'a>, Error> {
        let positions = group.group_state(&Vec::from_iter(commits.keys().cloned()))?.positions;
        Ok(CheckRun { check: self, group, subscription, commits, positions })
    }

    /// The places in `objects`, which may be of any types, of those that the storage lacks though nobody removed them.
    pub(super) fn lost(&self, objects: &[Entry]) -> Result<Vec<usize>, Error> {
        let missing = self.missing(objects)?;
        self.not_removed(objects, missing)
    }

    fn not_removed(&self, objects: &[Entry], places: Vec<usize>) -> Result<Vec<usize>, Error> {
        let Some(removals) = self.removals.as_ref().filter(|_| !places.is_empty()) else { return Ok(places) };
        let asked = Vec::from_iter(places.iter().map(|place| objects[*place].clone()));
        let removed = self.runtime.block_on(removals.removed(&asked))?;
        Ok(places.into_iter().zip(removed).filter(|(_, is_removed)| !is_removed).map(|(place, _)| place).collect())
    }

    fn missing(&self, objects: &[Entry]) -> Result<Vec<usize>, Error> {
        let storage = self.storage.lock().clone();
        let storage = storage.ok_or_else(|| Error::new(ErrorKind::Outage, "the worker has ended"))?;
        let mut missing = Vec::new();
        for object_type in ObjectType::ALL {
            let of_type = objects.iter().cloned().enumerate().filter(|(_, it)| it.object_type() == object_type);
            let (places, batch): (Vec<usize>, Vec<Entry>) = of_type.unzip();
            if !batch.is_empty() {
                let asked = async { tokio::time::timeout(STORAGE_DEADLINE, storage.missing(&batch)).await };
                let late = |_| Error::new(ErrorKind::Outage, "the storage does not answer");
                missing.extend(self.runtime.block_on(asked).map_err(late)??.iter().filter_map(|it| places.get(*it)));
            }
        }
        missing.sort_unstable();
        Ok(missing)
    }
}

impl CheckRun<'_> {
    /// Asks about every window of every commit.
    pub(super) fn findings(&self) -> Result<Findings, Error> {
        let mut windows: Vec<_> =
            self.commits.iter().map(|(it, commit)| (it, commit.coverage.windows(commit.offset).into_iter())).collect();
        let mut findings = Findings::default();
        loop {
            let next = windows.iter_mut().filter_map(|(partition, left)| Some(((*partition).clone(), left.next()?)));
            let is_open = |it: &Partition| !findings.losses.contains_key(it) && !findings.unread.contains(it);
            let spans: Spans = next.filter(|(it, _)| is_open(it)).collect();
            if spans.is_empty() {
                break;
            }
            let answers = self.ask(&spans, usize::MAX, TOMBSTONE_REACH)?;
            findings.unread.extend(spans.into_keys().filter(|partition| !answers.contains_key(partition)));
            for (partition, answers) in answers {
                findings.objects += answers.len() as u64;
                let loss = first_loss(&answers).map(|(offset, certainty)| (partition, Loss { offset, certainty }));
                findings.losses.extend(loss);
            }
        }
        // A loss in the commit's note still counts if its message can no longer be read.
        for (partition, commit) in self.commits {
            let is_out_of_reach = |lost: &&i64| {
                findings.unread.contains(partition) || self.positions.get(partition).is_some_and(|it| **lost < it.start)
            };
            if let Some(&offset) = commit.coverage.lost.first().filter(is_out_of_reach) {
                findings.losses.entry(partition.clone()).or_insert(Loss { offset, certainty: Certain });
            }
        }
        findings.sampled = self.commits.len() - findings.unread.len();
        Ok(findings)
    }

    /// Looks up the objects of each span's first `most` messages. A partition that cannot be read is left out.
    pub(super) fn ask(&self, spans: &Spans, most: usize, tombstone_reach: i64) -> Result<Answers, Error> {
        let mut answers = Answers::new();
        for spans in Vec::from_iter(spans.clone()).chunks(PARTITIONS_AT_ONCE) {
            let is_small = |message: &BorrowedMessage| message.payload().is_some_and(|it| it.len() <= LARGEST_MESSAGE);
            let mut questions = Vec::new();
            for (partition, records) in self.read(spans.iter().cloned().collect(), most, is_small)? {
                questions.extend(records.into_iter().filter_map(|record| self.question(&partition, record)));
                answers.insert(partition, Vec::new());
            }
            let objects = Vec::from_iter(questions.iter().map(|it| it.object.clone()));
            let missing = self.check.missing(&objects)?;
            let lost = self.check.not_removed(&objects, missing.clone())?;
            let tombstones = self.tombstones_after(lost.iter().map(|place| &questions[*place]), tombstone_reach)?;
            for (place, Question { partition, record, object, expectation }) in questions.into_iter().enumerate() {
                let (Record { offset, time, key, value }, is_stored) = (record, missing.binary_search(&place).is_err());
                let (is_lost, value) = (lost.binary_search(&place).is_ok(), value.unwrap_or_default());
                let place = MessagePosition { partition: &partition, offset, time };
                if is_stored || (is_lost && !tombstones.withdraw(object.object_type(), key.as_deref(), &value, &place))
                {
                    answers.entry(partition).or_default().push(Answer { offset, expectation, is_stored });
                }
            }
        }
        Ok(answers)
    }

    /// `None` if the storage is not expected to have it.
    fn question(&self, partition: &Partition, record: Record) -> Option<Question> {
        let expectation = self.commits.get(partition)?.coverage.expectation(record.offset);
        if expectation == Expectation::NotStored
            || (expectation == Expectation::Unknown && self.check.start_at == StartAt::Latest)
        {
            return None;
        }
        let object = self.check.decoder.message(self.type_of(partition)?, record.value.as_ref()?).ok()?;
        Some(Question { partition: partition.clone(), record, object, expectation })
    }

    fn tombstones_after<'q>(
        &self,
        absent: impl Iterator<Item = &'q Question>,
        reach: i64,
    ) -> Result<Tombstones, Error> {
        let mut spans = Spans::new();
        for Question { partition, record, .. } in absent {
            spans.entry(partition.clone()).or_insert(record.offset..record.offset.saturating_add(reach));
        }
        let mut tombstones = Tombstones::default();
        for (partition, records) in self.read(spans, usize::MAX, |message| message.payload().is_none())? {
            let Some(object_type) = self.type_of(&partition) else { continue };
            for Record { offset, time, key, .. } in records {
                tombstones.note(object_type, key.as_deref(), &MessagePosition { partition: &partition, offset, time });
            }
        }
        Ok(tombstones)
    }

    fn read(
        &self,
        spans: Spans,
        most: usize,
        wanted: impl Fn(&BorrowedMessage) -> bool,
    ) -> Result<BTreeMap<Partition, Vec<Record>>, Error> {
        let within_the_logs = spans.into_iter().filter_map(|(partition, span)| {
            let log = self.positions.get(&partition)?;
            // A log that ends before its commit was recreated, and the commit says nothing of it.
            let end = if log.is_beyond { log.start } else { span.end.min(log.end) };
            Some((partition, span.start.max(log.start)..end))
        });
        read_excerpts(&self.check.properties, &self.group.name, within_the_logs.collect(), most, wanted)
    }

    fn type_of(&self, partition: &Partition) -> Option<ObjectType> {
        self.subscription.topics.get(&partition.topic).map(|topic| topic.object_type)
    }
}

/// Of each topic, every partition with a known loss, then random ones up to [`PARTITIONS_PER_TOPIC`].
fn chosen(commits: &Commits, rng: &mut fastrand::Rng) -> Commits {
    let mut all: Vec<(&Partition, &Commit)> = commits.iter().filter(|(_, commit)| commit.offset > 0).collect();
    rng.shuffle(&mut all);
    all.sort_by_key(|(partition, commit)| (&partition.topic, commit.coverage.lost.is_empty()));
    let few = all.chunk_by(|a, b| a.0.topic == b.0.topic).flat_map(|topic| {
        topic
            .iter()
            .take(topic.partition_point(|(_, commit)| !commit.coverage.lost.is_empty()).max(PARTITIONS_PER_TOPIC))
    });
    few.map(|(partition, commit)| ((*partition).clone(), (*commit).clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_partitions_of_each_topic_are_chosen_and_always_a_known_loss() {
        let partition = |topic: &str, index| Partition { topic: topic.into(), index };
        let all = ["a", "b"].into_iter().flat_map(|topic| (0..256).map(move |index| partition(topic, index)));
        let mut commits: Commits = all.map(|it| (it, Commit::read(100, ""))).collect();
        commits.get_mut(&partition("b", 77)).unwrap().coverage.lose(3);

        let chosen = chosen(&commits, &mut fastrand::Rng::with_seed(1));

        assert_eq!(chosen.keys().map(|it| &*it.topic).collect::<String>(), "aaaabbbb");
        assert!(chosen.contains_key(&partition("b", 77)));
    }
}
