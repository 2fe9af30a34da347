//! `status` for the links of a `mirror` section: how far each topic is copied.

use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use replay_kafka::StartAt;
use replay_mirror::{Inspector, Link};

use super::report::{History, Report};
use crate::jobs::blocking;

pub(crate) struct Links(Vec<(Arc<Inspector>, History)>);

pub(crate) struct LinkReport {
    pub link: String,
    /// Its rows are the source's topics, in the source's offsets.
    pub report: Report,
    pub problems: Vec<String>,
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
    Ok(LinkReport {
        link: inspector.link.to_string(),
        report: Report::new(&inspector.group.name, positions, StartAt::Earliest, inspector.group.members()),
        problems: inspection.problems().into_iter().map(|(what, remedy)| format!("{what}. {remedy}")).collect(),
    })
}
