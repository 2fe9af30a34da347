//! The records that are read and not yet sent, which leave in rounds of one batch for each partition. Pure.
//!
//! librdkafka has only one batch of a partition in flight. If it is given a second, its thread spins until the first is
//! answered, which costs a fifth of all CPU time. So the second waits here.

use std::collections::{BTreeMap, VecDeque};

/// About what librdkafka keeps with each record.
const RECORD_OVERHEAD: usize = 512;

pub(super) struct Backlog<K, R> {
    /// Each record with its size in a batch.
    by_partition: BTreeMap<K, VecDeque<(R, usize)>>,
    bytes: usize,
}

impl<K: Ord, R> Backlog<K, R> {
    pub(super) fn new() -> Self {
        Self { by_partition: BTreeMap::new(), bytes: 0 }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, partition: K, record: R, size: usize) {
        self.bytes += size + RECORD_OVERHEAD;
        self.by_partition.entry(partition).or_default().push_back((record, size));
    }

    /// Gives `send` the oldest records of each partition: as many as fit in `batch_size`, and at least one.
    pub(super) fn round<E>(&mut self, batch_size: usize, mut send: impl FnMut(R) -> Result<(), E>) -> Result<(), E> {
        for records in self.by_partition.values_mut() {
            let mut sent = None;
            while let Some((record, size)) =
                records.pop_front_if(|(_, size)| sent.is_none_or(|it| it + *size <= batch_size))
            {
                (sent, self.bytes) = (Some(sent.unwrap_or(0) + size), self.bytes - size - RECORD_OVERHEAD);
                send(record)?;
            }
        }
        self.by_partition.retain(|_, records| !records.is_empty());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_takes_one_batch_of_each_partition_in_order() {
        let (mut backlog, mut rounds) = (Backlog::new(), Vec::new());
        for (record, size) in [("a1", 6), ("b1", 50), ("a2", 4), ("b2", 1), ("a3", 1), ("a4", 10)] {
            backlog.push(&record[..1], record, size);
        }
        while backlog.bytes() > 0 {
            let mut round = String::new();
            backlog.round(10, |record| std::fmt::Write::write_str(&mut round, record)).unwrap();
            rounds.push(round);
        }
        assert_eq!(rounds, ["a1a2b1", "a3b2", "a4"]);
    }
}
