//! `check` for the links of a `mirror` section.

use std::collections::BTreeMap;

use futures::future::join_all;
use replay_common::Error;
use replay_common::text::plural;
use replay_mirror::{Inspector, Link, Outcome, schemas};

use super::findings::{Finding, Settings, Verdict};
use super::servers::in_time;

pub(super) fn settings(links: &[Link]) -> Settings {
    Settings { section: "mirror", lines: links.iter().flat_map(Link::describe).collect() }
}

/// A registry that fails is a warning, as topics are copied without it.
pub(super) async fn try_registries(links: &[Link]) -> Vec<Finding> {
    let sites = links.iter().flat_map(|link| [&link.source, &link.target]);
    let registries: BTreeMap<_, _> = sites.filter_map(|site| Some((&site.alias, site.registry.as_ref()?))).collect();
    let checks = registries.into_iter().map(async |(alias, registry)| match in_time(schemas::check(registry)).await {
        Ok(()) => Finding::new("registry", Verdict::Ok, format!("{alias}: its subjects can be listed")),
        Err(error) => Finding::new("registry", Verdict::Warning, format!("{alias}: {error:#}"))
            .with_remedy("The `schemas` commands need it. Check the cluster's `registry`, and that it is up."),
    });
    join_all(checks).await
}

/// Blocks.
pub(super) fn try_out(link: Link, memory_limit: usize) -> Vec<Finding> {
    findings(link, memory_limit).unwrap_or_else(|error| vec![Finding::of("link", Err::<&str, _>(error))])
}

fn findings(link: Link, memory_limit: usize) -> Result<Vec<Finding>, Error> {
    let name = link.to_string();
    let inspection = Inspector::new(link, memory_limit)?.inspect(false)?;
    let topics = inspection.topics.values().filter(|outcome| matches!(outcome, Outcome::Mirrored(_))).count() as u64;
    let size =
        format!("{name}: {}, {}", plural(topics, "topic"), plural(inspection.positions.len() as u64, "partition"));
    let whole = match topics {
        0 => Finding::new("link", Verdict::Warning, size).with_remedy("`mirror --dry-run` says why each is skipped."),
        _ => Finding::new("link", Verdict::Ok, size),
    };
    let problem =
        |(what, remedy)| Finding::new("link", Verdict::Problem, format!("{name}: {what}")).with_remedy(remedy);
    Ok([whole].into_iter().chain(inspection.problems().into_iter().map(problem)).collect())
}
