//! Messages that wait for a writer, a lane per type, and which of them form the next batch. Pure.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use replay_model::ObjectType;
use tokio::time::Instant;

use super::Batch;
use super::brake::Brake;
use crate::journal::{LeaseId, Message};

/// How long a batch that is not full waits for more, while a writer is free.
const LINGER: Duration = Duration::from_millis(25);

/// A type with its own rate limit is not read on while this many seconds of it wait, lest it crowd the others out.
const BRAKED_BACKLOG_SECONDS: f64 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    pub count: usize,
    pub bytes: usize,
}

pub(super) struct Lanes {
    lanes: [Lane; ObjectType::ALL.len()],
    limits: BatchLimits,
    pub brake: Brake,
    arrivals: u64,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Waiting>,
    bytes: usize,
}

struct Waiting {
    message: Message,
    /// Its rank among all messages taken in.
    arrival: u64,
    since: Instant,
}

pub(super) enum Next {
    /// With the arrival of its first message.
    Batch(Batch, u64),
    /// Ask again then, or when something changes.
    NotBefore(Instant),
    Nothing,
}

/// What is being written of visits and statuses, whose order counts.
#[derive(Default)]
pub(super) struct Busy {
    logs: HashSet<(ObjectType, LeaseId)>,
    earliest_visit: Option<u64>,
}

impl Busy {
    pub(super) fn add(&mut self, batch: &Batch, arrival: u64) {
        if is_ordered(batch.object_type) {
            self.logs.extend(batch.messages.iter().map(|message| (batch.object_type, message.lease.id)));
        }
        if batch.object_type == ObjectType::OriginVisit {
            self.earliest_visit = Some(self.earliest_visit.map_or(arrival, |earliest| earliest.min(arrival)));
        }
    }
}

fn is_ordered(object_type: ObjectType) -> bool {
    matches!(object_type, ObjectType::OriginVisit | ObjectType::OriginVisitStatus)
}

impl Lanes {
    pub(super) fn new(limits: BatchLimits, brake: Brake) -> Self {
        Self { lanes: Default::default(), limits, brake, arrivals: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(|lane| lane.waiting.is_empty())
    }

    pub(super) fn push(&mut self, message: Message, now: Instant) {
        let lane = &mut self.lanes[message.object_type as usize];
        lane.bytes += message.weight();
        lane.waiting.push_back(Waiting { message, arrival: self.arrivals, since: now });
        self.arrivals += 1;
    }

    pub(super) fn remove(&mut self, unwanted: impl Fn(&Message) -> bool) -> Vec<Message> {
        let mut removed = Vec::new();
        for lane in &mut self.lanes {
            let (gone, kept): (VecDeque<_>, _) = lane.waiting.drain(..).partition(|it| unwanted(&it.message));
            lane.waiting = kept;
            lane.bytes -= gone.iter().map(|it| it.message.weight()).sum::<usize>();
            removed.extend(gone.into_iter().map(|it| it.message));
        }
        removed
    }

    /// The types not to read on for now, lest what their own rate limits hold back fill more than `room` bytes.
    ///
    /// One that is `held` stays so until half is gone, as each pause throws away what was fetched ahead.
    pub(super) fn backlogged(&self, held: &[ObjectType], room: usize) -> Vec<ObjectType> {
        // Statuses wait for earlier visits, and so for their brake.
        let visits_are_braked = self.brake.own_rate(ObjectType::OriginVisit).is_some();
        let is_braked = |it: &ObjectType| self.brake.own_rate(*it).is_some() || (is_ordered(*it) && visits_are_braked);
        let braked = || ObjectType::ALL.into_iter().filter(is_braked);
        let is_backlogged = |object_type: &ObjectType| {
            let lane = &self.lanes[*object_type as usize];
            let seconds = self.brake.own_rate(*object_type).map_or(0.0, |rate| lane.waiting.len() as f64 / rate);
            let fullness = (seconds / BRAKED_BACKLOG_SECONDS).max((lane.bytes * braked().count()) as f64 / room as f64);
            fullness > if held.contains(object_type) { 0.5 } else { 1.0 }
        };
        braked().filter(is_backlogged).collect()
    }

    /// The batch that has waited longest, of those that may start. With `hurry`, none lingers.
    pub(super) fn next(&mut self, busy: &Busy, hurry: bool, now: Instant) -> Next {
        let visits = &self.lanes[ObjectType::OriginVisit as usize];
        let earliest_visit = visits.waiting.front().map(|it| it.arrival).into_iter().chain(busy.earliest_visit).min();
        let may_start = |waiting: &Waiting| match waiting.message.object_type {
            object_type if !is_ordered(object_type) => true,
            // A status without a type takes that of its stored visit.
            ObjectType::OriginVisitStatus if earliest_visit.is_some_and(|visit| visit < waiting.arrival) => false,
            object_type => !busy.logs.contains(&(object_type, waiting.message.lease.id)),
        };
        let candidates = ObjectType::ALL.into_iter().zip(&self.lanes).filter_map(|(object_type, lane)| {
            let first = lane.waiting.iter().find(|waiting| may_start(waiting))?;
            let is_full = lane.waiting.len() >= self.limits.count || lane.bytes >= self.limits.bytes;
            let ready_at = if hurry || is_full { now } else { first.since + LINGER };
            Some((ready_at.max(self.brake.free_at(object_type).unwrap_or(now)).max(now), first.arrival, object_type))
        });
        match candidates.min() {
            None => Next::Nothing,
            Some((ready_at, ..)) if ready_at > now => Next::NotBefore(ready_at),
            Some((_, arrival, object_type)) => {
                let count = self.limits.count.min(self.brake.largest_batch(object_type));
                let messages = self.lanes[object_type as usize].take(BatchLimits { count, ..self.limits }, may_start);
                self.brake.spend(object_type, messages.len(), now);
                Next::Batch(Batch { object_type, messages }, arrival)
            }
        }
    }
}

impl Lane {
    fn take(&mut self, limits: BatchLimits, may_start: impl Fn(&Waiting) -> bool) -> Vec<Message> {
        let (mut taken, mut passed, mut bytes) = (Vec::new(), Vec::new(), 0);
        while taken.len() < limits.count {
            let fits = |next: &mut Waiting| taken.is_empty() || bytes + next.message.weight() <= limits.bytes;
            match self.waiting.pop_front_if(fits) {
                Some(next) if may_start(&next) => {
                    bytes += next.message.weight();
                    taken.push(next.message);
                }
                Some(next) => passed.push(next),
                None => break,
            }
        }
        passed.into_iter().rev().for_each(|waiting| self.waiting.push_front(waiting));
        self.bytes -= bytes;
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Lease, Log};
    use ObjectType::{Directory, OriginVisit, OriginVisitStatus};

    /// Lanes holding a message per (type, lease, size), whose offsets count from 0.
    fn filled(count: usize, now: Instant, messages: &[(ObjectType, usize, usize)]) -> Lanes {
        let leases = [(); 2].map(|()| Lease::new(Log::File(String::new())));
        let mut lanes = Lanes::new(BatchLimits { count, bytes: 10_000 }, Brake::default());
        for (&(object_type, lease, size), offset) in messages.iter().zip(0..) {
            let value = Some(vec![0; size].into());
            lanes.push(Message { lease: leases[lease].clone(), offset, object_type, value }, now);
        }
        lanes
    }

    /// The offsets of every batch that can start, none of which finishes.
    fn started(lanes: &mut Lanes, now: Instant) -> Vec<Vec<i64>> {
        let (mut busy, mut batches) = (Busy::default(), Vec::new());
        while let Next::Batch(batch, arrival) = lanes.next(&busy, false, now) {
            busy.add(&batch, arrival);
            batches.push(batch.messages.iter().map(|message| message.offset).collect());
        }
        batches
    }

    #[test]
    fn a_batch_closes_on_its_count_its_bytes_or_the_linger() {
        let now = Instant::now();
        let mut lanes = filled(3, now, &[1, 1, 1, 1, 50_000, 1].map(|size| (Directory, 0, size)));
        assert_eq!(started(&mut lanes, now), [vec![0, 1, 2], vec![3], vec![4]]);
        assert_eq!(started(&mut lanes, now + LINGER), [[5]]);
    }

    #[test]
    fn what_waits_for_a_brake_is_bounded_in_time_and_in_bytes() {
        let messages = [(Directory, 0, 9488), (OriginVisit, 0, 488), (OriginVisitStatus, 0, 9488)];
        let mut lanes = filled(1, Instant::now(), &messages);
        for (braked, rate, held, room, expected) in [
            (Directory, 1e6, vec![], 12_000, vec![]),
            (Directory, 1e6, vec![], 9000, vec![Directory]),
            (Directory, 1e6, vec![Directory], 12_000, vec![Directory]),
            (Directory, 0.1, vec![], 1 << 20, vec![Directory]),
            (OriginVisit, 1e6, vec![], 12_000, vec![OriginVisitStatus]),
        ] {
            let mut limit = crate::engine::RateLimit::default();
            limit.per_type[braked as usize] = Some(rate);
            lanes.brake = Brake::new(limit);
            assert_eq!(lanes.backlogged(&held, room), expected);
        }
    }

    #[test]
    fn visits_go_one_batch_per_log_and_statuses_after_earlier_visits() {
        let now = Instant::now();
        let messages = [(OriginVisit, 0, 1), (OriginVisit, 0, 1), (OriginVisitStatus, 0, 1), (OriginVisit, 1, 1)];
        let mut lanes = filled(1, now, &messages);
        assert_eq!(started(&mut lanes, now), [[0], [3]]);
        assert_eq!(started(&mut lanes, now), [[1]]);
        assert_eq!(started(&mut lanes, now), [[2]]);
    }
}
