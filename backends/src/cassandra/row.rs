//! A row, held in one buffer as the protocol sends it.

use std::borrow::Cow;

use replay_model::DateTime;
use scylla::routing::Token;
use scylla::routing::partitioner::{Murmur3Partitioner, Partitioner};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;

use super::tables::{RELEASE, REVISION, Table};

const LONGEST_KEY: usize = u16::MAX as usize;
const LENGTH_BYTES: usize = size_of::<i32>();

/// Values, each after its length, which is -1 for none. Rows, user types and lists are all made this way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Cells(Vec<u8>);

impl Cells {
    /// The start of a list of `count` items.
    pub(super) fn list(count: usize) -> Self {
        Self((count as i32).to_be_bytes().into())
    }

    pub(super) fn with(self, value: impl AsRef<[u8]>) -> Self {
        self.with_optional(Some(value))
    }

    pub(super) fn with_optional(mut self, value: Option<impl AsRef<[u8]>>) -> Self {
        let value = value.as_ref().map(AsRef::as_ref);
        // A row in which this overflows is never sent.
        self.0.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
        self.0.extend_from_slice(value.unwrap_or_default());
        self
    }

    fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || take_cell(&mut rest))
    }
}

/// Takes the first of some [`Cells`], unless there are none.
pub(super) fn take_cell<'a>(cells: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = cells.split_first_chunk()?;
    *cells = after;
    Some(usize::try_from(i32::from_be_bytes(*length)).ok().and_then(|length| cells.split_off(..length)))
}

/// Cuts toward zero, as swh.storage does: another rounding would give a status a second row.
pub(super) fn milliseconds(time: DateTime) -> i64 {
    time.timestamp_micros() / 1000
}

impl AsRef<[u8]> for Cells {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The values of a table's columns, in the table's order. A row with only the key serves to look one up.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) table: &'static Table,
    cells: Cells,
    /// An absent value is left unset, which spares a tombstone, unless the row may replace another.
    replaces: bool,
}

impl Row {
    pub(super) fn new(table: &'static Table) -> Self {
        Self { table, cells: Cells(Vec::with_capacity(112)), replaces: false }
    }

    /// Adds a blob, a text, or a number's big-endian bytes.
    pub(super) fn with(self, value: impl AsRef<[u8]>) -> Self {
        self.with_optional(Some(value))
    }

    pub(super) fn with_optional(self, value: Option<impl AsRef<[u8]>>) -> Self {
        Self { cells: self.cells.with_optional(value), ..self }
    }

    pub(super) fn with_time(self, time: DateTime) -> Self {
        self.with(milliseconds(time).to_be_bytes())
    }

    pub(super) fn replacing(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Fails if the server would refuse the key.
    pub(super) fn checked(self) -> Result<Self, String> {
        let Table { name, partition_key, clustering_key, .. } = self.table;
        let lengths = || self.cells.iter().map(|cell| cell.map_or(0, <[u8]>::len));
        let framing = if partition_key.len() > 1 { 3 * partition_key.len() } else { 0 };
        let partition = lengths().take(partition_key.len()).sum::<usize>() + framing;
        if partition == 0 {
            return Err(format!(
                "`{}` is empty, which a key of Cassandra's `{name}` cannot be",
                partition_key.join(", ")
            ));
        }
        check_key_length(name, partition_key, partition)?;
        check_key_length(name, clustering_key, lengths().skip(partition_key.len()).take(clustering_key.len()).sum())?;
        Ok(self)
    }

    /// The whole primary key, as cells.
    pub(super) fn key(&self) -> &[u8] {
        self.split_at(self.table.key_len()).0
    }

    pub(super) fn key_only(&self) -> Self {
        self.prefix(self.table.key_len())
    }

    /// With only its first columns.
    pub(super) fn prefix(&self, columns: usize) -> Self {
        Self { cells: Cells(self.split_at(columns).0.to_vec()), ..*self }
    }

    /// The cells of its first columns, and those of the others.
    pub(super) fn split_at(&self, columns: usize) -> (&[u8], &[u8]) {
        let cells = self.cells.iter().take(columns);
        self.cells.0.split_at(cells.map(|cell| LENGTH_BYTES + cell.map_or(0, <[u8]>::len)).sum())
    }

    pub(super) fn cells(&self) -> &[u8] {
        &self.cells.0
    }

    pub(super) fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.cells.iter()
    }

    /// Empty for a null.
    pub(super) fn value(&self, column: usize) -> &[u8] {
        self.values().nth(column).flatten().unwrap_or_default()
    }

    pub(super) fn first_value(&self) -> &[u8] {
        self.cells.iter().next().flatten().unwrap_or_default()
    }

    /// CQL's `token()` of the partition key.
    pub(super) fn token(&self) -> Token {
        Murmur3Partitioner.hash_one(&self.partition())
    }

    /// The partition key as the server holds it. Partitions that share a token are in the order of these bytes.
    pub(super) fn partition(&self) -> Cow<'_, [u8]> {
        if self.table.partition_key.len() == 1 {
            return self.first_value().into();
        }
        let mut joined = Vec::with_capacity(self.key().len());
        for part in self.cells.iter().take(self.table.partition_key.len()).flatten() {
            joined.extend((part.len() as u16).to_be_bytes());
            joined.extend_from_slice(part);
            joined.push(0);
        }
        joined.into()
    }

    /// A little more than the server counts for it against its limits on a batch.
    pub(super) fn weight(&self) -> usize {
        // It keeps each field of a person or date as a cell of its own.
        let fields = if [&REVISION, &RELEASE].contains(&self.table) { 300 } else { 0 };
        self.cells.0.len() + fields + 12 * (self.table.key_len() + self.table.values.len())
    }
}

pub(super) fn check_key_length(table: &str, columns: &[&str], length: usize) -> Result<(), String> {
    if length <= LONGEST_KEY {
        return Ok(());
    }
    Err(format!("`{}` has {length} bytes; a key of Cassandra's `{table}` holds {LONGEST_KEY}", columns.join(", ")))
}

impl SerializeRow for Row {
    fn serialize(&self, _: &RowSerializationContext<'_>, writer: &mut RowWriter) -> Result<(), SerializationError> {
        i32::try_from(self.cells.0.len()).map_err(SerializationError::new)?;
        for value in self.cells.iter() {
            let cell = writer.make_cell_writer();
            match value {
                Some(value) => cell.set_value(value).map_err(SerializationError::new)?,
                None if self.replaces => cell.set_null(),
                None => cell.set_unset(),
            };
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.cells.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tables::{CONTENT, EXTID, SKIPPED, SNAPSHOT, STATUS};
    use super::*;

    #[test]
    fn tokens_are_cassandras() {
        let empty_sha256 = hex::decode("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855").unwrap();
        for (row, token) in [
            (Row::new(&CONTENT).with(empty_sha256).with("other"), 7837062461548167726),
            (Row::new(&SKIPPED).with("<null>").with([0xff; 20]).with("<null>").with("<null>"), -6453322094179351879),
            (Row::new(&EXTID).with("hg-nodeid").with([0xff; 20]).with([0, 0]), -7176442428215097991),
        ] {
            assert_eq!(row.token().value(), token);
        }
    }

    #[test]
    fn times_are_cut_toward_zero() {
        for (time, milliseconds) in
            [("2020-01-02T03:04:05.678999Z", 1577934245678_i64), ("1969-12-31T23:59:58.9995Z", -1000)]
        {
            assert_eq!(Row::new(&STATUS).with_time(time.parse().unwrap()).first_value(), milliseconds.to_be_bytes());
        }
    }

    #[test]
    fn keys_are_neither_empty_nor_too_long() {
        let fits = |row: Row| row.checked().is_ok();
        let snapshot = |length| Row::new(&SNAPSHOT).with(vec![0; length]);
        assert_eq!([0, 1, 65_535, 65_536].map(snapshot).map(fits), [false, true, true, false]);
        let extid = |length| Row::new(&EXTID).with("").with(vec![0; length]);
        assert_eq!([0, 65_529, 65_530].map(extid).map(fits), [true, true, false]);
    }
}
