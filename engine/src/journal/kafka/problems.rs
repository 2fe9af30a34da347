//! What keeps a worker from storing or committing the whole journal, short of an outage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use replay_common::text::plural;
use replay_kafka::{Note, Partition, first_few};

/// Each change goes to the metrics at once.
pub struct PartitionProblems(Mutex<State>);

#[derive(Default)]
struct State {
    /// Found by this process.
    missed: u64,
    truncations: u64,
    /// The totals in the commit notes of our partitions, whichever worker found them.
    noted_missed: u64,
    noted_truncations: u64,
    /// Every partition that ever was unavailable, with whether it still is, as its series must go back to 0.
    unavailable: BTreeMap<Partition, bool>,
    uncommitted: BTreeSet<Partition>,
}

impl PartitionProblems {
    pub fn new() -> Arc<Self> {
        describe_counter!(
            "replay_missed_messages_total",
            "Messages that this worker found to have left the log unread."
        );
        describe_counter!("replay_log_truncations_total", "Logs that this worker found truncated or recreated.");
        describe_gauge!(
            "replay_group_missed_messages",
            "Messages that the group has missed in this worker's partitions."
        );
        describe_gauge!(
            "replay_group_log_truncations",
            "Truncations that the group has met in this worker's partitions."
        );
        describe_gauge!("replay_partition_unavailable", "1 while a partition that this worker needs cannot answer.");
        describe_gauge!("replay_uncommitted_partitions", "Partitions whose commits keep failing.");
        let problems = Self(Mutex::default());
        // So that each series starts at 0.
        problems.update(|_| {});
        Arc::new(problems)
    }

    pub(crate) fn add_missed(&self, messages: u64) {
        self.update(|state| state.missed += messages);
    }

    pub(crate) fn add_truncation(&self) {
        self.update(|state| state.truncations += 1);
    }

    pub fn set_noted(&self, notes: impl Iterator<Item = Note>) {
        let sums =
            notes.fold((0, 0), |(missed, truncations), note| (missed + note.missed, truncations + note.truncations));
        self.update(|state| (state.noted_missed, state.noted_truncations) = sums);
    }

    pub(crate) fn set_unavailable(&self, partitions: &BTreeSet<Partition>) {
        self.update(|State { unavailable, .. }| {
            unavailable.values_mut().for_each(|is_so| *is_so = false);
            unavailable.extend(partitions.iter().map(|it| (it.clone(), true)));
        });
    }

    pub fn is_unavailable(&self, partition: &Partition) -> bool {
        self.0.lock().unavailable.get(partition) == Some(&true)
    }

    pub(crate) fn set_uncommitted(&self, partitions: BTreeSet<Partition>) {
        self.update(|state| state.uncommitted = partitions);
    }

    /// A line for each kind of problem that there is, for the end of a run's summary.
    pub fn summary(&self) -> String {
        let State { missed, truncations, unavailable, uncommitted, .. } = &*self.0.lock();
        let unavailable: Vec<&Partition> = unavailable.iter().filter(|(_, is_so)| **is_so).map(|(it, _)| it).collect();
        let lines = [
            (*missed > 0).then(|| format!("Missed: {} left the log unread.", plural(*missed, "message"))),
            (*truncations > 0).then(|| format!("Truncated or recreated: {}.", plural(*truncations, "log"))),
            (!unavailable.is_empty()).then(|| format!("Unavailable: {}.", first_few(unavailable.iter()))),
            (!uncommitted.is_empty()).then(|| format!("Not committed: {}.", first_few(uncommitted.iter()))),
        ];
        lines.into_iter().flatten().map(|line| format!("\n{line}")).collect()
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.0.lock();
        change(state);
        counter!("replay_missed_messages_total").absolute(state.missed);
        counter!("replay_log_truncations_total").absolute(state.truncations);
        gauge!("replay_group_missed_messages").set(state.noted_missed as f64);
        gauge!("replay_group_log_truncations").set(state.noted_truncations as f64);
        gauge!("replay_uncommitted_partitions").set(state.uncommitted.len() as f64);
        for (Partition { topic, index }, is_so) in &state.unavailable {
            let labels = [("topic", topic.clone()), ("partition", index.to_string())];
            gauge!("replay_partition_unavailable", &labels).set(u8::from(*is_so));
        }
    }
}
