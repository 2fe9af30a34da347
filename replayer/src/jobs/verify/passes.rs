//! How often, and in which order, each kind of journal is read.

use std::path::PathBuf;
use std::sync::Arc;

use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline};
use replay_engine::journal::storage::StorageScan;
use replay_engine::journal::{Feed, KafkaConfig, stream};
use replay_kafka::{Partition, Spans};
use replay_model::ObjectType;
use replay_storage::Range;

use super::checker::{Checker, Pass, Suspects};
use crate::jobs::blocking;
use crate::jobs::runner::Runner;

pub(super) enum Journal {
    Stream { path: PathBuf, types: Vec<ObjectType> },
    Storage(Arc<StorageScan>),
    Topics(Topics),
}

pub(super) struct Topics {
    pub scan: Arc<JournalScan>,
    /// What is to be verified.
    pub ours: Spans,
    /// These open the topics of every type, from their start.
    pub kafka: Box<KafkaConfig>,
    pub all_types: TopicSelector,
    pub when_offline: WhenOffline,
}

/// Storing a visit stores its origin, and so on. Types are repaired in this order, so that each is counted as found.
fn stage(object_type: ObjectType) -> usize {
    match object_type {
        ObjectType::OriginVisit | ObjectType::RawExtrinsicMetadata => 1,
        ObjectType::OriginVisitStatus => 2,
        _ => 0,
    }
}

fn in_stages(mut types: Vec<ObjectType>) -> Vec<Vec<ObjectType>> {
    types.sort_by_key(|it| stage(*it));
    types.chunk_by(|a, b| stage(*a) == stage(*b)).map(<[_]>::to_vec).collect()
}

pub(super) fn is_rereadable(path: &std::path::Path) -> bool {
    path != "-" && path.is_file()
}

impl Journal {
    pub(super) async fn verify(&self, runner: &Runner, checker: &Arc<Checker>) -> anyhow::Result<()> {
        match self {
            _ if checker.inspector.is_some() => {}
            Self::Stream { path, .. } if !(checker.repairs && is_rereadable(path)) => {
                return checker.run(runner, self.read_all().await?, Pass::Only).await;
            }
            Self::Storage(scan) => {
                for types in in_stages(scan.types.clone()) {
                    checker.run(runner, scan.read(scan.parts(&types, scan.range)).0, Pass::Only).await?;
                }
                return Ok(());
            }
            _ => {}
        }
        loop {
            checker.run(runner, self.read_all().await?, Pass::First).await?;
            if let Some(inspector) = &checker.inspector
                && let types_to_search = inspector.types_to_search()
                && !types_to_search.is_empty()
            {
                tracing::info!("some objects differ: looking for other messages with their keys");
                runner.run(self.read_whole(runner, &types_to_search).await?, inspector.clone()).await?;
            }
            let suspects = checker.suspects();
            for types in in_stages(suspects.types.iter().copied().collect()) {
                self.list_and_repair(runner, checker, &types, &suspects).await?;
            }
            if !checker.inspector.as_ref().is_some_and(|inspector| inspector.start_next_round()) {
                return Ok(());
            }
            tracing::info!("more objects differed than fit in memory: reading the journal again for the others");
        }
    }

    /// How many offsets, among which objects were absent or differed, left the log before they could be listed.
    pub(super) fn expired(&self) -> u64 {
        if let Self::Topics(topics) = self { topics.scan.expired() } else { 0 }
    }

    /// What is to be verified.
    async fn read_all(&self) -> anyhow::Result<Feed> {
        Ok(match self {
            Self::Stream { path, types } => stream::open(path, types)?,
            Self::Storage(scan) => scan.read(scan.estimated_parts().await?).0,
            Self::Topics(Topics { scan, ours, .. }) => scan.read(ours.clone(), Reading::Whole),
        })
    }

    /// Every message of these types, however the command was narrowed.
    async fn read_whole(&self, runner: &Runner, types: &[ObjectType]) -> anyhow::Result<Feed> {
        Ok(match self {
            Self::Stream { path, .. } => stream::open(path, types)?,
            Self::Storage(scan) => scan.read(scan.parts(types, Range::ALL)).0,
            Self::Topics(Topics { kafka, all_types, when_offline, .. }) => {
                let scan = runner.scan(kafka, all_types.clone(), None, *when_offline).await?;
                let mut spans = scan.spans.clone();
                spans.retain(|partition, _| scan.type_of(partition).is_some_and(|it| types.contains(&it)));
                scan.read(spans, Reading::Everything)
            }
        })
    }

    async fn list_and_repair(
        &self,
        runner: &Runner,
        checker: &Arc<Checker>,
        types: &[ObjectType],
        suspects: &Suspects,
    ) -> anyhow::Result<()> {
        let (feed, scan) = match self {
            Self::Stream { path, .. } => (stream::open(path, types)?, None),
            Self::Storage(scan) => (scan.read(scan.parts(types, scan.range)).0, None),
            Self::Topics(topics @ Topics { scan, .. }) => {
                let is_of_stage = |partition: &Partition| scan.type_of(partition).is_some_and(|it| types.contains(&it));
                let unread = topics.unread(is_of_stage).await?;
                if !unread.is_empty() {
                    checker.run(runner, scan.read(unread, Reading::Tombstones), Pass::First).await?;
                }
                let mut spans = suspects.spans.clone();
                spans.retain(|partition, _| is_of_stage(partition));
                (scan.read(spans, Reading::MarkingWithdrawn), Some(scan.clone()))
            }
        };
        checker.run(runner, feed, Pass::Second(scan)).await
    }
}

impl Topics {
    /// A tombstone may have come while we read, and one whose key is spelt otherwise may be in any partition.
    async fn unread(&self, is_wanted: impl Fn(&Partition) -> bool) -> anyhow::Result<Spans> {
        let (Self { scan, ours, .. }, asked) = (self, self.scan.clone());
        let mut unread = Spans::new();
        for (partition, end) in blocking(move || Ok(asked.present_ends()?)).await? {
            let start = ours.get(&partition).map(|read| read.end).or(scan.spans.get(&partition).map(|all| all.start));
            unread.extend(
                start.filter(|start| is_wanted(&partition) && *start < end).map(|start| (partition, start..end)),
            );
        }
        Ok(unread)
    }
}
