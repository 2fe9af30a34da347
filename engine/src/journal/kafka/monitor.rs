//! Watches the logs from outside the group: their ends for the lag, the group's commits for `on_eof: stop`, and
//! partitions that do not answer, do not move or are not committed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use replay_common::{Error, ErrorKind};
use replay_kafka::{Offsets, Partition, Unavailable, first_few};

use super::assigned::Assigned;
use super::goal::Goal;
use super::probe::{self, ProbeResult};
use super::shared::Shared;
use crate::journal::{Event, OnEof};

const ENDS_INTERVAL: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 5 });
const SHORTEST_TURN: Duration = Duration::from_millis(20);
const LONGEST_TURN: Duration = Duration::from_millis(500);
/// A partition that is short of its end after so long without any message is probed.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// Longer than a rebalance or the election of a coordinator takes.
const COMMIT_OVERDUE: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 30 });
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// With a `goal`, ends the journal once the whole group has reached it.
pub(super) fn run(shared: &Shared, goal: Option<Goal>) -> Result<(), Error> {
    let (ends, unavailable, uncommitted) = Default::default();
    let mut monitor =
        Monitor { shared, goal, ends, next_ends: Instant::now() + ENDS_INTERVAL, unavailable, uncommitted };
    let mut backoff = shared.tally.outages.backoff("Kafka");
    let mut pause = SHORTEST_TURN;
    while shared.sleep(if monitor.goal.is_some() { pause } else { LONGEST_TURN }) {
        monitor.watch_commits();
        let own_part_is_read = monitor.goal.as_ref().is_some_and(|goal| {
            shared.assigned().iter().all(|it| goal.ends.get(&it.partition).is_none_or(|end| it.next() >= *end))
        });
        // Quick while our last writes finish, slower while we wait for other members.
        pause = if own_part_is_read { pause.mul_f64(1.1).min(LONGEST_TURN) } else { SHORTEST_TURN };
        // Also check at intervals: our position in an empty log is unknown if it had no leader at the start.
        let may_be_over = own_part_is_read || Instant::now() >= monitor.next_ends;
        let turn = monitor.watch_ends().and_then(|()| match &monitor.goal {
            Some(goal) if may_be_over => goal.is_reached(shared),
            _ => Ok(false),
        });
        match turn {
            Ok(true) => {
                shared.statsd.stopped_at_the_end();
                shared.send(Event::Ended(Ok(())));
                break;
            }
            Ok(false) => backoff.succeeded(),
            Err(error) if error.kind() == ErrorKind::Outage => drop(shared.sleep(backoff.failed(&error))),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Monitor<'a> {
    shared: &'a Shared,
    goal: Option<Goal>,
    ends: Offsets,
    next_ends: Instant,
    unavailable: Warning,
    uncommitted: Warning,
}

impl Monitor<'_> {
    fn watch_commits(&mut self) {
        self.shared.commits.renew_loss_notes();
        let (problems, (overdue, cause)) = (&self.shared.problems, self.shared.commits.overdue(COMMIT_OVERDUE));
        self.uncommitted.update(&overdue, "commits work again", || {
            let cause = cause.map_or_else(|| "the coordinator does not answer".to_owned(), |it| it.to_string());
            format!(
                "commits keep failing, so stored messages may be read again, in {}: {cause}",
                first_few(overdue.iter())
            )
        });
        problems.set_uncommitted(overdue);
        problems.set_noted(self.shared.assignment.lock().values().map(|it| it.counts));
    }

    fn watch_ends(&mut self) -> Result<(), Error> {
        let shared = self.shared;
        let fetch_is_suspect = shared.fetch_is_suspect.swap(false, Ordering::Relaxed);
        if Instant::now() < self.next_ends && !fetch_is_suspect {
            return Ok(());
        }
        let (assigned, deferred) = (shared.assigned(), shared.deferred.lock().clone());
        let ends = shared.cluster.available_ends(&self.watched(&assigned, &deferred))?;
        let earlier_ends = std::mem::replace(&mut self.ends, ends.found);
        self.report(ends.unavailable);
        let ends = assigned.iter().filter_map(|it| Some((it.lease.clone(), *self.ends.get(&it.partition)?)));
        shared.send(Event::Ends(ends.collect()));
        if assigned.is_empty() {
            // No partitions may mean that the group has enough members, or that it has no coordinator. This tells which.
            shared.cluster.available_commits(shared.subscription().partitions.get(..1).unwrap_or_default())?;
        }
        self.resume(deferred)?;
        if let Some(goal) = &mut self.goal {
            goal.update(shared, &self.ends)?;
        }
        self.next_ends = Instant::now() + ENDS_INTERVAL;

        if fetch_is_suspect {
            self.probe(&assigned, &self.ends)
        } else if shared.config.on_eof != OnEof::Continue && shared.idle_for() >= STUCK_AFTER {
            self.probe(&assigned, self.goal.as_ref().map_or(&earlier_ends, |goal| &goal.ends))
        } else {
            Ok(())
        }
    }

    /// Our partitions, and those that we wait for.
    fn watched(&self, assigned: &[Arc<Assigned>], deferred: &BTreeSet<Partition>) -> Vec<Partition> {
        let (subscription, silent) = (self.shared.subscription(), self.shared.silent_topics());
        // A member without partitions still notices that the brokers are down.
        let any = subscription.partitions.iter().take(usize::from(assigned.is_empty()));
        let ours = assigned.iter().map(|it| &it.partition).chain(deferred).chain(&silent).chain(any);
        let all: BTreeSet<&Partition> = ours.chain(self.goal.iter().flat_map(Goal::partitions)).collect();
        all.into_iter().cloned().collect()
    }

    fn report(&mut self, unavailable: Unavailable) {
        let partitions: BTreeSet<Partition> = unavailable.0.keys().cloned().collect();
        self.unavailable.update(&partitions, "every partition answers again", || {
            format!("going on with the other partitions, and waiting for {unavailable}")
        });
        self.shared.problems.set_unavailable(&partitions);
    }

    /// Has the deferred partitions planned again, once one of them answers.
    fn resume(&self, deferred: BTreeSet<Partition>) -> Result<(), Error> {
        let answering: Vec<Partition> = deferred.into_iter().filter(|it| self.ends.contains_key(it)).collect();
        let ready = self.shared.cluster.available_commits(&answering)?.unavailable.others(&answering);
        if ready.iter().any(|it| self.shared.deferred.lock().remove(it)) {
            tracing::info!("joining the group again, to begin {}", first_few(ready.iter()));
            self.shared.deferred.lock().clear();
            self.shared.requests.update(|requests| requests.rejoin = true);
        }
        Ok(())
    }

    /// Finds out why partitions that answer are short of `ends`, which were known before the probe.
    fn probe(&self, assigned: &[Arc<Assigned>], ends: &Offsets) -> Result<(), Error> {
        let positions: Vec<i64> = assigned.iter().map(|source| source.next()).collect();
        for (source, next) in assigned.iter().zip(positions).filter(|(it, _)| self.ends.contains_key(&it.partition)) {
            let is_stuck = |end: &&i64| next < **end && source.next() == next && !self.shared.is_closing();
            let Some(&end) = ends.get(&source.partition).filter(is_stuck) else { continue };
            match probe::find(self.shared, &source.partition, next)? {
                // Skip only to the lower of the two ends, in case the log was truncated meanwhile.
                ProbeResult::Nothing => {
                    let present = self.ends.get(&source.partition).copied().unwrap_or(next);
                    source.empty_until.store(end.min(present), Ordering::Relaxed);
                }
                ProbeResult::Unfetchable(code) => {
                    let error = probe::unfetchable(&source.partition, next, code);
                    self.shared.requests.update(|requests| requests.end = Some(error));
                    break;
                }
                ProbeResult::Other => {}
            }
        }
        Ok(())
    }
}

/// A warning about some partitions: logged when one is added, again now and then, and withdrawn when none is left.
#[derive(Default)]
struct Warning(Option<(BTreeSet<Partition>, Instant)>);

impl Warning {
    fn update(&mut self, partitions: &BTreeSet<Partition>, all_clear: &str, text: impl FnOnce() -> String) {
        let is_told =
            |(told, at): &(BTreeSet<_>, Instant)| partitions.is_subset(told) && at.elapsed() < REMINDER_INTERVAL;
        if partitions.is_empty() {
            self.0.take().inspect(|_| tracing::info!("{all_clear}"));
        } else if !self.0.as_ref().is_some_and(is_told) {
            tracing::warn!("{}", text());
            self.0 = Some((partitions.clone(), Instant::now()));
        }
    }
}
