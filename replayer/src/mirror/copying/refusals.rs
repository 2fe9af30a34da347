//! Finds the record that the target refuses. Pure.
//!
//! Brokers refuse a whole batch, and that aborts the transaction. So the batch's records are sent again one by one. Once
//! one is refused alone, all before it are copied, and its partition stops there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::Partition;

/// By the target's partition.
pub(super) type Refused = BTreeMap<Partition, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    /// On the source.
    pub offsets: RangeInclusive<i64>,
    pub code: Code,
}

#[derive(Default)]
pub(super) struct Refusals(Refused);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Care {
    None,
    SendAlone,
    Stop(Code),
}

/// Whether a failed delivery is the records' fault, and would fail again.
pub(super) fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
            | Code::PolicyViolation
    )
}

impl Refusal {
    pub(super) fn widen(&mut self, to: &RangeInclusive<i64>) {
        self.offsets = *self.offsets.start().min(to.start())..=*self.offsets.end().max(to.end());
    }

    fn is_alone(&self) -> bool {
        self.offsets.start() == self.offsets.end()
    }
}

impl Refusals {
    /// Returns whether the next attempt will go differently.
    pub(super) fn learn(&mut self, refused: Refused) -> bool {
        let mut is_news = false;
        for (partition, mut refusal) in refused {
            // Records that passed alone were aborted with this batch, and would be refused together again.
            if let Some(earlier) = self.0.get(&partition).filter(|_| !refusal.is_alone()) {
                refusal.widen(&earlier.offsets);
            }
            is_news |= self.0.insert(partition, refusal.clone()) != Some(refusal);
        }
        is_news
    }

    pub(super) fn care_for(&self, target: &Partition, offset: i64) -> Care {
        match self.0.get(target).filter(|refusal| refusal.offsets.contains(&offset)) {
            None => Care::None,
            Some(refusal) if refusal.is_alone() => Care::Stop(refusal.code),
            Some(_) => Care::SendAlone,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_record_that_is_refused_alone_stops_its_partition() {
        let (partition, code) = (Partition { topic: "t".into(), index: 0 }, Code::InvalidRecord);
        let refused = |offsets| Refused::from([(partition.clone(), Refusal { offsets, code })]);
        let mut refusals = Refusals::default();
        let cares = |refusals: &Refusals| [4, 5, 6].map(|offset| refusals.care_for(&partition, offset));
        assert!(refusals.learn(refused(5..=9)) && !refusals.learn(refused(5..=9)) && refusals.learn(refused(10..=12)));
        assert_eq!(cares(&refusals), [Care::None, Care::SendAlone, Care::SendAlone]);
        assert!(refusals.learn(refused(6..=6)));
        assert_eq!(cares(&refusals), [Care::None, Care::None, Care::Stop(code)]);
    }
}
