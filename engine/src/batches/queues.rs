//! Messages that wait to be handled, a queue per type, and which of them form the next batch. Pure.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use replay_model::ObjectType;
use tokio::time::Instant;

use super::Batch;
use super::rate_limit::RateLimiter;
use crate::journal::{LeaseId, Message};

/// How long a batch that is not full waits for more messages, though it could start.
const LINGER: Duration = Duration::from_millis(25);

/// A rate-limited type is paused once this many seconds' worth of it is queued, so that it leaves room for the others.
const LIMITED_BACKLOG_SECONDS: f64 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    pub count: usize,
    pub bytes: usize,
}

pub(super) struct Queues {
    queues: [TypeQueue; ObjectType::ALL.len()],
    limits: BatchLimits,
    pub limiter: RateLimiter,
    arrivals: u64,
    /// By when each is due, and its arrival.
    put_off: BTreeMap<(Instant, u64), Message>,
}

#[derive(Default)]
struct TypeQueue {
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
    /// With the `arrival` number of its first message.
    Batch(Batch, u64),
    /// Ask again then, or when something changes.
    NotBefore(Instant),
    Nothing,
}

/// The visits, the statuses and the `also_ordered` types in flight. Later ones wait for these, to be stored in order.
#[derive(Default)]
pub(super) struct OrderedInFlight {
    also_ordered: &'static [ObjectType],
    logs: HashSet<(ObjectType, LeaseId)>,
    earliest_visit: Option<u64>,
}

impl OrderedInFlight {
    pub(super) fn new(also_ordered: &'static [ObjectType]) -> Self {
        Self { also_ordered, ..Self::default() }
    }

    fn orders(&self, object_type: ObjectType) -> bool {
        is_ordered(object_type) || self.also_ordered.contains(&object_type)
    }

    pub(super) fn add(&mut self, batch: &Batch, arrival: u64) {
        if self.orders(batch.object_type) {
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

impl Queues {
    pub(super) fn new(limits: BatchLimits, limiter: RateLimiter) -> Self {
        Self { queues: Default::default(), limits, limiter, arrivals: 0, put_off: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.put_off.is_empty() && self.queues.iter().all(|queue| queue.waiting.is_empty())
    }

    pub(super) fn put_off(&mut self, message: Message, until: Instant) {
        self.put_off.insert((until, self.arrivals), message);
        self.arrivals += 1;
    }

    /// Queues the messages that were put off until now. Gives the time when the next is due.
    pub(super) fn take_in_due(&mut self, now: Instant) -> Option<Instant> {
        while let Some(first) = self.put_off.first_entry() {
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let message = first.remove();
            self.push(message, now);
        }
        None
    }

    pub(super) fn push(&mut self, message: Message, now: Instant) {
        let queue = &mut self.queues[message.object_type as usize];
        queue.bytes += message.weight();
        queue.waiting.push_back(Waiting { message, arrival: self.arrivals, since: now });
        self.arrivals += 1;
    }

    pub(super) fn remove(&mut self, unwanted: impl Fn(&Message) -> bool) -> Vec<Message> {
        let mut removed = Vec::from_iter(self.put_off.extract_if(.., |_, it| unwanted(it)).map(|(_, it)| it));
        for queue in &mut self.queues {
            let (gone, kept): (VecDeque<_>, _) = queue.waiting.drain(..).partition(|it| unwanted(&it.message));
            queue.waiting = kept;
            queue.bytes -= gone.iter().map(|it| it.message.weight()).sum::<usize>();
            removed.extend(gone.into_iter().map(|it| it.message));
        }
        removed
    }

    /// The types to stop reading for now, so that the messages which their rate limits hold back stay within `room` bytes.
    ///
    /// A `held` type resumes only at half the limit, as each pause throws away what was prefetched.
    pub(super) fn backlogged(&self, held: &[ObjectType], room: usize) -> Vec<ObjectType> {
        // Statuses wait for earlier visits, and so for their rate limit.
        let visits_are_limited = self.limiter.own_rate(ObjectType::OriginVisit).is_some();
        let is_limited =
            |it: &ObjectType| self.limiter.own_rate(*it).is_some() || (is_ordered(*it) && visits_are_limited);
        let limited = || ObjectType::ALL.into_iter().filter(is_limited);
        let is_backlogged = |object_type: &ObjectType| {
            let queue = &self.queues[*object_type as usize];
            let seconds = self.limiter.own_rate(*object_type).map_or(0.0, |rate| queue.waiting.len() as f64 / rate);
            let fullness =
                (seconds / LIMITED_BACKLOG_SECONDS).max((queue.bytes * limited().count()) as f64 / room as f64);
            fullness > if held.contains(object_type) { 0.5 } else { 1.0 }
        };
        limited().filter(is_backlogged).collect()
    }

    /// The batch that has waited longest, of those that may start. With `hurry`, none lingers.
    pub(super) fn next(&mut self, busy: &OrderedInFlight, hurry: bool, now: Instant) -> Next {
        let visits = &self.queues[ObjectType::OriginVisit as usize];
        let earliest_visit = visits.waiting.front().map(|it| it.arrival).into_iter().chain(busy.earliest_visit).min();
        let may_start = |waiting: &Waiting| match waiting.message.object_type {
            object_type if !busy.orders(object_type) => true,
            // A status without a type takes that of its stored visit.
            ObjectType::OriginVisitStatus if earliest_visit.is_some_and(|visit| visit < waiting.arrival) => false,
            object_type => !busy.logs.contains(&(object_type, waiting.message.lease.id)),
        };
        let candidates = ObjectType::ALL.into_iter().zip(&self.queues).filter_map(|(object_type, queue)| {
            let first = queue.waiting.iter().find(|waiting| may_start(waiting))?;
            let is_full = queue.waiting.len() >= self.limits.count || queue.bytes >= self.limits.bytes;
            let ready_at = if hurry || is_full { now } else { first.since + LINGER };
            Some((ready_at.max(self.limiter.free_at(object_type).unwrap_or(now)).max(now), first.arrival, object_type))
        });
        match candidates.min() {
            None => Next::Nothing,
            Some((ready_at, ..)) if ready_at > now => Next::NotBefore(ready_at),
            Some((_, arrival, object_type)) => {
                let count = self.limits.count.min(self.limiter.largest_batch(object_type));
                let messages = self.queues[object_type as usize].take(BatchLimits { count, ..self.limits }, may_start);
                self.limiter.spend(object_type, messages.len(), now);
                Next::Batch(Batch { object_type, messages }, arrival)
            }
        }
    }
}

impl TypeQueue {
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
    use ObjectType::{Directory, OriginVisit, OriginVisitStatus};

    use super::*;
    use crate::journal::{Lease, Log};

    /// Queues holding a message per (type, lease, size), whose offsets count from 0.
    fn filled(count: usize, now: Instant, messages: &[(ObjectType, usize, usize)]) -> Queues {
        let leases = [(); 2].map(|()| Lease::new(Log::File(String::new())));
        let mut queues = Queues::new(BatchLimits { count, bytes: 10_000 }, RateLimiter::default());
        for (&(object_type, lease, size), offset) in messages.iter().zip(0..) {
            let value = Some(vec![0; size].into());
            queues.push(Message::new(leases[lease].clone(), offset, object_type, value), now);
        }
        queues
    }

    /// The offsets of every batch that can start, none of which finishes.
    fn started(queues: &mut Queues, now: Instant) -> Vec<Vec<i64>> {
        let (mut busy, mut batches) = (OrderedInFlight::default(), Vec::new());
        while let Next::Batch(batch, arrival) = queues.next(&busy, false, now) {
            busy.add(&batch, arrival);
            batches.push(batch.messages.iter().map(|message| message.offset).collect());
        }
        batches
    }

    #[test]
    fn a_batch_closes_on_its_count_its_bytes_or_the_linger() {
        let now = Instant::now();
        let mut queues = filled(3, now, &[1, 1, 1, 1, 50_000, 1].map(|size| (Directory, 0, size)));
        assert_eq!(started(&mut queues, now), [vec![0, 1, 2], vec![3], vec![4]]);
        assert_eq!(started(&mut queues, now + LINGER), [[5]]);
    }

    #[test]
    fn what_waits_for_a_brake_is_bounded_in_time_and_in_bytes() {
        let messages = [(Directory, 0, 9488), (OriginVisit, 0, 488), (OriginVisitStatus, 0, 9488)];
        let mut queues = filled(1, Instant::now(), &messages);
        for (limited, rate, held, room, expected) in [
            (Directory, 1e6, vec![], 12_000, vec![]),
            (Directory, 1e6, vec![], 9000, vec![Directory]),
            (Directory, 1e6, vec![Directory], 12_000, vec![Directory]),
            (Directory, 0.1, vec![], 1 << 20, vec![Directory]),
            (OriginVisit, 1e6, vec![], 12_000, vec![OriginVisitStatus]),
        ] {
            let mut limit = crate::batches::RateLimit::default();
            limit.per_type[limited as usize] = Some(rate);
            queues.limiter = RateLimiter::new(limit);
            assert_eq!(queues.backlogged(&held, room), expected);
        }
    }

    #[test]
    fn visits_go_one_batch_per_log_and_statuses_after_earlier_visits() {
        let now = Instant::now();
        let messages = [(OriginVisit, 0, 1), (OriginVisit, 0, 1), (OriginVisitStatus, 0, 1), (OriginVisit, 1, 1)];
        let mut queues = filled(1, now, &messages);
        assert_eq!(started(&mut queues, now), [[0], [3]]);
        assert_eq!(started(&mut queues, now), [[1]]);
        assert_eq!(started(&mut queues, now), [[2]]);
    }
}
