//! `errors show`: all that a record holds.

use std::io::{self, BufWriter, Write, stdout};

use replay_common::text::terminal_safe;
use replay_engine::failures::Stored;
use replay_model::Value;
use serde_json::json;

use super::{described, exact};
use crate::cli::json_list::JsonList;
use crate::failures::Selection;

/// Of one value, for a person. JSON has all.
const SHOWN_BYTES: usize = 4096;

pub(super) async fn run(mut selection: Selection<'_>, json: bool) -> anyhow::Result<()> {
    let (mut out, mut list, mut is_first) = (BufWriter::new(stdout()), JsonList::default(), true);
    while let Some(records) = selection.next().await? {
        for record in records {
            if json {
                write!(out, "{}", list.item(&as_json(&record)))?;
            } else {
                write!(out, "{}", if is_first { "" } else { "\n" })?;
                write_record(&mut out, &record)?;
            }
            is_first = false;
        }
        out.flush()?;
    }
    if json {
        writeln!(out, "{}", list.end())?;
    }
    out.flush()?;
    anyhow::ensure!(!is_first, "no record matches: see `replay errors list`");
    Ok(())
}

fn as_json(record: &Stored) -> serde_json::Value {
    let explanation = record.explanation();
    let mut described = described(&record.key, &explanation);
    described["exc"] = json!(explanation.exc);
    described["message"] = json!(record.message().ok().map(hex::encode));
    described
}

fn write_record(out: &mut impl Write, record: &Stored) -> io::Result<()> {
    let explanation = record.explanation();
    writeln!(out, "{}\nkind: {}", record.key.text, explanation.kind)?;
    if !explanation.exc.is_empty() {
        writeln!(out, "cause:")?;
    }
    for line in explanation.exc.iter().flat_map(|item| item.lines()) {
        writeln!(out, "  {}", terminal_safe(line))?;
    }
    let (label, value) = match record.message() {
        Ok(message) => match Value::decode(&message, Value::MAX_DEPTH) {
            Ok(value) => ("object:", value),
            Err(_) => ("message:", Value::Bin(message)),
        },
        Err(problem) => return writeln!(out, "no object: {}", terminal_safe(&problem)),
    };
    write_tree(out, label, &value, 0)
}

fn write_tree(out: &mut impl Write, label: &str, value: &Value, indent: usize) -> io::Result<()> {
    writeln!(out, "{:indent$}{}", "", format!("{label} {}", on_one_line(value)).trim_end())?;
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| write_tree(out, "-", item, indent + 2)),
        Value::Map(pairs) => pairs.iter().try_for_each(|(key, value)| {
            let label = if let Value::Str(name) = key { terminal_safe(name).into_owned() } else { on_one_line(key) };
            write_tree(out, &format!("{label}:"), value, indent + 2)
        }),
        _ => Ok(()),
    }
}

/// Bytes are `b"text"` if they read as such, and else hex.
fn on_one_line(value: &Value) -> String {
    match value {
        Value::Nil => "null".into(),
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Str(text) => format!("{:?}", &**text),
        Value::Bin(bytes) if bytes.len() > SHOWN_BYTES => {
            format!("{}... ({} bytes)", on_one_line(&Value::Bin(bytes.slice(..SHOWN_BYTES))), bytes.len())
        }
        Value::Bin(bytes) => match str::from_utf8(bytes) {
            Ok(text) if text.chars().all(|c| !c.is_control() || c.is_whitespace()) => format!("b{text:?}"),
            _ => hex::encode(bytes),
        },
        Value::DateTime(time) => exact(*time),
        Value::Array(items) if items.is_empty() => "[]".into(),
        Value::Map(pairs) if pairs.is_empty() => "{}".into(),
        Value::Array(_) | Value::Map(_) => String::new(),
    }
}
