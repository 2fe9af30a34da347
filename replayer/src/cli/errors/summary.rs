//! `errors summary`: how many records there are of each type and kind.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use comfy_table::CellAlignment;
use replay_common::{Counts, Tally, text};
use serde_json::json;

use super::{exact, records};
use crate::jobs::errors::{Group, Groups};

pub(super) fn print(groups: Groups, json: bool) -> anyhow::Result<()> {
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

pub(super) fn print_retried(tally: &Tally, json: bool) -> anyhow::Result<()> {
    let rows = tally.rows();
    let Counts { done: stored, failed: left, held_back, .. } = Counts::sum(rows.values());
    if json {
        let types: BTreeMap<_, _> =
            rows.iter().map(|(name, row)| (name, json!({"stored": row.done, "left": row.failed}))).collect();
        return Ok(writeln!(
            stdout(),
            "{}",
            json!({"stored": stored, "left": left, "held_back": held_back, "types": types})
        )?);
    }
    let mut table = text::table(&["object type", "stored", "left"]);
    table.add_rows(rows.into_iter().map(|(name, row)| [name, text::count(row.done), text::count(row.failed)]));
    let table = text::paragraph(&table);
    writeln!(stdout(), "{table}{} stored and deleted, {} left.", records(stored), text::count(left))?;
    if held_back > 0 {
        writeln!(stdout(), "{} held back and deleted, as a takedown has removed their objects.", records(held_back))?;
    }
    Ok(())
}
