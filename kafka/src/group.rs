//! A consumer group as a command sees it: from outside, and without a long wait for brokers that are down. Its calls block.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use replay_common::retry::{at_once, retry_blocking};
use replay_common::text::plural;
use replay_common::{Error, ErrorKind};
use serde::Serialize;

use crate::errors::ErrorClass;
use crate::{Answers, Cluster, Commit, Commits, Note, Offsets, Partition, Properties, RawCommit, Unavailable};

/// How long new attempts are made at brokers that have not answered yet, or did not last time.
const RETRY_FOR: Duration = Duration::from_secs(5);
/// The same at brokers that do answer, and may be electing a leader or loading the group.
const RETRY_FOR_WHEN_UP: Duration = Duration::from_secs(20);
/// The same for a partition that has no leader at all, or is so new that a broker has not heard of it.
const RETRY_FOR_WHEN_OFFLINE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(200);
const STOPPED_ANSWERING: &str = "Some broker answered: another may be down or overloaded. Try again later.";

pub struct Group {
    pub name: String,
    cluster: Cluster,
    is_up: AtomicBool,
    /// The partitions that were still unavailable after the last wait, and are not waited for again.
    given_up: Mutex<Unavailable>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GroupMember {
    pub host: String,
    pub client_id: String,
}

/// Where a partition without a committed offset starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
}

/// Where a group stands in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub start: i64,
    pub end: i64,
    pub committed: Option<i64>,
    /// The commit lies past the log, open transactions included.
    pub is_beyond: bool,
}

pub type Positions = BTreeMap<Partition, Position>;

/// Where a group stands in the logs that answer.
pub struct GroupState {
    pub positions: Positions,
    /// Of the partitions that have a commit.
    pub notes: BTreeMap<Partition, Note>,
    pub unavailable: Unavailable,
}

impl GroupState {
    /// How many messages were deleted unread, whether or not a worker has moved past them.
    pub fn missed(&self, partition: &Partition) -> u64 {
        self.positions.get(partition).map_or(0, |it| it.missed()) + self.notes.get(partition).map_or(0, |it| it.missed)
    }

    /// Whether the log was truncated or recreated after the group had read from it.
    pub fn was_truncated(&self, partition: &Partition) -> bool {
        self.positions.get(partition).is_some_and(|it| it.is_beyond)
            || self.notes.get(partition).is_some_and(|it| it.truncations > 0)
    }
}

impl Position {
    /// Where a worker would begin now.
    pub fn next(self, start_at: StartAt) -> i64 {
        match (self.committed, start_at) {
            (Some(committed), _) if !self.is_beyond => committed.max(self.start),
            (None, StartAt::Latest) => self.end,
            _ => self.start,
        }
    }

    pub fn lag(self, start_at: StartAt) -> u64 {
        u64::try_from(self.end - self.next(start_at)).unwrap_or(0)
    }

    /// How many messages were deleted before the group read them.
    pub fn missed(self) -> u64 {
        self.committed.and_then(|committed| u64::try_from(self.start - committed).ok()).unwrap_or(0)
    }
}

impl Group {
    pub fn new(properties: &Properties, name: &str) -> Result<Self, Error> {
        let (is_up, given_up) = Default::default();
        Ok(Self { name: name.to_owned(), cluster: Cluster::new(properties, name)?, is_up, given_up })
    }

    /// Repeats `call` through an outage of a few seconds.
    pub fn ask<T>(&self, call: impl Fn(&Cluster) -> Result<T, Error>) -> Result<T, Error> {
        let deadline = Instant::now() + if self.is_up.load(Ordering::Relaxed) { RETRY_FOR_WHEN_UP } else { RETRY_FOR };
        let policy = |error: &Error| (error.kind() == ErrorKind::Outage && Instant::now() < deadline).then_some(PAUSE);
        let result = retry_blocking(policy, || call(&self.cluster));
        let was_up = self.is_up.swap(result.is_ok(), Ordering::Relaxed);
        result.map_err(|error| match error.kind() {
            ErrorKind::Outage if was_up && error.remedy() != Some(Unavailable::REMEDY) => {
                error.with_remedy(STOPPED_ANSWERING)
            }
            _ => error,
        })
    }

    /// Of every one of the partitions, or an outage that names those which cannot answer.
    pub fn positions(&self, partitions: &[Partition]) -> Result<Positions, Error> {
        let GroupState { positions, unavailable, .. } = self.group_state(partitions)?;
        unavailable.check().map(|()| positions)
    }

    /// Waits for an election, but only once for the same partitions.
    pub fn group_state(&self, partitions: &[Partition]) -> Result<GroupState, Error> {
        let started = Instant::now();
        loop {
            let group_state = self.look_at(partitions)?;
            let longest =
                if group_state.unavailable.may_be_electing() { RETRY_FOR_WHEN_UP } else { RETRY_FOR_WHEN_OFFLINE };
            let is_known = group_state.unavailable.0.keys().all(|it| self.given_up.lock().contains(it));
            if is_known || started.elapsed() >= longest {
                self.given_up.lock().clone_from(&group_state.unavailable);
                return Ok(group_state);
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn look_at(&self, partitions: &[Partition]) -> Result<GroupState, Error> {
        // Starts, commits, ends: in this order, a group that moves meanwhile never seems to be outside a log.
        let starts = self.ask(|cluster| cluster.available_starts(partitions))?;
        let commits = self.commits(partitions)?;
        let ends = self.ask(|cluster| cluster.available_ends(&starts.unavailable.others(partitions)))?;
        let offsets: Offsets = commits.found.iter().map(|(it, commit)| (it.clone(), commit.offset)).collect();
        let beyond = self.ask(|cluster| cluster.available_beyond(&offsets, &ends.found))?;
        let unavailable = [commits.unavailable, beyond.unavailable, ends.unavailable, starts.unavailable];
        let unavailable = Unavailable(unavailable.into_iter().flat_map(|it| it.0).collect());
        let position = |it: Partition| {
            let (Some(&start), Some(&end)) = (starts.found.get(&it), ends.found.get(&it)) else {
                let unknown = Error::new(ErrorKind::Outage, format!("{it}: the brokers do not say where its log ends"));
                return Err(unknown.with_remedy("Try again once the partition has a leader."));
            };
            let (committed, is_beyond) = (offsets.get(&it).copied(), beyond.found.contains_key(&it));
            Ok((it, Position { start, end, committed, is_beyond }))
        };
        let positions = unavailable.others(partitions).into_iter().map(position).collect::<Result<_, _>>()?;
        let notes = commits.found.into_iter().map(|(partition, commit)| (partition, commit.note)).collect();
        Ok(GroupState { positions, notes, unavailable })
    }

    /// `None` if the brokers do not tell. The question goes to all of them, so one that is down must not fail a command.
    pub fn members(&self) -> Option<Vec<GroupMember>> {
        let list = || self.cluster.ask(|client, timeout| client.fetch_group_list(Some(&self.name), timeout));
        // Try twice: a broker that is down may have left the metadata by then.
        let listed = retry_blocking(at_once(1, |_| true), list);
        let listed = listed.inspect_err(|error| tracing::debug!("cannot list the group's members: {error}")).ok()?;
        // This request calls a group dead if it uses `group.protocol: consumer`.
        if listed.groups().iter().any(|group| group.state() == "Dead") {
            return None;
        }
        let members = listed.groups().iter().flat_map(|group| group.members()).map(|member| GroupMember {
            host: member.client_host().trim_start_matches('/').to_owned(),
            client_id: member.client_id().to_owned(),
        });
        let mut members: Vec<_> = members.collect();
        members.sort_unstable();
        Some(members)
    }

    pub fn check_is_stopped(&self) -> Result<(), Error> {
        match self.members().map_or(0, |members| members.len()) {
            0 => Ok(()),
            count => Err(self.is_running(&plural(count as u64, "member"))),
        }
    }

    /// Of the partitions that answer.
    pub fn commits(&self, partitions: &[Partition]) -> Result<Answers<Commit>, Error> {
        self.ask(|cluster| cluster.available_commits(partitions))
    }

    pub fn commit(&self, commits: &Commits) -> Result<(), Error> {
        let raw = |commit: &Commit| RawCommit { offset: commit.offset, metadata: commit.metadata() };
        let commits = commits.iter().map(|(partition, commit)| (partition.clone(), raw(commit))).collect();
        if self.commit_if_stopped(&commits)? { Ok(()) } else { Err(self.is_running("members")) }
    }

    /// Commits in one request. The brokers refuse it if the group has members, so none can join unnoticed.
    /// Metadata that is too long for them is left out.
    pub fn commit_if_stopped(&self, commits: &BTreeMap<Partition, RawCommit>) -> Result<bool, Error> {
        let offsets: Offsets = commits.iter().map(|(partition, commit)| (partition.clone(), commit.offset)).collect();
        let accepted = self.ask(|cluster| {
            cluster.ask(|client, _| {
                let send = |with_metadata: bool| {
                    let mut list = TopicPartitionList::new();
                    for (partition, RawCommit { offset, metadata }) in commits {
                        let mut element = list.add_partition(&partition.topic, partition.index);
                        element.set_offset(Offset::Offset(*offset))?;
                        if with_metadata && !metadata.is_empty() {
                            element.set_metadata(metadata);
                        }
                    }
                    client.commit(&list, CommitMode::Sync)
                };
                let sent = send(true).or_else(|error| match error.rdkafka_error_code() {
                    Some(Code::OffsetMetadataTooLarge) => send(false),
                    _ => Err(error),
                });
                sent.map(|()| true).or_else(|error| match ErrorClass::of_error(&error) {
                    ErrorClass::NotMember => Ok(false),
                    _ => Err(error),
                })
            })
        })?;
        if !accepted {
            return Ok(false);
        }
        // A worker may have started since.
        let partitions: Vec<Partition> = offsets.keys().cloned().collect();
        let committed = self.ask(|cluster| cluster.committed(&partitions))?;
        match partitions.iter().find(|it| committed.get(it) != offsets.get(it)) {
            None => Ok(true),
            Some(partition) => Err(Error::setup(
                format!("{partition}: the group does not have the new offset"),
                "Check that no worker has started and that this user may read the topic, and run again.",
            )),
        }
    }

    fn is_running(&self, members: &str) -> Error {
        Error::setup(
            format!("the group {} has {members}, so its offsets cannot be changed", self.name),
            "Stop its workers. One that was killed, or has a `group.instance.id`, counts until its session times out.",
        )
    }
}

#[cfg(test)]
mod tests {
    use StartAt::{Earliest, Latest};

    use super::*;

    #[test]
    fn the_lag_is_what_a_worker_would_read() {
        for (committed, is_beyond, start_at, lag, missed) in [
            (Some(14), false, Latest, 6, 0),
            (None, false, Earliest, 10, 0),
            (None, false, Latest, 0, 0),
            (Some(3), false, Earliest, 10, 7),
            (Some(25), false, Earliest, 0, 0),
            (Some(25), true, Latest, 10, 0),
        ] {
            let position = Position { start: 10, end: 20, committed, is_beyond };
            assert_eq!((position.lag(start_at), position.missed()), (lag, missed), "{position:?}");
        }
    }
}
