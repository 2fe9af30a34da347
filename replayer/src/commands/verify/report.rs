//! What `verify` prints: each missing object as it is found, then the counts.

use std::collections::{BTreeMap, HashSet};
use std::io::{Write, stdout};
use std::sync::Mutex;

use replay_model::{Key, Object, ObjectType};
use serde::Serialize;
use serde_json::json;

use crate::commands::json_list::JsonList;
use crate::failures::{Failure, Kind};
use crate::journal::Message;
use crate::kafka::Unavailable;
use crate::lock;
use crate::telemetry::{self, text};

/// An object may be in the journal several times. Up to this many are remembered, to be reported once.
const MOST_REMEMBERED: usize = 200_000;

pub(super) struct Finding<'a> {
    pub object: &'a Object,
    pub message: &'a Message,
    /// Why it could not be repaired.
    pub failure: Option<&'a Failure>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    checked: u64,
    missing: u64,
    repaired: u64,
    withdrawn: u64,
    refused: u64,
}

pub(super) struct Report {
    json: bool,
    repairs: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    types: BTreeMap<&'static str, Counts>,
    refusals: BTreeMap<String, u64>,
    reported: HashSet<(ObjectType, Key)>,
    list: JsonList,
    has_printed: bool,
}

impl Report {
    pub(super) fn new(json: bool, repairs: bool) -> Self {
        Self { json, repairs, state: Mutex::default() }
    }

    pub(super) fn checked(&self, object_type: ObjectType, count: usize, refused: impl Iterator<Item = Kind>) {
        let State { types, refusals, .. } = &mut *lock(&self.state);
        let counts = types.entry(object_type.name()).or_default();
        counts.checked += count as u64;
        for kind in refused {
            counts.refused += 1;
            *refusals.entry(kind.to_string()).or_default() += 1;
        }
    }

    pub(super) fn withdrawn(&self, object_type: ObjectType, count: usize) {
        lock(&self.state).types.entry(object_type.name()).or_default().withdrawn += count as u64;
    }

    pub(super) fn missing<'a>(&self, findings: impl Iterator<Item = Finding<'a>>) -> anyhow::Result<()> {
        let (state, mut lines) = (&mut *lock(&self.state), String::new());
        for Finding { object, message, failure } in findings {
            let (object_type, repaired) = (object.object_type(), self.repairs && failure.is_none());
            let key = (object_type, object.key().detached());
            if state.reported.contains(&key) {
                continue;
            }
            if state.reported.len() < MOST_REMEMBERED {
                state.reported.insert(key);
            }
            let counts = state.types.entry(object_type.name()).or_default();
            counts.missing += 1;
            counts.repaired += u64::from(repaired);
            let (id, cause) = (name(object), failure.map(Failure::to_string));
            lines += &if self.json {
                let (name, place) = (object_type.name(), message.place());
                state.list.item(&json!({"type": name, "id": id, "place": place, "repaired": repaired, "cause": cause}))
            } else {
                let cause = cause.map_or_else(String::new, |cause| format!(" ({cause})"));
                let line = format!("{} {id}{cause}", if repaired { "repaired" } else { "missing " });
                format!("{}\n", text::harmless(&line))
            };
        }
        if lines.is_empty() {
            return Ok(());
        }
        match self.print(state, &lines) {
            // A repair matters more than its list. Without one, this must not pass for a whole mirror.
            Err(_) if !self.repairs => anyhow::bail!("objects are missing, and their list can be written no further"),
            _ => Ok(()),
        }
    }

    fn print(&self, state: &mut State, text: &str) -> std::io::Result<()> {
        let is_first = !std::mem::replace(&mut state.has_printed, true);
        let opening = if is_first && self.json { "{\"objects\":" } else { "" };
        telemetry::above_bars(|| write!(stdout(), "{opening}{text}").and_then(|()| stdout().flush()))
    }

    /// Fails if something stays missing, or may have been among the `expired` messages or in an `offline` partition.
    pub(super) fn conclude(&self, expired: u64, offline: &Unavailable) -> anyhow::Result<()> {
        let state = &mut *lock(&self.state);
        let total = state.types.values().fold(Counts::default(), |sum, row| Counts {
            checked: sum.checked + row.checked,
            missing: sum.missing + row.missing,
            repaired: sum.repaired + row.repaired,
            withdrawn: sum.withdrawn + row.withdrawn,
            refused: sum.refused + row.refused,
        });
        let is_complete = expired == 0 && offline.is_empty();
        let ending = if self.json { state.json_ending(total, offline) } else { state.table(total, is_complete) };
        let printed = self.print(state, &ending);
        let advice = if self.repairs { "refused by the storage" } else { "run again with --repair" };
        let left = total.missing - total.repaired;
        anyhow::ensure!(left == 0, "{} missing: {advice}", text::plural(left, "object"));
        let expired_text = text::plural(expired, "message");
        anyhow::ensure!(
            expired == 0,
            "objects were absent, and {expired_text} left the log before they could be listed"
        );
        offline.check().map_err(|error| error.context("not verified"))?;
        Ok(printed?)
    }
}

impl State {
    fn json_ending(&self, total: Counts, offline: &Unavailable) -> String {
        let mut counts = json!(total);
        counts["types"] = json!(self.types);
        counts["refused_by_kind"] = json!(self.refusals);
        counts["unavailable_partitions"] = json!(offline);
        // Its fields join the object that the list has opened.
        format!("{},{}\n", self.list.end(), &counts.to_string()[1..])
    }

    fn table(&self, total: Counts, is_complete: bool) -> String {
        let mut table = text::table(&["object type", "checked", "missing", "repaired", "withdrawn", "refused"]);
        for (name, row) in self.types.iter().chain([(&"total", &total)]) {
            let counts = [row.checked, row.missing, row.repaired, row.withdrawn, row.refused].map(text::count);
            table.add_row([name.to_string()].into_iter().chain(counts));
        }
        let mut lines = format!("{}{}\n\n", if self.has_printed { "\n" } else { "" }, table.trim_fmt());
        for (kind, count) in &self.refusals {
            lines += &format!("Replay would refuse {} as {kind}.\n", text::count(*count));
        }
        lines + if total.missing == total.repaired && is_complete { "Nothing is missing.\n" } else { "" }
    }
}

/// Its SWHID, or else its type and what tells it from the others.
fn name(object: &Object) -> String {
    let details = match (object, object.swhid()) {
        (_, Some(swhid)) => return swhid.to_string(),
        (Object::OriginVisit(it), _) => {
            format!("{} {}", it.origin, it.number().map_or_else(String::new, ToString::to_string))
        }
        (Object::OriginVisitStatus(it), _) => format!("{} {} {}", it.origin, it.visit, it.date.to_rfc3339()),
        (Object::MetadataAuthority(it), _) => format!("{} {}", it.authority_type.name(), it.url),
        (Object::MetadataFetcher(it), _) => format!("{} {}", it.name, it.version),
        (Object::Content(it), _) => hex::encode(&it.sha1),
        (Object::SkippedContent(it), _) => {
            [&it.sha1, &it.sha256, &it.blake2s256].into_iter().flatten().next().map_or("-".into(), hex::encode)
        }
        _ => object.id().map(hex::encode).unwrap_or_default(),
    };
    format!("{} {details}", object.object_type())
}
