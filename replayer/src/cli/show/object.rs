//! A stored object, and whether it hashes to its id.

use std::io::{self, Write};

use replay_common::text::{size, terminal_safe};
use replay_model::{Object, Value};
use replay_storage::Stored;
use serde_json::json;

use crate::cli::values::{self, write_tree};

const MEND: &str = "`replay verify --deep --repair` replaces it with the journal's.";

/// Its word in JSON, and a sentence.
pub(super) fn id_check(object: &Object) -> (&'static str, String) {
    match object.hashes_to_its_id() {
        Some(true) => ("right", "It hashes to its id.".into()),
        Some(false) if object.is_anonymised() => {
            ("anonymised", "Its people are anonymised, so its id cannot be checked.".into())
        }
        Some(false) => match object.computed_id() {
            Ok(Some(computed)) => ("wrong", format!("It does NOT hash to its id, but to {}.", hex::encode(computed))),
            _ => ("wrong", "It does NOT hash to its id: it lacks a field that is needed for that.".into()),
        },
        None if object.swhid().is_some() => {
            ("unchecked", "Its id is a hash of its file, which is not stored here.".into())
        }
        None => ("unchecked", "Its type has no id.".into()),
    }
}

/// Its size, if it has too many parts to print.
fn value_of(object: &Object) -> Result<Value, u64> {
    let mut encoded = Vec::new();
    object.encode_for_journal(&mut encoded);
    let length = encoded.len() as u64;
    Value::decode(&encoded.into(), Value::MAX_DEPTH).or(Err(length))
}

pub(super) fn as_json(stored: &Stored) -> serde_json::Value {
    match stored {
        Ok(object) => json!({
            "type": object.object_type().name(),
            "id_check": id_check(object).0,
            "object": value_of(object).ok().as_ref().map(values::as_json),
        }),
        Err(row) => json!({"id_check": "broken", "field": row.field, "problem": row.problem}),
    }
}

pub(super) fn write(out: &mut impl Write, swhid: &str, stored: &Stored) -> io::Result<()> {
    let object = match stored {
        Ok(object) => object,
        Err(row) => {
            return writeln!(
                out,
                "{swhid} has a row that makes no object.\n{}\n{MEND}",
                terminal_safe(&row.to_string())
            );
        }
    };
    let label = format!("{} {swhid}", object.object_type());
    match value_of(object) {
        Ok(value) => write_tree(out, &label, &value, 0)?,
        Err(length) => writeln!(out, "{label}\n  It has too many parts to print, in {}.", size(length))?,
    }
    match id_check(object) {
        ("wrong", sentence) => writeln!(out, "{sentence} {MEND}"),
        (_, sentence) => writeln!(out, "{sentence}"),
    }
}
