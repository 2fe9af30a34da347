//! The reports of links, for a person or as JSON. Pure.

use std::collections::BTreeMap;

use replay_common::text::{plural, terminal_safe};
use replay_kafka::{GroupMember, Unavailable};
use replay_mirror::{GroupState, GroupStatus};
use serde::Serialize;

use super::view;
use crate::jobs::status::{LinkReport, LinkState, Progress};

#[derive(Serialize)]
struct Json<'a> {
    link: &'a str,
    group: &'a str,
    #[serde(flatten)]
    total: Progress,
    topics: &'a BTreeMap<String, Progress>,
    members: Option<&'a [GroupMember]>,
    unavailable_partitions: &'a Unavailable,
    #[serde(flatten)]
    state: &'a LinkState,
}

pub(super) fn as_json(reports: &[LinkReport]) -> String {
    let links = reports.iter().map(|LinkReport { link, report, state }| {
        let (group, total, topics, members) = (&report.group, report.total, &report.rows, report.members.as_deref());
        Json { link, group, total, topics, members, unavailable_partitions: &report.unavailable_partitions, state }
    });
    serde_json::json!({"links": links.collect::<Vec<_>>()}).to_string()
}

pub(super) fn render(reports: &[LinkReport], width: usize) -> String {
    let render = |LinkReport { link, report, state }: &LinkReport| {
        let lines: String = lines(state).iter().map(|line| ["\n", &terminal_safe(line)].concat()).collect();
        format!("Link {link}\n{}{lines}", view::render(report, "topic", width))
    };
    reports.iter().map(render).collect::<Vec<_>>().join("\n\n")
}

fn lines(state: &LinkState) -> Vec<String> {
    let groups = state.groups.iter().map(|(name, it)| format!("Group {name} -> {}: {}", it.target_group, verdict(it)));
    let rules = state.access_rules.iter().map(|it| {
        format!(
            "Access rules: {} on the target, {} missing, {} held until `finish`",
            it.present, it.missing, it.held_back
        )
    });
    let finished =
        (!state.finished_topics.is_empty()).then(|| format!("Finished: {}", state.finished_topics.join(", ")));
    let settings = state.differing_settings.iter().map(|it| format!("Setting: {it}"));
    let warnings = state.warnings.iter().map(|it| format!("Warning: {it}"));
    let problems = state.problems.iter().map(|it| format!("Problem: {it}"));
    groups.chain(rules).chain(finished).chain(settings).chain(warnings).chain(problems).collect()
}

fn verdict(group: &GroupStatus) -> String {
    match group.state {
        _ if group.has_members_on_source => "has members on the source".to_owned(),
        GroupState::Current => "current, may move".to_owned(),
        GroupState::Moved => "moved".to_owned(),
        GroupState::Ahead => "ahead on the target, by offsets of its own".to_owned(),
        GroupState::Behind => {
            format!("behind in {}, must not move yet", plural(group.partitions_behind as u64, "partition"))
        }
    }
}
