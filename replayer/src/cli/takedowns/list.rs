//! The three forms of `takedowns list`.

use std::io::{self, Write};

use replay_common::text::{count, plural, terminal_safe};
use serde_json::json;

use super::history;
use crate::cli::values::json_text;
use crate::jobs::takedowns::list::{Group, Listed, Outcome};

/// Of those that a removal asked for. The JSON has all.
const MOST_REQUESTED: usize = 5;

pub(super) fn write_json(out: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
    let object = |Listed { finding, url }: &Listed| {
        let (mut members, subject) = (history::as_json(&finding.history), &finding.history.subject);
        (members["name"], members["swhid"]) =
            (json!(subject.to_string()), json!(subject.swhid().map(|it| it.to_string())));
        (members["url"], members["stored"]) = (json!(url), json!(finding.is_stored));
        members
    };
    let group = |Group { identifier, reason, requested, time, objects }: &Group| {
        let (notified, objects) = (history::time(*time), Vec::from_iter(objects.iter().map(object)));
        json!({"identifier": identifier, "reason": reason, "requested": requested, "notified": notified, "objects": objects})
    };
    let members = json!({
        "undecided": outcome.undecided,
        "removed_but_stored": outcome.removed_but_stored,
        "notifications_error": outcome.notifications_error,
        "removals": Vec::from_iter(outcome.groups.iter().map(group)),
    });
    writeln!(out, "{}", json_text(&members))
}

pub(super) fn write_swhids(out: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
    for Listed { finding, .. } in outcome.groups.iter().flat_map(|group| &group.objects) {
        match finding.history.subject.swhid() {
            Some(swhid) => writeln!(out, "{swhid}")?,
            None if finding.awaits_decision() => {
                tracing::warn!("{} has no SWHID, and is left out", finding.history.subject)
            }
            None => {}
        }
    }
    Ok(())
}

pub(super) fn write_text(out: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
    for group in &outcome.groups {
        for line in heading(group).into_iter().chain(group.objects.iter().map(line)) {
            writeln!(out, "{}", terminal_safe(&line))?;
        }
        writeln!(out)?;
    }
    match outcome.undecided {
        0 => writeln!(out, "No withdrawn object awaits a decision.")?,
        objects => writeln!(out, "To decide, with `keep` or `remove`: {}.", plural(objects, "withdrawn object"))?,
    }
    if outcome.removed_but_stored > 0 {
        writeln!(
            out,
            "Removed but still stored: {}. Run `remove` again.",
            plural(outcome.removed_but_stored, "object")
        )?;
    }
    Ok(())
}

fn heading(Group { identifier, reason, requested, time, .. }: &Group) -> Vec<String> {
    let Some(identifier) = identifier else { return vec!["In no notification".to_owned()] };
    let notified = history::time(*time).map(|time| format!(", notified on {time}")).unwrap_or_default();
    let mut lines = vec![format!("Removal {identifier}{notified}")];
    lines.extend(reason.iter().flat_map(|reason| reason.lines()).map(|line| format!("  Reason: {line}")));
    lines.extend(requested.iter().take(MOST_REQUESTED).map(|name| format!("  Requested: {name}")));
    if requested.len() > MOST_REQUESTED {
        lines.push(format!(
            "  Requested: {} more, which --json lists",
            count((requested.len() - MOST_REQUESTED) as u64)
        ));
    }
    lines
}

fn line(Listed { finding, url }: &Listed) -> String {
    let name = url.clone().unwrap_or_else(|| finding.history.subject.to_string());
    let stored = match finding.is_stored {
        Some(true) if !finding.awaits_decision() => ", stored",
        Some(false) => ", not stored",
        None if finding.awaits_decision() && finding.history.detail().is_none() => ", perhaps stored",
        _ => "",
    };
    format!("  {name}  {}{stored}", history::words(&finding.history))
}
