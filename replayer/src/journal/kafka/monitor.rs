//! Watches the logs from outside the group: their ends for the lag, the group's commits for `on_eof: stop`, and
//! partitions that do not move.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use replay_backends::{Error, ErrorKind};

use super::probe::{self, Finding};
use super::shared::{Assigned, Shared};
use crate::config::OnEof;
use crate::journal::Event;
use crate::kafka::{Offsets, Partition};

const ENDS_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_TURN: Duration = Duration::from_millis(20);
const LONGEST_TURN: Duration = Duration::from_millis(500);
/// A partition that is short of its end after so long without any message is probed.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// With a `goal`, ends the journal once the whole group has reached it.
pub(super) fn run(shared: &Shared, goal: Option<&Offsets>) -> Result<(), Error> {
    let mut monitor = Monitor { shared, ends: Offsets::new(), next_ends: Instant::now() + ENDS_INTERVAL };
    let mut patience = shared.outages.patience("Kafka");
    let mut pause = SHORTEST_TURN;
    while !shared.is_closing() {
        std::thread::sleep(if goal.is_some() { pause } else { LONGEST_TURN });
        let own_part_is_read = goal.is_some_and(|goal| {
            shared.assigned().iter().all(|it| goal.get(&it.partition).is_none_or(|end| it.next() >= *end))
        });
        // Quick while our last writes land, slower while we wait for other members.
        pause = if own_part_is_read { pause.mul_f64(1.1).min(LONGEST_TURN) } else { SHORTEST_TURN };
        // Also now and then before that: our position in an empty log is unknown if its leader was away at the start.
        let may_be_over = own_part_is_read || Instant::now() >= monitor.next_ends;
        let turn = monitor.watch_ends(goal).and_then(|()| match goal {
            Some(goal) if may_be_over => monitor.group_has_reached(goal),
            _ => Ok(false),
        });
        match turn {
            Ok(true) => {
                shared.statsd.stopped_at_the_end();
                shared.send(Event::Ended(Ok(())));
                break;
            }
            Ok(false) => patience.succeeded(),
            Err(error) if error.kind() == ErrorKind::Outage => std::thread::sleep(patience.failed(&error)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Monitor<'a> {
    shared: &'a Shared,
    ends: Offsets,
    next_ends: Instant,
}

impl Monitor<'_> {
    fn watch_ends(&mut self, goal: Option<&Offsets>) -> Result<(), Error> {
        let shared = self.shared;
        let fetch_is_suspect = shared.fetch_is_suspect.swap(false, Ordering::Relaxed);
        if Instant::now() < self.next_ends && !fetch_is_suspect {
            return Ok(());
        }
        let assigned = shared.assigned();
        // A member without partitions still notices that the brokers are down.
        let any = shared.subscription.partitions.iter().take(usize::from(assigned.is_empty()));
        let partitions: Vec<Partition> = assigned.iter().map(|it| &it.partition).chain(any).cloned().collect();
        let earlier_ends = std::mem::replace(&mut self.ends, shared.cluster.ends(&partitions)?);
        self.next_ends = Instant::now() + ENDS_INTERVAL;
        let ends = assigned.iter().filter_map(|it| Some((it.lease.clone(), *self.ends.get(&it.partition)?)));
        shared.send(Event::Ends(ends.collect()));

        if fetch_is_suspect {
            self.probe(&assigned, &self.ends)
        } else if shared.config.on_eof != OnEof::Continue && shared.idle_for() >= STUCK_AFTER {
            self.probe(&assigned, goal.unwrap_or(&earlier_ends))
        } else {
            Ok(())
        }
    }

    /// Finds out why partitions are short of `ends`, which were known before the probe.
    fn probe(&self, assigned: &[Arc<Assigned>], ends: &Offsets) -> Result<(), Error> {
        let positions: Vec<i64> = assigned.iter().map(|source| source.next()).collect();
        for (source, next) in assigned.iter().zip(positions) {
            let is_stuck = |end: &&i64| next < **end && source.next() == next && !self.shared.is_closing();
            let Some(&end) = ends.get(&source.partition).filter(is_stuck) else { continue };
            match probe::find(self.shared, &source.partition, next)? {
                Finding::Nothing => source.empty_until.store(end, Ordering::Relaxed),
                Finding::Unfetchable(code) => {
                    // An end, not a failure: what came before the message must be stored before anyone skips it.
                    self.shared.send(Event::Ended(Err(probe::unfetchable(&source.partition, next, code))));
                    break;
                }
                Finding::Other => {}
            }
        }
        Ok(())
    }

    fn group_has_reached(&self, goal: &Offsets) -> Result<bool, Error> {
        let cluster = &self.shared.cluster;
        let committed = cluster.committed(&self.shared.subscription.partitions)?;
        let Some(uncommitted) = uncommitted_if_reached(goal, &committed) else { return Ok(false) };
        let starts = cluster.starts(&uncommitted)?;
        let is_empty = |partition| starts.get(partition) >= goal.get(partition);
        Ok(uncommitted.iter().all(is_empty) && cluster.beyond_the_log(&committed, goal)?.is_empty())
    }
}

/// `None` if a commit is short of its goal. Else the partitions without one, which have reached theirs only if empty.
fn uncommitted_if_reached(goal: &Offsets, committed: &Offsets) -> Option<Vec<Partition>> {
    let mut uncommitted = Vec::new();
    for (partition, end) in goal {
        match committed.get(partition) {
            Some(offset) if offset < end => return None,
            None if *end > 0 => uncommitted.push(partition.clone()),
            _ => {}
        }
    }
    Some(uncommitted)
}
