//! Puts keys into reads, as a request costs the server several times what a key in it does. Nothing here does I/O.

use crate::cassandra::lookup::KEYS_PER_READ;
use crate::cassandra::queries::Query;
use crate::cassandra::routing::Replica;
use crate::cassandra::row::{Cells, Row};
use crate::cassandra::tables::*;

/// The server tries each combination of the clustering columns' values. ScyllaDB allows no more by default.
const MOST_COMBINATIONS: usize = 100;

/// Keys of one table and one replica. Its read may also give other rows, whose keys combine the same values.
pub(super) struct Group<'a> {
    pub(super) table: &'static Table,
    pub(super) replica: Replica,
    /// Each with its place among the caller's.
    pub(super) keys: Vec<(usize, &'a Row)>,
    /// The distinct values of each column that the read names.
    lists: Vec<Vec<&'a [u8]>>,
}

pub(super) fn groups(mut keys: Vec<(usize, &Row, Replica)>) -> Vec<Group<'_>> {
    let node = |replica: &Replica| replica.as_ref().map(|node| node.host_id);
    keys.sort_by_cached_key(|&(_, key, ref replica)| (key.table.name, node(replica), key.key()));
    let mut groups = Vec::<Group>::new();
    for (index, key, replica) in keys {
        match groups.last_mut() {
            Some(group) if node(&group.replica) == node(&replica) && group.admits(key) => group.push(index, key),
            _ => {
                let lists = vec![Vec::new(); named_columns(key.table)];
                let mut group = Group { table: key.table, replica, keys: Vec::new(), lists };
                group.push(index, key);
                groups.push(group);
            }
        }
    }
    groups
}

/// A content's hash has about one row. Other partitions may be huge, so the read names the whole key.
fn named_columns(table: &Table) -> usize {
    let by_hash = [&CONTENT, &CONTENT_BY_SHA1, &CONTENT_BY_SHA1_GIT, &CONTENT_BY_SHA256, &CONTENT_BY_BLAKE2S256];
    if by_hash.contains(&table) { 1 } else { table.key_len() }
}

impl<'a> Group<'a> {
    fn admits(&self, key: &Row) -> bool {
        let most_keys = if self.table.has_large_rows() { KEYS_PER_READ } else { MOST_COMBINATIONS };
        if key.table.name != self.table.name || self.keys.len() == most_keys {
            return false;
        }
        let lists = self.lists.iter().zip(key.values().flatten());
        let mut lengths = lists.map(|(list, value)| list.len() + usize::from(!list.contains(&value)));
        // Only the last column of the partition key varies, or the server would look for partitions that nobody wants.
        lengths.by_ref().take(self.table.partition_key.len() - 1).all(|length| length == 1)
            && lengths.next().is_some_and(|partitions| partitions <= KEYS_PER_READ)
            && lengths.product::<usize>() <= MOST_COMBINATIONS
    }

    fn push(&mut self, index: usize, key: &'a Row) {
        self.keys.push((index, key));
        for (list, value) in self.lists.iter_mut().zip(key.values().flatten()) {
            if !list.contains(&value) {
                list.push(value);
            }
        }
    }

    /// The read of these keys in `table`, which is their own or that of their parts.
    pub(super) fn read_of(&self, table: &'static Table) -> (Query, Row) {
        let lists = self.lists.iter().map(|list| list.iter().fold(Cells::list(list.len()), Cells::with));
        (Query::Among(self.lists.len()), lists.fold(Row::new(table), Row::with))
    }
}
