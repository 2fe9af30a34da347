//! `check` for the links of a `mirror` section.

use std::collections::BTreeMap;

use futures::future::join_all;
use replay_common::Error;
use replay_common::text::plural;
use replay_mirror::{Inspector, Link, Outcome, Problem, schemas};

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
    findings(link, memory_limit).unwrap_or_else(|error| vec![Finding::of_error("link", &error)])
}

fn findings(link: Link, memory_limit: usize) -> Result<Vec<Finding>, Error> {
    let name = link.to_string();
    let inspector = Inspector::new(link, memory_limit)?;
    let inspection = inspector.inspect(false)?;
    inspector.check_target()?;
    let groups = inspector.groups(&inspection)?;
    let access = inspector.access(&inspection, &groups)?;
    let topics = inspection.topics().values().filter(|outcome| matches!(outcome, Outcome::Mirrored(_))).count() as u64;
    let size =
        format!("{name}: {}, {}", plural(topics, "topic"), plural(inspection.positions.len() as u64, "partition"));
    let whole = match topics {
        0 => Finding::new("link", Verdict::Warning, size).with_remedy("`mirror --dry-run` says why each is skipped."),
        _ => Finding::new("link", Verdict::Ok, size),
    };
    let finding =
        |verdict, it: Problem| Finding::new("link", verdict, format!("{name}: {}", it.what)).with_remedy(&it.remedy);
    let problems = inspection.problems().into_iter().chain(groups.problems()).chain(access.err());
    let differences = inspection.differences.iter().filter(|it| it.affects_records).map(|it| Problem {
        what: it.to_string(),
        remedy: "Unless that is meant, give the copy the source's value.".to_owned(),
    });
    let warnings = inspection.warnings.iter().cloned().chain(differences).map(|it| finding(Verdict::Warning, it));
    Ok([whole].into_iter().chain(problems.map(|it| finding(Verdict::Problem, it))).chain(warnings).collect())
}
