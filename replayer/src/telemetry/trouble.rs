//! What keeps a worker from storing or committing the whole journal, short of an outage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::text::plural;
use crate::kafka::{Note, Partition, first_few};
use crate::lock;

#[derive(Default)]
pub(crate) struct Trouble(Mutex<State>);

#[derive(Default)]
struct State {
    /// Found by this process.
    missed: u64,
    truncations: u64,
    /// What the commits of our partitions remember, whoever found it.
    noted_missed: u64,
    noted_truncations: u64,
    /// Whether it is so now, for each that ever was: its series must go back to 0.
    unavailable: BTreeMap<Partition, bool>,
    uncommitted: BTreeSet<Partition>,
}

impl Trouble {
    pub(crate) fn add_missed(&self, messages: u64) {
        lock(&self.0).missed += messages;
    }

    pub(crate) fn add_truncation(&self) {
        lock(&self.0).truncations += 1;
    }

    pub(crate) fn set_noted(&self, notes: impl Iterator<Item = Note>) {
        let state = &mut *lock(&self.0);
        (state.noted_missed, state.noted_truncations) =
            notes.fold((0, 0), |(missed, truncations), note| (missed + note.missed, truncations + note.truncations));
    }

    pub(crate) fn set_unavailable(&self, partitions: &BTreeSet<Partition>) {
        let unavailable = &mut lock(&self.0).unavailable;
        unavailable.values_mut().for_each(|is_so| *is_so = false);
        unavailable.extend(partitions.iter().map(|it| (it.clone(), true)));
    }

    pub(crate) fn is_unavailable(&self, partition: &Partition) -> bool {
        lock(&self.0).unavailable.get(partition) == Some(&true)
    }

    pub(crate) fn set_uncommitted(&self, partitions: BTreeSet<Partition>) {
        lock(&self.0).uncommitted = partitions;
    }

    /// A line for each kind of trouble that there is, for the end of a run's summary.
    pub(crate) fn summary(&self) -> String {
        let State { missed, truncations, unavailable, uncommitted, .. } = &*lock(&self.0);
        let unavailable: Vec<&Partition> = unavailable.iter().filter(|(_, is_so)| **is_so).map(|(it, _)| it).collect();
        let lines = [
            (*missed > 0).then(|| format!("Missed: {} left the log unread.", plural(*missed, "message"))),
            (*truncations > 0).then(|| format!("Truncated or made anew: {}.", plural(*truncations, "log"))),
            (!unavailable.is_empty()).then(|| format!("Unavailable: {}.", first_few(unavailable.iter()))),
            (!uncommitted.is_empty()).then(|| format!("Not committed: {}.", first_few(uncommitted.iter()))),
        ];
        lines.into_iter().flatten().map(|line| format!("\n{line}")).collect()
    }

    pub(super) fn publish(&self) {
        describe_counter!(
            "replay_missed_messages_total",
            "Messages that this worker found to have left the log unread."
        );
        describe_counter!("replay_log_truncations_total", "Logs that this worker found cut back or made anew.");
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
        let state = lock(&self.0);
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
