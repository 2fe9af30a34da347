//! The thread that copies records, each exactly once.
//!
//! Three rules make it so:
//!
//! 1. Records and the source's offsets go in one transaction, under the group generation that assigned their partitions.
//!    The brokers refuse the offsets of a worker that has lost them since, and so it cannot commit.
//! 2. A [`Session`] starts from the stored commits alone, and reading those waits for any transaction that could change them.
//! 3. Any error ends the session. The next one's producer has the same transactional id, which makes the brokers finish
//!    or abort whatever was open. So a commit whose answer was lost needs no guess.

mod member;
mod producer;
mod rejections;
mod resume;
mod session;

use std::sync::Arc;
use std::time::Duration;

use member::Member;
use rejections::Rejections;
use replay_common::{Error, ErrorKind};
pub(super) use resume::{OUTSIDE_THE_LOG, outside_the_log, positions};
use session::Session;

use crate::copies::Copies;
use crate::running_link::RunningLink;

const IDLE_TURN: Duration = Duration::from_millis(100);

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let transactional_id = format!("{}.{:016x}", running.sides.target.group, fastrand::u64(..));
    while !running.is_stopped() {
        let copies = running.copies.lock().clone();
        match copies.filter(|copies| !copies.partition_pairs.is_empty()) {
            Some(copies) => {
                Copier {
                    running,
                    copies: &copies,
                    transactional_id: &transactional_id,
                    rejections: Rejections::default(),
                }
                .run()?;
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
    transactional_id: &'a str,
    rejections: Rejections,
}

impl Copier<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let member = Member::join(&self.running.sides.target, &self.copies.partition_pairs)?;
        let (mut backoff, mut reloads) = (self.running.backoff(), self.running.reloads());
        let mut session: Option<Session<'_>> = None;
        while !self.running.is_stopped() && self.is_current() {
            self.running.beat();
            // Only here, between transactions, do partitions come and go.
            let assignment = member.assignment(if session.is_some() { Duration::ZERO } else { IDLE_TURN })?;
            if reloads != self.running.reloads() {
                reloads = self.running.reloads();
                self.rejections = Rejections::default();
                session.take_if(|session| session.has_stopped_partitions());
            }
            session.take_if(|session| assignment.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &session.assignment)));
            let Some(assignment) = assignment.filter(|it| !it.partition_pairs.is_empty()) else {
                self.running.positions.lock().clear();
                backoff.succeeded();
                continue;
            };
            let turn = match &mut session {
                Some(session) => session.turn(&self.rejections),
                None => Session::start(self.running, self.copies, assignment, self.transactional_id)
                    .and_then(|new| session.insert(new).turn(&self.rejections)),
            };
            if let Err(error) = &turn
                && let Some(failed) = session.take()
            {
                if self.rejections.learn(failed.abandon()) {
                    continue;
                }
                if error.kind() == ErrorKind::Outage {
                    tracing::warn!("link {}: going back to the last commit: {error}", self.running.name);
                }
            }
            self.running.unless_outage(&mut backoff, turn)?;
        }
        Ok(())
    }

    fn is_current(&self) -> bool {
        self.running.copies.lock().as_ref().is_some_and(|copies| Arc::ptr_eq(copies, self.copies))
    }
}
