//! What the storage's answers about a few messages mean. Pure.

use replay_kafka::Expectation;
use serde::Serialize;

/// Where the commit does not list the failed messages, fewer absent objects than this prove nothing.
const FEWEST_ABSENT: usize = 3;

/// A message that holds a good object, which nobody skipped or withdrew.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub offset: i64,
    pub expectation: Expectation,
    pub is_stored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    /// Another program committed the offset, and may have skipped these messages on purpose.
    Possible,
    Certain,
}

/// The first offset whose object was lost, among ascending `answers`.
pub(super) fn first_loss(answers: &[Answer]) -> Option<(i64, Certainty)> {
    let absent = || answers.iter().filter(|answer| !answer.is_stored);
    let are_too_many_for_failures = absent().count() >= FEWEST_ABSENT && absent().count() * 2 >= answers.len();
    let certainty = |answer: &Answer| match answer.expectation {
        Expectation::Stored => Some(Certainty::Certain),
        Expectation::StoredOrFailed if are_too_many_for_failures => Some(Certainty::Certain),
        Expectation::Unknown if are_too_many_for_failures => Some(Certainty::Possible),
        _ => None,
    };
    Some((absent().find(|answer| certainty(answer).is_some())?.offset, absent().filter_map(certainty).max()?))
}

#[cfg(test)]
mod tests {
    use Certainty::{Certain, Possible};

    use super::*;

    #[test]
    fn one_absent_object_is_a_loss_only_if_it_is_known_to_have_been_stored() {
        for (expectation, stored, expected) in [
            (Expectation::Stored, "++++++++", None),
            (Expectation::Stored, "+++++-++", Some((5, Certain))),
            (Expectation::StoredOrFailed, "++-++-+-", None),
            (Expectation::StoredOrFailed, "--", None),
            (Expectation::StoredOrFailed, "++++----", Some((4, Certain))),
            (Expectation::Unknown, "+++++++-", None),
            (Expectation::Unknown, "+---", Some((1, Possible))),
            (Expectation::Stored, "", None),
        ] {
            let answer = |(sign, offset)| Answer { offset, expectation, is_stored: sign == '+' };
            assert_eq!(first_loss(&Vec::from_iter(stored.chars().zip(0..).map(answer))), expected, "{stored}");
        }
    }
}
