//! A link seen from outside, for `--dry-run`, `check` and `status`. It writes nothing, and its calls block.

use std::collections::BTreeMap;

use replay_backends::{Error, ErrorKind};

use super::cluster::Sides;
use super::copying::{OUTSIDE_THE_LOG, outside_the_log, positions};
use super::topics::{Lane, Pair, Survey, Verdict};
use super::{Link, Skip};
use crate::kafka::{Group, Partition, Position};

pub(crate) struct Inspector {
    pub link: Link,
    sides: Sides,
    /// The link's own, on the target.
    pub group: Group,
}

/// What becomes of a topic or a group.
pub(crate) enum Outcome {
    /// Under this name.
    Mirrored(String),
    Skipped(String),
    Problem {
        what: String,
        remedy: &'static str,
    },
}

pub(crate) struct Inspection {
    /// By the source's name.
    pub topics: BTreeMap<String, Outcome>,
    /// How far each source partition is copied.
    pub positions: BTreeMap<Partition, Position>,
    lanes: Vec<Lane>,
}

impl Inspector {
    pub(crate) fn new(link: Link, memory_limit: usize) -> Result<Self, Error> {
        let sides = Sides::new(&link, memory_limit)?;
        Ok(Self { group: sides.target.as_group(&sides.target.group)?, link, sides })
    }

    pub(crate) fn inspect(&self, may_rename: bool) -> Result<Inspection, Error> {
        let survey = self.patiently(|| Survey::take(&self.link, &self.sides, may_rename))?;
        let lanes: Vec<Lane> = survey.pairs().flat_map(Pair::lanes).collect();
        let ready: Vec<Partition> = survey.pairs().flat_map(Pair::ready_lanes).map(|lane| lane.target).collect();
        let commits = self.patiently(|| self.sides.target.cluster.committed(&ready))?;
        let found = self.patiently(|| positions(&self.sides, &lanes, &commits))?;
        let outcome = |verdict| match verdict {
            Verdict::Copy(pair) => Outcome::Mirrored(pair.target),
            Verdict::Skipped(why) => Outcome::Skipped(why),
            Verdict::Blocked(obstacle) => Outcome::Problem { what: obstacle.what, remedy: obstacle.remedy },
        };
        let topics = survey.verdicts.into_iter().map(|(name, verdict)| (name, outcome(verdict))).collect();
        Ok(Inspection { topics, positions: lanes.iter().map(|lane| lane.source.clone()).zip(found).collect(), lanes })
    }

    /// By the source's name.
    pub(crate) fn groups(&self, inspection: &Inspection) -> Result<BTreeMap<String, Outcome>, Error> {
        let source = &self.sides.source;
        let partitions: Vec<Partition> =
            inspection.lanes.iter().filter(|lane| !lane.is_merged).map(|lane| lane.source.clone()).collect();
        let outcome = |group: &str| match self.link.groups.on_target(group) {
            Ok(renamed) => match source.as_group(group)?.ask(|cluster| cluster.committed(&partitions)) {
                Ok(commits) if commits.is_empty() => Ok(Outcome::Skipped("has no offset to translate".into())),
                Ok(_) => Ok(Outcome::Mirrored(renamed)),
                Err(error) if error.kind() == ErrorKind::Outage => Err(error),
                Err(error) => Ok(Outcome::Problem { what: error.to_string(), remedy: "Leave it out of `groups`." }),
            },
            Err(illegal @ Skip::Illegal { .. }) => {
                Ok(Outcome::Problem { what: illegal.to_string(), remedy: "Choose another `group_id_transform`." })
            }
            Err(skip) => Ok(Outcome::Skipped(skip.to_string())),
        };
        self.patiently(|| source.groups())?.into_iter().map(|group| outcome(&group).map(|it| (group, it))).collect()
    }

    /// Repeats `call` through an outage of a few seconds, at either end.
    fn patiently<T>(&self, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        self.group.ask(|_| call()).map_err(|error| error.context(self.link.to_string()))
    }
}

impl Inspection {
    /// The topics and partitions that a worker would complain of, each with its remedy.
    pub(crate) fn problems(&self) -> Vec<(String, &'static str)> {
        let topics = self.topics.iter().filter_map(|(name, outcome)| match outcome {
            Outcome::Problem { what, remedy } => Some((format!("topic {name} is not copied: {what}"), *remedy)),
            _ => None,
        });
        let partitions = self.positions.iter().filter_map(|(partition, position)| {
            Some((format!("{partition}: {}", outside_the_log(*position)?), OUTSIDE_THE_LOG))
        });
        topics.chain(partitions).collect()
    }
}
