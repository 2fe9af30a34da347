//! `errors show`: all that a record holds.

use std::io::{self, BufWriter, Write, stdout};

use replay_common::text::terminal_safe;
use replay_engine::failures::Stored;
use replay_model::Value;
use serde_json::json;

use super::described;
use crate::cli::json_list::JsonList;
use crate::cli::values::write_tree;
use crate::failures::Selection;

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
