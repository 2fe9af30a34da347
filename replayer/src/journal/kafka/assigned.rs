//! A partition of ours, and how far it is polled. Pure.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use replay_model::ObjectType;

use super::planner::Opening;
use crate::journal::Lease;
use crate::kafka::{Fingerprint, Note, Partition};
use crate::lock;

/// While a commit is held up, no more fingerprints than this are kept for it.
const MOST_FINGERPRINTS: usize = 1 << 15;

pub(super) struct Assigned {
    pub partition: Partition,
    pub lease: Arc<Lease>,
    pub object_type: ObjectType,
    /// What each of its commits says, but for the fingerprint.
    pub counts: Note,
    /// Every message before this has been polled.
    next: AtomicI64,
    /// A probe has found no message between `next` and this.
    pub empty_until: AtomicI64,
    history: Mutex<History>,
}

struct History {
    check: Check,
    /// Of the messages from the last commit on, and of one before it.
    fingerprints: VecDeque<Fingerprint>,
    /// The message that the next look for a topic made anew fetches again.
    to_look_at: Option<Fingerprint>,
}

/// Whether this is the log that the group's commit belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    /// The fetch starts at this message, which was read before the commit.
    Expecting(Fingerprint),
    Passed,
    /// Another message lies at this offset.
    Failed(i64),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    /// It lies before our position.
    Known,
    /// The position means nothing in this log.
    Replaced,
}

impl Assigned {
    pub(super) fn new(opening: &Opening, lease: Arc<Lease>, object_type: ObjectType) -> Arc<Self> {
        let (next, last) = (opening.plan.offset().0, opening.note.last);
        let check = last.filter(|_| opening.is_checked).map_or(Check::Passed, Check::Expecting);
        lock(&lease.coverage).clone_from(&opening.coverage);
        Arc::new(Self {
            partition: opening.partition.clone(),
            lease,
            object_type,
            counts: Note { last: None, ..opening.note },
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
    pub(super) fn admit(&self, message: Fingerprint) -> Verdict {
        let History { check, fingerprints, to_look_at } = &mut *lock(&self.history);
        if let Check::Expecting(expected) = *check
            && message.offset >= expected.offset
        {
            // If it is not there at all, it was compacted away.
            let is_other = message.offset == expected.offset && message != expected;
            *check = if is_other { Check::Failed(message.offset) } else { Check::Passed };
        }
        if matches!(check, Check::Failed(_)) {
            return Verdict::Replaced;
        }
        if !self.advance_to(message.offset + 1) {
            return Verdict::Known;
        }
        if fingerprints.len() >= MOST_FINGERPRINTS {
            *fingerprints = fingerprints.iter().copied().step_by(2).collect();
        }
        fingerprints.push_back(message);
        to_look_at.get_or_insert(message);
        Verdict::New
    }

    /// The message to look at, and the latest, if that is another.
    pub(super) fn moved_since_last_look(&self) -> Option<(Fingerprint, Fingerprint)> {
        let history = lock(&self.history);
        history.to_look_at.zip(history.fingerprints.back().copied()).filter(|(earlier, latest)| earlier != latest)
    }

    pub(super) fn looked_up_to(&self, latest: Fingerprint) {
        lock(&self.history).to_look_at = Some(latest);
    }

    pub(super) fn was_replaced(&self, at: i64) {
        lock(&self.history).check = Check::Failed(at);
    }

    pub(super) fn is_being_checked(&self) -> bool {
        matches!(lock(&self.history).check, Check::Expecting(_))
    }

    pub(super) fn replaced_at(&self) -> Option<i64> {
        if let Check::Failed(offset) = lock(&self.history).check { Some(offset) } else { None }
    }

    /// The note for a commit of `offset`. No later call may ask for a lower one.
    pub(super) fn note_at(&self, offset: i64) -> Note {
        let fingerprints = &mut lock(&self.history).fingerprints;
        let before = fingerprints.partition_point(|it| it.offset < offset);
        fingerprints.drain(..before.saturating_sub(1));
        fingerprints.shrink_to(2 * fingerprints.len() + 16);
        Note { last: fingerprints.front().copied().filter(|_| before > 0), ..self.counts }
    }
}

#[cfg(test)]
mod tests {
    use super::super::start::Plan;
    use super::*;
    use crate::journal::Log;
    use Verdict::{Known, New, Replaced};

    fn message(offset: i64, time: i64) -> Fingerprint {
        Fingerprint { offset, time, length: 5 }
    }

    fn resumed_at_10() -> Arc<Assigned> {
        let note = Note { last: Some(message(8, 0)), ..Note::default() };
        let partition = Partition { topic: "t".into(), index: 0 };
        let opening =
            Opening { partition, plan: Plan::Resume(10), note, coverage: Default::default(), is_checked: true };
        Assigned::new(&opening, Lease::new(Log::Records), ObjectType::Origin)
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
        assert!(lock(&source.history).fingerprints.len() <= MOST_FINGERPRINTS);
        assert_eq!(source.note_at(200_000).last, Some(message(199_999, 0)));
    }
}
