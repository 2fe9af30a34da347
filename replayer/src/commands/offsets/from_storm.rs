//! `replay offsets from-storm`.

use std::collections::BTreeSet;

use clap::Args;
use replay_backends::Error;

use super::change;
use crate::commands::journal_group::JournalGroup;
use crate::exit::Usage;
use crate::kafka::{Cluster, Partition};
use crate::storm::Spout;

#[derive(Args)]
#[group(id = "storm")]
#[command(after_help = "--zookeeper, --root, --id and --missing replace the keys of `replayer.storm`.")]
pub(super) struct Options {
    /// The servers, separated by commas
    #[arg(long, value_name = "HOST:PORT")]
    zookeeper: Option<String>,

    /// The spout's `zkRoot`
    #[arg(long, value_name = "PATH")]
    root: Option<String>,

    /// The spout's `id`
    #[arg(long)]
    id: Option<String>,

    /// What a partition without a node does
    #[arg(long, value_parser = ["fail", "earliest"])]
    missing: Option<String>,

    /// Only this topic, instead of all that have a node (repeats)
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Replace the commits that the group has
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    change: change::Options,
}

impl Options {
    /// The config keys that flags stand for.
    pub(super) fn keys(&self) -> [(&'static str, Option<&str>); 4] {
        [
            ("replayer.storm.zookeeper", self.zookeeper.as_deref()),
            ("replayer.storm.root", self.root.as_deref()),
            ("replayer.storm.id", self.id.as_deref()),
            ("replayer.storm.missing", self.missing.as_deref()),
        ]
    }
}

pub(super) fn run(journal: JournalGroup, spout: Option<Spout>, by_type: bool, options: Options) -> anyhow::Result<()> {
    let spout = spout.ok_or(Usage("give --zookeeper, --root and --id, or set `replayer.storm`".into()))?;
    let nodes = spout.read()?;
    let mut topics = BTreeSet::from_iter(options.topics);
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
    let open = positions.iter().filter(|(_, position)| options.force || position.committed.is_none());
    let open: Vec<Partition> = open.map(|(partition, _)| partition.clone()).collect();
    let wanted = journal.group.ask(|cluster| spout.starts(&nodes, cluster, &open))?;
    if open.len() < positions.len() {
        let kept = positions.len() - open.len();
        tracing::info!("{kept} of {} partitions have a commit, which stays unless --force", positions.len());
    }
    change::apply(journal, &positions, wanted, options.change)
}
