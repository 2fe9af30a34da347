//! A link seen from outside, for `--dry-run`, `check` and `status`. It writes nothing, and its calls block.

use std::collections::BTreeMap;

use replay_common::{Error, ErrorKind};
use replay_kafka::{Group, Partition, Position};

use crate::cluster::Sides;
use crate::copies::PartitionPair;
use crate::copying::{OUTSIDE_THE_LOG, outside_the_log, positions};
use crate::topics::{TopicPair, TopicPlan, Verdict};
use crate::{Link, Skip};

pub struct Inspector {
    pub link: Link,
    sides: Sides,
    /// The link's own, on the target.
    pub group: Group,
}

/// What becomes of a topic or a group.
pub enum Outcome {
    /// Under this name.
    Mirrored(String),
    Skipped(String),
    Problem {
        what: String,
        remedy: &'static str,
    },
}

pub struct Inspection {
    /// By the source's name.
    pub topics: BTreeMap<String, Outcome>,
    /// How far each source partition is copied.
    pub positions: BTreeMap<Partition, Position>,
    partition_pairs: Vec<PartitionPair>,
}

impl Inspector {
    pub fn new(link: Link, memory_limit: usize) -> Result<Self, Error> {
        let sides = Sides::new(&link, memory_limit)?;
        Ok(Self { group: sides.target.as_group(&sides.target.group)?, link, sides })
    }

    pub fn inspect(&self, may_rename: bool) -> Result<Inspection, Error> {
        let plan = self.with_retries(|| TopicPlan::take(&self.link, &self.sides, may_rename))?;
        let partition_pairs: Vec<PartitionPair> = plan.pairs().flat_map(TopicPair::partition_pairs).collect();
        let ready: Vec<Partition> =
            plan.pairs().flat_map(TopicPair::ready_partition_pairs).map(|pair| pair.target).collect();
        let commits = self.with_retries(|| self.sides.target.cluster.committed(&ready))?;
        let found = self.with_retries(|| positions(&self.sides, &partition_pairs, &commits))?;
        let outcome = |verdict| match verdict {
            Verdict::Copy(pair) => Outcome::Mirrored(pair.target),
            Verdict::Skipped(why) => Outcome::Skipped(why),
            Verdict::Blocked(obstacle) => Outcome::Problem { what: obstacle.what, remedy: obstacle.remedy },
        };
        let topics = plan.verdicts.into_iter().map(|(name, verdict)| (name, outcome(verdict))).collect();
        Ok(Inspection {
            topics,
            positions: partition_pairs.iter().map(|pair| pair.source.clone()).zip(found).collect(),
            partition_pairs,
        })
    }

    /// By the source's name.
    pub fn groups(&self, inspection: &Inspection) -> Result<BTreeMap<String, Outcome>, Error> {
        let source = &self.sides.source;
        let partitions: Vec<Partition> =
            inspection.partition_pairs.iter().filter(|pair| !pair.is_merged).map(|pair| pair.source.clone()).collect();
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
        self.with_retries(|| source.groups())?.into_iter().map(|group| outcome(&group).map(|it| (group, it))).collect()
    }

    /// Repeats `call` through an outage of a few seconds, at either end.
    fn with_retries<T>(&self, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        self.group.ask(|_| call()).map_err(|error| error.context(self.link.to_string()))
    }
}

impl Inspection {
    /// The topics and partitions that a worker would complain of, each with its remedy.
    pub fn problems(&self) -> Vec<(String, &'static str)> {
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
