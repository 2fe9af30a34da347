//! The CQL of the reader's statements.

use super::tables::{STATUS, Table};

/// A statement on some table. A read gives every column, for the reason that [`Table::select`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Query {
    /// Takes a list of values for each of that many key columns.
    Among(usize),
    /// Takes a value for each of that many key columns.
    Under(usize),
    /// Takes a key, and gives the rows that follow it in its partition.
    After,
    /// Takes the lowest and the highest token.
    Tokens,
    /// Takes a token, and gives the first row of each of its partitions.
    PartitionsAt,
    /// Takes a value for each of that many key columns.
    DeleteUnder(usize),
    /// Takes an object's id, and the first and the last of its parts to delete.
    DeleteParts,
    /// Takes an origin's id and URL.
    SetUrl,
}

impl Query {
    pub(super) fn cql(self, table: &Table, name: &str) -> String {
        let columns = Vec::from_iter(table.key_columns().chain(table.values.iter().copied())).join(", ");
        let select = format!("SELECT {columns} FROM {name} WHERE");
        let first = |count: usize, test: &str| {
            Vec::from_iter(table.key_columns().take(count).map(|column| format!("{column} {test} ?"))).join(" AND ")
        };
        let partition = first(table.partition_key.len(), "=");
        let token = format!("token({})", table.partition_key.join(", "));
        let clustering = table.clustering_key.join(", ");
        match self {
            Self::Among(count) => format!("{select} {}", first(count, "IN")),
            Self::Under(count) => format!("{select} {}", first(count, "=")),
            Self::After => {
                // Statuses are stored from the newest to the oldest.
                let follows = if table == &STATUS { "<" } else { ">" };
                let marks = vec!["?"; table.clustering_key.len()].join(", ");
                format!("{select} {partition} AND ({clustering}) {follows} ({marks})")
            }
            Self::Tokens => format!("{select} {token} >= ? AND {token} <= ?"),
            Self::PartitionsAt => format!("{select} {token} = ? PER PARTITION LIMIT 1"),
            Self::DeleteUnder(count) => format!("DELETE FROM {name} WHERE {}", first(count, "=")),
            Self::DeleteParts => {
                format!("DELETE FROM {name} WHERE {partition} AND {clustering} >= ? AND {clustering} <= ?")
            }
            Self::SetUrl => format!("INSERT INTO {name} (sha1, url) VALUES (?, ?)"),
        }
    }
}
