//! Whether the storage still has what the group has committed.

use std::time::{Duration, Instant};

use replay_engine::journal::kafka::Subscription;
use replay_engine::loss::{Certainty, Findings, LossCheck};
use replay_kafka::Group;
use serde::Serialize;

/// `--watch` asks the storage at most this often.
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Serialize)]
pub(crate) struct StorageReport {
    /// How many objects were looked for.
    pub sampled: u64,
    pub loss: Option<Certainty>,
    pub partitions: Vec<LostPartition>,
    /// Why the storage could not be checked, or not for every partition that was chosen.
    pub error: Option<String>,
    /// For a person.
    #[serde(skip)]
    pub summary: String,
}

#[derive(Clone, Serialize)]
pub(crate) struct LostPartition {
    topic: String,
    partition: i32,
    offset: i64,
    loss: Certainty,
}

pub(super) struct StorageChecker {
    /// A mistake in `storage` does not keep the lag from being shown.
    check: Result<LossCheck, String>,
    last: Option<(Instant, StorageReport)>,
}

impl StorageChecker {
    pub(super) fn new(check: anyhow::Result<LossCheck>) -> Self {
        Self { check: check.map_err(|error| format!("{error:#}")), last: None }
    }

    /// Blocks.
    pub(super) fn report(&mut self, group: &Group, topics: &Subscription) -> StorageReport {
        if let Some((_, report)) = self.last.as_ref().filter(|(at, _)| at.elapsed() < INTERVAL) {
            return report.clone();
        }
        let run = |check: &LossCheck| check.run(group, topics).map_err(|error| error.to_string());
        let report = self.check.as_ref().map_err(String::clone).and_then(run).map_or_else(not_known, of_findings);
        self.last.insert((Instant::now(), report)).1.clone()
    }
}

fn not_known(error: String) -> StorageReport {
    StorageReport { summary: format!("not known: {error}"), error: Some(error), ..StorageReport::default() }
}

fn of_findings(findings: Findings) -> StorageReport {
    let problem = findings.problem().map(|problem| format!("{problem}. {}", Findings::REMEDY));
    let partitions = findings.losses.iter().map(|(partition, loss)| LostPartition {
        topic: partition.topic.clone(),
        partition: partition.index,
        offset: loss.offset,
        loss: loss.certainty,
    });
    let summary = problem.unwrap_or_else(|| findings.all_clear());
    let error = findings.check_all_were_read().err().map(|error| error.to_string());
    let (sampled, loss) = (findings.objects, findings.certainty());
    StorageReport { sampled, loss, partitions: partitions.collect(), error, summary }
}
