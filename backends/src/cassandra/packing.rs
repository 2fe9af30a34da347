//! Puts rows into requests. A request costs the server about as much as ten rows in it.

use std::hash::Hash;

use foldhash::HashMap;

use super::row::Row;

/// Rows under one partition key, which a replica stores whole or not at all.
pub(super) type Mutation = Vec<Row>;

/// More rows save nothing, and take longer before the server's deadline.
const ROWS_PER_MUTATION: usize = 100;
const MUTATION_WEIGHT: usize = 256 * 1024;
/// By default the server warns of a batch with over 10 partitions, or with several and over 5 KiB.
const MUTATIONS_PER_BATCH: usize = 10;
const BATCH_WEIGHT: usize = 4608;

/// Cuts the rows of one partition.
pub(super) fn mutations(rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Mutation> {
    let mut rows = rows.peekable();
    std::iter::from_fn(move || {
        let mut mutation = vec![rows.next()?];
        let mut weight = mutation[0].weight();
        while mutation.len() < ROWS_PER_MUTATION
            && let Some(row) = rows.next_if(|row| weight + row.weight() <= MUTATION_WEIGHT)
        {
            weight += row.weight();
            mutation.push(row);
        }
        Some(mutation)
    })
}

#[derive(Default)]
struct OpenBatch {
    rows: Vec<Row>,
    mutations: usize,
    weight: usize,
}

/// Joins small mutations that go to the same replica. A mutation is never cut.
pub(super) fn batches<Replica: Clone + Eq + Hash>(
    mut mutations: impl Iterator<Item = (Replica, Mutation)>,
) -> impl Iterator<Item = (Replica, Vec<Row>)> {
    let mut open = HashMap::<Replica, OpenBatch>::default();
    std::iter::from_fn(move || {
        for (replica, mutation) in mutations.by_ref() {
            let weight = mutation.iter().map(Row::weight).sum();
            if weight > BATCH_WEIGHT {
                return Some((replica, mutation));
            }
            let batch = open.entry(replica.clone()).or_default();
            if batch.mutations == MUTATIONS_PER_BATCH || batch.weight + weight > BATCH_WEIGHT {
                let full = std::mem::replace(batch, OpenBatch { rows: mutation, mutations: 1, weight });
                return Some((replica, full.rows));
            }
            batch.rows.extend(mutation);
            batch.mutations += 1;
            batch.weight += weight;
        }
        let replica = open.keys().next()?.clone();
        open.remove_entry(&replica).map(|(replica, batch)| (replica, batch.rows))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::tables::REVISION_PARENT;
    use super::*;

    fn rows(partition: u8, count: usize, size: usize) -> impl Iterator<Item = Row> {
        (0..count).map(move |_| Row::new(&REVISION_PARENT).with([partition]).with(vec![0; size]))
    }

    #[test]
    fn a_partition_is_cut_by_count_and_by_weight() {
        let sizes = |count, size| mutations(rows(0, count, size)).map(|rows| rows.len()).collect::<Vec<_>>();
        assert!(sizes(0, 1).is_empty());
        assert_eq!(sizes(201, 1), [100, 100, 1]);
        assert_eq!(sizes(5, 100_000), [2, 2, 1]);
        assert_eq!(sizes(2, 1_000_000), [1, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn each_mutation_goes_whole_to_its_replica(shapes in prop::collection::vec((1..8_usize, 0..900_usize), 0..100)) {
            let given = (0_u8..).zip(&shapes).map(|(id, (count, size))| (id % 3, rows(id, *count, *size).collect()));
            let mut sent = Vec::new();
            for (replica, batch) in batches(given) {
                let partitions: Vec<_> = batch.chunk_by(|a, b| a.first_value() == b.first_value()).collect();
                let weight: usize = batch.iter().map(Row::weight).sum();
                prop_assert!(partitions.len() == 1 || (partitions.len() <= 10 && weight <= BATCH_WEIGHT));
                sent.extend(partitions.iter().map(|rows| (rows[0].first_value()[0], replica, rows.len())));
            }
            sent.sort_unstable();
            let expected: Vec<_> = (0_u8..).zip(&shapes).map(|(id, (count, _))| (id, id % 3, *count)).collect();
            prop_assert_eq!(sent, expected);
        }
    }
}
