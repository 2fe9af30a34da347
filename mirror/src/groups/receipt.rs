//! What a link last did to one commit of a group, and what follows from that. Pure.
//!
//! A translated commit keeps its source's metadata, so nothing in it says that it is ours. Its receipt does: a commit
//! for the same partition, in a group of our own.

use replay_kafka::RawCommit;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::names::OWN_GROUPS;

const VERSION: u32 = 1;

/// The group that holds the receipts of `group`, which has that name on the target.
pub(super) fn group_for(source_id: &str, group: &str) -> String {
    format!("{OWN_GROUPS}offsets.{source_id}.{group}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Receipt {
    version: u32,
    /// Its claim's.
    pub turn: u32,
    /// The commit on the source, and a hash of its metadata.
    pub from: i64,
    metadata: String,
    pub to: i64,
    /// False if the copy had not reached `from`, so that `to` was only its end.
    pub is_exact: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// About to be committed, in place of this offset.
    Replacing(Option<i64>),
    Committed,
    /// The group had a later commit of its own.
    Declined,
}

/// Of one commit, or of a whole group by the last of these that any of its commits has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupState {
    /// The target has the exact translation.
    Current,
    /// It had that, and the group has run there since.
    Moved,
    /// The group has later offsets of its own on the target, which are never lowered.
    Ahead,
    Behind,
}

impl Receipt {
    pub(super) fn new(turn: u32, source: &RawCommit, to: i64, is_exact: bool, stage: Stage) -> Self {
        Self { version: VERSION, turn, from: source.offset, metadata: hash(&source.metadata), to, is_exact, stage }
    }

    pub(super) fn at_stage(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }

    pub(super) fn read(commit: &RawCommit) -> Option<Self> {
        serde_json::from_str(&commit.metadata).ok().filter(|it: &Self| it.version == VERSION)
    }

    pub(super) fn to_commit(&self) -> RawCommit {
        RawCommit { offset: self.to, metadata: serde_json::to_string(self).unwrap_or_default() }
    }

    fn wrote(&self, offset: i64) -> bool {
        match self.stage {
            Stage::Replacing(replaced) => offset == self.to || replaced == Some(offset),
            Stage::Committed => offset == self.to,
            Stage::Declined => false,
        }
    }
}

fn hash(metadata: &str) -> String {
    hex::encode(&Sha256::digest(metadata)[..8])
}

/// `source` is the group's commit now. Any commit that it has had since it stood at `since` will do.
pub(super) fn state(source: &RawCommit, since: i64, target: Option<i64>, receipt: Option<&Receipt>) -> GroupState {
    let is_recent = |it: &&Receipt| match it.from {
        from if from == source.offset => it.metadata == hash(&source.metadata),
        from => (since..source.offset).contains(&from),
    };
    match (receipt.filter(|it| it.is_exact).filter(is_recent), target) {
        (Some(Receipt { stage: Stage::Committed, to, .. }), Some(target)) if *to == target => GroupState::Current,
        (Some(Receipt { stage: Stage::Committed, .. }), Some(_)) => GroupState::Moved,
        (Some(Receipt { stage: Stage::Declined, to, .. }), Some(target)) if target > *to => GroupState::Ahead,
        _ => GroupState::Behind,
    }
}

/// Whether `translation` may replace the target's commit. Only a commit that is not ours is never lowered.
/// `left_behind` is the commit that the group had there before it moved away.
pub(super) fn may_replace(target: i64, translation: i64, receipt: Option<&Receipt>, left_behind: Option<i64>) -> bool {
    target <= translation || receipt.map_or(left_behind == Some(target), |it| it.wrote(target))
}

#[cfg(test)]
mod tests {
    use GroupState::*;
    use Stage::*;

    use super::*;

    fn commit(offset: i64, metadata: &str) -> RawCommit {
        RawCommit { offset, metadata: metadata.into() }
    }

    fn receipt(is_exact: bool, stage: Stage) -> Receipt {
        Receipt::new(0, &commit(80, "m"), 83, is_exact, stage)
    }

    #[test]
    fn the_first_form_is_read_and_written_alike() {
        // Never edit this text.
        let text = r#"{"version":1,"turn":0,"from":80,"metadata":"62c66a7a5dd70c31","to":83,"is_exact":true,"stage":{"replacing":5}}"#;
        assert_eq!(receipt(true, Replacing(Some(5))).to_commit(), commit(83, text));
        assert_eq!(Receipt::read(&commit(83, text)), Some(receipt(true, Replacing(Some(5)))));
        assert_eq!(Receipt::read(&commit(83, &text.replacen('1', "2", 1))), None);
    }

    #[test]
    fn a_group_is_current_only_with_the_exact_translation_of_its_commit() {
        for (source, since, target, receipt, expected) in [
            (commit(80, "m"), 80, Some(83), Some(receipt(true, Committed)), Current),
            (commit(80, "m"), 80, Some(83), None, Behind),
            (commit(80, "m"), 80, None, Some(receipt(true, Committed)), Behind),
            (commit(80, "m"), 80, Some(83), Some(receipt(false, Committed)), Behind),
            (commit(80, "m"), 80, Some(5), Some(receipt(true, Replacing(Some(5)))), Behind),
            (commit(80, "other"), 80, Some(83), Some(receipt(true, Committed)), Behind),
            (commit(20, "m"), 80, Some(83), Some(receipt(true, Committed)), Behind),
            (commit(90, "m"), 90, Some(83), Some(receipt(true, Committed)), Behind),
            (commit(90, "m"), 70, Some(83), Some(receipt(true, Committed)), Current),
            (commit(80, "m"), 80, Some(2), Some(receipt(true, Committed)), Moved),
            (commit(80, "m"), 80, Some(99), Some(receipt(true, Declined)), Ahead),
            (commit(80, "m"), 80, Some(2), Some(receipt(true, Declined)), Behind),
        ] {
            assert_eq!(state(&source, since, target, receipt.as_ref()), expected, "{source:?} {target:?} {receipt:?}");
        }
    }

    #[test]
    fn only_our_own_commit_is_lowered() {
        for (target, stage, left_behind, expected) in [
            (10, None, None, true),
            (83, None, None, false),
            (83, None, Some(83), true),
            (83, Some(Committed), None, true),
            (84, Some(Committed), Some(84), false),
            (50, Some(Replacing(Some(50))), None, true),
            (83, Some(Declined), None, false),
        ] {
            let receipt = stage.map(|stage| receipt(true, stage));
            assert_eq!(may_replace(target, 20, receipt.as_ref(), left_behind), expected, "{target} {stage:?}");
        }
    }
}
