//! A worker's loss checks: at its start, after an outage, at intervals, and when it gives up partitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use replay_common::{Outages, Usage};
use replay_kafka::{Cluster, Commits, Group, LastCheck, Offsets};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::checked_journal::CheckedJournal;
use super::{Certainty, Findings, LossCheck};
use crate::handler::{Sample, Samples};
use crate::journal::Journal;
use crate::journal::kafka::TopicSelector;

/// How long a check may hold up the start, and a rebalance or the exit. After that it goes on in the background.
const LONGEST_AT_START: Duration = Duration::from_secs(10);
const LONGEST_AT_END: Duration = Duration::from_secs(2);
/// After a check that failed, and between those that outages cause.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);

pub struct LossMonitor {
    check: LossCheck,
    group: String,
    wanted: TopicSelector,
    outages: Outages,
    pub samples: Arc<Mutex<Samples>>,
    /// For the journal, which writes it into its commits.
    pub last_check: watch::Sender<LastCheck>,
    /// Locked for the whole of a check.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// These two are kept from a check that failed, for the next.
    samples: Vec<Sample>,
    commits: Option<Commits>,
    /// Messages whose objects were absent, the first of each partition.
    suspects: Offsets,
}

impl LossMonitor {
    pub fn new(check: LossCheck, group: String, wanted: TopicSelector, outages: Outages) -> Arc<Self> {
        describe_gauge!("replay_storage_loss", "Sampled partitions in which the storage lacks what was committed.");
        describe_counter!("replay_loss_checks_total", "Checks of the storage against the commits, by outcome.");
        let (samples, last_check, state) = Default::default();
        Arc::new(Self { check, group, wanted, outages, samples, last_check, state })
    }

    /// Await it before the first commit, which would move the samples past a loss.
    pub async fn at_start(self: &Arc<Self>) {
        timeout(LONGEST_AT_START, self.on_a_thread(Self::check)).await.ok();
    }

    /// Checks for as long as `work` reads the journal.
    pub async fn during<T>(
        self: Arc<Self>,
        journal: &mut dyn Journal,
        work: impl AsyncFnOnce(&mut dyn Journal) -> T,
        interval: Duration,
    ) -> T {
        let mut journal = CheckedJournal::new(journal, Box::new(|| Box::pin(self.clone().before_letting_go())));
        let outcome = tokio::select! {
            outcome = work(&mut journal) => outcome,
            never = self.keep_checking(interval) => match never {},
        };
        // A check that still waits for Kafka must not keep the storage from being closed.
        self.check.storage.lock().take();
        outcome
    }

    async fn keep_checking(self: &Arc<Self>, interval: Duration) -> Infallible {
        let outage_time = || self.outages.durations().iter().map(|(_, lasted)| *lasted).sum::<Duration>();
        let (mut checked_at, mut outage_time_then) = (Instant::now(), outage_time());
        loop {
            sleep(TICK).await;
            let has_failed = matches!(*self.last_check.borrow(), LastCheck::Undecided);
            let is_urgent = has_failed || outage_time() > outage_time_then;
            let is_due = checked_at.elapsed() >= if is_urgent { SHORTEST_INTERVAL.min(interval) } else { interval };
            if is_due && self.outages.ongoing().is_empty() {
                outage_time_then = outage_time();
                self.on_a_thread(Self::check).await;
                checked_at = Instant::now();
            }
        }
    }

    /// Asks only about this worker's samples, so it needs no Kafka client unless one is absent.
    pub(super) async fn before_letting_go(self: Arc<Self>) {
        let check_samples = |watch: &Self, state: &mut State, done| {
            if watch.ask_for_samples(state).is_ok_and(|are_absent| are_absent) {
                watch.check(state, done);
            }
        };
        if self.outages.ongoing().is_empty() {
            timeout(LONGEST_AT_END, self.on_a_thread(check_samples)).await.ok();
        }
    }

    /// Returns when `work` drops its last argument.
    async fn on_a_thread(self: &Arc<Self>, work: fn(&Self, &mut State, oneshot::Sender<()>)) {
        let (watch, (done, finished)) = (self.clone(), oneshot::channel());
        tokio::task::spawn_blocking(move || work(&watch, &mut watch.state.lock(), done));
        finished.await.ok();
    }

    fn check(&self, state: &mut State, done: oneshot::Sender<()>) {
        // A client for each check, so that a fleet keeps no further connections.
        let group = Group::new(&self.check.properties, &self.group);
        let outcome = group.as_ref().map_err(|error| error.clone().into()).and_then(|it| self.ask(it, state));
        let (name, last_check) = match outcome {
            Ok((findings, last_check)) => (report(&findings), last_check),
            // Warn only once, and not of an outage or missing topics, which the journal reports.
            Err(error) if *self.last_check.borrow() == LastCheck::Undecided || self.is_told(&error) => {
                tracing::debug!("cannot check the storage against the group's offsets: {error:#}");
                ("failed", LastCheck::Undecided)
            }
            Err(error) => {
                tracing::warn!("cannot check the storage against the group's offsets, and will try again: {error:#}");
                ("failed", LastCheck::Undecided)
            }
        };
        counter!("replay_loss_checks_total", "outcome" => name).increment(1);
        self.last_check.send_replace(last_check);
        // Closing the client takes a while, which nobody need wait for.
        drop(done);
    }

    fn is_told(&self, error: &anyhow::Error) -> bool {
        error.is::<Usage>() || !self.outages.ongoing().is_empty() || self.check.storage.lock().is_none()
    }

    /// Returns whether any is absent. The commits note that at once; the next check undoes it if it finds a tombstone.
    fn ask_for_samples(&self, state: &mut State) -> anyhow::Result<bool> {
        if state.samples.is_empty() {
            state.samples = self.samples.lock().take();
        }
        let missing = self.check.lost(&Vec::from_iter(state.samples.iter().map(|it| it.object.clone())))?;
        for Sample { partition, offset, .. } in missing.iter().filter_map(|place| state.samples.get(*place)) {
            let first = state.suspects.entry(partition.clone()).or_insert(*offset);
            *first = *offset.min(first);
        }
        state.samples.clear();
        if !missing.is_empty() {
            self.last_check.send_replace(LastCheck::Lost(state.suspects.clone()));
        }
        Ok(!missing.is_empty())
    }

    fn ask(&self, group: &Group, state: &mut State) -> anyhow::Result<(Findings, LastCheck)> {
        let subscription = self.wanted.select_quietly(&group.ask(Cluster::topics)?)?;
        let mut commits = match &state.commits {
            Some(commits) => commits.clone(),
            None => state.commits.insert(group.commits(&subscription.partitions)?.found).clone(),
        };
        self.ask_for_samples(state)?;

        // A suspect is checked like a loss in the note, so that its tombstone is looked for.
        let mut with_suspects = commits.clone();
        for (partition, commit) in &mut with_suspects {
            state.suspects.get(partition).inspect(|suspect| commit.coverage.lose(**suspect));
        }
        let findings = self.check.sample(group, &subscription, &with_suspects)?;
        let is_open = |partition: &_, offset: &mut i64| {
            findings.unread.contains(partition) || commits.get(partition).is_none_or(|it| it.offset <= *offset)
        };
        state.suspects.retain(is_open);
        state.suspects.extend(findings.losses.iter().map(|(partition, loss)| (partition.clone(), loss.offset)));
        state.commits = None;
        commits.retain(|partition, _| !findings.unread.contains(partition));
        let last_check = match (findings.losses.is_empty(), state.suspects.is_empty()) {
            (false, _) => LastCheck::Lost(state.suspects.clone()),
            (true, true) => LastCheck::Whole(commits),
            (true, false) => LastCheck::Undecided,
        };
        Ok((findings, last_check))
    }
}

/// Returns the outcome's name.
fn report(findings: &Findings) -> &'static str {
    for (name, certainty) in [("certain", Certainty::Certain), ("possible", Certainty::Possible)] {
        let partitions = findings.losses.values().filter(|loss| loss.certainty == certainty).count();
        gauge!("replay_storage_loss", "certainty" => name).set(partitions as f64);
    }
    let (Some(problem), remedy) = (findings.problem(), Findings::REMEDY) else { return "whole" };
    match findings.certainty() {
        Some(Certainty::Certain) => tracing::error!(remedy, "{problem}"),
        _ => tracing::warn!(remedy, "{problem}"),
    }
    "lost"
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use replay_storage::{Noop, Storage};

    use super::*;
    use crate::handler::Decoder;
    use crate::journal::config::tests::read_kafka;
    use crate::journal::{Event, Request};

    struct Closed;

    #[async_trait]
    impl Journal for Closed {
        fn request(&mut self, _: Request) {}

        async fn next(&mut self) -> Event {
            Event::Closed
        }
    }

    #[tokio::test]
    async fn a_check_that_outlasts_the_work_does_not_keep_the_storage_open() {
        let (journal, kafka) = read_kafka("brokers: 127.0.0.1, group_id: g").unwrap();
        let storage: Arc<dyn Storage> = Arc::new(Noop);
        let check = LossCheck {
            storage: Some(storage.clone()).into(),
            decoder: Decoder { check_ids: true, privileged: true, known_mismatches: Default::default() },
            removals: None,
            properties: kafka.properties.clone(),
            start_at: kafka.start_at,
            runtime: tokio::runtime::Handle::current(),
        };
        let held_by_a_check =
            LossMonitor::new(check, "g".into(), TopicSelector::new(&journal, &kafka, &[]), Outages::default());

        held_by_a_check.clone().during(&mut Closed, async |_| (), TICK).await;

        assert_eq!(Arc::strong_count(&storage), 1);
    }
}
