//! A message of the journal, and what a replay makes of it.

use std::io::{self, Write};

use bytes::Bytes;
use chrono::DateTime;
use replay_common::text::terminal_safe;
use replay_model::Value;
use serde_json::json;

use super::object::id_check;
use crate::cli::values::{self, exact, write_tree};
use crate::jobs::show::message::{Found, Place};

/// What is no msgpack stays its bytes.
fn decoded(bytes: &Option<Bytes>) -> Value {
    let decode = |bytes: &Bytes| Value::decode(bytes, Value::MAX_DEPTH).unwrap_or_else(|_| Value::Bin(bytes.clone()));
    bytes.as_ref().map_or(Value::Nil, decode)
}

fn time_of(found: &Found) -> Option<String> {
    found.record.time.and_then(DateTime::from_timestamp_millis).map(exact)
}

pub(super) fn as_json(
    Place { partition, offset }: &Place,
    found @ Found { record, verdict, .. }: &Found,
) -> serde_json::Value {
    let (object, failure) =
        (verdict.as_ref().and_then(|it| it.as_ref().ok()), verdict.as_ref().and_then(|it| it.as_ref().err()));
    json!({
        "topic": partition.topic,
        "partition": partition.index,
        "offset": offset,
        "time": time_of(found),
        "type": found.object_type.map(|it| it.name()),
        "key": values::as_json(&decoded(&record.key)),
        "is_tombstone": record.value.is_none(),
        "value": values::as_json(&decoded(&record.value)),
        "id_check": object.or(failure.and_then(|it| it.object.as_ref())).map(|object| id_check(object).0),
        "failure": failure.map(|it| json!({"kind": it.kind.to_string(), "cause": it.causes.join(": ")})),
    })
}

pub(super) fn write(
    out: &mut impl Write,
    place: &Place,
    found @ Found { record, verdict, .. }: &Found,
) -> io::Result<()> {
    let time = time_of(found).map_or_else(String::new, |time| format!(", of {time}"));
    writeln!(out, "{}, offset {}{time}", terminal_safe(&place.partition.to_string()), place.offset)?;
    write_tree(out, "key:", &decoded(&record.key), 0)?;
    if record.value.is_none() {
        return writeln!(out, "It is a tombstone: the archive has withdrawn the object with this key.");
    }
    write_tree(out, "value:", &decoded(&record.value), 0)?;
    match verdict {
        Some(Ok(object)) => writeln!(out, "A replay accepts this {}. {}", object.object_type(), id_check(object).1),
        Some(Err(failure)) => writeln!(out, "A replay refuses it as {}", terminal_safe(&failure.to_string())),
        None => writeln!(out, "Its topic is none of this config's journal, so it was not checked."),
    }
}
