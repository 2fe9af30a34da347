//! The state of a link's groups, seen from outside. It writes nothing.

use std::collections::BTreeMap;

use replay_common::{Error, ErrorKind};
use replay_kafka::{GroupListing, Offsets};
use serde::Serialize;

use super::commits::{self, GroupCommits, RIGHTS};
use super::receipt::GroupState;
use crate::cluster::{Side, Sides};
use crate::copies::PartitionPair;
use crate::{Link, Skip};

/// Each map is by the source's name.
#[derive(Default)]
pub struct Groups {
    pub mirrored: BTreeMap<String, GroupStatus>,
    /// With the reason.
    pub skipped: BTreeMap<String, String>,
    /// With what is wrong, and the remedy.
    pub problems: BTreeMap<String, (String, &'static str)>,
    /// Why groups may be missing from these.
    pub unknown: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct GroupStatus {
    pub target_group: String,
    pub state: GroupState,
    pub partitions_behind: usize,
    pub has_members_on_source: bool,
    /// Whether its consumers may start on the target now.
    pub may_move: bool,
    /// On the source.
    #[serde(skip)]
    pub(crate) commits: Offsets,
}

impl GroupState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Moved => "moved",
            Self::Ahead => "ahead",
            Self::Behind => "behind",
        }
    }
}

impl GroupStatus {
    pub(crate) fn fall_behind(&mut self, partitions: usize) {
        if partitions > 0 {
            (self.state, self.may_move) = (GroupState::Behind, false);
            self.partitions_behind += partitions;
        }
    }

    /// A commit that the group has had since `earlier` counts as its commit now.
    pub(super) fn of(commits: &GroupCommits<'_>, has_members_on_source: bool, earlier: Option<&Offsets>) -> Self {
        let since = |it: &commits::Entry<'_>| {
            earlier.and_then(|all| all.get(&it.pair.source)).map_or(it.source.offset, |at| *at)
        };
        let states: Vec<GroupState> = commits.entries.iter().map(|it| it.state(since(it))).collect();
        let state = states.iter().copied().max().unwrap_or(GroupState::Behind);
        Self {
            target_group: commits.group.name.clone(),
            state,
            partitions_behind: states.iter().filter(|it| **it == GroupState::Behind).count(),
            has_members_on_source,
            may_move: state == GroupState::Current && !has_members_on_source,
            commits: commits.entries.iter().map(|it| (it.pair.source.clone(), it.source.offset)).collect(),
        }
    }
}

/// Of the groups in `only`, or of all if it is empty. `earlier` is as for [`GroupStatus::of`].
pub(crate) fn survey(
    link: &Link,
    sides: &Sides,
    pairs: &[PartitionPair],
    only: &[String],
    earlier: &Groups,
) -> Result<Groups, Error> {
    // Before the commits, so that a group which is seen without members has made its last one.
    let mut listing = sides.source.cluster.groups()?;
    if !listing.is_whole {
        // A broker that was only slow must not fail a command.
        listing = sides.source.cluster.groups()?;
    }
    let pairs: Vec<&PartitionPair> = pairs.iter().filter(|pair| !pair.is_merged).collect();
    let mut groups = Groups::default();
    if !listing.is_whole && (only.is_empty() || only.iter().any(|name| !listing.groups.contains_key(name))) {
        groups.unknown = Some("a broker of the source does not list its groups".to_owned());
    }
    let mut selected = Vec::new();
    for name in listing.groups.keys().filter(|name| only.is_empty() || only.contains(name)) {
        match link.groups.on_target(name) {
            Ok(renamed) => selected.push((name, renamed)),
            Err(illegal @ Skip::Illegal { .. }) => {
                groups.problems.insert(name.clone(), (illegal.to_string(), "Choose another `group_id_transform`."));
            }
            Err(skip) => drop(groups.skipped.insert(name.clone(), skip.to_string())),
        }
    }
    let statuses = commits::for_each(&selected, |(name, renamed)| {
        let has_members = has_members(&sides.source, &listing, name);
        let Some(commits) = GroupCommits::read(sides, &pairs, name, renamed)? else { return Ok(None) };
        let status = GroupStatus::of(&commits, has_members, earlier.mirrored.get(*name).map(|it| &it.commits));
        commits.no_receipts.map_or(Ok(Some(status)), Err)
    });
    for ((name, _), status) in selected.into_iter().zip(statuses) {
        match status {
            Ok(Some(status)) => drop(groups.mirrored.insert(name.clone(), status)),
            Ok(None) => drop(groups.skipped.insert(name.clone(), "has no offset to translate".to_owned())),
            Err(error) if error.kind() == ErrorKind::Outage => groups.unknown = Some(format!("group {name}: {error}")),
            Err(error) => drop(groups.problems.insert(name.clone(), (error.to_string(), RIGHTS))),
        }
    }
    Ok(groups)
}

/// True also if the brokers do not tell.
pub(super) fn has_members(source: &Side, listing: &GroupListing, name: &str) -> bool {
    let ask = || source.as_group(name).ok().and_then(|group| group.members()).is_none_or(|it| !it.is_empty());
    listing.groups.get(name).copied().flatten().unwrap_or_else(ask)
}
