//! What is stored, as the value of a message. Pure.

use bytes::Bytes;
use replay_common::text::printable;
use replay_model::Value;
use replay_storage::Stored;

/// The first field of the message of a row that makes no object. Failure records keep such messages.
const BROKEN_ROW: &str = "broken_row";

pub(super) fn of(stored: Stored, privileged: bool, buffer: &mut Vec<u8>) -> Bytes {
    buffer.clear();
    match stored {
        Ok(object) if privileged => object.encode_for_journal(buffer),
        Ok(object) => object.anonymised_once().unwrap_or(object).encode_for_journal(buffer),
        Err(row) => {
            let fields = [(BROKEN_ROW, Value::Str(row.to_string().into()))].into_iter().chain(row.key);
            Value::Map(fields.map(|(name, value)| (Value::Str(name.into()), value)).collect()).encode(buffer);
        }
    }
    Bytes::copy_from_slice(buffer)
}

/// What is wrong with the row, and its key, if the message is that of a broken one.
pub(crate) fn broken_row_in(value: &Bytes) -> Option<String> {
    // Past the heads of a small map and of a short text.
    value.get(2..).filter(|rest| rest.starts_with(BROKEN_ROW.as_bytes()))?;
    let Ok(Value::Map(fields)) = Value::decode(value, Value::MAX_DEPTH) else { return None };
    match fields.split_first()? {
        ((Value::Str(name), Value::Str(problem)), key) if name == BROKEN_ROW => {
            let key = Vec::from_iter(key.iter().map(|(name, value)| format!("{} {}", spelt(name), spelt(value))));
            Some(format!("{problem} ({})", key.join(", ")))
        }
        _ => None,
    }
}

fn spelt(value: &Value) -> String {
    match value {
        Value::Bin(bytes) => hex::encode(bytes),
        Value::Str(text) => printable(text),
        Value::Int(number) => number.to_string(),
        Value::DateTime(date) => date.to_rfc3339(),
        _ => "-".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use replay_model::Origin;
    use replay_storage::BrokenRow;

    use super::*;

    #[test]
    fn only_a_broken_row_reads_as_one() {
        let key = vec![("id", Value::Bin("a".into()))];
        let row = BrokenRow::new("entries", "no row", key);
        assert_eq!(broken_row_in(&of(Err(row), true, &mut Vec::new())).as_deref(), Some("entries: no row (id 61)"));
        let origin = Origin::from_url(BROKEN_ROW.into()).unwrap();
        assert_eq!(broken_row_in(&of(Ok(origin.into()), false, &mut Vec::new())), None);
    }
}
