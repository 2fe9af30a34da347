//! `errors list`: a line for each record.

use std::io::{BufWriter, Write, stdout};

use replay_engine::failures::{Explanation, RecordKey};

use super::{described, exact};
use crate::cli::json_list::JsonList;
use crate::failures::Selection;
use crate::jobs::errors;

/// Lines are sorted by time in runs of this many, so that memory stays small and the first come soon.
const SORTED_TOGETHER: usize = 10_000;
const SHOWN_ID_DIGITS: usize = 8;

pub(super) async fn run(mut selection: Selection<'_>, json: bool) -> anyhow::Result<()> {
    let (mut out, mut list, mut type_width) = (BufWriter::new(stdout()), JsonList::default(), None);
    let mut more = true;
    while more {
        let mut run: Vec<(RecordKey, Explanation)> = Vec::new();
        while more && run.len() < SORTED_TOGETHER {
            let records = selection.next().await?;
            more = records.is_some();
            run.extend(records.into_iter().flatten().map(|record| {
                let mut explanation = record.explanation();
                explanation.exc = explanation.exc.pop().into_iter().collect();
                (record.key, explanation)
            }));
        }
        run.sort_by(|(a, _), (b, _)| (a.time, &a.text).cmp(&(b.time, &b.text)));
        if !json && type_width.is_none() && !run.is_empty() {
            let widest = run.iter().map(|(key, _)| key.type_name().len()).max().unwrap_or_default();
            writeln!(out, "{}", line(["TIME", "TYPE", "ID", "KIND"], *type_width.insert(widest)))?;
        }
        for (key, explanation) in run {
            match type_width {
                Some(width) => writeln!(out, "{}", record_line(&key, &explanation.kind, width))?,
                None => write!(out, "{}", list.item(&described(&key, &explanation)))?,
            }
        }
        out.flush()?;
    }
    if json {
        writeln!(out, "{}", list.end())?;
    }
    Ok(out.flush()?)
}

fn record_line(key: &RecordKey, kind: &str, type_width: usize) -> String {
    let (time, id) = (key.time.map(exact), key.id.as_deref().unwrap_or("-"));
    line([time.as_deref().unwrap_or("-"), key.type_name(), id, kind], type_width)
}

fn line([time, name, id, kind]: [&str; 4], type_width: usize) -> String {
    format!("{time:27} {name:type_width$} {id:SHOWN_ID_DIGITS$.SHOWN_ID_DIGITS$} {kind}")
}

pub(super) async fn known_mismatches(selection: Selection<'_>) -> anyhow::Result<()> {
    let pairs = errors::wrong_ids(selection).await?;
    let mut out = BufWriter::new(stdout());
    pairs.iter().try_for_each(|(swhid, computed)| writeln!(out, "{swhid},{}", hex::encode(computed)))?;
    Ok(out.flush()?)
}
