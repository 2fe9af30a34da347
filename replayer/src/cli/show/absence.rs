//! What is known of an object that is not stored.

use replay_common::text::{plural, terminal_safe};
use serde_json::json;

use crate::jobs::show::{Absence, FoundMessage, Progress};

pub(super) fn as_json(swhid: &str, absence: &Absence) -> serde_json::Value {
    let records = absence.records.iter().map(|record| {
        let explanation = record.explanation();
        json!({"key": record.key.text, "kind": explanation.kind, "cause": explanation.exc.last()})
    });
    json!({
        "swhid": swhid,
        "stored": false,
        "failures": Vec::from_iter(records),
        "refusal": absence.refusal,
        "partitions": absence.partitions,
        "messages": absence.messages,
        "unknown": absence.unknown,
    })
}

pub(super) fn lines(swhid: &str, Absence { records, refusal, partitions, messages, unknown }: &Absence) -> String {
    let mut lines = vec![format!("{swhid} is not stored.")];
    for record in records {
        let explanation = record.explanation();
        let cause = explanation.exc.last().unwrap_or(&explanation.kind).trim_end();
        lines.push(format!("Failure record {}: {cause}", record.key.text));
    }
    lines.extend(refusal.as_ref().map(|why| format!("A layer refuses it: {why}")));
    lines.extend(progress(partitions));
    match messages.as_deref() {
        Some([]) => lines.push("Its message is not there, and neither is a tombstone.".into()),
        Some(found) => lines.extend(found.iter().map(message_line)),
        None if partitions.is_empty() => {}
        None => lines.push("--search looks there for its message, and for the tombstone of a takedown.".into()),
    }
    lines.extend(unknown.iter().map(|what| format!("Not asked, {what}")));
    lines.iter().map(|line| format!("{}\n", terminal_safe(line))).collect()
}

fn progress(partitions: &[Progress]) -> Option<String> {
    let place = match partitions {
        [] => return None,
        [Progress { topic, partition, .. }] => format!("topic {topic}, partition {partition}"),
        _ => format!("one of {}", plural(partitions.len() as u64, "partition")),
    };
    let (lag, missed) = partitions.iter().fold((0, 0), |(lag, missed), it| (lag + it.lag, missed + it.missed));
    let lag = if lag == 0 { "read all".to_owned() } else { format!("{} left to read", plural(lag, "message")) };
    let missed = if missed == 0 { String::new() } else { format!(", and has missed {}", plural(missed, "message")) };
    Some(format!("Its message belongs in {place}, where the group has {lag}{missed}."))
}

fn message_line(FoundMessage { topic, partition, offset, is_tombstone, is_committed }: &FoundMessage) -> String {
    match (is_tombstone, is_committed) {
        (true, _) => format!("A takedown has withdrawn it, by the tombstone at {topic}:{partition}:{offset}."),
        (_, true) => format!("Its message is at {topic}:{partition}:{offset}, which the group has passed."),
        (_, false) => format!("Its message is at {topic}:{partition}:{offset}, which the group has not reached."),
    }
}
