//! A consumer group as a command sees it: from outside, and with little patience for brokers that are down. Its calls block.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use replay_backends::kafka::Properties;
use replay_backends::{Error, ErrorKind};
use serde::Serialize;

use super::{Cluster, Offsets, Partition, native_list};
use crate::config::StartAt;
use crate::telemetry::text::plural;

/// How long new attempts are made at brokers that have not answered yet, or did not last time.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same at brokers that do answer, and may be electing a leader or loading the group.
const PATIENCE_WHEN_UP: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(200);
const STOPPED_ANSWERING: &str = "Some broker answered: another may be down or overloaded. Try again later.";

pub(crate) struct Group {
    pub name: String,
    cluster: Cluster,
    is_up: AtomicBool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct GroupMember {
    pub host: String,
    pub client_id: String,
}

/// Where a group stands in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub start: i64,
    pub end: i64,
    pub committed: Option<i64>,
    /// The commit lies past the log, open transactions included.
    pub is_beyond: bool,
}

pub(crate) type Positions = BTreeMap<Partition, Position>;

impl Position {
    /// Where a worker would begin now.
    pub(crate) fn next(self, start_at: StartAt) -> i64 {
        match (self.committed, start_at) {
            (Some(committed), _) if !self.is_beyond => committed.max(self.start),
            (None, StartAt::Latest) => self.end,
            _ => self.start,
        }
    }

    pub(crate) fn lag(self, start_at: StartAt) -> u64 {
        u64::try_from(self.end - self.next(start_at)).unwrap_or(0)
    }

    /// How many messages were deleted before the group read them.
    pub(crate) fn missed(self) -> u64 {
        self.committed.and_then(|committed| u64::try_from(self.start - committed).ok()).unwrap_or(0)
    }
}

impl Group {
    pub(crate) fn new(properties: &Properties, name: &str) -> Result<Self, Error> {
        Ok(Self { name: name.to_owned(), cluster: Cluster::new(properties, name)?, is_up: AtomicBool::new(false) })
    }

    /// Repeats `call` through an outage of a few seconds.
    pub(crate) fn ask<T>(&self, call: impl Fn(&Cluster) -> Result<T, Error>) -> Result<T, Error> {
        let deadline = Instant::now() + if self.is_up.load(Ordering::Relaxed) { PATIENCE_WHEN_UP } else { PATIENCE };
        loop {
            match call(&self.cluster) {
                Err(error) if error.kind() == ErrorKind::Outage && Instant::now() < deadline => {
                    std::thread::sleep(PAUSE)
                }
                result => {
                    let was_up = self.is_up.swap(result.is_ok(), Ordering::Relaxed);
                    return result.map_err(|error| match error.kind() {
                        ErrorKind::Outage if was_up => error.with_remedy(STOPPED_ANSWERING),
                        _ => error,
                    });
                }
            }
        }
    }

    pub(crate) fn positions(&self, partitions: &[Partition]) -> Result<Positions, Error> {
        // Starts, commits, ends: in this order, a group that moves meanwhile never seems to be outside a log.
        let starts = self.ask(|cluster| cluster.starts(partitions))?;
        let commits = self.ask(|cluster| cluster.committed(partitions))?;
        let ends = self.ask(|cluster| cluster.ends(partitions))?;
        let beyond = self.ask(|cluster| cluster.beyond_the_log(&commits, &ends))?;
        let position = |it: &Partition| {
            let (Some(&start), Some(&end)) = (starts.get(it), ends.get(it)) else {
                let unknown = Error::new(ErrorKind::Outage, format!("{it}: the brokers do not say where its log ends"));
                return Err(unknown.with_remedy("Try again once the partition has a leader."));
            };
            let (committed, is_beyond) = (commits.get(it).copied(), beyond.binary_search(it).is_ok());
            Ok((it.clone(), Position { start, end, committed, is_beyond }))
        };
        partitions.iter().map(position).collect()
    }

    /// `None` if the brokers do not tell. The question goes to all of them, so one that is down must not fail a command.
    pub(crate) fn members(&self) -> Option<Vec<GroupMember>> {
        let listed = self.cluster.ask(|client, timeout| client.fetch_group_list(Some(&self.name), timeout));
        let listed = listed.inspect_err(|error| tracing::debug!("cannot list the group's members: {error}")).ok()?;
        // To this request, a group that uses `group.protocol: consumer` is listed and yet dead.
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

    pub(crate) fn check_is_stopped(&self) -> Result<(), Error> {
        match self.members().map_or(0, |members| members.len()) {
            0 => Ok(()),
            count => Err(self.is_running(&plural(count as u64, "member"))),
        }
    }

    pub(crate) fn commit(&self, offsets: &Offsets) -> Result<(), Error> {
        if self.commit_if_stopped(offsets)? { Ok(()) } else { Err(self.is_running("members")) }
    }

    /// Commits in one request. The brokers refuse it if the group has members, so none can join unnoticed.
    pub(crate) fn commit_if_stopped(&self, offsets: &Offsets) -> Result<bool, Error> {
        let accepted = self.ask(|cluster| {
            cluster.ask(|client, _| {
                let list = native_list(offsets.iter().map(|(partition, it)| (partition, Offset::Offset(*it))))?;
                client.commit(&list, CommitMode::Sync).map(|()| true).or_else(|error| {
                    match error.rdkafka_error_code() {
                        Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress) => Ok(false),
                        _ => Err(error),
                    }
                })
            })
        })?;
        if !accepted {
            return Ok(false);
        }
        // librdkafka calls a commit done if any one partition of it is.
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
    use super::*;
    use StartAt::{Earliest, Latest};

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
