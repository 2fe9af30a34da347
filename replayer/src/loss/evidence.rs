//! What the storage's answers about a few messages mean. Pure.

use serde::Serialize;

use crate::kafka::Fate;

/// Where failures are not known, fewer absent objects than this prove nothing.
const FEWEST_ABSENT: usize = 3;

/// A message that holds a good object, which nobody skipped or withdrew.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub offset: i64,
    pub fate: Fate,
    pub is_stored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Certainty {
    /// Another program committed the offset, and may have skipped these messages on purpose.
    Possible,
    Certain,
}

/// The first offset whose object was lost, among ascending `answers`.
pub(super) fn first_loss(answers: &[Answer]) -> Option<(i64, Certainty)> {
    let absent = || answers.iter().filter(|answer| !answer.is_stored);
    let are_too_many_for_failures = absent().count() >= FEWEST_ABSENT && absent().count() * 2 >= answers.len();
    let certainty = |answer: &Answer| match answer.fate {
        Fate::Stored => Some(Certainty::Certain),
        Fate::StoredOrFailed if are_too_many_for_failures => Some(Certainty::Certain),
        Fate::Unknown if are_too_many_for_failures => Some(Certainty::Possible),
        _ => None,
    };
    Some((absent().find(|answer| certainty(answer).is_some())?.offset, absent().filter_map(certainty).max()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Certainty::{Certain, Possible};

    #[test]
    fn one_absent_object_is_a_loss_only_if_it_is_known_to_have_been_stored() {
        for (fate, stored, expected) in [
            (Fate::Stored, "++++++++", None),
            (Fate::Stored, "+++++-++", Some((5, Certain))),
            (Fate::StoredOrFailed, "++-++-+-", None),
            (Fate::StoredOrFailed, "--", None),
            (Fate::StoredOrFailed, "++++----", Some((4, Certain))),
            (Fate::Unknown, "+++++++-", None),
            (Fate::Unknown, "+---", Some((1, Possible))),
            (Fate::Stored, "", None),
        ] {
            let answer = |(sign, offset)| Answer { offset, fate, is_stored: sign == '+' };
            assert_eq!(first_loss(&Vec::from_iter(stored.chars().zip(0..).map(answer))), expected, "{stored}");
        }
    }
}
