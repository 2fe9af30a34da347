//! The facts about one subject, and the state that follows from them, in whatever order they were noted. Pure.

use replay_model::ObjectType;
use replay_storage::objstorage::FileId;
use serde::Serialize;

use super::fact::{Decision, Fact, Place};
use super::subject::Subject;

#[derive(Clone, Debug)]
pub(crate) struct History {
    pub subject: Subject,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    /// The archive has withdrawn it, and nobody has decided since.
    Undecided,
    Kept,
    Removed,
    /// The archive has written it again since it withdrew it.
    WrittenAgain,
    /// A visit, a status or an extid, which the decision on its origin or its target covers.
    Part,
    NotWithdrawn,
}

impl State {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Undecided => "withdrawn",
            Self::Kept => "kept",
            Self::Removed => "removed",
            Self::WrittenAgain => "written again",
            Self::Part => "withdrawn with its origin or target",
            Self::NotWithdrawn => "not withdrawn",
        }
    }
}

impl History {
    pub(crate) fn state(&self) -> State {
        let mut standing = self.withdrawals().filter(|(at, object_type)| !self.is_written_after(at, *object_type));
        match self.last_decision() {
            Some((_, Decision::Removed)) => State::Removed,
            // What the archive withdraws later needs another decision.
            Some((time, Decision::Kept)) if standing.clone().all(|(at, _)| at.time <= Some(time)) => State::Kept,
            _ if standing.next().is_some() => State::Undecided,
            _ if self.withdrawals().next().is_some() => State::WrittenAgain,
            _ if self.facts.iter().any(|fact| matches!(fact, Fact::PartWithdrawn { .. })) => State::Part,
            _ => State::NotWithdrawn,
        }
    }

    /// Each with the type of object, if it names one.
    fn withdrawals(&self) -> impl Iterator<Item = (&Place, Option<&str>)> + Clone {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Withdrawn { at, object_type, .. } => Some((at, Some(&**object_type))),
            Fact::Notified { at, .. } | Fact::Unreadable { at, .. } => Some((at, None)),
            _ => None,
        })
    }

    /// A content that comes back only as a skipped one stays withdrawn.
    fn is_written_after(&self, withdrawal: &Place, withdrawn_type: Option<&str>) -> bool {
        let is_same =
            |written: &str| withdrawn_type.map_or(written != ObjectType::SkippedContent.name(), |it| it == written);
        let undoes = |fact: &Fact| matches!(fact, Fact::Written { at, object_type } if is_same(object_type) && at.is_after(withdrawal));
        self.facts.iter().any(undoes)
    }

    fn decisions(&self) -> impl Iterator<Item = (i64, Decision)> {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Decided { decision, time, .. } => Some((*time, *decision)),
            _ => None,
        })
    }

    pub(crate) fn last_decision(&self) -> Option<(i64, Decision)> {
        self.decisions().max()
    }

    pub(crate) fn was_ever_removed(&self) -> bool {
        self.decisions().any(|(_, decision)| decision == Decision::Removed)
    }

    /// A decision that counts from now on, even if this machine's clock is behind.
    pub(crate) fn decide(&self, decision: Decision, now: i64, url: Option<String>) -> Fact {
        let after_decisions = self.last_decision().map(|(time, _)| time.saturating_add(1));
        let withdrawals = self.withdrawals().filter(|_| decision == Decision::Kept).filter_map(|(at, _)| at.time);
        Fact::Decided { decision, time: withdrawals.chain(after_decisions).fold(now, i64::max), url }
    }

    /// The last tombstone, or else the last notification.
    pub(crate) fn withdrawn_at(&self) -> Option<&Place> {
        let of_part =
            self.facts.iter().find_map(|it| if let Fact::PartWithdrawn { at, .. } = it { Some(at) } else { None });
        self.withdrawals()
            .max_by_key(|(at, object_type)| (object_type.is_some(), at.time))
            .map(|(at, _)| at)
            .or(of_part)
    }

    /// The identifiers of the removals that list it, the latest last.
    pub(crate) fn removals(&self) -> Vec<&str> {
        let mut removals = Vec::from_iter(self.facts.iter().filter_map(|fact| match fact {
            Fact::Notified { at, removal } => Some((at.time, &**removal)),
            _ => None,
        }));
        removals.sort_unstable();
        removals.into_iter().map(|(_, removal)| removal).collect()
    }

    pub(crate) fn url(&self) -> Option<&str> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::Withdrawn { url, .. } | Fact::Decided { url, .. } => url.as_deref(),
            _ => None,
        })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileId> {
        self.facts.iter().filter_map(|fact| if let Fact::File { id } = fact { FileId::parse(id) } else { None })
    }

    /// What a message that names no SWHID is about.
    pub(crate) fn detail(&self) -> Option<&str> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::PartWithdrawn { object: words, .. } | Fact::Unreadable { problem: words, .. } => Some(&**words),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    fn at(partition: i32, offset: i64, hour: i64) -> Place {
        Place { topic: "t".into(), partition, offset, time: Some(hour * HOUR) }
    }

    fn tombstone(at: Place) -> Fact {
        Fact::Withdrawn { at, object_type: "content".into(), url: None }
    }

    fn written(at: Place) -> Fact {
        Fact::Written { at, object_type: "content".into() }
    }

    fn decided(decision: Decision, hour: i64) -> Fact {
        Fact::Decided { decision, time: hour * HOUR, url: None }
    }

    fn history(facts: Vec<Fact>) -> History {
        History { subject: Subject::Sha1([0; 20]), facts }
    }

    #[test]
    fn the_state_follows_from_the_facts_in_any_order() {
        use Decision::*;
        let (gone, notified) = (tombstone(at(0, 5, 5)), Fact::Notified { at: at(9, 0, 6), removal: "r".into() });
        let skipped = Fact::Written { at: at(1, 0, 9), object_type: "skipped_content".into() };
        for (row, (mut facts, expected)) in [
            (vec![written(at(0, 1, 1))], State::NotWithdrawn),
            (vec![written(at(0, 1, 1)), gone.clone()], State::Undecided),
            (vec![gone.clone(), written(at(0, 6, 5))], State::WrittenAgain),
            (vec![gone.clone(), written(at(0, 6, 6)), tombstone(at(0, 7, 7))], State::Undecided),
            (vec![gone.clone(), written(at(1, 9, 5))], State::Undecided),
            (vec![gone.clone(), written(at(1, 0, 6))], State::WrittenAgain),
            // The write is from before the topic was recreated.
            (vec![gone.clone(), written(at(0, 90, 1))], State::Undecided),
            (vec![gone.clone(), skipped.clone()], State::Undecided),
            (vec![notified.clone(), skipped], State::Undecided),
            (vec![notified.clone(), written(at(0, 1, 1))], State::Undecided),
            (vec![gone.clone(), notified, written(at(0, 6, 7))], State::WrittenAgain),
            (vec![gone.clone(), decided(Kept, 6)], State::Kept),
            (vec![gone.clone(), decided(Kept, 4)], State::Undecided),
            (vec![gone.clone(), decided(Removed, 4), written(at(0, 6, 6))], State::Removed),
            (vec![gone.clone(), decided(Removed, 6), decided(Restored, 7)], State::Undecided),
            (vec![decided(Removed, 6), decided(Restored, 7)], State::NotWithdrawn),
            (vec![gone, decided(Kept, 6), decided(Removed, 6)], State::Removed),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(history(facts.clone()).state(), expected, "row {row}");
            facts.reverse();
            assert_eq!(history(facts).state(), expected, "row {row}, reversed");
        }
    }

    #[test]
    fn a_decision_counts_whatever_the_clock_says() {
        let mut history = history(vec![tombstone(at(0, 5, 9)), decided(Decision::Removed, 8)]);
        for (decision, expected) in
            [(Decision::Kept, State::Kept), (Decision::Removed, State::Removed), (Decision::Restored, State::Undecided)]
        {
            history.facts.push(history.decide(decision, 0, None));
            assert_eq!(history.state(), expected);
        }
    }
}
