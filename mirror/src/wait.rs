//! Whether a link has caught up with what its source had at the first look.

use std::collections::BTreeSet;

use replay_common::Error;
use replay_common::text::plural;
use replay_kafka::{Offsets, Partition, first_few};

use crate::groups::{GroupState, Groups};
use crate::inspection::{Inspection, Inspector};
use crate::topics::TopicPair;

pub struct Waiter {
    pub inspector: Inspector,
    /// The source's names. Empty for all groups.
    only: Vec<String>,
    /// Those of the first look.
    partitions: Option<BTreeSet<Partition>>,
    /// Each partition's end when it first answered.
    ends: Offsets,
    /// Each group as it was when first seen.
    groups: Groups,
}

impl Waiter {
    pub fn new(inspector: Inspector, only: Vec<String>) -> Self {
        Self { inspector, only, partitions: None, ends: Offsets::new(), groups: Groups::default() }
    }

    /// Returns what is still to come, if anything. Fails if waiting would not bring it. Blocks.
    pub fn look(&mut self) -> Result<Option<String>, Error> {
        let inspection = self.inspector.inspect(false)?;
        let pairs = inspection.partition_pairs();
        let groups = self.inspector.groups_among(&pairs, &self.only, &self.groups)?;
        let first = self.partitions.get_or_insert_with(|| pairs.iter().map(|it| it.source.clone()).collect());
        for (partition, position) in inspection.positions.iter().filter(|(it, _)| first.contains(it)) {
            self.ends.entry(partition.clone()).or_insert(position.end);
        }
        for (name, status) in &groups.mirrored {
            self.groups.mirrored.entry(name.clone()).or_insert_with(|| status.clone());
        }
        check_can_end(&inspection, &groups, !self.only.is_empty())?;
        if let Some(gone) =
            first.iter().find(|it| !inspection.positions.contains_key(it) && !inspection.unavailable.contains(it))
        {
            return Err(Error::setup(format!("{gone} is no longer copied"), "See `replay status`."));
        }
        if inspection.is_finishing() {
            return Err(Error::setup("`mirror finish` has begun and not ended", "Run it again, unless it still runs."));
        }
        if let Some(left) = what_is_left(&inspection, &self.ends, &groups) {
            return Ok(Some(left));
        }
        let missing = self.inspector.access_among(&pairs, &groups)?.missing;
        if !missing.is_empty() {
            return Ok(Some(format!("the target lacks {}", plural(missing.len() as u64, "access rule"))));
        }
        // Readers see a transaction a moment after its offsets show.
        let copies = inspection.plan.pairs().flat_map(TopicPair::ready_partition_pairs).map(|it| it.target);
        self.inspector.sides.target.settled_extents(&copies.collect::<Vec<_>>()).map(|_| None)
    }

    /// How many partitions it waits for.
    pub fn partitions(&self) -> usize {
        self.ends.len()
    }

    /// The source's name and the target's, of each group that it waits for.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &str)> {
        self.groups.mirrored.iter().map(|(name, it)| (name.as_str(), it.target_group.as_str()))
    }
}

/// Fails on what only a person can change. `are_named` says that the groups are about to start on the target.
pub(crate) fn check_can_end(inspection: &Inspection, groups: &Groups, are_named: bool) -> Result<(), Error> {
    if let Some(problem) = inspection.lasting_problems().into_iter().chain(groups.problems()).next() {
        return Err(problem.into());
    }
    for (name, group) in &groups.mirrored {
        if group.has_members_on_source {
            let remedy = "Stop its consumers. One that was killed counts until its session times out.";
            return Err(Error::setup(format!("the group {name} still has members on the source"), remedy));
        }
        if are_named && group.state == GroupState::Current && !group.may_move {
            let problem = format!("the group {name} also reads a merged topic, into which no offset is translated");
            return Err(Error::setup(problem, "Set its offsets in that topic by hand, and wait without --group."));
        }
        if are_named && matches!(group.state, GroupState::Ahead | GroupState::Moved) {
            let problem =
                format!("the group {} has offsets of its own on the target, past those of {name}", group.target_group);
            return Err(Error::setup(problem, "Unless it has moved already, delete that group on the target."));
        }
    }
    Ok(())
}

/// What the target lacks of the source's logs up to `ends`, and of its groups.
pub(crate) fn what_is_left(inspection: &Inspection, ends: &Offsets, groups: &Groups) -> Option<String> {
    let ready: BTreeSet<Partition> =
        inspection.plan.pairs().flat_map(TopicPair::ready_partition_pairs).map(|it| it.source).collect();
    let lag = |(partition, end): (&Partition, &i64)| match inspection.positions.get(partition)?.committed {
        Some(next) if ready.contains(partition) => (next < *end).then(|| format!("{partition} lags by {}", end - next)),
        _ => Some(format!("{partition} is not copied yet")),
    };
    let behind = groups.mirrored.iter().filter(|(_, it)| it.state == GroupState::Behind);
    let left: Vec<String> = (inspection.outages().into_iter().map(|it| it.what))
        .chain(ends.iter().filter_map(lag))
        .chain(behind.map(|(name, _)| format!("the group {name} is not translated yet")))
        .chain(groups.unknown.clone())
        .collect();
    (!left.is_empty()).then(|| first_few(left.iter()))
}
