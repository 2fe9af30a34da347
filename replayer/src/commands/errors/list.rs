//! `errors list`: a line for each record.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write, stdout};

use replay_model::ObjectType;

use super::filter::Selection;
use super::{described, exact};
use crate::commands::json_list::JsonList;
use crate::failures::{Explanation, Failure, Kind, RecordKey};
use crate::pipeline::{Judge, KnownMismatches};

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
            let widest = run.iter().map(|(key, _)| key.object_type.name().len()).max().unwrap_or_default();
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
    line([time.as_deref().unwrap_or("-"), key.object_type.name(), id, kind], type_width)
}

fn line([time, name, id, kind]: [&str; 4], type_width: usize) -> String {
    format!("{time:27} {name:type_width$} {id:SHOWN_ID_DIGITS$.SHOWN_ID_DIGITS$} {kind}")
}

/// Each id is computed anew, whatever the record says. An anonymised object needs no entry.
pub(super) async fn known_mismatches(mut selection: Selection<'_>) -> anyhow::Result<()> {
    let judge = Judge { check_ids: true, privileged: false, known_mismatches: KnownMismatches::default() };
    let (mut pairs, mut nameless) = (BTreeSet::new(), BTreeSet::<ObjectType>::new());
    while let Some(records) = selection.next().await? {
        for record in records {
            let verdict = record.message().map(|message| judge.message(record.key.object_type, &message));
            let Ok(Err(Failure { kind: Kind::WrongId, object: Some(object), .. })) = verdict else { continue };
            match object.swhid().zip(object.computed_id().ok().flatten()) {
                Some(pair) => pairs.insert(pair),
                None => nameless.insert(object.object_type()),
            };
        }
    }
    for object_type in nameless {
        tracing::warn!("some {object_type} objects with a wrong id have no SWHID, so -X cannot list them");
    }
    let mut out = BufWriter::new(stdout());
    pairs.iter().try_for_each(|(swhid, computed)| writeln!(out, "{swhid},{}", hex::encode(computed)))?;
    Ok(out.flush()?)
}
