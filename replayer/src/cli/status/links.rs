//! The reports of mirror links, for a person or as JSON. Pure.

use std::collections::BTreeMap;

use replay_common::text::terminal_safe;
use replay_kafka::GroupMember;
use serde::Serialize;

use super::view;
use crate::jobs::status::{LinkReport, Progress};

#[derive(Serialize)]
struct Json<'a> {
    link: &'a str,
    group: &'a str,
    #[serde(flatten)]
    total: Progress,
    topics: &'a BTreeMap<String, Progress>,
    members: Option<&'a [GroupMember]>,
    problems: &'a [String],
}

pub(super) fn as_json(reports: &[LinkReport]) -> String {
    let links = reports.iter().map(|LinkReport { link, report, problems }| {
        let (group, total, topics, members) = (&report.group, report.total, &report.rows, report.members.as_deref());
        Json { link, group, total, topics, members, problems }
    });
    serde_json::json!({"links": links.collect::<Vec<_>>()}).to_string()
}

pub(super) fn render(reports: &[LinkReport], width: usize) -> String {
    let render = |LinkReport { link, report, problems }: &LinkReport| {
        let problems: String =
            problems.iter().map(|problem| ["\nProblem: ", &terminal_safe(problem)].concat()).collect();
        format!("Link {link}\n{}{problems}", view::render(report, "topic", width))
    };
    reports.iter().map(render).collect::<Vec<_>>().join("\n\n")
}
