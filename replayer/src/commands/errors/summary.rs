//! `errors summary`: how many records there are of each type and kind.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use chrono::{DateTime, Utc};
use comfy_table::CellAlignment;
use serde_json::json;

use super::filter::Selection;
use super::{exact, records};
use crate::telemetry::text;

#[derive(Default)]
struct Group {
    count: u64,
    first: Option<DateTime<Utc>>,
    last: Option<DateTime<Utc>>,
}

pub(super) async fn run(mut selection: Selection<'_>, json: bool) -> anyhow::Result<()> {
    let mut groups: BTreeMap<(&str, String), Group> = BTreeMap::new();
    while let Some(records) = selection.next().await? {
        for record in records {
            let group = groups.entry((record.key.object_type.name(), record.explanation().kind)).or_default();
            group.count += 1;
            group.first = group.first.into_iter().chain(record.key.time).min();
            group.last = group.last.max(record.key.time);
        }
    }
    let total = groups.values().map(|group| group.count).sum();
    if json {
        let described = groups.iter().map(|((name, kind), Group { count, first, last })| {
            json!({"type": name, "kind": kind, "count": count, "first": first.map(exact), "last": last.map(exact)})
        });
        return Ok(writeln!(stdout(), "{}", json!({"total": total, "groups": described.collect::<Vec<_>>()}))?);
    }
    let mut table = text::table(&["object type", "kind", "records", "last (UTC)"]);
    table.column_mut(1).into_iter().for_each(|kinds| kinds.set_cell_alignment(CellAlignment::Left));
    for ((name, kind), group) in groups {
        let last = group.last.map_or_else(|| "-".to_owned(), |last| last.format("%Y-%m-%d %H:%M").to_string());
        table.add_row([name.to_owned(), kind, text::count(group.count), last]);
    }
    let table = text::paragraph(&table);
    Ok(writeln!(stdout(), "{table}{}.", records(total))?)
}
