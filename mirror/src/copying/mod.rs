//! The thread that copies records, each exactly once.
//!
//! Three rules make it so:
//!
//! 1. Records and the source's offsets go in one transaction, under the group generation that assigned their partitions.
//!    The brokers refuse the offsets of a worker that has lost them since, and so it cannot commit.
//! 2. A [`Session`] starts from the stored commits alone, and reading those waits for any transaction that could change them.
//! 3. Any error ends the session. The next one's producer has the same transactional id, which makes the brokers finish
//!    or abort whatever was open. So a commit whose answer was lost needs no guess. If they cannot, as one of its
//!    partitions takes no marker, a new id goes on without it, as another worker would.

mod backlog;
mod cursors;
mod member;
mod offsets;
mod producer;
mod rejections;
mod resume;
mod session;
mod size_limit;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use member::Member;
use rejections::Rejections;
use replay_common::{Error, ErrorKind};
use replay_kafka::Partition;
use session::Session;

use crate::copies::Copies;
use crate::progress::Stop;
use crate::running_link::{LISTING_INTERVAL, RunningLink};

const IDLE_TURN: Duration = Duration::from_millis(20);

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let transactional_id = Cell::new(fastrand::u64(..));
    while !running.is_stopped() {
        let copies = running.copies.lock().clone();
        match copies.filter(|copies| !copies.partition_pairs.is_empty()) {
            Some(copies) => {
                let (rejections, reported) = Default::default();
                let mut copier = Copier { running, copies: &copies, id: &transactional_id, rejections, reported };
                copier.run().or_else(|error| if copier.is_outdated_soon() { Ok(()) } else { Err(error) })?;
            }
            None => {
                running.positions.lock().clear();
                std::thread::sleep(IDLE_TURN);
            }
        }
        running.beat();
    }
    Ok(())
}

/// A member of the link's group, for as long as the topics stay the same.
struct Copier<'a> {
    running: &'a RunningLink,
    copies: &'a Arc<Copies>,
    /// What ends the transactional id.
    id: &'a Cell<u64>,
    rejections: Rejections,
    /// The stops that are in the log already.
    reported: BTreeMap<Partition, Stop>,
}

impl Copier<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let member = Member::join(&self.running.sides.target, &self.copies.partition_pairs)?;
        let (mut backoff, mut reloads) = (self.running.backoff(), self.running.reloads());
        let (mut session, mut has_failed): (Option<Session<'_>>, bool) = (None, false);
        while !self.running.is_stopped() && self.is_current() {
            self.running.beat();
            // Only here, between transactions, do partitions come and go.
            let assignment = member.assignment(if session.is_some() { Duration::ZERO } else { IDLE_TURN })?;
            if reloads != self.running.reloads() {
                reloads = self.running.reloads();
                self.rejections = Rejections::default();
                session.take_if(|session| session.stops().iter().any(|(_, stop)| stop.cause.is_tried_again()));
            }
            session.take_if(Session::has_regained_a_partition);
            session.take_if(|session| assignment.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &session.assignment)));
            let Some(assignment) = assignment.filter(|it| !it.partition_pairs.is_empty()) else {
                self.running.positions.lock().clear();
                backoff.succeeded();
                continue;
            };
            let turn = match &mut session {
                Some(session) => session.turn(&mut self.rejections),
                None => Session::start(self.running, self.copies, assignment, self.id, &self.rejections)
                    .and_then(|new| session.insert(new).turn(&mut self.rejections)),
            };
            match (&turn, session.take_if(|_| turn.is_err())) {
                (Ok(()), _) => session.iter().for_each(|session| self.report_stops(session)),
                (Err(error), Some(failed)) => {
                    if self.rejections.learn(failed.abandon()) {
                        continue;
                    }
                    // Further failures in a row are an outage, which is reported as one.
                    if error.kind() == ErrorKind::Outage && !has_failed {
                        tracing::warn!("link {}: going back to the last commit: {error}", self.running.name);
                    }
                }
                (Err(_), None) => {}
            }
            has_failed = turn.is_err();
            self.running.unless_outage(&mut backoff, turn)?;
        }
        Ok(())
    }

    fn report_stops(&mut self, session: &Session<'_>) {
        let stops = session.stops();
        for (partition, Stop { cause, detail, .. }) in
            stops.iter().filter(|(it, stop)| self.reported.get(it) != Some(stop))
        {
            self.running.report_problem(cause.kind(), &format!("{partition} is stopped: {detail}. {}", cause.remedy()));
        }
        self.reported = stops.into_iter().map(|(partition, stop)| (partition.clone(), stop.clone())).collect();
    }

    /// A right that is taken away fails a session before a listing leaves its topic out. So an error ends the link only
    /// if the next whole listing changes nothing.
    fn is_outdated_soon(&self) -> bool {
        let listings = || self.running.listings.load(Ordering::Relaxed);
        let before = listings();
        self.running.listings_wanted.store(before + 2, Ordering::Relaxed);
        self.running.sleep(3 * LISTING_INTERVAL, || !self.is_current() || listings() >= before + 2);
        !self.is_current()
    }

    fn is_current(&self) -> bool {
        self.running.copies.lock().as_ref().is_some_and(|copies| Arc::ptr_eq(copies, self.copies))
    }
}
