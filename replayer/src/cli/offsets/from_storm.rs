//! The flags of `replay offsets from-storm`.

use clap::Args;

use super::change;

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
    pub topics: Vec<String>,

    /// Replace the commits that the group has
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub change: change::Options,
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
