//! What the `topics` thread tells the others to copy.

use replay_kafka::Partition;

/// The topics that are ready to be copied.
#[derive(PartialEq, Eq)]
pub(super) struct Copies {
    pub source_id: String,
    /// With `merge`, the target's cluster id. Records stamped with it came from there, and are not copied back.
    pub echoes_of: Option<String>,
    pub partition_pairs: Vec<PartitionPair>,
    /// The least `max.message.bytes` or `segment.bytes` among them.
    pub largest_batch: u64,
}

/// A partition and its copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PartitionPair {
    pub source: Partition,
    pub target: Partition,
    /// Whether records from elsewhere belong in the target too.
    pub is_merged: bool,
    /// No record of ours lies before this offset of the target.
    pub since: i64,
    /// On the way back, the source's offset at the cut-over. Else 0.
    pub from: i64,
    /// Its claim's.
    pub turn: u32,
    pub source_topic_id: Option<String>,
    /// The copy's `min.insync.replicas`.
    pub min_in_sync: usize,
}
