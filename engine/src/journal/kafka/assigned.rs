//! A partition of ours, and how far it is polled. Pure.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use replay_kafka::{Fingerprint, Note, Partition};
use replay_model::ObjectType;

use super::start::PartitionStart;
use crate::journal::Lease;

/// While a commit is held up, no more fingerprints than this are kept for it.
const MOST_FINGERPRINTS: usize = 1 << 15;

pub(super) struct Assigned {
    pub partition: Partition,
    pub lease: Arc<Lease>,
    pub object_type: ObjectType,
    /// The counts of missed messages and truncations that each commit's note carries.
    pub counts: Note,
    /// Every message before this has been polled.
    next: AtomicI64,
    /// A probe has found no message between `next` and this.
    pub empty_until: AtomicI64,
    history: Mutex<History>,
}

struct History {
    check: LogCheck,
    /// Of the messages from the last commit on, and of one before it.
    fingerprints: VecDeque<Fingerprint>,
    /// The message that [`recreated`](super::recreated) fetches again next, to detect a recreated topic.
    to_look_at: Option<Fingerprint>,
}

/// Whether this is the log that the group's commit belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LogCheck {
    /// The fetch starts at this message, which was read before the commit.
    Expecting(Fingerprint),
    Passed,
    /// Another message lies at this offset.
    Failed(i64),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    New,
    /// It lies before our position.
    Known,
    /// The log was truncated or recreated, so our position in it is void.
    Replaced,
}

impl Assigned {
    pub(super) fn new(partition_start: &PartitionStart, lease: Arc<Lease>, object_type: ObjectType) -> Arc<Self> {
        let (next, last) = (partition_start.plan.offset().0, partition_start.note.last);
        let check = last.filter(|_| partition_start.is_checked).map_or(LogCheck::Passed, LogCheck::Expecting);
        lease.coverage.lock().clone_from(&partition_start.coverage);
        Arc::new(Self {
            partition: partition_start.partition.clone(),
            lease,
            object_type,
            counts: Note { last: None, ..partition_start.note },
            next: next.into(),
            empty_until: next.into(),
            history: Mutex::new(History { check, fingerprints: last.into_iter().collect(), to_look_at: last }),
        })
    }

    pub(super) fn next(&self) -> i64 {
        self.next.load(Ordering::Relaxed)
    }

    /// Returns whether that is a step forward.
    pub(super) fn advance_to(&self, next: i64) -> bool {
        self.next.fetch_max(next, Ordering::Relaxed) < next
    }

    /// Takes note of a message that was polled.
    pub(super) fn admit(&self, message: Fingerprint) -> Admission {
        let History { check, fingerprints, to_look_at } = &mut *self.history.lock();
        if let LogCheck::Expecting(expected) = *check
            && message.offset >= expected.offset
        {
            // If it is not there at all, it was compacted away.
            let is_other = message.offset == expected.offset && message != expected;
            *check = if is_other { LogCheck::Failed(message.offset) } else { LogCheck::Passed };
        }
        if matches!(check, LogCheck::Failed(_)) {
            return Admission::Replaced;
        }
        if !self.advance_to(message.offset + 1) {
            return Admission::Known;
        }
        if fingerprints.len() >= MOST_FINGERPRINTS {
            *fingerprints = fingerprints.iter().copied().step_by(2).collect();
        }
        fingerprints.push_back(message);
        to_look_at.get_or_insert(message);
        Admission::New
    }

    /// The message to fetch again, and the latest one polled. `None` if they are the same.
    pub(super) fn moved_since_last_look(&self) -> Option<(Fingerprint, Fingerprint)> {
        let history = self.history.lock();
        history.to_look_at.zip(history.fingerprints.back().copied()).filter(|(earlier, latest)| earlier != latest)
    }

    pub(super) fn looked_up_to(&self, latest: Fingerprint) {
        self.history.lock().to_look_at = Some(latest);
    }

    pub(super) fn was_replaced(&self, at: i64) {
        self.history.lock().check = LogCheck::Failed(at);
    }

    pub(super) fn is_being_checked(&self) -> bool {
        matches!(self.history.lock().check, LogCheck::Expecting(_))
    }

    pub(super) fn replaced_at(&self) -> Option<i64> {
        if let LogCheck::Failed(offset) = self.history.lock().check { Some(offset) } else { None }
    }

    /// The note for a commit of `offset`. No later call may ask for a lower one.
    pub(super) fn note_at(&self, offset: i64) -> Note {
        let fingerprints = &mut self.history.lock().fingerprints;
        let before = fingerprints.partition_point(|it| it.offset < offset);
        fingerprints.drain(..before.saturating_sub(1));
        fingerprints.shrink_to(2 * fingerprints.len() + 16);
        Note { last: fingerprints.front().copied().filter(|_| before > 0), ..self.counts }
    }
}

#[cfg(test)]
mod tests {
    use Admission::{Known, New, Replaced};

    use super::super::start::Plan;
    use super::*;
    use crate::journal::Log;

    fn message(offset: i64, time: i64) -> Fingerprint {
        Fingerprint { offset, time, length: 5 }
    }

    fn resumed_at_10() -> Arc<Assigned> {
        let note = Note { last: Some(message(8, 0)), ..Note::default() };
        let partition = Partition { topic: "t".into(), index: 0 };
        let partition_start =
            PartitionStart { partition, plan: Plan::Resume(10), note, coverage: Default::default(), is_checked: true };
        Assigned::new(&partition_start, Lease::new(Log::Records), ObjectType::Origin)
    }

    #[test]
    fn only_another_message_in_the_place_of_the_last_shows_another_log() {
        for (first, expected) in
            [(message(8, 0), [Known, New]), (message(9, 1), [Known, New]), (message(8, 1), [Replaced, Replaced])]
        {
            let source = resumed_at_10();
            assert_eq!([source.admit(first), source.admit(message(10, 1))], expected);
        }
    }

    #[test]
    fn a_commit_names_the_last_message_before_it_in_bounded_memory() {
        let source = resumed_at_10();
        (10..20).for_each(|offset| assert_eq!(source.admit(message(offset * 2, 0)), New));
        let lasts = [10, 20, 21, 30, 99].map(|offset| source.note_at(offset).last.unwrap().offset);
        assert_eq!(lasts, [8, 8, 20, 28, 38]);

        (100..200_000).for_each(|offset| assert_eq!(source.admit(message(offset, 0)), New));
        assert!(source.history.lock().fingerprints.len() <= MOST_FINGERPRINTS);
        assert_eq!(source.note_at(200_000).last, Some(message(199_999, 0)));
    }
}
