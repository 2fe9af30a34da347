//! Goes through a partition and its copy side by side, by the stamps. Pure.

use std::collections::HashMap;

use replay_common::Error;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// A record of either log.
pub(super) trait Record {
    fn offset(&self) -> i64;
    /// On the copy, its offset on the source.
    fn stamp(&self) -> Option<i64>;
    /// On the source, whether the link drops it as having come from the target.
    fn is_echo(&self) -> bool;
    fn key(&self) -> Option<&[u8]>;
    fn is_tombstone(&self) -> bool;
    fn time(&self) -> Option<i64>;
    /// The first part of this record that `copy` does not have.
    fn changed_part(&self, copy: &Self) -> Option<&'static str>;
}

/// Why the two logs may differ and still be right.
#[derive(Clone, Default)]
pub(super) struct Allowances {
    /// The link's offset: no record before it is lag.
    pub copied: i64,
    pub source_start: i64,
    /// If the copy has lost its start to retention, the records older than this time may have gone with it.
    pub expired_before: Option<i64>,
    pub source_is_compacted: bool,
    pub copy_is_compacted: bool,
    pub is_merged: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub equal: u64,
    /// In one log only, as the other has compacted them away.
    pub compacted: u64,
    pub expired_on_source: u64,
    pub expired_on_copy: u64,
    /// Of a merged topic, those that are from elsewhere.
    pub merged: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// `missing`, `changed`, `doubled` or `foreign`.
    pub kind: &'static str,
    pub source_offset: Option<i64>,
    pub copy_offset: Option<i64>,
    pub detail: String,
}

/// The keys whose hash has this remainder.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub remainder: u128,
    pub modulus: u128,
}

/// A record that one log lacks was compacted away only if a later one has its key. These wait for that record.
pub(super) struct Unexplained {
    /// By the hash of the key, and whether it is the copy that lacks the record.
    offsets: HashMap<(u128, bool), (i64, Option<i64>)>,
    /// Those that the copy lacks, by the hash of the key. They may be gone only with the earlier records of that key.
    tombstones: HashMap<u128, i64>,
    lost_tombstone: Option<i64>,
    share: Share,
}

pub(super) enum Ending {
    Different(Difference),
    Open(Unexplained),
}

/// Returns `None` if more than `most_keys` keys of the share would have to be remembered.
pub(super) fn walk<R: Record>(
    mut source: impl FnMut() -> Result<Option<R>, Error>,
    mut copy: impl FnMut() -> Result<Option<R>, Error>,
    allowed: &Allowances,
    share: Share,
    most_keys: usize,
) -> Result<Option<(Counts, Ending)>, Error> {
    let mut counts = Counts::default();
    let mut unexplained =
        Unexplained { offsets: HashMap::new(), tombstones: HashMap::new(), lost_tombstone: None, share };
    let (mut original, mut copied, mut last_stamp) = (source()?, copy()?, None);
    let found = |counts, kind, source_offset, copy_offset, detail: &str| {
        Ok(Some((
            counts,
            Ending::Different(Difference { kind, source_offset, copy_offset, detail: detail.to_owned() }),
        )))
    };
    while unexplained.keys() <= most_keys {
        let (stamp, at) = (copied.as_ref().map(R::stamp), copied.as_ref().map(R::offset));
        match (&original, &copied, stamp.flatten()) {
            (_, Some(_), None) if allowed.is_merged => {
                counts.merged += 1;
                copied = copy()?;
            }
            (_, Some(_), None) => return found(counts, "foreign", None, at, "it did not come from the source"),
            (_, _, Some(stamp)) if last_stamp >= Some(stamp) => {
                return found(counts, "doubled", Some(stamp), at, "it comes again, or out of order");
            }
            (Some(record), Some(its_copy), Some(stamp)) if record.offset() == stamp => {
                if let Some(part) = record.changed_part(its_copy) {
                    return found(counts, "changed", Some(stamp), at, &format!("it differs in its {part}"));
                }
                unexplained.superseded(record, &[true, false]);
                counts.equal += 1;
                (last_stamp, original, copied) = (Some(stamp), source()?, copy()?);
            }
            (Some(record), None, _) if record.offset() >= allowed.copied => {
                if unexplained.offsets.is_empty() || !allowed.source_is_compacted {
                    break;
                }
                unexplained.superseded(record, &[false]);
                original = source()?;
            }
            (Some(record), _, stamp) if stamp.is_none_or(|stamp| record.offset() < stamp) => {
                let is_old = |limit| record.time().is_none_or(|time| time < limit);
                if record.is_echo() {
                    counts.merged += 1;
                } else if last_stamp.is_none() && allowed.expired_before.is_some_and(is_old) {
                    counts.expired_on_copy += 1;
                } else if allowed.copy_is_compacted && record.key().is_some() {
                    counts.compacted += 1;
                    // In a merged topic, the later record may be anyone's.
                    if !allowed.is_merged {
                        unexplained.lacking(record, true, (record.offset(), None));
                    }
                } else {
                    return found(counts, "missing", Some(record.offset()), None, "the copy lacks it");
                }
                original = source()?;
            }
            (_, Some(record), Some(stamp)) => {
                if stamp < allowed.source_start {
                    counts.expired_on_source += 1;
                } else if allowed.source_is_compacted {
                    counts.compacted += 1;
                    unexplained.lacking(record, false, (stamp, at));
                } else {
                    return found(counts, "foreign", Some(stamp), at, "the source has no such record");
                }
                (last_stamp, copied) = (Some(stamp), copy()?);
            }
            (_, None, _) => break,
        }
    }
    Ok((unexplained.keys() <= most_keys).then_some((counts, Ending::Open(unexplained))))
}

impl Unexplained {
    fn keys(&self) -> usize {
        self.offsets.len() + self.tombstones.len()
    }

    pub(super) fn needs_the_copy_again(&self) -> bool {
        !self.tombstones.is_empty() || self.offsets.keys().any(|(_, copy_lacks)| *copy_lacks)
    }

    /// Takes each record of the copy, also those from `compared_to` on, which were written after the cut-over.
    pub(super) fn see_again(&mut self, record: &impl Record, compared_to: i64) {
        let Some(hash) = self.hash(record) else { return };
        if record.offset() >= compared_to {
            self.offsets.remove(&(hash, true));
        } else if let Some(tombstone) = self.tombstones.get(&hash).filter(|_| !record.is_tombstone()) {
            self.lost_tombstone = self.lost_tombstone.into_iter().chain([*tombstone]).min();
        }
    }

    pub(super) fn first_difference(&self) -> Option<Difference> {
        let lacking = self.offsets.values().map(|&(offset, at)| match at {
            None => (offset, at, "missing", "the copy lacks it, and any later record of its key"),
            Some(_) => (offset, at, "foreign", "the source lacks it, and any later record of its key"),
        });
        let tombstone =
            self.lost_tombstone.map(|it| (it, None, "missing", "the copy lacks this tombstone, and still has its key"));
        let (offset, copy_offset, kind, detail) = lacking.chain(tombstone).min()?;
        Some(Difference { kind, source_offset: Some(offset), copy_offset, detail: detail.to_owned() })
    }

    fn hash(&self, record: &impl Record) -> Option<u128> {
        let hash = u128::from_le_bytes(*Sha256::digest(record.key()?).first_chunk()?);
        (hash % self.share.modulus == self.share.remainder).then_some(hash)
    }

    fn superseded(&mut self, by: &impl Record, lacked_by_copy: &[bool]) {
        let Some(hash) = (self.keys() > 0).then(|| self.hash(by)).flatten() else { return };
        if lacked_by_copy.contains(&true) {
            self.tombstones.remove(&hash);
        }
        lacked_by_copy.iter().for_each(|side| _ = self.offsets.remove(&(hash, *side)));
    }

    /// A tombstone needs no later record, as compaction removes it in the end.
    fn lacking(&mut self, record: &impl Record, copy_lacks: bool, offsets: (i64, Option<i64>)) {
        self.superseded(record, &[true, false]);
        match (self.hash(record), record.is_tombstone()) {
            (Some(hash), false) => drop(self.offsets.insert((hash, copy_lacks), offsets)),
            (Some(hash), true) if copy_lacks => drop(self.tombstones.insert(hash, offsets.0)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such as `3a`: the source's offset and the key. `!` makes a tombstone, `*` another value, and `?` has no stamp.
    struct Word(i64, &'static str);

    impl Record for Word {
        fn offset(&self) -> i64 {
            self.0
        }
        fn stamp(&self) -> Option<i64> {
            self.1[..1].parse().ok()
        }
        fn is_echo(&self) -> bool {
            self.1.ends_with('<')
        }
        fn key(&self) -> Option<&[u8]> {
            self.1.as_bytes().get(1..2)
        }
        fn is_tombstone(&self) -> bool {
            self.1.ends_with('!')
        }
        fn time(&self) -> Option<i64> {
            self.stamp()
        }
        fn changed_part(&self, copy: &Self) -> Option<&'static str> {
            (self.1 != copy.1).then_some("value")
        }
    }

    fn outcome(source: &'static str, copy: &'static str, allowed: &Allowances, most_keys: usize) -> String {
        let mut source = source.split_whitespace().map(|it| Word(it[..1].parse().unwrap(), it));
        // What follows a `|` was written after the cut-over.
        let records =
            || (100..).zip(copy.split_whitespace().filter(|it| *it != "|")).map(|(offset, it)| Word(offset, it));
        let end = 100 + copy.split_whitespace().take_while(|it| *it != "|").count() as i64;
        let mut copy = records().take_while(|it| it.0 < end);
        let share = Share { remainder: 0, modulus: 1 };
        let (counts, difference) =
            match walk(|| Ok(source.next()), || Ok(copy.next()), allowed, share, most_keys).unwrap() {
                None => return "too many keys".into(),
                Some((counts, Ending::Different(difference))) => (counts, Some(difference)),
                Some((counts, Ending::Open(mut open))) => {
                    records().for_each(|record| open.see_again(&record, end));
                    (counts, open.first_difference())
                }
            };
        let text = |it: Difference| format!("{} {}", it.kind, it.source_offset.or(it.copy_offset).unwrap());
        difference.map_or(format!("{} equal", counts.equal), text)
    }

    #[test]
    fn only_what_an_allowance_explains_may_differ() {
        let plain = || Allowances { copied: 5, ..Allowances::default() };
        let (merged, trimmed) = (Allowances { is_merged: true, ..plain() }, Allowances { source_start: 2, ..plain() });
        let expired = Allowances { expired_before: Some(2), ..plain() };
        let compacted = Allowances { source_is_compacted: true, copy_is_compacted: true, ..plain() };
        for (source, copy, allowed, expected) in [
            ("0a 2b 4c 5d", "0a 2b 4c", &plain(), "3 equal"),
            ("0a 5b 6c", "0a 5b", &plain(), "2 equal"),
            ("0a 5b 6c", "0a 6c", &plain(), "missing 5"),
            ("0a 1b 2c", "0a 2c", &plain(), "missing 1"),
            ("0a 1b", "0a", &plain(), "missing 1"),
            ("0a 1b", "1b", &plain(), "missing 0"),
            ("0a 1b", "0a 1b*", &plain(), "changed 1"),
            ("0a 1b", "0a 1b 1b", &plain(), "doubled 1"),
            ("0a 1b", "0a ?x 1b", &plain(), "foreign 101"),
            ("0a 2c", "0a 1b 2c", &plain(), "foreign 1"),
            ("0a 1b< 2c", "0a ?x 2c", &merged, "2 equal"),
            ("2c", "0a 1b 2c", &trimmed, "1 equal"),
            ("3d", "1b 2c 3d", &trimmed, "foreign 2"),
            ("0a 1b 2c", "2c", &expired, "1 equal"),
            ("0a 1b 2c 3d", "3d", &expired, "missing 2"),
            ("0a 1b 2c", "0a 2c", &expired, "missing 1"),
            ("0a 1b 2a", "1b 2a", &compacted, "2 equal"),
            ("0a 1b 2a!", "1b", &compacted, "1 equal"),
            ("0a 1a!", "0a", &compacted, "missing 1"),
            ("0a 1a! 2a", "0a 2a", &compacted, "2 equal"),
            ("0a 1b", "1b | ?a", &compacted, "1 equal"),
            ("0a 1b 2c", "1b 2c", &compacted, "missing 0"),
            ("0a 1b 6a", "1b", &compacted, "missing 0"),
            ("1b 6a", "0a 1b", &compacted, "1 equal"),
            ("1b", "0a 1b 2a!", &compacted, "1 equal"),
            ("1b", "0a 1b", &compacted, "foreign 0"),
            ("0a 1b 2c 3a 4b", "3a 4b", &compacted, "too many keys"),
        ] {
            assert_eq!(outcome(source, copy, allowed, 2), expected, "{source} | {copy}");
        }
    }
}
