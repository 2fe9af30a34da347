//! `replay verify`.

use std::io;
use std::sync::Arc;

use clap::Args;
use parking_lot::Mutex;
use replay_common::text;
use serde_json::json;

use super::json_list::JsonList;
use super::output;
use super::scan_range::ScanRange;
use crate::jobs::JobContext;
use crate::jobs::verify::{self, Counts, Listed, Listing, Outcome};

#[derive(Args)]
pub(super) struct Options {
    /// Also compare each stored object with the journal's
    #[arg(long)]
    deep: bool,

    /// Store what is missing, and with --deep replace what is damaged
    #[arg(long)]
    repair: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    range: ScanRange,
}

pub(super) async fn run(
    context: &JobContext,
    Options { deep, repair, json, range: ScanRange { since, partitions } }: Options,
) -> anyhow::Result<()> {
    let printer =
        Arc::new(Printer { json, state: State { list: JsonList::as_member("objects"), has_printed: false }.into() });
    let outcome = verify::run(context, verify::Options { deep, repair, since, partitions }, printer.clone()).await?;
    let printed = printer.finish(&outcome);
    outcome.check().and(printed.map_err(Into::into))
}

/// The JSON is one object, whose first member is the list. So it is written member by member.
struct Printer {
    json: bool,
    state: Mutex<State>,
}

struct State {
    list: JsonList,
    has_printed: bool,
}

impl Listing for Printer {
    fn append(&self, objects: &[Listed]) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let line = |listed| if self.json { state.list.item(&as_json(listed)) } else { as_line(listed) };
        let lines: String = objects.iter().map(line).collect();
        self.print(state, &lines)
    }
}

fn as_json(Listed { object_type, id, place, fields, problem, repaired, cause }: &Listed) -> serde_json::Value {
    let mut item = json!({"type": object_type.name(), "id": id, "place": place, "repaired": repaired, "cause": cause});
    if fields.is_some() {
        (item["fields"], item["problem"]) = (json!(fields), json!(problem));
    }
    item
}

fn as_line(Listed { id, fields, problem, repaired, cause, .. }: &Listed) -> String {
    let state = match (repaired, fields) {
        (true, _) => "repaired",
        (_, Some(_)) => "damaged ",
        _ => "missing ",
    };
    let fields = fields.as_ref().map_or_else(String::new, |fields| format!(": {}", fields.join(", ")));
    let notes = String::from_iter(problem.iter().chain(cause).map(|note| format!(" ({note})")));
    format!("{}\n", text::terminal_safe(&format!("{state} {id}{fields}{notes}")))
}

impl Printer {
    fn finish(&self, outcome: &Outcome) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let ending = match self.json {
            true => format!("{}{}}}\n", state.list.end(), other_members(outcome)),
            false => format!("{}{}", if state.has_printed { "\n" } else { "" }, table(outcome)),
        };
        self.print(state, &ending)
    }

    fn print(&self, state: &mut State, text: &str) -> io::Result<()> {
        state.has_printed = true;
        output::above_bars(text)
    }
}

/// Each after a comma.
fn other_members(outcome: &Outcome) -> String {
    let counts = |counts: &Counts| {
        let mut members = json!(counts);
        if outcome.is_deep {
            members["damaged"] = json!(counts.damaged);
        }
        members
    };
    let mut members = counts(&outcome.total);
    members["types"] = outcome.types.iter().map(|(name, row)| (*name, counts(row))).collect();
    if outcome.is_deep {
        members["uncompared"] = json!(outcome.uncompared);
    }
    members["refused_by_kind"] = json!(outcome.refusals);
    members["unavailable_partitions"] = json!(outcome.offline);
    members.as_object().into_iter().flatten().map(|(name, value)| format!(",{}:{value}", json!(name))).collect()
}

fn table(outcome: &Outcome) -> String {
    let columns = |row: &Counts| {
        let damaged = outcome.is_deep.then_some(("damaged", row.damaged));
        let rest = [("repaired", row.repaired), ("withdrawn", row.withdrawn), ("refused", row.refused)];
        [("checked", row.checked), ("missing", row.missing)].into_iter().chain(damaged).chain(rest)
    };
    let headings = ["object type"].into_iter().chain(columns(&outcome.total).map(|(heading, _)| heading));
    let mut table = text::table(&Vec::from_iter(headings));
    for (name, row) in outcome.types.iter().chain([(&"total", &outcome.total)]) {
        table.add_row([name.to_string()].into_iter().chain(columns(row).map(|(_, count)| text::count(count))));
    }
    let mut lines = format!("{}\n\n", table.trim_fmt());
    for (kind, count) in &outcome.refusals {
        lines += &format!("Replay would refuse {} as {kind}.\n", text::count(*count));
    }
    match outcome.total.withdrawn_but_stored {
        Some(0) => {}
        Some(count) => {
            lines += &format!("Still stored: {}; see `replay takedowns`.\n", text::plural(count, "withdrawn object"))
        }
        None => {
            lines += "The journal has tombstones, and this storage cannot tell whether it still has their objects.\n"
        }
    }
    if outcome.check().is_ok() {
        lines += if outcome.is_deep { "Nothing is missing or damaged.\n" } else { "Nothing is missing.\n" };
    }
    for (name, why) in &outcome.uncompared {
        lines += &format!("Of {name}, this checked presence only: {why}.\n");
    }
    lines + if outcome.is_deep { "" } else { "This checked presence only: --deep compares every field.\n" }
}
