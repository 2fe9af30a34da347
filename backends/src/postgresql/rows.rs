//! Encoded rows in one buffer, each key once.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::tables::Table;
use super::wire::{Field, Row};

/// Of two rows with one key, the first stays.
#[derive(Default)]
pub(super) struct Rows {
    data: Vec<u8>,
    spans: Vec<Span>,
    /// Hashes and indexes. With the hash at hand, growing the table reads no row.
    by_key: HashTable<(u64, usize)>,
    hasher: foldhash::fast::RandomState,
}

struct Span {
    table: Table,
    start: usize,
    key_end: usize,
    end: usize,
}

impl Rows {
    /// Takes the table's columns in order, or only those of its key. Returns the index of the row with that key.
    pub(super) fn push(&mut self, table: Table, fields: &[&dyn Field]) -> usize {
        let start = self.data.len();
        let (key, rest) = fields.split_at(table.shape().key.len().min(fields.len()));
        key.iter().for_each(|field| field.put(&mut self.data));
        let key_end = self.data.len();
        rest.iter().for_each(|field| field.put(&mut self.data));
        self.keep_if_new(Span { table, start, key_end, end: self.data.len() })
    }

    pub(super) fn push_key_of(&mut self, row: Row) -> usize {
        let start = self.data.len();
        self.data.extend_from_slice(row.key);
        self.keep_if_new(Span { table: row.table, start, key_end: self.data.len(), end: self.data.len() })
    }

    fn keep_if_new(&mut self, span: Span) -> usize {
        let Self { data, spans, by_key, hasher } = self;
        let key_of = |span: &Span| (span.table, &data[span.start..span.key_end]);
        let key = key_of(&span);
        let hash = hasher.hash_one(key);
        match by_key.entry(hash, |&(other, index)| other == hash && key_of(&spans[index]) == key, |(hash, _)| *hash) {
            Entry::Occupied(first) => {
                data.truncate(span.start);
                first.get().1
            }
            Entry::Vacant(place) => {
                place.insert((hash, spans.len()));
                spans.push(span);
                spans.len() - 1
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.data.len() + self.spans.len() * size_of::<Span>() + self.by_key.allocation_size()
    }

    pub(super) fn table(&self, index: usize) -> Table {
        self.spans[index].table
    }

    pub(super) fn get(&self, index: usize) -> Row<'_> {
        let Span { table, start, key_end, end } = self.spans[index];
        let key = &self.data[start..key_end];
        let head = key.get(4..).and_then(<[u8]>::first_chunk).map_or(0, |head| u64::from_be_bytes(*head));
        Row { table, head, key, fields: &self.data[start..end], id: None }
    }

    pub(super) fn to_vec(&self) -> Vec<Row<'_>> {
        (0..self.len()).map(|index| self.get(index)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_row_of_a_key_stays() {
        let mut rows = Rows::default();
        let person = |rows: &mut Rows, fullname: &str, name: &str| rows.push(Table::Person, &[&fullname, &name, &""]);
        assert_eq!(person(&mut rows, "a", "first"), 0);
        assert_eq!(person(&mut rows, "b", "other"), 1);
        assert_eq!(person(&mut rows, "a", "second"), 0);
        assert_eq!(rows.push(Table::Origin, &[&"a"]), 2);
        assert_eq!(rows.get(0).key, b"\0\0\0\x01a");
        assert_eq!(rows.get(0).fields, b"\0\0\0\x01a\0\0\0\x05first\0\0\0\0");
    }
}
