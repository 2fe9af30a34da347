//! `status` for the links of a `mirror` section: how far each topic is copied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use serde::Serialize;

use super::report::{History, Progress, Report};
use super::view;
use crate::commands::blocking;
use crate::config::StartAt;
use crate::kafka::GroupMember;
use crate::mirror::{Inspector, Link};
use crate::telemetry::text::harmless;

pub(super) struct Links(Vec<(Arc<Inspector>, History)>);

pub(super) struct LinkReport {
    link: String,
    /// Its rows are the source's topics, in the source's offsets.
    report: Report,
    problems: Vec<String>,
}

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

impl Links {
    pub(super) fn open(links: Vec<Link>, memory_limit: usize) -> anyhow::Result<Self> {
        let open = |link| Ok((Arc::new(Inspector::new(link, memory_limit)?), History::default()));
        links.into_iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    pub(super) async fn gather(&mut self) -> anyhow::Result<Vec<LinkReport>> {
        let reports = self.0.iter_mut().map(async |(inspector, history)| {
            let inspector = inspector.clone();
            let mut found = blocking(move || gather(&inspector)).await?;
            history.add(&mut found.report, Instant::now());
            Ok(found)
        });
        try_join_all(reports).await
    }
}

fn gather(inspector: &Inspector) -> anyhow::Result<LinkReport> {
    let inspection = inspector.inspect(false)?;
    let positions = inspection.positions.iter().map(|(partition, position)| (partition.topic.as_str(), *position));
    Ok(LinkReport {
        link: inspector.link.to_string(),
        report: Report::new(&inspector.group.name, positions, StartAt::Earliest, inspector.group.members()),
        problems: inspection.problems().into_iter().map(|(what, remedy)| format!("{what}. {remedy}")).collect(),
    })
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
        let problems: String = problems.iter().map(|problem| ["\nProblem: ", &harmless(problem)].concat()).collect();
        format!("Link {link}\n{}{problems}", view::render(report, "topic", width))
    };
    reports.iter().map(render).collect::<Vec<_>>().join("\n\n")
}
