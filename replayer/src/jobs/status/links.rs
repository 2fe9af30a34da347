//! `status` for the links of a `mirror` section: how far each topic is copied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use replay_kafka::StartAt;
use replay_mirror::{GroupStatus, Inspector, Link, SettingDifference, StoppedPartition};
use serde::Serialize;

use super::report::{History, Report};
use crate::jobs::blocking;

pub(crate) struct Links(Vec<(Arc<Inspector>, History)>);

pub(crate) struct LinkReport {
    pub link: String,
    /// Its rows are the source's topics, in the source's offsets.
    pub report: Report,
    pub state: LinkState,
}

/// What the offsets do not show.
#[derive(Serialize)]
pub(crate) struct LinkState {
    /// With the stopped partitions.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    pub stopped_partitions: Vec<StoppedPartition>,
    pub differing_settings: Vec<SettingDifference>,
    /// By the source's name.
    pub groups: BTreeMap<String, GroupStatus>,
    pub finished_topics: Vec<String>,
    /// `None` unless the link has `acls`, and they can be read.
    pub access_rules: Option<AccessRules>,
}

#[derive(Serialize)]
pub(crate) struct AccessRules {
    pub present: usize,
    pub missing: usize,
    pub held_back: usize,
}

impl Links {
    pub(crate) fn open(links: Vec<Link>, memory_limit: usize) -> anyhow::Result<Self> {
        let open = |link| Ok((Arc::new(Inspector::new(link, memory_limit)?), History::default()));
        links.into_iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) async fn gather(&mut self) -> anyhow::Result<Vec<LinkReport>> {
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
    let mut report = Report::new(&inspector.group.name, positions, StartAt::Earliest, inspector.group.members());
    for partition in inspection.positions.keys().chain(inspection.unavailable.0.keys()) {
        let (missed, was_truncated) = inspection.losses(partition);
        report.add_trouble(&partition.topic, inspection.unavailable.contains(partition), missed, was_truncated);
    }
    report.unavailable_partitions = inspection.unavailable.clone();

    let groups = inspector.groups(&inspection)?;
    let access = inspector.access(&inspection, &groups)?;
    let problems = inspection.problems().into_iter().chain(groups.problems()).chain(access.as_ref().err().cloned());
    let unknown = groups.unknown.iter().map(|why| format!("groups may be missing from this report: {why}."));
    let state = LinkState {
        problems: problems.map(|it| it.to_string()).collect(),
        warnings: inspection.warnings.iter().map(ToString::to_string).chain(unknown).collect(),
        stopped_partitions: inspection.stopped(),
        finished_topics: inspection.finished(),
        differing_settings: inspection.differences,
        groups: groups.mirrored,
        access_rules: access.ok().filter(|_| inspector.link.acls).map(|it| AccessRules {
            present: it.present.len(),
            missing: it.missing.len(),
            held_back: it.held_back.len(),
        }),
    };
    Ok(LinkReport { link: inspector.link.to_string(), report, state })
}
