//! The metrics that tell a running link's state.

use std::collections::{BTreeMap, BTreeSet};

use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;

pub(super) const PARTITION_STOPPED: &str = "replay_mirror_partition_stopped";
pub(super) const SETTING_DIFFERS: &str = "replay_mirror_setting_differs";
pub(super) const GROUP_STATE: &str = "replay_mirror_group_state";
const PROBLEMS: &str = "replay_mirror_problems";
const MISSED: &str = "replay_mirror_missed_records";
const TRUNCATIONS: &str = "replay_mirror_log_truncations";

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct Gauges {
    link: String,
    /// The series that are 1, as each must go back to 0.
    raised: Mutex<BTreeMap<&'static str, BTreeSet<Labels>>>,
}

/// Call it once the recorder is installed.
pub(super) fn describe() {
    describe_gauge!(PARTITION_STOPPED, "1 while one of this worker's partitions is not copied, by cause.");
    describe_gauge!(SETTING_DIFFERS, "1 while a copy has another value for a setting than its source.");
    describe_gauge!(GROUP_STATE, "1 for the state that a group has in this worker's partitions.");
    describe_gauge!(PROBLEMS, "Topics, groups and access rules that are selected and not copied.");
    describe_gauge!(MISSED, "Offsets of this worker's partitions that were skipped by auto.offset.reset.");
    describe_gauge!(TRUNCATIONS, "Truncations of this worker's partitions that were skipped by auto.offset.reset.");
}

impl Gauges {
    pub(super) fn new(link: String) -> Self {
        Self { link, raised: Mutex::default() }
    }

    /// Makes these series of the gauge 1, and its others 0.
    pub(super) fn raise_only(&self, name: &'static str, series: impl IntoIterator<Item = Labels>) {
        let with_link = |labels| [vec![("link", self.link.clone())], labels].concat();
        let series: BTreeSet<Labels> = series.into_iter().map(with_link).collect();
        let before = self.raised.lock().insert(name, series.clone()).unwrap_or_default();
        for labels in before.union(&series) {
            gauge!(name, labels).set(u8::from(series.contains(labels)));
        }
    }

    pub(super) fn set_problems(&self, kind: &str, count: usize) {
        gauge!(PROBLEMS, "link" => self.link.clone(), "kind" => kind.to_owned()).set(count as f64);
    }

    pub(super) fn set_losses(&self, missed: u64, truncations: u64) {
        gauge!(MISSED, "link" => self.link.clone()).set(missed as f64);
        gauge!(TRUNCATIONS, "link" => self.link.clone()).set(truncations as f64);
    }
}
