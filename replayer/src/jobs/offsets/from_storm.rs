//! Moves a group to where a Storm spout left off.

use std::collections::BTreeSet;

use replay_common::{Error, Usage};
use replay_engine::storm::Spout;
use replay_kafka::{Cluster, Partition};

use super::change::Change;
use crate::jobs::JournalGroup;

/// Without `topics` or `by_type`, it takes every topic that has a node. With `force`, it replaces the group's commits.
pub(crate) fn from_storm(
    journal: JournalGroup,
    spout: Option<Spout>,
    topics: Vec<String>,
    by_type: bool,
    force: bool,
    dry_run: bool,
) -> anyhow::Result<Change> {
    let spout = spout.ok_or(Usage("give --zookeeper, --root and --id, or set `replayer.storm`".into()))?;
    let nodes = spout.read()?;
    let mut topics = BTreeSet::from_iter(topics);
    if by_type {
        topics.extend(journal.subscription()?.topics.into_keys());
    } else if topics.is_empty() {
        topics = nodes.topics();
    }
    if topics.is_empty() {
        let remedy = "Check `root` and `id`. A Trident spout keeps its offsets in another form, which is not read.";
        return Err(Error::setup(format!("no node under {spout} ends in partition_<n>"), remedy).into());
    }

    let listed = journal.group.ask(Cluster::topics)?;
    let partitions: BTreeSet<Partition> = topics.iter().filter_map(|it| listed.get(it)).flatten().cloned().collect();
    nodes.check_against(&topics, &partitions)?;
    if let Some(topic) = topics.iter().find(|it| !listed.contains_key(*it)) {
        return Err(Usage(format!("the brokers list no topic {topic}: check --topic")).into());
    }
    let positions = journal.group.positions(&Vec::from_iter(partitions))?;
    let open = positions.iter().filter(|(_, position)| force || position.committed.is_none());
    let open: Vec<Partition> = open.map(|(partition, _)| partition.clone()).collect();
    let wanted = journal.group.ask(|cluster| spout.starts(&nodes, cluster, &open))?;
    if open.len() < positions.len() {
        let kept = positions.len() - open.len();
        tracing::info!("{kept} of {} partitions have a commit, which stays unless --force", positions.len());
    }
    Ok(Change::new(journal, positions, wanted, dry_run)?)
}
