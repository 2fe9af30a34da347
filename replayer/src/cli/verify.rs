//! `replay verify`.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use clap::Args;
use parking_lot::Mutex;
use replay_common::text;
use serde_json::json;

use super::json_list::JsonList;
use crate::jobs::JobContext;
use crate::jobs::verify::{self, Missing, MissingList, Outcome};
use crate::telemetry;

#[derive(Args)]
pub(super) struct Options {
    /// Store what is missing
    #[arg(long)]
    repair: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Only the messages from this time on: 2026-01-31, 2026-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::parse)]
    since: Option<DateTime<Utc>>,

    /// Only these partitions of each topic, such as 0-63,128
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = partition_range)]
    partitions: Vec<RangeInclusive<i32>>,
}

fn partition_range(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a partition's number, or a range such as 0-63")
}

pub(super) async fn run(
    context: &JobContext,
    Options { repair, json, since, partitions }: Options,
) -> anyhow::Result<()> {
    let printer = Arc::new(Printer { json, state: Mutex::default() });
    let outcome = verify::run(context, verify::Options { repair, since, partitions }, printer.clone()).await?;
    let printed = printer.finish(&outcome);
    outcome.check().and(printed.map_err(Into::into))
}

/// The JSON is one object, whose first member is the list. So it is written member by member.
struct Printer {
    json: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    list: JsonList,
    has_printed: bool,
}

impl MissingList for Printer {
    fn append(&self, objects: &[Missing]) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let line = |Missing { object_type, id, place, repaired, cause }: &Missing| {
            if self.json {
                let name = object_type.name();
                return state
                    .list
                    .item(&json!({"type": name, "id": id, "place": place, "repaired": repaired, "cause": cause}));
            }
            let cause = cause.as_ref().map_or_else(String::new, |cause| format!(" ({cause})"));
            format!(
                "{}\n",
                text::terminal_safe(&format!("{} {id}{cause}", if *repaired { "repaired" } else { "missing " }))
            )
        };
        let lines: String = objects.iter().map(line).collect();
        self.print(state, &lines)
    }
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
        let is_first = !std::mem::replace(&mut state.has_printed, true);
        let opening = if is_first && self.json { "{\"objects\":" } else { "" };
        telemetry::above_bars(|| write!(io::stdout(), "{opening}{text}").and_then(|()| io::stdout().flush()))
    }
}

/// Each after a comma.
fn other_members(outcome: &Outcome) -> String {
    let mut members = json!(outcome.total);
    members["types"] = json!(outcome.types);
    members["refused_by_kind"] = json!(outcome.refusals);
    members["unavailable_partitions"] = json!(outcome.offline);
    members.as_object().into_iter().flatten().map(|(name, value)| format!(",{}:{value}", json!(name))).collect()
}

fn table(outcome: &Outcome) -> String {
    let mut table = text::table(&["object type", "checked", "missing", "repaired", "withdrawn", "refused"]);
    for (name, row) in outcome.types.iter().chain([(&"total", &outcome.total)]) {
        let counts = [row.checked, row.missing, row.repaired, row.withdrawn, row.refused].map(text::count);
        table.add_row([name.to_string()].into_iter().chain(counts));
    }
    let mut lines = format!("{}\n\n", table.trim_fmt());
    for (kind, count) in &outcome.refusals {
        lines += &format!("Replay would refuse {} as {kind}.\n", text::count(*count));
    }
    lines + if outcome.check().is_ok() { "Nothing is missing.\n" } else { "" }
}
