//! What the register knows of one object, for a person or as JSON.

use chrono::{DateTime, SecondsFormat};
use replay_common::text::terminal_safe;
use serde_json::json;

use crate::takedowns::{Decision, History, State};

pub(super) fn time(millis: Option<i64>) -> Option<String> {
    Some(DateTime::from_timestamp_millis(millis?)?.to_rfc3339_opts(SecondsFormat::Secs, true))
}

fn decided_at(history: &History) -> Option<String> {
    let stands = |(_, decision): &(i64, Decision)| *decision == Decision::Removed || history.state() == State::Kept;
    time(history.last_decision().filter(stands).map(|(time, _)| time))
}

pub(in crate::cli) fn as_json(history: &History) -> serde_json::Value {
    let at = history.withdrawn_at();
    json!({
        "state": history.state(),
        "place": at.map(ToString::to_string),
        "withdrawn": time(at.and_then(|at| at.time)),
        "decided": decided_at(history),
        "removals": history.removals(),
        "detail": history.detail(),
    })
}

/// Such as `removed on 2026-03-01T12:00:00Z`.
pub(in crate::cli) fn words(history: &History) -> String {
    let (state, at) = (history.state(), history.withdrawn_at());
    let when = decided_at(history).or(time(at.filter(|_| state != State::WrittenAgain).and_then(|at| at.time)));
    let when = when.map(|time| format!(" on {time}")).unwrap_or_default();
    let detail = history.detail().map(|detail| format!(": {}", terminal_safe(detail))).unwrap_or_default();
    format!("{}{when}{detail}", state.words())
}
