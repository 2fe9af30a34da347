//! The offsets that Storm's old Kafka spout kept in ZooKeeper, as a consumer group's first commits.

mod nodes;
#[cfg(feature = "storm")]
mod zookeeper;

pub use nodes::Nodes;
use replay_common::settings::{ConfigError, FromSetting, Section, Setting};
use replay_common::text::plural;
use replay_common::{Error, Outages};
use replay_kafka::{Cluster, Offsets, Partition};

/// `replayer.storm`.
#[derive(Clone, Debug)]
pub struct Spout {
    zookeeper: String,
    /// `<root>/<id>`.
    path: String,
    missing: Missing,
}

/// What becomes of a partition that has no node.
#[derive(Clone, Copy, Debug)]
enum Missing {
    Fail,
    Earliest,
}

impl FromSetting for Spout {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let zookeeper = keys.required::<Vec<String>>("zookeeper")?.join(",").replace(' ', "");
        if zookeeper.is_empty() {
            return Err(keys.error("zookeeper", "name at least one server"));
        }
        let (root, id): (String, String) = (keys.required("root")?, keys.required("id")?);
        if id.trim_matches('/').is_empty() {
            return Err(keys.error("id", "expected the spout's id"));
        }
        let steps = root.split('/').chain(id.split('/')).filter(|step| !step.is_empty());
        let path = steps.flat_map(|step| ["/", step]).collect();
        let choices = [("fail", Missing::Fail), ("earliest", Missing::Earliest)];
        let missing = keys.optional::<Setting>("missing")?.map_or(Ok(Missing::Fail), |it| it.one_of(&choices))?;
        keys.finish().map(|()| Self { zookeeper, path, missing })
    }
}

impl std::fmt::Display for Spout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in ZooKeeper at {}", self.path, self.zookeeper)
    }
}

impl Spout {
    /// One attempt, which fails with an outage or a set-up error. Blocks.
    #[cfg(feature = "storm")]
    pub fn read(&self) -> Result<Nodes, Error> {
        zookeeper::read(&self.zookeeper, &self.path).and_then(Nodes::parse).map_err(|it| it.context(self.to_string()))
    }

    #[cfg(not(feature = "storm"))]
    pub fn read(&self) -> Result<Nodes, Error> {
        Err(Error::setup("this program was built without ZooKeeper's client", "Build it with the feature `storm`."))
    }

    /// An offset inside its log for each of `partitions`. Blocks.
    pub fn starts(&self, nodes: &Nodes, cluster: &Cluster, partitions: &[Partition]) -> Result<Offsets, Error> {
        let offsets = nodes.choose(partitions, &cluster.starts(partitions)?, self.missing)?;
        match cluster.beyond_the_log(&offsets, &cluster.ends(partitions)?)?.first() {
            Some(partition) => Err(nodes.outside_the_log(partition, "past the end of the log")),
            None => Ok(offsets),
        }
    }

    /// The same for a worker, which waits for ZooKeeper for as long as `keep_trying` says, and only if it needs it.
    pub(crate) fn adopt(
        &self,
        cluster: &Cluster,
        partitions: &[Partition],
        outages: &Outages,
        keep_trying: impl Fn() -> bool,
    ) -> Result<Offsets, Error> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let nodes = outages.wait_out("ZooKeeper", keep_trying, || self.read())?;
        let offsets = self.starts(&nodes, cluster, partitions)?;
        tracing::info!("taking the offsets of {} from {self}", plural(offsets.len() as u64, "partition"));
        Ok(offsets)
    }
}
