//! Finds the record that the target refuses. Pure.
//!
//! Brokers refuse a whole batch, and that aborts the transaction. So the batch's records are sent again one by one. Once
//! one is refused alone, all before it are copied, and its partition stops there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rdkafka::error::RDKafkaErrorCode as Code;
use replay_kafka::Partition;

use crate::progress::Stop;

/// By the target's partition.
pub(super) type Rejected = BTreeMap<Partition, Rejection>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rejection {
    /// On the source.
    pub offsets: RangeInclusive<i64>,
    pub code: Code,
}

/// What failed sessions have taught the next.
#[derive(Default)]
pub(super) struct Rejections {
    by_target: Rejected,
    /// The batches that the source cannot deliver, by its partition.
    pub unreadable: BTreeMap<Partition, Stop>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Handling {
    None,
    SendAlone,
    Stop(Code),
}

impl Rejection {
    pub(super) fn widen(&mut self, to: &RangeInclusive<i64>) {
        self.offsets = *self.offsets.start().min(to.start())..=*self.offsets.end().max(to.end());
    }

    fn is_alone(&self) -> bool {
        self.offsets.start() == self.offsets.end()
    }
}

impl Rejections {
    /// Returns whether the next attempt will go differently.
    pub(super) fn learn(&mut self, rejected: Rejected) -> bool {
        let mut is_news = false;
        for (partition, mut rejection) in rejected {
            // Records that passed alone were aborted with this batch, and would be refused together again.
            if let Some(earlier) = self.by_target.get(&partition).filter(|_| !rejection.is_alone()) {
                rejection.widen(&earlier.offsets);
            }
            is_news |= self.by_target.insert(partition, rejection.clone()) != Some(rejection);
        }
        is_news
    }

    pub(super) fn forget(&mut self, target: &Partition) {
        self.by_target.remove(target);
    }

    pub(super) fn handling_of(&self, target: &Partition, offset: i64) -> Handling {
        match self.by_target.get(target).filter(|rejection| rejection.offsets.contains(&offset)) {
            None => Handling::None,
            Some(rejection) if rejection.is_alone() => Handling::Stop(rejection.code),
            Some(_) => Handling::SendAlone,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_record_that_is_refused_alone_stops_its_partition() {
        let (partition, code) = (Partition { topic: "t".into(), index: 0 }, Code::InvalidRecord);
        let rejected = |offsets| Rejected::from([(partition.clone(), Rejection { offsets, code })]);
        let mut rejections = Rejections::default();
        let cares = |rejections: &Rejections| [4, 5, 6].map(|offset| rejections.handling_of(&partition, offset));
        assert!(
            rejections.learn(rejected(5..=9))
                && !rejections.learn(rejected(5..=9))
                && rejections.learn(rejected(10..=12))
        );
        assert_eq!(cares(&rejections), [Handling::None, Handling::SendAlone, Handling::SendAlone]);
        assert!(rejections.learn(rejected(6..=6)));
        assert_eq!(cares(&rejections), [Handling::None, Handling::None, Handling::Stop(code)]);
    }
}
