//! A link seen from outside, for the commands. It writes nothing, and its calls block.

use std::collections::BTreeMap;
use std::fmt;

use replay_common::{Error, ErrorKind};
use replay_kafka::{Group, Partition, Position, Unavailable};
use serde::Serialize;

use crate::Link;
use crate::access::AccessPlan;
use crate::cluster::Sides;
use crate::copies::PartitionPair;
use crate::groups::{self, Groups};
use crate::progress::{self, Cause, Note, Stop, standings};
use crate::topics::{CREATE_BY_HAND, SettingDifference, TopicPair, TopicPlan, Verdict, try_creating};

pub struct Inspector {
    pub link: Link,
    pub(crate) sides: Sides,
    pub(crate) memory_limit: usize,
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

#[derive(Clone)]
pub struct Problem {
    pub what: String,
    pub remedy: String,
}

#[derive(Clone, Serialize)]
pub struct StoppedPartition {
    /// These three are the source's.
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub cause: String,
    pub detail: String,
    pub remedy: &'static str,
}

pub struct Inspection {
    /// How far each source partition that answers is copied.
    pub positions: BTreeMap<Partition, Position>,
    pub unavailable: Unavailable,
    pub differences: Vec<SettingDifference>,
    /// What a person should know, though a worker would go on.
    pub warnings: Vec<Problem>,
    pub(crate) notes: BTreeMap<Partition, Note>,
    pub(crate) plan: TopicPlan,
    /// The copies that the target refuses to make.
    refusals: Vec<Problem>,
}

impl Problem {
    pub(crate) fn new(what: impl Into<String>, remedy: &str) -> Self {
        Self { what: what.into(), remedy: remedy.to_owned() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::new(error.to_string(), error.remedy().unwrap_or_default())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::setup(problem.what, problem.remedy)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.what, self.remedy)
    }
}

impl Inspector {
    pub fn new(link: Link, memory_limit: usize) -> Result<Self, Error> {
        let sides = Sides::new(&link, memory_limit)?;
        Ok(Self { group: sides.target.as_group(&sides.target.group)?, link, sides, memory_limit })
    }

    /// Fails if a worker would refuse the target's brokers.
    pub fn check_target(&self) -> Result<(), Error> {
        self.with_retries(|| self.sides.target.check_fencing())
    }

    pub fn inspect(&self, may_rename: bool) -> Result<Inspection, Error> {
        self.with_retries(|| self.look(may_rename))
    }

    fn look(&self, may_rename: bool) -> Result<Inspection, Error> {
        let Sides { source, target } = &self.sides;
        let plan = TopicPlan::take(&self.link, &self.sides, may_rename)?;
        let pairs: Vec<PartitionPair> = plan.pairs().flat_map(TopicPair::partition_pairs).collect();
        let ready: Vec<PartitionPair> = plan.pairs().flat_map(TopicPair::ready_partition_pairs).collect();
        let standings = standings(source, &pairs, || progress::stored(target, &ready))?;
        let (mut positions, mut notes, mut unwritable) = (BTreeMap::new(), BTreeMap::new(), target.unwritable(&ready)?);
        for (partition, mut it) in standings.found {
            if let (None, Some(detail)) = (&it.note.stop, unwritable.remove(&partition)) {
                let offset = it.position.committed.unwrap_or(it.position.start);
                it.note.stop = Some(Stop { offset, cause: Cause::Unavailable, detail });
            }
            positions.insert(partition.clone(), it.position);
            notes.insert(partition, it.note);
        }
        let (mut warnings, mut refusals) = (self.warnings(&plan), Vec::new());
        let to_be_made: Vec<&TopicPair> =
            plan.pairs().filter(|it| !it.copy_exists() && it.source_partitions > 0).collect();
        if !to_be_made.is_empty() {
            let admin = target.admin()?;
            for pair in to_be_made {
                let creation = try_creating(&admin, pair)?;
                refusals.extend(creation.refusal.map(|what| Problem::new(what, CREATE_BY_HAND)));
                warnings.extend(creation.rejected.iter().map(|name| {
                    let what = format!("topic {}: the target rejects its `{name}`", pair.source);
                    Problem::new(what, "The copy is created without that setting.")
                }));
            }
        }
        let (unavailable, differences) = (standings.unavailable, plan.differences());
        Ok(Inspection { positions, unavailable, differences, warnings, notes, plan, refusals })
    }

    fn warnings(&self, plan: &TopicPlan) -> Vec<Problem> {
        let Self { link, .. } = self;
        let unmatched = link.topics.unmatched(plan.source.topics.keys()).into_iter().map(|pattern| {
            let what = format!("`{pattern}` in `topics` matches no topic of the source");
            Problem::new(
                what,
                "Correct it, or grant Describe on the topic. It is matched after `rename` has removed its part.",
            )
        });
        let is_gone = |name: &str| !plan.source.topics.contains_key(name) && link.topics.on_target(name).is_ok();
        let ours = plan.target.claims.all().filter(|it| it.source_id() == plan.source.id && it.cut_over.is_none());
        let gone =
            ours.filter(|it| is_gone(&it.source_topic) && plan.target.topics.contains_key(&it.topic)).map(|it| {
                let what = format!("{} is no longer followed: the source does not list {}", it.topic, it.source_topic);
                Problem::new(what, "If that topic was not deleted, grant Read on it.")
            });
        let unknown =
            plan.pairs().filter(|it| it.copy_exists() && (it.original.is_none() || it.copy.is_none())).map(|it| {
                let what = format!("topic {}: its settings and its copy's cannot be compared", it.source);
                Problem::new(what, "Grant DescribeConfigs on both.")
            });
        let shared = plan.pairs().filter(|it| it.is_merged && !link.merge).map(|it| {
            let what = format!("topic {}: no group is translated, as another link merges into its copy", it.source);
            Problem::new(what, "Set the groups' offsets there by hand.")
        });
        unmatched.chain(gone).chain(unknown).chain(shared).collect()
    }

    pub fn groups(&self, inspection: &Inspection) -> Result<Groups, Error> {
        let mut groups = self.groups_among(&inspection.partition_pairs(), &[], &Groups::default())?;
        // A group that also reads a topic which is not copied must not move.
        let blocked = inspection.plan.blocked_partitions();
        for (name, status) in groups.mirrored.iter_mut().filter(|_| !blocked.is_empty()) {
            status.fall_behind(self.sides.source.as_group(name)?.commits(&blocked)?.found.len());
        }
        Ok(groups)
    }

    /// See [`groups::survey`].
    pub(crate) fn groups_among(
        &self,
        pairs: &[PartitionPair],
        only: &[String],
        earlier: &Groups,
    ) -> Result<Groups, Error> {
        let mut groups = self.with_retries(|| groups::survey(&self.link, &self.sides, pairs, only, earlier))?;
        // No offset is translated into a merged topic.
        let merged = Vec::from_iter(pairs.iter().filter(|it| it.is_merged).map(|it| it.source.clone()));
        for (name, status) in groups.mirrored.iter_mut().filter(|_| !merged.is_empty()) {
            status.may_move &= self.sides.source.as_group(name)?.commits(&merged)?.found.is_empty();
        }
        Ok(groups)
    }

    /// Empty unless the link has `acls`.
    pub fn access(&self, inspection: &Inspection, groups: &Groups) -> Result<Result<AccessPlan, Problem>, Error> {
        match self.access_among(&inspection.partition_pairs(), groups) {
            Err(error) if error.kind() == ErrorKind::Setup => Ok(Err(error.into())),
            plan => plan.map(Ok),
        }
    }

    pub(crate) fn access_among(&self, pairs: &[PartitionPair], groups: &Groups) -> Result<AccessPlan, Error> {
        if !self.link.acls {
            return Ok(AccessPlan::default());
        }
        let names = Vec::from_iter(groups.mirrored.iter().map(|(name, it)| (name.clone(), it.target_group.clone())));
        self.with_retries(|| AccessPlan::take(&self.sides, pairs, &names, None))
    }

    /// Repeats `call` through an outage of a few seconds, at either end.
    pub(crate) fn with_retries<T>(&self, call: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        self.group.ask(|_| call()).map_err(|error| error.context(self.link.to_string()))
    }
}

impl Inspection {
    /// By the source's name.
    pub fn topics(&self) -> BTreeMap<String, Outcome> {
        let outcome = |verdict: &Verdict| match verdict {
            Verdict::Copy(pair) => Outcome::Mirrored(pair.target.clone()),
            Verdict::Finished(_) => Outcome::Skipped("its link is finished".to_owned()),
            Verdict::Skipped(why) => Outcome::Skipped(why.clone()),
            Verdict::Blocked(obstacle) => Outcome::Problem { what: obstacle.what.clone(), remedy: obstacle.remedy },
        };
        self.plan.verdicts.iter().map(|(name, verdict)| (name.clone(), outcome(verdict))).collect()
    }

    /// The source's names of the topics whose link is finished.
    pub fn finished(&self) -> Vec<String> {
        self.plan.finished().map(|pair| pair.source.clone()).collect()
    }

    pub fn stopped(&self) -> Vec<StoppedPartition> {
        let stopped = |(Partition { topic, index }, note): (&Partition, &Note)| {
            let Stop { offset, cause, detail } = note.stop.clone()?;
            let (topic, partition) = (topic.clone(), *index);
            Some(StoppedPartition { topic, partition, offset, cause: cause.name(), detail, remedy: cause.remedy() })
        };
        self.notes.iter().filter_map(stopped).collect()
    }

    /// How many offsets of a partition were skipped by `auto.offset.reset`, and whether its log was ever truncated.
    pub fn losses(&self, partition: &Partition) -> (u64, bool) {
        let is_beyond = self.positions.get(partition).is_some_and(|it| it.is_beyond);
        self.notes.get(partition).map_or((0, false), |it| (it.missed.into(), is_beyond || it.truncations > 0))
    }

    /// All that keeps a topic or a partition from being copied.
    pub fn problems(&self) -> Vec<Problem> {
        let interrupted = self.is_finishing().then(|| {
            Problem::new(
                "`mirror finish` has begun and not ended, so nothing is copied",
                "Run it again, unless it still runs.",
            )
        });
        self.lasting_problems().into_iter().chain(self.outages()).chain(interrupted).collect()
    }

    /// Those that need a person.
    pub(crate) fn lasting_problems(&self) -> Vec<Problem> {
        self.blocked_topics().into_iter().chain(self.refusals.clone()).chain(self.stops(false)).collect()
    }

    pub(crate) fn blocked_topics(&self) -> Vec<Problem> {
        let blocked = |(name, verdict): (&String, &Verdict)| match verdict {
            Verdict::Blocked(it) => Some(Problem::new(format!("topic {name} is not copied: {}", it.what), it.remedy)),
            _ => None,
        };
        self.plan.verdicts.iter().filter_map(blocked).collect()
    }

    /// Those that end once the brokers are back.
    pub(crate) fn outages(&self) -> Vec<Problem> {
        let silent = self
            .unavailable
            .0
            .iter()
            .map(|(it, why)| Problem::new(format!("{it}: {why}"), Cause::Unavailable.remedy()));
        silent.chain(self.stops(true)).collect()
    }

    fn stops(&self, are_outages: bool) -> impl Iterator<Item = Problem> {
        self.notes.iter().filter_map(move |(partition, note)| {
            let stop = note.stop.as_ref().filter(|it| (it.cause == Cause::Unavailable) == are_outages)?;
            Some(Problem::new(format!("{partition} is stopped: {}", stop.detail), stop.cause.remedy()))
        })
    }

    pub(crate) fn is_finishing(&self) -> bool {
        self.plan.pairs().any(TopicPair::is_finishing)
    }

    pub(crate) fn partition_pairs(&self) -> Vec<PartitionPair> {
        self.plan.pairs().flat_map(TopicPair::partition_pairs).collect()
    }
}

impl Groups {
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.problems
            .iter()
            .map(|(name, (what, remedy))| Problem::new(format!("group {name} is not translated: {what}"), remedy))
    }

    pub fn outcomes(&self) -> BTreeMap<String, Outcome> {
        let mirrored = self.mirrored.iter().map(|(name, it)| (name, Outcome::Mirrored(it.target_group.clone())));
        let skipped = self.skipped.iter().map(|(name, why)| (name, Outcome::Skipped(why.clone())));
        let problems =
            self.problems.iter().map(|(name, (what, remedy))| (name, Outcome::Problem { what: what.clone(), remedy }));
        mirrored.chain(skipped).chain(problems).map(|(name, outcome)| (name.clone(), outcome)).collect()
    }
}
