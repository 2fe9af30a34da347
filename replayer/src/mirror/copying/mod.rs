//! The thread that copies records, each exactly once.
//!
//! Three rules make it so:
//!
//! 1. Records and the source's offsets go in one transaction, under the group generation that assigned their partitions.
//!    The brokers refuse the offsets of a worker that has lost them since, and so it cannot commit.
//! 2. A [`Shift`] starts from the stored commits alone, and reading those waits for any transaction that could change them.
//! 3. Any error ends the shift. The next one's producer has the same transactional id, which makes the brokers finish
//!    or abort whatever was open. So a commit whose answer was lost needs no guess.

mod member;
mod refusals;
mod resume;
mod shift;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use replay_backends::{Error, ErrorKind};

use super::job::Job;
use super::topics::Copies;
use crate::lock;
use member::Member;
use refusals::Refusals;
use shift::Shift;

pub(super) use resume::{OUTSIDE_THE_LOG, outside_the_log, positions};

const IDLE_TURN: Duration = Duration::from_millis(100);

pub(super) fn run(job: &Job) -> Result<(), Error> {
    let transactional_id = format!("{}.{:016x}", job.sides.target.group, fastrand::u64(..));
    while !job.is_stopped() {
        let copies = lock(&job.copies).clone();
        match copies.filter(|copies| !copies.lanes.is_empty()) {
            Some(copies) => {
                Copier { job, copies: &copies, transactional_id: &transactional_id, refusals: Refusals::default() }
                    .run()?;
            }
            None => {
                lock(&job.positions).clear();
                std::thread::sleep(IDLE_TURN);
            }
        }
        job.beat();
    }
    Ok(())
}

/// A member of the link's group, for as long as the topics stay the same.
struct Copier<'a> {
    job: &'a Job,
    copies: &'a Arc<Copies>,
    transactional_id: &'a str,
    refusals: Refusals,
}

impl Copier<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let member = Member::join(&self.job.sides.target, &self.copies.lanes)?;
        let (mut patience, mut reloads) = (self.job.patience(), self.job.reloads());
        let mut shift: Option<Shift<'_>> = None;
        while !self.job.is_stopped() && self.is_current() {
            self.job.beat();
            // Only here, between transactions, do partitions come and go.
            let assignment = member.assignment(if shift.is_some() { Duration::ZERO } else { IDLE_TURN })?;
            if reloads != self.job.reloads() {
                reloads = self.job.reloads();
                self.refusals = Refusals::default();
                shift.take_if(|shift| shift.has_stopped_lanes());
            }
            shift.take_if(|shift| assignment.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &shift.assignment)));
            let Some(assignment) = assignment.filter(|it| !it.lanes.is_empty()) else {
                lock(&self.job.positions).clear();
                patience.succeeded();
                continue;
            };
            let turn = match &mut shift {
                Some(shift) => shift.turn(&self.refusals),
                None => Shift::start(self.job, self.copies, assignment, self.transactional_id)
                    .and_then(|new| shift.insert(new).turn(&self.refusals)),
            };
            if let Err(error) = &turn
                && let Some(failed) = shift.take()
            {
                if self.refusals.learn(failed.abandon()) {
                    continue;
                }
                if error.kind() == ErrorKind::Outage {
                    tracing::warn!("link {}: going back to the last commit: {error}", self.job.name);
                }
            }
            self.job.bear(&mut patience, turn)?;
        }
        Ok(())
    }

    fn is_current(&self) -> bool {
        lock(&self.job.copies).as_ref().is_some_and(|copies| Arc::ptr_eq(copies, self.copies))
    }
}
