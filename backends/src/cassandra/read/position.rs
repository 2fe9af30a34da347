//! Where a scan goes on: the place of the last row that it gave, and each column of that row's key, in hexadecimal.

use replay_model::ObjectType;
use replay_storage::Range;

use super::table_of;
use crate::cassandra::row::Row;

/// Tokens are signed, and places are not.
pub(super) fn place(row: &Row) -> u64 {
    (row.token().value() ^ i64::MIN) as u64
}

pub(super) fn token(place: u64) -> i64 {
    place as i64 ^ i64::MIN
}

pub(super) fn of(row: &Row) -> String {
    let key = (0..row.table.key_len()).map(|column| hex::encode(row.value(column)));
    format!("{:016x}:{}", place(row), Vec::from_iter(key).join(":"))
}

/// The key, unless the text is no position of that type in that range.
pub(super) fn parse(object_type: ObjectType, range: Range, text: &str) -> Option<Row> {
    let (mut key, mut columns) = (Row::new(table_of(object_type)), text.split(':').skip(1));
    for name in table_of(object_type).key_columns() {
        key = key.with(hex::decode(columns.next()?).ok().filter(|value| has_its_length(name, value))?);
    }
    key.checked().ok().filter(|key| of(key) == text && range.places().contains(&place(key)))
}

fn has_its_length(column: &str, value: &[u8]) -> bool {
    match column {
        // The server also holds empty numbers and dates.
        "visit" | "date" | "discovery_date" => matches!(value.len(), 0 | 8),
        "extid_version" => matches!(value.len(), 0 | 2),
        _ => true,
    }
}
