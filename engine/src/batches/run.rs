//! The engine's loop.
//!
//! A revoke and a stop share one path: drop what waits, let the writes in flight finish until a deadline, commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use replay_model::ObjectType;
use tokio::time::{Instant, sleep_until, timeout};

use super::in_flight::{InFlight, Outcome};
use super::intake::Intake;
use super::ledger::Ledger;
use super::queues::{BatchLimits, Next, Queues};
use super::rate_limit::RateLimiter;
use super::{Batch, Ending, Engine, Handler};
use crate::journal::{Event, Item, Journal, LeaseId, Request};

pub const DEFAULT_BATCH_SIZE: usize = 2000;
const LARGEST_BATCH_BYTES: usize = 4 << 20;

/// How long writes in flight may hold up a revoke or a stop.
const DRAIN: Duration = Duration::from_secs(10);
/// The same while a server is known to be down.
const DRAIN_IN_OUTAGE: Duration = Duration::from_secs(2);
/// How long the journal gets for its last commit.
const CLOSE: Duration = Duration::from_secs(10);
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// The loop wakes at least this often, for the health check's heartbeat.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Run<'a> {
    engine: Engine,
    journal: &'a mut dyn Journal,
    intake: Intake,
    queues: Queues,
    in_flight: InFlight,
    ledger: Ledger,
    /// A [`Request::Read`] is unanswered.
    reading: bool,
    held_types: Vec<ObjectType>,
    ended: bool,
    revoking: Option<Revoking>,
    stop_by: Option<Instant>,
    error: Option<anyhow::Error>,
    commit_at: Option<Instant>,
    last_commit: Instant,
}

struct Revoking {
    leases: HashSet<LeaseId>,
    by: Instant,
}

fn limiter_of(engine: &mut Engine) -> RateLimiter {
    RateLimiter::new(engine.rate_limit.borrow_and_update().clone()).exempting(engine.staged_types)
}

impl<'a> Run<'a> {
    pub(super) fn new(mut engine: Engine, journal: &'a mut dyn Journal, handler: Arc<dyn Handler>) -> Self {
        let limits = BatchLimits {
            count: engine.batch_size.map_or(DEFAULT_BATCH_SIZE, usize::from),
            // Half of the budget is in flight at most, while the other half fills the next batches.
            bytes: (engine.memory_limit / 2 / engine.concurrency).min(LARGEST_BATCH_BYTES),
        };
        let limiter = limiter_of(&mut engine);
        Self {
            journal,
            intake: Intake::new(engine.memory_limit, engine.stop_after.map(u64::from)),
            queues: Queues::new(limits, limiter),
            in_flight: InFlight::new(handler),
            ledger: Ledger::default(),
            reading: false,
            held_types: Vec::new(),
            ended: false,
            revoking: None,
            stop_by: None,
            error: None,
            commit_at: None,
            last_commit: Instant::now(),
            engine,
        }
    }

    pub(super) async fn until_the_end(mut self) -> anyhow::Result<Ending> {
        let ending = loop {
            let now = Instant::now();
            self.engine.tally.beat();
            self.release(now);
            let next_batch_at = if self.stop_by.is_none() { self.advance(now) } else { None };
            if self.commit_at.is_some_and(|at| at <= now) {
                self.commit(now);
            }
            if let Some(ending) = self.ending(now) {
                break ending;
            }
            let deadlines = [next_batch_at, self.commit_at, self.stop_by, self.revoking.as_ref().map(|it| it.by)];
            let wake_at = deadlines.into_iter().flatten().fold(now + TICK, Instant::min);
            tokio::select! {
                biased;
                () = self.engine.stop.cancelled(), if self.stop_by.is_none() => self.begin_stop(),
                Some((batch, outcome)) = self.in_flight.next_done() => self.on_done(&batch, outcome),
                event = self.journal.next() => self.on_event(event),
                Ok(()) = self.engine.rate_limit.changed() => self.queues.limiter = limiter_of(&mut self.engine),
                () = sleep_until(wake_at) => {}
            }
        };
        self.close().await;
        self.error.map_or(Ok(ending), Err)
    }

    /// Takes in what fits, and starts the batches that are ready. Returns the time at which the next one will be.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        while self.revoking.is_none()
            && let Some(item) = self.intake.take()
        {
            match item {
                Item::Message(message) if self.ledger.take_in(message.lease.id, message.offset) => {
                    self.queues.push(message, now);
                }
                Item::Message(message) => self.intake.dropped(&message),
                Item::Gap { lease, until } => {
                    self.ledger.skip_to(lease.id, until);
                    self.commit_soon();
                }
            }
        }
        let next_due = self.queues.take_in_due(now);
        let no_more_for_now = self.ended || self.intake.is_blocked() || self.intake.is_quota_met();
        if !no_more_for_now && !std::mem::replace(&mut self.reading, true) {
            self.journal.request(Request::Read);
        }
        let next_batch_at = loop {
            if self.in_flight.count() >= self.engine.concurrency {
                break None;
            }
            match self.queues.next(&self.in_flight.busy(self.engine.staged_types), no_more_for_now, now) {
                Next::Batch(batch, arrival) => self.in_flight.start(batch, arrival),
                Next::NotBefore(at) => break Some(at),
                Next::Nothing => break None,
            }
        };
        let backlogged = self.queues.backlogged(&self.held_types, self.engine.memory_limit / 2);
        if backlogged != self.held_types {
            self.held_types.clone_from(&backlogged);
            self.journal.request(Request::Hold(backlogged));
        }
        next_batch_at.into_iter().chain(next_due).min()
    }

    fn ending(&self, now: Instant) -> Option<Ending> {
        let is_drained = self.in_flight.count() == 0;
        if let Some(stop_by) = self.stop_by {
            return (is_drained || now >= stop_by).then_some(Ending::Stopped);
        }
        let all_taken_in = self.intake.is_quota_met() || (self.ended && !self.intake.is_blocked());
        (all_taken_in && is_drained && self.queues.is_empty()).then_some(Ending::Finished)
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Assigned(starts) => {
                starts.into_iter().for_each(|start| self.ledger.open(start));
                self.commit_soon();
            }
            Event::Items(items) => {
                self.reading = false;
                self.intake.receive(items);
            }
            Event::Revoked { leases, lost } => {
                let leases: HashSet<LeaseId> = leases.iter().map(|lease| lease.id).collect();
                for message in self.queues.remove(|message| leases.contains(&message.lease.id)) {
                    self.intake.dropped(&message);
                }
                if lost {
                    leases.iter().for_each(|lease| self.ledger.close(*lease));
                }
                self.revoking =
                    Some(Revoking { leases, by: if lost { Instant::now() } else { self.drain_deadline() } });
            }
            Event::Ends(ends) => {
                ends.into_iter().for_each(|(lease, end)| self.ledger.set_end(lease.id, end));
                self.publish_lag();
            }
            Event::Ended(result) => {
                self.ended = true;
                self.error = self.error.take().or(result.err().map(Into::into));
            }
            Event::Failed(error) => self.fail(error.into()),
            Event::Closed => self.fail(anyhow::anyhow!("the journal closed unexpectedly")),
        }
    }

    fn on_done(&mut self, batch: &Batch, outcome: Outcome) {
        match outcome {
            Outcome::Handled => {
                for message in &batch.messages {
                    match self.in_flight.handler.put_off(message) {
                        Some(_) if self.is_leaving(message.lease.id) => self.intake.dropped(message),
                        Some(pause) => self.queues.put_off(message.clone(), Instant::now() + pause),
                        None => {
                            self.ledger.finish(message.lease.id, message.offset);
                            self.intake.handled(message);
                        }
                    }
                }
            }
            Outcome::Abandoned => batch.messages.iter().for_each(|message| self.intake.dropped(message)),
            Outcome::Halted(halt) => {
                for message in halt.finished.iter().filter_map(|index| batch.messages.get(*index)) {
                    self.ledger.finish(message.lease.id, message.offset);
                }
                self.fail(halt.error);
            }
        }
        self.commit_soon();
    }

    fn is_leaving(&self, lease: LeaseId) -> bool {
        !self.ledger.holds(lease) || self.revoking.as_ref().is_some_and(|it| it.leases.contains(&lease))
    }

    /// Hands revoked leases back, once their writes have finished or time is up.
    fn release(&mut self, now: Instant) {
        let drained = |it: &mut Revoking| now >= it.by || !self.in_flight.holds(|m| it.leases.contains(&m.lease.id));
        let Some(Revoking { leases, .. }) = self.revoking.take_if(drained) else { return };
        self.commit(now);
        leases.into_iter().for_each(|lease| self.ledger.close(lease));
        self.in_flight.abandon(|message| !self.ledger.holds(message.lease.id));
        self.journal.request(Request::Released);
    }

    fn fail(&mut self, error: anyhow::Error) {
        self.error.get_or_insert(error);
        self.begin_stop();
    }

    fn begin_stop(&mut self) {
        self.stop_by = self.stop_by.or(Some(self.drain_deadline()));
    }

    fn drain_deadline(&self) -> Instant {
        Instant::now() + if self.engine.tally.outages.ongoing().is_empty() { DRAIN } else { DRAIN_IN_OUTAGE }
    }

    fn commit_soon(&mut self) {
        self.commit_at = Some(self.last_commit + COMMIT_INTERVAL);
    }

    fn commit(&mut self, now: Instant) {
        (self.commit_at, self.last_commit) = (None, now);
        let commits = self.ledger.take_commits();
        if !commits.is_empty() {
            self.journal.request(Request::Commit(commits));
        }
        self.publish_lag();
    }

    fn publish_lag(&self) {
        let mut lags = [None; ObjectType::ALL.len()];
        for (object_type, lag) in self.ledger.lags().filter_map(|(lease, lag)| Some((lease.object_type()?, lag))) {
            *lags[object_type as usize].get_or_insert(0) += lag;
        }
        for (object_type, lag) in ObjectType::ALL.into_iter().zip(lags) {
            self.engine.tally.set_lag(object_type.name(), lag);
        }
    }

    async fn close(&mut self) {
        if self.in_flight.count() > 0 {
            tracing::warn!("giving up {} unfinished writes; their messages will be read again", self.in_flight.count());
            self.in_flight.abandon(|_| true);
        }
        self.commit(Instant::now());
        self.journal.request(Request::Close);
        let closed = async { while !matches!(self.journal.next().await, Event::Closed) {} };
        if timeout(CLOSE, closed).await.is_err() {
            tracing::warn!("the journal did not answer in time; what is not committed will be read again");
        }
    }
}
